//! Looks in the audit log for all that a drill has seen done.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, ensure};
use brine_checker::{Outcome, Promise};
use serde_json::Value;

use super::operator::Operator;
use super::releases::Release;
use crate::wait_for;

/// For a healed fleet, once the ledgers are in the history.
pub(super) fn check(operator: &Operator) {
    for (master, desk) in operator.desks.iter().enumerate() {
        let what = format!("the audit log at {}", desk.shell.name);
        drop(operator.probe(Promise::OnRecord, &what, || {
            let search = ["audit.search", "kind=job,key", "limit=100000", "--out=json"];
            let entries = wait_for("the audit log", || {
                let ran = operator.run_release(Release::New, master, "brine-run", &search);
                serde_json::from_str::<Vec<Value>>(&ran.stdout).ok()
            })?;
            let own = Vec::from_iter(entries.iter().filter(|entry| entry["branch"].is_null()));
            require_jobs(operator, &own)?;
            require_key_changes(operator, &desk.shell.name, &own)
        }));
    }
}

/// A path without its branches, and a branch without its slash.
fn id(path: &Value) -> Option<&str> {
    path.as_str()?.trim_end_matches('/').rsplit('/').next()
}

/// Each has an entry, with the outcome of every steady minion whose return its command has shown.
fn require_jobs(operator: &Operator, entries: &[&Value]) -> anyhow::Result<()> {
    let steady = operator.history.lock().steady.clone();
    let by_jid: HashMap<_, _> = entries
        .iter()
        .map(|entry| (entry["jid"].as_str(), entry))
        .collect();
    for job in operator.published() {
        let entry = by_jid.get(&job.jid.as_deref());
        let entry = entry.with_context(|| format!("it lacks job {}", job.number))?;
        let succeeded = entry["outcomes"]["succeeded"]
            .as_array()
            .into_iter()
            .flatten();
        let succeeded = Vec::from_iter(succeeded.filter_map(id));
        for (minion, outcome) in job.outcomes.iter().flatten() {
            let is_owed = steady.contains(minion) && matches!(outcome, Outcome::Returned(_));
            ensure!(
                !is_owed || succeeded.contains(&minion.as_str()),
                "it lacks the outcome of {minion} in job {}, entry {}, which has {}",
                job.number,
                entry["id"],
                entry["outcomes"]
            );
        }
    }
    Ok(())
}

/// The ledger was read earlier, and a minion may have asked again since. So only a request may be there more often.
fn require_key_changes(
    operator: &Operator,
    master: &str,
    entries: &[&Value],
) -> anyhow::Result<()> {
    let history = operator.history.lock();
    let mut surplus = BTreeMap::<_, i64>::new();
    for event in history
        .ledgers
        .get(master)
        .context("its ledger was not read")?
    {
        if let Some(minion) = &event.minion {
            *surplus
                .entry((event.event.as_str(), minion.as_str()))
                .or_default() -= 1;
        }
    }
    for entry in entries.iter().filter(|entry| entry["kind"] == "key") {
        if let Some(change) = entry["action"].as_str().zip(id(&entry["minions"][0])) {
            *surplus.entry(change).or_default() += 1;
        }
    }
    surplus.retain(|(_, minion), _| !super::bystanders::has(minion));
    surplus.retain(|(event, _), surplus| *surplus < 0 || *surplus > 0 && *event != "KeyRequested");
    ensure!(
        surplus.is_empty(),
        "it differs from the ledger by {surplus:?}"
    );
    Ok(())
}
