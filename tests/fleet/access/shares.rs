//! What one holder of a grant can take from the others, and for how long a grant holds.

use brine_protocol::keys::{KeyAction, KeyRef, KeyState};
use brine_protocol::operator::KeyRequest;
use brine_protocol::{MinionPublicKey, RequestId};
use nix::sys::signal::Signal;

use super::*;
use crate::lab::wait_for_words;

const GRANTS: &str = "external_auth:\n  pam:\n    ann: [test.ping]\n    bob: [test.ping]\n";

fn is_done(responses: &[Response]) -> bool {
    matches!(responses.last(), Some(Response::Done))
}

#[test]
fn fair() -> Result {
    let mut lab = Lab::start_with(1, GRANTS, &["gone", "web1"])?;
    lab.minions[0].kill();
    let (ann, bob) = (
        log_in(&lab.masters[0], "ann")?,
        log_in(&lab.masters[0], "bob")?,
    );
    let ping = |lab: &Lab, token| {
        let for_a_day = Publish {
            ttl: Duration::from_hours(24),
            ..publish("gone", "test.ping")
        };
        ask_as(&lab.masters[0], token, Request::Publish(for_a_day))
    };
    let mut published = 0;
    while is_done(&ping(&lab, &ann)?) {
        published += 1;
    }
    assert_eq!(published, 3750);

    lab.masters[0].stop()?;
    lab.masters[0].start()?;
    lab.wait_for_keys(0, "minions", 2)?;
    let ran = lab.job(0, &[PATIENT, "web1", "cmd.run", "echo root"])?;
    assert_eq!(ran.json(), json!({"web1": "root"}));
    assert!(is_done(&ping(&lab, &bob)?));
    let refusal = format!("{:?}", ping(&lab, &ann)?);
    assert!(refusal.contains("this user has their share"), "{refusal}");
    Ok(())
}

#[test]
fn a_grant_to_accept_keys_admits_no_branch() -> Result {
    let grants = "external_auth:\n  pam:\n    ann: ['@key': [accept]]\n    bob: ['@key': [accept, admit_branch]]\n";
    let lab = Lab::start_with(1, grants, &[])?;
    for (name, id, is_refused) in [
        ("ann", "eu", false),
        ("ann", "eu/", true),
        ("bob", "eu/", false),
    ] {
        let key = KeyRef {
            id: id.parse()?,
            state: KeyState::Pending,
            fingerprint: MinionPublicKey::from_der(vec![1]).fingerprint(),
        };
        let request = KeyRequest::Change {
            request: RequestId::random(),
            action: KeyAction::Accept,
            keys: vec![key],
        };
        let (token, branch) = (log_in(&lab.masters[0], name)?, None);
        let responses = ask_as(&lab.masters[0], &token, Request::Keys { branch, request })?;
        assert_eq!(
            is_denied(&responses),
            is_refused,
            "{name} {id}: {responses:?}"
        );
    }
    Ok(())
}

#[test]
fn a_hang_up_takes_a_grant_from_a_token_that_was_given_before() -> Result {
    let mut lab = Lab::start(1, &["web1"])?;
    lab.masters[0].configure(GRANTS)?;
    lab.masters[0].start()?;
    lab.wait_for_keys(0, "minions", 1)?;
    let (master, token) = (&lab.masters[0], log_in(&lab.masters[0], "ann")?);
    let ping = || {
        ask_as(
            master,
            &token,
            Request::Publish(publish("web1", "test.ping")),
        )
    };
    assert!(is_done(&ping()?));
    master.configure("")?;
    master.signal(Signal::SIGHUP)?;
    wait_for_words(master, "reloaded the grants")?;
    assert!(is_denied(&ping()?));
    Ok(())
}
