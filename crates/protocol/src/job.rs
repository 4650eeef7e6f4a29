//! What comes of a job.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::Value;
use crate::codec::{self, DecodeError};

/// The most that one minion's result may take, encoded.
pub const MAX_RETURN_BYTES: usize = 7 << 20;

/// A function's result. Masters pass the value on without decoding it, so one minion's bad bytes
/// cannot spoil a batch that holds the returns of others.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Return {
    /// Zero if the function succeeded.
    pub retcode: i32,
    value: ByteBuf,
}

impl Return {
    /// A value over [`MAX_RETURN_BYTES`] becomes an error that says so.
    pub fn new(value: &Value, retcode: i32) -> Self {
        let encoded = codec::encode(value);
        if encoded.len() > MAX_RETURN_BYTES {
            let size = encoded.len();
            let error =
                format!("ERROR: the result has {size} bytes; the limit is {MAX_RETURN_BYTES}");
            return Self::new(&error.into(), if retcode == 0 { 1 } else { retcode });
        }
        let value = ByteBuf::from(encoded);
        Self { retcode, value }
    }

    pub fn value(&self) -> Result<Value, DecodeError> {
        codec::decode(&self.value)
    }
}

/// A minion's last word on a job.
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
    /// It never got the job, and will not run it.
    Offline,
    /// It may have got the job. A late return replaces this.
    Unreachable,
    Interrupted,
    /// Its key was deleted or rejected before it returned.
    Revoked,
    /// A list named it, and no accepted key has that id.
    Unknown,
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
        let returned = Return::new(&"x".repeat(MAX_RETURN_BYTES).into(), 0);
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
