//! Every request, against a caller who has every grant but the one that it needs.

use std::collections::BTreeSet;

use brine_protocol::access::{Backend, Token};
use brine_protocol::audit::AuditRequest;
use brine_protocol::ca::{CaKey, CaRequest, SigningTerms};
use brine_protocol::enrol::{EnrolRequest, Terms};
use brine_protocol::keys::{KeyAction, KeyRef, KeyState};
use brine_protocol::operator::{KeyRequest, Operation, Request, RevisionRequest};
use brine_protocol::view::ViewRequest;
use brine_protocol::work::{Gates, Size, WorkRequest};
use brine_protocol::{MinionPublicKey, RequestId, SigningKey, Target, TargetKind};

use super::{ask_as, exchange, is_denied, log_in, publish};
use crate::Result;
use crate::lab::Lab;
use crate::users::User;

/// Stands for what no grant gives.
const OWNER: &str = "owner";

/// Each with the others that bring it with them.
const GRANTS: &[(&str, &[&str])] = &[
    ("'.*'", &[]),
    (
        "{'@key': [list]}",
        &[
            "{'@key': [accept]}",
            "{'@key': [reject]}",
            "{'@key': [delete]}",
        ],
    ),
    ("{'@key': [accept]}", &[]),
    ("{'@key': [reject]}", &[]),
    ("{'@key': [delete]}", &[]),
    ("{'@key': [rotate]}", &[]),
    ("{'@key': [new_token]}", &[]),
    ("{'@audit': [search]}", &[]),
    ("{'@jobs': [lookup_jid]}", &["{'@jobs': [cancel]}"]),
    ("{'@jobs': [cancel]}", &[]),
    ("{'@state': [orchestrate]}", &[]),
    ("{'@event': [send]}", &[]),
    ("{'@reactor': [list]}", &[]),
    ("{'@manage': [alived]}", &[]),
    ("{'@cache': [grains]}", &[]),
    ("{'@config': [values]}", &[]),
    ("{'@jobs': [list_jobs]}", &[]),
    ("{'@state': [event]}", &[]),
    ("{'@cluster': [status]}", &["{'@cluster': [operate]}"]),
    ("{'@cluster': [operate]}", &[]),
    ("{'@ca': [list]}", &["{'@ca': [sign]}", "{'@ca': [revoke]}"]),
    (
        "{'@fileserver': [revisions]}",
        &["{'@fileserver': [update]}"],
    ),
    ("{'@fileserver': [update]}", &[]),
    ("{'@pillar': [show_pillar]}", &[]),
    ("{'@state': [drift]}", &[]),
    ("{'@mine': [get]}", &[]),
    ("{'@ca': [sign]}", &[]),
    ("{'@ca': [revoke]}", &[]),
];

/// The number of kinds that [`kind`] tells apart.
const KINDS: usize = 63;

