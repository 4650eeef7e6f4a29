//! What a master and a logged-in minion say to each other over the bus.

use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::codec::{self, DecodeError};
use crate::parts::{Part, Position};
use crate::revision::Layers;
use crate::roster::{Grains, GrainsDigest};
use crate::seal::{self, Purpose};
use crate::standby::Standby;
use crate::{
    Address, BadSignature, Call, Chunk, Completion, Epoch, Jid, JobId, Level, Leveled, OpenError,
    Secret, SessionId, SigningKey, Timestamp, VerifyingKey,
};

/// The most that a message on the bus may take: the largest return, with room to spare.
pub const MAX_MESSAGE_BYTES: usize = 8 << 20;

/// A job or a result that is larger waits its turn on the bus.
pub const BULK_BYTES: usize = 16 << 10;

/// The most jobs that a minion holds at once, running or with an unconfirmed return.
pub const MAX_OPEN_JOBS: usize = 4096;

/// A minion leaves its master after this many heartbeat intervals without an answer.
pub const MISSED_HEARTBEATS: u32 = 3;

/// How long a minion stays with a silent master, from the last heartbeat that was answered. That is
/// the `rest` which the answer allowed, and then the time for the other missed heartbeats.
pub fn patience(interval: Duration, rest: Duration) -> Duration {
    rest.saturating_add(interval.saturating_mul(MISSED_HEARTBEATS - 1))
}

/// Subjects hold only random session ids, never a name that a peer chose.
pub mod subject {
    use std::fmt::Write;

    use crate::SessionId;

    pub const BROADCAST: &str = "brine.all";
    pub const EVERY_UP: &str = "brine.up.*";

    pub fn up(session: SessionId) -> String {
        of("brine.up.", session)
    }

    pub fn down(session: SessionId) -> String {
        of("brine.down.", session)
    }

    fn of(start: &str, session: SessionId) -> String {
        let mut subject = String::with_capacity(start.len() + 2 * session.0.len());
        subject.push_str(start);
        write!(subject, "{session}").expect("a string takes any write");
        subject
    }

    pub fn sender(subject: &str) -> Option<SessionId> {
        subject.strip_prefix("brine.up.")?.parse().ok()
    }
}

/// The cluster's AES key of one epoch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AesKey {
    pub epoch: Epoch,
    pub key: Secret,
    /// The cluster's identities that count in this epoch, once its root key has been rotated. A minion of 0.1.0 ignores them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub identities: Vec<VerifyingKey>,
}

/// From a minion to its master.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Up {
    /// The first one attaches the minion: from then on it is sent jobs.
    Heartbeat {
        /// The minion's monotonic clock, which the answer echoes.
        sent: Duration,
        /// The epoch of the AES key that it holds.
        epoch: Epoch,
        /// Jobs that are running, or whose return is not confirmed.
        open: Vec<JobId>,
        grains: Option<GrainsDigest>,
    },
    /// The answer to [`Down::SendGrains`].
    Grains(Grains),
    Started(JobId),
    Chunk(JobId, Chunk),
    Completed(JobId, Completion),
    /// The minion has this many bytes of large results to send, and gives back any credit it had.
    #[serde(rename = "WantsRoom")]
    WantsCredit(usize),
    /// Of a large message of another variant.
    Part(Part),
    PartHeard(Position),
}

/// From a master to one minion.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Down {
    Pulse(Pulse),
    AesKey(AesKey),
    /// The login address of every master, when that has changed.
    Masters(Vec<Address>),
    Job(Order),
    /// Asks for a heartbeat now: the master must know that the minion is there, or has news for it.
    Probe,
    /// Asks for the grains that the heartbeat named, which the masters lack.
    SendGrains,
    /// The answer to [`Up::WantsCredit`]: the minion may send those bytes now.
    #[serde(rename = "Room")]
    Credit,
    ChunkStored(JobId, u32),
    /// The minion may forget its return.
    Stored(JobId),
    Dismissed(Dismissal),
    /// Of a large [`Down::Job`].
    Part(Part),
    PartHeard(Position),
    /// It replaces any earlier one.
    Standby(Box<Standby>),
}

