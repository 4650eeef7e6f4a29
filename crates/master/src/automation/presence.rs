//! Asks the masters who is connected, and tells of each start, arrival and loss in an event.

mod table;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use brine_jobflow::feeds::Scope;
use brine_protocol::event::StoredEvent;
use brine_protocol::login::Instance;
use brine_protocol::{FleetPath, JobId, NodeId, Timestamp, Value};
use futures_util::future::join_all;
use serde_json::json;

use self::table::{Changes, Table};
use super::Automation;
use crate::cluster::ClusterView;
use crate::cluster::peers::{Attached, AttachedVersion, Request, Response};

const REGISTER: &str = "presence";

const ASK_EVERY: Duration = Duration::from_millis(500);
const ANSWER_LIMIT: Duration = Duration::from_secs(2);

/// After a change every master lists all its minions again. So each of them adds this to the pause that follows.
const ASK_PAUSE_FOR_EACH: Duration = Duration::from_micros(200);

/// The table is stored whole, so each minion in it adds this to the pause between two writes.
const PAUSE_FOR_EACH: Duration = Duration::from_micros(500);

/// The most ids in one event.
const IDS_PER_EVENT: usize = 200;

pub(super) type Known = HashMap<NodeId, (AttachedVersion, Vec<(FleetPath, Instance)>)>;

impl Automation {
    /// `None` while the master stops.
    pub(crate) async fn attached_here(&self, known: Option<AttachedVersion>) -> Option<Attached> {
        let started = self.started;
        let look = self.dispatch.with_state(move |state| {
            let (serial, count) = state.attachment_version();
            let version = (started, serial, count);
            (version, (known != Some(version)).then(|| state.instances()))
        });
        let (version, minions) = look.await?;
        let links = self.links.ends(self.cluster.clock.now());
        Some(Attached {
            version,
            minions,
            branches: links.into_iter().map(|(branch, _)| branch).collect(),
        })
    }

    /// Brings `known` up to date. Returns whether it has changed, and the branches that are linked.
    pub(super) async fn ask_all(&self, known: &mut Known) -> (bool, BTreeSet<FleetPath>) {
        let (cluster, members) = (&self.cluster, self.cluster.view().members);
        let answers = join_all(members.iter().map(async |member| {
            let version = known.get(&member.id).map(|(version, _)| *version);
            if member.id == cluster.id() {
                return Some((member.id, self.attached_here(version).await?));
            }
            match cluster
                .ask(member, Request::Attached(version), ANSWER_LIMIT)
                .await?
            {
                Response::Attached(attached) => Some((member.id, attached)),
                _ => None,
            }
        }));
        let answers = Vec::from_iter(answers.await.into_iter().flatten());
        let before = known.len();
        known.retain(|id, _| answers.iter().any(|(member, _)| member == id));
        let (mut has_changed, mut branches) = (known.len() < before, BTreeSet::new());
        for (member, attached) in answers {
            branches.extend(attached.branches);
            if let Some(minions) = attached.minions {
                known.insert(member, (attached.version, minions));
                has_changed = true;
            }
        }
        (has_changed, branches)
    }

    pub(super) async fn watch_presence(self: Arc<Self>) -> anyhow::Result<Infallible> {
        self.jobs.catch_up(Scope::Roster).await?;
        let term = self.cluster.node.term();
        let leader = self.events.own(
            term,
            "brine/leader".into(),
            json!({"master": self.cluster.name(), "term": term}),
        );
        self.events.store(vec![leader]).await?;

        let stored = self.feeds.register::<Table>(REGISTER).await?;
        let (mut is_first, mut is_unstored) = (stored.is_none(), stored.is_none());
        let (mut table, mut known, mut due) =
            (stored.unwrap_or_default(), Known::new(), Instant::now());
        loop {
            let (has_changed, branches) = self.ask_all(&mut known).await;
            if has_changed || table.is_unsettled(&branches) {
                let (version, listed) = (
                    table.version(),
                    known.values().flat_map(|(_, minions)| minions),
                );
                let is_accepted =
                    |id: &FleetPath| self.cluster.read().accepted_since(id.as_str()).is_some();
                let mut changes = table.update(listed, branches, is_accepted, Timestamp::now());
                // Without a table, as after an upgrade, those that were there before have not just started.
                if std::mem::take(&mut is_first) {
                    let is_new =
                        |id: &FleetPath| self.cluster.replica.accepted_at(id) > Some(self.started);
                    changes.started.retain(|(id, _)| is_new(id));
                    changes.new.retain(is_new);
                }
                is_unstored |= table.version() != version;
                self.events.store(self.events_of(changes, version)).await?;
            }
            if is_unstored && Instant::now() >= due {
                self.feeds.set_register(REGISTER, &table).await?;
                (is_unstored, due) = (false, Instant::now() + PAUSE_FOR_EACH * table.len() as u32);
            }
            let listed = if has_changed { table.len() as u32 } else { 0 };
            tokio::time::sleep(ASK_EVERY.max(ASK_PAUSE_FOR_EACH * listed)).await;
        }
    }

