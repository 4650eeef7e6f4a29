//! Measures a cluster with `test.ping` and its status, and writes the history of a rehearsal.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::ensure;
use brine_checker::{self as checker, Act, Expectation, History, Promise, Time};
use brine_client::Connection;
use brine_client::job::OutcomeStream;
use brine_protocol::operator::Publish;
use brine_protocol::{Call, JobId, Outcome, Target, TargetKind, Value};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::sleep;

/// The most minions that are pinged all along. It bounds the load, and the size of the report.
const SAMPLE: usize = 500;

const PAUSE: Duration = Duration::from_millis(500);

/// How long minions that answered before have to answer again.
const ANSWER_LIMIT: Duration = Duration::from_secs(60);

/// The most minions that an error names.
const MAX_NAMED: usize = 5;

/// Each minion's outcome, by its path.
type Outcomes = BTreeMap<String, Outcome>;

pub(super) struct Prober {
    master: Connection,
    began: Instant,
    /// The minions that answered before the drill. Only these must answer again.
    everyone: Vec<String>,
    sample: Vec<String>,
    history: Mutex<History>,
}

impl Prober {
    pub(super) async fn calibrate(
        master: &Connection,
        masters: Vec<String>,
    ) -> anyhow::Result<Self> {
        let mut outcomes = ping(master, Target::new(TargetKind::Glob, "*")).await?;
        outcomes.retain(|_, outcome| matches!(outcome, Outcome::Returned(_)));
        let everyone: Vec<_> = outcomes.into_keys().collect();
        ensure!(
            !everyone.is_empty(),
            "no minion answers test.ping, so a drill would show nothing"
        );
        let spread = everyone.iter().step_by(everyone.len().div_ceil(SAMPLE));
        let sample: Vec<_> = spread.cloned().collect();
        let history = History {
            drill: "rehearsal".into(),
            masters,
            steady: sample.clone(),
            ..History::default()
        };
        Ok(Self {
            master: master.clone(),
            began: Instant::now(),
            everyone,
            sample,
            history: history.into(),
        })
    }

    pub(super) fn now(&self) -> Time {
        self.began.elapsed().into()
    }

    pub(super) fn finish(&self, broke_off: Option<String>) -> History {
        let end = self.now();
        History {
            end,
            broke_off,
            spans: vec![checker::Span {
                expect: Expectation::NoFailedCommand,
                start: Time(0),
                end,
            }],
            ..std::mem::take(&mut *self.history.lock())
        }
    }

    pub(super) fn timeline(&self) -> Value {
        let history = self.history.lock();
        let lane = |name: &String| {
            let samples = history.samples.iter().filter(|one| one.master == *name);
            let drains = history
                .faults
                .iter()
                .filter(|fault| fault.victims.contains(name));
            json!({
                "master": name,
                "samples": Value::from_iter(samples.map(|one| json!({"at": one.at.seconds(), "minions": one.minions, "leads": one.leader.as_ref() == Some(name)}))),
                "drains": Value::from_iter(drains.map(|fault| [fault.start.seconds(), fault.end.seconds()].to_vec())),
            })
        };
        let ping = |command: &checker::Command| {
            let outcomes = if let Act::Job(job) = &command.act {
                job.outcomes.as_ref()
            } else {
                None
            };
            let answers = outcomes
                .into_iter()
                .flatten()
                .filter(|(_, one)| matches!(one, checker::Outcome::Returned(_)));
            json!({"start": command.start.seconds(), "end": command.end.seconds(), "missed": self.sample.len().saturating_sub(answers.count())})
        };
        json!({
            "now": self.now().seconds(),
            "pinged": self.sample.len(),
            "lanes": Value::from_iter(history.masters.iter().map(lane)),
            "pings": Value::from_iter(history.commands.iter().map(ping)),
        })
    }

    pub(super) fn note_drain(&self, name: &str, start: Time) {
        self.history.lock().faults.push(checker::Fault {
            kind: "drain".into(),
            what: format!("drain: {name}"),
            victims: vec![name.into()],
            harm: checker::Harm::Hinders,
            start,
            end: self.now(),
        });
    }

    /// Records how an attempt went, and passes its failure on.
    pub(super) async fn probe(
        &self,
        promise: Promise,
        what: &str,
        attempt: impl Future<Output = anyhow::Result<()>>,
    ) -> anyhow::Result<()> {
        let start = self.now();
        let outcome = attempt.await;
        self.history.lock().probes.push(checker::Probe {
            promise,
            what: what.into(),
            start,
            end: self.now(),
            failure: outcome.as_ref().err().map(|error| format!("{error:#}")),
        });
        outcome
    }

    pub(super) async fn keep_measuring(&self) -> Infallible {
        loop {
            tokio::join!(self.ping_sample(), self.look());
            sleep(PAUSE).await;
        }
    }

