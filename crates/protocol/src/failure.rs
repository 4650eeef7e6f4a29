//! Why a master did not do what an operator asked.

use serde::{Deserialize, Serialize};

use crate::Level;

/// A whole sentence for people, and a kind for programs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
}

/// Tells a program whether to try again. A lack of permission is a [`crate::access::Denial`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FailureKind {
    /// Nothing was changed or sent. The same request may succeed later, or at another master.
    NoQuorum,
    /// The request may still take effect. Look before asking again.
    OutcomeUnknown,
    /// The request is past a stated limit. Nothing was changed or sent.
    Limit,
    /// The request needs a higher level than some program has. Nothing was changed or sent.
    NeedsUpgrade,
    /// The request belongs to work that was cancelled. Nothing was sent.
    Cancelled,
    /// Only the message says what happened. A kind of a later release reads as this one.
    #[serde(other)]
    Other,
}

impl FailureKind {
    pub fn because(self, message: impl Into<String>) -> Failure {
        Failure {
            kind: self,
            message: message.into(),
        }
    }
}

impl Failure {
    /// Refuses what `needs` more than the `cluster` has.
    pub fn unless_cluster_has(needs: Level, cluster: Level) -> Result<(), Self> {
        if needs <= cluster {
            return Ok(());
        }
        Err(FailureKind::NeedsUpgrade.because(format!(
            "this needs level {needs}, and the cluster has level {cluster}. Upgrade every master, and \
             run `brine-cluster upgrade`. Nothing was changed or sent"
        )))
    }

    pub fn no_quorum() -> Self {
        FailureKind::NoQuorum.because(
            "no quorum: this master cannot reach a majority of its cluster. Nothing was changed or \
             sent, and nothing will take effect later. `brine-cluster status` shows which masters \
             answer; with --allow-stale, reads and jobs use what this master knows",
        )
    }
}
