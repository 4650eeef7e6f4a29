//! The master's side of a login.

mod limiter;
mod proof;
mod requests;

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use brine_access::{Share, Shares};
use brine_delivery::master::Login;
use brine_jobflow::Waiter;
use brine_ledger::Standing;
use brine_protocol::login::{self, Applicant, Grant, Hello, KEEPALIVE, Reply, Wait};
use brine_protocol::share::network_of;
use brine_protocol::{FleetPath, Level, LogIndex, ticket};
use brine_wire::WireError;
use brine_wire::open_files::Reserve;
use brine_wire::tls::{HANDSHAKE_LIMIT, IncomingTls, TlsChannel};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use self::limiter::HandshakeLimiter;
use self::proof::Proofs;
use self::requests::KeyRequests;
use super::{files, listen, operator};
use crate::cluster::ClusterView;
use crate::serve::{Master, Stage};

const MAX_CONNECTIONS: u64 = 200_000;

/// How long a minion is kept waiting for a master that is about to serve.
const START_WAIT: Duration = Duration::from_secs(1);

const NO_QUORUM: &str = "this master has no quorum";

enum Admission {
    Minion(Box<Grant>),
    /// With the index of its acceptance.
    Branch(FleetPath, LogIndex, brine_protocol::Fingerprint),
}

struct LoginListener {
    stages: watch::Receiver<Stage>,

    connections: Shares<IpAddr>,
    /// For minions that wait to be accepted. It is smaller than `connections`, so that those minions
    /// cannot keep accepted ones out.
    waiting_room: Shares<IpAddr>,
    limiter: HandshakeLimiter,
    requests: KeyRequests,
    proofs: Proofs,
}

pub(crate) async fn listen(
    listener: std::net::TcpListener,
    open_files: u64,
    stages: watch::Receiver<Stage>,
) -> anyhow::Result<Infallible> {
    let listener = TcpListener::from_std(listener)?;
    // The rest of the open files are for the stores, the peers and the operators.
    let most = MAX_CONNECTIONS.min(open_files / 4 * 3) as usize;
    let logins = Arc::new(LoginListener {
        stages,

        connections: Shares::new(most),
        waiting_room: Shares::new(most / 4 * 3),
        limiter: HandshakeLimiter::new(),
        requests: KeyRequests::new(),
        proofs: Proofs::new(),
    });
    let handle = |(stream, from)| logins.clone().serve(stream, from);
    Ok(listen::serve(most, Reserve::FROM_STRANGERS, || listener.accept(), handle).await)
}

impl LoginListener {
    /// Thousands of these wait at once, so what they do rarely or briefly is boxed.
    async fn serve(self: Arc<Self>, stream: TcpStream, from: SocketAddr) -> Result<(), WireError> {
        let network = network_of(from.ip());
        let _share = self.connections.take(network).ok_or(WireError::Closed)?;
        let mut stages = self.stages.clone();
        drop(timeout(START_WAIT, stages.wait_for(|stage| stage.serving().is_ok())).await);
        let Ok(master) = stages.borrow().serving() else {
            return Ok(());
        };
        let mut caller = WireError::within(HANDSHAKE_LIMIT, IncomingTls::greet(stream)).await?;
        let tls = master.cluster.root.login_server();
        if caller.choose(ticket::PROTOCOL) {
            let (channel, _) = WireError::within(HANDSHAKE_LIMIT, tls.accept(caller)).await?;
            return Box::pin(operator::serve_ticket(master, channel)).await;
        }
        let wants_files = caller.choose(brine_protocol::files::PROTOCOL);
        if !wants_files && !caller.choose(login::PROTOCOL) {
            return Err(WireError::Protocol);
        }
        let turn = tokio::select! {
            biased;
            () = caller.hung_up() => return Err(WireError::Closed),
            turn = self.limiter.queue(network) => turn?,
        };
        let handshake = async {
            let (mut channel, binding) = tls.accept(caller).await?;
            let hello: Hello = channel.receive().await?;
            Ok((channel, binding, hello))
        };
        let (mut channel, binding, hello) = turn.pass(Box::pin(handshake)).await?;

        if wants_files {
            let caller = hello.verify(&binding).map_err(|_| WireError::Protocol)?;
            if let Err(cause) = Box::pin(self.proofs.take(&master, &caller, false)).await {
                return WireError::within(
                    HANDSHAKE_LIMIT,
                    channel.send(&brine_protocol::files::Answer::Unavailable(cause)),
                )
                .await;
            }
            return Box::pin(files::serve(master, caller, channel)).await;
        }
        let level = hello.level;
        let last = match hello.verify(&binding) {
            Err(error) => Err(format!("the key is refused: {error}")),
            Ok(applicant)
                if applicant.needs_fit_master
                    && !(master.cluster.is_fit() && has_quorum(&master).await) =>
            {
                Err("this master has no quorum or is draining".into())
            }
            Ok(applicant) if applicant.needs_room && !master.minions.take_room() => {
                Err("this master has its share of the minions".into())
            }
            Ok(applicant) if applicant.id().is_branch() && !master.cluster.config.order_masters => {
                Err("this master takes no branches; set `order_masters: True` on it".into())
            }
            Ok(applicant) => self.attend(&master, &applicant, from, &mut channel).await,
        };
        let reply = match last {
            Ok(Admission::Minion(grant)) => Reply::Welcome(grant),
            Ok(Admission::Branch(branch, since, key)) => {
                WireError::within(HANDSHAKE_LIMIT, channel.send(&Reply::Linked)).await?;
                return Box::pin(master.branches.serve(branch, since, key, channel)).await;
            }
            Err(cause) => {
                tracing::debug!("turned away a login from {from}: {cause}");
                Reply::Unavailable(cause)
            }
        };
        WireError::within(HANDSHAKE_LIMIT, channel.send(&reply.for_level(level))).await
    }

