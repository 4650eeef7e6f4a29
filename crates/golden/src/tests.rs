//! The messages whose types are public. `raft`, `master` and `remote` check their own.

use std::collections::HashMap;

use brine_ledger::Ledger;
use brine_protocol::access::Token;
use brine_protocol::session::{Broadcast, Session};
use brine_protocol::{
    Call, Secret, SessionId, SigningKey, branch, login, operator, session, ticket,
};
use serde::Deserialize;

use super::*;

#[test]
fn logins_keep_their_bytes() {
    check::<login::Hello>("login-hello");
    check::<login::Reply>("login-reply");
}

#[test]
fn sessions_keep_their_bytes() {
    check::<session::Up>("session-up");
    check::<session::Down>("session-down");
    check::<session::Announcement>("session-announcement");
    check_plain::<Broadcast>("session-broadcast");
}

#[test]
fn asks_for_files_keep_their_bytes() {
    check_later::<brine_protocol::files::Ask>("files-ask");
    check_later::<brine_protocol::files::Answer>("files-answer");
}

#[test]
fn links_keep_their_bytes() {
    check::<branch::Up>("branch-up");
    check::<branch::Down>("branch-down");
}

#[test]
fn operators_messages_keep_their_bytes() {
    check::<operator::Request>("operator-request");
    check::<operator::Response>("operator-response");
    check::<operator::Publish>("ticket-publish");
    check::<ticket::Sealed>("ticket-sealed");
    check_plain::<ticket::Terms>("ticket-terms");
}

#[test]
fn what_masters_replicate_keeps_its_bytes() {
    check::<brine_ledger::Command>("ledger-command");
    check::<brine_ledger::Record>("ledger-record");
    check_plain::<(brine_ledger::Receipt, Option<brine_protocol::ca::CaRefusal>)>("ledger-reply");
    check::<brine_jobs::Entry>("history-entry");
}

/// `verify` compares this between masters of two releases.
#[test]
fn the_digest_of_a_ledger_at_level_1_is_that_of_the_first_release() {
    let mut ledger = Ledger::default();
    for (index, (_, bytes)) in (1..).zip(frozen("0.1.0", "ledger-record")) {
        ledger.apply(index, &codec::decode(&bytes).unwrap());
    }
    assert_eq!(ledger.digest()[..], proofs()["ledger digest"]);
}

#[test]
fn what_the_first_release_sealed_or_signed_still_opens() {
    let proofs = proofs();
    let key = Secret::from([7; 32]);
    let session = Session::new(SessionId([8; 16]), key.clone(), brine_protocol::Level::ONE);
    assert_eq!(
        session.open_up(&proofs["up"]).unwrap(),
        session::Up::WantsCredit(5)
    );
    assert!(matches!(
        session.open_down(&proofs["down"]),
        Ok(session::Down::Credit)
    ));

    let broadcast = Broadcast::decode(&proofs["broadcast"]).unwrap();
    assert!(
        broadcast
            .open(&key, &SigningKey::from_seed(&key).public())
            .is_ok()
    );

    let hello: login::Hello = codec::decode(&proofs["hello"]).unwrap();
    assert_eq!(hello.verify(&[9; 32]).unwrap().id().as_str(), "web1");

    let sealed: ticket::Sealed = codec::decode(&proofs["ticket"]).unwrap();
    assert!(
        sealed
            .open(&key)
            .unwrap()
            .cover(&codec::decode(&proofs["its publish"]).unwrap())
    );

    let token: Token = codec::decode(&proofs["token"]).unwrap();
    assert!(token.open(&key).is_ok());
}

#[test]
fn what_a_session_of_level_2_has_sealed_still_opens() {
    let session = Session::new(
        SessionId([8; 16]),
        Secret::from([7; 32]),
        brine_protocol::Level::TWO,
    );
    let sealed = hex::decode(
        "02000102030405060708090a0bc70d9ceaa39de9ab684f9069935acb193c9213c13680e72366f672d816",
    )
    .unwrap();
    assert_eq!(
        session.open_up(&sealed).unwrap(),
        session::Up::WantsCredit(5)
    );
}

#[test]
fn the_first_list_of_read_only_functions_never_changes() {
    assert_eq!(codec::encode(Call::READ_ONLY), proofs()["read-only"]);
}

#[test]
#[should_panic(expected = "0.1.0 cannot read Some(\"Teleport\")")]
fn a_new_variant_at_level_1_is_noticed() {
    #[derive(Serialize, Deserialize)]
    enum Reply {
        Wait(login::Wait),
        Welcome(Box<login::Grant>),
        Linked,
        Unavailable(String),
        Teleport,
    }
    assert_new_variants_have_a_level("login-reply", codec::encode::<Reply>);
}

fn proofs() -> HashMap<String, Vec<u8>> {
    frozen("0.1.0", "proofs").into_iter().collect()
}
