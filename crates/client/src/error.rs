//! Why a request did not succeed, and whether it may have taken effect.

use std::io;
use std::path::PathBuf;

use brine_protocol::Call;
use brine_protocol::access::Denial;
use brine_protocol::operator::TargetFault;
use brine_protocol::{Failure, FailureKind, Jid};
use brine_wire::WireError;

use crate::responses::SILENCE_LIMIT;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The master did not get the whole request, or the request changes nothing.
    #[error(transparent)]
    Unavailable(ConnectionError),
    /// The master may have got a request that changes something.
    #[error(transparent)]
    OutcomeUnknown(ConnectionError),
    #[error(transparent)]
    Failed(Failure),
    #[error(transparent)]
    Denied(Denial),
    #[error("brine-master's answer does not fit the request; are both of one release?")]
    Unexpected,
    #[error("The target is malformed: {}", .0.cause)]
    BadTarget(TargetFault),
    /// The caller's arguments make no sense.
    #[error("{0}")]
    Invalid(String),
    #[error("there is no job {0}; jobs are kept for keep_jobs_seconds")]
    NoSuchJob(Jid),
    /// A step failed after earlier steps of the same work had been carried out.
    #[error(transparent)]
    Partial(Box<Self>),
    /// Another error, with a sentence on what follows from it.
    #[error("{message}")]
    Explained { kind: ErrorKind, message: String },
}

#[derive(Debug, thiserror::Error)]
pub enum ConnectionError {
    #[error(
        "nothing listens on {}: brine-master is not running with -c {}",
        socket.display(),
        config_dir.display()
    )]
    NotRunning {
        socket: PathBuf,
        config_dir: PathBuf,
    },
    #[error(
        "permission denied on {}; run this as root, or ask for a grant in publisher_acl",
        .0.display()
    )]
    Forbidden(PathBuf),
    #[error("cannot connect to {}", .0.display())]
    Connect(PathBuf, #[source] io::Error),
    #[error("brine-master is hung: it has not answered for {} s", SILENCE_LIMIT.as_secs())]
    Hung,
    #[error("the connection to brine-master was lost")]
    Lost(#[source] WireError),
}

/// What a program needs to know of an [`Error`]. Nothing took effect, except with
/// [`Self::OutcomeUnknown`], [`Self::Partial`] and perhaps [`Self::Failed`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The master does not run, or does not answer.
    Unavailable,
    NoQuorum,
    Limit,
    Denied,
    NeedsUpgrade,
    Invalid,
    NotFound,
    /// The request may have taken effect, or may yet.
    OutcomeUnknown,
    /// A part of the work took effect, and the rest will not.
    Partial,
    /// Only the message says what happened.
    Failed,
}

impl ErrorKind {
    /// The name that the API gives. Scripts rely on it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Unavailable => "unavailable",
            Self::NoQuorum => "no_quorum",
            Self::Limit => "limit",
            Self::Denied => "denied",
            Self::NeedsUpgrade => "needs_upgrade",
            Self::Invalid => "invalid",
            Self::NotFound => "not_found",
            Self::OutcomeUnknown => "outcome_unknown",
            Self::Partial => "partial",
            Self::Failed => "failed",
        }
    }
}

impl From<FailureKind> for ErrorKind {
    fn from(kind: FailureKind) -> Self {
        match kind {
            FailureKind::NoQuorum => Self::NoQuorum,
            FailureKind::OutcomeUnknown => Self::OutcomeUnknown,
            FailureKind::Limit => Self::Limit,
            FailureKind::NeedsUpgrade => Self::NeedsUpgrade,
            FailureKind::Cancelled | FailureKind::Other => Self::Failed,
        }
    }
}

impl From<WireError> for ConnectionError {
    fn from(error: WireError) -> Self {
        match error {
            WireError::Timeout(_) => Self::Hung,
            other => Self::Lost(other),
        }
    }
}

impl Error {
    /// A failure that has no kind.
    pub fn other(message: impl Into<String>) -> Self {
        Self::Failed(FailureKind::Other.because(message))
    }

