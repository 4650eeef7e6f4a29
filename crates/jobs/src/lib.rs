//! Jobs and the facts about them, the targets that they resolve to, and the account of their
//! outcomes. No I/O and no clock.

mod account;
mod fact;
mod log;
mod record;
pub mod rollout;
mod roster;
mod target;

pub use account::{Account, Survey, Timeouts};
pub use fact::{Body, Cursors, Entry, Fact, FeedId, Job, Lane, Register};
pub use log::{Ballot, Log, LogEntry};
pub use record::{Lineage, Plan, RolloutPlan};
pub use roster::Roster;
pub use target::{Glob, Matcher, Nodegroups, Own, RosterIndex, TargetError, group_of};