/// The answer to a heartbeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pulse {
    pub echo: Duration,
    /// The master's steady clock, on which deadlines are given.
    pub clock: Timestamp,
    /// The minion's number in the order of attachment; see [`Announcement::attached`].
    pub serial: u64,
    /// False without a quorum, or while it is drained. The minion then looks for a fit master.
    pub is_fit: bool,
    /// From the heartbeat that this answers to the next. In a large fleet it exceeds the interval.
    pub rest: Duration,
    /// This master has more than its share of the minions, and asks this one to try another, once.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_crowded: bool,
}

/// Why a master ended a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Dismissal {
    #[error("this minion's key was deleted or rejected")]
    Revoked,
    #[error("another minion logged in with the same id and key")]
    Superseded,
    #[error("the master lost sight of this minion")]
    Lost,
}

/// A job, as a minion gets it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Order {
    pub job: JobId,
    pub jid: Jid,
    pub call: Arc<Call>,
    /// The last moment at which it may start, on the sending master's steady clock.
    pub deadline: Timestamp,
    /// See [`Call::gets_read_only_mark`]. A minion of level 1 ignores the mark, keeps its return
    /// until it is told [`Down::Stored`], and comes to no harm.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub marked_read_only: bool,
    /// The level that the minion must have to run the job as meant.
    #[serde(default, skip_serializing_if = "Level::is_one")]
    pub needs: Level,
    /// The files and pillar that it reads. A minion of level 1 reads none, and ignores this.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub revisions: Layers,
}

impl Order {
    /// Whether the minion may run it again, and need keep nothing of it.
    pub fn is_read_only(&self) -> bool {
        self.marked_read_only || self.call.is_read_only()
    }
}

impl Leveled for Up {
    fn level(&self) -> Level {
        match self {
            Self::Completed(_, completion) => completion.level(),
            Self::Part(_) | Self::PartHeard(_) => Level::TWO,
            Self::Heartbeat { .. }
            | Self::Grains(_)
            | Self::Started(_)
            | Self::Chunk(..)
            | Self::WantsCredit(_) => Level::ONE,
        }
    }
}

impl Leveled for Down {
    fn level(&self) -> Level {
        use Dismissal::*;
        match self {
            Self::Job(order) => order.needs,
            Self::Part(_) | Self::PartHeard(_) | Self::Standby(_) => Level::TWO,
            Self::Pulse(_)
            | Self::AesKey(_)
            | Self::Masters(_)
            | Self::Probe
            | Self::SendGrains
            | Self::Credit
            | Self::ChunkStored(..)
            | Self::Stored(_)
            | Self::Dismissed(Revoked | Superseded | Lost) => Level::ONE,
        }
    }
}

impl Leveled for Announcement {
    fn level(&self) -> Level {
        self.order.needs
    }
}

/// The key of one login. Whatever it opens is from the other party to that login.
#[derive(Clone, Debug)]
pub struct Session {
    id: SessionId,
    key: Secret,
    /// It comes from `key`, and seals without a derivation for each message.
    direct_key: Secret,
    /// That of the other party.
    level: Level,
}

impl Session {
    pub fn new(id: SessionId, key: Secret, level: Level) -> Self {
        let direct_key = key.derive("brine session", &id.0);
        Self {
            id,
            key,
            direct_key,
            level,
        }
    }

    pub fn id(&self) -> SessionId {
        self.id
    }

    pub fn seal_up(&self, message: &Up) -> Vec<u8> {
        self.seal(Purpose::Up(self.id), message)
    }

    pub fn open_up(&self, sealed: &[u8]) -> Result<Up, OpenError> {
        self.open(Purpose::Up(self.id), sealed)
    }

    pub fn seal_down(&self, message: &Down) -> Vec<u8> {
        self.seal(Purpose::Down(self.id), message)
    }

    pub fn open_down(&self, sealed: &[u8]) -> Result<Down, OpenError> {
        self.open(Purpose::Down(self.id), sealed)
    }

