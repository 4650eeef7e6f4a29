//! Salt's tags, and the data under each.

use brine_jobs::Job;
use brine_ledger::{Event as KeyEvent, Record};
use brine_protocol::operator::Event;
use brine_protocol::{FleetPath, Outcome, Return, Target, TargetKind, Timestamp, Value, codec};
use serde_json::json;

/// The most of a result, or of a job's arguments, that an event carries.
pub(super) const MAX_INLINE_BYTES: usize = 64 << 10;

/// Salt's word for what is too large for an event.
const TRIMMED: &str = "VALUE_TRIMMED";

/// The return to show for an outcome, if it is a minion's own last word.
pub(super) fn inline(outcome: &Outcome) -> Option<Return> {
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

pub(super) struct OfJob<'a> {
    job: &'a Job,
    arguments: Vec<Value>,
}

impl<'a> OfJob<'a> {
    pub(super) fn new(job: &'a Job) -> Self {
        let call = job.call.for_listing();
        let fits = codec::encode(&call).len() <= MAX_INLINE_BYTES;
        Self {
            job,
            arguments: if fits {
                call.to_list()
            } else {
                vec![TRIMMED.into()]
            },
        }
    }

    /// As `brine` prints it.
    fn label<'p>(&self, minion: &'p FleetPath) -> &'p str {
        let is_shared = self
            .job
            .matched
            .shared_ids
            .binary_search_by(|id| id.as_str().cmp(minion.name()))
            .is_ok();
        if is_shared {
            minion.as_str()
        } else {
            minion.name()
        }
    }

    pub(super) fn published(&self) -> Event {
        let Job {
            jid,
            call,
            target,
            matched,
            ..
        } = self.job;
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
            "jid": jid.to_string(), "tgt_type": target.kind.name(), "tgt": expression, "user": self.job.user(),
            "fun": call.function, "arg": self.arguments, "minions": minions, "missing": matched.unknown,
        });
        event(format!("salt/job/{jid}/new"), data, jid.time())
    }

    pub(super) fn returned(&self, minion: &FleetPath, returned: &Return) -> Event {
        let (jid, id) = (self.job.jid, self.label(minion));
        let data = json!({
            "cmd": "_return", "id": id, "success": returned.retcode == 0, "return": null, "retcode": returned.retcode,
            "jid": jid.to_string(), "fun": self.job.call.function, "fun_args": self.arguments,
        });
        Event {
            returned: Some(returned.clone()),
            ..event(format!("salt/job/{jid}/ret/{id}"), data, Timestamp::now())
        }
    }
}
