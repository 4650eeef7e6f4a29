//! Resolves targets against a roster, and accounts for a job's outcomes. No I/O and no clock.

mod account;
mod target;

pub use account::{Account, Patience, Sighting};
pub use target::{Glob, Resolved, TargetError, resolve};
