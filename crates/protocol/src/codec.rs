//! The one encoding of messages and stored records: a version byte, then MessagePack.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The format that this release writes, and the newest that it reads.
pub const VERSION: u8 = 1;

/// How deeply lists and maps may nest in anything decoded.
pub const MAX_DEPTH: usize = 128;

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("it is empty")]
    Empty,
    #[error("it is in format {0}, and this release reads format {VERSION}; upgrade this program")]
    Version(u8),
    #[error("it is malformed: {0}")]
    Malformed(String),
}

pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(128);
    bytes.push(VERSION);
    rmp_serde::encode::write_named(&mut bytes, value)
        .expect("Brine's types all serialise, and a Vec takes any write");
    bytes
}

/// Decodes, and requires that what was understood survives another trip.
#[cfg(fuzzing)]
pub fn fuzz<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let value = decode(&[&[VERSION], bytes].concat()).ok()?;
    assert!(decode::<T>(&encode(&value)).is_ok());
    Some(value)
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    let body = match bytes.split_first() {
        None => return Err(DecodeError::Empty),
        Some((&VERSION, body)) => body,
        Some((&other, _)) => return Err(DecodeError::Version(other)),
    };
    let mut decoder = rmp_serde::Deserializer::from_read_ref(body);
    decoder.set_max_depth(MAX_DEPTH);
    T::deserialize(&mut decoder).map_err(|error| DecodeError::Malformed(error.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Value;

    #[test]
    fn a_newer_format_is_refused_by_name() {
        let mut bytes = encode(&true);
        bytes[0] = VERSION + 1;
        let error = decode::<bool>(&bytes).unwrap_err();
        assert!(error.to_string().contains("format 2"), "{error}");
    }

    #[test]
    fn nesting_is_bounded() {
        const LIST_OF_ONE: u8 = 0x91;
        let nested = |depth| [vec![VERSION], vec![LIST_OF_ONE; depth], vec![0]].concat();
        assert!(decode::<Value>(&nested(MAX_DEPTH - 1)).is_ok());
        assert!(decode::<Value>(&nested(1_000_000)).is_err());
    }
}
