//! Resolves targets against a roster, and accounts for a job's outcomes. No I/O and no clock.

mod account;
mod roster;
mod target;

pub use account::{Account, Patience, Sighting};
pub use roster::Roster;
pub use target::{Glob, Matcher, Nodegroups, TargetError};
