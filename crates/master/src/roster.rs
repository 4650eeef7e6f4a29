//! The roster as this master holds it: the ledger's accepted keys, and the notes on them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use brine_jobs::Body;
use brine_jobs::Roster;
use brine_protocol::FleetPath;
use brine_protocol::roster::{BranchListing, Listing, RosterEntry};
use parking_lot::{RecursiveRwLock, RecursiveRwLockReadGuard};
use tokio::sync::watch;
use tokio::time::timeout_at;

use crate::master::Master;

/// How long after an accept a job waits for the newcomer's grains or roster.
const NEWCOMER_WAIT: Duration = Duration::from_secs(3);

/// How long a struck path is remembered. A master that was away for longer may bring it back,
/// until its branch is next heard from.
const KEEP_STRUCK: Duration = Duration::from_hours(7 * 24);

pub(crate) struct Notes {
    roster: RecursiveRwLock<Roster>,
    /// Counts up under the write lock.
    revision: AtomicU64,
    changes: watch::Sender<()>,
}

impl Notes {
    pub(crate) fn new(stored: Vec<RosterEntry>) -> Self {
        let notes = Self {
            roster: RecursiveRwLock::default(),
            revision: AtomicU64::new(0),
            changes: watch::Sender::default(),
        };
        notes.apply(stored);
        notes
    }

    /// May be nested, as [`crate::keys::Keys::read`] may.
    pub(crate) fn read(&self) -> RecursiveRwLockReadGuard<'_, Roster> {
        self.roster.read()
    }

    /// Of the roster that the caller is reading.
    pub(crate) fn revision(&self) -> u64 {
        self.revision.load(Ordering::Relaxed)
    }

    fn change(&self, change: impl FnOnce(&mut Roster)) {
        let mut roster = self.roster.write();
        self.revision.fetch_add(1, Ordering::Relaxed);
        change(&mut roster);
    }

    pub(crate) fn watch(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub(crate) fn apply(&self, notes: Vec<RosterEntry>) {
        if !notes.is_empty() {
            self.change(|roster| notes.into_iter().for_each(|note| roster.apply(note)));
            self.changes.send_replace(());
        }
    }
}

impl Master {
    /// Every minion and branch in every tier, and the ledger index that this is true of.
    pub(crate) fn whole_roster(&self) -> (Vec<(FleetPath, Listing)>, u64) {
        let ledger = self.keys.read();
        (self.roster.read().whole(ledger.accepted()), ledger.index())
    }

    /// As [`Master::whole_roster`], but gives those that were just accepted a moment to report.
    pub(crate) async fn settled_roster(
        &self,
        needs_grains: bool,
    ) -> (Vec<(FleetPath, Listing)>, u64) {
        let (mut changes, until) = (
            self.roster.watch(),
            self.keys.last_accept().map(|then| then + NEWCOMER_WAIT),
        );
        let is_gap = |(_, listing): &(FleetPath, Listing)| match listing {
            Listing::Minion { grains, .. } => needs_grains && grains.is_none(),
            Listing::Branch(branch) => *branch == BranchListing::Unheard,
        };
        loop {
            let whole = self.whole_roster();
            match until.filter(|until| until.elapsed().is_zero() && whole.0.iter().any(is_gap)) {
                Some(until) => drop(timeout_at(until, changes.changed()).await),
                None => return whole,
            }
        }
    }

    /// The note that makes `path` read as `listing`, unless it does already.
    pub(crate) fn revision(
        &self,
        path: &FleetPath,
        listing: Option<&Listing>,
        holder_since: u64,
    ) -> Option<Body> {
        self.roster
            .read()
            .revise(path, listing, holder_since, self.feeds.own_feed())
            .map(Body::Roster)
    }

    /// Drops the notes of keys that are gone. Every master comes to the same verdict by itself.
    pub(crate) async fn sweep_roster(self: &Arc<Self>) -> anyhow::Result<()> {
        let (master, long_ago) = (self.clone(), self.clock.now().minus(KEEP_STRUCK));
        let is_dead = move |note: &RosterEntry, published_at| {
            let (ledger, since) = (master.keys.read(), note.version.holder_since);
            (since <= ledger.index() && ledger.accepted_since(note.path.holder()) != Some(since))
                || (note.listing.is_none() && published_at < long_ago)
        };
        let dropped = self
            .feeds
            .with_history(move |history| history.drop_notes(is_dead))
            .await?;
        self.roster
            .change(|roster| dropped.iter().for_each(|note| roster.forget(note)));
        Ok(())
    }
}
