//! What the output of a command means. An outcome that the output leaves open is `Unknown`.

use std::collections::BTreeMap;

use brine_checker::{Action, Change, Effect, Found, KeyState, Outcome, Outcomes, Published};
use brine_protocol::session::BULK_BYTES;
use serde_json::Value;

use crate::Ran;

/// The words with which a command promises that nothing came of it, or will.
const NO_EFFECT: [&str; 3] = [
    "will not take effect",
    "nothing will take effect",
    "brine-master is not running",
];

const JID_DIGITS: usize = 20;

/// The command's own failure, as opposed to a minion's or a key's.
pub(super) fn error(ran: &Ran) -> Option<String> {
    let has_failed = ran.stderr.contains(": error: ") || !matches!(ran.code, Some(0..=2));
    has_failed.then(|| ran.stderr.trim().to_owned())
}

fn had_no_effect(ran: &Ran) -> bool {
    NO_EFFECT.iter().any(|words| ran.stderr.contains(words)) && !ran.stderr.contains(" may ")
}

pub(super) fn keys(ran: &Ran) -> Option<BTreeMap<String, KeyState>> {
    let (listed, mut keys) = (ran.json(), BTreeMap::new());
    for (field, state) in [
        ("minions", KeyState::Accepted),
        ("minions_pre", KeyState::Pending),
        ("minions_rejected", KeyState::Rejected),
    ] {
        for id in listed[field].as_array()? {
            keys.insert(id.as_str()?.to_owned(), state);
        }
    }
    keys.retain(|id, _| !super::bystanders::has(id));
    Some(keys)
}

pub(super) fn change(action: Action, key: &str, ran: &Ran) -> Change {
    let saw = ran.stdout.lines().find_map(|line| match line {
        "Accepted Keys:" => Some(KeyState::Accepted),
        "Unaccepted Keys:" => Some(KeyState::Pending),
        "Rejected Keys:" => Some(KeyState::Rejected),
        _ => None,
    });
    let effect = match ran.code {
        Some(0) if ran.stdout.contains("does not match any") => Effect::NoMatch,
        Some(0) => Effect::Done,
        _ if ran.stderr.contains(&format!("key of {key} was not")) => Effect::Refused,
        _ if had_no_effect(ran) => Effect::Never,
        _ => Effect::Unknown,
    };
    Change {
        action,
        key: key.to_owned(),
        saw,
        effect,
    }
}

pub(super) fn published(ran: &Ran) -> Published {
    if ran.stdout.starts_with("Executed command") || ran.json().is_object() {
        Published::Yes
    } else if had_no_effect(ran) || ran.code == Some(2) {
        Published::No
    } else {
        Published::Unknown
    }
}

pub(super) fn jid(ran: &Ran) -> Option<String> {
    let texts = [&ran.stdout, &ran.stderr].into_iter();
    let mut numbers = texts.flat_map(|text| text.split(|c: char| !c.is_ascii_digit()));
    Some(numbers.find(|digits| digits.len() == JID_DIGITS)?.into())
}

/// `None` if the command was cut short, as it then prints guesses.
pub(super) fn outcomes(ran: &Ran) -> Option<Outcomes> {
    let printed = match ran.code {
        Some(2) => return Some(Outcomes::new()),
        _ if error(ran).is_some() => return None,
        _ => ran.json(),
    };
    let each = printed.as_object()?.iter();
    let known = each.filter_map(|(id, said)| Some((id.clone(), outcome(said)?)));
    Some(known.collect())
}

/// What a large job prints after its signature.
pub(super) fn ballast() -> String {
    "x".repeat(2 * BULK_BYTES)
}

/// `None` for a minion that may yet get the job.
fn outcome(said: &Value) -> Option<Outcome> {
    let text = said.as_str().map_or_else(|| said.to_string(), Into::into);
    let text = text.replace(&format!("\n{}", ballast()), "");
    let cause = text.strip_prefix("Minion did not return. [");
    Some(match cause.and_then(|cause| cause.split(':').next()) {
        Some("pending") => return None,
        Some("running") => Outcome::Running,
        Some("offline") => Outcome::Offline,
        Some("unreachable") => Outcome::Unreachable,
        Some("interrupted") => Outcome::Interrupted,
        Some("revoked") => Outcome::Revoked,
        Some("unknown") => Outcome::Unknown,
        _ if text.starts_with("ERROR: the job did not start") => Outcome::Declined,
        _ => Outcome::Returned(text),
    })
}

pub(super) fn found(ran: &Ran) -> Found {
    match outcomes(ran) {
        Some(outcomes) => Found::Job(outcomes),
        None if ran.stderr.contains("no job ") => Found::NoSuchJob,
        None => Found::NoAnswer,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_change_is_in_doubt_unless_the_command_rules_it_out() {
        for (said, effect) in [
            ("hung. The change may still take effect", Effect::Unknown),
            ("words of a later release", Effect::Unknown),
            ("It was not sent, and will not take effect.", Effect::Never),
            ("The unaccepted key of a was not accepted", Effect::Refused),
        ] {
            let ran = Ran {
                code: Some(1),
                stdout: "The following keys are going to be accepted:\nUnaccepted Keys:\na\n"
                    .into(),
                stderr: said.into(),
            };
            let change = change(Action::Accept, "a", &ran);
            assert_eq!(
                (change.saw, change.effect),
                (Some(KeyState::Pending), effect)
            );
        }
    }
}
