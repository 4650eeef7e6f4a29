//! Levels, by which programs of different releases know what they may say to each other.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What a program understands, or what it takes to understand a value. Each release that adds a
/// command, a fact or a message has the next level.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Level(pub u8);

impl Level {
    /// Release 0.1.0. It names no level, so this is what a missing one means.
    pub const ONE: Self = Self(1);
    /// Release 0.2.0.
    pub const TWO: Self = Self(2);
    /// The highest that this release understands.
    pub const HIGHEST: Self = Self::TWO;

    /// For fields that are left out at level 1, so that the bytes stay those of 0.1.0.
    pub fn is_one(&self) -> bool {
        *self == Self::ONE
    }

    /// The level that all of `values` need together.
    pub fn of_all<'a, T: Leveled + 'a>(values: impl IntoIterator<Item = &'a T>) -> Self {
        let levels = values.into_iter().map(Leveled::level);
        levels.max().unwrap_or_default()
    }
}

impl Default for Level {
    fn default() -> Self {
        Self::ONE
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A message or a stored value that knows which level its reader needs.
///
/// Implementations name every variant and have no default arm, so a new variant does not compile
/// until it is given a level. A new field raises the level unless ignoring it is harmless.
pub trait Leveled {
    fn level(&self) -> Level;
}

impl<T: Leveled> Leveled for Option<T> {
    fn level(&self) -> Level {
        Level::of_all(self)
    }
}
