//! Brings a revision to this master: from the others, or from the tier above.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use brine_protocol::files::{MAX_WANTED, Wanted};
use brine_protocol::membership::Member;
use brine_protocol::revision::{Digest, RevisionId};
use brine_protocol::{FailureKind, NodeId};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::block_in_place;
use tokio::time::timeout;

use super::{Holdings, Unserved};
use crate::cluster::peers::{Holding, Request, Response};
use crate::cluster::{ClusterView, master_name};

/// How long a master waits for a copy, before it says that it is still at work.
const ANSWER_WITHIN: Duration = Duration::from_secs(1);
const SILENCE_LIMIT: Duration = Duration::from_secs(4);

/// How often one who waits for a single blob looks whether it has come.
const LOOK_EVERY: Duration = Duration::from_millis(100);

/// Blobs that have come are put into the store after this many bytes, so that they can be served.
const COMMIT_BYTES: usize = 8 << 20;

#[derive(Clone, Copy)]
pub(crate) enum Route {
    /// From the other masters, and this one first. What none has, one of them gets from above.
    Peers(Option<NodeId>),
    Above,
}

/// The copies that are under way, by revision and by whether it comes from above.
#[derive(Default)]
pub(super) struct Copies(Mutex<HashMap<(RevisionId, bool), Copy>>);

#[derive(Clone)]
pub(crate) struct Copy(watch::Receiver<Holding>);

impl Copy {
    pub(super) async fn end(&mut self) -> Holding {
        let ended = self
            .0
            .wait_for(|holding| !matches!(holding, Holding::Copying))
            .await;
        ended.map_or_else(
            |_| Holding::Failed("this master is stopping".into()),
            |holding| holding.clone(),
        )
    }

    /// As [`Self::end`], but it returns soon.
    pub(crate) async fn state(&mut self) -> Holding {
        timeout(ANSWER_WITHIN, self.end())
            .await
            .unwrap_or(Holding::Copying)
    }
}

/// For one who needs a part of a revision that is not here.
pub(crate) struct Arrival {
    holdings: Arc<Holdings>,
    revision: RevisionId,
    copy: Option<Copy>,
    outcome: Option<Holding>,
}

impl Arrival {
    /// Returns when it is worth another look, and fails once no more can come.
    pub(crate) async fn wait(&mut self) -> Result<(), Unserved> {
        let Self {
            holdings, revision, ..
        } = self;
        let cause = match self.outcome.take() {
            Some(Holding::Failed(cause)) => cause,
            Some(_) => "its disk has lost it".into(),
            None => {
                let copy = self.copy.get_or_insert_with(|| {
                    holdings.forget_whole(*revision);
                    holdings.copy(*revision, Route::Peers(None))
                });
                self.outcome = timeout(LOOK_EVERY, copy.end()).await.ok();
                return Ok(());
            }
        };
        Err(Unserved::Unavailable(format!(
            "this master lacks a part of the revision {}: {cause}",
            revision.short()
        )))
    }
}

impl Holdings {
    pub(crate) fn arrival(self: &Arc<Self>, revision: RevisionId) -> Arrival {
        Arrival {
            holdings: self.clone(),
            revision,
            copy: None,
            outcome: None,
        }
    }

    pub(crate) async fn require_whole(
        self: &Arc<Self>,
        revision: RevisionId,
    ) -> anyhow::Result<()> {
        match self.copy(revision, Route::Peers(None)).end().await {
            Holding::Failed(cause) => bail!(
                "this master lacks a part of the revision {}: {cause}",
                revision.short()
            ),
            _ => Ok(()),
        }
    }

    /// Starts a copy, unless one is under way. It goes on if nobody waits for it.
    pub(crate) fn copy(self: &Arc<Self>, revision: RevisionId, route: Route) -> Copy {
        if self.is_whole(revision) {
            self.note_use(revision);
            return Copy(watch::channel(Holding::Whole).1);
        }
        let key = (revision, matches!(route, Route::Above));
        let start = || {
            let (holdings, (sender, state)) = (self.clone(), watch::channel(Holding::Copying));
            tokio::spawn(async move {
                let outcome = holdings.bring(revision, route).await;
                holdings.copies.0.lock().remove(&key);
                sender.send_replace(outcome.map_or_else(
                    |error| Holding::Failed(format!("{error:#}")),
                    |()| Holding::Whole,
                ));
            });
            Copy(state)
        };
        self.copies
            .0
            .lock()
            .entry(key)
            .or_insert_with(start)
            .clone()
    }

