//! A syndic's link between the two clusters.
//!
//! The relay above and the adoption below are the real ones. The loops that read the link, and the
//! roster's way up, are models of those in `brine-master`. The roster always travels whole.

mod lower;
mod upper;

use std::sync::Arc;
use std::time::Duration;

use brine_jobflow::Cluster;
use brine_protocol::branch::PULSE;
use brine_protocol::session::MISSED_HEARTBEATS;

use crate::master::{self, Running};
use crate::tier::Tier;
use crate::trace::note;
use crate::{dice, executor, network};

const LOGIN_LIMIT: Duration = Duration::from_secs(3);

/// For how long after its last message a link is waited for.
fn live_limit(tier: &Tier) -> Duration {
    tier.heartbeat.clamp(3 * PULSE, 10 * PULSE)
}

/// For how long a silent link is kept.
fn silence_limit(tier: &Tier) -> Duration {
    (tier.heartbeat * MISSED_HEARTBEATS).clamp(4 * PULSE, 30 * PULSE)
}

/// Keeps the `lower` master linked to some master of the tier `above`.
pub(crate) async fn run_syndic(lower: Arc<Running>, above: Arc<Tier>) {
    let machine = &lower.node.machine;
    let branch = lower
        .node
        .tier
        .branch
        .clone()
        .expect("only a branch has syndics");
    loop {
        let id = branch.clone();
        let log_in = move |upper: Arc<Running>| async move {
            let since = upper.node.ledger().read().accepted_since(id.as_str())?;
            Some((upper, since))
        };
        let at = (above.search(machine).await).unwrap_or_else(|| above.any_id());
        if let Some((upper, since)) = master::call(machine, &above, at, LOGIN_LIMIT, log_in).await {
            note!("{} links to {}", machine.name, upper.node.machine.name);
            let (up, from_below) = network::channel(machine, &upper.node.machine);
            let (down, from_above) = network::channel(&upper.node.machine, machine);
            let ends = upper::Ends {
                branch: branch.clone(),
                since,
                identity: lower.node.tier.identity(),
                level: lower.node.level(),
                down,
                from_below,
            };
            upper.node.process.spawn(upper::serve(upper.clone(), ends));
            tokio::select! {
                biased;
                () = lower.cut_link.notified() => {}
                () = lower::serve(&lower, up, from_above) => {}
            }
            note!("{} has lost its link", machine.name);
        }
        executor::sleep(dice::millis(100..=1_000)).await;
    }
}
