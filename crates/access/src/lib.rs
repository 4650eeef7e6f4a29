//! Decides what an operator may do. No I/O and no clock.

mod acl;
mod power;
mod rights;
mod rule;
mod shares;
mod throttle;

pub use acl::{Acl, AclError};
pub use power::Power;
pub use rights::Rights;
pub use shares::{Share, Shares};
pub use throttle::Throttle;

#[cfg(test)]
mod tests;
