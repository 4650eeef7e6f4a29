//! Reaches a node that does not answer at its recorded address: at a new one, or through a third node.
//!
//! Any two majorities share a node. So with one hop, a leader that has a quorum reaches every member
//! of any connected majority, and nobody has to agree on who is best placed to lead.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use brine_protocol::Address;
use brine_protocol::membership::Padding;
use brine_wire::{Pool, WireError};
use futures_util::future::{join, join_all};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::rpc::{Ballot, Envelope, Request, Response};
use crate::{NodeId, View};

/// A call that takes longer starts a search for a better route.
const SUSPECT_AFTER: Duration = Duration::from_secs(1);

const PROBE_LIMIT: Duration = Duration::from_secs(2);
const PROBE_PAUSE: Duration = Duration::from_millis(500);

/// A search ends, and its detour with it, once the node has not been called for this long.
const UNUSED: Duration = Duration::from_secs(20);

/// For a request that is passed on. Its caller has a limit of its own, and hangs up.
const FORWARD_LIMIT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq)]
enum Route {
    At(Address),
    Via(NodeId),
}

pub(crate) struct Routes {
    pub(crate) pool: Pool,
    own: NodeId,
    /// The configured peers. Their names may lead to addresses that the membership lacks.
    seeds: Vec<Address>,
    view: watch::Receiver<View>,
    detours: watch::Sender<HashMap<NodeId, Route>>,
    /// The nodes for which a search runs, each with the time of the last call.
    searches: Mutex<HashMap<NodeId, Instant>>,
}

impl Routes {
    pub(crate) fn new(
        pool: Pool,
        own: NodeId,
        seeds: Vec<Address>,
        view: watch::Receiver<View>,
    ) -> Arc<Self> {
        Arc::new(Self {
            pool,
            own,
            seeds,
            view,
            detours: watch::Sender::default(),
            searches: Mutex::default(),
        })
    }

    /// `known` is for a node that the view does not hold yet.
    pub(crate) async fn call(
        self: &Arc<Self>,
        to: NodeId,
        known: &Address,
        request: Request,
        limit: Duration,
    ) -> Result<Response, WireError> {
        let mut detours = self.detours.subscribe();
        let detour = detours.borrow().get(&to).cloned();
        let direct = || Route::At(self.recorded(to).unwrap_or_else(|| known.clone()));
        let route = detour.clone().unwrap_or_else(direct);
        let is_superseded = |now: &HashMap<_, _>| now.get(&to).is_some_and(|new| *new != route);
        let mut call = pin!(async {
            tokio::select! {
                answer = self.send(&route, Envelope::new(Some(to), request), limit) => answer,
                _ = detours.wait_for(is_superseded) => Err(WireError::Closed),
            }
        });
        let prompt = timeout(SUSPECT_AFTER, &mut call).await.ok();
        let is_amiss = matches!(prompt, None | Some(Err(_) | Ok(Response::NotLeader(None))));
        if is_amiss || detour.is_some() {
            self.search_for(to);
        }
        match prompt {
            Some(answer) => answer,
            None => call.await,
        }
    }

    /// Passes on another node's request, and never through a further node.
    pub(crate) async fn forward(&self, to: NodeId, envelope: Envelope) -> Option<Response> {
        let route = Route::At(self.recorded(to)?);
        self.send(&route, envelope, FORWARD_LIMIT).await.ok()
    }

    fn recorded(&self, id: NodeId) -> Option<Address> {
        Some(self.view.borrow().member(id)?.contact.address.clone())
    }

    async fn send(
        &self,
        route: &Route,
        envelope: Envelope,
        limit: Duration,
    ) -> Result<Response, WireError> {
        let (address, via) = match route {
            Route::At(address) => (address.clone(), None),
            Route::Via(id) => (self.recorded(*id).ok_or(WireError::Closed)?, Some(*id)),
        };
        let envelope = Envelope { via, ..envelope };
        self.pool.call(&address, &envelope, limit).await
    }

    fn search_for(self: &Arc<Self>, to: NodeId) {
        if self.searches.lock().insert(to, Instant::now()).is_none() {
            tokio::spawn(self.clone().search(to));
        }
    }

    /// Keeps the best detour in use until the recorded address works again.
    async fn search(self: Arc<Self>, to: NodeId) {
        let is_wanted = || {
            self.searches
                .lock()
                .get(&to)
                .is_some_and(|at| at.elapsed() < UNUSED)
        };
        while let Some(recorded) = self.recorded(to).filter(|_| is_wanted()) {
            let direct = Route::At(recorded);
            let mut others = self.candidates(to);
            others.retain(|route| *route != direct);
            let others_work = join_all(others.iter().map(|route| self.works(route, to)));
            let (is_direct, results) = join(self.works(&direct, to), others_work).await;
            if is_direct {
                break;
            }
            let mut working = others.into_iter().zip(results).filter(|(_, works)| *works);
            self.set_detour(to, working.next().map(|(route, _)| route));
            sleep(PROBE_PAUSE).await;
        }
        self.set_detour(to, None);
        self.searches.lock().remove(&to);
    }

    /// The best first.
    fn candidates(&self, to: NodeId) -> Vec<Route> {
        let view = self.view.borrow();
        let ids = view.members.iter().map(|member| member.id);
        let thirds = ids.filter(|id| ![self.own, to].contains(id));
        let seeds = self.seeds.iter().cloned().map(Route::At);
        seeds.chain(thirds.map(Route::Via)).collect()
    }

    async fn works(&self, route: &Route, to: NodeId) -> bool {
        let probe = Envelope {
            padding: Padding::full_packet(),
            ..Envelope::new(Some(to), Request::PreVote(Ballot::hopeless()))
        };
        matches!(
            self.send(route, probe, PROBE_LIMIT).await,
            Ok(Response::Voted { .. })
        )
    }

    fn set_detour(&self, to: NodeId, route: Option<Route>) {
        if self.detours.borrow().get(&to) == route.as_ref() {
            return;
        }
        let name = |id| {
            self.recorded(id)
                .map_or("a former member".into(), |at| at.to_string())
        };
        match &route {
            Some(Route::At(address)) => {
                tracing::warn!("the master {} is now reached at {address}", name(to))
            }
            Some(Route::Via(id)) => tracing::warn!(
                "the master {} is out of reach, so Raft's messages pass through {}",
                name(to),
                name(*id)
            ),
            None => tracing::info!("the detour to the master {} has ended", name(to)),
        }
        self.detours.send_modify(|detours| match route {
            Some(route) => drop(detours.insert(to, route)),
            None => drop(detours.remove(&to)),
        });
    }
}
