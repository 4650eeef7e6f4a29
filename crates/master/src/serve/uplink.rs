//! The tier above: answers what an upper master asks through the syndic beside this one.

mod roster;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, ensure};
use brine_jobflow::links::{LinkEnded, Outlet};
use brine_ledger::Action;
use brine_protocol::access::{Identity, Realm};
use brine_protocol::branch::{Down, MAX_QUESTIONS, Question, QuestionId, Up, UplinkKey};
use brine_protocol::operator::{MAX_MESSAGE_BYTES, Response};
use brine_protocol::parts::Assembly;
use brine_protocol::{Level, MinionKey, RequestId, VerifyingKey};
use brine_wire::{Channel, Receiving, WireError};
use tokio::net::UnixStream;
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinSet, spawn_blocking};

use self::roster::Upward;
use super::operator::{self, Operator};
use crate::branches::silence_limit;
use crate::cluster::root::Use;
use crate::cluster::{Cluster, ClusterView};
use crate::serve::Master;

const MAX_NAME_CHARS: usize = 256;

/// How many messages wait for the link, before their senders do.
const QUEUE: usize = 4;

/// What a syndic logs in with. The key is made on first use, and `pin` is recorded first.
pub(crate) async fn credentials(
    cluster: &Cluster,
    pin: Option<(VerifyingKey, bool)>,
) -> anyhow::Result<Response> {
    let propose = |action| cluster.propose(RequestId::random(), "brine-syndic", action);
    if cluster.read().uplink_key().is_none() {
        cluster.require_current(false).await?;
    }
    if cluster.read().uplink_key().is_none() {
        let key = spawn_blocking(|| MinionKey::generate(*MinionKey::BITS.start())).await??;
        let sealed = UplinkKey(key.to_pem()?).seal(&cluster.root.key(Use::Ledger));
        propose(Action::MakeUplinkKey {
            fingerprint: key.public().fingerprint(),
            sealed,
        })
        .await?;
    }
    if let Some((key, replace)) = pin {
        propose(Action::PinUplink { key, replace }).await?;
    }
    let ledger = cluster.read();
    let sealed = ledger
        .uplink_key()
        .context("the branch's key is not applied here yet")?;
    let key = cluster.root.open(Use::Ledger, |key| sealed.open(key))?;
    Ok(Response::Uplink {
        key,
        pin: ledger.uplink_pin(),
        pins: ledger.rotation().uplink_pins.clone().into(),
        succession: ledger.rotation().uplink_succession.clone().map(Box::new),
    })
}

/// The syndic then links anew, with the new ones.
async fn credentials_change(cluster: &Cluster) {
    let look = || {
        let ledger = cluster.read();
        (
            ledger.uplink_key().cloned(),
            ledger.rotation().uplink_pins.clone(),
        )
    };
    let (mut changes, before) = (cluster.ledger().watch(), look());
    while changes.changed().await.is_ok() && look() == before {}
}

struct Uplink {
    master: Arc<Master>,
    outlet: Arc<UpOutlet>,
    roster: Upward,
    manage_keys: bool,
}

/// The way up, and the upper cluster's level.
struct UpOutlet {
    outlet: Outlet<Up>,
    level: watch::Sender<Level>,
}

impl UpOutlet {
    fn level(&self) -> Level {
        *self.level.borrow()
    }

    async fn send(&self, message: Up) -> Result<(), LinkEnded> {
        self.outlet.send(message, self.level()).await
    }
}

/// Counts a link as live, until it is dropped.
struct Counted<'a>(&'a AtomicUsize);

