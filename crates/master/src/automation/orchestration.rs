//! Drives an orchestration: commits its states, and the beginning and the outcome of each.
//!
//! A lone call of a runner or a wheel is an orchestration of one step. The next driver replays the
//! outcomes, and takes up the steps that had begun.

mod steps;
mod verdict;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use brine_client::arguments::bind;
use brine_jobflow::records::{Journal, Replayed};
use brine_jobflow::{JobError, Jobs, TaskLost};
use brine_jobs::{Fact, Job, Plan as RecordPlan};
use brine_protocol::access::Identity;
use brine_protocol::event::Cursor;
use brine_protocol::{CHUNK_BYTES, Call, Chunk, FailureKind, Map, Return, Timestamp, Value, codec};
use brine_states::{Declarations, Finished, Next, Outcome, Plan, Run, Task};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::task::{JoinSet, spawn_blocking};

use self::steps::Taking;
use super::action::Fields;
use super::{Automation, templates};

/// The most that its states may take, and the outcome of one step.
const MAX_ENTRY_BYTES: usize = 4 << 20;
const MAX_RESULT_BYTES: usize = 256 << 20;

/// Well below what a message between Brine's programs may have.
const MAX_DEPTH: usize = 100;

/// Steps go by their number in the plan. Names are permanent.
#[derive(Serialize, Deserialize)]
enum Decision {
    Compiled(Result<Value, Vec<String>>),
    /// With its ID, where the events stood, and the time.
    Begun(usize, String, Cursor, Timestamp),
    Finished(usize, Value, Timestamp),
}

/// Those of `state.orchestrate`.
pub(super) struct Arguments {
    mods: Vec<String>,
    saltenv: Option<String>,
    pillarenv: Option<String>,
    is_test: bool,
    exclude: Option<Value>,
    pillar: Option<Value>,
}

impl Arguments {
    /// `None` for any other function.
    pub(super) fn read(call: &Call) -> Result<Option<Self>, String> {
        const NAMES: [&str; 6] = ["mods", "saltenv", "test", "exclude", "pillar", "pillarenv"];
        if !is_orchestrate(&call.function) {
            return Ok(None);
        }
        let given =
            bind(call, NAMES).map_err(|error| brine_client::Error::from(error).to_string())?;
        let mut fields = Fields(
            NAMES
                .iter()
                .zip(given)
                .filter_map(|(name, value)| Some((name.to_string(), value?.clone())))
                .collect(),
        );
        let arguments = Self {
            mods: fields.names("mods"),
            saltenv: fields.parse("saltenv")?,
            pillarenv: fields.parse("pillarenv")?,
            is_test: fields.flag("test")?.unwrap_or(false),
            exclude: fields.take("exclude"),
            pillar: fields.take("pillar"),
        };
        match &arguments.pillar {
            _ if arguments.mods.is_empty() => {
                Err("state.orchestrate needs the name of an SLS file".into())
            }
            Some(pillar) if !pillar.is_object() => {
                Err("Pillar data must be formatted as a dictionary".into())
            }
            _ => Ok(Some(arguments)),
        }
    }
}

fn is_orchestrate(function: &str) -> bool {
    matches!(
        function,
        "runner.state.orchestrate" | "runner.state.orch" | "runner.state.sls"
    )
}

struct Driver<'a> {
    automation: &'a Arc<Automation>,
    record: &'a Arc<Job>,
    journal: Journal<'a, Decision>,
    /// Not committed yet.
    decisions: Vec<Decision>,
    /// By number: the step's ID, where the events stood, and when.
    begun: BTreeMap<usize, (String, Cursor, Timestamp)>,
    last_begun: Option<usize>,
    /// What earlier drivers found, in their order.
    recorded: VecDeque<(usize, Outcome)>,
    ended: BTreeMap<usize, Timestamp>,
}

