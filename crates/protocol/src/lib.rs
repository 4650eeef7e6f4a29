//! Ids, keys, sealing, and the messages between Brine's programs.
//!
//! Nothing here does I/O. Names of fields and variants are never reused, and a tuple never grows.
//! Whatever an earlier release cannot read, or must not ignore, has a higher [`Level`].

pub mod access;
mod address;
pub mod audit;
pub mod branch;
pub mod ca;
mod call;
pub mod codec;
pub mod enrol;
pub mod event;
mod failure;
pub mod files;
mod fingerprint;
mod id;
mod job;
pub mod keys;
mod level;
pub mod login;
pub mod membership;
mod minion_id;
mod minion_key;
pub mod notes;
pub mod operator;
pub mod parts;
mod path;
pub mod revision;
pub mod root;
pub mod roster;
pub mod seal;
mod secret;
pub mod session;
pub mod share;
mod signing;
pub mod standby;
mod target;
pub mod text;
pub mod ticket;
mod timestamp;
pub mod view;
pub mod work;

pub use address::{Address, AddressError};
pub use call::{Call, MAX_CALL_BYTES};
pub use failure::{Failure, FailureKind};
pub use fingerprint::{Fingerprint, FingerprintError};
pub use id::{Epoch, Jid, JidError, JobId, LogIndex, NodeId, RequestId, SessionId, TokenId};
pub use job::{
    CHUNK_BYTES, Chunk, Completion, MAX_RETURN_BYTES, MAX_WHOLE_RETURN_BYTES, Outcome, Return,
};
pub use level::{Level, Leveled};
pub use minion_id::{MinionId, MinionIdError};
pub use minion_key::{KeyError, MinionKey, MinionPublicKey};
pub use path::{FleetPath, MAX_TIERS, PathError};
pub use seal::OpenError;
pub use secret::{KdfSalt, Secret};
pub use serde_json::{Map, Value};
pub use signing::{BadSignature, SigningKey, VerifyingKey};
pub use target::{Matched, Target, TargetKind, TargetRef};
pub use timestamp::Timestamp;