/// A new kind of request does not compile until it is here, and then fails until it has a row.
fn kind(request: &Request) -> usize {
    match request {
        Request::Keys { request, .. } => match request {
            KeyRequest::List { .. } => 0,
            KeyRequest::Change { .. } => 1,
            KeyRequest::Rotate { .. } => 2,
            KeyRequest::Log { .. } | KeyRequest::LatestLog { .. } => 3,
            KeyRequest::Enrol(_) => 53,
            KeyRequest::Import { .. } | KeyRequest::PreviewImport { .. } => 34,
        },
        Request::Revisions(request) => match request {
            RevisionRequest::Update { .. }
            | RevisionRequest::Rollback { .. }
            | RevisionRequest::DropInherited => 35,
            RevisionRequest::Find { .. }
            | RevisionRequest::List
            | RevisionRequest::Environments { .. }
            | RevisionRequest::Paths { .. }
            | RevisionRequest::Diff { .. } => 36,
            RevisionRequest::Pillar { .. } => 37,
            RevisionRequest::Export { .. } | RevisionRequest::Relay(_) => 38,
            RevisionRequest::Drift(_) => 39,
            RevisionRequest::Mine { .. } => 40,
            RevisionRequest::LeavePart(_) | RevisionRequest::MakeParcel(_) => 41,
        },
        Request::Work(request) => match request {
            WorkRequest::Rollout(_) => 42,
            WorkRequest::Batch(_) => 43,
            WorkRequest::Orchestrate { .. } => 44,
            WorkRequest::Runner { .. } => 59,
            WorkRequest::Attach(_) => 45,
            WorkRequest::Pause { .. } | WorkRequest::Cancel { .. } => 46,
            WorkRequest::Outcomes(_) | WorkRequest::JobsOf(_) => 47,
            WorkRequest::Presence | WorkRequest::Grains(_) => 48,
            // A hook needs no grant of its own.
            WorkRequest::Fire { .. } | WorkRequest::Hook { .. } => 49,
            WorkRequest::Events { .. } => 50,
            WorkRequest::Reactors | WorkRequest::TryReactors { .. } | WorkRequest::Schedule => 51,
        },
        Request::View(request) => match request {
            // Any caller may ask for their own rights.
            ViewRequest::Rights | ViewRequest::Options => 60,
            ViewRequest::Cluster | ViewRequest::Jobs(_) => 61,
            ViewRequest::Minions(_) | ViewRequest::Absent => 62,
        },
        Request::InBranch { .. } => 52,
        Request::Audit(_) => 54,
        Request::RotateRoot(_) => 55,
        Request::LogOutUser(_) => 56,
        Request::ReleaseLogins => 57,
        Request::Status => 4,
        Request::Tree { .. } => 5,
        Request::Publish(_) => 6,
        Request::Resolve { .. } => 7,
        Request::LookupJob { .. } => 8,
        Request::ListJobs { .. } => 9,
        Request::ActiveJobs { .. } => 10,
        Request::Operate { .. } => 11,
        Request::Verify => 12,
        Request::Upgrade { .. } => 33,
        Request::Backup { .. } => 13,
        Request::Events => 14,
        Request::UplinkKey | Request::PinUplink { .. } => 15,
        Request::Link { .. } => 16,
        Request::LogIn { .. } => 17,
        Request::LogOut(_) => 18,
        Request::CheckToken(_) => 19,
        Request::As { .. } => 20,
        Request::Ca(request) => match request {
            CaRequest::List { .. } => 21,
            CaRequest::Inventory => 22,
            CaRequest::Bundle => 23,
            CaRequest::Crl => 24,
            CaRequest::Sign { .. } => 25,
            CaRequest::Generate { .. } => 26,
            CaRequest::Revoke(_) => 27,
            CaRequest::Clean(_) => 28,
            CaRequest::Import { .. } => 29,
            CaRequest::Adopt(_) => 30,
            CaRequest::RevokeSerial(_) => 31,
            CaRequest::Withdraw(_) => 32,
            CaRequest::Extend { .. } => 58,
        },
    }
}

