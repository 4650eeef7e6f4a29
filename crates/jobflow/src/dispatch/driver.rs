//! Carries the dispatcher's decisions to the bus and the job history.

mod grants;

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use brine_delivery::master::{Batch, DispatchState, Effect, Finding, Followup, RosterView};
use brine_jobs::{Body, Cursors, Fact, Job};
use brine_protocol::roster::Listing;
use brine_protocol::session::Broadcast;
use brine_protocol::{JobId, Outcome, Secret, SigningKey, Timestamp};
use futures_util::StreamExt;
use futures_util::future::OptionFuture;
use futures_util::stream::FuturesUnordered;
use tokio::sync::mpsc;

use super::arrivals::Arrivals;
use super::{Bus, BusEvent, Dispatch, Inbox, Input};
use crate::feeds::{MAJORITY_LIMIT, Scope};
use crate::{FeedError, Feeds, Pace, Task};

/// How often resends and timeouts are looked at.
const TICK: Duration = Duration::from_millis(250);

/// How many waiting bus messages are read before anything else has a turn.
const BURST: usize = 256;

/// A batch that is in this master's history, up to these cursors, and what follows from it.
type Written = (Cursors, Vec<Next>);

struct Next {
    followup: Followup,
    /// For a job that is to be sent: where it stands in its feed, and its ttl.
    publication: Option<(Cursors, Duration)>,
}

pub struct Driver {
    feeds: Arc<Feeds>,
    dispatch: Arc<Dispatch>,
    inbox: mpsc::Receiver<Input>,
    state: DispatchState,
    heartbeat: Duration,
    signer: SigningKey,
    /// At most one write is under way. What comes in meanwhile makes the next batch.
    writing: Option<Task<Result<Written, FeedError>>>,
    /// Every master writes and copies each batch, which costs far more than a return in it does.
    pace: Pace,
    /// For a batch that holds only grains.
    grains_pace: Pace,
    /// Written batches that wait for a majority, oldest first. Those of the prompt lane stand apart
    /// from the rest, so that no job waits behind large returns to be sent.
    unstored: [VecDeque<Written>; 2],
    /// Sends that wait until a majority holds the job itself, or until it can no longer start.
    held_back: FuturesUnordered<Task<Option<Followup>>>,
    searches: FuturesUnordered<Task<Result<(JobId, Finding), FeedError>>>,
    arrivals: Arrivals,
}

impl Driver {
    /// Takes up the jobs in the history that may still start.
    pub async fn start(
        feeds: Arc<Feeds>,
        dispatch: Arc<Dispatch>,
        Inbox(inbox): Inbox,
        heartbeat: Duration,
    ) -> Result<Self, FeedError> {
        let now = feeds.tasks.now();
        let aes_key = feeds.cluster.aes_key(&feeds.cluster.ledger().read());
        let mut state = DispatchState::new(aes_key, heartbeat);
        for (job, published_at) in feeds
            .with_history(move |history| history.startable_jobs(now))
            .await?
        {
            learn(&mut state, &feeds, job, published_at);
        }
        Ok(Self {
            feeds,
            dispatch,
            inbox,
            state,
            heartbeat,
            signer: SigningKey::from_seed(&Secret::random()),
            writing: None,
            pace: Pace::default(),
            grains_pace: Pace::default(),
            unstored: Default::default(),
            held_back: FuturesUnordered::new(),
            searches: FuturesUnordered::new(),
            arrivals: Arrivals::default(),
        })
    }

    /// Returns when the bus fails, which ends every session. An error is the job history's, and
    /// ends the master.
    pub async fn serve<B: Bus>(&mut self, bus: &mut B) -> Result<B::Error, FeedError> {
        let failure = self.until_failure(bus).await?;
        self.state.drop_sessions();
        self.arrivals = Arrivals::default();
        self.dispatch.attached.store(0, Ordering::Relaxed);
        Ok(failure)
    }

    /// Goes on taking input until `restart` is done, so that nothing else has to wait for the bus.
    pub async fn without_bus<T>(&mut self, restart: impl Future<Output = T>) -> T {
        let mut restart = pin!(restart);
        loop {
            tokio::select! {
                biased;
                done = &mut restart => return done,
                Some(input) = self.inbox.recv() => self.take(input),
            }
        }
    }

