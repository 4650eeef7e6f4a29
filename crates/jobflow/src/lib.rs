//! A master's work on jobs, apart from its sockets, its threads and Raft.
//!
//! [`Jobs`] publishes a job into [`Feeds`], the job history that masters copy from each other.
//! [`Dispatch`] and [`Links`] subscribe to that history, take the job to minions and to branches,
//! and record what comes back. [`Jobs`] then reports it.
//!
//! The rest of the world comes in through four traits: [`Runtime`], [`Cluster`], [`Peers`] and
//! [`Bus`]. The simulation implements them too, and must replay exactly. So this crate uses no
//! timer or task of tokio's, every `select!` is `biased`, and no decision depends on the order of
//! a `HashMap`.

pub mod clock;
mod cluster;
pub mod dispatch;
pub mod feeds;
pub mod jobs;
pub mod links;
mod pace;
pub mod records;
mod runtime;
mod waiters;

pub use self::cluster::{Cluster, Peers, SharedLedger};
pub use self::dispatch::{Bus, Dispatch};
pub use self::feeds::{FeedError, Feeds};
pub use self::jobs::{JobError, Jobs};
pub use self::links::Links;
pub use self::pace::Pace;
pub use self::runtime::{Runtime, Task, TaskLost, Tasks};
pub use self::waiters::Waiter;
