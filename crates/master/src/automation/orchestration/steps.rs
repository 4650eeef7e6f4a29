//! Takes one step of an orchestration, with the rights that its starter has now.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use brine_access::Power;
use brine_client::arguments::text;
use brine_client::job::{MinionResult, OutcomeStream};
use brine_client::runner::{Runner, read_event};
use brine_client::{ErrorKind, wheel};
use brine_jobflow::JobError;
use brine_jobflow::records::Conductor;
use brine_jobs::{Job, Plan};
use brine_pattern::Wildcard;
use brine_protocol::access::{Identity, Realm};
use brine_protocol::event::Cursor;
use brine_protocol::work::Gates;
use brine_protocol::{Call, FailureKind, Jid, JobId, RequestId, Timestamp, Value, codec};
use brine_render::to_json;
use brine_states::{Outcome, State, Task};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::verdict::{self, Tolerance};
use super::{Arguments, is_orchestrate};
use crate::automation::action::{Action, Fields};
use crate::automation::templates::LOOKUPS;
use crate::automation::{Automation, RETRY_PAUSE};
use crate::cluster::ClusterView;
use crate::events::tags;

const EVENT_TIMEOUT: Duration = Duration::from_secs(300);

/// For how long after a timeout the events that came before it are still read.
const READ_LIMIT: Duration = Duration::from_secs(30);

const MAX_ATTEMPTS: u64 = 1_000;

/// For how long a step waits for room among the jobs that are under way.
const ROOM_LIMIT: Duration = Duration::from_secs(120);

const MAY_HAVE_RUN: &str =
    "its master stopped during this step, so it may have taken effect. It is not run again";

/// The one state that a lone call of a runner or a wheel is.
pub(super) fn of_call(call: &Call) -> Value {
    let (kind, name) = call.function.split_once('.').unwrap_or_default();
    let arguments = json!({"arg": call.args, "kwarg": call.kwargs});
    json!({"states": [{"id": name, "name": name, "module": "salt", "function": kind, "arguments": arguments}]})
}

pub(super) struct Taking {
    pub(super) automation: Arc<Automation>,
    pub(super) record: Arc<Job>,
    pub(super) task: Task,
    pub(super) events_from: Cursor,
    pub(super) began: Timestamp,
    /// Whether an earlier driver had begun it.
    pub(super) is_resumed: bool,
    /// Whether the orchestration was cancelled before this driver came to it.
    pub(super) was_cancelled: bool,
}

/// One try of a step.
struct Attempt<'a> {
    step: &'a Taking,
    starter: &'a Identity,
    is_reaction: bool,
    id: JobId,
    is_test: bool,
}

/// An error is the comment of a step that has failed.
type Tried = Result<Outcome, String>;

impl Taking {
    pub(super) async fn take(self) -> (usize, Outcome) {
        (
            self.task.number,
            self.with_retries().await.unwrap_or_else(Outcome::failed),
        )
    }

    fn is_cancelled(&self) -> bool {
        self.was_cancelled || self.automation.feeds.is_cancelled(&self.record)
    }

    /// Waits before a further attempt, also for as long as the orchestration is paused. False if it is cancelled.
    async fn may_retry(&self, pause: Duration) -> Result<bool, String> {
        drop(timeout(pause, self.automation.feeds.cancelled(&self.record)).await);
        let resumed = self.automation.jobs.resumed(&self.record).await;
        resumed
            .map(|()| !self.is_cancelled())
            .map_err(|cause| cause.to_string())
    }

