//! Ids, keys, sealing, and the messages between Brine's programs.
//!
//! Nothing here does I/O. Messages are MessagePack with named fields and variants, so a later
//! release may add a field with a default; names are never reused.

pub mod access;
mod address;
pub mod branch;
pub mod ca;
mod call;
pub mod codec;
mod fingerprint;
mod id;
mod job;
pub mod login;
mod minion_id;
mod minion_key;
pub mod operator;
mod path;
pub mod roster;
pub mod seal;
mod secret;
pub mod session;
mod signing;
mod target;
pub mod ticket;
mod timestamp;

pub use address::{Address, AddressError};
pub use call::{Call, MAX_CALL_BYTES};
pub use fingerprint::{Fingerprint, FingerprintError};
pub use id::{Epoch, Jid, JidError, JobId, RequestId, SessionId, TokenId};
pub use job::{
    CHUNK_BYTES, Chunk, Completion, MAX_RETURN_BYTES, MAX_WHOLE_RETURN_BYTES, Outcome, Return,
};
pub use minion_id::{MinionId, MinionIdError};
pub use minion_key::{KeyError, MinionKey, MinionPublicKey};
pub use path::{FleetPath, MAX_TIERS, PathError};
pub use seal::OpenError;
pub use secret::{Salt, Secret};
pub use serde_json::{Map, Value};
pub use signing::{BadSignature, SigningKey, VerifyingKey};
pub use target::{Target, TargetKind};
pub use timestamp::Timestamp;
