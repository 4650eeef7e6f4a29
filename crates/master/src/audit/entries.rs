//! What goes on record, of the ledger and of the job history.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use brine_jobflow::Feeds;
use brine_jobflow::feeds::{MAJORITY_LIMIT, Scope};
use brine_jobs::{Body, Fact, Job};
use brine_ledger::{Event, Record, enrolment};
use brine_protocol::access::FROM_ABOVE;
use brine_protocol::event::{Cursor, StoredEvent};
use brine_protocol::{Failure, JobId, Outcome, Timestamp, codec};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::cluster::Cluster;

/// Logins and refusals pass through the job history, as events whose tags start so.
pub(super) const TAG: &str = "brine/audit/";
/// Larger arguments are cut to this many characters.
const MAX_ARGUMENTS: usize = 4 << 10;

/// Names are permanent.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Entry {
    /// Its place, which is filled in when it is read.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) id: String,
    /// In UTC, to the microsecond, so that texts sort as times do.
    pub(crate) time: String,
    pub(crate) kind: String,
    pub(crate) user: String,
    pub(crate) via: String,
    pub(crate) action: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) jid: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) minions: Vec<String>,
    /// The minions that have each outcome.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) outcomes: BTreeMap<String, Vec<String>>,
    #[serde(flatten)]
    pub(crate) more: Map<String, Value>,
}

pub(super) fn time_text(time: Timestamp) -> String {
    time.to_jiff()
        .strftime("%Y-%m-%dT%H:%M:%S.%6fZ")
        .to_string()
}

impl Entry {
    fn new(time: Timestamp, kind: &str, user: String, action: &str, more: Value) -> Self {
        let via = match () {
            () if user.ends_with(FROM_ABOVE) => "above",
            () if user.ends_with(" (pam)") || user.ends_with(" (file)") => "api",
            () if user.ends_with(" (config)") => "config",
            () if user.starts_with("schedule (on ") => "minion",
            () => "master",
        };
        let mut more = more.as_object().cloned().unwrap_or_default();
        more.retain(|_, value| !value.is_null());
        Self {
            time: time_text(time),
            kind: kind.into(),
            user,
            via: via.into(),
            action: action.into(),
            more,
            ..Self::default()
        }
    }

    fn on_job(time: Timestamp, kind: &str, job: &Job, more: Value) -> Self {
        Self {
            jid: Some(job.jid.to_string()),
            ..Self::new(time, kind, job.user(), &job.call.function, more)
        }
    }
}

fn of_record(record: &Record) -> impl Iterator<Item = Entry> {
    record.events.iter().filter_map(|event| {
        let (kind, mut more) = match event {
            Event::AuditSealed { .. } => return None,
            Event::Ca(_) => ("certificate", json!({"certname": event.certname()})),
            Event::RevisionPublished(publication) => ("revision", json!({"revision": publication.revision.short()})),
            Event::RevisionActivated { revision } => ("revision", json!({"revision": revision.short()})),
            Event::RevisionsInherited(layers) => ("revision", json!({"revision": layers.first().map(|first| first.short())})),
            Event::LoggedOut { .. } => ("login", json!({})),
            Event::UserLoggedOut(name) => ("login", json!({"of": name})),
            Event::Enrolment(event) => ("key", match &**event {
                enrolment::Event::TokenMade(hash, terms) => json!({
                    "token": hash.short(), "ids": terms.globs.join(","), "uses": terms.uses, "valid": terms.valid.as_secs(),
                    "replace": terms.replaces, "as_syndic": terms.is_for_branch, "ephemeral": terms.absence.map(|absence| absence.as_secs()),
                }),
                enrolment::Event::TokenRevoked(hash) | enrolment::Event::TokenUsed(hash, _) => json!({"token": hash.short()}),
                enrolment::Event::MarkedEphemeral(..) | enrolment::Event::MarkedPermanent(_) => json!({}),
            }),
            _ if event.minion().is_some() || event.epoch().is_some() => ("key", json!({"epoch": event.epoch()})),
            _ => ("cluster", json!({"of": event.master(), "level": event.raised_to()})),
        };
        (more["master"], more["fingerprint"]) = (json!(record.origin.master), json!(event.fingerprint().map(|one| one.to_string())));
        let entry = Entry::new(record.origin.at, kind, record.origin.who.clone(), event.name(), more);
        Some(Entry { minions: Vec::from_iter(event.minion().map(ToString::to_string)), ..entry })
    })
}

fn of_job(job: &Job, time: Timestamp) -> Entry {
    let arguments = Value::from(job.call.for_listing().to_list());
    let text = arguments.to_string();
    let more = json!({
        "arguments": if text.len() <= MAX_ARGUMENTS { arguments } else { String::from_iter(text.chars().take(MAX_ARGUMENTS).chain(['…'])).into() },
        "target": String::from_iter(job.target.expression.chars().take(MAX_ARGUMENTS)),
        "target_type": job.target.kind.name(),
        "revision": job.revisions.first().map(|revision| revision.short()),
        "metadata": job.metadata,
    });
    Entry {
        minions: job
            .matched
            .targets
            .iter()
            .map(|target| target.path.to_string())
            .collect(),
        ..Entry::on_job(time, "job", job, more)
    }
}

