//! What an operator asks about revisions of files and pillar.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::files::Ask;
use crate::revision::{Digest, RevisionId};
use crate::{LogIndex, Map, Target, Value};

/// A revision is named by the start of its digest. Without a name, the current one is meant.
/// Unless it says otherwise, each is answered by [`super::Response::Document`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum RevisionRequest {
    /// Publishes this master's folders, whatever they were before.
    Update {
        activates: bool,
    },
    /// Without a name, to the one that was current before.
    Rollback {
        to: Option<String>,
    },
    /// Stops serving the revisions of a tier above that is gone.
    DropInherited,
    /// Answered by [`super::Response::Revision`].
    Find {
        name: String,
    },
    List,
    Environments {
        revision: Option<String>,
    },
    Paths {
        revision: Option<String>,
        environment: String,
        wants_folders: bool,
    },
    /// Without `from`, from the one that was current before `to`.
    Diff {
        from: Option<String>,
        to: Option<String>,
    },
    Pillar {
        revision: Option<String>,
        minion: String,
        saltenv: Option<String>,
        pillarenv: Option<String>,
        /// They are laid over those that the master remembers.
        grains: Map<String, Value>,
    },
    Drift(Target),
    Mine {
        target: Target,
        function: String,
    },
    /// For `brine-ssh`, on behalf of a host. Answered by [`super::Response::Relayed`].
    Relay(Box<Ask>),
    /// A part of a file of `brine-cp`. It has no answer.
    LeavePart(ByteBuf),
    /// The file that is these parts. Answered by [`super::Response::Revision`].
    MakeParcel(Vec<Digest>),
    /// For a backup of the ledger up to `index`: the revision that was current then, and up to
    /// `more` of the latest others. Answered by [`super::Response::Exported`], and then
    /// [`super::Response::Pieces`].
    Export {
        index: LogIndex,
        more: usize,
    },
}

/// The revisions whose blobs follow.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Exported(pub Vec<RevisionId>);

/// How a master's own folders stand to the cluster's current revision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", from = "String")]
pub enum FolderState {
    Current,
    Differ,
    Missing,
}

impl From<FolderState> for String {
    fn from(state: FolderState) -> Self {
        match state {
            FolderState::Current => "current",
            FolderState::Differ => "differ",
            FolderState::Missing => "missing",
        }
        .into()
    }
}

/// It is sent as a word, so that a later release can add one.
impl From<String> for FolderState {
    fn from(word: String) -> Self {
        match &*word {
            "current" => Self::Current,
            "missing" => Self::Missing,
            _ => Self::Differ,
        }
    }
}
