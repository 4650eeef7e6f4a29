//! What comes of a job.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::codec::{self, DecodeError};
use crate::{FleetPath, Level, Leveled, Value};

/// The most that one minion's result may take, encoded.
pub const MAX_RETURN_BYTES: usize = 1 << 30;

/// The most that a result may take which travels in one message.
pub const MAX_WHOLE_RETURN_BYTES: usize = 7 << 20;

pub const CHUNK_BYTES: usize = 256 << 10;

/// A function's result. Masters pass the value on without decoding it, so one minion's bad bytes
/// cannot spoil a batch that holds the returns of others.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Return {
    /// Zero if the function succeeded.
    pub retcode: i32,
    /// How many [`Chunk`]s come before `value`.
    #[serde(default, skip_serializing_if = "is_zero")]
    chunks: u32,
    value: ByteBuf,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

/// A part of a large result. Chunks travel and are stored one by one, ahead of their return.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chunk {
    pub index: u32,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}

impl Chunk {
    pub fn is_within_limits(&self) -> bool {
        self.bytes.len() == CHUNK_BYTES && (self.index as usize) < MAX_RETURN_BYTES / CHUNK_BYTES
    }
}

impl Return {
    /// A value that takes over `limit` bytes becomes an error that says so.
    pub fn new(value: &Value, retcode: i32, limit: usize) -> Self {
        let encoded = codec::encode(value);
        if encoded.len() > limit {
            let cause = format!(
                "the result was cut: it has {} bytes, and the limit is {limit}",
                encoded.len()
            );
            return Self::failure(&cause, if retcode == 0 { 1 } else { retcode });
        }
        Self {
            retcode,
            chunks: 0,
            value: encoded.into(),
        }
    }

    pub fn failure(cause: &str, retcode: i32) -> Self {
        Self {
            retcode,
            chunks: 0,
            value: codec::encode(&format!("ERROR: {cause}")).into(),
        }
    }

    /// Takes out all whole chunks.
    pub fn split_off_chunks(&mut self) -> Vec<u8> {
        let chunks = self.value.len() / CHUNK_BYTES;
        self.chunks += chunks as u32;
        let rest = self.value.split_off(chunks * CHUNK_BYTES);
        std::mem::replace(&mut self.value, rest.into()).into_vec()
    }

    pub fn chunks(&self) -> u32 {
        self.chunks
    }

    /// Puts back what [`Return::split_off_chunks`] took out.
    pub fn join(&mut self, mut chunks: Vec<u8>) {
        if chunks.len() == self.chunks as usize * CHUNK_BYTES {
            chunks.append(&mut self.value);
            (self.chunks, self.value) = (0, chunks.into());
        }
    }

    pub fn value(&self) -> Result<Value, DecodeError> {
        match self.chunks {
            0 => codec::decode(&self.value),
            _ => Err(DecodeError::Malformed("a part of it is missing".into())),
        }
    }
}

/// How a job ended on a minion.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Completion {
    Returned(Return),
    /// The minion stopped while the job ran, and will not start it again.
    Interrupted,
}

impl Completion {
    /// Roughly the bytes that it takes in a message.
    pub fn size(&self) -> usize {
        match self {
            Self::Returned(returned) => returned.value.len(),
            Self::Interrupted => 0,
        }
    }
}

/// What is known of one targeted minion.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Returned(Return),
    /// Still at work. Another outcome follows.
    Running,
    /// It never got the job, and will not run it. The cause may be a branch that is cut off.
    Offline(Option<FleetPath>),
    /// It may have got the job. A late return replaces this.
    Unreachable(Option<FleetPath>),
    Interrupted,
    /// Its key was deleted or rejected before it returned.
    Revoked,
    /// A list named it, and no accepted key has that id.
    Unknown,
    /// For a branch: it has never said who is in it, so none of them was targeted.
    Unheard,
    /// Its branch does not let that operator run the job.
    Refused,
    /// The job was cancelled before it was sent there, and will not run there.
    Cancelled,
    /// Its batch run or its rollout ended before its turn.
    Skipped,
}

impl Outcome {
    /// Whether no other can follow.
    pub fn is_final(&self) -> bool {
        !matches!(self, Self::Running | Self::Unreachable(_))
    }

    /// Roughly the bytes that it takes in a message.
    pub fn size(&self) -> usize {
        match self {
            Self::Returned(returned) => returned.value.len(),
            _ => 0,
        }
    }
}

impl Leveled for Completion {
    fn level(&self) -> Level {
        match self {
            Self::Returned(_) | Self::Interrupted => Level::ONE,
        }
    }
}

impl Leveled for Outcome {
    fn level(&self) -> Level {
        match self {
            Self::Returned(_)
            | Self::Running
            | Self::Offline(_)
            | Self::Unreachable(_)
            | Self::Interrupted
            | Self::Revoked
            | Self::Unknown
            | Self::Unheard
            | Self::Refused => Level::ONE,
            Self::Cancelled | Self::Skipped => Level::TWO,
        }
    }
}

impl From<Completion> for Outcome {
    fn from(completion: Completion) -> Self {
        match completion {
            Completion::Returned(returned) => Self::Returned(returned),
            Completion::Interrupted => Self::Interrupted,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_oversized_result_is_a_failure_that_says_why() {
        let returned = Return::new(&"x".repeat(100).into(), 0, 100);
        assert_eq!(returned.retcode, 1);
        assert!(
            returned
                .value()
                .unwrap()
                .to_string()
                .contains("the limit is")
        );
    }
}