    fn events_of(&self, changes: Changes, version: (u64, u64)) -> Vec<(JobId, StoredEvent)> {
        let start = |(id, instance): (FleetPath, Instance)| {
            let tag = format!("salt/minion/{id}/start");
            let data = json!({"id": id, "tag": tag, "data": format!("Minion {id} started"), "cmd": "_minion_event"});
            self.events.own(instance, tag, data)
        };
        let change = |new: &[FleetPath], lost: &[FleetPath]| {
            self.events.own(
                (version, new, lost),
                "salt/presence/change".into(),
                json!({"new": new, "lost": lost}),
            )
        };
        let link = |(branch, is_up): &(FleetPath, bool)| {
            let tag = format!(
                "brine/branch/{branch}{}",
                if *is_up { "up" } else { "down" }
            );
            self.events
                .own(version, tag, json!({"name": branch.name()}))
        };
        let arrivals = changes
            .new
            .chunks(IDS_PER_EVENT)
            .map(|new| change(new, &[]));
        let losses = changes
            .lost
            .chunks(IDS_PER_EVENT)
            .map(|lost| change(&[], lost));
        changes
            .started
            .into_iter()
            .map(start)
            .chain(arrivals)
            .chain(losses)
            .chain(changes.links.iter().map(link))
            .collect()
    }

    /// This cluster's minions that are at no master, and when each was last seen.
    pub(crate) async fn absent(&self) -> anyhow::Result<BTreeMap<FleetPath, Option<Timestamp>>> {
        let mut known = self.attached.lock().await;
        self.ask_all(&mut known).await;
        let connected = HashSet::<_>::from_iter(
            known
                .values()
                .flat_map(|(_, minions)| minions)
                .map(|(id, _)| id),
        );
        let absent = Vec::from_iter(
            self.cluster
                .read()
                .accepted()
                .map(|(id, _)| id)
                .filter(|id| !id.is_branch() && !connected.contains(id))
                .cloned(),
        );
        drop(connected);
        drop(known);
        if absent.is_empty() {
            return Ok(BTreeMap::new());
        }
        self.jobs.catch_up(Scope::Roster).await?;
        let (table, now) = (
            self.feeds
                .register::<Table>(REGISTER)
                .await?
                .unwrap_or_default(),
            Timestamp::now(),
        );
        Ok(absent
            .into_iter()
            .map(|id| (id.clone(), table.last_seen(&id, now)))
            .collect())
    }

    /// For each of this cluster's minions: whether it is connected, and when it last was.
    pub(crate) async fn presence(&self) -> anyhow::Result<BTreeMap<String, Value>> {
        // One that is accepted meanwhile must not pass for connected.
        let accepted = Vec::from_iter(
            self.cluster
                .read()
                .accepted()
                .map(|(id, _)| id)
                .filter(|id| !id.is_branch())
                .cloned(),
        );
        let (absent, now) = (self.absent().await?, Timestamp::now());
        let ledger = self.cluster.read();
        let row = |id: &FleetPath| {
            let last_seen = absent.get(id).copied().unwrap_or(Some(now));
            (
                id.to_string(),
                json!({"connected": !absent.contains_key(id), "last_seen": last_seen.map(|time| time.to_string())}),
            )
        };
        Ok(accepted
            .iter()
            .filter(|id| ledger.accepted_since(id.as_str()).is_some())
            .map(row)
            .collect())
    }
}
