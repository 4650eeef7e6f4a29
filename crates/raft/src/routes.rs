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
use futures_util::future::{OptionFuture, join};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::rpc::{Ballot, Envelope, Request, Response};
use crate::{NodeId, View};

/// A call that takes longer starts a search for a better route.
const SUSPECT_AFTER: Duration = Duration::from_secs(1);

const PROBE_LIMIT: Duration = Duration::from_secs(2);
const PROBE_PAUSE: Duration = Duration::from_millis(500);

/// For the probe of a route that is not in use. It may need a new connection for each of two hops.
const NEW_ROUTE_LIMIT: Duration = Duration::from_secs(4);

/// A search ends, and its detour with it, once the node has not been called for this long.
const UNUSED: Duration = Duration::from_secs(20);

/// For a request that is passed on. Its caller has a limit of its own, and hangs up.
const FORWARD_LIMIT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq)]
enum Route {
    At(Address),
    Via(NodeId),
}

/// Each gives its route if that works.
type Probes = JoinSet<Option<Route>>;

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

    /// Keeps a detour in use until the recorded address works again.
    async fn search(self: Arc<Self>, to: NodeId) {
        let is_wanted = || {
            self.searches
                .lock()
                .get(&to)
                .is_some_and(|at| at.elapsed() < UNUSED)
        };
        // A probe that outlasts its round still counts in the next.
        let mut probes = Probes::new();
        while let Some(recorded) = self.recorded(to).filter(|_| is_wanted()) {
            let (direct, end) = (Route::At(recorded), Instant::now() + PROBE_LIMIT);
            let detour = self.detours.borrow().get(&to).cloned();
            if detour.is_none() {
                self.probe_others(to, &direct, &mut probes);
            }
            let holds = OptionFuture::from(detour.map(|route| self.works(route, to, PROBE_LIMIT)));
            match join(self.works(direct.clone(), to, PROBE_LIMIT), holds).await {
                (true, _) => break,
                // A detour that works is kept, as a change of route breaks off the calls under way.
                (_, Some(true)) => {}
                (_, Some(false)) => {
                    self.probe_others(to, &direct, &mut probes);
                    let end = Instant::now() + PROBE_LIMIT;
                    self.set_detour(to, first_that_works(&mut probes, end).await);
                }
                (_, None) => self.set_detour(to, first_that_works(&mut probes, end).await),
            }
            sleep(PROBE_PAUSE).await;
        }
        self.set_detour(to, None);
        self.searches.lock().remove(&to);
    }

    fn probe_others(self: &Arc<Self>, to: NodeId, direct: &Route, probes: &mut Probes) {
        let view = self.view.borrow();
        let ids = view.members.iter().map(|member| member.id);
        let thirds = ids.filter(|id| ![self.own, to].contains(id));
        let seeds = self.seeds.iter().cloned().map(Route::At);
        let others = seeds.chain(thirds.map(Route::Via));
        for route in others.filter(|route| route != direct) {
            let this = self.clone();
            probes.spawn(async move {
                (this.works(route.clone(), to, NEW_ROUTE_LIMIT).await).then_some(route)
            });
        }
    }

    async fn works(&self, route: Route, to: NodeId, limit: Duration) -> bool {
        let probe = Envelope {
            padding: Padding::full_packet(),
            ..Envelope::new(Some(to), Request::PreVote(Ballot::hopeless()))
        };
        matches!(
            self.send(&route, probe, limit).await,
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

/// Calls the other probes off if it finds one.
async fn first_that_works(probes: &mut Probes, end: Instant) -> Option<Route> {
    loop {
        if let Ok(Some(route)) = timeout_at(end, probes.join_next()).await.ok()?? {
            probes.shutdown().await;
            return Some(route);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_slow_route_is_found_in_the_next_round_and_a_silent_one_delays_nothing() {
        let (mut probes, start) = (Probes::new(), Instant::now());
        let slow = PROBE_LIMIT + PROBE_PAUSE;
        probes.spawn(pending());
        probes.spawn(async { None });
        probes.spawn(async move {
            sleep(slow).await;
            Some(Route::Via(3))
        });
        let first_round = first_that_works(&mut probes, start + PROBE_LIMIT).await;
        assert_eq!((first_round, start.elapsed()), (None, PROBE_LIMIT));
        let second_round = first_that_works(&mut probes, start + 2 * PROBE_LIMIT).await;
        assert_eq!((second_round, start.elapsed()), (Some(Route::Via(3)), slow));
        assert!(probes.is_empty());
    }
}