    pub(super) async fn wait_for_sample(&self) -> anyhow::Result<()> {
        self.look().await;
        let missing = self.ping_sample().await;
        self.wait_for(missing).await
    }

    pub(super) async fn wait_for_everyone(&self) -> anyhow::Result<()> {
        self.wait_for(self.everyone.clone()).await
    }

    async fn wait_for(&self, mut missing: Vec<String>) -> anyhow::Result<()> {
        let give_up = Instant::now() + ANSWER_LIMIT;
        while !missing.is_empty() {
            ensure!(
                Instant::now() < give_up,
                "{} minions no longer answer, such as {}",
                missing.len(),
                missing[..missing.len().min(MAX_NAMED)].join(", ")
            );
            match ping(&self.master, list(&missing)).await {
                Ok(outcomes) => missing.retain(|path| !has_returned(&outcomes, path)),
                Err(error) if Instant::now() >= give_up => return Err(error),
                Err(_) => {}
            }
            if !missing.is_empty() {
                sleep(PAUSE).await;
            }
        }
        Ok(())
    }

    /// Returns the minions that did not answer.
    async fn ping_sample(&self) -> Vec<String> {
        let start = self.now();
        let pinged = ping(&self.master, list(&self.sample)).await;
        let end = self.now();
        let mut history = self.history.lock();
        let judged = |all: &Outcomes| {
            all.iter()
                .map(|(id, one)| (id.clone(), judged(one)))
                .collect()
        };
        let job = checker::Job {
            number: history.commands.len() as u64 + 1,
            targets: Some(self.sample.clone()),
            has_effects: false,
            deadline: start,
            published: match pinged {
                Ok(_) => checker::Published::Yes,
                Err(_) => checker::Published::Unknown,
            },
            jid: None,
            outcomes: pinged.as_ref().ok().map(judged),
        };
        history.commands.push(checker::Command {
            master: "this master".into(),
            start,
            end,
            act: Act::Job(job),
            error: pinged.as_ref().err().map(|error| format!("{error:#}")),
        });
        let outcomes = pinged.unwrap_or_default();
        let missing = self
            .sample
            .iter()
            .filter(|path| !has_returned(&outcomes, path));
        missing.cloned().collect()
    }

    /// A status that fails leaves a gap in the timeline. The pings report the cause.
    async fn look(&self) {
        let asked = self.now();
        let Ok(status) = self.master.status().await else {
            return;
        };
        let samples = status.masters.iter().map(|row| checker::Sample {
            master: row.address.clone(),
            asked,
            at: self.now(),
            leader: row.report.as_ref().and(status.leader.clone()),
            term: Some(status.term),
            epoch: row.report.as_ref().map(|report| report.aes_epoch.0),
            minions: (row.report.as_ref()).map_or(0, |report| report.minions_connected as u64),
        });
        self.history.lock().samples.extend(samples);
    }
}

/// A target for exactly these paths. An id gets a leading slash, or it would match in every tier.
fn list(paths: &[String]) -> Target {
    let entry = |path: &String| format!("{}{path},", if path.contains('/') { "" } else { "/" });
    Target::new(
        TargetKind::List,
        paths.iter().map(entry).collect::<String>(),
    )
}

async fn ping(master: &Connection, target: Target) -> anyhow::Result<Outcomes> {
    let publish = Publish {
        needs: brine_protocol::Level::ONE,
        revision: None,
        metadata: None,
        wave_of: None,
        job: JobId::random(),
        target,
        call: Call {
            function: "test.ping".into(),
            ..Call::default()
        },
        ttl: master.timeout(),
        timeout: Some(master.timeout()),
        allow_stale: false,
    };
    let Some((_, mut stream)) = OutcomeStream::publish(master, publish).await? else {
        return Ok(Outcomes::new());
    };
    let mut outcomes = Outcomes::new();
    while let Some(more) = stream.next().await? {
        outcomes.extend(
            more.into_iter()
                .map(|(path, one)| (path.as_str().into(), one)),
        );
    }
    Ok(outcomes)
}

fn has_returned(outcomes: &Outcomes, path: &str) -> bool {
    matches!(outcomes.get(path), Some(Outcome::Returned(_)))
}

fn judged(outcome: &Outcome) -> checker::Outcome {
    match outcome {
        Outcome::Returned(_) => checker::Outcome::Returned(String::new()),
        Outcome::Running => checker::Outcome::Running,
        Outcome::Offline(_)
        | Outcome::Unheard
        | Outcome::Refused
        | Outcome::Cancelled
        | Outcome::Skipped => checker::Outcome::Offline,
        Outcome::Unreachable(_) => checker::Outcome::Unreachable,
        Outcome::Interrupted => checker::Outcome::Interrupted,
        Outcome::Revoked => checker::Outcome::Revoked,
        Outcome::Unknown => checker::Outcome::Unknown,
    }
}
