use std::time::{Duration, Instant};

use brine_config::MasterConfig;
use brine_protocol::access::{Identity, Realm};
use brine_protocol::roster::{Grains, Listing};
use brine_protocol::{Call, FleetPath, Value};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;

fn acl(yaml: &str) -> Result<Acl, String> {
    let folder = tempfile::tempdir().unwrap();
    let text = format!("nodegroups: {{edge: 'L@a,b'}}\npublisher_acl: {yaml}");
    std::fs::write(folder.path().join("master"), text).unwrap();
    let loaded = MasterConfig::load(folder.path()).map_err(|error| error.to_string())?;
    Acl::new(
        &loaded.config.access.publisher_acl,
        &loaded.config.nodegroups,
    )
    .map_err(|error| error.to_string())
}

fn user(name: &str, groups: &[&str]) -> Identity {
    Identity {
        realm: Realm::Local,
        name: name.into(),
        groups: groups.iter().map(|group| group.to_string()).collect(),
        sudo_user: None,
    }
}

fn rights(grants: &str) -> Rights {
    let acl = acl(&format!("{{ann: {grants}}}")).unwrap();
    acl.rights(&user("ann", &[]))
}

fn call(function: &str) -> Call {
    Call::from_list(function, &[])
}

fn beyond(rights: &Rights, call: &Call, minions: &[(&str, Option<Value>)]) -> Vec<String> {
    let listing = |(path, grains): &(&str, Option<Value>)| {
        let grains = (grains.as_ref()).map(|grains| Grains::new(grains.as_object().unwrap()));
        let path: FleetPath = path.parse().unwrap();
        (
            path,
            Listing::Minion {
                notes: Default::default(),
                since: 1,
                grains,
            },
        )
    };
    let roster: Vec<_> = minions.iter().map(listing).collect();
    let targets: Vec<_> = roster
        .iter()
        .map(|(path, _)| (path.clone(), 1).into())
        .collect();
    let beyond = rights.beyond(Some(call), &targets, &roster);
    beyond.iter().map(ToString::to_string).collect()
}

#[test]
fn a_function_must_match_whole_and_each_of_several_counts() {
    let rights = rights(r"[cmd.run, 'test\..*']");
    for allowed in ["cmd.run", "test.ping", "test.ping,cmd.run"] {
        assert!(rights.may_call(&call(allowed)), "{allowed}");
    }
    let long = ["test.ping"; 65].join(",");
    for refused in [
        "cmd.run_all",
        "xcmd.run",
        "cmd.run\n",
        "test.ping,file.read",
        "test.x,",
        "",
        &long,
    ] {
        assert!(!rights.may_call(&call(refused)), "{refused}");
    }
}

#[test]
fn a_grant_of_the_manual_covers_no_module_that_starts_alike() {
    let rights = rights("['sys.*']");
    let granted =
        ["sys.doc", "system.reboot", "sysctl.assign"].map(|name| rights.may_call(&call(name)));
    assert_eq!(granted, [true, false, false]);
}

#[test]
fn limited_arguments_allow_no_others() {
    let rights = rights(
        "[{'*': [{cmd.run: {args: ['uptime|df -[hi]'], kwargs: {timeout: '\\d+', cwd: }}}]}]",
    );
    let may = |args: Value| rights.may_call(&Call::from_list("cmd.run", args.as_array().unwrap()));
    let with = |name: &str| json!({"__kwarg__": true, "timeout": 5, name: "/tmp"});
    assert!(may(json!(["df -h", with("cwd")])));
    assert!(may(json!(["uptime", {"__kwarg__": true, "timeout": 5}])));
    for refused in [
        json!(["uptime"]),
        json!(["uptime; reboot", with("cwd")]),
        json!(["uptime\nreboot", with("cwd")]),
        json!([["uptime"], with("cwd")]),
        json!(["uptime", "/", with("cwd")]),
        json!(["uptime", with("shell")]),
        json!([with("cmd")]),
    ] {
        assert!(!may(refused.clone()), "{refused}");
    }
    let hidden = Call::several(&[
        call("cmd.run"),
        Call::from_list("cmd.run", &[json!("reboot")]),
    ]);
    assert!(!rights.may_call(&hidden));
}

#[test]
fn targets_reach_across_tiers_and_unknown_grains_cover_nothing() {
    let rights = rights("[{'eu/*': [a.b]}, {N@edge: [a.b]}, {'not G@role:db': [c.d]}]");
    let fleet = [
        ("a", Some(json!({"role": "web"}))),
        ("c", Some(json!({"role": "db"}))),
        ("eu/rack/x", None),
        ("us/x", Some(json!({}))),
    ];
    assert_eq!(beyond(&rights, &call("a.b"), &fleet), ["c", "us/x"]);
    assert_eq!(beyond(&rights, &call("c.d"), &fleet), ["c", "eu/rack/x"]);
    assert_eq!(beyond(&rights, &call("a.b,c.d"), &fleet).len(), 3);
}

