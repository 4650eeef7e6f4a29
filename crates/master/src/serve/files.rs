//! Serves files, pillar and the mine to a minion or a branch that has proved its key.

use std::sync::Arc;
use std::time::Duration;

use brine_ledger::Standing;
use brine_ledger::root::Step;
use brine_protocol::RequestId;
use brine_protocol::files::{
    Answer, Ask, KEEPALIVE, MAX_ASK_BYTES, MAX_PILLAR_BYTES, PillarQuery, Wanted,
};
use brine_protocol::login::Applicant;
use brine_protocol::notes::MineQuery;
use brine_protocol::revision::RevisionId;
use brine_protocol::roster::{Grains, Listing};
use brine_protocol::{FleetPath, LogIndex, MAX_TIERS};
use brine_wire::WireError;
use brine_wire::tls::TlsChannel;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::mine::Reader;
use super::{Master, pushed};
use crate::cluster::{Cluster, ClusterView};
use crate::revisions::Unserved;

/// How many connections one minion, or one branch, has at this master.
const MAX_OF_MINION: usize = 16;
const MAX_OF_BRANCH: usize = 512;

/// For how long a connection may be idle, or its reader may take nothing.
const IDLE_LIMIT: Duration = Duration::from_secs(60);

/// A transfer holds this much memory, however slow its reader is.
const MESSAGE_BYTES: usize = 64 << 10;

enum Ended {
    Unserved(Unserved),
    Wire(WireError),
}

impl From<Unserved> for Ended {
    fn from(cause: Unserved) -> Self {
        Self::Unserved(cause)
    }
}

struct Session {
    master: Arc<Master>,
    caller: Applicant,
    channel: TlsChannel,
}

pub(super) async fn serve(
    master: Arc<Master>,
    caller: Applicant,
    channel: TlsChannel,
) -> Result<(), WireError> {
    let most = if caller.id().is_branch() {
        MAX_OF_BRANCH
    } else {
        MAX_OF_MINION
    };
    let mut session = Session {
        master,
        caller,
        channel,
    };
    // A stranger may send little, and takes no room from the minion whose id it claims.
    let standing = session.standing().await;
    let turn = standing.and_then(|_| {
        let turn = session
            .master
            .file_turns
            .of(session.caller.id(), most)
            .try_acquire_owned();
        turn.map_err(|_| {
            Unserved::Unavailable(format!(
                "it has {most} connections for files at this master"
            ))
        })
    });
    let _turn = match turn {
        Ok(turn) => turn,
        Err(cause) => return session.turn_away(cause).await,
    };
    loop {
        session.channel.set_limit(MAX_ASK_BYTES);
        let ask = session.channel.receive_unless_stalled(IDLE_LIMIT).await?;
        session.channel.set_limit(MAX_PILLAR_BYTES + MAX_ASK_BYTES);
        match session.answer(ask).await {
            Ok(()) => {}
            Err(Ended::Unserved(cause)) => return session.turn_away(cause).await,
            Err(Ended::Wire(error)) => return Err(error),
        }
    }
}

async fn confirm_current(cluster: &Cluster) -> Result<(), Unserved> {
    match cluster.has_quorum() && cluster.confirm_current().await {
        true => Ok(()),
        false => Err(Unserved::Unavailable("this master has no quorum".into())),
    }
}

impl Session {
    /// When its key was accepted.
    async fn standing(&self) -> Result<LogIndex, Unserved> {
        let (cluster, id) = (&self.master.cluster, self.caller.id());
        let since = || match cluster.read().standing(id, self.caller.fingerprint()) {
            Standing::Accepted { since } => Some(since),
            _ => None,
        };
        if since().is_none() {
            confirm_current(cluster).await?;
        }
        if since().is_none()
            && cluster.read().accepted_since(id.as_str()).is_some()
            && cluster.read().was_deleted(id, self.caller.fingerprint())
        {
            return Err(Unserved::Unavailable(
                "another key has taken the place of this one".into(),
            ));
        }
        let since = since().filter(|_| !id.is_branch() || cluster.config.order_masters);
        since.ok_or_else(|| Unserved::Refused(format!("the key of {} is not accepted", id.name())))
    }

    async fn turn_away(mut self, cause: Unserved) -> Result<(), WireError> {
        let answer = match cause {
            Unserved::Unavailable(cause) => Answer::Unavailable(cause),
            Unserved::Refused(cause) => Answer::Refused(cause),
        };
        WireError::within(KEEPALIVE, async {
            self.channel.send(&answer).await?;
            // To hang up with an ask unread would reset the connection, and lose the answer.
            self.channel.closed().await;
            self.channel.closed().await;
            Ok(())
        })
        .await
    }

    /// Its key is checked again for each message, so a delete ends a transfer.
    async fn send(&mut self, answer: &Answer) -> Result<(), Ended> {
        self.standing().await?;
        self.channel
            .send_unless_stalled(answer, IDLE_LIMIT)
            .await
            .map_err(Ended::Wire)
    }

