//! The roster as one master holds it: the ledger's accepted keys, and the history's entries on them.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use brine_jobs::{Body, Roster};
use brine_protocol::roster::{BranchListing, Listing, RosterEntry};
use brine_protocol::{FleetPath, Level, LogIndex};
use parking_lot::{RecursiveRwLock, RecursiveRwLockReadGuard};
use tokio::sync::watch;

use super::{FeedError, Feeds};

/// How long after an accept a job waits for the newcomer's grains or roster.
const NEWCOMER_WAIT: Duration = Duration::from_secs(3);

/// How long it is remembered that a path has left its branch. A master that was away for longer may
/// bring the path back, until that branch is next heard from.
const KEEP_STRUCK: Duration = Duration::from_hours(7 * 24);

pub struct SharedRoster {
    roster: RecursiveRwLock<Roster>,
    /// Counts up under the write lock.
    revision: AtomicU64,
    changes: watch::Sender<()>,
}

/// Every minion and branch in every tier, as of one state of the ledger.
pub struct WholeRoster {
    pub listings: Vec<(FleetPath, Listing)>,
    pub ledger_index: LogIndex,
    /// The cluster's level at `ledger_index`.
    pub level: Level,
}

impl SharedRoster {
    pub(super) fn new(stored: Vec<RosterEntry>) -> Self {
        let shared = Self {
            roster: RecursiveRwLock::default(),
            revision: AtomicU64::new(0),
            changes: watch::Sender::default(),
        };
        shared.apply(stored);
        shared
    }

    /// Reads may be nested, as those of [`crate::SharedLedger`] may.
    pub fn read(&self) -> RecursiveRwLockReadGuard<'_, Roster> {
        self.roster.read()
    }

    /// A number that differs whenever the roster does. Take it while a read is held.
    pub(crate) fn revision(&self) -> u64 {
        self.revision.load(Ordering::Relaxed)
    }

    pub fn watch(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    fn change(&self, change: impl FnOnce(&mut Roster)) {
        let mut roster = self.roster.write();
        self.revision.fetch_add(1, Ordering::Relaxed);
        change(&mut roster);
    }

    pub(super) fn apply(&self, entries: Vec<RosterEntry>) {
        if !entries.is_empty() {
            self.change(|roster| entries.into_iter().for_each(|entry| roster.apply(entry)));
            self.changes.send_replace(());
        }
    }
}

impl Feeds {
    pub fn roster(&self) -> &SharedRoster {
        &self.roster
    }

    pub fn whole_roster(&self) -> WholeRoster {
        self.roster_with(None)
    }

    /// With `ids`, it leaves out this cluster's other minions.
    fn roster_with(&self, ids: Option<&HashSet<&str>>) -> WholeRoster {
        let ledger = self.cluster.ledger().read();
        let is_wanted =
            |id: &FleetPath| id.is_branch() || ids.is_none_or(|ids| ids.contains(id.as_str()));
        WholeRoster {
            listings: self
                .roster
                .read()
                .whole(ledger.accepted().filter(|(id, _)| is_wanted(id))),
            ledger_index: ledger.index(),
            level: ledger.level(),
        }
    }

    /// As [`Feeds::roster_with`], but gives those that were just accepted a moment to report.
    pub(crate) async fn settled_roster(
        &self,
        needs_grains: bool,
        ids: Option<&HashSet<&str>>,
    ) -> WholeRoster {
        let mut changes = self.roster.watch();
        let until = self
            .cluster
            .ledger()
            .last_accept()
            .map(|then| then.plus(NEWCOMER_WAIT));
        let is_gap = |(_, listing): &(FleetPath, Listing)| match listing {
            Listing::Minion { grains, .. } => needs_grains && grains.is_none(),
            Listing::Branch(branch) => *branch == BranchListing::Unheard,
        };
        loop {
            let whole = self.roster_with(ids);
            let until = until
                .filter(|until| self.tasks.now() < *until && whole.listings.iter().any(is_gap));
            let Some(until) = until else {
                return whole;
            };
            tokio::select! {
                biased;
                () = self.tasks.sleep_until(until) => {}
                _ = changes.changed() => {}
            }
        }
    }

    /// The entry that makes `path` read as `listing`, unless it does already.
    pub fn revision(
        &self,
        path: &FleetPath,
        listing: Option<&Listing>,
        holder_since: LogIndex,
    ) -> Option<Body> {
        let writer = self.history.own_feed();
        let entry = self
            .roster
            .read()
            .revise(path, listing, holder_since, writer);
        entry.map(Body::Roster)
    }

    /// Drops the entries of keys that are gone. Every master does that by itself, and they agree.
    pub async fn sweep_roster(&self) -> Result<(), FeedError> {
        let cluster = Arc::clone(&self.cluster);
        let long_ago = self.tasks.now().minus(KEEP_STRUCK);
        let is_dead = move |entry: &RosterEntry, appended_at| {
            let ledger = cluster.ledger().read();
            let since = entry.version.holder_since;
            (since <= ledger.index() && ledger.accepted_since(entry.path.holder()) != Some(since))
                || (entry.listing.is_none() && appended_at < long_ago)
        };
        let dropped = self
            .with_history(move |history| history.drop_roster_entries(is_dead))
            .await?;
        self.roster
            .change(|roster| dropped.iter().for_each(|entry| roster.forget(entry)));
        Ok(())
    }
}