pub(super) async fn drive(automation: Arc<Automation>, record: Arc<Job>) -> Result<(), JobError> {
    let Some(RecordPlan::Orchestration {
        starter,
        is_reaction,
    }) = record.plan.as_deref()
    else {
        return automation.jobs.end(record.id, Vec::new()).await;
    };
    let (journal, earlier) = Journal::take_over(&automation.jobs, record.id).await?;
    let (decisions, begun, recorded, ended) = Default::default();
    let mut driver = Driver {
        automation: &automation,
        record: &record,
        journal,
        decisions,
        begun,
        last_begun: None,
        recorded,
        ended,
    };
    let compiled = match driver.replay(earlier) {
        Some(compiled) => compiled,
        None => {
            let compiled = compile(&automation, &record, starter, *is_reaction).await?;
            driver.decisions.push(Decision::Compiled(compiled.clone()));
            compiled
        }
    };
    let is_test =
        Arguments::read(&record.call).is_ok_and(|given| given.is_some_and(|given| given.is_test));
    let states = match compiled.and_then(|states| Plan::new(Declarations::from_json(&states))) {
        Ok(plan) => Ok(driver.run(Run::new(plan, is_test, false)).await?),
        Err(faults) => Err(faults),
    };
    driver.commit().await?;
    let facts = driver.result(states);
    automation.jobs.end(record.id, facts).await
}

/// An error is one that a later try may not have. A fault of the files is the result.
async fn compile(
    automation: &Arc<Automation>,
    record: &Job,
    starter: &Identity,
    is_reaction: bool,
) -> Result<Result<Value, Vec<String>>, JobError> {
    let arguments = match Arguments::read(&record.call) {
        Ok(Some(arguments)) => arguments,
        Ok(None) => return Ok(Ok(steps::of_call(&record.call))),
        Err(fault) => return Ok(Err(vec![fault])),
    };
    let _turn = automation.renders.acquire().await;
    let mut given = match automation
        .templates_for(starter, record.revisions.clone())
        .await
    {
        Ok(given) => given,
        Err(cause) if automation.feeds.is_cancelled(record) => {
            return Ok(Err(vec![format!("{cause:#}")]));
        }
        Err(cause) => return Err(FailureKind::Other.because(format!("{cause:#}")).into()),
    };
    given.pillar = match automation.own_pillar(&given, arguments.pillarenv).await {
        Ok(pillar) => pillar,
        Err(fault) => {
            return Ok(Err(vec![format!(
                "For {}, {fault:#}",
                automation.masters_id()
            )]));
        }
    };
    (given.saltenv, given.overlay) = (arguments.saltenv, arguments.pillar);
    // Only root is trusted with text that could become more of the file.
    (given.is_test, given.is_guarded) = (
        arguments.is_test,
        is_reaction || starter.realm != brine_protocol::access::Realm::Owner,
    );
    let work = spawn_blocking(move || {
        let templates = templates::open(given).map_err(|fault| vec![fault.to_string()])?;
        match templates.compile(arguments.mods, arguments.exclude.as_ref())? {
            states if fits(&states) => Ok(states),
            _ => Err(vec![format!(
                "An orchestration's states take at most {MAX_ENTRY_BYTES} bytes, in {MAX_DEPTH} levels"
            )]),
        }
    });
    Ok(work.await.map_err(|_| TaskLost)?)
}

fn fits(value: &Value) -> bool {
    brine_protocol::event::depth(value) <= MAX_DEPTH
        && codec::encode(value).len() <= MAX_ENTRY_BYTES
}