    async fn until_failure<B: Bus>(&mut self, bus: &mut B) -> Result<B::Error, FeedError> {
        let feeds = self.feeds.clone();
        let (tasks, cluster) = (&feeds.tasks, &feeds.cluster);
        let mut ledger_changes = cluster.ledger().watch();
        let mut views = cluster.views();
        let mut tick = tasks.sleep(TICK);
        self.state.set_masters(cluster.masters_to_announce());
        loop {
            let oldest = self
                .unstored
                .each_ref()
                .map(|queue| queue.front().map(|(end, _)| end.clone()));
            let [prompt, bulk] = oldest.each_ref().map(|end| {
                OptionFuture::from(end.as_ref().map(|end| feeds.stored_on_majority(end)))
            });
            let has_batch = self.writing.is_none() && self.state.has_batch();
            let pace = self.pace_of_batch();
            // The rarest events come first, so that a busy bus starves none of them.
            tokio::select! {
                biased;
                Ok(()) = ledger_changes.changed() => self.follow_ledger(bus, &cluster.ledger().read()),
                Ok(()) = views.changed() => self.state.set_masters(cluster.masters_to_announce()),
                () = &mut tick => {
                    tick = tasks.sleep(TICK);
                    self.state.set_fitness(cluster.is_fit());
                    self.arrivals.tick(tasks.now());
                    self.state.tick(tasks.now());
                }
                Some(written) = OptionFuture::from(self.writing.as_mut()) => {
                    self.writing = None;
                    self.written(written??);
                }
                Some(()) = prompt => self.stored(0),
                Some(()) = bulk => self.stored(1),
                Some(followup) = self.held_back.next() => {
                    if let Some(followup) = followup? {
                        self.follow_up(followup);
                    }
                }
                Some(searched) = self.searches.next() => {
                    let (job, found) = searched??;
                    self.state.searched(job, found, tasks.now());
                }
                Some(input) = self.inbox.recv() => self.take_with(bus, input),
                event = bus.next() => match event {
                    Ok(event) => {
                        self.state.set_fitness(cluster.is_fit());
                        self.hear(event);
                    }
                    Err(failure) => return Ok(failure),
                },
                () = pace.due(tasks), if has_batch => {}
            }
            // Read after every event, so that a full inbox cannot starve the bus either.
            std::iter::from_fn(|| bus.waiting())
                .take(BURST)
                .for_each(|event| self.hear(event));
            if let Err(failure) = self.act(bus).await {
                return Ok(failure);
            }
        }
    }

    fn pace_of_batch(&self) -> Pace {
        if self.state.has_facts() {
            self.pace
        } else {
            self.grains_pace
        }
    }

    fn hear(&mut self, event: BusEvent) {
        match event {
            BusEvent::Disconnected(session) => self.state.disconnected(session),
            BusEvent::Mark(mark) => self.state.marked(mark, self.feeds.tasks.now()),
            BusEvent::Message(session, sealed) => {
                let now = self.feeds.tasks.now();
                self.arrivals.heard(session, now);
                self.check_standby(session);
                let roster = self.feeds.roster();
                let view = RosterView {
                    roster: &roster.read(),
                    revision: roster.revision(),
                };
                self.state.receive(session, &sealed, &view, now);
            }
        }
    }

    /// A request that needs the bus is dropped here, which tells its sender that there is none.
    fn take(&mut self, input: Input) {
        match input {
            Input::Job(job, published_at) => learn(&mut self.state, &self.feeds, job, published_at),
            Input::Cancel(job) => self.state.cancel(job, self.feeds.tasks.now()),
            Input::Work(work) => work(&mut self.state),
            Input::Invite { .. } | Input::Standbys(..) => {}
        }
    }

    fn take_with(&mut self, bus: &impl Bus, input: Input) {
        match input {
            Input::Invite {
                login,
                permit,
                reply,
            } => {
                let grant = self.invite(bus, login);
                if let Some(grant) = &grant {
                    self.arrivals
                        .expect(grant.session, permit, self.feeds.tasks.now());
                }
                let _ = reply.send(grant);
            }
            Input::Standbys(wishes, reply) => drop(reply.send(self.keep_standbys(bus, wishes))),
            other => self.take(other),
        }
    }

    /// The acknowledgements that a send has waited for may have told of a cancel.
    fn follow_up(&mut self, followup: Followup) {
        let now = self.feeds.tasks.now();
        if let Some(job) = followup.job_to_send() {
            self.state
                .cancel_if(job, |job| self.feeds.is_cancelled(job), now);
        }
        self.state.follow_up(followup, now);
    }

    fn written(&mut self, (end, followups): Written) {
        let (later, at_once): (Vec<_>, _) = followups
            .into_iter()
            .partition(|next| next.followup.needs_majority);
        for next in at_once {
            self.follow_up(next.followup);
        }
        let prompt_end = self.feeds.prompt_part(&end);
        let is_prompt = |next: &Next| next.followup.job_to_send().is_some() || prompt_end == end;
        let (prompt, bulk): (Vec<_>, _) = later.into_iter().partition(is_prompt);
        for (queue, written) in self
            .unstored
            .iter_mut()
            .zip([(prompt_end, prompt), (end, bulk)])
        {
            if !written.1.is_empty() {
                queue.push_back(written);
            }
        }
    }

