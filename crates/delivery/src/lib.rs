//! Both ends of a job's delivery, as decisions without I/O or a clock.
//!
//! Time is an argument, and nothing iterates in a random order, so the simulation can run this code
//! and replay it exactly.

pub mod master;
pub mod minion;
mod pacer;
