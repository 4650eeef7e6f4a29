//! Salt's tags, and the data under each.

use super::Happening;

use std::sync::{Arc, OnceLock};

use brine_jobs::Job;
use brine_ledger::{Event as KeyEvent, Record};
use brine_protocol::JobId;
use brine_protocol::event::StoredEvent;
use brine_protocol::operator::Event;
use brine_protocol::revision::Digest;
use brine_protocol::{FleetPath, Outcome, Return, Target, TargetKind, Timestamp, Value, codec};
use serde_json::json;

/// The most of a result, or of a job's arguments, that an event carries.
const MAX_INLINE_BYTES: usize = 64 << 10;

/// Salt's word for what is too large for an event.
const TRIMMED: &str = "VALUE_TRIMMED";

/// The return to show for an outcome, if it is a minion's own last word.
fn inline(outcome: &Outcome) -> Option<Return> {
    match outcome {
        Outcome::Returned(returned)
            if returned.chunks() > 0 || outcome.size() > MAX_INLINE_BYTES =>
        {
            Some(Return::new(
                &TRIMMED.into(),
                returned.retcode,
                MAX_INLINE_BYTES,
            ))
        }
        Outcome::Returned(returned) => Some(returned.clone()),
        Outcome::Interrupted => Some(Return::failure("the minion stopped during the job", 1)),
        _ => None,
    }
}

fn event(tag: String, mut data: Value, at: Timestamp) -> Event {
    data["_stamp"] = at
        .to_jiff()
        .strftime("%Y-%m-%dT%H:%M:%S.%6f")
        .to_string()
        .into();
    Event {
        tag,
        data,
        returned: None,
        cursor: None,
    }
}

pub(super) fn of_keys(record: &Record) -> impl Iterator<Item = Event> {
    let events = &record.events;
    events.iter().enumerate().filter_map(|(index, this)| {
        let id = this.minion()?;
        let auth = |act, result, pem| {
            (
                "salt/auth",
                json!({ "result": result, "act": act, "id": id, "pub": pem }),
            )
        };
        let change = |act| {
            (
                "salt/key",
                json!({ "result": true, "act": act, "id": id, "user": record.origin.who }),
            )
        };
        // A policy's verdict follows the request in the same record.
        let verdict = events
            .get(index + 1)
            .filter(|next| next.minion() == Some(id));
        let (tag, data) = match (this, verdict) {
            (KeyEvent::KeyRequested { key, .. }, Some(KeyEvent::KeyAccepted { .. })) => {
                auth("accept", true, key.to_pem())
            }
            (KeyEvent::KeyRequested { key, .. }, Some(KeyEvent::KeyRejected { .. })) => {
                auth("reject", false, key.to_pem())
            }
            (KeyEvent::KeyRequested { key, .. }, _) => auth("pend", true, key.to_pem()),
            (KeyEvent::KeyDenied { key, .. }, _) => auth("denied", false, key.to_pem()),
            (KeyEvent::KeyAccepted { .. }, _) => change("accept"),
            (KeyEvent::KeyRejected { .. }, _) => change("reject"),
            (KeyEvent::KeyDeleted { .. }, _) => change("delete"),
            _ => return None,
        };
        Some(event(tag.to_owned(), data, record.origin.at))
    })
}

pub(super) fn of_stored(stored: &StoredEvent) -> Event {
    event(stored.tag.clone(), stored.data.clone().into(), stored.at)
}

pub(super) struct OfJob {
    job: Arc<Job>,
    /// Made only once an event of the job is wanted.
    arguments: OnceLock<Vec<Value>>,
}

impl OfJob {
    pub(super) fn new(job: Arc<Job>) -> Self {
        Self {
            job,
            arguments: OnceLock::new(),
        }
    }

    pub(super) fn id(&self) -> JobId {
        self.job.id
    }

    fn arguments(&self) -> &[Value] {
        self.arguments
            .get_or_init(|| match self.job.call.for_listing() {
                call if codec::encode(&call).len() <= MAX_INLINE_BYTES => call.to_list(),
                _ => vec![TRIMMED.into()],
            })
    }

    /// As `brine` prints it.
    fn label<'p>(&self, minion: &'p FleetPath) -> &'p str {
        match self
            .job
            .matched
            .shared_ids
            .binary_search_by(|id| id.as_str().cmp(minion.name()))
        {
            Ok(_) => minion.as_str(),
            Err(_) => minion.name(),
        }
    }

    fn happening(
        &self,
        minion: Option<&FleetPath>,
        mut event: Event,
        stored_at: Timestamp,
    ) -> Happening {
        if let Some(metadata) = &self.job.metadata {
            event.data["metadata"] = metadata.clone();
        }
        let id = Digest::of(&codec::encode(&(self.job.id, minion)));
        Happening {
            id,
            event,
            depth: self.job.lineage.depth,
            stored_at,
        }
    }

    /// A wave has none: its record has announced the jid.
    pub(super) fn published(
        &self,
        wanted: impl Fn(&str) -> bool,
        stored_at: Timestamp,
    ) -> Option<Happening> {
        let Job {
            jid,
            call,
            target,
            matched,
            lineage,
            ..
        } = &*self.job;
        let kind = if self.job.is_orchestration() {
            "run"
        } else {
            "job"
        };
        let tag =
            Some(format!("salt/{kind}/{jid}/new")).filter(|tag| !lineage.is_wave && wanted(tag))?;
        let expression: Value = match target.kind {
            TargetKind::List => Target::entries(&target.expression).collect(),
            _ => target.expression.as_str().into(),
        };
        let minions: Vec<_> = matched
            .targets
            .iter()
            .map(|target| self.label(&target.path))
            .collect();
        let data = json!({
            "jid": jid.to_string(),
            "tgt_type": target.kind.name(),
            "tgt": expression,
            "user": self.job.user(),
            "fun": call.function,
            "arg": self.arguments(),
            "minions": minions,
            "missing": matched.unknown,
        });
        Some(self.happening(None, event(tag, data, jid.time()), stored_at))
    }

    pub(super) fn returned(
        &self,
        minion: &FleetPath,
        outcome: &Outcome,
        wanted: impl Fn(&str) -> bool,
        stored_at: Timestamp,
    ) -> Option<Happening> {
        let (jid, id) = (self.job.jid, self.label(minion));
        let tag = match self.job.is_orchestration() {
            true => format!("salt/run/{jid}/ret"),
            false => format!("salt/job/{jid}/ret/{id}"),
        };
        let returned =
            (wanted(&tag) && self.job.since(minion).is_some()).then(|| inline(outcome))??;
        let data = json!({
            "cmd": "_return",
            "id": id,
            "success": returned.retcode == 0,
            "return": null,
            "retcode": returned.retcode,
            "jid": jid.to_string(),
            "fun": self.job.call.function,
            "fun_args": self.arguments(),
        });
        let event = Event {
            returned: Some(returned),
            ..event(tag, data, Timestamp::now())
        };
        Some(self.happening(Some(minion), event, stored_at))
    }
}
