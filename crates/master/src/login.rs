//! The master's side of a login.

mod turnstile;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use brine_ledger::{Action, Standing};
use brine_protocol::login::{self, Applicant, Grant, Hello, KEEPALIVE, Reply, Wait};
use brine_protocol::{FleetPath, RequestId, ticket};
use brine_wire::WireError;
use brine_wire::tls::{HANDSHAKE_LIMIT, IncomingTls, LoginServer, TlsChannel};
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, SemaphorePermit, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use self::turnstile::Turnstile;
use crate::master::{Master, Stage};
use crate::waiters::Waiter;
use crate::{branches, listen, operator};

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
    Branch(FleetPath, u64),
}

struct Door {
    stages: watch::Receiver<Stage>,
    tls: OnceLock<LoginServer>,
    /// Places for minions that wait to be accepted. There are fewer than connections, so that
    /// those minions cannot keep accepted ones out.
    waiting_room: Semaphore,
    turnstile: Turnstile,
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
    let door = Arc::new(Door {
        stages,
        tls: OnceLock::new(),
        waiting_room,
        turnstile: Turnstile::new(),
        proposals: Semaphore::new(MAX_PROPOSALS),
        next_request: Instant::now().into(),
    });
    let handle = |(stream, from)| door.clone().serve(stream, from);
    Ok(listen::serve(most, || listener.accept(), handle).await)
}

