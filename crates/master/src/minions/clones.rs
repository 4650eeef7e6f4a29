//! Two live processes with one id and key: the one that came first gets the jobs.
//!
//! Before a login, every master is asked whether another process is attached under that id, and
//! probes it. One that does not answer has been restarted, and is no rival. Two that slip in at
//! once, or on the two sides of a partition, are found by a census, and the lower instance stays.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use brine_delivery::master::Claim;
use brine_jobflow::{Pace, Tasks};
use brine_protocol::login::{Applicant, Instance, KEEPALIVE};
use brine_protocol::{FleetPath, Timestamp};
use futures_util::future::{join, join_all};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::Minions;
use crate::cluster::ClusterView;
use crate::cluster::peers::{Request, Response};

/// How long a probed minion has to answer.
const PROBE_LIMIT: Duration = Duration::from_secs(2);
const PROBE_POLL: Duration = Duration::from_millis(10);
const PEER_LIMIT: Duration = Duration::from_secs(3);

/// How often the newly attached are counted, and how often all are.
const CENSUS_OF_NEW: Duration = Duration::from_millis(100);
const CENSUS_OF_ALL: Duration = Duration::from_secs(30);

/// The most logins that wait for a check, and the most checks at once. Those that wait share the next.
const QUEUE: usize = 4096;
const MAX_CHECKS: usize = 8;

/// The most conflicts that `status` names.
const MAX_NAMED: usize = 20;

pub(crate) struct Clones {
    claims: mpsc::Sender<(Claim, oneshot::Sender<bool>)>,
    /// Where each waiting clone is, and when it was last turned away.
    conflicts: Mutex<BTreeMap<FleetPath, (IpAddr, Timestamp)>>,
}

pub(crate) struct Claims(mpsc::Receiver<(Claim, oneshot::Sender<bool>)>);

impl Clones {
    pub(crate) fn new() -> (Self, Claims) {
        let (claims, queue) = mpsc::channel(QUEUE);
        (
            Self {
                claims,
                conflicts: Mutex::default(),
            },
            Claims(queue),
        )
    }

    pub(crate) async fn has_live_rival(&self, applicant: &Applicant) -> bool {
        let (reply, answer) = oneshot::channel();
        self.claims
            .send(((applicant.id().clone(), applicant.instance), reply))
            .await
            .is_ok()
            && answer.await == Ok(true)
    }

    pub(crate) fn note_conflict(&self, id: &FleetPath, from: IpAddr, now: Timestamp) {
        if self
            .conflicts
            .lock()
            .insert(id.clone(), (from, now))
            .is_none()
        {
            tracing::error!("{}", describe(id, from));
        }
    }

    /// How many clones wait here, and a sentence on each of the first.
    pub(crate) fn conflicts(&self, now: Timestamp) -> (usize, Vec<String>) {
        let mut conflicts = self.conflicts.lock();
        conflicts.retain(|_, (_, at)| now < at.plus(2 * KEEPALIVE));
        (
            conflicts.len(),
            conflicts
                .iter()
                .take(MAX_NAMED)
                .map(|(id, (from, _))| describe(id, *from))
                .collect(),
        )
    }
}

fn describe(id: &FleetPath, from: IpAddr) -> String {
    format!(
        "conflict: two live minions share the id {id} and its key. The duplicate at {from} gets no jobs"
    )
}

impl Minions {
    /// Checks logins for rivals, and takes the census.
    pub(crate) async fn watch_clones(
        self: Arc<Self>,
        Claims(mut queue): Claims,
    ) -> anyhow::Result<Infallible> {
        let check_logins = async {
            let tasks = Tasks::new(Arc::new(self.cluster.clock));
            let mut checks = JoinSet::new();
            let mut pace = Pace::default();
            loop {
                pace.due(&tasks).await;
                while checks.try_join_next().is_some() {}
                if checks.len() == MAX_CHECKS {
                    checks.join_next().await;
                }
                let mut batch = Vec::new();
                let minions = self.clone();
                queue.recv_many(&mut batch, QUEUE).await;
                pace.took_turn_for_logins(self.cluster.read().count_accepted(), tasks.now());
                checks.spawn(async move {
                    let rivals = minions
                        .rivals_anywhere(batch.iter().map(|(claim, _)| claim.clone()).collect())
                        .await;
                    for ((id, instance), reply) in batch {
                        // The login may have ended meanwhile.
                        let _ = reply.send(rivals.get(&id).is_some_and(|rival| *rival != instance));
                    }
                });
            }
        };
        tokio::select! {
            never = check_logins => Ok(never),
            never = self.take_census() => Ok(never),
        }
    }

    async fn take_census(&self) -> Infallible {
        let (mut counted, mut last_of_all) = (0, Instant::now());
        let (tasks, mut pace) = (Tasks::new(Arc::new(self.cluster.clock)), Pace::default());
        loop {
            pace.due(&tasks).await;
            sleep(CENSUS_OF_NEW).await;
            pace.took_turn_for_logins(self.cluster.read().count_accepted(), tasks.now());
            if last_of_all.elapsed() > CENSUS_OF_ALL {
                (counted, last_of_all) = (0, Instant::now());
            }
            let claims;
            (claims, counted) = self
                .dispatch
                .with_state(move |state| state.claims_after(counted))
                .await
                .unwrap_or_default();
            if !claims.is_empty() {
                let rivals = self.rivals_anywhere(claims.clone()).await;
                let losers: Vec<_> = claims
                    .into_iter()
                    .filter(|(id, instance)| rivals.get(id).is_some_and(|rival| rival < instance))
                    .collect();
                self.dispatch
                    .with_state(move |state| state.supersede(&losers))
                    .await;
            }
        }
    }

    /// The lowest live rival under each id.
    async fn rivals_anywhere(&self, claims: Vec<Claim>) -> HashMap<FleetPath, Instance> {
        // A login must not wait for a master that is down. The census covers that case.
        let others = self
            .cluster
            .others()
            .into_iter()
            .filter(|member| self.feeds.is_in_touch(member.id));
        let ask = others.map(async |member| {
            match self
                .cluster
                .ask(&member, Request::Rivals(claims.clone()), PEER_LIMIT)
                .await
            {
                Some(Response::Rivals(rivals)) => rivals,
                _ => Vec::new(),
            }
        });
        let (mut rivals, elsewhere) = join(self.rivals_here(claims.clone()), join_all(ask)).await;
        rivals.extend(elsewhere.into_iter().flatten());
        rivals.sort_by_key(|(_, instance)| std::cmp::Reverse(*instance));
        rivals.into_iter().collect()
    }

    /// The processes here that answer a probe, and have the id of a claim and another instance.
    pub(crate) async fn rivals_here(&self, claims: Vec<Claim>) -> Vec<Claim> {
        let asked = self.cluster.clock.now();
        let mut awaited = self
            .dispatch
            .with_state(move |state| state.probe_rivals(&claims))
            .await
            .unwrap_or_default();
        let mut live = Vec::new();
        while !awaited.is_empty() && self.cluster.clock.now() < asked.plus(PROBE_LIMIT) {
            sleep(PROBE_POLL).await;
            let answered;
            (answered, awaited) = self
                .dispatch
                .with_state(move |state| state.heard_since(awaited, asked))
                .await
                .unwrap_or_default();
            live.extend(answered);
        }
        if !awaited.is_empty() {
            self.dispatch
                .with_state(move |state| state.supersede(&awaited))
                .await;
        }
        live
    }
}