    async fn with_retries(&self) -> Tried {
        let Some(Plan::Orchestration {
            starter,
            is_reaction,
        }) = self
            .record
            .plan
            .as_deref()
            .filter(|_| self.is_resumed || !self.was_cancelled)
        else {
            return Err("This step did not begin, as the orchestration was cancelled".into());
        };
        let state = &self.task.state;
        let own = state.arguments.iter().filter(|(name, _)| {
            // As in Salt, it also stops the step's own batch.
            !State::is_for_planning(name)
                || (*name == "failhard" && state.argument("batch").is_some())
        });
        let mut fields = Fields(
            own.map(|(name, value)| (name.clone(), to_json(value)))
                .collect(),
        );
        let retry = fields
            .take("retry")
            .filter(|retry| *retry != false && !self.task.is_test);
        let setting = |name: &str, usual| {
            retry
                .as_ref()
                .map_or(1, |retry| retry[name].as_u64().unwrap_or(usual))
        };
        let until = retry
            .as_ref()
            .and_then(|retry| retry["until"].as_bool())
            .unwrap_or(true);
        let mut outcome = Outcome::default();
        for number in 0..setting("attempts", 2).clamp(1, MAX_ATTEMPTS) {
            let pause = Duration::from_secs(setting("interval", 30));
            if number > 0 && !self.may_retry(pause).await? {
                break;
            }
            let id = self.automation.cluster.derive_id(&codec::encode(&(
                "step",
                self.record.id,
                self.task.number,
                number,
            )));
            let attempt = Attempt {
                step: self,
                starter,
                is_reaction: *is_reaction,
                id,
                is_test: self.task.is_test,
            };
            outcome = attempt
                .run(state, Fields(fields.0.clone()))
                .await
                .unwrap_or_else(Outcome::failed);
            if outcome.result == Some(until)
                || outcome
                    .changes
                    .get("return")
                    .is_some_and(|value| value == MAY_HAVE_RUN)
            {
                break;
            }
        }
        Ok(outcome)
    }
}

