//! Takes events from minions, branches and operators, and the returns of minions' schedules.

use std::sync::Arc;
use std::time::{Duration, Instant};

use brine_access::{Power, Throttle};
use brine_jobflow::JobError;
use brine_jobflow::jobs::Publisher;
use brine_jobs::{Body, Fact, Job, Lineage};
use brine_protocol::event::{
    MAX_EVENTS, MAX_SCHEDULED_RETURN_BYTES, ScheduledRun, SentEvent, Source, StoredEvent, check,
};
use brine_protocol::{
    Failure, FailureKind, FleetPath, JobId, Level, LogIndex, Matched, Outcome, Target, TargetKind,
    Timestamp, Value, codec,
};
use parking_lot::Mutex;
use serde_json::json;

use super::Automation;
use crate::access::Principal;
use crate::cluster::ClusterView;
use crate::events::tags;
use crate::revisions::Unserved;

/// So many events are taken at once from one minion or user, and then one in each period.
const OF_MINION: (u32, Duration) = (1_000, Duration::from_millis(10));
const OF_BRANCH: (u32, Duration) = (10_000, Duration::from_micros(200));

/// An event or a return counts once more for each so many bytes.
const BYTES_OF_ONE: usize = 4 << 10;

/// How often it is said that one sender is slowed down.
const FLOOD_REPORT: Duration = Duration::from_secs(600);

pub(super) struct Senders {
    /// Minions and users, and branches.
    turns: [Mutex<Throttle<String>>; 2],
    floods: Mutex<Throttle<String>>,
}

impl Default for Senders {
    fn default() -> Self {
        Self {
            turns: [OF_MINION, OF_BRANCH]
                .map(|(burst, period)| Mutex::new(Throttle::new(burst, period))),
            floods: Mutex::new(Throttle::new(1, FLOOD_REPORT)),
        }
    }
}

fn unserved(error: JobError) -> Unserved {
    match error.kind() {
        FailureKind::NeedsUpgrade | FailureKind::Limit => Unserved::Refused(error.to_string()),
        _ => Unserved::Unavailable(error.to_string()),
    }
}

impl Automation {
    /// A sender that is too fast is made to wait, so that it loses nothing.
    async fn slow_down(
        &self,
        sender: &str,
        bytes: impl Iterator<Item = usize>,
    ) -> Result<(), JobError> {
        let turns = &self.senders.turns[usize::from(sender.ends_with('/'))];
        for _ in 0..bytes.map(|bytes| 1 + bytes / BYTES_OF_ONE).sum::<usize>() {
            while let Err(wait) = { turns.lock().take(sender.to_owned(), Instant::now()) } {
                if self
                    .senders
                    .floods
                    .lock()
                    .take(sender.to_owned(), Instant::now())
                    .is_ok()
                {
                    let data = json!({"sender": sender, "cause": "it sends events too fast, and is slowed down"});
                    self.report("brine/event/flood", JobId::random(), 0, data)
                        .await?;
                }
                tokio::time::sleep(wait).await;
            }
        }
        Ok(())
    }

    pub(crate) async fn take_events(
        &self,
        sender: &FleetPath,
        since: LogIndex,
        sent: Vec<SentEvent>,
    ) -> Result<(), Unserved> {
        if sent.len() > MAX_EVENTS {
            return Err(Unserved::Refused(format!(
                "one message holds at most {MAX_EVENTS} events"
            )));
        }
        let sizes = Vec::from_iter(sent.iter().map(|event| codec::encode(event).len()));
        self.slow_down(sender.as_str(), sizes.into_iter())
            .await
            .map_err(unserved)?;
        let mut events = Vec::new();
        for event in sent {
            let id = self
                .cluster
                .derive_id(&codec::encode(&("sent", sender, since, event.id)));
            let job = match event.source {
                Source::Function(Some(jid)) => self
                    .feeds
                    .with_history(move |history| history.job_labelled(jid))
                    .await
                    .map_err(Unserved::here)?,
                _ => None,
            };
            match tags::of_sent(
                sender,
                event,
                Timestamp::now(),
                job.map_or(0, |(job, _)| job.lineage.depth),
            ) {
                Ok(event) => events.push((id, event)),
                // A branch has many senders, and one must not hold up the rest.
                Err(cause) if sender.is_branch() => {
                    tracing::info!("dropped an event of {sender}: {cause}")
                }
                Err(cause) => return Err(Unserved::Refused(cause)),
            }
        }
        self.events.store(events).await.map_err(unserved)
    }

