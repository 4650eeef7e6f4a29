//! The flags of a pattern, with Python's names and numbers.

use std::ops::BitOr;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flags(u16);

impl Flags {
    pub const IGNORECASE: Self = Self(2);
    pub const MULTILINE: Self = Self(8);
    pub const DOTALL: Self = Self(16);
    pub const UNICODE: Self = Self(32);
    pub const VERBOSE: Self = Self(64);
    pub const ASCII: Self = Self(256);

    const NAMED: [(&str, &str, Self); 6] = [
        ("I", "IGNORECASE", Self::IGNORECASE),
        ("M", "MULTILINE", Self::MULTILINE),
        ("S", "DOTALL", Self::DOTALL),
        ("U", "UNICODE", Self::UNICODE),
        ("X", "VERBOSE", Self::VERBOSE),
        ("A", "ASCII", Self::ASCII),
    ];

    /// Reads one flag's name or letter in any case, or the sum of the numbers of several.
    pub fn parse(text: &str) -> Option<Self> {
        let mut known = Self::default();
        for (letter, name, flag) in Self::NAMED {
            if text.eq_ignore_ascii_case(letter) || text.eq_ignore_ascii_case(name) {
                return Some(flag);
            }
            known = known | flag;
        }
        text.parse().ok().map(Self).filter(|sum| known.has(*sum))
    }

    pub(crate) fn has(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    pub(crate) fn set(&mut self, flag: Self, is_on: bool) {
        self.0 = if is_on {
            self.0 | flag.0
        } else {
            self.0 & !flag.0
        };
    }
}

impl BitOr for Flags {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
