//! The live stream of `state.event`. It is made of what every master learns anyway: the ledger's
//! records and the job history's facts.

mod shape;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use brine_jobflow::feeds::{MAJORITY_LIMIT, Scope, Subscriber};
use brine_jobflow::jobs::Responder;
use brine_jobflow::{FeedError, Feeds};
use brine_jobs::{Fact, Job};
use brine_ledger::Record;
use brine_protocol::operator::Response;
use brine_protocol::{Failure, FailureKind, FleetPath, JobId, Outcome, Return, Timestamp};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::cluster::clock::SteadyClock;

/// For the master's owner, for all other users together, and for each of those.
const MAX_LISTENERS: usize = 64;
const MAX_LISTENERS_OF_ONE: usize = 16;

/// What may wait for one listener. Past it, events are dropped and counted.
const MAX_BACKLOG_BYTES: usize = 32 << 20;

/// Roughly what an event takes, without its result.
const EVENT_BYTES: usize = 256;

/// A repeat is known as one for at least this many events.
const REMEMBERED: usize = 200_000;

const EVENTS_PER_MESSAGE: usize = 64;

enum News {
    Keys(Record),
    /// That a job exists, and any returns.
    Job(JobId, Vec<(FleetPath, Return)>),
}

struct Listener {
    /// `None` for the owner.
    guest: Option<String>,
    queue: mpsc::UnboundedSender<(Arc<News>, OwnedSemaphorePermit)>,
    room: Arc<Semaphore>,
    missed: Arc<AtomicUsize>,
}

struct Subscription {
    queue: mpsc::UnboundedReceiver<(Arc<News>, OwnedSemaphorePermit)>,
    missed: Arc<AtomicUsize>,
}

#[derive(Default)]
pub(crate) struct Events(Mutex<Vec<Listener>>);

impl Subscriber for Events {
    fn stored(&self, job: JobId, fact: &Fact, _: Timestamp) {
        self.offer(|| match fact {
            Fact::Published(_) => Some((News::Job(job, Vec::new()), 1, 0)),
            Fact::Heard(heard) => {
                let returns = heard.iter().filter_map(|(minion, outcome)| {
                    Some((minion.clone(), shape::inline(outcome)?))
                });
                let sizes = heard
                    .iter()
                    .map(|(_, outcome)| Outcome::size(outcome).min(shape::MAX_INLINE_BYTES));
                let returns: Vec<_> = returns.collect();
                let count = returns.len();
                (count > 0).then(|| (News::Job(job, returns), count, sizes.sum()))
            }
            Fact::Sent(_) | Fact::Chunk(..) | Fact::Settled(_) | Fact::Outdated(_) => None,
        });
    }
}

impl Events {
    pub(crate) fn record(&self, record: &Record) {
        self.offer(|| Some((News::Keys(record.clone()), record.events.len(), 0)));
    }

    /// Never waits. `make` gives the news, its number of events and the bytes of its results, and
    /// is called only if someone listens.
    fn offer(&self, make: impl FnOnce() -> Option<(News, usize, usize)>) {
        let mut listeners = self.0.lock();
        listeners.retain(|listener| !listener.queue.is_closed());
        if listeners.is_empty() {
            return;
        }
        let Some((news, count, bytes)) = make() else {
            return;
        };
        let news = Arc::new(news);
        let cost = (count.max(1) * EVENT_BYTES + bytes).min(MAX_BACKLOG_BYTES);
        for listener in listeners.iter() {
            match listener.room.clone().try_acquire_many_owned(cost as u32) {
                Ok(room) => drop(listener.queue.send((news.clone(), room))),
                Err(_) => drop(listener.missed.fetch_add(count, Ordering::Relaxed)),
            }
        }
    }

    fn subscribe(&self, guest: Option<String>) -> Result<Subscription, Failure> {
        let mut listeners = self.0.lock();
        listeners.retain(|listener| !listener.queue.is_closed());
        let alike = listeners
            .iter()
            .filter(|other| other.guest.is_some() == guest.is_some());
        let own = alike.clone().filter(|other| other.guest == guest);
        if guest.is_some() && own.count() >= MAX_LISTENERS_OF_ONE {
            return Err(FailureKind::Limit.because(format!(
                "{MAX_LISTENERS_OF_ONE} commands of this user listen for events at this master, which is the limit"
            )));
        }
        if alike.count() >= MAX_LISTENERS {
            return Err(FailureKind::Limit.because(format!(
                "{MAX_LISTENERS} commands listen for events at this master, which is the limit"
            )));
        }
        let (sender, queue) = mpsc::unbounded_channel();
        let missed = Arc::<AtomicUsize>::default();
        listeners.push(Listener {
            guest,
            queue: sender,
            room: Arc::new(Semaphore::new(MAX_BACKLOG_BYTES)),
            missed: missed.clone(),
        });
        Ok(Subscription { queue, missed })
    }
}

