//! The cluster's long-lived secret in all its generations, as a master stores it and gives it to one that joins.

use std::path::{Path, PathBuf};

use anyhow::Context;
use brine_ledger::root::Step;
use brine_os::files::{self, Readers};
use brine_protocol::root::{Generations, Stand};
use brine_protocol::{
    Level, Leveled, LogIndex, Secret, SigningKey, Timestamp, VerifyingKey, codec,
};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RootKey {
    secret: Secret,
    /// When the cluster was last restored or recovered, in microseconds, or 0. Masters of two
    /// incarnations cannot talk to each other.
    incarnation: i64,
    #[serde(default, skip_serializing_if = "Generations::is_empty")]
    pub(crate) generations: Generations,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_withheld: bool,
}

impl Leveled for RootKey {
    fn level(&self) -> Level {
        if self.generations.is_empty() && !self.is_withheld {
            Level::ONE
        } else {
            Level::TWO
        }
    }
}

impl RootKey {
    pub(crate) fn new(secret: Secret) -> Self {
        Self {
            secret,
            incarnation: 0,
            generations: Generations::default(),
            is_withheld: false,
        }
    }

    pub(crate) fn next_incarnation(self) -> Self {
        Self {
            incarnation: Timestamp::now()
                .micros()
                .max(self.incarnation.saturating_add(1)),
            ..self
        }
    }

    /// Whether this is a later incarnation of `other`'s cluster.
    pub(crate) fn succeeds(&self, other: &Self) -> bool {
        self.is_related_to(other) && self.incarnation > other.incarnation
    }

    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        self.is_related_to(other) && self.incarnation == other.incarnation
    }

    fn is_related_to(&self, other: &Self) -> bool {
        self.founding_identity() == other.founding_identity()
    }

    pub(crate) fn path(pki_dir: &Path) -> PathBuf {
        pki_dir.join("cluster_root.key")
    }

    /// Shows that this key has had a ledger. It is beside the key, as the ledger's disk may be
    /// missing.
    pub(crate) fn used_marker(pki_dir: &Path) -> PathBuf {
        pki_dir.join("cluster_root.used")
    }

    pub(crate) fn load(pki_dir: &Path) -> anyhow::Result<Option<Self>> {
        let path = Self::path(pki_dir);
        let bytes = files::read(&path)?.map(Zeroizing::new);
        bytes
            .map(|bytes| codec::decode(&bytes))
            .transpose()
            .with_context(|| format!("cannot use the root key in {}", path.display()))
    }

    /// Stores it, and beside it the public key that minions pin. Never replaces another cluster's.
    pub(crate) fn keep(&self, pki_dir: &Path) -> anyhow::Result<()> {
        let (path, held) = (Self::path(pki_dir), Self::load(pki_dir)?);
        anyhow::ensure!(
            held.as_ref().is_none_or(|held| held.is_related_to(self)),
            "{} is the root key of another cluster; move it away for this master to join",
            path.display()
        );
        if held.is_none() {
            // A marker that is here now belongs to a key that was moved away.
            drop(std::fs::remove_file(Self::used_marker(pki_dir)));
        }
        let encode = |key: &Self| Zeroizing::new(codec::encode_leveled(key));
        if held.as_ref().map(encode) != Some(encode(self)) {
            files::replace(&path, &encode(self), Readers::Owner)?;
        }
        Ok(files::replace(
            &pki_dir.join("master.pub"),
            self.stand_at(LogIndex::MAX).settled.to_pem().as_bytes(),
            Readers::Everyone,
        )?)
    }

    /// The first generation.
    pub(crate) fn secret(&self) -> &Secret {
        &self.secret
    }

    pub(super) fn incarnation(&self) -> i64 {
        self.incarnation
    }

    /// That of the first generation, by which the cluster is known for good.
    pub(crate) fn founding_identity(&self) -> VerifyingKey {
        identity_of(&self.secret).public()
    }

    /// Which generations counted once the entry `index` was applied.
    pub(super) fn stand_at(&self, index: LogIndex) -> Stand {
        let stands = &self.generations.stands;
        let first = || Stand {
            since: 0,
            settled: self.founding_identity(),
            next: None,
            is_switched: false,
        };
        stands
            .iter()
            .rfind(|stand| stand.since <= index)
            .or(stands.first())
            .copied()
            .unwrap_or_else(first)
    }

    /// Takes in a step of the ledger. One that it knows already, as in a replay, changes nothing.
    pub(super) fn follow(&mut self, index: LogIndex, step: &Step, own: &SigningKey) -> bool {
        let before = self.stand_at(LogIndex::MAX);
        let mut stand = Stand {
            since: index,
            ..before
        };
        match step {
            _ if index <= before.since => return false,
            Step::RootPrepared {
                identity,
                envelopes,
                ..
            } => {
                self.generations.later.extend(
                    envelopes
                        .values()
                        .find_map(|one| one.open(own))
                        .map(|secret| (*identity, secret)),
                );
                (stand.next, stand.is_switched) = (Some(*identity), false);
            }
            Step::RootSwitched => stand.is_switched = true,
            Step::RootSwitchedBack => stand.is_switched = false,
            Step::RootFinished => {
                (stand.settled, stand.next, stand.is_switched) = (before.in_use(), None, false)
            }
            Step::RootDropped => (stand.next, stand.is_switched) = (None, false),
            Step::RootPhaseRestored(_)
            | Step::BranchLearntRoot(_)
            | Step::UplinkPinsLearnt(_)
            | Step::UplinkKeyReplaced(..) => {
                return false;
            }
        }
        let (retired, retiring) = &mut self.generations.retired;
        match step {
            Step::RootPrepared { retires, .. } => retiring.clone_from(retires),
            Step::RootFinished => retired.append(retiring),
            Step::RootDropped => retiring.clear(),
            _ => {}
        }
        let stands = &mut self.generations.stands;
        stands.extend(stands.is_empty().then_some(before));
        stands.push(stand);
        true
    }

    /// For a ledger that was restored up to `last`. If `held` has been rotated since the backup, minions believe that one.
    pub(crate) fn restored(mut self, held: Option<Self>, last: LogIndex) -> Self {
        let progress = |key: &Self| {
            (
                key.generations.later.len(),
                key.stand_at(LogIndex::MAX).since,
            )
        };
        if let Some(held) =
            held.filter(|held| held.is_related_to(&self) && progress(held) > progress(&self))
        {
            self.generations = held.generations;
        }
        let stand = self.generations.stands.pop();
        self.generations.stands = Vec::from_iter(stand.map(|stand| Stand {
            since: last,
            ..stand
        }));
        self
    }

    /// What a caller with a retired `cluster_secret` is told: which cluster this is, and no key that still counts.
    pub(super) fn withheld(&self) -> Self {
        Self {
            is_withheld: true,
            incarnation: self.incarnation,
            ..Self::new(self.secret.clone())
        }
    }
}

/// What every master proves to minions.
pub(crate) fn identity_of(secret: &Secret) -> SigningKey {
    SigningKey::from_seed(&secret.derive("brine cluster identity", &[]))
}