impl Driver<'_> {
    /// Returns the states, if an earlier driver has compiled them.
    fn replay(&mut self, decisions: Vec<Decision>) -> Option<Result<Value, Vec<String>>> {
        let mut compiled = None;
        for decision in decisions {
            match decision {
                Decision::Compiled(states) => compiled = Some(states),
                Decision::Begun(number, id, cursor, at) => {
                    drop(self.begun.insert(number, (id, cursor, at)))
                }
                Decision::Finished(number, outcome, at) => {
                    self.recorded
                        .push_back((number, outcome.try_into().unwrap_or_else(Outcome::failed)));
                    self.ended.insert(number, at);
                }
            }
        }
        compiled
    }

    async fn commit(&mut self) -> Result<(), JobError> {
        self.journal
            .commit(&std::mem::take(&mut self.decisions))
            .await
            .map(drop)
    }

    async fn run(&mut self, mut run: Run) -> Result<Vec<Finished>, JobError> {
        let (mut working, mut open) = (JoinSet::new(), BTreeSet::new());
        // A step that is not parallel holds back all that come after it.
        let mut blocker = None;
        loop {
            while blocker.is_none() {
                let task = match run.next() {
                    Next::Done => return Ok(run.into_report()),
                    Next::Wait => break,
                    Next::Apply(task) => task,
                };
                blocker = (!task.is_parallel).then_some(task.number);
                open.insert(task.number);
                if let Some(taking) = self.begin(task).await? {
                    working.spawn(taking.take());
                }
            }
            let replayed = self
                .recorded
                .iter()
                .position(|(number, _)| open.contains(number));
            let (number, outcome) = match replayed.and_then(|place| self.recorded.remove(place)) {
                Some(recorded) => recorded,
                None => self.next_outcome(&mut working).await?,
            };
            open.remove(&number);
            blocker.take_if(|blocker| *blocker == number);
            run.finish(number, outcome);
        }
    }

    /// `None` if its outcome is among those that are recorded.
    async fn begin(&mut self, task: Task) -> Result<Option<Taking>, JobError> {
        let (number, before) = (task.number, self.last_begun.replace(task.number));
        if self.ended.contains_key(&number) {
            return Ok(None);
        }
        let is_resumed = self.begun.contains_key(&number);
        self.journal.look().await?;
        while !is_resumed && self.journal.control.is_paused() && !self.is_cancelled() {
            if !self.decisions.is_empty() {
                self.commit().await?;
                continue;
            }
            tokio::select! {
                () = self.journal.changed() => {}
                () = self.automation.feeds.cancelled(self.record) => {}
            }
            self.journal.look().await?;
        }
        if !is_resumed {
            let (id, cursor, now) = (
                task.state.id.clone(),
                self.automation.events.now(),
                Timestamp::now(),
            );
            self.decisions
                .push(Decision::Begun(number, id.clone(), cursor.clone(), now));
            self.begun.insert(number, (id, cursor, now));
        }
        self.commit().await?;
        // An event that one of these steps causes may come before this one listens.
        let required = self
            .begun
            .iter()
            .filter(|(_, (id, ..))| task.required.iter().any(|state| state.id == *id));
        let causes = required
            .map(|(other, _)| *other)
            .chain(before.filter(|_| task.required.is_empty()));
        let earliest = causes
            .filter_map(|other| self.begun.get(&other))
            .min_by_key(|(.., at)| *at);
        let (_, own_cursor, began) = &self.begun[&number];
        Ok(Some(Taking {
            automation: self.automation.clone(),
            record: self.record.clone(),
            events_from: earliest.map_or(own_cursor, |(_, cursor, _)| cursor).clone(),
            began: *began,
            was_cancelled: self.is_cancelled(),
            is_resumed,
            task,
        }))
    }

    fn is_cancelled(&self) -> bool {
        self.journal.control.cancelled_by.is_some()
            || self.automation.feeds.is_cancelled(self.record)
    }

    async fn next_outcome(
        &mut self,
        working: &mut JoinSet<(usize, Outcome)>,
    ) -> Result<(usize, Outcome), JobError> {
        let (number, mut outcome) = loop {
            tokio::select! {
                biased;
                ended = working.join_next() => break ended.and_then(Result::ok).ok_or(TaskLost)?,
                () = std::future::ready(()), if !self.decisions.is_empty() => self.commit().await?,
                () = self.journal.changed() => self.journal.look().await?,
            }
        };
        if !fits(&outcome.clone().into()) {
            let jid = outcome
                .changes
                .get(verdict::JID)
                .cloned()
                .map(|jid| (verdict::JID.to_owned(), jid));
            let cut = (
                "cut".to_owned(),
                "the changes are too large; jobs.lookup_jid shows those of a job".into(),
            );
            outcome.changes = jid.into_iter().chain([cut]).collect();
            outcome
                .comment
                .truncate(outcome.comment.floor_char_boundary(MAX_ENTRY_BYTES / 2));
        }
        let now = Timestamp::now();
        self.decisions
            .push(Decision::Finished(number, outcome.clone().into(), now));
        self.ended.insert(number, now);
        Ok((number, outcome))
    }

    /// In Salt's shape, as the return of the record's one target.
    fn result(&self, states: Result<Vec<Finished>, Vec<String>>) -> Vec<Fact> {
        let Some(masters) = self
            .record
            .matched
            .targets
            .first()
            .map(|target| &target.path)
        else {
            return Vec::new();
        };
        let has_failed = states
            .as_ref()
            .map_or(true, |all| all.iter().any(|one| one.outcome.has_failed()));
        if has_failed && self.record.lineage.within.is_empty() {
            tracing::warn!(
                "{} of {} has failed; see job {}",
                self.record.call.function.escape_debug(),
                self.record.who.escape_debug(),
                self.record.jid
            );
        }
        let value = match states {
            Ok(ref all)
                if !is_orchestrate(&self.record.call.function)
                    && let [Finished { outcome, .. }] = &all[..] =>
            {
                outcome
                    .changes
                    .get("return")
                    .cloned()
                    .unwrap_or_else(|| format!("ERROR: {}", outcome.comment).into())
            }
            states => {
                let states = states.map_or_else(Value::from, |all| self.shown(all).into());
                json!({"data": {masters.as_str(): states}, "outputter": "highstate", "retcode": i32::from(has_failed)})
            }
        };
        let mut returned = Return::new(&value, has_failed.into(), MAX_RESULT_BYTES);
        let chunks = returned.split_off_chunks();
        let chunks = chunks.chunks(CHUNK_BYTES).zip(0..).map(|(bytes, index)| {
            Fact::Chunk(
                masters.clone(),
                Chunk {
                    index,
                    bytes: bytes.into(),
                },
            )
        });
        chunks
            .chain([Fact::Heard(vec![(
                masters.clone(),
                brine_protocol::Outcome::Returned(returned),
            )])])
            .collect()
    }

    fn shown(&self, all: Vec<Finished>) -> Map<String, Value> {
        let mut last = self.record.jid.time();
        let entry = |(
            Finished {
                number,
                tag,
                state,
                mut outcome,
            },
            place,
        ): (Finished, usize)| {
            let start = self.begun.get(&number).map_or(last, |(.., at)| *at);
            last = self.ended.get(&number).copied().unwrap_or(start);
            let jid = outcome.changes.shift_remove(verdict::JID);
            let mut entry = Value::from(outcome);
            let fields = [
                ("name", json!(state.name)),
                ("__sls__", json!(state.sls)),
                ("__run_num__", json!(place)),
                (
                    "start_time",
                    json!(start.to_jiff().strftime("%H:%M:%S.%6f").to_string()),
                ),
                (
                    "duration",
                    json!(last.since(start).unwrap_or_default().as_micros() as f64 / 1000.0),
                ),
                ("__id__", json!(state.id)),
            ];
            fields
                .into_iter()
                .chain(jid.map(|jid| (verdict::JID, jid)))
                .for_each(|(name, value)| entry[name] = value);
            (tag, entry)
        };
        all.into_iter().zip(0..).map(entry).collect()
    }
}

/// The steps that have finished, and those that are at work.
pub(crate) async fn progress(
    jobs: &Jobs,
    record: &Job,
) -> Result<(brine_jobflow::records::Control, Value), JobError> {
    let Replayed { control, decisions } = Journal::<Decision>::replay(jobs, record.id).await?;
    let (mut at_work, mut failed, mut passed) = (BTreeMap::new(), Map::new(), 0);
    for decision in decisions {
        match decision {
            Decision::Compiled(Ok(_)) => {}
            Decision::Compiled(Err(_)) => {
                drop(failed.insert("its files".into(), "they do not compile".into()))
            }
            Decision::Begun(number, id, ..) => drop(at_work.insert(number, id)),
            Decision::Finished(number, outcome, _) => match at_work.remove(&number) {
                Some(id) if outcome["result"] == false => {
                    drop(failed.insert(id, "the step has failed".into()))
                }
                _ => passed += 1,
            },
        }
    }
    let steps = Vec::from_iter(
        jobs.steps_of(record.id)
            .await?
            .iter()
            .map(|step| step.jid.to_string()),
    );
    Ok((
        control,
        json!({"passed": passed, "failed": failed, "at_work": Vec::from_iter(at_work.into_values()), "jobs": steps}),
    ))
}
