//! The generations of a cluster's root key, and how minions and branches follow its identity through them.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::seal::{self, Purpose};
use crate::{Fingerprint, LogIndex, Secret, SigningKey, VerifyingKey};

/// The grain in which a minion names the identity that it has learnt, while a rotation is under way.
pub const NEXT_GRAIN: &str = "next_master_finger";
/// The most identities that a pin remembers as replaced.
const MAX_REPLACED: usize = 256;

/// What has come after the first root key. Names are permanent.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Generations {
    /// Each under its identity, oldest first. One that is retired still opens what it has sealed.
    pub later: Vec<(VerifyingKey, Secret)>,
    /// In the order of the log.
    pub stands: Vec<Stand>,
    /// The keys of each `cluster_secret` with which no master joins, and those that the rotation under way adds to them.
    /// They are kept here, as a restore takes the ledger back.
    pub retired: (Vec<Fingerprint>, Vec<Fingerprint>),
}

/// Which generations count, from one entry of the log on. Names are permanent.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stand {
    pub since: LogIndex,
    /// The one whose identity minions are shown.
    pub settled: VerifyingKey,
    /// The one that a rotation leads to.
    pub next: Option<VerifyingKey>,
    /// Whether masters use the next one already.
    pub is_switched: bool,
}

impl Generations {
    pub fn has_retired(&self, join_key: Fingerprint) -> bool {
        self.retired.0.contains(&join_key) || self.retired.1.contains(&join_key)
    }

    pub fn is_empty(&self) -> bool {
        self.stands.is_empty()
    }
}

impl Stand {
    pub fn in_use(&self) -> VerifyingKey {
        self.next
            .filter(|_| self.is_switched)
            .unwrap_or(self.settled)
    }

    pub fn live(&self) -> Vec<VerifyingKey> {
        [self.settled].into_iter().chain(self.next).collect()
    }
}

/// A secret that only the holder of one key can read: X25519 with a key made for it, and then a seal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Envelope(VerifyingKey, ByteBuf);

impl Envelope {
    pub fn new(secret: &Secret, reader: VerifyingKey) -> Self {
        let sender = SigningKey::from_seed(&Secret::random());
        let key = Self::key(&sender.agree(&reader), sender.public(), reader);
        Self(
            sender.public(),
            seal::seal(&key, Purpose::RootKey, secret).into(),
        )
    }

    pub fn open(&self, reader: &SigningKey) -> Option<Secret> {
        seal::open(
            &Self::key(&reader.agree(&self.0), self.0, reader.public()),
            Purpose::RootKey,
            &self.1,
        )
        .ok()
    }

    fn key(shared: &Secret, sender: VerifyingKey, reader: VerifyingKey) -> Secret {
        shared.derive("brine envelope", &crate::codec::encode(&(sender, reader)))
    }
}

/// What a minion or a branch has learnt of its cluster's identities, from that cluster. Names are permanent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pins {
    /// The one that masters show, and then the one that they will.
    pub live: Vec<VerifyingKey>,
    replaced: Vec<Fingerprint>,
}

impl Pins {
    pub fn is_empty(&self) -> bool {
        self.live.is_empty()
    }

    /// Whether to believe `offered`, for one who was set up to believe `anchor`. `None` if these pins are of another cluster.
    pub fn judge(&self, anchor: Fingerprint, offered: VerifyingKey) -> Option<bool> {
        let is_related = self.replaced.contains(&anchor)
            || self.live.iter().any(|key| key.fingerprint() == anchor);
        is_related.then(|| self.live.contains(&offered))
    }

    /// After a master that is believed has named the identities that count. `pinned` is what was believed at first.
    pub fn learn(&self, pinned: VerifyingKey, live: &[VerifyingKey]) -> Self {
        let live = Vec::from_iter(live.iter().copied().take(2));
        let mut replaced = self.replaced.clone();
        for known in self
            .live
            .iter()
            .chain([&pinned])
            .map(VerifyingKey::fingerprint)
        {
            replaced.extend((!replaced.contains(&known)).then_some(known));
        }
        replaced.retain(|old| live.iter().all(|key| key.fingerprint() != *old));
        // The first is the likeliest to stand in a config.
        if replaced.len() > MAX_REPLACED {
            replaced.remove(1);
        }
        Self { live, replaced }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum RootStep {
    Prepare {
        /// Whether `cluster_secret` stays good for joining.
        keeps_secret: bool,
    },
    Switch,
    Finish {
        /// Whether to strand the minions and branches that have not learnt the new identity.
        is_forced: bool,
    },
    Rollback,
    Status,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(seed: u8) -> SigningKey {
        SigningKey::from_seed(&[seed; 32].into())
    }

    #[test]
    fn only_its_reader_opens_an_envelope() {
        let envelope = Envelope::new(&[9; 32].into(), key(1).public());
        assert_eq!(envelope.open(&key(1)).unwrap().expose(), &[9; 32]);
        assert!(envelope.open(&key(2)).is_none());
    }

    #[test]
    fn a_finger_of_any_generation_leads_to_the_live_ones_alone() {
        let [first, second, third, stranger] = [1, 2, 3, 4].map(|seed| key(seed).public());
        let both = Pins::default().learn(first, &[first, second]);
        assert_eq!(
            [first, second, third].map(|key| both.judge(first.fingerprint(), key)),
            [true, true, false].map(Some)
        );
        let last = both
            .learn(first, &[second])
            .learn(second, &[second, third])
            .learn(second, &[third]);
        for anchor in [first, second, third] {
            assert_eq!(
                [first, second, third].map(|key| last.judge(anchor.fingerprint(), key)),
                [false, false, true].map(Some)
            );
        }
        assert_eq!(last.judge(stranger.fingerprint(), third), None);
    }
}
