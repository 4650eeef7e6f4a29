//! Carries the courier's effects to the bus and the job history, and restarts a bus that dies.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use brine_bus::{Bus, BusError, Event};
use brine_jobs::{Body, Cursors, Fact};
use brine_os::log::{Chain, Repeats};
use brine_protocol::login::Grant;
use brine_protocol::roster::Listing;
use brine_protocol::session::{Broadcast, Session, subject};
use brine_protocol::{JobId, Secret, SessionId, SigningKey};
use futures_util::future::OptionFuture;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use super::arrivals::Arrivals;
use super::courier::{Courier, Effect, Finding, Followup, Surroundings};
use super::{Inbox, Input, Invitee};
use crate::master::Master;
use crate::pace::Pace;

/// How often resends and timeouts are looked at.
const TICK: Duration = Duration::from_millis(250);

/// How many waiting bus messages are read before anything else has a turn.
const BURST: usize = 256;

const RESTART_PAUSE: Duration = Duration::from_millis(500);

/// How long other masters get to say that they have a job which a minion speaks of.
const SEARCH_LIMIT: Duration = Duration::from_secs(5);

pub(crate) async fn run(
    master: Arc<Master>,
    Inbox(inbox): Inbox,
    mut bus: Bus,
    settings: brine_bus::Settings,
) -> anyhow::Result<Infallible> {
    let now = master.clock.now();
    let mut courier = Courier::new(
        master.root.aes_key(&master.keys.read()),
        master.config.heartbeat_interval,
    );
    for (job, published_at) in master
        .feeds
        .with_history(move |history| history.startable_jobs(now))
        .await?
    {
        courier.learn(job, published_at, now);
    }
    let mut driver = Driver {
        master,
        inbox,
        courier,
        signer: SigningKey::from_seed(&Secret::random()),
        writing: JoinSet::new(),
        pace: Pace::default(),
        unstored: VecDeque::new(),
        searches: JoinSet::new(),
        arrivals: Arrivals::default(),
    };
    loop {
        let failure = driver.serve(&mut bus).await?;
        tracing::error!("{}; starting it again", Chain(&failure));
        bus.stop().await;
        driver.courier.drop_sessions();
        driver.arrivals = Arrivals::default();
        driver.master.dispatch.attached.store(0, Ordering::Relaxed);
        driver.master.counters.bus_restarts.add(1);
        driver
            .master
            .dispatch
            .has_bus
            .store(false, Ordering::Relaxed);
        bus = driver.restart(&settings).await;
        driver
            .master
            .dispatch
            .has_bus
            .store(true, Ordering::Relaxed);
    }
}

struct Driver {
    master: Arc<Master>,
    inbox: mpsc::Receiver<Input>,
    courier: Courier,
    signer: SigningKey,
    /// At most one write. What comes in meanwhile makes the next batch.
    writing: JoinSet<anyhow::Result<(Cursors, Vec<Followup>)>>,
    /// Every master writes and copies each batch, which costs far more than a return in it does.
    pace: Pace,
    /// Written batches that wait for a majority, oldest first.
    unstored: VecDeque<(Cursors, Vec<Followup>)>,
    searches: JoinSet<anyhow::Result<(JobId, Finding)>>,
    arrivals: Arrivals,
}

impl Driver {
    /// Returns when the bus fails. An error is the job history's, and ends the master.
    async fn serve(&mut self, bus: &mut Bus) -> anyhow::Result<BusError> {
        let master = self.master.clone();
        let (mut ledger_changes, mut ticks) = (master.keys.watch(), interval(TICK));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut views = master.node.view();
        self.courier.set_masters(master.masters_to_announce());
        loop {
            let oldest = self.unstored.front().map(|(end, _)| end.clone());
            let oldest = oldest.as_ref().map(|end| master.stored_on_majority(end));
            tokio::select! {
                event = bus.next() => {
                    self.courier.set_fitness(master.is_fit());
                    let waiting = std::iter::from_fn(|| bus.waiting().map(Ok));
                    for event in [event].into_iter().chain(waiting).take(BURST) {
                        match event {
                            Ok(event) => self.hear(event),
                            Err(failure) => return Ok(failure),
                        }
                    }
                }
                Some(input) = self.inbox.recv() => self.take(input, Some(bus)),
                () = self.pace.due(), if self.writing.is_empty() && self.courier.has_batch() => {}
                Some(written) = self.writing.join_next() => self.written(written??),
                Some(()) = OptionFuture::from(oldest) => {
                    for followup in self.unstored.pop_front().into_iter().flat_map(|(_, all)| all) {
                        self.courier.follow_up(followup, master.clock.now());
                    }
                }
                Some(searched) = self.searches.join_next() => {
                    let (job, found) = searched??;
                    self.courier.searched(job, found, master.clock.now());
                }
                Ok(()) = ledger_changes.changed() => self.sync(bus, &master.keys.read()),
                Ok(()) = views.changed() => self.courier.set_masters(master.masters_to_announce()),
                _ = ticks.tick() => {
                    self.courier.set_fitness(master.is_fit());
                    self.arrivals.tick(master.clock.now());
                    self.courier.tick(master.clock.now());
                }
            }
            if let Err(failure) = self.act(bus).await {
                return Ok(failure);
            }
        }
    }

    /// Goes on taking input while the bus is down, so that nothing else has to wait for it.
    async fn restart(&mut self, settings: &brine_bus::Settings) -> Bus {
        let mut start = std::pin::pin!(async {
            let mut repeats = Repeats::default();
            loop {
                match Bus::start(settings).await {
                    Ok(bus) => break bus,
                    Err(error) if repeats.is_new(&error.to_string()) => {
                        tracing::error!("{}; trying again", Chain(&error))
                    }
                    Err(_) => {}
                }
                sleep(RESTART_PAUSE).await;
            }
        });
        loop {
            tokio::select! {
                bus = &mut start => return bus,
                Some(input) = self.inbox.recv() => self.take(input, None),
            }
        }
    }

