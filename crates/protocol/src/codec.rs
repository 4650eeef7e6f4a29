//! The one encoding of messages and stored records: a format byte, then MessagePack.
//!
//! The format byte is the [`Level`] that a reader needs. So whatever 0.1.0 can read is still written
//! in format 1, and any release refuses the rest by its number, before it could ignore a field.

use std::fmt;

use serde::de::{DeserializeOwned, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer as _, Serialize};

use crate::{Level, Leveled, Map, Value};

/// How deeply lists and maps may nest in anything decoded.
pub const MAX_DEPTH: usize = 128;

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("it is empty")]
    Empty,
    #[error(
        "it is in format {0}, and this release reads formats up to {highest}; upgrade this program",
        highest = Level::HIGHEST
    )]
    Version(u8),
    /// A variant or a field with a name that this release does not have.
    #[error("a later release wrote it; upgrade this program ({0})")]
    UnknownName(String),
    #[error("it is malformed: {0}")]
    Malformed(String),
}

impl DecodeError {
    /// Whether a later release could read it. It must then not be treated as damaged.
    pub fn is_newer(&self) -> bool {
        matches!(self, Self::Version(_) | Self::UnknownName(_))
    }

    pub(crate) fn of_format(format: u8) -> Self {
        match format {
            0 => Self::Malformed("it starts with a zero".into()),
            newer => Self::Version(newer),
        }
    }
}

impl From<rmp_serde::decode::Error> for DecodeError {
    fn from(error: rmp_serde::decode::Error) -> Self {
        // serde reports these two only in words.
        let words = error.to_string();
        if words.starts_with("unknown variant") || words.starts_with("unknown field") {
            Self::UnknownName(words)
        } else {
            Self::Malformed(words)
        }
    }
}

/// Encodes in format 1. Signatures, digests and associated data are made of these bytes, so they
/// never change.
pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    encode_at(Level::ONE, value)
}

/// Encodes in the format that `value` needs.
pub fn encode_leveled<T: Serialize + Leveled>(value: &T) -> Vec<u8> {
    encode_at(value.level(), value)
}

/// What follows an operator's request. 0.1.0 sends none of it, and stops reading before it.
#[derive(Debug, Default, PartialEq)]
pub struct Asker {
    /// The highest level that the answers may have.
    pub level: Level,
    /// `SUDO_USER`, as the command found it.
    pub sudo_user: Option<String>,
}

/// As [`encode_leveled`], followed by an [`Asker`].
pub fn encode_request<T: Serialize + Leveled>(request: &T, sudo_user: Option<&str>) -> Vec<u8> {
    let mut bytes = encode_leveled(request);
    write(&mut bytes, &Level::HIGHEST);
    write(&mut bytes, &sudo_user);
    bytes
}

fn encode_at<T: Serialize + ?Sized>(level: Level, value: &T) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(128);
    append(&mut bytes, level, value);
    bytes
}

pub(crate) fn append<T: Serialize + ?Sized>(bytes: &mut Vec<u8>, level: Level, value: &T) {
    bytes.push(level.0);
    write(bytes, value);
}

fn write<T: Serialize + ?Sized>(bytes: &mut Vec<u8>, value: &T) {
    rmp_serde::encode::write_named(bytes, value)
        .expect("Brine's types all serialise, and a Vec takes any write");
}

/// Decodes, and requires that what was understood survives another trip.
#[cfg(fuzzing)]
pub fn fuzz<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let value = decode(&[&[Level::ONE.0], bytes].concat()).ok()?;
    assert!(decode::<T>(&encode(&value)).is_ok());
    Some(value)
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    Ok(T::deserialize(&mut decoder(bytes)?)?)
}