#[test]
fn names_groups_and_the_entry_for_others() {
    let acl = acl("{j.doe: [a], 'ops_.*': [b], 'dev%': [c], '*': [d], barred: []}").unwrap();
    let may = |name, groups| -> String {
        let rights = acl.rights(&user(name, groups));
        let functions = ["a", "b", "c", "d"].into_iter();
        functions
            .filter(|one| rights.may_call(&call(one)))
            .collect()
    };
    assert_eq!(may("j.doe", &["dev"]), "ac");
    assert_eq!(may("jxdoe", &[]), "d");
    assert_eq!(may("ops_1", &[]), "b");
    assert_eq!(may("dev%", &["ops_1"]), "d");
    assert_eq!(may("barred", &[]), "");
}

#[test]
fn powers_are_granted_apart_from_each_other_and_from_functions() {
    use Power::*;
    let powers = |grants| Vec::from_iter(rights(grants).powers);
    assert_eq!(powers("['.*']"), []);
    assert_eq!(
        powers("['@runner']"),
        [
            LookUpJobs,
            ListJobs,
            WatchEvents,
            ShowDrift,
            ViewMinions,
            ViewGrains,
            ListFiles
        ]
    );
    assert_eq!(
        powers("['@wheel']"),
        [powers("['@key']"), vec![ViewMinions, ViewOptions]].concat()
    );
    assert_eq!(powers("[{'@wheel': [key.accept]}]"), [ListKeys, AcceptKeys]);
    assert_eq!(
        powers("[{'@ca': [list]}, {'@key': []}]"),
        [ListCertificates]
    );
    assert_eq!(powers("['@cluster']"), [ViewCluster, OperateCluster]);
    assert!(!rights("['@wheel', '@ca', '@cluster', '@jobs']").may_publish());
    let manage = rights("[{'@manage': [up]}]");
    assert!(manage.may_call(&call("test.ping")) && !manage.may_call(&call("test.version")));
    for (power, _) in power::POWERS {
        assert!(rights(&format!("[{{{}}}]", power.grant())).has(power));
    }
}

#[test]
fn a_user_of_the_api_above_is_named_as_the_log_names_them() {
    let acl = acl("{'* (pam)@us': [a], 'barred (file)@us': [], '(x|y) (file)@.*': [b], '*': [c]}")
        .unwrap();
    let may = |name| ["a", "b", "c"].map(|one| acl.rights(&user(name, &[])).may_call(&call(one)));
    assert_eq!(may("ann (pam)@us"), [true, false, false]);
    assert_eq!(may("barred (file)@us"), [false; 3]);
    assert_eq!(may("x (file)@eu"), [false, true, false]);
    assert_eq!(may("ann (file)@us"), [false, false, true]);
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (yaml, cause) in [
        ("{ann: ['*']}", "not a valid regular expression"),
        ("{ann: ['a)|(b']}", "not a valid regular expression"),
        ("{ann: [{'N@none': [a]}]}", "none"),
        ("{ann: [{cmd.run: {args: [ls]}}]}", "under a target"),
        (
            "{ann: [{'*': [{cmd.run: {arg: [ls]}}]}]}",
            "`args` or `kwargs`",
        ),
        ("[ann]", "expected indented"),
    ] {
        let error = acl(yaml).unwrap_err();
        assert!(error.contains(cause) && error.contains("line 2"), "{error}");
    }
    assert!(acl("{ann: ['@queue']}").unwrap().warnings[0].contains("grants nothing"));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(7), ..ProptestConfig::default() })]

    #[test]
    fn a_job_passes_only_if_every_pair_of_function_and_minion_is_granted(
        granted in prop::collection::vec((0..4, 0..4), 0..10),
        functions in prop::collection::vec(0..4, 1..3),
    ) {
        let grants: Vec<_> = granted.iter().map(|(m, f)| format!("{{m{m}: [f{f}]}}")).collect();
        let names: Vec<_> = functions.iter().map(|f| format!("f{f}")).collect();
        let expected: Vec<_> = (0..4)
            .filter(|m| !functions.iter().all(|f| granted.contains(&(*m, *f))))
            .map(|m| format!("m{m}"))
            .collect();
        let fleet = ["m0", "m1", "m2", "m3"].map(|id| (id, None));
        let rights = rights(&format!("[{}]", grants.join(", ")));
        prop_assert_eq!(beyond(&rights, &call(&names.join(",")), &fleet), expected);
    }

    #[test]
    fn a_throttle_never_gives_more_than_its_rate(gaps in prop::collection::vec(0..300u64, 1..200)) {
        let (mut throttle, mut now) = (Throttle::new(5, Duration::from_secs(1)), Instant::now());
        let mut turns: Vec<Instant> = Vec::new();
        for gap in gaps {
            now += Duration::from_millis(gap);
            if let Err(wait) = throttle.take("ann", now) {
                prop_assert!(turns.len() >= 5 && wait <= Duration::from_secs(1));
                continue;
            }
            turns.push(now);
            for (earlier, then) in turns.iter().enumerate() {
                prop_assert!((turns.len() - earlier) as u64 <= 5 + (now - *then).as_secs());
            }
        }
        for _ in 0..20 {
            prop_assert!(throttle.take("bob", now).is_ok());
            throttle.give_back(&"bob");
        }
    }
}