    /// A majority holds the oldest batch of this queue.
    fn stored(&mut self, queue: usize) {
        let batch = self.unstored[queue].pop_front();
        for Next {
            followup,
            publication,
        } in batch.into_iter().flat_map(|(_, all)| all)
        {
            match publication {
                // The job is in another lane or another master's feed, so the batch may have overtaken
                // it. A master that finds a job on no majority has its returns dropped.
                Some((end, ttl)) if !self.feeds.is_on_majority(&end) => {
                    let feeds = self.feeds.clone();
                    self.held_back.push(self.feeds.tasks.spawn(async move {
                        let stored = feeds.tasks.timeout(ttl, feeds.stored_on_majority(&end));
                        stored.await.map(|()| followup)
                    }));
                }
                _ => self.follow_up(followup),
            }
        }
    }

    async fn act<B: Bus>(&mut self, bus: &mut B) -> Result<(), B::Error> {
        let (dispatch, tasks) = (&self.dispatch, &self.feeds.tasks);
        dispatch
            .attached
            .store(self.state.attached(), Ordering::Relaxed);
        dispatch
            .startable_jobs
            .store(self.state.startable_jobs(), Ordering::Relaxed);
        dispatch
            .standbys_used
            .store(self.state.standbys_used(), Ordering::Relaxed);
        let now = tasks.now();
        if self.writing.is_none()
            && (self.pace_of_batch().is_due(now) || self.state.has_large_batch())
            && let Some(batch) = self.state.take_batch()
        {
            self.pace.took_turn(self.state.attached(), now);
            self.grains_pace
                .took_turn_for_logins(self.state.accepted(), now);
            for (_, fact) in &batch.facts {
                if let Fact::Heard(returns) = fact {
                    dispatch
                        .returns
                        .fetch_add(returns.len() as u64, Ordering::Relaxed);
                    let failures = returns.iter().filter(|(_, outcome)| !matches!(outcome, Outcome::Returned(returned) if returned.retcode == 0));
                    dispatch
                        .failures
                        .fetch_add(failures.count() as u64, Ordering::Relaxed);
                }
            }
            self.writing = Some(tasks.spawn(write(self.feeds.clone(), batch)));
        }
        self.state.admit_bulk(now);
        while let Some(effect) = self.state.next_effect() {
            match effect {
                Effect::Send(session, message) => {
                    bus.publish(Some(session.id()), session.seal_down(&message))
                        .await?;
                }
                Effect::Broadcast(announcement, aes_key) => {
                    let broadcast = Broadcast::new(&announcement, &aes_key, &self.signer);
                    bus.publish(None, broadcast.encode()).await?;
                }
                Effect::Mark(mark) => bus.mark(mark).await?,
                Effect::Search(job) => self
                    .searches
                    .push(tasks.spawn(search(self.feeds.clone(), job))),
            }
        }
        Ok(())
    }
}

fn learn(state: &mut DispatchState, feeds: &Feeds, job: Arc<Job>, published_at: Timestamp) {
    match feeds.is_cancelled(&job) {
        true => state.learn_cancelled(job, published_at, feeds.tasks.now()),
        false => state.learn(job, published_at, feeds.tasks.now()),
    }
}

async fn write(feeds: Arc<Feeds>, batch: Batch) -> Result<Written, FeedError> {
    let listings = batch
        .grains
        .into_iter()
        .filter_map(|(minion, (since, grains))| {
            let notes = match feeds.roster().read().get(minion.as_str(), since) {
                Some(Listing::Minion { notes, .. }) => notes.clone(),
                _ => Default::default(),
            };
            let listing = Listing::Minion {
                since,
                grains: Some(grains),
                notes,
            };
            feeds.revision(&minion, Some(&listing), since)
        });
    let facts = batch
        .facts
        .into_iter()
        .map(|(job, fact)| Body::Fact(job, fact));
    let bodies = listings.chain(facts).collect();
    let end = feeds.append(bodies, batch.durable).await?;
    let mut all = Vec::new();
    for followup in batch.followups {
        let publication = match followup.job_to_send() {
            Some(job) => locate(&feeds, job).await?,
            None => None,
        };
        all.push(Next {
            followup,
            publication,
        });
    }
    Ok((end, all))
}

async fn locate(feeds: &Feeds, job: JobId) -> Result<Option<(Cursors, Duration)>, FeedError> {
    let entry = feeds.with_history(move |history| history.publication(job));
    Ok(entry.await?.and_then(|entry| match entry.body {
        Body::Fact(_, Fact::Published(job)) => Some(([(entry.feed, entry.number)].into(), job.ttl)),
        _ => None,
    }))
}

/// Looks for a job that a minion has named, here and then on a majority.
async fn search(feeds: Arc<Feeds>, job: JobId) -> Result<(JobId, Finding), FeedError> {
    let mut found = feeds.job(job).await?;
    let mut otherwise = Finding::NoMajority;
    if found.is_none() {
        if feeds.catch_up(Scope::Job(job), MAJORITY_LIMIT).await? {
            otherwise = Finding::Expired;
        }
        found = feeds.job(job).await?;
    }
    Ok((
        job,
        found.map_or(otherwise, |(job, at)| Finding::Job(job, at)),
    ))
}