impl Door {
    /// Thousands of these wait at once, so what they do rarely or briefly is boxed.
    async fn serve(self: Arc<Self>, stream: TcpStream, from: SocketAddr) -> Result<(), WireError> {
        let mut stages = self.stages.clone();
        drop(timeout(START_WAIT, stages.wait_for(|stage| stage.serving().is_ok())).await);
        let Ok(master) = stages.borrow().serving() else {
            return Ok(());
        };
        let caller = WireError::within(HANDSHAKE_LIMIT, IncomingTls::greet(stream)).await?;
        let tls = self
            .tls
            .get_or_init(|| LoginServer::new(&master.root.identity()));
        if caller.wants(ticket::PROTOCOL) {
            let (channel, _) = WireError::within(HANDSHAKE_LIMIT, tls.accept(caller)).await?;
            return Box::pin(operator::serve_ticket(master, channel)).await;
        }
        if !caller.wants(login::PROTOCOL) {
            return Err(WireError::Protocol);
        }
        let turn = tokio::select! {
            biased;
            () = caller.hung_up() => return Err(WireError::Closed),
            turn = self.turnstile.queue(from.ip()) => turn?,
        };
        let handshake = async {
            let (mut channel, binding) = tls.accept(caller).await?;
            let hello: Hello = channel.receive().await?;
            Ok((channel, binding, hello))
        };
        let (mut channel, binding, hello) = turn.pass(Box::pin(handshake)).await?;

        let last = match hello.verify(&binding) {
            Err(error) => Err(format!("the key is refused: {error}")),
            Ok(applicant)
                if applicant.needs_fit_master
                    && !(master.is_fit() && has_quorum(&master).await) =>
            {
                Err("this master has no quorum or is draining".into())
            }
            Ok(applicant) if applicant.id().is_branch() && !master.config.order_masters => {
                Err("this master takes no branches; set `order_masters: True` on it".into())
            }
            Ok(applicant) => self.attend(&master, &applicant, from, &mut channel).await,
        };
        let reply = match last {
            Ok(Admission::Minion(grant)) => Reply::Welcome(grant),
            Ok(Admission::Branch(branch, since)) => {
                WireError::within(HANDSHAKE_LIMIT, channel.send(&Reply::Linked)).await?;
                return Box::pin(branches::serve(master, branch, since, channel)).await;
            }
            Err(cause) => {
                tracing::debug!("turned away a login from {from}: {cause}");
                Reply::Unavailable(cause)
            }
        };
        WireError::within(HANDSHAKE_LIMIT, channel.send(&reply)).await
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
        let mut changes = master.keys.watch_minion(id);
        let (mut is_current, mut place) = (false, None);
        let (mut has_asked, mut had_rival) = (false, false);
        loop {
            let standing = master.keys.read().standing(id, fingerprint);
            if let Standing::Accepted { since } = standing {
                if id.is_branch() {
                    return Ok(Admission::Branch(id.clone(), since));
                }
                // A rival that is only changing masters is out of sight for a moment, so one that has
                // been seen must be missed twice.
                let has_rival = master.clones.has_live_rival(applicant).await;
                if has_rival || had_rival {
                    if has_rival {
                        master
                            .clones
                            .note_conflict(id, from.ip(), master.clock.now());
                    }
                    had_rival = has_rival;
                    self.keep_waiting(Wait::Duplicate, channel, &mut place, &mut changes)
                        .await?;
                    continue;
                }
                match welcome(master, applicant, channel).await? {
                    Some(grant) => return Ok(Admission::Minion(Box::new(grant))),
                    None => continue,
                }
            }
            // Any other answer must rest on a current ledger: a rejected minion exits.
            if !is_current || !master.has_quorum() {
                is_current = has_quorum(master).await.then_some(true).ok_or(NO_QUORUM)?;
                if master.keys.read().standing(id, fingerprint) != standing {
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
                Standing::Unknown if master.keys.read().standing(id, fingerprint) == standing => {
                    return Err(format!(
                        "{} keys await an operator; delete some",
                        brine_ledger::MAX_UNACCEPTED
                    ));
                }
                Standing::Unknown | Standing::Accepted { .. } => continue,
            };
            self.keep_waiting(wait, channel, &mut place, &mut changes)
                .await?;
        }
    }

    /// Tells the applicant why it waits, and returns when that is worth another look.
    async fn keep_waiting<'a>(
        &'a self,
        wait: Wait,
        channel: &mut TlsChannel,
        place: &mut Option<SemaphorePermit<'a>>,
        changes: &mut Waiter<'_, FleetPath>,
    ) -> Result<(), String> {
        say(wait, channel).await?;
        if place.is_none() {
            *place = Some(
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
        let judgement = master.policy.judge(&id, master.keys.accepted_at(&id));
        if !master
            .keys
            .read()
            .would_record(&id, &key, judgement.verdict)
        {
            return Ok(false);
        }
        sleep_until(self.take_turn().ok_or(BUSY)?).await;
        let _place = timeout(REQUEST_QUEUE, self.proposals.acquire())
            .await
            .map_err(|_| BUSY)?;
        let fingerprint = key.fingerprint();
        let request = Action::Request {
            id: id.clone(),
            key,
            verdict: judgement.verdict,
        };
        master
            .propose(RequestId::random(), judgement.who, request)
            .await
            .map_err(|error| error.to_string())?;

        let standing = master.keys.read().standing(&id, fingerprint);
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

/// The hint saves a minion a wait, when it has other masters to try.
async fn has_quorum(master: &Master) -> bool {
    master.has_quorum() && Box::pin(master.confirm_current()).await.is_ok()
}

/// `None` if the key was revoked just now.
async fn welcome(
    master: &Master,
    applicant: &Applicant,
    channel: &mut TlsChannel,
) -> Result<Option<Grant>, String> {
    let mut turn = pin!(master.dispatch.place());
    let place = loop {
        tokio::select! {
            biased;
            () = channel.closed() => return Err("the minion hung up".into()),
            place = &mut turn => break place,
            // Or the minion would give up and sign again. One that has a master is better off there.
            () = sleep(KEEPALIVE), if !applicant.needs_fit_master => say(Wait::Queued, channel).await?,
        }
    };
    let grant = master.dispatch.invite(applicant, place).await?;
    if grant.is_some() {
        tracing::info!("{} logged in", applicant.id());
        master.counters.logins.add(1);
    }
    Ok(grant)
}

async fn say(wait: Wait, channel: &mut TlsChannel) -> Result<(), String> {
    let sent = WireError::within(KEEPALIVE, channel.send(&Reply::Wait(wait))).await;
    sent.map_err(|error| error.to_string())
}
