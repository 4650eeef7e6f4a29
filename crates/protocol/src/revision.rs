//! Revisions of files and pillar, as masters store them. Names are permanent.
//!
//! Everything is a **blob**, whose name is its SHA-256. A revision's name is that of its
//! [`Manifest`], which names the [`Page`]s of each environment, and those name the files.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use sha2::{Digest as _, Sha256};

use crate::seal::{self, Purpose};
use crate::{Fingerprint, Level, Leveled, Map, OpenError, RequestId, Secret, Value};

/// The SHA-256 of a blob.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Digest(#[serde(with = "serde_bytes")] pub [u8; 32]);

/// The digest of a revision's manifest.
pub type RevisionId = Digest;

/// The revisions that a job reads: its own cluster's, if that has one, and then those of each tier above.
/// Of two that have a file, the first wins.
pub type Layers = Vec<RevisionId>;

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    pub fn from_hex(text: &str) -> Option<Self> {
        hex::FromHex::from_hex(text).ok().map(Self)
    }

    /// What people call a revision.
    pub fn short(&self) -> String {
        hex::encode(&self.0[..6])
    }

    /// What people call [`Layers`].
    pub fn joined(layers: &[Self]) -> String {
        Vec::from_iter(layers.iter().map(Self::short)).join("+")
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.short())
    }
}

/// Every minion may read it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    /// The cluster that published it, and that alone can render its pillar.
    pub cluster: Fingerprint,
    /// Each with its pages, in the order of their paths.
    pub environments: Vec<Environment<Vec<Digest>>>,
    pub options: TreeOptions,
    /// The blob of the sealed [`PillarTree`].
    pub pillar: Digest,
    /// Set if it is no tree, but one file of `brine-cp` in parts. It makes the name one that nobody can guess.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parcel: Option<RequestId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Environment<T> {
    /// [`ANY_ENVIRONMENT`] stands for every name that no other has.
    pub name: String,
    /// False if it is used only when it is asked for by name.
    pub is_listed: bool,
    pub content: T,
}

impl<T> Environment<T> {
    /// The same environment with other content.
    pub fn with<U>(&self, content: U) -> Environment<U> {
        Environment {
            name: self.name.clone(),
            is_listed: self.is_listed,
            content,
        }
    }
}

/// The only environment of a parcel, and the most that one of its files takes.
pub const PARCEL: &str = "parcel";
pub const PARCEL_PART_BYTES: u64 = 4 << 20;

pub const ANY_ENVIRONMENT: &str = "__env__";

/// A run of an environment's entries. An edit changes one page, so little else moves.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Page(pub Vec<Entry>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    pub path: String,
    /// `None` for a folder.
    pub file: Option<File>,
    /// Where it leads, if it is a symbolic link. The rest describes what is there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link: Option<String>,
}

/// It is encoded as a triple.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "(Digest, u64, u32)", into = "(Digest, u64, u32)")]
pub struct File {
    pub digest: Digest,
    pub size: u64,
    pub mode: u32,
}

impl From<(Digest, u64, u32)> for File {
    fn from((digest, size, mode): (Digest, u64, u32)) -> Self {
        Self { digest, size, mode }
    }
}

impl From<File> for (Digest, u64, u32) {
    fn from(file: File) -> Self {
        (file.digest, file.size, file.mode)
    }
}

/// The options that decide what a tree means. They travel with it, so it means the same everywhere.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TreeOptions {
    pub top_file: String,
    /// Whether each environment's top file speaks only for itself.
    pub keeps_tops_apart: bool,
    pub renderer: String,
    pub fails_hard: bool,
    /// Jinja's options for other templates, and for SLS files.
    pub jinja: [Map<String, Value>; 2],
    pub allows_undefined: bool,
    pub nodegroups: BTreeMap<String, Vec<String>>,
}

/// As [`TreeOptions`], for pillar.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PillarOptions {
    pub merge_strategy: String,
    pub merges_lists: bool,
    pub includes_override: bool,
    /// Whether a minion is told only where its pillar has failed, as the cause may quote a secret.
    pub hides_causes: bool,
}

/// One source of pillar.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum PillarPart<T> {
    /// A tree with a top file of its own.
    Files(Vec<Environment<T>>),
    Command(PillarCommand),
}

impl<T> PillarPart<T> {
    pub fn environments(&self) -> &[Environment<T>] {
        match self {
            Self::Files(environments) => environments,
            Self::Command(_) => &[],
        }
    }

    /// The same part with other content in each environment.
    pub fn try_map<U, E>(
        &self,
        mut make: impl FnMut(&T) -> Result<U, E>,
    ) -> Result<PillarPart<U>, E> {
        Ok(match self {
            Self::Files(environments) => {
                let made = environments
                    .iter()
                    .map(|one| Ok(one.with(make(&one.content)?)));
                PillarPart::Files(made.collect::<Result<_, E>>()?)
            }
            Self::Command(command) => PillarPart::Command(command.clone()),
        })
    }
}

/// A shell command of `ext_pillar`, by what it prints.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum PillarCommand {
    Yaml(String),
    Json(String),
}

/// Each under its path.
pub type PillarFiles = BTreeMap<String, ByteBuf>;

/// All that pillar is rendered from.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PillarTree {
    /// Each is merged into those before it.
    pub parts: Vec<PillarPart<PillarFiles>>,
    pub options: PillarOptions,
}

impl PillarTree {
    /// Equal trees give equal bytes, so masters with equal folders name the same revision.
    pub fn seal(&self, key: &Secret) -> Vec<u8> {
        seal::seal_repeatably(key, Purpose::Pillar, self)
    }

    pub fn open(key: &Secret, sealed: &[u8]) -> Result<Self, OpenError> {
        seal::open(key, Purpose::Pillar, sealed)
    }
}

/// What the ledger says of a revision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Publication {
    pub revision: RevisionId,
    /// The revision that the master's own folders would be without Git.
    pub folders: Digest,
    /// Whether those have any file.
    pub has_folders: bool,
    /// Each Git commit in it, after the environment that it is for.
    pub commits: Vec<(String, String)>,
}

impl Leveled for Manifest {
    fn level(&self) -> Level {
        Level::TWO
    }
}

impl Leveled for Page {
    fn level(&self) -> Level {
        Level::TWO
    }
}

impl Leveled for PillarTree {
    fn level(&self) -> Level {
        Level::TWO
    }
}
