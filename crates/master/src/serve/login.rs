//! The master's side of a login.

mod limiter;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use brine_delivery::master::Login;
use brine_jobflow::Waiter;
use brine_ledger::{Action, Standing};
use brine_protocol::login::{self, Applicant, Grant, Hello, KEEPALIVE, Reply, Wait};
use brine_protocol::{FleetPath, Level, LogIndex, RequestId, ticket};
use brine_wire::WireError;
use brine_wire::tls::{HANDSHAKE_LIMIT, IncomingTls, LoginServer, TlsChannel};
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, SemaphorePermit, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use self::limiter::HandshakeLimiter;
use super::{listen, operator};
use crate::cluster::ClusterView;
use crate::serve::{Master, Stage};

const MAX_CONNECTIONS: u64 = 200_000;

/// Requests from keys that are not accepted enter the ledger at most this often on each master.
const REQUEST_SPACING: Duration = Duration::from_micros(500);

/// A request that would have to queue for longer is sent away, and comes again.
const REQUEST_QUEUE: Duration = Duration::from_secs(4);

/// The most requests on their way to the leader, each on a connection of its own.
const MAX_PROPOSALS: usize = 128;

/// How long a minion is kept waiting for a master that is about to serve.
const START_WAIT: Duration = Duration::from_secs(1);

const BUSY: &str = "this master is busy with other new keys";
const NO_QUORUM: &str = "this master has no quorum";

enum Admission {
    Minion(Box<Grant>),
    /// With the index of its acceptance.
    Branch(FleetPath, LogIndex),
}

struct LoginListener {
    stages: watch::Receiver<Stage>,
    tls: OnceLock<LoginServer>,
    /// Permits for minions that wait to be accepted. There are fewer than connections, so that
    /// those minions cannot keep accepted ones out.
    waiting_room: Semaphore,
    limiter: HandshakeLimiter,
    next_request: Mutex<Instant>,
    proposals: Semaphore,
}

pub(crate) async fn listen(
    listener: std::net::TcpListener,
    open_files: u64,
    stages: watch::Receiver<Stage>,
) -> anyhow::Result<Infallible> {
    let listener = TcpListener::from_std(listener)?;
    // The rest of the open files are for the stores, the peers and the operators.
    let most = MAX_CONNECTIONS.min(open_files / 4 * 3) as usize;
    let waiting_room = Semaphore::new(most / 4 * 3);
    let logins = Arc::new(LoginListener {
        stages,
        tls: OnceLock::new(),
        waiting_room,
        limiter: HandshakeLimiter::new(),
        proposals: Semaphore::new(MAX_PROPOSALS),
        next_request: Instant::now().into(),
    });
    let handle = |(stream, from)| logins.clone().serve(stream, from);
    Ok(listen::serve(most, || listener.accept(), handle).await)
}

