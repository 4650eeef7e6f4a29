//! TLS between holders of known keys, and framed messages over it.

mod channel;
pub mod nats;
mod pool;
pub mod tls;
pub mod unix;

pub use channel::{Channel, Receiving, Sending, WireError};
pub use pool::Pool;
