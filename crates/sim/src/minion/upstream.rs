//! Logs a minion in, and drives its real [`Exchange`] over the simulated bus.

use std::sync::Arc;
use std::time::Duration;

use brine_delivery::master::Login;
use brine_delivery::minion::{Event, Exchange, Outbox, Runner};
use brine_jobflow::Cluster;
use brine_protocol::login::{Grant, Instance};
use brine_protocol::standby::Wish;
use brine_protocol::{Level, LogIndex, NodeId};
use futures_util::future::OptionFuture;
use parking_lot::Mutex;

use super::host::SimulatedHost;
use super::{Minion, key_of};
use crate::master::{self, Frame, Running, Server};
use crate::trace::{self, Seen, note};
use crate::{checker, dice, executor};

const LOGIN_LIMIT: Duration = Duration::from_secs(3);
const STANDBY_PATIENCE: Duration = Duration::from_secs(2);
const FIRST_PAUSE: u64 = 100;
const LONGEST_PAUSE: u64 = 3_000;

pub(super) struct Upstream {
    pub(super) minion: Arc<Minion>,
    pub(super) instance: Instance,
    pub(super) outbox: Arc<Outbox>,
    pub(super) runner: Arc<Mutex<Runner<SimulatedHost>>>,
}

struct Welcome {
    at: NodeId,
    grant: Grant,
    bus: Arc<Server>,
    /// The index at which that master knows the key to be accepted.
    since: Option<LogIndex>,
    is_standby: bool,
}

impl Upstream {
    pub(super) async fn run(self) {
        let (mut pause, Minion { tier, machine, .. }) = (FIRST_PAUSE, &*self.minion);
        loop {
            let found = tier.search(machine).await;
            let at = found.unwrap_or_else(|| tier.any_id());
            let mut next = self.log_in(at, false).await;
            while let Some(welcome) = next {
                pause = FIRST_PAUSE;
                next = self.serve(welcome).await;
            }
            executor::sleep(dice::millis(pause / 4..=pause)).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    async fn log_in(&self, at: NodeId, needs_fit_master: bool) -> Option<Welcome> {
        let (minion, instance) = (self.minion.clone(), self.instance);
        let answer = move |master: Arc<Running>| async move {
            if needs_fit_master && !master.node.is_fit() {
                return None;
            }
            let login = Login {
                minion: minion.id.clone(),
                key: key_of(&minion.id).fingerprint(),
                instance,
                level: minion.level(),
            };
            let permit = master.dispatch.permit().await;
            let invitation = master.dispatch.invite(login, permit);
            let mut grant = invitation.await.ok()??;
            // The minion's code is the newest, and must behave as its level does.
            grant.level = grant.level.min(minion.level());
            checker::granted(&master.node, &minion.path, &grant);
            let bus = master.bus.lock().clone()?;
            let since = master
                .node
                .ledger()
                .read()
                .accepted_since(minion.id.as_str());
            Some(Welcome {
                at,
                grant,
                bus,
                since,
                is_standby: false,
            })
        };
        master::call(
            &self.minion.machine,
            &self.minion.tier,
            at,
            LOGIN_LIMIT,
            answer,
        )
        .await
    }

    /// Here the minion asks for it itself. It is never renewed, so it is often stale when it is used.
    async fn get_standby(&self, beside: NodeId, since: LogIndex) -> Option<Welcome> {
        let (Minion { tier, machine, .. }, minion) = (&*self.minion, self.minion.clone());
        let at = Some(tier.any_id()).filter(|at| *at != beside && !minion.level().is_one())?;
        let wish = Wish {
            minion: minion.id.clone(),
            since,
            key: key_of(&minion.id).fingerprint(),
            instance: self.instance,
            level: minion.level(),
        };
        let answer = move |master: Arc<Running>| async move {
            let grant = master
                .dispatch
                .keep_standbys(vec![wish])
                .await
                .ok()?
                .grants
                .pop()??;
            checker::stood_by(&master.node, &minion.path, since, &grant);
            let bus = master.bus.lock().clone()?;
            Some(Welcome {
                at,
                grant,
                bus,
                since: Some(since),
                is_standby: true,
            })
        };
        master::call(machine, tier, at, LOGIN_LIMIT, answer).await
    }

    async fn find_fit_master(&self, instead_of: NodeId) -> Welcome {
        loop {
            executor::sleep(self.minion.tier.heartbeat).await;
            if let Some(other) = self.minion.tier.search(&self.minion.machine).await
                && other != instead_of
                && let Some(welcome) = self.log_in(other, true).await
            {
                trace::count(Seen::MinionMoved);
                return welcome;
            }
        }
    }

    /// Returns when the session ends, with the next one if the minion is moving to a fit master or has a standby.
    async fn serve(
        &self,
        Welcome {
            at,
            grant,
            bus,
            since,
            is_standby,
        }: Welcome,
    ) -> Option<Welcome> {
        let Minion {
            path,
            machine,
            tier,
            ..
        } = &*self.minion;
        let (up, mut frames) = bus.connect(grant.session, machine)?;
        note!("{path} logs in at {}", tier.master(at).machine.name);
        let mut exchange = Exchange::new(&grant, &self.outbox, machine.uptime());
        if is_standby {
            trace::count(Seen::StandbyUsed);
            exchange.expect_pulse_by(machine.uptime() + STANDBY_PATIENCE);
        }
        let (mut search, mut standby) = (None, None);
        let mut asking = since.map(|since| Box::pin(self.get_standby(at, since)));
        loop {
            for message in exchange.take_due(&self.outbox, machine.uptime()).ok()? {
                up.send_unreliably(exchange.seal(&message));
            }
            search = exchange
                .is_unfit()
                .then(|| search.unwrap_or_else(|| Box::pin(self.find_fit_master(at))));
            let events = tokio::select! {
                biased;
                frame = frames.recv() => match frame {
                    None => return standby.filter(|_| machine.uptime() < exchange.silent_at()),
                    Some(Frame::Direct(sealed)) => exchange.read_direct(&sealed, &self.outbox, machine.uptime()).ok()?,
                    Some(Frame::Broadcast(bytes)) => Vec::from_iter(exchange.read_broadcast(&bytes, machine.uptime())),
                },
                Some(other) = OptionFuture::from(search.as_mut()) => return Some(other),
                Some(given) = OptionFuture::from(asking.as_mut()) => {
                    (asking, standby) = (None, given);
                    Vec::new()
                }
                () = self.outbox.filled() => Vec::new(),
                () = machine.sleep_until(exchange.wake_at()) => Vec::new(),
            };
            events
                .into_iter()
                .for_each(|event| self.handle(event, &grant));
        }
    }

    fn handle(&self, mut event: Event, grant: &Grant) {
        match &mut event {
            Event::Job(assignment) => {
                checker::received(assignment.job, grant.session, self.minion.level());
                // A minion of level 1 does not know the mark, and goes by its own list.
                if self.minion.level() == Level::ONE {
                    assignment.is_read_only = assignment.call.is_read_only();
                }
            }
            Event::Stored(job) => checker::released(*job, &self.minion),
        }
        self.runner.lock().handle(event);
    }
}