    async fn answer(&mut self, ask: Ask) -> Result<(), Ended> {
        let (master, since) = (self.master.clone(), self.standing().await?);
        let (cluster, revisions) = (&master.cluster, &master.revisions);
        let caller = self.caller.id().clone();
        let answer = match ask {
            Ask::Blobs(revision, wanted) => return self.send_blobs(revision, wanted).await,
            Ask::Mine(_)
                if caller.is_branch() && !cluster.config.fileserver.opens_mine_to_branches =>
            {
                return Err(Unserved::Refused(
                    "its mine is closed to branches; `mine_for_branches: True` opens it".into(),
                )
                .into());
            }
            Ask::Mine(MineQuery {
                reader,
                target,
                function,
            }) => {
                let reader = Reader::Minion(self.own(&reader, since)?);
                Answer::Mine(
                    self.meanwhile(master.mine(reader, target, function))
                        .await?,
                )
            }
            Ask::Post(_) | Ask::Push(_) | Ask::Scheduled(_) if caller.is_branch() => {
                return Err(Ended::Wire(WireError::Protocol));
            }
            Ask::Post(post) => self
                .meanwhile(master.post(&caller, since, post))
                .await
                .map(|()| Answer::Done)?,
            Ask::Events(events) => self
                .meanwhile(master.automation.take_events(&caller, since, events))
                .await
                .map(|()| Answer::Done)?,
            Ask::Scheduled(run) => self
                .meanwhile(master.automation.take_run(&caller, since, *run))
                .await
                .map(|()| Answer::Done)?,
            Ask::Push(push) => {
                let take = async {
                    pushed::take(cluster, &caller, push)
                        .await
                        .map_err(|error| Unserved::Refused(format!("{error:#}")))
                };
                self.meanwhile(take).await.map(|()| Answer::Done)?
            }
            Ask::Identities(_) if cluster.level().is_one() => {
                return Err(Unserved::Refused(
                    "this cluster is at level 1; `brine-cluster upgrade` raises it".into(),
                )
                .into());
            }
            Ask::Identities(learnt) => {
                let note = async {
                    confirm_current(cluster).await?;
                    let (since, is_news) = {
                        let ledger = cluster.read();
                        (
                            ledger.rotation().since,
                            !ledger.rotation().learnt_by.contains(&caller),
                        )
                    };
                    if caller.is_branch()
                        && is_news
                        && learnt.is_some()
                        && learnt == cluster.root.stand().next
                    {
                        let action = brine_ledger::Action::Root {
                            step: Step::BranchLearntRoot(caller.clone()).into(),
                            since,
                        };
                        cluster
                            .propose(RequestId::random(), caller.as_str(), action)
                            .await
                            .map_err(Unserved::here)?;
                    }
                    Ok(cluster.root.identities())
                };
                Answer::Identities(self.meanwhile(note).await?)
            }
            Ask::Current => {
                // A branch asks every few seconds, and not for a command.
                let looks = !caller.is_branch();
                let current = async {
                    if looks {
                        revisions.folders.look().await;
                    }
                    confirm_current(cluster).await?;
                    Ok(cluster.read().revisions().layers())
                };
                Answer::Current(self.meanwhile(current).await?)
            }
            Ask::Pillar(layers, query) => {
                if layers.len() > MAX_TIERS + 1 || query.grains.size() > Grains::MAX_BYTES {
                    return Err(Unserved::Refused(
                        "the grains or the revisions are over their limit".into(),
                    )
                    .into());
                }
                let query = PillarQuery {
                    minion: self.own(&query.minion, since)?,
                    ..query
                };
                let rendered = async {
                    // A command or a template can give newer secrets than the revision holds, so a
                    // master that may have missed a delete renders nothing.
                    confirm_current(cluster).await?;
                    revisions.pillars.of(&layers, query, Some(since)).await
                };
                Answer::Pillar(self.meanwhile(rendered).await?)
            }
        };
        self.send(&answer).await
    }

    /// Secret rests on this: the minion is the caller, or one that the calling branch has listed.
    fn own(&self, named: &FleetPath, since: LogIndex) -> Result<FleetPath, Unserved> {
        let caller = self.caller.id();
        let minion = match caller.is_branch() {
            true => named.under(caller).ok(),
            false => Some(named.clone()).filter(|named| named == caller),
        };
        let minion =
            minion.ok_or_else(|| Unserved::Refused("a minion can ask only for itself".into()))?;
        let roster = self.master.feeds.roster().read();
        if caller.is_branch()
            && !matches!(
                roster.get(minion.as_str(), since),
                Some(Listing::Minion { .. })
            )
        {
            return Err(Unserved::Unavailable(format!(
                "the branch has not listed {minion}"
            )));
        }
        Ok(minion)
    }

    async fn send_blobs(&mut self, revision: RevisionId, mut wanted: Wanted) -> Result<(), Ended> {
        let holdings = self.master.revisions.holdings.clone();
        let opened = self.meanwhile(holdings.open(revision)).await?;
        opened.allow(&wanted)?;
        drop(opened);
        let mut arrival = holdings.arrival(revision);
        while !wanted.blobs.is_empty() {
            let next = async {
                loop {
                    let (store, mut rest) = (holdings.store.clone(), std::mem::take(&mut wanted));
                    let read =
                        spawn_blocking(move || (store.pieces(&mut rest, MESSAGE_BYTES), rest));
                    let (pieces, rest) = read.await.map_err(Unserved::here)?;
                    wanted = rest;
                    match pieces.map_err(Unserved::here)? {
                        none if none.is_empty() => arrival.wait().await?,
                        pieces => return Ok(pieces),
                    }
                }
            };
            let pieces = self.meanwhile(next).await?;
            self.send(&Answer::Pieces(pieces)).await?;
        }
        Ok(())
    }

    /// Shows that this master is alive while it works. The work is finished even if the caller hangs
    /// up, so that it counts against the caller's limits for as long as it lasts.
    async fn meanwhile<T>(
        &mut self,
        work: impl Future<Output = Result<T, Unserved>>,
    ) -> Result<T, Ended> {
        let (mut work, mut alive) = (Box::pin(work), Ok(()));
        loop {
            tokio::select! {
                biased;
                done = &mut work => return alive.and(done.map_err(Ended::from)),
                () = sleep(KEEPALIVE), if alive.is_ok() => alive = self.send(&Answer::Working).await,
            }
        }
    }
}