    async fn bring(self: &Arc<Self>, revision: RevisionId, route: Route) -> anyhow::Result<()> {
        let _adding = self.collecting.read().await;
        let view = self.cluster.view();
        let mut peers = VecDeque::from(self.cluster.others());
        if let Route::Peers(hint) = route {
            let first = hint.or(view.leader);
            peers
                .make_contiguous()
                .sort_by_key(|peer| Some(peer.id) != first);
        }
        // Every master asks them in this order, so a file crosses the link to the tier above once.
        let mut fetchers = view.members;
        fetchers.sort_by_key(|member| std::cmp::Reverse(member.id));
        fetchers.retain(|_| {
            self.may_inherit() && self.cluster.read().revisions().get(revision).is_none()
        });
        let (mut cause, mut has_fetcher_ended) =
            ("no other master that answers has it".to_owned(), false);
        let mut above = None;
        loop {
            let missing = block_in_place(|| self.missing(revision))?;
            if missing.is_empty() {
                self.note_whole(revision);
                return Ok(());
            } else if let Route::Above = route {
                let mut client = above.take().map_or_else(|| self.above.client(), Ok)?;
                client.fetch(revision, &missing, &self.store).await?;
                above = Some(client);
            } else if !self.pull(&missing, &mut peers).await? {
                // One that has it all has nothing more to give.
                if std::mem::take(&mut has_fetcher_ended) {
                    fetchers.pop();
                }
                let fetcher = fetchers.last().context(cause.clone())?;
                match self.ask_to_hold(fetcher, revision, Route::Above).await {
                    Holding::Whole => has_fetcher_ended = true,
                    Holding::Copying => {}
                    Holding::Failed(why) => (cause, _) = (why, fetchers.pop()),
                }
            }
        }
    }

    /// Returns whether any blob came. A peer that does not answer is struck from `peers`.
    async fn pull(&self, missing: &[Digest], peers: &mut VecDeque<Member>) -> anyhow::Result<bool> {
        let mut wanted = Wanted::all(missing.iter().copied().take(MAX_WANTED));
        let (count, mut intake) = (wanted.blobs.len(), self.store.intake());
        let (mut in_vain, mut bytes) = (0, 0);
        while let Some(peer) = peers
            .front()
            .filter(|_| in_vain < peers.len() && !wanted.blobs.is_empty())
        {
            let Some(Response::Pieces(pieces)) = self
                .cluster
                .ask(peer, Request::Blobs(wanted.clone()), SILENCE_LIMIT)
                .await
            else {
                peers.pop_front();
                continue;
            };
            match block_in_place(|| intake.take_wanted(&pieces, &mut wanted)) {
                Err(brine_content::Error::Damaged(_)) => drop(peers.pop_front()),
                Err(error) => return Err(error.into()),
                Ok(()) if pieces.is_empty() => {
                    in_vain += 1;
                    peers.rotate_left(1);
                }
                Ok(()) => in_vain = 0,
            }
            bytes += pieces.iter().map(|piece| piece.bytes.len()).sum::<usize>();
            if bytes > COMMIT_BYTES {
                bytes = 0;
                block_in_place(|| intake.commit())?;
            }
        }
        block_in_place(|| intake.commit())?;
        Ok(wanted.blobs.len() < count)
    }

    async fn ask_to_hold(
        self: &Arc<Self>,
        member: &Member,
        revision: RevisionId,
        route: Route,
    ) -> Holding {
        if member.id == self.cluster.id() {
            return self.copy(revision, route).state().await;
        }
        let request = match route {
            Route::Peers(from) => Request::Hold(revision, from),
            Route::Above => Request::FetchFromAbove(revision),
        };
        match self.cluster.ask(member, request, SILENCE_LIMIT).await {
            Some(Response::Holding(holding)) => holding,
            _ => Holding::Failed("it does not answer".into()),
        }
    }

    /// Returns once a majority of the masters have all of it on their disks.
    pub(super) async fn spread(self: &Arc<Self>, revision: RevisionId) -> anyhow::Result<()> {
        let (view, route) = (self.cluster.view(), Route::Peers(Some(self.cluster.id())));
        let mut copies = FuturesUnordered::new();
        for member in view.members.iter().cloned() {
            copies.push(async move {
                loop {
                    match self.ask_to_hold(&member, revision, route).await {
                        Holding::Copying => {}
                        ended => return (member, ended),
                    }
                }
            });
        }
        let (mut holders, mut causes) = (HashSet::new(), Vec::new());
        while let Some((member, holding)) = copies.next().await {
            match holding {
                Holding::Failed(cause) => causes.push(format!(
                    "{}: {cause}",
                    master_name(&view, &member.contact.address)
                )),
                _ => drop(holders.insert(member.id)),
            }
            if view.is_majority(|id| holders.contains(&id)) {
                return Ok(());
            }
        }
        bail!(FailureKind::NoQuorum.because(format!(
            "no majority of the masters holds the revision {}, so nothing was changed. {}",
            revision.short(),
            causes.join("; ")
        )))
    }
}
