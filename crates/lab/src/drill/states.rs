//! Publishes revisions and applies states at any master while the faults strike.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::ensure;
use brine_checker::{Promise, Reading, StateRun, Update};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

use super::operator::Operator;
use super::releases::Release;
use super::testbed::Testbed;
use super::workload::Workers;
use crate::{Ran, wait_until};

/// The pause between one client's commands, in milliseconds.
const PAUSE: Range<u64> = 500..1500;

/// A value of pillar that states use, and do not print.
const SECRET: &str = "the-secret-of-the-drill";

/// Its one state is named for what it has read. It reads the file late, to give a publish time to come between.
const STATES: &str = "\
{% do salt['cmd.run']('sleep 0.2') if pillar.secret %}
{% import_text 'edition' as edition %}
'{{ edition }} {{ pillar.edition }} {{ pillar.minion }}': test.nop";

pub(super) struct States {
    operator: Arc<Operator>,
    editions: AtomicU64,
}

impl States {
    /// Returns once a revision is published.
    pub(super) fn new(operator: &Arc<Operator>) -> anyhow::Result<Arc<Self>> {
        let this = Self {
            operator: operator.clone(),
            editions: AtomicU64::new(1),
        };
        wait_until("a first revision", || this.publish(0))?;
        Ok(Arc::new(this))
    }

    /// Each master's folders are stale from the moment that another publishes.
    pub(super) fn start(self: &Arc<Self>, workers: &mut Workers, rng: &mut StdRng) {
        let steady = self.operator.history.lock().steady.clone();
        for publishes in [true, false] {
            let (this, steady, mut rng) = (self.clone(), steady.clone(), StdRng::from_rng(rng));
            workers.repeat(move || {
                let master = rng.random_range(0..this.operator.desks.len());
                if let Some(_in_use) = this.operator.desks[master].in_use.try_read() {
                    _ = if publishes {
                        this.publish(master)
                    } else {
                        this.apply(master, &steady, "--timeout=2")
                    };
                }
                Duration::from_millis(rng.random_range(PAUSE))
            });
        }
    }

    /// For a healed fleet. The checker judges what the minions have read.
    pub(super) fn check(&self, testbed: &mut Testbed, minions: &[String]) -> anyhow::Result<()> {
        self.operator
            .probe(Promise::Recovers, "applying states everywhere", || {
                let applies = |master| self.apply(master, minions, "--timeout=30");
                testbed
                    .all()
                    .into_iter()
                    .try_for_each(|master| wait_until("a state run", || applies(master)))
            })?;
        self.operator
            .probe(Promise::Secret, "searching the logs and the jobs", || {
                let listed = self.run(0, "brine-run", &["jobs.list_jobs"]).stdout;
                ensure!(
                    listed.contains("state.apply"),
                    "the state runs are not listed"
                );
                ensure!(
                    !listed.contains(SECRET),
                    "the listing of jobs has a value of pillar"
                );
                for daemon in testbed.daemons.iter_mut() {
                    ensure!(
                        !daemon.console().contains(SECRET),
                        "the log of {} has a value of pillar",
                        daemon.name
                    );
                }
                Ok(())
            })
    }

    /// Gives whether that was reported as done.
    fn publish(&self, master: usize) -> bool {
        let edition = self.editions.fetch_add(1, Ordering::Relaxed);
        let pillar = format!("edition: {edition}\nminion: {{{{ grains.id }}}}\nsecret: {SECRET}");
        let files = [
            ("pillar/top.sls", "base: {'*': [drill]}"),
            ("pillar/drill.sls", &pillar),
            ("salt/drill.sls", STATES),
            ("salt/edition", &edition.to_string()),
        ];
        let shell = &self.operator.desks[master].shell;
        let ran = shell
            .serve(&files)
            .map(|()| self.run(master, "brine-run", &["fileserver.update", "--out=json"]));
        let revision = ran
            .ok()
            .and_then(|ran| Some(ran.json()["revision"].as_str()?.to_owned()));
        let (is_done, end) = (revision.is_some(), self.operator.now());
        self.operator.history.lock().updates.push(Update {
            edition,
            end,
            revision,
        });
        is_done
    }

    /// Gives whether the states ran on all.
    fn apply(&self, master: usize, minions: &[String], timeout: &str) -> bool {
        let (operator, start) = (&self.operator, self.operator.now());
        let args = [
            timeout,
            "--static",
            "--out=json",
            "-L",
            &minions.join(","),
            "state.apply",
            "drill",
        ];
        let returns = self.run(master, "brine", &args).json();
        let returns = returns.as_object().into_iter().flatten();
        let run = StateRun {
            master: operator.desks[master].shell.name.clone(),
            start,
            end: operator.now(),
            readings: returns
                .filter_map(|(id, states)| Some((id.clone(), reading(states)?)))
                .collect(),
        };
        let is_whole = run.readings.len() == minions.len();
        operator.history.lock().state_runs.push(run);
        is_whole
    }

    fn run(&self, master: usize, program: &str, args: &[&str]) -> Ran {
        self.operator
            .run_release(Release::New, master, program, args)
    }
}

fn reading(states: &Value) -> Option<Reading> {
    let state = states.as_object()?.values().next()?;
    let mut words = state["name"].as_str()?.split(' ');
    Some(Reading {
        revision: state["__revision__"].as_str()?.to_owned(),
        file: words.next()?.parse().ok()?,
        pillar: words.next()?.parse().ok()?,
        pillar_of: words.next()?.to_owned(),
    })
}