#[rustfmt::skip]
fn rows(token: &Token) -> Result<Vec<(&'static str, Request)>> {
    let (allow_stale, key) = (false, SigningKey::from_seed(&[1; 32].into()).public());
    let keys = |request| Request::Keys { branch: None, request };
    let (id, fingerprint) = ("web1".parse::<brine_protocol::FleetPath>()?, key.fingerprint());
    let change = |action, state| keys(KeyRequest::Change { request: RequestId::random(), action, keys: vec![KeyRef { id: id.clone(), state, fingerprint }] });
    let operate = |operation| Request::Operate { operation, master: Some("127.0.0.254".into()) };
    let (work, jid, branch) = (Request::Work, "20260101000000000000".parse()?, "eu/".parse::<brine_protocol::FleetPath>()?);
    let (enrol, hash) = (|request| keys(KeyRequest::Enrol(request)), brine_protocol::revision::Digest::of(b"token"));
    let in_branch = |request: Request| Request::InBranch { branch: branch.clone(), request: request.into() };
    Ok(vec![
        ("'.*'", work(WorkRequest::Rollout((publish("*", "test.ping"), Gates::of_size(Size::Count(1))).into()))),
        ("'.*'", work(WorkRequest::Batch(publish("*", "test.ping").into()))),
        ("{'@state': [orchestrate]}", work(WorkRequest::Orchestrate { id: brine_protocol::JobId::random(), call: Default::default(), metadata: None })),
        ("{'@manage': [alived]}", work(WorkRequest::Runner { id: brine_protocol::JobId::random(), call: brine_protocol::Call::from_list("manage.alived", &[]), metadata: None })),
        ("{'@config': [values]}", Request::View(ViewRequest::Options)),
        ("{'@cluster': [status]}", Request::View(ViewRequest::Cluster)),
        ("{'@cluster': [status]}", in_branch(Request::View(ViewRequest::Cluster))),
        ("{'@manage': [alived]}", Request::View(ViewRequest::Absent)),
        ("{'@key': [list]}", keys(KeyRequest::LatestLog { before: None, commands: 1 })),
        ("{'@jobs': [lookup_jid]}", work(WorkRequest::Attach(jid))),
        ("{'@jobs': [cancel]}", work(WorkRequest::Pause { jid, is_paused: true })),
        ("{'@jobs': [cancel]}", work(WorkRequest::Cancel { jid, kills: true })),
        ("{'@jobs': [list_jobs]}", work(WorkRequest::Outcomes(vec![jid]))),
        ("{'@jobs': [list_jobs]}", work(WorkRequest::JobsOf(Vec::new()))),
        ("{'@manage': [alived]}", work(WorkRequest::Presence)),
        ("{'@cache': [grains]}", work(WorkRequest::Grains(Target::new(TargetKind::Glob, "*")))),
        ("{'@event': [send]}", work(WorkRequest::Fire { tag: "deploy".into(), data: serde_json::json!({}) })),
        ("{'@state': [event]}", work(WorkRequest::Events { after: None })),
        ("{'@reactor': [list]}", work(WorkRequest::Reactors)),
        ("{'@reactor': [list]}", work(WorkRequest::TryReactors { tag: "deploy".into(), data: serde_json::json!({}) })),
        ("{'@reactor': [list]}", work(WorkRequest::Schedule)),
        ("{'@jobs': [list_jobs]}", in_branch(Request::ListJobs { allow_stale })),
        ("{'@jobs': [lookup_jid]}", in_branch(Request::LookupJob { jid, allow_stale })),
        ("{'@key': [list]}", keys(KeyRequest::List { globs: vec!["*".into()], with_public_keys: true, allow_stale, at: None })),
        ("{'@key': [list]}", keys(KeyRequest::Log { globs: None, allow_stale })),
        ("{'@key': [list]}", Request::Keys { branch: Some("eu/".parse()?), request: KeyRequest::Log { globs: None, allow_stale } }),
        ("{'@key': [accept]}", change(KeyAction::Accept, KeyState::Pending)),
        ("{'@key': [reject]}", change(KeyAction::Reject, KeyState::Pending)),
        ("{'@key': [delete]}", change(KeyAction::Delete, KeyState::Pending)),
        ("{'@key': [rotate]}", keys(KeyRequest::Rotate { request: RequestId::random() })),
        (OWNER, keys(KeyRequest::Import { request: RequestId::random(), keys: Vec::new() })),
        (OWNER, keys(KeyRequest::PreviewImport { keys: Vec::new() })),
        ("'.*'", Request::Publish(publish("*", "test.ping"))),
        ("'.*'", Request::Resolve { target: Target::new(TargetKind::Glob, "*"), allow_stale }),
        ("{'@jobs': [lookup_jid]}", Request::LookupJob { jid: "20260101000000000000".parse()?, allow_stale }),
        ("{'@jobs': [list_jobs]}", Request::ListJobs { allow_stale }),
        ("{'@jobs': [list_jobs]}", Request::ActiveJobs { allow_stale }),
        ("{'@state': [event]}", Request::Events),
        ("{'@cluster': [status]}", Request::Status),
        ("{'@cluster': [status]}", Request::Tree { allow_stale }),
        ("{'@cluster': [operate]}", Request::Verify),
        ("{'@cluster': [operate]}", Request::Upgrade { to: brine_protocol::Level::HIGHEST }),
        ("{'@cluster': [operate]}", operate(Operation::Drain)),
        ("{'@cluster': [operate]}", operate(Operation::Undrain)),
        ("{'@cluster': [operate]}", operate(Operation::Remove)),
        ("{'@cluster': [operate]}", operate(Operation::TransferLeader)),
        ("{'@ca': [list]}", Request::Ca(CaRequest::List { only: None })),
        ("{'@ca': [list]}", Request::Ca(CaRequest::Inventory)),
        ("{'@ca': [list]}", Request::Ca(CaRequest::Bundle)),
        ("{'@ca': [list]}", Request::Ca(CaRequest::Crl)),
        ("{'@ca': [sign]}", Request::Ca(CaRequest::Sign { name: "web1".parse()?, terms: SigningTerms::default() })),
        ("{'@ca': [sign]}", Request::Ca(CaRequest::Generate { name: "web1".parse()?, key: MinionPublicKey::from_der(Vec::new()), alt_names: Vec::new(), ttl: None })),
        ("{'@ca': [revoke]}", Request::Ca(CaRequest::Revoke("web1".parse()?))),
        ("{'@ca': [revoke]}", Request::Ca(CaRequest::RevokeSerial("0x01".parse()?))),
        ("{'@ca': [revoke]}", Request::Ca(CaRequest::Withdraw("web1".parse()?))),
        ("{'@ca': [revoke]}", Request::Ca(CaRequest::Clean("web1".parse()?))),
        (OWNER, Request::Ca(CaRequest::Import { key: CaKey(String::new().into()), bundle: String::new(), crls: String::new() })),
        (OWNER, Request::Ca(CaRequest::Adopt(String::new()))),
        ("{'@fileserver': [update]}", Request::Revisions(RevisionRequest::Update { activates: false })),
        ("{'@fileserver': [update]}", Request::Revisions(RevisionRequest::Rollback { to: None })),
        ("{'@fileserver': [update]}", Request::Revisions(RevisionRequest::DropInherited)),
        ("{'@fileserver': [revisions]}", Request::Revisions(RevisionRequest::List)),
        ("{'@fileserver': [revisions]}", Request::Revisions(RevisionRequest::Diff { from: None, to: None })),
        ("{'@pillar': [show_pillar]}", Request::Revisions(RevisionRequest::Pillar { revision: None, minion: "web1".into(), saltenv: None, pillarenv: None, grains: Default::default() })),
        (OWNER, Request::Revisions(RevisionRequest::Export { index: 1, more: 0 })),
        ("{'@state': [drift]}", Request::Revisions(RevisionRequest::Drift(Target::new(TargetKind::Glob, "*")))),
        ("{'@mine': [get]}", Request::Revisions(RevisionRequest::Mine { target: Target::new(TargetKind::Glob, "*"), function: "f".into() })),
        ("'.*'", Request::Revisions(RevisionRequest::LeavePart(Default::default()))),
        ("'.*'", Request::Revisions(RevisionRequest::MakeParcel(Vec::new()))),
        (OWNER, Request::Revisions(RevisionRequest::Relay(brine_protocol::files::Ask::Current.into()))),
        (OWNER, Request::Backup { allow_stale }),
        ("{'@key': [new_token]}", enrol(EnrolRequest::NewToken(hash, Terms::of(vec!["web*".into()])))),
        ("{'@key': [new_token]}", enrol(EnrolRequest::Tokens)),
        ("{'@key': [new_token]}", enrol(EnrolRequest::RevokeToken(hash.short()))),
        ("{'@key': [new_token]}", enrol(EnrolRequest::Seed { id: id.clone(), key: MinionPublicKey::from_der(Vec::new()), replaces: false })),
        ("{'@key': [delete]}", enrol(EnrolRequest::MarkEphemeral { globs: vec!["*".into()], absence: None })),
        ("{'@key': [list]}", enrol(EnrolRequest::Ephemerals)),
        ("{'@audit': [search]}", Request::Audit(AuditRequest::Search(Box::default()))),
        ("{'@audit': [search]}", Request::Audit(AuditRequest::Read { after: None, seals: false })),
        ("{'@audit': [search]}", Request::Audit(AuditRequest::Verify)),
        (OWNER, Request::Audit(AuditRequest::Segments)),
        (OWNER, Request::Audit(AuditRequest::NoteRefusedLogin { name: "ann".into(), from: String::new() })),
        ("{'@cluster': [operate]}", Request::LogOutUser("gone".into())),
        (OWNER, Request::RotateRoot(brine_protocol::root::RootStep::Status)),
        (OWNER, Request::ReleaseLogins),
        (OWNER, Request::Ca(CaRequest::Extend { ttl: Default::default(), as_root: false })),
        (OWNER, Request::UplinkKey),
        (OWNER, Request::PinUplink { key, replace: true }),
        (OWNER, Request::Link { manage_keys: true }),
        (OWNER, Request::LogIn { backend: Backend::Pam, name: "all".into(), groups: Vec::new() }),
        (OWNER, Request::LogOut(token.clone())),
        (OWNER, Request::CheckToken(token.clone())),
        (OWNER, Request::As { token: token.clone(), request: Request::Status.into() }),
    ])
}