    fn hear(&mut self, event: Event) {
        match event {
            Event::Disconnected(session) => self.courier.disconnected(session),
            Event::Message(session, sealed) => {
                let now = self.master.clock.now();
                self.arrivals.heard(session, now);
                let surroundings = Surroundings {
                    roster: &self.master.roster.read(),
                    revision: self.master.roster.revision(),
                };
                self.courier.receive(session, &sealed, &surroundings, now);
            }
        }
    }

    fn take(&mut self, input: Input, bus: Option<&Bus>) {
        match (input, bus) {
            (Input::Job(job, published_at), _) => {
                self.courier
                    .learn(job, published_at, self.master.clock.now())
            }
            (Input::Courier(work), _) => work(&mut self.courier),
            (Input::Invite(invitee, place, reply), Some(bus)) => {
                let grant = self.invite(bus, invitee);
                if let Some(grant) = &grant {
                    self.arrivals
                        .expect(grant.session, place, self.master.clock.now());
                }
                drop(reply.send(grant));
            }
            (Input::Invite(..), None) => {}
        }
    }

    fn sync(&mut self, bus: &Bus, ledger: &brine_ledger::Ledger) {
        let aes_key = || self.master.root.aes_key(ledger);
        for minion in self
            .courier
            .follow_ledger(ledger, aes_key, self.master.clock.now())
        {
            bus.access().revoke(&minion);
        }
    }

    /// The key is checked and the AES key read under one lock, so a delete and its rotation come
    /// both before this or both after.
    fn invite(
        &mut self,
        bus: &Bus,
        Invitee {
            minion,
            key,
            instance,
        }: Invitee,
    ) -> Option<Grant> {
        let master = self.master.clone();
        let ledger = master.keys.read();
        self.sync(bus, &ledger);
        let brine_ledger::Standing::Accepted { since } = ledger.standing(&minion, key) else {
            return None;
        };
        drop(ledger);

        let (session, session_key) = (SessionId::random(), Secret::random());
        let bus = bus.access().grant(
            &minion,
            session,
            master.contact.address.with_port(master.config.publish_port),
        );
        let (aes_key, masters) = self.courier.invite(
            minion,
            since,
            instance,
            Session::new(session, session_key.clone()),
            master.clock.now(),
        );
        Some(Grant {
            session,
            session_key,
            aes_key,
            broadcast_signer: self.signer.public(),
            bus,
            masters,
            heartbeat: master.config.heartbeat_interval,
            level: brine_protocol::Level::HIGHEST,
        })
    }

    fn written(&mut self, (end, followups): (Cursors, Vec<Followup>)) {
        let (later, now): (Vec<_>, _) = followups
            .into_iter()
            .partition(|followup| followup.needs_majority);
        for followup in now {
            self.courier.follow_up(followup, self.master.clock.now());
        }
        if !later.is_empty() {
            self.unstored.push_back((end, later));
        }
    }

    async fn act(&mut self, bus: &mut Bus) -> Result<(), BusError> {
        let dispatch = &self.master.dispatch;
        dispatch
            .attached
            .store(self.courier.attached(), Ordering::Relaxed);
        dispatch
            .startable_jobs
            .store(self.courier.startable_jobs(), Ordering::Relaxed);
        let now = Instant::now();
        if self.writing.is_empty()
            && (self.pace.is_due(now) || self.courier.has_large_batch())
            && let Some(batch) = self.courier.take_batch()
        {
            self.pace.took_turn(self.courier.attached(), now);
            let master = self.master.clone();
            self.writing.spawn(async move {
                let notes = batch
                    .grains
                    .into_iter()
                    .filter_map(|(minion, (since, grains))| {
                        master.revision(
                            &minion,
                            Some(&Listing::Minion {
                                since,
                                grains: Some(grains),
                            }),
                            since,
                        )
                    });
                for (_, fact) in &batch.facts {
                    if let Fact::Heard(returns) = fact {
                        master.counters.returns.add(returns.len() as u64);
                    }
                }
                let facts = batch
                    .facts
                    .into_iter()
                    .map(|(job, fact)| Body::Fact(job, fact));
                let bodies = notes.chain(facts).collect();
                Ok((master.append(bodies, batch.durable).await?, batch.followups))
            });
        }
        self.courier.admit_bulk(self.master.clock.now());
        while let Some(effect) = self.courier.next_effect() {
            match effect {
                Effect::Send(session, message) => {
                    bus.publish(subject::down(session.id()), session.seal_down(&message))
                        .await?
                }
                Effect::Broadcast(announcement, aes_key) => {
                    let broadcast = Broadcast::new(&announcement, &aes_key, &self.signer);
                    bus.publish(subject::BROADCAST.into(), broadcast.encode())
                        .await?;
                }
                Effect::Search(job) => drop(self.searches.spawn(search(self.master.clone(), job))),
            }
        }
        Ok(())
    }
}

async fn search(master: Arc<Master>, job: JobId) -> anyhow::Result<(JobId, Finding)> {
    let look = || master.feeds.job(job);
    let mut found = look().await?;
    let mut otherwise = Finding::NoMajority;
    if found.is_none() {
        if master.catch_up(SEARCH_LIMIT).await? {
            otherwise = Finding::Expired;
        }
        found = look().await?;
    }
    Ok((
        job,
        found.map_or(otherwise, |(job, published_at)| {
            Finding::Job(job, published_at)
        }),
    ))
}
