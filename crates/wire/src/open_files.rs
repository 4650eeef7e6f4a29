//! Keeps connections from taking the last open files, which the stores need.
//!
//! The kernel gives out the lowest free number. So a connection with a high number shows that few
//! are left, and if it is closed at once, the numbers above stay free.

use std::os::fd::AsRawFd;

use nix::sys::resource::{Resource, getrlimit};

/// The part of the limit that one kind of connection must leave: one in `one_in`, or `at_least`.
#[derive(Clone, Copy)]
pub struct Reserve {
    one_in: u64,
    at_least: u64,
}

impl Reserve {
    /// For ports that anyone can reach. They are the first to be turned away.
    pub const FROM_STRANGERS: Self = Self {
        one_in: 4,
        at_least: 20,
    };
    pub const FROM_OPERATORS: Self = Self {
        one_in: 6,
        at_least: 16,
    };
    pub const FROM_MASTERS: Self = Self {
        one_in: 8,
        at_least: 12,
    };

    pub fn is_left_by(self, connection: &impl AsRawFd) -> bool {
        let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft);
        let reserve = (limit / self.one_in).max(self.at_least);
        u64::from(connection.as_raw_fd().unsigned_abs()) + reserve < limit
    }
}