fn all_but(grant: &str, bringers: &[&str]) -> String {
    let others = GRANTS.iter().map(|(other, _)| *other);
    let others = others.filter(|other| *other != grant && !bringers.contains(other));
    Vec::from_iter(others).join(", ")
}

#[test]
fn every_request_refuses_a_caller_without_its_grant() -> Result {
    let all = all_but(OWNER, &[]);
    let mut config = format!("external_auth:\n  pam:\n    all: [{all}]\n");
    for (n, (grant, bringers)) in GRANTS.iter().enumerate() {
        config += &format!(
            "    only{n}: [{grant}]\n    without{n}: [{}]\n",
            all_but(grant, bringers)
        );
    }
    let lab = Lab::start_with(1, &config, &[])?;
    let master = &lab.masters[0];
    let (almighty, forged) = (log_in(master, "all")?, Token("01".repeat(200).into()));
    let rows = rows(&almighty)?;
    let kinds: BTreeSet<_> = rows.iter().map(|(_, request)| kind(request)).collect();
    assert_eq!(kinds, (0..KINDS).collect());

    let mut refusals = 0;
    for (grant, request) in rows {
        let mut expect = |is_refused: bool, responses: Vec<_>| {
            assert_eq!(
                is_denied(&responses),
                is_refused,
                "{grant}, {request:?}: {responses:?}"
            );
            refusals += usize::from(is_refused);
        };
        let with = |name: String| ask_as(master, &log_in(master, &name)?, request.clone());
        expect(true, ask_as(master, &forged, request.clone())?);
        match GRANTS.iter().position(|(listed, _)| *listed == grant) {
            Some(n) => {
                expect(true, with(format!("without{n}"))?);
                expect(false, with(format!("only{n}"))?);
            }
            None => expect(true, with("all".into())?),
        }
    }
    assert_eq!(master.console().matches(" refused ").count(), refusals);
    Ok(())
}

