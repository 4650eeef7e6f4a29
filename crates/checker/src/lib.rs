//! Judges the history of a drill, and reports on it. No I/O, and no clock.
//!
//! The model of the key lifecycle is written from the manual. This crate depends on no other of
//! Brine's, so that it cannot share a mistake with the product.

mod check;
mod command;
mod history;
mod linearize;
mod live;
mod model;
mod page;
mod recovery;
mod report;
mod revision;
#[cfg(test)]
mod tests;

pub use self::check::{Check, Promise, Standing};
pub use self::command::{Act, Change, Command, Effect, Found, Job, Outcome, Outcomes, Published};
pub use self::history::{
    Event, Expectation, Fault, Harm, History, Login, Probe, Run, Sample, Span, Time,
};
pub use self::live::Waits;
pub use self::model::{Action, KeyState};
pub use self::recovery::Recovery;
pub use self::report::Report;
pub use self::revision::{Reading, StateRun, Update};