    /// Keeps the applicant waiting until it can be welcomed.
    async fn attend(
        &self,
        master: &Master,
        applicant: &Applicant,
        from: SocketAddr,
        channel: &mut TlsChannel,
    ) -> Result<Admission, String> {
        Box::pin(self.proofs.take(master, applicant, true)).await?;
        let (id, fingerprint) = (applicant.id(), applicant.fingerprint());
        let mut changes = master.cluster.ledger().watch_minion(id);
        let (mut is_current, mut seat) = (false, None);
        let network = network_of(from.ip());
        let (mut has_asked, mut had_rival) = (false, false);
        loop {
            let standing = master.cluster.read().standing(id, fingerprint);
            if let Standing::Accepted { since } = standing {
                if id.is_branch() {
                    return Ok(Admission::Branch(id.clone(), since, fingerprint));
                }
                // A rival that is only changing masters is out of sight for a moment, so one that has
                // been seen must be missed twice.
                let has_rival = master.minions.clones.has_live_rival(applicant).await;
                if has_rival || had_rival {
                    if has_rival {
                        master.minions.clones.note_conflict(
                            id,
                            from.ip(),
                            master.cluster.clock.now(),
                        );
                    }
                    had_rival = has_rival;
                    say(Wait::Duplicate, applicant.level, channel).await?;
                    self.keep_waiting(channel, network, &mut seat, &mut changes)
                        .await?;
                    continue;
                }
                match welcome(master, applicant, channel).await? {
                    Some(grant) => return Ok(Admission::Minion(Box::new(grant))),
                    None => continue,
                }
            }
            // Any other answer must rest on a current ledger: a rejected minion exits.
            if !is_current || !master.cluster.has_quorum() {
                is_current = has_quorum(master).await.then_some(true).ok_or(NO_QUORUM)?;
                if master.cluster.read().standing(id, fingerprint) != standing {
                    continue;
                }
            }
            // Two hosts that wait with different denied keys must not take turns in the ledger.
            let is_displaced = has_asked
                && matches!(
                    standing,
                    Standing::Denied {
                        listed: Some(_),
                        ..
                    }
                );
            has_asked = true;
            if !is_displaced && Box::pin(self.requests.put(master, applicant, network)).await? {
                continue;
            }

            let wait = match standing {
                Standing::Pending => Wait::Pending,
                Standing::Rejected => Wait::Rejected,
                Standing::Denied { held, .. } => Wait::Denied { held },
                Standing::Unknown
                    if master.cluster.read().standing(id, fingerprint) == standing =>
                {
                    return Err(format!(
                        "{} keys await an operator; delete some",
                        brine_ledger::MAX_UNACCEPTED
                    ));
                }
                Standing::Unknown | Standing::Accepted { .. } => continue,
            };
            say(wait, applicant.level, channel).await?;
            self.keep_waiting(channel, network, &mut seat, &mut changes)
                .await?;
        }
    }

    /// Returns when the applicant's standing is worth another look.
    async fn keep_waiting(
        &self,
        channel: &mut TlsChannel,
        network: IpAddr,
        seat: &mut Option<Share<IpAddr>>,
        changes: &mut Waiter<'_, FleetPath>,
    ) -> Result<(), String> {
        if seat.is_none() {
            *seat = Some(
                self.waiting_room
                    .take(network)
                    .ok_or("too many minions wait at this master")?,
            );
        }
        tokio::select! {
            biased;
            () = channel.closed() => Err("the minion hung up".into()),
            () = changes.woken() => Ok(()),
            () = sleep(KEEPALIVE) => Ok(()),
        }
    }
}

/// Looks at the hint first. Without a quorum that saves a wait, in which the minion can try another master.
async fn has_quorum(master: &Master) -> bool {
    master.cluster.has_quorum() && master.cluster.confirm_current().await
}

/// `None` if the key was revoked just now.
async fn welcome(
    master: &Master,
    applicant: &Applicant,
    channel: &mut TlsChannel,
) -> Result<Option<Grant>, String> {
    let mut turn = pin!(async {
        let permit = master.minions.dispatch.permit().await;
        if applicant.level.is_one() {
            Box::pin(master.minions.open_bus_to_old_minion()).await;
        }
        permit
    });
    let permit = loop {
        tokio::select! {
            biased;
            () = channel.closed() => return Err("the minion hung up".into()),
            permit = &mut turn => break permit,
            // Without a word the minion would give up, and sign again. One that still has a master
            // is told nothing, as it is better off staying there.
            () = sleep(KEEPALIVE), if !applicant.needs_fit_master => say(Wait::Queued, applicant.level, channel).await?,
        }
    };
    let login = Login {
        minion: applicant.id().clone(),
        key: applicant.fingerprint(),
        instance: applicant.instance,
        level: applicant.level,
    };
    let invited = master.minions.dispatch.invite(login, permit).await;
    let grant = invited.map_err(|down| down.to_string())?;
    if grant.is_some() {
        tracing::info!("{} logged in", applicant.id());
        master.minions.logins.fetch_add(1, Ordering::Relaxed);
    }
    Ok(grant)
}

async fn say(wait: Wait, level: Level, channel: &mut TlsChannel) -> Result<(), String> {
    let sent =
        WireError::within(KEEPALIVE, channel.send(&Reply::Wait(wait).for_level(level))).await;
    sent.map_err(|error| error.to_string())
}
