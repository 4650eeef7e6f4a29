//! How a minion or a branch gets files, pillar and the mine, on a master's `ret_port`.
//!
//! It has a connection of its own, so that a large file never stands in front of a heartbeat. The
//! minion proves its key with a [`crate::login::Hello`], which gets no reply, and then sends one
//! [`Ask`] after another. Any master serves any revision.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::event::{ScheduledRun, SentEvent};
use crate::notes::{MineQuery, Post};
use crate::revision::{Digest, Layers, RevisionId};
use crate::roster::Grains;
use crate::{FleetPath, Level, Leveled, Map, Value, codec};

/// The TLS application protocol.
pub const PROTOCOL: &str = "brine-files/1";

/// The most that an [`Ask`] may take. It has room for the largest grains.
pub const MAX_ASK_BYTES: usize = 2 << 20;

/// The most that one minion's pillar may take.
pub const MAX_PILLAR_BYTES: usize = 64 << 20;

/// The most blobs that one [`Wanted`] should name, to stay within [`MAX_ASK_BYTES`].
pub const MAX_WANTED: usize = 50_000;

/// A master that is at work says so this often.
pub const KEEPALIVE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Ask {
    /// Answered by [`Answer::Current`].
    Current,
    /// Answered by [`Answer::Pieces`], until each blob is whole. All must be of that revision.
    Blobs(RevisionId, Wanted),
    /// Answered by [`Answer::Pillar`].
    Pillar(Layers, PillarQuery),
    /// Answered by [`Answer::Mine`].
    Mine(MineQuery),
    /// Answered by [`Answer::Done`], as is the next.
    Post(Post),
    Push(Push),
    /// Answered by [`Answer::Done`] once a majority holds them, as is the next. With no events it
    /// only asks whether the cluster's level allows them.
    Events(Vec<SentEvent>),
    Scheduled(Box<ScheduledRun>),
    /// Answered by [`Answer::Identities`], at level 2. A branch names the next identity, once it has stored that.
    Identities(Option<crate::VerifyingKey>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PillarQuery {
    /// A minion can name only itself, and a branch only one of its own.
    pub minion: FleetPath,
    pub grains: Grains,
    pub saltenv: Option<String>,
    pub pillarenv: Option<String>,
}

/// The next part of a file for the masters.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Push {
    pub path: String,
    pub offset: u64,
    /// At most [`PUSH_BYTES`].
    pub bytes: ByteBuf,
    pub is_last: bool,
}

pub const PUSH_BYTES: u64 = 1 << 20;

/// Each encoded value after its minion's path. One from the tier above starts with `../`.
pub type MineValues = Vec<(String, ByteBuf)>;

/// Decodes them. A minion goes by its id, or by its path if several have that id.
pub fn by_id(values: MineValues) -> Map<String, Value> {
    let id = |path: &str| path.rsplit('/').next().unwrap_or_default().to_owned();
    let mut counts = HashMap::<_, usize>::new();
    values
        .iter()
        .for_each(|(path, _)| *counts.entry(id(path)).or_default() += 1);
    let named = values.into_iter().filter_map(|(path, value)| {
        let name = Some(id(&path)).filter(|id| counts[id] == 1);
        Some((name.unwrap_or(path), codec::decode(&value).ok()?))
    });
    named.collect()
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Answer {
    /// As in [`crate::session::AesKey`].
    Identities(Vec<crate::VerifyingKey>),
    /// Only shows that the master is alive.
    Working,
    /// Empty if no revision was ever published.
    Current(Layers),
    Pieces(Vec<Piece>),
    Pillar(Rendered),
    Mine(MineValues),
    Done,
    /// This master cannot answer now. Another may.
    Unavailable(String),
    /// No master will answer.
    Refused(String),
}

/// One minion's pillar of each layer, the top tier's first, or else what kept it from rendering.
pub type Rendered = Result<Vec<Pillar>, Vec<String>>;

/// One minion's pillar, encoded in a form that keeps the types of its keys and values.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Pillar(pub ByteBuf);

/// Blobs in order, and how much of the first is there already.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Wanted {
    pub blobs: VecDeque<Digest>,
    pub offset: u64,
}

/// The next bytes of a blob.
#[derive(Clone, Serialize, Deserialize)]
pub struct Piece {
    pub blob: Digest,
    pub bytes: ByteBuf,
    pub is_last: bool,
}

impl Wanted {
    pub fn all(blobs: impl IntoIterator<Item = Digest>) -> Self {
        Self {
            blobs: blobs.into_iter().collect(),
            offset: 0,
        }
    }

    /// Moves past a piece of the first blob.
    pub fn pass(&mut self, piece: &Piece) {
        self.offset += piece.bytes.len() as u64;
        if piece.is_last {
            self.blobs.pop_front();
            self.offset = 0;
        }
    }
}

impl Leveled for Ask {
    fn level(&self) -> Level {
        match self {
            Self::Current
            | Self::Blobs(..)
            | Self::Pillar(..)
            | Self::Mine(_)
            | Self::Post(_)
            | Self::Identities(_)
            | Self::Push(_)
            | Self::Events(_)
            | Self::Scheduled(_) => Level::TWO,
        }
    }
}

impl Leveled for Answer {
    fn level(&self) -> Level {
        match self {
            Self::Working
            | Self::Current(_)
            | Self::Pieces(_)
            | Self::Pillar(_)
            | Self::Mine(_)
            | Self::Identities(_)
            | Self::Done
            | Self::Unavailable(_)
            | Self::Refused(_) => Level::TWO,
        }
    }
}

impl fmt::Debug for Pillar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Pillar(..)")
    }
}

impl fmt::Debug for Push {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Push({:?} at {})", self.path, self.offset)
    }
}

impl fmt::Debug for Piece {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Piece({:?}, {} bytes)", self.blob, self.bytes.len())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn minions_that_share_an_id_go_by_their_paths_and_bad_bytes_spoil_only_their_own() {
        let value = |path: &str| (path.to_owned(), codec::encode(path).into());
        let mut values = Vec::from(["eu/db", "web", "../us/web"].map(value));
        values.push(("bad".into(), vec![0].into()));
        assert_eq!(
            Value::from(by_id(values)),
            json!({"db": "eu/db", "web": "web", "../us/web": "../us/web"})
        );
    }
}
