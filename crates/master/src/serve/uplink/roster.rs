//! Tells the tier above who is here: the whole roster once, and then what changes.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use brine_jobflow::Feeds;
use brine_jobflow::feeds::MAJORITY_LIMIT;
use brine_protocol::branch::Up;
use brine_protocol::roster::Listing;
use brine_protocol::{CHUNK_BYTES, FleetPath};
use tokio::sync::{Mutex, mpsc};
use tokio::time::{Instant, sleep};

use crate::cluster::{Cluster, ClusterView};

const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// After a comparison it rests this many times as long as that took, which bounds its cost.
const REST_FACTOR: u32 = 4;

pub(super) struct Upward {
    cluster: Arc<Cluster>,
    feeds: Arc<Feeds>,
    outgoing: mpsc::Sender<Up>,
    /// `None` until the roster here is known to be current.
    told: Mutex<Option<Told>>,
}

#[derive(Default)]
struct Told {
    listings: BTreeMap<FleetPath, Listing>,
    /// Whether the last message said that there was no more.
    is_whole: bool,
}

impl Upward {
    pub(super) fn new(
        cluster: Arc<Cluster>,
        feeds: Arc<Feeds>,
        outgoing: mpsc::Sender<Up>,
    ) -> Self {
        Self {
            cluster,
            feeds,
            outgoing,
            told: Mutex::default(),
        }
    }

    pub(super) async fn keep_current(&self) -> Infallible {
        // Nothing is sent before the roster here is current. An old one would make the tier above
        // forget minions.
        while !self.cluster.confirm_current().await
            || !self.feeds.catch_up(MAJORITY_LIMIT).await.unwrap_or(false)
        {
            sleep(RETRY_PAUSE).await;
        }
        *self.told.lock().await = Some(Told::default());
        let (mut keys, mut notes) = (self.cluster.ledger().watch(), self.feeds.roster().watch());
        loop {
            let started = Instant::now();
            self.send_changes().await;
            sleep((started.elapsed() * REST_FACTOR).min(Duration::from_secs(1))).await;
            tokio::select! {
                _ = keys.changed() => {}
                _ = notes.changed() => {}
            }
        }
    }

    /// Loses nothing when cancelled: a change counts as told once it is in the queue.
    pub(super) async fn send_changes(&self) {
        let Some(told) = &mut *self.told.lock().await else {
            return;
        };
        let now: BTreeMap<_, _> = self.feeds.whole_roster().listings.into_iter().collect();
        let gone = told
            .listings
            .keys()
            .filter(|path| !now.contains_key(*path))
            .map(|path| (path.clone(), None));
        let mut changes: Vec<_> = gone.collect();
        changes.extend(
            now.into_iter()
                .filter(|(path, listing)| told.listings.get(path) != Some(listing))
                .map(|(path, listing)| (path, Some(listing))),
        );

        let mut rest = changes.into_iter().peekable();
        while rest.peek().is_some() || !told.is_whole {
            let Ok(permit) = self.outgoing.reserve().await else {
                return;
            };
            let (mut changes, mut bytes) = (Vec::new(), 0);
            while bytes < CHUNK_BYTES
                && let Some((path, listing)) = rest.next()
            {
                bytes += path.as_str().len() + listing.as_ref().map_or(0, Listing::size);
                match &listing {
                    Some(listing) => told.listings.insert(path.clone(), listing.clone()),
                    None => told.listings.remove(&path),
                };
                changes.push((path, listing));
            }
            told.is_whole = rest.peek().is_none();
            permit.send(Up::Roster {
                changes,
                is_last: told.is_whole,
            });
        }
    }
}
