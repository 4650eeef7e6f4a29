//! Starts the entries of the masters' schedule. A run's identity is derived from its entry and its moment.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use brine_config::AutomationConfig;
use brine_jobflow::JobError;
use brine_jobflow::feeds::Scope;
use brine_jobs::Lineage;
use brine_protocol::{Call, FailureKind, JobId, Timestamp, Value, codec};
use brine_schedule::{Due, Entry, Schedule, Timetable};
use jiff::tz::TimeZone;
use serde_json::json;

use super::action::Action;
use super::{Automation, from_config};
use crate::cluster::ClusterView;

const REGISTER: &str = "schedule";

/// The wall clock can be set at any time, so it is looked at this often.
const TICK: Duration = Duration::from_millis(250);

/// Masters in two time zones must agree on a moment, so an entry that names no zone is in UTC.
pub(super) fn read(config: &AutomationConfig) -> Schedule {
    Schedule::read(&config.schedule, &|name| {
        name.map_or(Some(TimeZone::UTC), |name| TimeZone::get(name).ok())
    })
}

impl Automation {
    pub(super) async fn keep_schedule(self: Arc<Self>) -> anyhow::Result<Infallible> {
        self.jobs.catch_up(Scope::Roster).await?;
        let mut stored = self
            .feeds
            .register::<Timetable>(REGISTER)
            .await?
            .unwrap_or_default();
        let mut configs = self.config.subscribe();
        loop {
            let config = configs.borrow_and_update().clone();
            let schedule = read(&config);
            schedule
                .faults
                .iter()
                .for_each(|fault| tracing::error!("{fault}"));
            while !configs.has_changed()? {
                let mut table = stored.clone();
                for due in table.take_due(&schedule, "", Timestamp::now()) {
                    self.start(&schedule.entries[&due.name], &due).await?;
                }
                if table != stored {
                    self.feeds.set_register(REGISTER, &table).await?;
                    stored = table;
                }
                if schedule.entries.is_empty() {
                    configs.clone().changed().await?;
                } else {
                    tokio::time::sleep(TICK).await;
                }
            }
        }
    }

    async fn start(
        &self,
        entry: &Entry,
        Due {
            name,
            moment,
            missed,
        }: &Due,
    ) -> Result<(), JobError> {
        let report = async |moment: Timestamp, cause: String| {
            let data = json!({"name": name, "moment": moment.to_string(), "cause": cause});
            self.report("brine/schedule/missed", (name, moment), 0, data)
                .await
        };
        let id_of = |moment: Timestamp| {
            self.cluster
                .derive_id(&codec::encode(&("moment", name, moment)))
        };
        // This master may have been frozen, while another led and started it.
        if let Some(missed) = missed
            && self.jobs.catch_up(Scope::Job(id_of(*missed))).await.is_ok()
            && self.feeds.job(id_of(*missed)).await?.is_none()
        {
            report(*missed, "no master could start it in time".into()).await?;
        }
        let Some(moment) = *moment else { return Ok(()) };
        let (id, starter) = (id_of(moment), from_config("schedule"));
        if self.running(name, starter.to_string(), id).await? >= entry.max_running {
            return report(moment, "`maxrunning` of its runs are under way".into()).await;
        }
        let call = Call {
            function: format!("runner.{}", entry.call.function),
            ..entry.call.clone()
        };
        let mut step = self.step(
            id,
            &starter,
            Action::OnMaster(call),
            Lineage::default(),
            false,
        );
        let own = [
            ("schedule".to_owned(), json!(name)),
            ("moment".to_owned(), json!(moment.to_string())),
        ];
        step.metadata = Some(entry.metadata.clone().into_iter().chain(own).collect());
        match self.jobs.begin_one(step, Timestamp::now()).await {
            Err(cause) if cause.kind() == FailureKind::Limit => {
                report(moment, cause.to_string()).await
            }
            begun => begun.map(drop),
        }
    }

    /// How many runs of the entry have not ended, beside `this` one.
    async fn running(&self, name: &str, starter: String, this: JobId) -> Result<usize, JobError> {
        self.jobs.catch_up(Scope::Job(this)).await?;
        let mut count = 0;
        for (id, who) in self
            .feeds
            .with_history(|history| history.open_records())
            .await?
        {
            if who == starter
                && id != this
                && let Some((job, _)) = self.feeds.job(id).await?
            {
                count += usize::from(
                    job.lineage.within.is_empty()
                        && job
                            .metadata
                            .as_ref()
                            .is_some_and(|metadata| metadata["schedule"] == name),
                );
            }
        }
        Ok(count)
    }

    pub(crate) async fn list_schedule(&self) -> anyhow::Result<Value> {
        let (config, now) = (self.config(), Timestamp::now());
        let (schedule, table) = (
            read(&config),
            self.feeds
                .register::<Timetable>(REGISTER)
                .await?
                .unwrap_or_default(),
        );
        let shown = |(name, entry): (&String, &Entry)| {
            let mut shown = config.schedule[name].clone();
            shown
                .as_object_mut()
                .into_iter()
                .for_each(|fields| fields.retain(|field, _| !field.ends_with("args")));
            shown["args"] = entry.call.for_listing().to_list().into();
            shown["next"] = table
                .next_start(name, entry, "", now)
                .map(|next| next.to_string())
                .into();
            (name.clone(), shown)
        };
        Ok(schedule.entries.iter().map(shown).collect())
    }
}
