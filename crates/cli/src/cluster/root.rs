//! `brine-cluster rotate-root`.

use std::process::ExitCode;

use brine_client::arguments::text;
use brine_client::{Connection, Error};
use brine_protocol::Value;
use brine_protocol::operator::{Request, Response};
use brine_protocol::root::RootStep;
use clap::Subcommand;

use crate::output::Style;

/// `--out json` has them all.
const MAX_NAMED: usize = 50;

#[derive(Debug, Subcommand)]
pub(super) enum Step {
    /// Make a new root key, give it to the masters, and tell minions and branches its identity
    Prepare {
        /// Let masters go on joining with this cluster_secret, as no removed master has known it
        #[arg(long)]
        keep_cluster_secret: bool,
    },
    /// Have the masters seal and prove with the new key; the old one still counts
    Switch,
    /// Retire the old key; there is no way back
    Finish {
        /// Also if that strands minions or branches
        #[arg(long)]
        force: bool,
    },
    /// Go back to the old key, at any time before `finish`
    Rollback,
    /// Show the phase, and who has not learnt the new identity
    Status,
}

pub(super) async fn run(master: &Connection, step: Step, style: Style) -> anyhow::Result<ExitCode> {
    let step = match step {
        Step::Prepare {
            keep_cluster_secret,
        } => RootStep::Prepare {
            keeps_secret: keep_cluster_secret,
        },
        Step::Switch => RootStep::Switch,
        Step::Finish { force } => RootStep::Finish { is_forced: force },
        Step::Rollback => RootStep::Rollback,
        Step::Status => RootStep::Status,
    };
    let answer = master.ask_one(&Request::RotateRoot(step)).await;
    match answer.map_err(|error| {
        error.if_unanswered("It may have taken effect; `rotate-root status` shows that.")
    })? {
        Some(Response::Document(status)) => super::show(style, &status, &layout(&status)),
        _ => Err(Error::Unexpected.into()),
    }
}

fn layout(status: &Value) -> String {
    let names =
        |field: &str| Vec::from_iter(status[field].as_array().into_iter().flatten().map(text));
    let (behind, mut lines) = (
        names("not_learnt"),
        vec![
            format!("Phase: {}", text(&status["phase"])),
            format!("Identity: {}", text(&status["identity"])),
        ],
    );
    let named = behind[..behind.len().min(MAX_NAMED)].join(", ")
        + if behind.len() > MAX_NAMED {
            ", …"
        } else {
            ""
        };
    if let Some(next) = status["next_identity"].as_str() {
        lines.extend([
            format!("Next identity: {next}"),
            format!("Masters that hold it: {}", names("masters").join(", ")),
        ]);
        lines.push(match behind.len() {
            0 => "Every minion and branch has learnt it.".into(),
            count => format!("Not learnt by {count}: {named}"),
        });
        lines.push(format!(
            "Next step: brine-cluster rotate-root {}",
            if status["phase"] == "prepared" {
                "switch"
            } else {
                "finish"
            }
        ));
    } else if !behind.is_empty() {
        lines.push(format!(
            "Not yet told that the other identity has ended: {}",
            named
        ));
    }
    if status["cluster_secret_retired"] == true {
        lines.push("This cluster_secret is retired. Give every master a new one, and restart them one at a time.".into());
    }
    lines.join("\n") + "\n"
}