impl<'a> Counted<'a> {
    fn new(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, Ordering::Relaxed);
        Self(count)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

pub(crate) async fn serve(
    master: Arc<Master>,
    mut channel: Channel<UnixStream>,
    manage_keys: bool,
) -> Result<(), WireError> {
    master.revisions.above.read_options_again();
    let shares_mine = master
        .revisions
        .above
        .options()
        .is_some_and(|syndic| syndic.shares_mine);
    brine_wire::unix::keep_queue_short(channel.stream())?;
    channel
        .send(&Up::Open {
            identity: master.cluster.identity(),
            master: master.cluster.name(),
            level: master.cluster.level(),
        })
        .await?;
    let (mut sending, receiving) = channel.split();
    let (outlet, mut queue) = Outlet::new(QUEUE);
    let level = watch::Sender::default();
    let outlet = Arc::new(UpOutlet { outlet, level });
    let (pulses, mut answered) = mpsc::channel(1);
    let uplink = Arc::new(Uplink {
        roster: Upward::new(
            master.cluster.clone(),
            master.feeds.clone(),
            outlet.clone(),
            shares_mine,
        ),
        master,
        outlet,
        manage_keys,
    });
    let write = async {
        loop {
            let message = tokio::select! {
                biased;
                pulse = answered.recv() => pulse,
                message = queue.next() => message,
            };
            sending.send(&message.ok_or(WireError::Closed)?).await?;
        }
    };
    let Err(ended): Result<Infallible, _> = tokio::select! {
        ended = write => ended,
        ended = uplink.read(receiving, pulses) => ended,
        never = uplink.roster.keep_current() => Ok(never),
        () = credentials_change(&uplink.master.cluster) => Err(WireError::Closed),
    };
    match &ended {
        WireError::Timeout(_) => {
            tracing::warn!("the tier above is silent; the syndic looks for another master")
        }
        WireError::Decode(cause) => tracing::error!(
            "cannot read a message of the tier above: {}",
            cause.to_string().escape_debug()
        ),
        _ => {}
    }
    Err(ended)
}

impl Uplink {
    /// Never waits for the other direction, so the two masters cannot block each other.
    async fn read(
        self: &Arc<Self>,
        mut receiving: Receiving<UnixStream>,
        pulses: mpsc::Sender<Up>,
    ) -> Result<Infallible, WireError> {
        let mut tasks = JoinSet::new();
        let mut open = HashMap::new();
        let (mut assembly, mut counted) = (Assembly::default(), None);
        loop {
            let message = receiving
                .receive_unless_stalled(silence_limit(&self.master.cluster.config))
                .await?;
            counted.get_or_insert_with(|| Counted::new(&self.master.uplinks));
            let Some(message) = assembly.take(message, MAX_MESSAGE_BYTES)? else {
                continue;
            };
            while let Some(ended) = tasks.try_join_next() {
                ended.into_iter().for_each(|id| drop(open.remove(&id)));
            }
            match message {
                Down::Pulse {
                    clock: echo, level, ..
                } => {
                    self.outlet
                        .level
                        .send_if_modified(|known| std::mem::replace(known, level) != level);
                    let has_quorum = self.master.cluster.has_quorum();
                    drop(pulses.try_send(Up::Pulse {
                        echo,
                        clock: self.master.cluster.clock.now(),
                        has_quorum,
                        level: self.master.cluster.level(),
                    }));
                }
                // Twice the limit, as a question that has just been answered may still count here.
                Down::Ask(id, _) if open.len() >= 2 * MAX_QUESTIONS || open.contains_key(&id) => {
                    return Err(WireError::Protocol);
                }
                Down::Ask(id, question) => {
                    drop(open.insert(id, tasks.spawn(self.clone().send_answers(id, question))))
                }
                Down::Cancel(id) => open.remove(&id).into_iter().for_each(|task| task.abort()),
                Down::Refused(_) => return Err(WireError::Closed),
                Down::Part(_) => return Err(WireError::Protocol),
            }
        }
    }

    async fn send_answers(self: Arc<Self>, id: QuestionId, question: Question) -> QuestionId {
        let who = match &question {
            Question::Follow(relayed) => &relayed.who,
            Question::Keys { who, .. } | Question::Lookup { who, .. } => who,
            Question::Tree => "",
        };
        let principal = self.master.access.principal(Identity::new(
            Realm::Above,
            who.chars().take(MAX_NAME_CHARS).collect(),
            Vec::new(),
        ));
        let uplink = self.clone();
        let mut answers = Operator::answer(principal, self.outlet.level(), async move |operator| {
            uplink.answer(&operator, question).await
        });
        while let Some(response) = answers.next().await
            && self.outlet.send(Up::Answer(id, response)).await.is_ok()
        {}
        id
    }

    async fn answer(&self, operator: &Operator, question: Question) -> anyhow::Result<()> {
        let master = &self.master;
        match question {
            Question::Follow(relayed) => {
                if relayed.call.may_read_revision() {
                    master.revisions.folders.look().await;
                }
                let (principal, responder) = (&*operator.principal, &operator.responder);
                Ok(master
                    .jobs
                    .follow_from_above(principal, relayed, responder)
                    .await?)
            }
            Question::Lookup { request, .. } => {
                ensure!(request.is_lookup(), "a branch answers only lookups");
                operator.principal.admit(&request)?;
                operator::lookups::answer(master, operator, *request).await
            }
            Question::Tree => operator::tree::answer(master, operator, true).await,
            Question::Keys {
                branch, request, ..
            } => {
                if branch.is_none() && !self.manage_keys {
                    tracing::warn!(
                        "refused {} access to the keys",
                        operator.name.escape_debug()
                    );
                }
                ensure!(
                    branch.is_some() || self.manage_keys,
                    "its keys are closed to the tiers above; `syndic_manage_keys: True` on its masters opens them"
                );
                // A master of 0.1.0 above would wait for more after a denial, so it is sent as a failure.
                (operator.principal.admit_to_keys(&request))
                    .map_err(|denial| anyhow::anyhow!("{denial}"))?;
                operator::keys::answer(master, operator, branch, request).await?;
                // The next job from above then has the change in its targets.
                self.roster.send_changes().await;
                Ok(())
            }
        }
    }
}
