//! Runs the entries of the schedule, and hands their returns to the outbox.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use brine_modules::Context;
use brine_protocol::event::{MAX_SCHEDULED_RETURN_BYTES, ScheduledRun};
use brine_protocol::{Jid, JobId, Return, Timestamp};
use brine_schedule::Entry;

use super::outbox::Outbox;

pub(super) struct Runs {
    context: Context,
    outbox: Arc<Outbox>,
    /// Each run holds a copy of its entry's.
    running: HashMap<String, Arc<()>>,
    last_jid: Option<Jid>,
}

impl Runs {
    pub(super) fn new(context: Context, outbox: Arc<Outbox>) -> Self {
        Self {
            context,
            outbox,
            running: HashMap::new(),
            last_jid: None,
        }
    }

    /// Its jid serves to list and end it on this host. The masters give its return another.
    pub(super) fn start(&mut self, name: &str, entry: &Entry) {
        self.running.retain(|_, runs| Arc::strong_count(runs) > 1);
        let runs = self.running.entry(name.to_owned()).or_default();
        if Arc::strong_count(runs) > entry.max_running {
            return tracing::warn!(
                "the schedule's entry {name:?} does not start, as `maxrunning` of its runs are under way"
            );
        }
        let (held, started) = (runs.clone(), Timestamp::now());
        let jid = *self
            .last_jid
            .insert(Jid::next(started, Jid::SLOTS - 1, self.last_jid));
        let (context, outbox, name, entry) = (
            self.context.clone(),
            self.outbox.clone(),
            name.to_owned(),
            entry.clone(),
        );
        tokio::spawn(async move {
            tracing::info!("running the schedule's entry {name:?} as job {jid}");
            let reply = brine_modules::run_scheduled(&context, &entry.call, jid).await;
            drop(held);
            if entry.returns {
                let run = ScheduledRun {
                    id: JobId::random(),
                    entry: name,
                    call: entry.call.for_listing(),
                    metadata: entry.metadata,
                    age: Duration::ZERO,
                    returned: Return::new(&reply.value, reply.retcode, MAX_SCHEDULED_RETURN_BYTES),
                };
                outbox.keep(started, run).await;
            }
        });
    }
}
