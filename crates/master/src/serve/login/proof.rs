//! Accepts a key for which a join token speaks, or the key before it.

use std::time::{Duration, Instant};

use brine_access::Throttle;
use brine_jobs::Glob;
use brine_ledger::enrolment::Action;
use brine_ledger::{Ledger, Standing};
use brine_protocol::login::Applicant;
use brine_protocol::{FleetPath, RequestId, Timestamp, enrol};
use parking_lot::Mutex;

use crate::serve::Master;

/// Each replaced key stays in the ledger, and no person has to agree to it. So an id has this many
/// turns at a master, and gets one back in each period.
const RENEWALS: (u32, Duration) = (20, Duration::from_mins(10));

pub(super) struct Proofs {
    renewals: Mutex<Throttle<FleetPath>>,
}

impl Proofs {
    pub(super) fn new() -> Self {
        Self {
            renewals: Mutex::new(Throttle::new(RENEWALS.0, RENEWALS.1)),
        }
    }

    /// An error says why to try later. A proof that does not hold is logged, and the key then fares as any other.
    /// `is_login` is false for a connection that only asks for files.
    pub(super) async fn take(
        &self,
        master: &Master,
        applicant: &Applicant,
        is_login: bool,
    ) -> Result<(), String> {
        let (cluster, id, key) = (&master.cluster, applicant.id(), applicant.fingerprint());
        if cluster.read().holds_logins() {
            return Err(
            "this cluster was restored, and holds all logins until `brine-cluster release-logins`"
                .into(),
        );
        }
        let standing = || cluster.read().standing(id, key);
        if matches!(standing(), Standing::Accepted { .. }) {
            return Ok(());
        } else if applicant.token.is_some() || applicant.succession.is_some() {
            super::has_quorum(master)
                .await
                .then_some(())
                .ok_or(super::NO_QUORUM)?;
        }
        // A syndic, or a job that asks for files, may have read its key a moment before that was replaced.
        if matches!(standing(), Standing::Denied { .. })
            && (id.is_branch() || !is_login)
            && cluster.read().was_deleted(id, key)
        {
            return Err("another key has taken the place of this one".into());
        }
        // The second round says why, if another host has taken the token's last use first.
        for _ in 0..2 {
            let claim = claim(&cluster.read(), applicant);
            if let Ok(Some((_, Action::Succeed { .. }))) = claim
                && let Err(wait) = self.renewals.lock().take(id.clone(), Instant::now())
            {
                return Err(format!(
                    "this key is replaced too often; the new one is taken in {} s",
                    wait.as_secs() + 1
                ));
            }
            match claim {
                Ok(None) => break,
                Ok(Some((who, action))) => drop(
                    cluster
                        .propose(
                            RequestId::random(),
                            &who,
                            brine_ledger::Action::Enrol(action.into()),
                        )
                        .await
                        .map_err(|error| error.to_string())?,
                ),
                Err(cause) => {
                    master.access.deny(id.as_str(), &cause);
                    break;
                }
            }
        }
        Ok(())
    }
}

/// Who vouches for the key, and what that asks of the ledger.
fn claim(ledger: &Ledger, applicant: &Applicant) -> Result<Option<(String, Action)>, String> {
    let (id, key, now) = (
        applicant.id().clone(),
        applicant.key().clone(),
        Timestamp::now(),
    );
    match (
        ledger.standing(&id, applicant.fingerprint()),
        &applicant.succession,
        &applicant.token,
    ) {
        (Standing::Accepted { .. }, ..) => Ok(None),
        (Standing::Denied { held, .. }, Some(word), _)
            if word.leads(held, &key) && !ledger.level().is_one() =>
        {
            let action = Action::Succeed {
                id,
                from: held,
                key,
            };
            ledger
                .enrol(&action, now)
                .map_err(|cause| format!("its new key: {cause}"))?;
            Ok(Some(("its old key".into(), action)))
        }
        (.., Some(secret)) => {
            let token = enrol::hash(secret);
            let known = ledger.enrolment().tokens.get(&token);
            let refuse = |cause| format!("the join token {}: {cause}", token.short());
            if known.is_some_and(|known| {
                !known
                    .terms
                    .globs
                    .iter()
                    .any(|glob| Glob::new(glob).is_ok_and(|glob| glob.matches(id.name())))
            }) {
                return Err(refuse("it is not for this id"));
            }
            let action = Action::Join { id, key, token };
            ledger.enrol(&action, now).map_err(refuse)?;
            Ok(known.map(|known| {
                (
                    format!("token {} of {}", token.short(), known.maker),
                    action,
                )
            }))
        }
        _ => Ok(None),
    }
}