#[test]
fn as_root_every_request_refuses_a_local_user_without_its_grant() -> Result {
    let (stranger, granted) = (User::named("nobody")?, User::named("daemon")?);
    let all = all_but(OWNER, &[]);
    let config =
        format!("publisher_acl: {{daemon: [{all}]}}\nexternal_auth:\n  pam:\n    all: [{all}]\n");
    let lab = Lab::start_with(1, &config, &[])?;
    let master = &lab.masters[0];
    let mut refusals = 0;
    for (grant, request) in rows(&log_in(master, "all")?)? {
        for (user, is_refused) in [(&stranger, true), (&granted, grant == OWNER)] {
            let responses = exchange(user.connect(master)?, &request)?;
            assert_eq!(
                is_denied(&responses),
                is_refused,
                "{grant}, {request:?}: {responses:?}"
            );
            refusals += usize::from(is_refused);
        }
    }
    assert_eq!(master.console().matches(" refused ").count(), refusals);
    Ok(())
}

#[test]
fn to_accept_a_key_in_place_of_another_takes_the_grant_to_delete() -> Result {
    let acl =
        "external_auth: {pam: {ann: [{'@key': [accept]}], bob: [{'@key': [accept, delete]}]}}\n";
    let lab = Lab::start_with(1, acl, &[])?;
    let fingerprint = SigningKey::from_seed(&[1; 32].into())
        .public()
        .fingerprint();
    let keys = vec![KeyRef {
        id: "web1".parse()?,
        state: KeyState::Denied,
        fingerprint,
    }];
    let request = KeyRequest::Change {
        request: RequestId::random(),
        action: KeyAction::Accept,
        keys,
    };
    for (name, is_refused) in [("ann", true), ("bob", false)] {
        let request = Request::Keys {
            branch: None,
            request: request.clone(),
        };
        let responses = ask_as(&lab.masters[0], &log_in(&lab.masters[0], name)?, request)?;
        assert_eq!(is_denied(&responses), is_refused, "{responses:?}");
    }
    Ok(())
}
