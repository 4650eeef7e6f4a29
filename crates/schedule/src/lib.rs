//! Reads a schedule, and decides which of its moments are due. No I/O and no clock.

mod entry;
#[cfg(test)]
mod tests;
mod timetable;
mod timing;

pub use crate::entry::{Entry, Schedule, Zones};
pub use crate::timetable::{Due, LATE_LIMIT, Timetable};