impl Attempt<'_> {
    async fn run(mut self, state: &State, mut fields: Fields) -> Tried {
        // A lone runner needs only its own grant.
        if is_orchestrate(&self.step.record.call.function) {
            self.require(Power::Orchestrate)?;
        }
        let name = state.name.as_str();
        let wants_test = state.function != "runner" && fields.flag("test")? == Some(true);
        self.is_test |= wants_test;
        match (state.module.as_str(), state.function.as_str()) {
            _ if self.step.task.is_reaction => {
                Ok(Outcome::done("This state has no reaction to changes"))
            }
            ("salt", "state") => self.state(fields).await,
            ("salt", "function") => self.function(name, fields).await,
            ("salt", kind @ ("runner" | "wheel")) => self.on_master(kind, name, fields).await,
            ("salt", "wait_for_event") => self.wait_for_event(name, fields).await,
            ("test", function)
                if let Some(outcome) = verdict::of_test(function, &mut fields, self.is_test) =>
            {
                fields.finish().map(|()| outcome)
            }
            ("salt", function) => Err(format!(
                "Brine has no salt.{function}. For steps that run at once, give each `parallel: True`"
            )),
            (module, function) => Err(format!(
                "An orchestration cannot run {module}.{function}, as any master may take its steps. \
                 Apply it with salt.state, on the minion of the host that is meant"
            )),
        }
    }

    fn require(&self, power: Power) -> Result<(), String> {
        self.step
            .automation
            .access
            .principal(self.starter.clone())
            .require(power)
            .map_err(|denial| denial.to_string())
    }

    fn call(&self, function: &str, fields: &mut Fields) -> Result<Call, String> {
        fields.call(
            function,
            !self.is_reaction && self.starter.realm == Realm::Owner,
        )
    }

    async fn state(&self, mut fields: Fields) -> Tried {
        let mut call = match (fields.flag("highstate")?, fields.names("sls")) {
            (Some(true), _) => Call::from_list("state.highstate", &[]),
            (_, names) if !names.is_empty() => {
                Call::from_list("state.sls", &[names.join(",").into()])
            }
            _ => return Err("No highstate or sls specified, no execution made".into()),
        };
        for name in ["pillar", "pillarenv", "saltenv", "exclude", "queue"] {
            call.kwargs
                .extend(fields.take(name).map(|value| (name.to_owned(), value)));
        }
        call.kwargs
            .extend(self.is_test.then(|| ("test".to_owned(), true.into())));
        // Two runs never overlap on a host, so one that may do so waits.
        call.kwargs.extend(
            fields
                .flag("concurrent")?
                .filter(|may| *may)
                .map(|_| ("queue".to_owned(), true.into())),
        );
        let tolerance = Tolerance::read(&mut fields, true)?;
        let (jid, results, halt) = self.job(call, fields).await?;
        Ok(verdict::with_job(
            verdict::of_states(results, &tolerance, self.is_test),
            jid,
            halt,
        ))
    }

    async fn function(&self, name: &str, mut fields: Fields) -> Tried {
        let (call, tolerance) = (
            self.call(name, &mut fields)?,
            Tolerance::read(&mut fields, false)?,
        );
        if self.is_test {
            let target = fields.job(call)?.target.expression;
            fields.take("timeout");
            return fields.finish().map(|()| {
                Outcome::pending(format!(
                    "Function {name} would be executed on target {target}"
                ))
            });
        }
        let (jid, results, halt) = self.job(call, fields).await?;
        Ok(verdict::with_job(
            verdict::of_function(name, results, &tolerance),
            jid,
            halt,
        ))
    }

    /// Its jid unless it matches nobody, each target's result, and the failures of a rollout's gates.
    async fn job(
        &self,
        call: Call,
        mut fields: Fields,
    ) -> Result<(Option<Jid>, Vec<MinionResult>, Value), String> {
        let patience = fields.seconds("timeout")?.unwrap_or(Gates::AWAY_TIMEOUT);
        let mut job = fields.job(call)?;
        fields.finish()?;
        // A dry run reboots nothing, and has nothing to check.
        if let Some(gates) = job.gates.as_mut().filter(|_| self.is_test) {
            (gates.reboot, gates.check) = (None, None);
        }
        let Some(jid) = self.begin(Action::Job(job.into())).await? else {
            return Ok(Default::default());
        };
        let (mut results, progress) = self.gather(jid, patience).await?;
        brine_client::work::excuse_reboots(&mut results, &progress);
        Ok((Some(jid), results, progress))
    }

    /// `None` if its target matches nobody.
    async fn begin(&self, action: Action) -> Result<Option<Jid>, String> {
        let Taking {
            automation, record, ..
        } = self.step;
        let mut step = automation.step(
            self.id,
            self.starter,
            action,
            record.lineage.inside(record.id, false),
            self.is_reaction,
        );
        step.metadata.get_or_insert_with(
            || json!({"orchestration": record.jid.to_string(), "step": self.step.task.state.id}),
        );
        let give_up = Instant::now() + ROOM_LIMIT;
        loop {
            step.publisher = automation.publisher(self.starter);
            match automation
                .jobs
                .begin_one(step.clone(), Timestamp::now())
                .await
            {
                // A cancel that came just before has not seen this job, and it would be waited for until its deadline.
                Ok(draft)
                    if automation.feeds.is_cancelled(record)
                        && automation
                            .jobs
                            .cancel(&draft.job, record.user())
                            .await
                            .is_err() => {}
                Ok(draft) => return Ok(Some(draft.job.jid)),
                Err(JobError::NoMatch) => return Ok(None),
                Err(cause) => match cause.kind() {
                    FailureKind::NoQuorum | FailureKind::OutcomeUnknown => {}
                    FailureKind::Limit if Instant::now() < give_up => {}
                    _ => return Err(cause.to_string()),
                },
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// A minion that is out of reach in the middle of the job is waited for as long as `patience`.
    async fn gather(
        &self,
        jid: Jid,
        patience: Duration,
    ) -> Result<(Vec<MinionResult>, Value), String> {
        let mut give_up = None;
        loop {
            // The job was the starter's to publish, so its returns are theirs too.
            let master = self
                .step
                .automation
                .connection(&crate::automation::from_config("orchestration"));
            let gathered = async {
                let (_, heading, stream) = OutcomeStream::attach(&master, jid).await?;
                let results = stream.gather(heading).await?;
                Ok::<_, brine_client::Error>((
                    results,
                    OutcomeStream::look_up(&master, jid, false)
                        .await?
                        .0
                        .progress,
                ))
            };
            match gathered.await {
                Ok((results, None))
                    if results
                        .iter()
                        .any(|result| result.retcode == Err("unreachable"))
                        && Instant::now() < *give_up.get_or_insert(Instant::now() + patience)
                        && !self.step.automation.feeds.is_cancelled(&self.step.record) => {}
                Ok((results, progress)) => return Ok((results, progress.unwrap_or_default())),
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::Unavailable | ErrorKind::NoQuorum | ErrorKind::Limit
                    ) => {}
                Err(error) => return Err(error.full_message()),
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn on_master(&self, kind: &str, name: &str, mut fields: Fields) -> Tried {
        let title = if kind == "wheel" { "Wheel" } else { "Runner" };
        let mut call = self.call(name, &mut fields)?;
        call.kwargs.extend(fields.0);
        if self.is_test {
            return Ok(Outcome::pending(format!(
                "{title} function '{name}' would be executed."
            )));
        }
        let whole = Call {
            function: format!("{kind}.{name}"),
            ..call.clone()
        };
        let mut progress = Value::Null;
        let (has_passed, value, jid) = match whole.function.as_str() {
            function if is_orchestrate(function) => {
                Arguments::read(&whole)?;
                let jid = self
                    .begin(Action::OnMaster(whole))
                    .await?
                    .ok_or("the masters have no name")?;
                let result = self
                    .gather(jid, Duration::ZERO)
                    .await?
                    .0
                    .pop()
                    .ok_or("it has no result")?;
                (result.succeeded(), result.value, Some(jid))
            }
            // Every job reads the current revision, so there is nothing to sync.
            function if function.starts_with("runner.saltutil.sync_") => (true, json!([]), None),
            "runner.test.sleep" => {
                let given = call
                    .args
                    .first()
                    .or(call.kwargs.get("s_time"))
                    .cloned()
                    .unwrap_or(30.into());
                let span = Fields([("s_time".to_owned(), given)].into_iter().collect())
                    .seconds("s_time")?
                    .unwrap_or_default();
                (
                    timeout(
                        span,
                        self.step.automation.feeds.cancelled(&self.step.record),
                    )
                    .await
                    .is_err(),
                    true.into(),
                    None,
                )
            }
            "wheel.key.gen" | "wheel.key.gen_accept" | "wheel.key.new_token" => {
                return Err(format!(
                    "the result of {name} is a secret, and that of a step is stored and shown; call it through the API"
                ));
            }
            "runner.salt.execute" => {
                let (job, fields) = verdict::of_execute(&call)?;
                let (jid, results);
                (jid, results, progress) = self.job(job, fields).await?;
                let has_passed = !results.is_empty()
                    && results
                        .iter()
                        .all(|result| result.succeeded() && result.value != false);
                (
                    has_passed,
                    results
                        .into_iter()
                        .map(|result| (result.label, result.value))
                        .collect(),
                    jid,
                )
            }
            // The event must count as a reaction's, or a loop of them would never be cut off.
            "runner.event.send" if !self.step.is_cancelled() => {
                let (tag, data) = read_event(&call).map_err(|error| error.full_message())?;
                let (automation, depth) = (&self.step.automation, self.step.record.lineage.depth);
                let sender = automation.access.principal(self.starter.clone());
                while let Err(error) = automation
                    .fire_as(&sender, self.id, depth, tag.clone(), data.clone())
                    .await
                {
                    let kind = error.downcast_ref().map(JobError::kind);
                    if !matches!(
                        kind,
                        Some(FailureKind::NoQuorum | FailureKind::OutcomeUnknown)
                    ) || self.step.is_cancelled()
                    {
                        return Err(format!("{error:#}"));
                    }
                    sleep(RETRY_PAUSE).await;
                }
                (true, true.into(), None)
            }
            _ => match self.call_master(kind, &call).await {
                Ok(value) => (true, value, None),
                Err(cause) => (false, cause.into(), None),
            },
        };
        let comment = format!(
            "{title} function '{name}' {}.",
            if has_passed { "executed" } else { "failed" }
        );
        Ok(verdict::with_job(
            Outcome::new(Some(has_passed), comment).with("return", value),
            jid,
            progress,
        ))
    }

    /// The ledger applies a wheel's change once, however often it is asked. A runner's is not tried again.
    async fn call_master(&self, kind: &str, call: &Call) -> Result<Value, String> {
        let may_repeat = kind == "wheel" || LOOKUPS.contains(&call.function.as_str());
        if self.step.is_resumed && !may_repeat {
            return Err(MAY_HAVE_RUN.into());
        }
        loop {
            if self.step.is_cancelled() {
                return Err(
                    "the orchestration was cancelled during this step, which may have taken effect"
                        .into(),
                );
            }
            let master = &self.step.automation.connection(self.starter);
            let called = match kind {
                "wheel" => wheel::call(master, call, RequestId(self.id.0)).await,
                _ => match (Runner {
                    master,
                    call,
                    timeout: None,
                    allow_stale: false,
                })
                .run()
                .await
                {
                    Ok(output) => output
                        .map(|output| output.value)
                        .ok_or_else(|| brine_client::Error::not_available(call)),
                    Err(error) => Err(error),
                },
            };
            match called {
                Err(error)
                    if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::NoQuorum) => {}
                Err(error) if error.kind() == ErrorKind::OutcomeUnknown && may_repeat => {}
                called => return called.map_err(|error| error.full_message()),
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn wait_for_event(&self, tags: &str, mut fields: Fields) -> Tried {
        let Taking {
            automation,
            record,
            began,
            ..
        } = self.step;
        self.require(Power::WatchEvents)?;
        if !fields.0.contains_key("id_list") {
            return Err("salt.wait_for_event needs id_list".into());
        }
        let mut awaited = BTreeSet::from_iter(fields.names("id_list"));
        let key = fields.parse("event_id")?.unwrap_or("id".to_owned());
        let limit = fields.seconds("timeout")?.unwrap_or(EVENT_TIMEOUT);
        fields.finish()?;
        if self.is_test {
            return Ok(Outcome::pending(format!(
                "Orchestration would wait for event '{tags}'"
            )));
        }
        let waited = || Timestamp::now().since(*began).unwrap_or_default();
        let (mut reader, glob, mut seen) = (
            automation.events.reader(self.step.events_from.clone()),
            Wildcard::new(tags),
            Vec::new(),
        );
        let failure = loop {
            if awaited.is_empty() {
                break None;
            }
            // What has come is read first, also if the time ran out while no master led.
            tokio::select! {
                biased;
                () = automation.feeds.cancelled(record) => break Some("The orchestration was cancelled."),
                () = reader.wait(), if waited() < limit + READ_LIMIT => {}
                () = sleep(limit.saturating_sub(waited())) => break Some("Timeout value reached."),
            }
            let read = reader
                .read(&|tag| glob.matches(tag) || tag.starts_with("syndic/"))
                .await;
            for happening in read.map_err(|cause| format!("{cause:#}"))? {
                let (tag, data) = brine_client::events::Event::from(happening.event).unpack();
                let named = match data.get(&key).or(data["data"].get(&key)) {
                    _ if !glob.matches(&tag) && !glob.matches(tags::in_own_tier(&tag, &data)) => {
                        continue;
                    }
                    Some(Value::Array(ids)) => ids.iter().map(text).collect(),
                    one => Vec::from_iter(one.map(text)),
                };
                // A minion of a branch goes by its path, or by its id if no minion of this cluster has that.
                let is_named = |wanted: &String| {
                    named.iter().any(|id| {
                        id == wanted
                            || (key == "id"
                                && id.rsplit('/').next() == Some(wanted)
                                && automation.cluster.read().accepted_since(wanted).is_none())
                    })
                };
                seen.extend(awaited.extract_if(.., is_named));
            }
        };
        let outcome = failure.map_or_else(
            || {
                Outcome::done(format!(
                    "All events seen in {} seconds.",
                    waited().as_secs_f64()
                ))
            },
            Outcome::failed,
        );
        Ok(outcome.with_all((!seen.is_empty()).then(|| ("minions_seen".to_owned(), seen.into()))))
    }
}
