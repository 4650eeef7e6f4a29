//! The options of a rollout.

use std::num::NonZeroUsize;
use std::time::Duration;

use brine_client::arguments::read_check;
use brine_client::batch::Batch;
use brine_client::seconds;
use brine_protocol::Call;
use brine_protocol::work::{Gates, Reboot};
use clap::{ArgGroup, Args};

#[derive(Debug, Args)]
#[command(next_help_heading = "Rollouts, with --async and --batch")]
#[command(group = ArgGroup::new("group_limit").args(["per_group", "groups"]).multiple(true).requires("group_by"))]
#[group(id = "gates", requires_all = ["detach", "batch"])]
pub(super) struct Gating {
    /// Start no other minion until this many have passed, and halt if one of them fails
    #[arg(long, value_name = "N")]
    canary: Option<NonZeroUsize>,
    /// A function and its arguments, which must pass on a minion before its slot is free
    #[arg(long, value_name = "'FUNCTION ARGS'", value_parser = read_check)]
    check: Option<Call>,
    /// For how long the check is tried [default: 60]
    #[arg(long, value_name = "SECONDS", value_parser = seconds::timeout, requires = "check")]
    check_timeout: Option<Duration>,
    /// Start no other minion once this many have failed
    #[arg(long, value_name = "N", conflicts_with = "failhard")]
    max_failures: Option<NonZeroUsize>,
    /// Divide the minions by the value of this grain; `branch` is one
    #[arg(long, value_name = "GRAIN", requires = "group_limit")]
    group_by: Option<String>,
    /// Run on at most this many minions of each group at once
    #[arg(long, value_name = "N")]
    per_group: Option<NonZeroUsize>,
    /// Run on at most this many groups at once, and finish them before the next
    #[arg(long, value_name = "N")]
    groups: Option<NonZeroUsize>,
    /// Reboot each host after the job (always), if it needs that (needed), or wait for the job to do so (expected)
    #[arg(long, value_name = "WHEN")]
    reboot: Option<Reboot>,
    /// How long a host may be away, for a reboot or in the middle of the job [default: 600]
    #[arg(long, value_name = "SECONDS", value_parser = seconds::timeout)]
    away_timeout: Option<Duration>,
}

impl Gating {
    pub(super) fn with(&self, batch: Batch) -> Gates {
        Gates {
            size: batch.size,
            rest: batch.wait,
            canaries: self.canary.map_or(0, usize::from),
            check: self.check.clone(),
            check_timeout: self.check_timeout.unwrap_or(Gates::CHECK_TIMEOUT),
            max_failures: self
                .max_failures
                .map(usize::from)
                .or(batch.failhard.then_some(1)),
            group_by: self.group_by.clone(),
            per_group: self.per_group.map(usize::from),
            groups: self.groups.map(usize::from),
            reboot: self.reboot,
            away_timeout: self.away_timeout.unwrap_or(Gates::AWAY_TIMEOUT),
        }
    }
}
