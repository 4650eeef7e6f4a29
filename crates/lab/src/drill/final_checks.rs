//! What a healed fleet is asked at the end of every drill.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use brine_checker::{Event, Found, Job, Outcome, Promise};

use super::bystanders;
use super::testbed::Testbed;
use crate::{wait_for, wait_until};

pub(super) fn run(testbed: &mut Testbed) -> anyhow::Result<()> {
    testbed.narrate("asking every master about all that happened")?;
    look_up_jobs(testbed)?;
    visit_masters(testbed)?;
    let operator = &testbed.operator;
    let verified = operator.probe(Promise::SameState, "brine-cluster verify", || {
        operator.operate(0, "verify")
    });
    let mut ledgers = BTreeMap::new();
    for master in testbed.all() {
        operator.list(master);
        let ledger = wait_for("the ledger", || {
            let ran = operator.run(master, "brine-key", &["--log", "--out=json"]);
            serde_json::from_str::<Vec<Event>>(&ran.stdout).ok()
        });
        let mut ledger = ledger?;
        ledger.retain(|event| !event.minion.as_deref().is_some_and(bystanders::has));
        // The log ends a branch's name with a slash, and a listing does not.
        for key in ledger.iter_mut().flat_map(|event| &mut event.minion) {
            key.truncate(key.trim_end_matches('/').len());
        }
        ledgers.insert(testbed.name(master), ledger);
    }
    operator.history.lock().ledgers = ledgers;
    verified
}

/// Waits for the returns that are still due. The checker judges those that never come.
fn look_up_jobs(testbed: &Testbed) -> anyhow::Result<()> {
    let (operator, steady) = (&testbed.operator, testbed.daemons.steady());
    let is_settled = |job: &Job, found: Found| {
        let Found::Job(outcomes) = found else {
            return found == Found::NoSuchJob;
        };
        testbed.watch.read();
        let (now, history) = (operator.now(), operator.history.lock());
        let is_target = |id: &&String| job.targets.as_ref().is_none_or(|ids| ids.contains(id));
        steady.iter().filter(is_target).all(|id| {
            let has_run =
                (history.runs.iter()).any(|run| run.job == job.number && run.minion == *id);
            let is_over = matches!(
                outcomes.get(id),
                Some(Outcome::Returned(_) | Outcome::Interrupted)
            );
            is_over || !has_run && job.deadline < now
        })
    };
    let (mut open, masters) = (operator.published(), operator.desks.len());
    let settled = wait_until("the last returns", || {
        let ask = |master| -> Vec<Job> {
            let share = open.iter().skip(master).step_by(masters);
            let unsettled = share.filter(|job| !is_settled(job, operator.look_up(master, job)));
            unsettled.cloned().collect()
        };
        open = testbed.at_every_master(ask).concat();
        open.is_empty() || testbed.hold(0.5).is_err()
    });
    if let Err(late) = settled {
        let jobs: Vec<_> = open.iter().map(|job| job.number).collect();
        let failure = || Err(late.context(format!("jobs {jobs:?} are open")));
        drop(operator.probe(Promise::Accounted, "looking up every job", failure));
    }
    Ok(())
}

/// One minion, with the pin that it has, is sent to each master in turn.
fn visit_masters(testbed: &mut Testbed) -> anyhow::Result<()> {
    let operator = testbed.operator.clone();
    let visitor = (testbed.daemons.steady().into_iter().next()).context("there is no minion")?;
    for master in testbed.all() {
        let (name, address) = (testbed.name(master), testbed.daemons.front(master));
        operator.probe(Promise::AnyMaster, &format!("a login at {name}"), || {
            let daemon = testbed.daemons.named(&visitor)?;
            daemon.kill();
            daemon.configure(&format!("master: {address}\n"))?;
            testbed.watch.read();
            let known = operator.history.lock().logins.len();
            testbed.daemons.launch(&visitor)?;
            let reached = wait_for(&format!("{visitor} to log in"), || {
                let history = operator.history.lock();
                let login = history.logins[known..]
                    .iter()
                    .find(|one| one.minion == visitor);
                login.map(|login| login.master.clone())
            })?;
            ensure!(reached == name, "{visitor} had to turn to {reached}");
            testbed.wait_for_service(&[master])
        })?;
    }
    Ok(())
}
