//! Takes in keys that were decided on elsewhere, without overruling a decision made here.

use std::collections::HashSet;

use brine_protocol::keys::{ImportedKey, KeyRef, KeyState};

use crate::{Event, Ledger, MAX_UNACCEPTED, Refusal};

impl Ledger {
    /// For each key in turn, its events. One that the ledger has already has none.
    pub fn import(&self, keys: &[ImportedKey]) -> Vec<Result<Vec<Event>, Refusal>> {
        let (mut slots, mut seen) = (HashSet::new(), HashSet::new());
        let mut room = MAX_UNACCEPTED.saturating_sub(self.unaccepted);
        keys.iter()
            .map(|offered| {
                // Each is judged against the state before the command, so two must not overlap.
                if !slots.insert((&offered.id, offered.state == KeyState::Denied))
                    || !seen.insert((&offered.id, offered.key.fingerprint()))
                {
                    return Err(Refusal::Repeated);
                }
                let events = self.import_one(offered)?;
                if offered.state != KeyState::Accepted && !events.is_empty() {
                    room = room.checked_sub(1).ok_or(Refusal::Full)?;
                }
                Ok(events)
            })
            .collect()
    }

    pub(crate) fn import_all(&self, keys: &[ImportedKey]) -> (Vec<Event>, Vec<(KeyRef, Refusal)>) {
        let (mut events, mut refused) = (Vec::new(), Vec::new());
        for (key, outcome) in keys.iter().zip(self.import(keys)) {
            match outcome {
                Ok(more) => events.extend(more),
                Err(refusal) => refused.push((key.to_ref(), refusal)),
            }
        }
        (events, refused)
    }

    fn import_one(&self, offered: &ImportedKey) -> Result<Vec<Event>, Refusal> {
        let ImportedKey { id, key, state } = offered.clone();
        if id.is_branch() || !id.is_local() {
            return Err(Refusal::NotAMinion);
        }
        let fingerprint = key.fingerprint();
        let slot = self.slot(&id);
        let denied = slot.and_then(|slot| slot.denied.as_ref());
        let held = slot.and_then(|slot| slot.held.as_ref());
        let held = held.or(denied.filter(|denied| denied.fingerprint == fingerprint));
        let was_deleted = self.was_deleted(&id, fingerprint);
        let verdict = match state {
            KeyState::Accepted => Event::KeyAccepted {
                id: id.clone(),
                fingerprint,
            },
            KeyState::Rejected => Event::KeyRejected {
                id: id.clone(),
                fingerprint,
            },
            // These two decide nothing, so whatever is known here stands without a conflict.
            KeyState::Pending if was_deleted || held.is_some() => return Ok(Vec::new()),
            KeyState::Pending => return Ok(vec![Event::KeyRequested { id, key }]),
            KeyState::Denied => {
                let is_news = !was_deleted
                    && denied.is_none()
                    && held.is_none_or(|held| held.fingerprint != fingerprint);
                return Ok(Vec::from_iter(
                    is_news.then_some(Event::KeyDenied { id, key }),
                ));
            }
        };
        match held {
            Some(held) if held.fingerprint != fingerprint => Err(Refusal::OtherKey {
                held: held.fingerprint,
            }),
            Some(held) if held.state == state => Ok(Vec::new()),
            Some(held) if held.state != KeyState::Pending => {
                Err(Refusal::Decided { state: held.state })
            }
            // A deleted minion asks again at once, so being pending says nothing for it.
            _ if was_deleted => Err(Refusal::Deleted),
            Some(_) => Ok(vec![verdict]),
            None => Ok(vec![Event::KeyRequested { id, key }, verdict]),
        }
    }
}