/// The jobs and returns that were shown lately, in two generations.
#[derive(Default)]
struct Seen([HashSet<(JobId, Option<FleetPath>)>; 2]);

impl Seen {
    fn is_new(&mut self, job: JobId, minion: Option<&FleetPath>) -> bool {
        let ([young, old], event) = (&mut self.0, (job, minion.cloned()));
        if young.len() >= REMEMBERED {
            *old = std::mem::take(young);
        }
        let was_old = old.contains(&event);
        young.insert(event) && !was_old
    }
}

/// Ends only when the operator hangs up. `guest` is their name, unless they are the master's owner.
pub(crate) async fn stream(
    events: &Events,
    feeds: &Arc<Feeds>,
    clock: SteadyClock,
    guest: Option<String>,
    responder: &Responder,
) -> anyhow::Result<()> {
    let since = clock.now();
    let mut seen = Seen::default();
    let Subscription { mut queue, missed } = events.subscribe(guest)?;
    responder.tell(Response::Events(Vec::new())).await?;
    while let Some((news, _room)) = queue.recv().await {
        match &*news {
            News::Keys(record) => {
                let events: Vec<_> = shape::of_keys(record).collect();
                for page in events.chunks(EVENTS_PER_MESSAGE) {
                    responder.tell(Response::Events(page.to_vec())).await?;
                }
            }
            News::Job(id, returns) => match find(feeds, *id).await? {
                Some((job, published_at)) => {
                    let shape = shape::OfJob::new(&job);
                    // Returns can overtake their job, on the way through another master.
                    if (returns.is_empty() || published_at >= since) && seen.is_new(*id, None) {
                        responder
                            .tell(Response::Events(vec![shape.published()]))
                            .await?;
                    }
                    for page in returns.chunks(EVENTS_PER_MESSAGE) {
                        let fresh = page.iter().filter(|(minion, _)| {
                            job.since(minion).is_some() && seen.is_new(*id, Some(minion))
                        });
                        let events = fresh
                            .map(|(minion, returned)| shape.returned(minion, returned))
                            .collect();
                        responder.tell(Response::Events(events)).await?;
                    }
                }
                None => drop(missed.fetch_add(returns.len(), Ordering::Relaxed)),
            },
        }
        if let count @ 1.. = missed.swap(0, Ordering::Relaxed) {
            responder
                .tell(Response::Notice(format!(
                    "This listener has lagged, and misses {count} events."
                )))
                .await?;
        }
    }
    Ok(())
}

async fn find(feeds: &Arc<Feeds>, id: JobId) -> Result<Option<(Arc<Job>, Timestamp)>, FeedError> {
    if let Some(found) = feeds.job(id).await? {
        return Ok(Some(found));
    }
    feeds.catch_up(Scope::Job(id), MAJORITY_LIMIT).await?;
    feeds.job(id).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listener_that_does_not_read_has_a_bounded_backlog_and_a_count_of_the_rest() {
        let events = Events::default();
        events.offer(|| unreachable!("nobody listens"));
        let mut slow = events.subscribe(None).unwrap();
        let offer = || {
            events.offer(|| {
                Some((
                    News::Job(JobId::random(), Vec::new()),
                    1,
                    (1 << 20) - EVENT_BYTES,
                ))
            })
        };
        (0..100).for_each(|_| offer());
        assert_eq!(
            (slow.queue.len(), slow.missed.load(Ordering::Relaxed)),
            (32, 68)
        );
        drop(slow.queue.try_recv());
        offer();
        assert_eq!(
            (slow.queue.len(), slow.missed.load(Ordering::Relaxed)),
            (32, 68)
        );
        drop(slow);
        events.offer(|| unreachable!("nobody listens"));
    }

    #[test]
    fn no_listener_crowds_out_another_user_or_the_owner() {
        let (events, mut held) = (Events::default(), Vec::new());
        let mut take_all = |guest: Option<&str>| {
            let before = held.len();
            held.extend(std::iter::from_fn(|| {
                events.subscribe(guest.map(str::to_owned)).ok()
            }));
            held.len() - before
        };
        let guests = ["a", "b", "c", "d", "e"].map(|name| take_all(Some(name)));
        assert_eq!((guests, take_all(None)), ([16, 16, 16, 16, 0], 64));
    }

    #[test]
    fn a_repeat_is_known_across_generations() {
        let (mut seen, job) = (Seen::default(), JobId::random());
        assert!(seen.is_new(job, None) && !seen.is_new(job, None));
        assert!((0..REMEMBERED).all(|_| seen.is_new(JobId::random(), None)));
        assert!(!seen.is_new(job, None));
    }
}
