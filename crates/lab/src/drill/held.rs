//! Starts rollouts, cancels some, and sends events at any master while the faults strike.
//!
//! The masters also keep a schedule. Every job of these adds lines to one file, which no fault touches.

use std::collections::BTreeSet;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use brine_checker::Promise;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::operator::Operator;
use super::releases::Release;
use super::testbed::Testbed;
use super::workload::Workers;
use crate::{Ran, wait_for, wait_until};

/// The pause between one client's commands, in milliseconds.
const PAUSE: Range<u64> = 1000..3000;
const WINDOW: usize = 2;
/// The minion on which reactions and the schedule run.
const SUBJECT: &str = "web1";

fn record(root: &Path) -> PathBuf {
    root.join("held")
}

/// A shell command that adds a line to the record.
fn note(root: &Path, words: &str) -> anyhow::Result<String> {
    Ok(format!(
        "echo {words} >> {}",
        shlex::try_quote(&record(root).to_string_lossy())?
    ))
}

/// The masters' `reactor` and `schedule`.
pub(super) fn options(root: &Path) -> anyhow::Result<String> {
    let (file, command) = (root.join("reaction.sls"), note(root, "{{ tag }}")?);
    let reaction = format!(
        "note:\n  local.cmd.run: [tgt: {SUBJECT}, arg: [{}], ttl: 3600]\n",
        json!(command)
    );
    fs::create_dir_all(root)?;
    fs::write(&file, reaction)?;
    let entry = json!({"function": "salt.execute", "args": [SUBJECT, "cmd.run", [note(root, "moment")?]], "seconds": 3, "maxrunning": 100});
    Ok(format!(
        "reactor: {}\nschedule: {}\n",
        json!([{"drill/*": file}]),
        json!({"drill": entry})
    ))
}

pub(super) struct Held {
    operator: Arc<Operator>,
    root: PathBuf,
    /// Whether each event, by its number, was reported as stored.
    events: Mutex<Vec<bool>>,
    rollouts: Mutex<Vec<Rollout>>,
}

#[derive(Clone, Default)]
struct Rollout {
    jid: Option<String>,
    /// What a cancel said of each minion.
    fates: Option<Value>,
}

impl Held {
    pub(super) fn start(
        workers: &mut Workers,
        operator: &Arc<Operator>,
        root: &Path,
        rng: &mut StdRng,
    ) -> Arc<Self> {
        let this = Arc::new(Self {
            operator: operator.clone(),
            root: root.to_owned(),
            events: Mutex::default(),
            rollouts: Mutex::default(),
        });
        for step in [Self::send_event as fn(&Self, &mut StdRng), Self::roll_out] {
            let (this, mut rng) = (this.clone(), StdRng::from_rng(rng));
            workers.repeat(move || {
                step(&this, &mut rng);
                Duration::from_millis(rng.random_range(PAUSE))
            });
        }
        this
    }

    /// `None` if it fails, or the master that the lot falls on is under maintenance.
    fn run_anywhere(&self, rng: &mut StdRng, program: &str, args: &[&str]) -> Option<Ran> {
        let master = rng.random_range(0..self.operator.desks.len());
        let _in_use = self.operator.desks[master].in_use.try_read()?;
        Some(
            self.operator
                .run_release(Release::New, master, program, args),
        )
        .filter(|ran| ran.code == Some(0))
    }

    fn send_event(&self, rng: &mut StdRng) {
        let tag = format!("drill/{}", self.events.lock().len());
        let is_stored = self
            .run_anywhere(rng, "brine-run", &["event.send", &tag])
            .is_some();
        self.events.lock().push(is_stored);
    }

    /// Every second one is cancelled.
    fn roll_out(&self, rng: &mut StdRng) {
        let (number, steady) = (
            self.rollouts.lock().len(),
            self.operator.history.lock().steady.join(","),
        );
        let [begins, ends] = ["in", "out"].map(|word| {
            note(&self.root, &format!("{number} {word} $DRILL_MINION")).unwrap_or_default()
        });
        let (size, command) = (
            format!("-b{WINDOW}"),
            format!("{begins}; sleep 0.3; {ends}"),
        );
        let args = [
            "--async",
            &size,
            "--ttl=10",
            "--away-timeout=20",
            "-L",
            &steady,
            "cmd.run",
            &command,
        ];
        let started = self.run_anywhere(rng, "brine", &args);
        let jid = started.and_then(|ran| Some(ran.stdout.split_whitespace().last()?.to_owned()));
        let fates = jid.as_ref().filter(|_| number % 2 == 0).and_then(|jid| {
            std::thread::sleep(Duration::from_millis(rng.random_range(0..500)));
            Some(
                self.run_anywhere(rng, "brine-run", &["jobs.cancel", jid, "--out=json"])?
                    .json(),
            )
        });
        self.rollouts.lock().push(Rollout { jid, fates });
    }