/// Decodes a map, and passes over the values that are not wanted without building them.
pub(crate) fn decode_some(
    bytes: &[u8],
    is_wanted: impl Fn(&str) -> bool,
) -> Result<Map<String, Value>, DecodeError> {
    struct Picker<F>(F);

    impl<'de, F: Fn(&str) -> bool> Visitor<'de> for Picker<F> {
        type Value = Map<String, Value>;

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("a map")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
            let mut picked = Map::new();
            while let Some(name) = entries.next_key::<&str>()? {
                if self.0(name) {
                    picked.insert(name.to_owned(), entries.next_value()?);
                } else {
                    entries.next_value::<IgnoredAny>()?;
                }
            }
            Ok(picked)
        }
    }

    Ok(decoder(bytes)?.deserialize_map(Picker(is_wanted))?)
}

pub fn decode_request<T: DeserializeOwned>(bytes: &[u8]) -> Result<(T, Asker), DecodeError> {
    let mut decoder = decoder(bytes)?;
    let request = T::deserialize(&mut decoder)?;
    let asker = Asker {
        level: Level::deserialize(&mut decoder).unwrap_or_default(),
        sudo_user: Option::deserialize(&mut decoder).unwrap_or_default(),
    };
    Ok((request, asker))
}

type Decoder<'a> = rmp_serde::Deserializer<rmp_serde::decode::ReadRefReader<'a, [u8]>>;

fn decoder(bytes: &[u8]) -> Result<Decoder<'_>, DecodeError> {
    let (&format, body) = bytes.split_first().ok_or(DecodeError::Empty)?;
    if !(Level::ONE..=Level::HIGHEST).contains(&Level(format)) {
        return Err(DecodeError::of_format(format));
    }
    let mut decoder = rmp_serde::Deserializer::from_read_ref(body);
    decoder.set_max_depth(MAX_DEPTH);
    Ok(decoder)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operator::Request;

    #[test]
    fn only_the_wanted_part_of_a_map_is_decoded() {
        let bytes = encode(&serde_json::json!({"a": [1, {"b": null}], "b": {"a": 1.5}, "c": "x"}));
        let some = decode_some(&bytes, |name| name == "b").unwrap();
        assert_eq!(Value::from(some), serde_json::json!({"b": {"a": 1.5}}));
        assert!(decode_some(&bytes[..bytes.len() - 1], |name| name == "a").is_err());
        assert!(decode_some(&encode(&Value::from(7)), |_| true).is_err());
    }

    #[test]
    fn a_newer_format_is_refused_by_name_and_zeros_are_damage() {
        let in_format = |format| decode::<bool>(&[format, encode(&true)[1]]);
        assert!(in_format(1).unwrap() && in_format(Level::HIGHEST.0).unwrap());
        let error = in_format(9).unwrap_err();
        assert!(error.is_newer() && error.to_string().contains("format 9"));
        assert!(!in_format(0).unwrap_err().is_newer());
    }

    #[test]
    fn an_unknown_variant_or_field_counts_as_newer() {
        let field = serde_json::json!({"Backup": {"allow_stale": true, "dry_run": true}});
        for bytes in [encode("Teleport"), encode(&field)] {
            let error = decode::<Request>(&bytes).unwrap_err();
            assert!(error.is_newer(), "{error}");
        }
        assert!(!decode::<Request>(&encode(&1.5)).unwrap_err().is_newer());
    }

    #[test]
    fn a_request_names_the_level_of_its_sender_unless_that_is_the_first() {
        let level = |bytes: Vec<u8>| decode_request::<Request>(&bytes).unwrap().1.level;
        assert_eq!(
            level(encode_request(&Request::Status, None)),
            Level::HIGHEST
        );
        assert_eq!(level(encode(&Request::Status)), Level::ONE);
        assert!(encode_request(&Request::Status, None).starts_with(&encode(&Request::Status)));
    }

    #[test]
    fn nesting_is_bounded() {
        const LIST_OF_ONE: u8 = 0x91;
        let nested = |depth| [vec![Level::ONE.0], vec![LIST_OF_ONE; depth], vec![0]].concat();
        assert!(decode::<Value>(&nested(MAX_DEPTH - 1)).is_ok());
        assert!(decode::<Value>(&nested(1_000_000)).is_err());
    }
}
