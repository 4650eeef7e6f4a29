//! The lifecycle of minion keys and of certificates: commands in, events out.
//!
//! [`Ledger::decide`] turns a command into a [`Record`] of events, and [`Ledger::apply`] folds a
//! record into the state. Neither reads a clock or draws a random number, so every master reaches
//! the same state, and replaying the records rebuilds it.
//!
//! Masters of two releases must decide alike too. So a rule or a limit changes only behind a check of
//! [`Ledger::level`], and what a level has decided once it decides for good.

pub mod ca;
mod command;
mod decide;
pub mod enrolment;
mod import;
mod logouts;
mod record;
mod revisions;
pub mod root;
mod state;

pub use command::{Action, Command, Masters, Origin, PolicyDecision};
pub use decide::{MAX_DENIALS, MAX_UNACCEPTED};
pub use logouts::Logouts;
pub use record::{Event, Receipt, Record, Refusal};
pub use revisions::{Activation, Deed, KEPT_REVISIONS, Kept, Revisions};
pub use state::{Key, Ledger, Standing};

#[cfg(test)]
mod tests;