    fn ask(&self, args: &[&str]) -> Value {
        self.operator
            .run_release(
                Release::New,
                0,
                "brine-run",
                &[args, &["--out=json"]].concat(),
            )
            .json()
    }

    fn lines(&self) -> Vec<String> {
        let text = fs::read_to_string(record(&self.root)).unwrap_or_default();
        text.lines().map(str::to_owned).collect()
    }

    fn count(&self, line: &str) -> usize {
        self.lines().iter().filter(|other| *other == line).count()
    }

    /// For a healed fleet. What it finds goes into the history.
    pub(super) fn check(&self, testbed: &Testbed) -> anyhow::Result<()> {
        testbed.narrate("judging the rollouts, the reactions and the schedule")?;
        let (rollouts, events) = (self.rollouts.lock().clone(), self.events.lock().clone());
        for (number, Rollout { jid, fates }) in rollouts.iter().enumerate() {
            let Some(jid) = jid else { continue };
            let what = format!("rollout {number}, job {jid}");
            drop(
                self.operator
                    .probe(Promise::Window, &what, || self.judge_window(number, jid)),
            );
            if let Some(fates) = fates.as_ref().and_then(Value::as_object) {
                drop(self.operator.probe(Promise::Cancelled, &what, || {
                    for (minion, _) in fates.iter().filter(|(_, fate)| *fate == "cancelled") {
                        ensure!(
                            self.count(&format!("{number} in {minion}")) == 0,
                            "{minion} was called cancelled, and ran it"
                        );
                    }
                    Ok(())
                }));
            }
        }
        for (number, is_stored) in events.into_iter().enumerate() {
            let tag = format!("drill/{number}");
            drop(
                self.operator
                    .probe(Promise::FiresOnce, &format!("the event {tag}"), || {
                        self.judge_event(&tag, is_stored)
                    }),
            );
        }
        drop(
            self.operator
                .probe(Promise::FiresOnce, "the schedule", || self.judge_schedule()),
        );
        Ok(())
    }

    /// A minion that was killed may leave its command behind, so only those that have returned count.
    fn judge_window(&self, number: usize, jid: &str) -> anyhow::Result<()> {
        let ended = || {
            Some(self.ask(&["jobs.list_job", jid])).filter(|job| job["Progress"]["ended"] == true)
        };
        let job = wait_for("its end", ended)?;
        let (mut at_work, mut started) = (BTreeSet::new(), BTreeSet::new());
        let (lines, start) = (self.lines(), format!("{number} "));
        for (word, minion) in lines
            .iter()
            .filter_map(|line| line.strip_prefix(&start)?.split_once(' '))
        {
            if word == "out" {
                at_work.remove(minion);
            } else {
                ensure!(started.insert(minion), "{minion} started it twice");
                at_work.extend((job["Result"][minion]["retcode"] == 0).then_some(minion));
                ensure!(at_work.len() <= WINDOW, "{at_work:?} were at work at once");
            }
        }
        Ok(())
    }

    fn judge_event(&self, tag: &str, is_stored: bool) -> anyhow::Result<()> {
        // A fault can end a minion between its note of a start and the command.
        let was_interrupted = || {
            let job = self.ask(&[
                "jobs.last_run",
                &format!("metadata={}", json!({ "tag": tag })),
            ]);
            let jid = job.as_object().and_then(|job| job.keys().next());
            jid.is_some_and(|jid| {
                self.ask(&["jobs.lookup_jid", jid, "missing=True"])
                    .to_string()
                    .contains("[interrupted")
            })
        };
        wait_until("its reaction", || {
            !is_stored || self.count(tag) > 0 || was_interrupted()
        })?;
        ensure!(
            self.count(tag) <= 1,
            "its reaction ran {} times",
            self.count(tag)
        );
        Ok(())
    }

    fn judge_schedule(&self) -> anyhow::Result<()> {
        let before = self.count("moment");
        wait_until("another run", || self.count("moment") > before)?;
        let starts = self.count("moment");
        let runs = self.ask(&[
            "jobs.list_jobs",
            "search_metadata={schedule: drill}",
            "outcomes=False",
        ]);
        let runs = runs.as_object().context("its runs are not listed")?;
        let moments =
            BTreeSet::from_iter(runs.values().map(|run| run["Metadata"]["moment"].as_str()));
        ensure!(
            moments.len() == runs.len(),
            "{} moments had {} runs",
            moments.len(),
            runs.len()
        );
        ensure!(
            starts <= moments.len(),
            "{} moments started its job {starts} times",
            moments.len()
        );
        Ok(())
    }
}