    /// For an event whose tag and data its sender has chosen freely.
    pub(crate) async fn fire_as(
        &self,
        sender: &Principal,
        id: JobId,
        depth: u8,
        tag: String,
        data: Value,
    ) -> anyhow::Result<()> {
        sender.require(Power::FireEvents)?;
        if !sender.is_owner() {
            tags::check_free(&tag).map_err(|cause| sender.deny(&cause))?;
            // A reactor takes `id` for the minion that has sent the event.
            anyhow::ensure!(
                data.get("id").is_none(),
                sender.deny("only root may put `id` into an event")
            );
        }
        self.fire(&sender.shown_name(), id, depth, tag, data).await
    }

    /// `data` holds `user` afterwards, whatever it said. `depth` counts the reactions that have led to it.
    pub(crate) async fn fire(
        &self,
        user: &str,
        id: JobId,
        depth: u8,
        tag: String,
        data: Value,
    ) -> anyhow::Result<()> {
        let Value::Object(mut data) = data else {
            anyhow::bail!("an event's data is a mapping");
        };
        check(&tag, &data).map_err(anyhow::Error::msg)?;
        data.insert("user".into(), user.into());
        self.slow_down(user, [codec::encode(&data).len()].into_iter())
            .await?;
        let event = StoredEvent {
            tag,
            data,
            at: Timestamp::now(),
            depth,
        };
        Ok(self.events.store(vec![(id, event)]).await?)
    }

    /// Records it as a job that has ended. Its user is `schedule (on MINION)`, since only the minion vouches for it.
    pub(crate) async fn take_run(
        &self,
        minion: &FleetPath,
        since: LogIndex,
        run: ScheduledRun,
    ) -> Result<(), Unserved> {
        self.record_run(minion, since, run).await.map_err(unserved)
    }

    async fn record_run(
        &self,
        minion: &FleetPath,
        since: LogIndex,
        mut run: ScheduledRun,
    ) -> Result<(), JobError> {
        Failure::unless_cluster_has(Level::TWO, self.cluster.level())?;
        let bytes = codec::encode(&run).len();
        let outcome = Outcome::Returned(run.returned);
        if outcome.size() > MAX_SCHEDULED_RETURN_BYTES
            || run
                .call
                .to_list()
                .iter()
                .any(|one| brine_protocol::event::depth(one) > 64)
        {
            return Err(FailureKind::Limit
                .because("the return or the arguments are over their limit")
                .into());
        }
        self.slow_down(minion.as_str(), [bytes].into_iter()).await?;
        let (id, now) = (
            self.cluster
                .derive_id(&codec::encode(&("run", minion, since, run.id))),
            Timestamp::now(),
        );
        run.metadata.insert("schedule".into(), run.entry.into());
        run.metadata
            .insert("started".into(), now.minus(run.age).to_string().into());
        let job = match self.feeds.job(id).await? {
            Some((known, _)) => known,
            None => Arc::new(Job {
                id,
                jid: self.jobs.next_jid(now).await?,
                call: run.call.into(),
                target: Target::new(TargetKind::Glob, minion.as_str()),
                matched: Matched {
                    targets: vec![(minion.clone(), since).into()],
                    ..Matched::default()
                },
                ledger_index: since,
                ttl: Duration::ZERO,
                slack: None,
                who: format!("schedule (on {minion})"),
                allow_stale: false,
                marked_read_only: false,
                needs: Level::ONE,
                sudo_user: None,
                revisions: Vec::new(),
                metadata: Some(run.metadata.into()),
                lineage: Lineage::default(),
                plan: None,
            }),
        };
        self.jobs.check_limits(&job, true).await?;
        let facts = [
            Fact::Published(job),
            Fact::Heard(vec![(minion.clone(), outcome)]),
        ];
        let end = self
            .feeds
            .append(facts.map(|fact| Body::Fact(id, fact)).into(), true)
            .await?;
        Ok(self.feeds.require_stored(&end).await?)
    }
}