fn of_event(event: &StoredEvent) -> Option<Entry> {
    let (kind, mut more) = (event.tag.strip_prefix(TAG)?, event.data.clone());
    let user = more.shift_remove("user")?.as_str()?.to_owned();
    more.retain(|name, _| name == "cause" || name == "master");
    let kind = ["login", "refusal"]
        .into_iter()
        .find(|known| *known == kind)?;
    Some(Entry::new(
        event.at,
        kind,
        user,
        if kind == "login" {
            "LoggedIn"
        } else {
            "Refused"
        },
        more.into(),
    ))
}

fn word(outcome: &Outcome) -> Option<String> {
    Some(match outcome {
        Outcome::Returned(returned) if returned.retcode == 0 => "succeeded".into(),
        Outcome::Returned(returned) => format!("failed with {}", returned.retcode),
        Outcome::Interrupted => "interrupted".into(),
        Outcome::Cancelled => "cancelled".into(),
        Outcome::Refused => "refused".into(),
        _ => return None,
    })
}

/// The lines of all that is after `end`, which it moves past them. It stops once they take `limit` bytes, and then returns false too.
pub(super) async fn gather(
    cluster: &Cluster,
    feeds: &Arc<Feeds>,
    end: &mut Cursor,
    limit: usize,
) -> anyhow::Result<(Vec<u8>, bool)> {
    let (mut entries, mut bytes, last) = (Vec::new(), 0, cluster.read().index());
    cluster.node.applied(last).await;
    while end.ledger < last && bytes < limit {
        let (store, next) = (cluster.node.store().clone(), end.ledger + 1);
        let page = tokio::task::spawn_blocking(move || store.records(next..=last)).await??;
        end.ledger = page.last().map_or(last, |record| record.index);
        for stored in page {
            bytes += stored.bytes.len();
            entries.extend(of_record(&codec::decode(&stored.bytes)?));
        }
    }
    let (mut jobs, mut outcomes, goal) = (
        HashMap::<JobId, Option<Arc<Job>>>::new(),
        BTreeMap::new(),
        feeds.end_of_facts(),
    );
    let is_read = |end: &Cursor| {
        goal.iter()
            .all(|(feed, number)| end.feeds.get(feed) >= Some(number))
    };
    while bytes < limit
        && !is_read(end)
        && let Some(page) = feeds.facts_after(&end.feeds).await?
    {
        let lead = Timestamp::now().micros() - cluster.clock.now().micros();
        for entry in page.entries {
            let (Body::Fact(id, fact), time) = (
                entry.body,
                Timestamp::from_micros(entry.appended_at.micros().saturating_add(lead)),
            ) else {
                continue;
            };
            if matches!(fact, Fact::Heard(_) | Fact::Cancelled(_) | Fact::Paused(..))
                && !jobs.contains_key(&id)
            {
                // A return can overtake its job, on the way through another master.
                if feeds.job(id).await?.is_none() {
                    let has_asked = feeds.catch_up(Scope::Job(id), MAJORITY_LIMIT).await?;
                    anyhow::ensure!(has_asked, Failure::no_quorum());
                }
                jobs.insert(id, feeds.job(id).await?.map(|(job, _)| job));
            }
            match (fact, jobs.get(&id).cloned().flatten()) {
                (Fact::Published(job), _) => {
                    bytes += MAX_ARGUMENTS / 8 + 32 * job.matched.targets.len();
                    entries.extend((!job.lineage.is_wave).then(|| of_job(&job, time)));
                    jobs.insert(id, Some(job));
                }
                (Fact::Event(event), _) => {
                    entries.extend(of_event(&event).inspect(|_| bytes += MAX_ARGUMENTS / 8))
                }
                (Fact::Cancelled(who), Some(job)) => entries.push(Entry {
                    jid: Some(job.jid.to_string()),
                    ..Entry::new(time, "cancel", who, &job.call.function, Value::Null)
                }),
                (Fact::Heard(heard), Some(job)) => {
                    bytes += 32 * heard.len();
                    let all = outcomes
                        .entry(job.jid)
                        .or_insert_with(|| Entry::on_job(time, "outcome", &job, Value::Null));
                    all.time = time_text(time);
                    for (minion, word) in heard
                        .iter()
                        .filter_map(|(minion, outcome)| Some((minion, word(outcome)?)))
                    {
                        all.outcomes
                            .entry(word)
                            .or_default()
                            .push(minion.to_string());
                    }
                }
                _ => {}
            }
        }
        end.feeds = page.end;
    }
    entries.extend(
        outcomes
            .into_values()
            .filter(|entry| !entry.outcomes.is_empty()),
    );
    entries.sort_by(|a, b| a.time.cmp(&b.time));
    let mut lines = Vec::new();
    for entry in &mut entries {
        entry.outcomes.values_mut().for_each(|minions| {
            minions.sort();
            minions.dedup();
        });
        serde_json::to_writer(&mut lines, entry)?;
        lines.push(b'\n');
    }
    Ok((lines, bytes < limit))
}
