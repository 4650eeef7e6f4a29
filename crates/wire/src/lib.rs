//! TLS between holders of known keys, and framed messages over it.

mod channel;
pub mod nats;
pub mod open_files;
mod pool;
mod progress;
pub mod tls;
pub mod unix;

pub use channel::{Channel, Receiving, Sending, WireError};
pub use pool::Pool;
