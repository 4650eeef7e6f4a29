//! Which revision each minion has last applied.

use brine_jobs::Matcher;
use brine_protocol::notes::LastRun;
use brine_protocol::revision::{Digest, RevisionId};
use brine_protocol::roster::Listing;
use brine_protocol::{Target, Value};
use serde_json::json;
use tokio::task::block_in_place;

use crate::serve::Master;

/// For each minion that matches, in every tier, by its path.
pub(super) async fn of(master: &Master, target: &Target) -> anyhow::Result<Value> {
    master.catch_up_on_roster().await?;
    let layers = master.cluster.read().revisions().layers();
    block_in_place(|| {
        let matcher = Matcher::new(target, &master.jobs.nodegroups())?;
        let rows =
            master
                .feeds
                .whole_roster()
                .listings
                .into_iter()
                .filter_map(|(path, listing)| match listing {
                    Listing::Minion { grains, notes, .. }
                        if matcher.matches(&path, grains.as_ref()) =>
                    {
                        Some((
                            path.to_string(),
                            notes
                                .last_run
                                .map_or(Value::Null, |run| describe(&run, &layers)),
                        ))
                    }
                    _ => None,
                });
        Ok(rows.collect())
    })
}

/// A branch may have laid revisions of its own over those that are `current` here.
pub(in crate::serve::operator) fn is_current(run: &LastRun, current: &[RevisionId]) -> bool {
    run.revisions.ends_with(current)
}

pub(in crate::serve::operator) fn has_passed(run: &LastRun) -> bool {
    run.counts.is_some_and(|counts| counts.failed == 0)
}

pub(in crate::serve::operator) fn describe(run: &LastRun, current: &[RevisionId]) -> Value {
    json!({
        "revision": Digest::joined(&run.revisions),
        "current": is_current(run, current),
        "at": run.at.to_string(),
        "highstate": run.is_highstate,
        "result": has_passed(run),
        "states": run.counts.map(|counts| counts.states),
        "failed": run.counts.map(|counts| counts.failed),
        "changed": run.counts.map(|counts| counts.changed),
    })
}
