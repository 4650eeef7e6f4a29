//! Large messages in parts, between which heartbeats and small jobs can pass on a slow link.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Leveled;
use crate::codec::{self, DecodeError};

/// A piece of an encoded message. One message is sent after another, and its parts in order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    /// Counts up in each direction of a session or a link.
    pub message: u64,
    pub offset: usize,
    pub is_last: bool,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}

/// How far the parts have come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub message: u64,
    pub end: usize,
}

impl Part {
    /// At most `most` bytes of `whole`, from `offset` on.
    pub fn of(message: u64, whole: &[u8], offset: usize, most: usize) -> Self {
        let end = whole.len().min(offset + most);
        Self {
            message,
            offset,
            is_last: end == whole.len(),
            bytes: whole[offset..end].to_vec(),
        }
    }

    pub fn position(&self) -> Position {
        Position {
            message: self.message,
            end: self.offset.saturating_add(self.bytes.len()),
        }
    }
}

/// A message that has a variant for a [`Part`] of another.
pub trait InParts: Serialize + DeserializeOwned + Leveled {
    fn of_part(part: Part) -> Self;

    fn into_part(self) -> Result<Part, Self>;
}

/// Puts messages together again. One that lacks a part is never given out.
#[derive(Default)]
pub struct Assembly {
    message: u64,
    bytes: Vec<u8>,
}

impl Assembly {
    /// Returns the message if this part completes it. A message of over `limit` bytes is dropped.
    pub fn add(&mut self, part: Part, limit: usize) -> Option<Vec<u8>> {
        if part.message > self.message {
            (self.message, self.bytes) = (part.message, Vec::new());
        }
        if (part.message, part.offset) != (self.message, self.bytes.len())
            || part.position().end > limit
        {
            return None;
        }
        self.bytes.extend(part.bytes);
        part.is_last.then(|| self.abandon())
    }

    /// The message itself, or the one that it completes as a part.
    pub fn take<M: InParts>(&mut self, message: M, limit: usize) -> Result<Option<M>, DecodeError> {
        match message.into_part() {
            Ok(part) => self
                .add(part, limit)
                .map(|whole| codec::decode(&whole))
                .transpose(),
            Err(whole) => Ok(Some(whole)),
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    /// Ends the message that is under way, and returns what has come of it.
    pub fn abandon(&mut self) -> Vec<u8> {
        self.message = self.message.saturating_add(1);
        std::mem::take(&mut self.bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_messages_come_out_whatever_is_lost_or_repeated() {
        let messages = [b"abcdef", b"ABCDEF"];
        let part =
            |number: usize| Part::of(number as u64 / 3, messages[number / 3], number % 3 * 2, 2);
        let assemble = |numbers: &[usize], limit| {
            let mut assembly = Assembly::default();
            Vec::from_iter(
                numbers
                    .iter()
                    .filter_map(|number| assembly.add(part(*number), limit)),
            )
        };
        assert_eq!(assemble(&[0, 1, 2, 3, 4, 5], 6), messages);
        assert_eq!(assemble(&[0, 0, 1, 0, 2, 2, 0, 1, 2], 6), [messages[0]]);
        assert_eq!(assemble(&[0, 2, 3, 1, 4, 2, 5], 6), [messages[1]]);
        assert!(assemble(&[0, 4, 2], 6).is_empty() && assemble(&[0, 1, 2], 5).is_empty());
    }
}
