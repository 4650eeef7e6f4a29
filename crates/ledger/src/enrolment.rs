//! Join tokens, seeded keys, keys that replace themselves, and which minions are ephemeral. Names are permanent.

use std::collections::BTreeMap;
use std::time::Duration;

use brine_protocol::enrol::Terms;
use brine_protocol::keys::KeyState;
use brine_protocol::revision::Digest;
use brine_protocol::{Fingerprint, FleetPath, MinionPublicKey, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{Ledger, Origin, Standing};

/// With this many that can still be used, the ledger records no more.
pub const MAX_TOKENS: usize = 100_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Action {
    NewToken(Digest, Terms),
    RevokeToken(Digest),
    /// The master that proposes it has matched the id against the token's globs.
    Join {
        id: FleetPath,
        key: MinionPublicKey,
        token: Digest,
    },
    Seed {
        id: FleetPath,
        key: MinionPublicKey,
        replaces: bool,
    },
    /// The master that proposes it has checked the word of the key `from`.
    Succeed {
        id: FleetPath,
        from: Fingerprint,
        key: MinionPublicKey,
    },
    MarkEphemeral {
        ids: Vec<FleetPath>,
        absence: Option<Duration>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Event {
    TokenMade(Digest, Terms),
    TokenRevoked(Digest),
    TokenUsed(Digest, FleetPath),
    MarkedEphemeral(FleetPath, Duration),
    MarkedPermanent(FleetPath),
}

impl Event {
    pub fn name(&self) -> &'static str {
        match self {
            Self::TokenMade(..) => "TokenMade",
            Self::TokenRevoked(_) => "TokenRevoked",
            Self::TokenUsed(..) => "TokenUsed",
            Self::MarkedEphemeral(..) => "MarkedEphemeral",
            Self::MarkedPermanent(_) => "MarkedPermanent",
        }
    }

    pub(crate) fn minion(&self) -> Option<&FleetPath> {
        match self {
            Self::TokenUsed(_, id) | Self::MarkedEphemeral(id, _) | Self::MarkedPermanent(id) => {
                Some(id)
            }
            Self::TokenMade(..) | Self::TokenRevoked(_) => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Token {
    /// Its `uses` are those that are left.
    pub terms: Terms,
    pub expires: Timestamp,
    pub maker: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Enrolment {
    /// By hash. Some may have expired.
    pub tokens: BTreeMap<Digest, Token>,
    /// Each with the absence after which its key is deleted.
    pub ephemeral: BTreeMap<FleetPath, Duration>,
}

impl Enrolment {
    pub(crate) fn apply(&mut self, event: &Event, origin: &Origin) {
        match event {
            Event::TokenMade(hash, terms) => {
                self.tokens.retain(|_, token| origin.at < token.expires);
                let token = Token {
                    terms: terms.clone(),
                    expires: origin.at.plus(terms.valid),
                    maker: origin.who.clone(),
                };
                self.tokens.insert(*hash, token);
            }
            Event::TokenUsed(hash, _)
                if let Some(token) = self
                    .tokens
                    .get_mut(hash)
                    .filter(|token| token.terms.uses > 1) =>
            {
                token.terms.uses -= 1
            }
            Event::TokenUsed(hash, _) | Event::TokenRevoked(hash) => drop(self.tokens.remove(hash)),
            Event::MarkedEphemeral(id, absence) => _ = self.ephemeral.insert(id.clone(), *absence),
            Event::MarkedPermanent(id) => _ = self.ephemeral.remove(id),
        }
    }
}

type Decision = Result<Vec<crate::Event>, &'static str>;

impl Ledger {
    /// The events of an action, or why it is refused. One that would change nothing has none.
    pub fn enrol(&self, action: &Action, now: Timestamp) -> Decision {
        let (own, state) = (
            |event: Event| crate::Event::Enrolment(event.into()),
            self.enrolment(),
        );
        match action {
            Action::NewToken(hash, _) if state.tokens.contains_key(hash) => Ok(Vec::new()),
            Action::NewToken(..)
                if state
                    .tokens
                    .values()
                    .filter(|token| now < token.expires)
                    .count()
                    >= MAX_TOKENS =>
            {
                Err("too many tokens are in force; revoke some")
            }
            Action::NewToken(hash, terms) => Ok(vec![own(Event::TokenMade(*hash, terms.clone()))]),
            Action::RevokeToken(hash) => Ok(Vec::from_iter(
                state
                    .tokens
                    .contains_key(hash)
                    .then(|| own(Event::TokenRevoked(*hash))),
            )),
            Action::Join { id, key, token } => {
                let Token { terms, expires, .. } = state
                    .tokens
                    .get(token)
                    .ok_or("it is unknown, used up, revoked or expired")?;
                if now >= *expires {
                    return Err("it has expired");
                } else if terms.is_for_branch != id.is_branch() {
                    return Err("a token admits either minions or branches");
                }
                let mut events = self.admit(id, key, terms.replaces)?;
                if !events.is_empty() {
                    events.push(own(Event::TokenUsed(*token, id.clone())));
                    events.extend(
                        terms
                            .absence
                            .filter(|_| !id.is_branch())
                            .map(|absence| own(Event::MarkedEphemeral(id.clone(), absence))),
                    );
                }
                Ok(events)
            }
            Action::Seed { id, .. } if id.is_branch() || !id.is_local() => {
                Err("only the key of one of this cluster's own minions can be added")
            }
            Action::Seed { id, key, replaces } => self.admit(id, key, *replaces),
            Action::Succeed { id, from, key } => match self.standing(id, *from) {
                _ if self.was_deleted(id, key.fingerprint()) => {
                    Err("that key was deleted or replaced before")
                }
                Standing::Accepted { .. } if *from != key.fingerprint() => {
                    Ok(vec![crate::Event::KeyReplaced {
                        id: id.clone(),
                        key: key.clone(),
                    }])
                }
                _ => Err("the key before it is not accepted"),
            },
            Action::MarkEphemeral { ids, absence } => {
                let is_news = |id: &&FleetPath| {
                    !id.is_branch()
                        && self.accepted_since(id.as_str()).is_some()
                        && state.ephemeral.get(*id) != absence.as_ref()
                };
                let mark = |id: &FleetPath| {
                    absence.map_or(Event::MarkedPermanent(id.clone()), |absence| {
                        Event::MarkedEphemeral(id.clone(), absence)
                    })
                };
                Ok(ids.iter().filter(is_news).map(mark).map(own).collect())
            }
        }
    }

    /// A key that only waits under the id gives way, so that no stranger can block a name.
    fn admit(&self, id: &FleetPath, key: &MinionPublicKey, replaces: bool) -> Decision {
        let fingerprint = key.fingerprint();
        let held = self.slot(id).and_then(|slot| slot.held.as_ref());
        let (requested, accepted) = (
            crate::Event::KeyRequested {
                id: id.clone(),
                key: key.clone(),
            },
            crate::Event::KeyAccepted {
                id: id.clone(),
                fingerprint,
            },
        );
        match held.map(|held| (held.state, held.fingerprint)) {
            Some((KeyState::Accepted, held)) if held == fingerprint => Ok(Vec::new()),
            Some((KeyState::Rejected, _)) => Err("this id is rejected"),
            _ if self.was_deleted(id, fingerprint) => {
                Err("this key was deleted, and only `brine-key -a` brings it back")
            }
            Some((_, held)) if held == fingerprint => Ok(vec![accepted]),
            Some((KeyState::Accepted, _)) if !replaces => {
                Err("another key is accepted under this id, and --replace was not given")
            }
            Some((_, held)) => Ok(vec![
                crate::Event::KeyDeleted {
                    id: id.clone(),
                    fingerprint: held,
                },
                requested,
                accepted,
            ]),
            None => Ok(vec![requested, accepted]),
        }
    }
}
