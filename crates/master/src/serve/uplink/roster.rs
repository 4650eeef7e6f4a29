//! Tells the tier above who is here: the whole roster once, and then what changes.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use brine_jobflow::Feeds;
use brine_jobflow::feeds::{MAJORITY_LIMIT, Scope};
use brine_protocol::branch::Up;
use brine_protocol::roster::Listing;
use brine_protocol::{CHUNK_BYTES, FleetPath};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use super::UpOutlet;
use crate::cluster::{Cluster, ClusterView};

const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// After a comparison it rests this many times as long as that took, which bounds its cost.
const REST_FACTOR: u32 = 4;

pub(super) struct Upward {
    cluster: Arc<Cluster>,
    feeds: Arc<Feeds>,
    outgoing: Arc<UpOutlet>,
    shares_mine: bool,
    /// `None` until the roster here is known to be current.
    told: Mutex<Option<Told>>,
}

#[derive(Default)]
struct Told {
    listings: BTreeMap<FleetPath, Listing>,
    /// The paths of a page whose sending was cancelled.
    in_doubt: BTreeSet<FleetPath>,
    /// Whether the last message said that there was no more.
    is_whole: bool,
}

impl Upward {
    pub(super) fn new(
        cluster: Arc<Cluster>,
        feeds: Arc<Feeds>,
        outgoing: Arc<UpOutlet>,
        shares_mine: bool,
    ) -> Self {
        Self {
            cluster,
            feeds,
            outgoing,
            shares_mine,
            told: Mutex::default(),
        }
    }

    pub(super) async fn keep_current(&self) -> Infallible {
        // Nothing is sent before the roster here is current. An old one would make the tier above
        // forget minions.
        while !self.cluster.confirm_current().await
            || !self
                .feeds
                .catch_up(Scope::Roster, MAJORITY_LIMIT)
                .await
                .unwrap_or(false)
        {
            sleep(RETRY_PAUSE).await;
        }
        *self.told.lock().await = Some(Told::default());
        let mut levels = self.outgoing.level.subscribe();
        let (mut keys, mut notes) = (self.cluster.ledger().watch(), self.feeds.roster().watch());
        loop {
            let started = Instant::now();
            self.send_changes().await;
            sleep((started.elapsed() * REST_FACTOR).min(Duration::from_secs(1))).await;
            tokio::select! {
                _ = keys.changed() => {}
                _ = notes.changed() => {}
                _ = levels.changed() => {}
            }
        }
    }

    /// Loses nothing when cancelled: a page that may not have arrived is sent again.
    pub(super) async fn send_changes(&self) {
        let Some(told) = &mut *self.told.lock().await else {
            return;
        };
        let mut now: BTreeMap<_, _> = self.feeds.whole_roster().listings.into_iter().collect();
        let knows_notes = !self.outgoing.level().is_one();
        for listing in now.values_mut() {
            if let Listing::Minion { notes, .. } = listing {
                notes.mine.take_if(|_| !(knows_notes && self.shares_mine));
                notes.last_run.take_if(|_| !knows_notes);
            }
        }
        let gone = told
            .listings
            .keys()
            .chain(&told.in_doubt)
            .filter(|path| !now.contains_key(*path))
            .map(|path| (path.clone(), None));
        let mut changes: Vec<_> = gone.collect();
        changes.extend(
            now.into_iter()
                .filter(|(path, listing)| {
                    told.listings.get(path) != Some(listing) || told.in_doubt.contains(path)
                })
                .map(|(path, listing)| (path, Some(listing))),
        );

        let mut rest = changes.into_iter().peekable();
        while rest.peek().is_some() || !told.is_whole {
            let (mut changes, mut bytes) = (Vec::new(), 0);
            while bytes < CHUNK_BYTES
                && let Some((path, listing)) = rest.next()
            {
                bytes += path.as_str().len() + listing.as_ref().map_or(0, Listing::size);
                told.in_doubt.insert(path.clone());
                changes.push((path, listing));
            }
            let is_last = rest.peek().is_none();
            told.is_whole = false;
            let page = Up::Roster {
                changes: changes.clone(),
                is_last,
            };
            if self.outgoing.send(page).await.is_err() {
                return;
            }
            told.is_whole = is_last;
            for (path, listing) in changes {
                told.in_doubt.remove(&path);
                match listing {
                    Some(listing) => told.listings.insert(path, listing),
                    None => told.listings.remove(&path),
                };
            }
        }
    }
}
