//! The identities of jobs, requests, sessions and AES keys.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Timestamp;

/// Defines a random 128-bit identity that reads and prints as hex.
macro_rules! random_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(#[serde(with = "serde_bytes")] pub [u8; 16]);

        impl $name {
            pub fn random() -> Self {
                Self(rand::random())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:032x}", u128::from_be_bytes(self.0))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl FromStr for $name {
            type Err = hex::FromHexError;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                hex::FromHex::from_hex(text).map(Self)
            }
        }
    };
}

random_id! {
    /// Chosen by the client. All deduplication of jobs uses it.
    JobId
}
random_id! {
    /// Names one ledger command, so that a retry is applied once.
    RequestId
}
random_id! {
    /// Names one login of a minion at one master.
    SessionId
}
random_id! {
    /// Names one login of an operator, so that it can be ended. It is no secret.
    TokenId
}

/// A position in a cluster's Raft log, and so in its ledger.
pub type LogIndex = u64;

/// A master, as Raft knows it. It is random and made with the store, so a master that loses its
/// disk comes back as another.
pub type NodeId = u64;

/// Counts the cluster's AES keys. The first is 1.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Epoch(pub u64);

impl Epoch {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The label of a job that people see: its UTC time as `YYYYMMDDhhmmssffffff`.
///
/// The last two digits are the publishing master's slot, which keeps the labels of different
/// masters apart whatever their clocks say.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Jid(Timestamp);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a jid; a jid has 20 digits, such as 20260131120000123400")]
pub struct JidError(String);

impl Jid {
    pub const SLOTS: u8 = 100;

    /// The first label of `slot` that is near `now` and later than `previous`.
    pub fn next(now: Timestamp, slot: u8, previous: Option<Jid>) -> Self {
        let slots = i64::from(Self::SLOTS);
        let after = previous.map_or(0, |jid| jid.0.micros() / slots + 1);
        let tick = (now.micros() / slots).max(after);
        Self(Timestamp::from_micros(tick * slots + i64::from(slot)))
    }

    pub fn time(self) -> Timestamp {
        self.0
    }
}

impl fmt::Display for Jid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.to_jiff().strftime("%Y%m%d%H%M%S%6f").fmt(f)
    }
}

impl FromStr for Jid {
    type Err = JidError;

    fn from_str(text: &str) -> Result<Self, JidError> {
        let bad = || JidError(text.to_owned());
        if text.len() != 20 || !text.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(bad());
        }
        let iso = format!("{}T{}.{}Z", &text[..8], &text[8..14], &text[14..]);
        let time: jiff::Timestamp = iso.parse().map_err(|_| bad())?;
        Ok(Self(Timestamp::from_micros(time.as_microsecond())))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn an_id_prints_with_its_leading_zeros() {
        let text = "00010203040506070809aabbccddeeff";
        assert_eq!(text.parse::<SessionId>().unwrap().to_string(), text);
    }

    #[test]
    fn a_jid_reads_back() {
        let jid = Jid::next(Timestamp::from_micros(1_769_860_800_123_456), 7, None);
        assert_eq!(jid.to_string(), "20260131120000123407");
        assert_eq!("20260131120000123407".parse(), Ok(jid));
        assert!("20261331120000123407".parse::<Jid>().is_err());
        assert!("2026".parse::<Jid>().is_err());
    }

    #[test]
    fn jids_are_unique_when_clocks_agree_stand_still_or_step_back() {
        let mut seen = HashSet::new();
        for slot in 0..3 {
            let mut previous = None;
            for step in 0..1000 {
                let now = Timestamp::from_micros(1_769_860_800_000_000 - step % 7 * 1000);
                previous = Some(Jid::next(now, slot, previous));
                assert!(seen.insert(previous));
            }
        }
    }
}