    fn seal(&self, purpose: Purpose, message: &(impl Serialize + Leveled)) -> Vec<u8> {
        match self.level.is_one() {
            true => seal::seal_leveled(&self.key, purpose, message),
            false => seal::seal_directly(&self.direct_key, purpose, message),
        }
    }

    fn open<T: DeserializeOwned>(&self, purpose: Purpose, sealed: &[u8]) -> Result<T, OpenError> {
        seal::open_directly(&self.direct_key, purpose, sealed)
            .unwrap_or_else(|| seal::open(&self.key, purpose, sealed))
    }
}

/// A job for every minion of a master.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Announcement {
    pub order: Order,
    /// Only minions whose serial is at most this are meant. One that attached later, perhaps
    /// because it was accepted later, is sent the job by itself if it is a target.
    pub attached: u64,
}

/// An [`Announcement`] under the AES key. Every minion holds that key, so it is signed as well.
#[derive(Debug, Serialize, Deserialize)]
pub struct Broadcast {
    epoch: Epoch,
    sealed: ByteBuf,
    #[serde(with = "serde_bytes")]
    signature: [u8; 64],
}

#[derive(Debug, thiserror::Error)]
pub enum BroadcastError {
    #[error(transparent)]
    Signature(#[from] BadSignature),
    #[error(transparent)]
    Open(#[from] OpenError),
}

impl Broadcast {
    pub fn new(announcement: &Announcement, aes: &AesKey, signer: &SigningKey) -> Self {
        let sealed = seal::seal_leveled(&aes.key, Purpose::Broadcast(aes.epoch), announcement);
        Self {
            epoch: aes.epoch,
            signature: signer.sign(&sealed),
            sealed: sealed.into(),
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        codec::encode(self)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        codec::decode(bytes)
    }

    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    pub fn open(
        &self,
        key: &Secret,
        signer: &VerifyingKey,
    ) -> Result<Announcement, BroadcastError> {
        signer.verify(&self.sealed, &self.signature)?;
        Ok(seal::open(
            key,
            Purpose::Broadcast(self.epoch),
            &self.sealed,
        )?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_seals_as_its_peer_can_read_and_for_one_direction() {
        let (id, key, message) = (SessionId::random(), Secret::random(), Up::WantsCredit(5));
        let [old, new] = [Level::ONE, Level::TWO].map(|level| Session::new(id, key.clone(), level));
        let in_first_layout = |sealed: &[u8]| seal::open::<Up>(&key, Purpose::Up(id), sealed).ok();
        assert_eq!(
            in_first_layout(&old.seal_up(&message)),
            Some(message.clone())
        );

        let sealed = new.seal_up(&message);
        assert_eq!(in_first_layout(&sealed), None);
        assert_eq!(new.open_up(&sealed).unwrap(), message);
        assert_ne!(new.seal_up(&message)[13..], sealed[13..]);
        assert!(matches!(new.open_down(&sealed), Err(OpenError::Forged)));
        for at in 0..sealed.len() {
            let mut changed = sealed.clone();
            changed[at] ^= 1;
            assert!(new.open_up(&changed).is_err() && new.open_up(&sealed[..at]).is_err());
        }
    }

    #[test]
    fn holding_the_aes_key_is_not_enough_to_broadcast() {
        let aes = AesKey {
            identities: Vec::new(),
            epoch: Epoch(1),
            key: Secret::random(),
        };
        let [master, minion] = [(); 2].map(|()| SigningKey::from_seed(&Secret::random()));
        let order = Order {
            job: JobId::random(),
            jid: Jid::next(Timestamp::now(), 0, None),
            call: Arc::default(),
            deadline: Timestamp::now(),
            marked_read_only: false,
            needs: Level::ONE,
            revisions: Vec::new(),
        };
        let announcement = Announcement { order, attached: 1 };
        let from =
            |signer| Broadcast::new(&announcement, &aes, signer).open(&aes.key, &master.public());
        assert_eq!(from(&master).unwrap(), announcement);
        assert!(matches!(from(&minion), Err(BroadcastError::Signature(_))));
    }
}
