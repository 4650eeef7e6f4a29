//! Files that `brine-cp` leaves with the masters for an hour, so that minions can fetch them.
//!
//! A parcel has the form of a revision whose files are the parts of one file. The ledger does not
//! name it. Its own name cannot be guessed, and only the minions that are sent its job learn it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::ensure;
use brine_content::Snapshot;
use brine_protocol::revision::{Digest, PARCEL_PART_BYTES, RevisionId};
use brine_protocol::{Failure, FailureKind, Level};
use parking_lot::Mutex;
use tokio::task::block_in_place;
use tokio::time::Instant;

use super::Holdings;
use super::holdings::GRACE;
use crate::cluster::ClusterView;

/// What one user but root may leave at one master in an hour.
const MAX_BYTES_OF_USER: usize = 4 << 30;

/// What a part or a listing takes at the least.
const MIN_BYTES: usize = 1 << 20;

/// The parts that were left lately, each with who left it, its size and when.
#[derive(Default)]
pub(super) struct Parts(Mutex<HashMap<Digest, (String, usize, Instant)>>);

impl Parts {
    pub(super) fn recent(&self) -> HashSet<Digest> {
        let mut all = self.0.lock();
        all.retain(|_, (.., when)| when.elapsed() < GRACE);
        all.keys().copied().collect()
    }

    /// `user` is `None` for root.
    fn note(&self, user: Option<&str>, blob: Digest, bytes: usize) -> Result<(), Failure> {
        let mut all = self.0.lock();
        let own = all
            .values()
            .filter(|(who, _, when)| Some(&**who) == user && when.elapsed() < GRACE);
        if user.is_some()
            && own.map(|(_, bytes, _)| bytes).sum::<usize>() + bytes > MAX_BYTES_OF_USER
        {
            return Err(FailureKind::Limit.because(format!(
                "one user can leave {MAX_BYTES_OF_USER} bytes with a master in an hour"
            )));
        }
        all.insert(
            blob,
            (
                user.unwrap_or_default().to_owned(),
                bytes.max(MIN_BYTES),
                Instant::now(),
            ),
        );
        Ok(())
    }
}

impl Holdings {
    pub(crate) async fn leave_part(&self, user: Option<&str>, bytes: &[u8]) -> anyhow::Result<()> {
        Failure::unless_cluster_has(Level::TWO, self.cluster.level())?;
        ensure!(
            bytes.len() as u64 <= PARCEL_PART_BYTES,
            "a part takes at most {PARCEL_PART_BYTES} bytes"
        );
        let _adding = self.collecting.read().await;
        block_in_place(|| {
            self.parts.note(user, Digest::of(bytes), bytes.len())?;
            let mut intake = self.store.intake();
            Ok(intake.put(bytes).and_then(|()| intake.commit())?)
        })
    }

    /// Returns once a majority holds it.
    pub(crate) async fn make_parcel(
        self: &Arc<Self>,
        user: Option<&str>,
        parts: &[Digest],
    ) -> anyhow::Result<RevisionId> {
        // Any other blob may be pillar, or another user's.
        let is_left = |all: &HashMap<_, (String, _, _)>, part| {
            all.get(part)
                .is_some_and(|(who, ..)| user.is_none_or(|user| user == who))
        };
        let are_left = {
            let all = self.parts.0.lock();
            parts.iter().all(|part| is_left(&all, part))
        };
        ensure!(are_left, "a part of the file is not at this master");
        let parcel =
            block_in_place(|| Snapshot::of_parcel(self.cluster.identity(), parts, &self.store))?;
        self.parts.note(user, parcel.revision, 64 * parts.len())?;
        self.add(&parcel).await?;
        self.spread(parcel.revision).await?;
        Ok(parcel.revision)
    }
}