impl LoginListener {
    /// Thousands of these wait at once, so what they do rarely or briefly is boxed.
    async fn serve(self: Arc<Self>, stream: TcpStream, from: SocketAddr) -> Result<(), WireError> {
        let mut stages = self.stages.clone();
        drop(timeout(START_WAIT, stages.wait_for(|stage| stage.serving().is_ok())).await);
        let Ok(master) = stages.borrow().serving() else {
            return Ok(());
        };
        let mut caller = WireError::within(HANDSHAKE_LIMIT, IncomingTls::greet(stream)).await?;
        let tls = self
            .tls
            .get_or_init(|| LoginServer::new(&master.cluster.root.identity()));
        if caller.choose(ticket::PROTOCOL) {
            let (channel, _) = WireError::within(HANDSHAKE_LIMIT, tls.accept(caller)).await?;
            return Box::pin(operator::serve_ticket(master, channel)).await;
        }
        if !caller.choose(login::PROTOCOL) {
            return Err(WireError::Protocol);
        }
        let turn = tokio::select! {
            biased;
            () = caller.hung_up() => return Err(WireError::Closed),
            turn = self.limiter.queue(from.ip()) => turn?,
        };
        let handshake = async {
            let (mut channel, binding) = tls.accept(caller).await?;
            let hello: Hello = channel.receive().await?;
            Ok((channel, binding, hello))
        };
        let (mut channel, binding, hello) = turn.pass(Box::pin(handshake)).await?;

        let level = hello.level;
        let last = match hello.verify(&binding) {
            Err(error) => Err(format!("the key is refused: {error}")),
            Ok(applicant)
                if applicant.needs_fit_master
                    && !(master.cluster.is_fit() && has_quorum(&master).await) =>
            {
                Err("this master has no quorum or is draining".into())
            }
            Ok(applicant) if applicant.id().is_branch() && !master.cluster.config.order_masters => {
                Err("this master takes no branches; set `order_masters: True` on it".into())
            }
            Ok(applicant) => self.attend(&master, &applicant, from, &mut channel).await,
        };
        let reply = match last {
            Ok(Admission::Minion(grant)) => Reply::Welcome(grant),
            Ok(Admission::Branch(branch, since)) => {
                WireError::within(HANDSHAKE_LIMIT, channel.send(&Reply::Linked)).await?;
                return Box::pin(master.branches.serve(branch, since, channel)).await;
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
        let (id, fingerprint) = (applicant.id(), applicant.key().fingerprint());
        let mut changes = master.cluster.ledger().watch_minion(id);
        let (mut is_current, mut permit) = (false, None);
        let (mut has_asked, mut had_rival) = (false, false);
        loop {
            let standing = master.cluster.read().standing(id, fingerprint);
            if let Standing::Accepted { since } = standing {
                if id.is_branch() {
                    return Ok(Admission::Branch(id.clone(), since));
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
                    self.keep_waiting(
                        Wait::Duplicate,
                        applicant.level,
                        channel,
                        &mut permit,
                        &mut changes,
                    )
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
            if !is_displaced && Box::pin(self.request(master, applicant)).await? {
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
            self.keep_waiting(wait, applicant.level, channel, &mut permit, &mut changes)
                .await?;
        }
    }

    /// Tells the applicant why it waits, and returns when that is worth another look.
    async fn keep_waiting<'a>(
        &'a self,
        wait: Wait,
        level: Level,
        channel: &mut TlsChannel,
        permit: &mut Option<SemaphorePermit<'a>>,
        changes: &mut Waiter<'_, FleetPath>,
    ) -> Result<(), String> {
        say(wait, level, channel).await?;
        if permit.is_none() {
            *permit = Some(
                self.waiting_room
                    .try_acquire()
                    .map_err(|_| "too many minions wait at this master")?,
            );
        }
        tokio::select! {
            biased;
            () = channel.closed() => Err("the minion hung up".into()),
            () = changes.woken() => Ok(()),
            () = sleep(KEEPALIVE) => Ok(()),
        }
    }

    /// Puts the key to the ledger with this master's policy. Returns false if that would change
    /// nothing.
    async fn request(&self, master: &Master, applicant: &Applicant) -> Result<bool, String> {
        let (id, key) = (applicant.id().clone(), applicant.key().clone());
        let judgement = master
            .policy
            .judge(&id, master.cluster.replica.accepted_at(&id));
        if !master
            .cluster
            .read()
            .would_record(&id, &key, judgement.verdict)
        {
            return Ok(false);
        }
        sleep_until(self.take_turn().ok_or(BUSY)?).await;
        let _permit = timeout(REQUEST_QUEUE, self.proposals.acquire())
            .await
            .map_err(|_| BUSY)?;
        let fingerprint = key.fingerprint();
        let request = Action::Request {
            id: id.clone(),
            key,
            verdict: judgement.verdict,
        };
        master
            .cluster
            .propose(RequestId::random(), judgement.who, request)
            .await
            .map_err(|error| error.to_string())?;

        let standing = master.cluster.read().standing(&id, fingerprint);
        match standing {
            Standing::Accepted { .. } => master.policy.consume(&id, judgement),
            Standing::Denied { held, .. } => {
                tracing::warn!("denied the key {fingerprint}, as the key {held} holds the id {id}");
            }
            Standing::Pending if id.is_branch() => tracing::warn!(
                "the branch {} asks to join. No policy accepts a branch; `{}` does",
                id.name(),
                id.accept_command()
            ),
            Standing::Unknown | Standing::Pending | Standing::Rejected => {}
        }
        Ok(true)
    }

    fn take_turn(&self) -> Option<Instant> {
        let (mut next, now) = (self.next_request.lock(), Instant::now());
        let turn = Some(now.max(*next)).filter(|turn| *turn < now + REQUEST_QUEUE)?;
        *next = turn + REQUEST_SPACING;
        Some(turn)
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
    let mut turn = pin!(master.minions.dispatch.permit());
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
        instance: applicant.instance,
        level: applicant.level,
    };
    let invited = master
        .minions
        .dispatch
        .invite(login, applicant.key().fingerprint(), permit)
        .await;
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
