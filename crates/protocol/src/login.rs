//! The login, on a master's `ret_port`.
//!
//! The minion sends one [`Hello`]. The master sends [`Reply::Wait`] at least every
//! [`KEEPALIVE`] for as long as the minion cannot be let in, and then one [`Reply::Welcome`].

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::enrol::Succession;
use crate::session::{AesKey, Session};
use crate::{
    Address, Fingerprint, FleetPath, KeyError, Level, Leveled, MinionKey, MinionPublicKey, Secret,
    SessionId, VerifyingKey, codec,
};

/// The TLS application protocol of a login.
pub const PROTOCOL: &str = "brine-login/1";

/// The most that a login message may take.
pub const MAX_MESSAGE_BYTES: usize = 64 << 10;

/// How long a connection may take to open.
pub const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);

pub const KEEPALIVE: Duration = Duration::from_secs(5);

/// A value that only the two ends of one TLS session can compute (RFC 8446, section 7.5).
pub type ChannelBinding = [u8; 32];

/// Random for each process, so that a clone can be told from a minion that changes masters.
pub type Instance = u64;

#[derive(Debug, Serialize, Deserialize)]
pub struct Hello {
    id: FleetPath,
    key: MinionPublicKey,
    signature: ByteBuf,
    /// The minion has a master already, and wants this one only if it is fit to serve.
    #[serde(rename = "is_choosy")]
    pub needs_fit_master: bool,
    pub instance: Instance,
    /// The highest level that the minion or syndic understands.
    #[serde(default, skip_serializing_if = "Level::is_one")]
    pub level: Level,
    /// Its master is crowded, and it wants this one only if that has less than its share.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_room: bool,
    /// The secret of a join token. It is sent only to the cluster that the token names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<Secret>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub succession: Option<Succession>,
}

/// A peer that holds the private key to `key`, and asks to be known as `id`.
#[derive(Debug)]
pub struct Applicant {
    pub needs_fit_master: bool,
    pub needs_room: bool,
    pub instance: Instance,
    pub level: Level,
    pub token: Option<Secret>,
    /// It is not checked yet.
    pub succession: Option<Succession>,
    id: FleetPath,
    key: MinionPublicKey,
    fingerprint: Fingerprint,
}

fn statement(binding: &ChannelBinding, id: &FleetPath) -> Vec<u8> {
    codec::encode(&(PROTOCOL, serde_bytes::Bytes::new(binding), id))
}

impl Hello {
    pub fn new(
        id: FleetPath,
        key: &MinionKey,
        binding: &ChannelBinding,
        needs_fit_master: bool,
        instance: Instance,
    ) -> Result<Self, KeyError> {
        Ok(Self {
            signature: key.sign(&statement(binding, &id))?.into(),
            id,
            key: key.public().clone(),
            needs_fit_master,
            instance,
            level: Level::HIGHEST,
            needs_room: false,
            token: None,
            succession: None,
        })
    }

    pub fn verify(self, binding: &ChannelBinding) -> Result<Applicant, KeyError> {
        let Self {
            id,
            key,
            signature,
            needs_fit_master,
            instance,
            level,
            needs_room,
            token,
            succession,
        } = self;
        if !id.is_local() {
            return Err(KeyError::Signature);
        }
        key.verify(&statement(binding, &id), &signature)?;
        Ok(Applicant {
            fingerprint: key.fingerprint(),
            token,
            succession,
            id,
            key,
            needs_fit_master,
            instance,
            level,
            needs_room,
        })
    }
}

impl Applicant {
    pub fn id(&self) -> &FleetPath {
        &self.id
    }

    pub fn key(&self) -> &MinionPublicKey {
        &self.key
    }

    pub fn fingerprint(&self) -> Fingerprint {
        self.fingerprint
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Wait(Wait),
    /// Only the holder of the key can read it: the key has signed this very TLS session.
    Welcome(Box<Grant>),
    /// What a branch gets instead of a welcome. From here on the connection is its link.
    Linked,
    /// This master cannot decide now, which says nothing about the key. Try another.
    Unavailable(String),
}

/// Why a minion is not let in yet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Wait {
    Pending,
    /// Another key holds the id.
    Denied {
        held: Fingerprint,
    },
    Rejected,
    /// A live minion is logged in with this id and key.
    Duplicate,
    /// The key is accepted, and others are ahead of it on the way to the bus.
    Queued,
}

/// All that an accepted minion needs to attach to this master.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grant {
    pub session: SessionId,
    pub session_key: Secret,
    pub aes_key: AesKey,
    pub broadcast_signer: VerifyingKey,
    pub bus: BusAccess,
    /// The login address of every master.
    pub masters: Vec<Address>,
    /// How often to send a heartbeat, for as long as no pulse says otherwise.
    pub heartbeat: Duration,
    /// The highest level that the master understands.
    #[serde(default, skip_serializing_if = "Level::is_one")]
    pub level: Level,
    /// Whether the cluster serves files and pillar.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_revision: bool,
}

impl Leveled for Hello {
    /// It is sent before the master's level is known, so it can only gain fields that are harmless
    /// to ignore.
    fn level(&self) -> Level {
        Level::ONE
    }
}

impl Leveled for Reply {
    fn level(&self) -> Level {
        use Wait::*;
        match self {
            Self::Wait(Pending | Denied { .. } | Rejected | Duplicate | Queued)
            | Self::Welcome(_)
            | Self::Linked
            | Self::Unavailable(_) => Level::ONE,
        }
    }
}

impl Reply {
    /// What to send to a minion that understands no more than `level`.
    pub fn for_level(self, level: Level) -> Self {
        match self.level() {
            needed if needed <= level => self,
            needed => Self::Unavailable(format!(
                "this login needs level {needed}, and this program has level {level}; upgrade it"
            )),
        }
    }
}

impl Grant {
    pub fn session(&self) -> Session {
        Session::new(self.session, self.session_key.clone(), self.level)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct BusAccess {
    pub address: Address,
    /// The bus's own certificate, in PEM, and the only one to trust for it.
    pub certificate: String,
    /// A NATS bearer token, good for this session's subjects.
    pub token: String,
    /// A certificate and its key, in PEM, without which the bus does not read a token at all.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub client_certificate: String,
}

impl BusAccess {
    /// The name in every bus's certificate.
    pub const SERVER_NAME: &str = "bus.brine.invalid";
}

impl fmt::Debug for BusAccess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "BusAccess({}, ..)", self.address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proof_holds_for_one_connection_one_id_and_one_key() {
        let [key, other] = [(); 2].map(|()| MinionKey::generate(2048).unwrap());
        let hello = || Hello::new("web1".parse().unwrap(), &key, &[1; 32], false, 0).unwrap();
        assert_eq!(hello().verify(&[1; 32]).unwrap().id().as_str(), "web1");

        let replayed = hello().verify(&[2; 32]);
        let renamed = Hello {
            id: "web2".parse().unwrap(),
            ..hello()
        }
        .verify(&[1; 32]);
        let borrowed = Hello {
            key: other.public().clone(),
            ..hello()
        }
        .verify(&[1; 32]);
        for refused in [replayed, renamed, borrowed] {
            assert_eq!(refused.unwrap_err(), KeyError::Signature);
        }
    }
}