    pub fn not_available(call: &Call) -> Self {
        Self::Invalid(format!("'{}' is not available.", call.function))
    }

    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Unavailable(ConnectionError::Lost(WireError::TooLarge { .. })) => {
                ErrorKind::Limit
            }
            Self::Unavailable(ConnectionError::Lost(WireError::Decode(error)))
                if error.is_newer() =>
            {
                ErrorKind::NeedsUpgrade
            }
            Self::Unavailable(_) => ErrorKind::Unavailable,
            Self::OutcomeUnknown(_) => ErrorKind::OutcomeUnknown,
            Self::Failed(failure) => failure.kind.into(),
            Self::Denied(_) => ErrorKind::Denied,
            Self::Unexpected => ErrorKind::Failed,
            Self::BadTarget(_) | Self::Invalid(_) => ErrorKind::Invalid,
            Self::NoSuchJob(_) => ErrorKind::NotFound,
            Self::Partial(step) if step.kind() == ErrorKind::OutcomeUnknown => step.kind(),
            Self::Partial(_) => ErrorKind::Partial,
            Self::Explained { kind, .. } => *kind,
        }
    }

    /// The error of the step that failed, whatever was carried out before it.
    pub fn of_last_step(&self) -> &Self {
        match self {
            Self::Partial(step) => step.of_last_step(),
            _ => self,
        }
    }

    /// The message, followed by those of its causes.
    pub fn full_message(&self) -> String {
        let first: &dyn std::error::Error = self;
        let chain = std::iter::successors(Some(first), |error| error.source());
        chain
            .map(ToString::to_string)
            .collect::<Vec<_>>()
            .join(": ")
    }

    /// Adds a sentence on what follows from this error.
    pub fn and(self, consequence: &str) -> Self {
        self.explained(self.kind(), consequence)
    }

    /// As [`Self::and`], when the request may take effect whatever this error was.
    pub fn with_unknown_outcome(self, consequence: &str) -> Self {
        self.explained(ErrorKind::OutcomeUnknown, consequence)
    }

    /// For the error of a request that changes something: adds `advice` unless the change was never
    /// sent, or the master itself has said what became of it.
    pub fn if_unanswered(self, advice: &str) -> Self {
        match self {
            Self::OutcomeUnknown(_) | Self::Unexpected => self.with_unknown_outcome(advice),
            other => other,
        }
    }

    /// Marks the error as [`Self::Partial`] if earlier steps were carried out.
    pub fn after_progress(self, has_progress: bool) -> Self {
        if has_progress {
            Self::Partial(Box::new(self))
        } else {
            self
        }
    }

    fn explained(&self, kind: ErrorKind, consequence: &str) -> Self {
        let cause = self.full_message();
        let stop = if cause.ends_with(['.', '?']) { "" } else { "." };
        let message = format!("{cause}{stop} {consequence}");
        Self::Explained { kind, message }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_after_progress_is_never_one_that_invites_a_retry() {
        let no_quorum = || Error::Failed(Failure::no_quorum());
        assert_eq!(
            no_quorum().after_progress(false).kind(),
            ErrorKind::NoQuorum
        );
        let partial = no_quorum().after_progress(true);
        assert_eq!(partial.kind(), ErrorKind::Partial);
        assert_eq!(partial.of_last_step().kind(), ErrorKind::NoQuorum);
        assert_eq!(partial.full_message(), no_quorum().full_message());

        let lost = Error::OutcomeUnknown(ConnectionError::Hung);
        assert_eq!(lost.after_progress(true).kind(), ErrorKind::OutcomeUnknown);
    }

    #[test]
    fn only_a_change_without_an_answer_gets_the_advice() {
        let unanswered = Error::Unexpected.if_unanswered("Look.");
        assert_eq!(unanswered.kind(), ErrorKind::OutcomeUnknown);
        assert!(unanswered.to_string().ends_with("release? Look."));
        let refused = Error::Failed(Failure::no_quorum()).if_unanswered("Look.");
        assert_eq!(refused.to_string(), Failure::no_quorum().message);
    }
}
