//! What an upper and a lower master say to each other, through a syndic.
//!
//! The upper master asks, and the lower one answers. No message upward can carry a job, and every
//! path in one is relative to the lower cluster, so none can name another branch.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use zeroize::Zeroizing;

use crate::operator::Request;
use crate::operator::{KeyRequest, Response};
use crate::parts::{InParts, Part};
use crate::revision::Layers;
use crate::roster::Listing;
use crate::seal::{self, Purpose};
use crate::{
    Address, Call, Fingerprint, FleetPath, Jid, JobId, Level, Leveled, OpenError, Secret, Target,
    TargetRef, Timestamp,
};

/// How often the upper master sends [`Down::Pulse`].
pub const PULSE: Duration = Duration::from_secs(1);

/// The most questions that one link has open.
pub const MAX_QUESTIONS: usize = 8192;

/// Tells the answers to questions that are open at once apart.
pub type QuestionId = u64;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(
    clippy::large_enum_variant,
    reason = "nearly all that are queued are questions"
)]
pub enum Down {
    Pulse {
        clock: Timestamp,
        /// As for a minion; see [`crate::session::Pulse`].
        is_fit: bool,
        /// The login address of every upper master.
        masters: Vec<Address>,
        /// The upper cluster's level. Nothing above it is sent up.
        #[serde(default, skip_serializing_if = "Level::is_one")]
        level: Level,
    },
    Ask(QuestionId, Question),
    Cancel(QuestionId),
    /// The last message, with a whole sentence on why.
    Refused(String),
    /// Of a large message of another variant.
    Part(Part),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Up {
    /// The first message.
    Open {
        identity: Fingerprint,
        /// The lower master, beside which the syndic runs.
        master: String,
        /// The lower cluster's level. Nothing above it is sent down.
        #[serde(default, skip_serializing_if = "Level::is_one")]
        level: Level,
    },
    Pulse {
        echo: Timestamp,
        clock: Timestamp,
        has_quorum: bool,
        /// The lower cluster's level, which may have risen since [`Up::Open`].
        #[serde(default, skip_serializing_if = "Level::is_one")]
        level: Level,
    },
    /// At first the whole roster, and then what changes. `None` takes a path off it.
    Roster {
        changes: Vec<(FleetPath, Option<Listing>)>,
        /// Whether these bring it up to date.
        is_last: bool,
    },
    /// As an operator would get it, up to the one that [`Response::is_last`].
    Answer(QuestionId, Response),
    /// Of a large message of another variant.
    Part(Part),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Question {
    /// Runs the job, unless it is known already, and reports the outcomes of its targets.
    Follow(Relayed),
    /// Answered by [`Response::Tree`].
    Tree,
    Keys {
        /// A branch further down, if the request is not for the lower cluster itself.
        branch: Option<FleetPath>,
        who: String,
        request: KeyRequest,
    },
    /// One for which [`Request::is_lookup`] holds.
    Lookup { who: String, request: Box<Request> },
}

/// A job on its way down.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Relayed {
    pub job: JobId,
    pub jid: Jid,
    pub call: Arc<Call>,
    pub target: Target,
    /// The targets of which the upper cluster lacks an outcome. After a cut, this is all it takes to carry on.
    pub targets: Vec<TargetRef>,
    /// The earliest that its deadline can be on the lower master's clock. It is not a span, as
    /// the message may be held up for any time.
    pub deadline: Timestamp,
    /// How much later than `deadline` the true deadline can be.
    pub slack: Duration,
    /// The job's age, if it may have been sent down before.
    pub age_if_sent: Option<Duration>,
    pub who: String,
    pub allow_stale: bool,
    /// As in [`crate::session::Order`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub marked_read_only: bool,
    /// The level that the branch must have to run the job as meant.
    #[serde(default, skip_serializing_if = "Level::is_one")]
    pub needs: Level,
    /// How many leading chunks of each target's return the upper cluster has already.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub held_chunks: BTreeMap<FleetPath, u32>,
    /// See [`crate::access::Identity::sudo_user`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sudo_user: Option<String>,
    /// The files and pillar that it reads above.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub revisions: Layers,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_cancelled: bool,
}

impl InParts for Down {
    fn of_part(part: Part) -> Self {
        Self::Part(part)
    }

    fn into_part(self) -> Result<Part, Self> {
        match self {
            Self::Part(part) => Ok(part),
            whole => Err(whole),
        }
    }
}

impl InParts for Up {
    fn of_part(part: Part) -> Self {
        Self::Part(part)
    }

    fn into_part(self) -> Result<Part, Self> {
        match self {
            Self::Part(part) => Ok(part),
            whole => Err(whole),
        }
    }
}

impl Leveled for Down {
    fn level(&self) -> Level {
        match self {
            Self::Ask(_, question) => question.level(),
            Self::Part(_) => Level::TWO,
            Self::Pulse { .. } | Self::Cancel(_) | Self::Refused(_) => Level::ONE,
        }
    }
}

impl Leveled for Up {
    fn level(&self) -> Level {
        match self {
            Self::Answer(_, response) => response.level(),
            Self::Part(_) => Level::TWO,
            Self::Roster { changes, .. } => Level::of_all(changes.iter().map(|(_, new)| new)),
            Self::Open { .. } | Self::Pulse { .. } => Level::ONE,
        }
    }
}

impl Leveled for Question {
    fn level(&self) -> Level {
        match self {
            Self::Follow(relayed)
                if !relayed.held_chunks.is_empty()
                    || relayed.sudo_user.is_some()
                    || !relayed.revisions.is_empty()
                    || relayed.is_cancelled =>
            {
                relayed.needs.max(relayed.target.level()).max(Level::TWO)
            }
            Self::Follow(relayed) => relayed.needs.max(relayed.target.level()),
            Self::Keys { request, .. } => request.level(),
            Self::Tree => Level::ONE,
            Self::Lookup { .. } => Level::TWO,
        }
    }
}

/// The private key with which all of a cluster's syndics log in, as the ledger holds it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SealedUplinkKey(ByteBuf);

/// That key, in PEM.
#[derive(Clone, Serialize, Deserialize)]
pub struct UplinkKey(pub Zeroizing<String>);

impl UplinkKey {
    pub fn seal(&self, key: &Secret) -> SealedUplinkKey {
        SealedUplinkKey(seal::seal(key, Purpose::UplinkKey, self).into())
    }
}

impl SealedUplinkKey {
    pub fn open(&self, key: &Secret) -> Result<UplinkKey, OpenError> {
        seal::open(key, Purpose::UplinkKey, &self.0)
    }
}

impl std::fmt::Debug for UplinkKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("UplinkKey(..)")
    }
}
