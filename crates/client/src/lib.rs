//! Talks to the master on this host, for the commands and for the API.
//!
//! Nothing here prints. Results are values, each [`Error`] has an [`ErrorKind`] that says whether
//! to try again, and what a person may want to hear meanwhile is a [`Notice`].

pub mod arguments;
pub mod batch;
pub mod ca;
mod connection;
pub mod enrol;
mod error;
pub mod events;
pub mod job;
pub mod keys;
pub mod moment;
mod notice;
mod responses;
pub mod runner;
pub mod seconds;
pub mod target;
pub mod wheel;
pub mod work;

pub use connection::Connection;
pub use error::{ConnectionError, Error, ErrorKind};
pub use notice::Notice;
pub use responses::Responses;
