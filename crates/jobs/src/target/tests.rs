use TargetKind::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::{
    BranchListing, FleetPath, Grains, Listing, Matched, Matcher, Nodegroups, Target, TargetError,
    TargetKind,
};

fn roster() -> Vec<(FleetPath, Listing)> {
    let minions = [
        (
            "db1",
            json!({"role": "DB", "ipv4": ["10.0.0.1"], "url": "a:b", "ports": [{"pg": 5432}], "branch": "eu"}),
        ),
        (
            "eu/rack7/web2",
            json!({"role": "web", "app": {"net": {"port": 80}}, "tags": ["prod", "edge"], "spare": true}),
        ),
        ("eu/web1", json!({"role": "web", "ipv6": ["fd00::1"]})),
        ("web1", json!({"role": "web", "ipv4": ["10.1.0.1"]})),
    ];
    let listing = |grains: serde_json::Value| Listing::Minion {
        notes: Default::default(),
        since: 1,
        grains: grains.as_object().map(Grains::new),
    };
    let branch = (
        "eu/".parse().unwrap(),
        Listing::Branch(BranchListing::Refused),
    );
    minions
        .into_iter()
        .map(|(path, grains)| (path.parse().unwrap(), listing(grains)))
        .chain([branch])
        .collect()
}

fn matcher(kind: TargetKind, expression: &str) -> Result<Matcher, TargetError> {
    let groups = [
        ("webs", "G@role:web"),
        ("pair", "db1 web2"),
        ("far", "N@webs and G@branch:*"),
        ("self", "db1 or N@self"),
    ];
    let groups: Nodegroups = groups
        .into_iter()
        .map(|(name, text)| (name.into(), text.split(' ').map(Into::into).collect()))
        .collect();
    Matcher::new(&Target::new(kind, expression), &groups)
}

fn resolve(kind: TargetKind, expression: &str) -> Matched {
    matcher(kind, expression).unwrap().resolve(&roster())
}

#[test]
fn a_target_resolves_on_its_part_of_the_roster_as_on_the_whole() {
    let mut roster = roster();
    roster.push((
        "us/".parse().unwrap(),
        Listing::Branch(BranchListing::Unheard),
    ));
    let index = super::RosterIndex::new(&roster);
    for (kind, expression) in [
        (List, "web1"),
        (List, "eu/web1,typo,/db1"),
        (Glob, "web2"),
        (Glob, "eu/web1"),
        (Glob, "/web1"),
        (Glob, "us/none"),
    ] {
        let matcher = matcher(kind, expression).unwrap();
        let part = index.narrow(&matcher).unwrap();
        assert!(part.len() < roster.len());
        assert_eq!(
            matcher.resolve(&part),
            matcher.resolve(&roster),
            "{expression}"
        );
    }
    assert!(index.narrow(&matcher(Glob, "web?").unwrap()).is_none());
}

#[test]
fn every_kind_of_target_reaches_every_tier() {
    for (kind, expression, expected) in [
        (Glob, "*", "db1 eu/rack7/web2 eu/web1 web1"),
        (Glob, "web**[!2]", "eu/web1 web1"),
        (Glob, "eu", ""),
        (Glob, "WEB1", ""),
        (Glob, "eu/*", "eu/rack7/web2 eu/web1"),
        (Glob, "/web1", "web1"),
        (List, "web2 db1", "db1 eu/rack7/web2"),
        (List, "eu/web1, db1", "db1 eu/web1"),
        (Pcre, "b1", ""),
        (Pcre, "x|(?!web).b", "db1"),
        (Grain, "role:db", "db1"),
        (Grain, "*:pg:5432", "db1"),
        (Grain, "app:net:port:8?", "eu/rack7/web2"),
        (Grain, "app:net", "eu/rack7/web2"),
        (Grain, "app:*:port:80", "eu/rack7/web2"),
        (Grain, "tags:1:edge", "eu/rack7/web2"),
        (Grain, "spare:True", "eu/rack7/web2"),
        (Grain, "url:a:b", "db1"),
        (Grain, "ports:pg:5432", "db1"),
        (Grain, "branch:eu", "eu/rack7/web2 eu/web1"),
        (Grain, "branch:eu/rack7", "eu/rack7/web2"),
        (GrainPcre, "tags:(?:PROD|x)", "eu/rack7/web2"),
        (Ipcidr, "10.0.0.0/16", "db1"),
        (Ipcidr, "10.0.0.0/255.255.0.0", "db1"),
        (Ipcidr, "fd00::1", "eu/web1"),
        (Nodegroup, "pair", "db1 eu/rack7/web2"),
        (Nodegroup, "far", "eu/rack7/web2 eu/web1"),
        (Compound, "db1 or web* and G@tags:prod", "db1 eu/rack7/web2"),
        (Compound, "( db1 or web* ) not G|@branch|eu", "db1 web1"),
        (Compound, "not not L@db1,ghost", "db1"),
    ] {
        let found: Vec<_> = resolve(kind, expression)
            .targets
            .iter()
            .map(|target| target.path.to_string())
            .collect();
        assert_eq!(found.join(" "), expected, "{expression}");
    }
}

#[test]
fn a_shared_id_is_noticed_even_if_only_one_bearer_is_a_target() {
    assert_eq!(resolve(Glob, "eu/*").shared_ids, ["web1"]);
    assert_eq!(
        resolve(List, "web2,us/web2,us/typo").shared_ids,
        ["typo", "web2"]
    );
}

#[test]
fn what_may_be_missed_is_named() {
    assert_eq!(
        resolve(List, "web1,typo,us/web1,typo").unknown,
        ["typo".parse().unwrap(), "us/web1".parse().unwrap()]
    );
    let unheard = [(
        "us/".parse().unwrap(),
        Listing::Branch(BranchListing::Unheard),
    )];
    for (expression, is_named) in [
        ("web*", true),
        ("web1", false),
        ("/web*", false),
        ("u*/web*", true),
        ("G@branch:us/rack7", true),
        ("G@branch:eu and G@os:*", false),
        ("not G@branch:*", false),
        ("not G@branch:eu", true),
    ] {
        assert_eq!(
            matcher(Compound, expression)
                .unwrap()
                .resolve(&unheard)
                .unknown
                .len(),
            usize::from(is_named),
            "{expression}"
        );
    }
}

#[test]
fn an_error_has_its_place() {
    for (kind, expression, cause, character) in [
        (Glob, "web[", "glob", 4),
        (Pcre, "a)|(b", "regular expression", 2),
        (Grain, "role", "GRAIN:VALUE", 5),
        (List, " , ", "at least one", 1),
        (Nodegroup, "nope", "no such group", 1),
        (Nodegroup, "self", "holds itself", 1),
        (Compound, "web1 and", "expected a target", 10),
        (Compound, "web1 db1", "`and` or `or`", 6),
        (Compound, "( web1", "`)`", 8),
        (Compound, "(web1 or db1)", "a space", 1),
        (Compound, "not I@role:db", "no I@", 5),
        (Compound, "db1 or G@os:[", "glob", 13),
        (Compound, &"not ".repeat(100_000), "nests", 257),
    ] {
        let error = matcher(kind, expression).unwrap_err();
        assert!(
            error.cause.contains(cause) && error.offset + 1 == character,
            "{error}"
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_target_and_its_negation_divide_the_fleet(
        expression in r"((not |\( )?(web\*|G@role:[wé\[]\*|é@x|S@10.0.0.0/8|N@far|/db1)( \))?( and | or ))+db1",
    ) {
        if matcher(Compound, &expression).is_ok() {
            let mut both = resolve(Compound, &expression).targets;
            both.extend(resolve(Compound, &format!("not ( {expression} )")).targets);
            both.sort();
            prop_assert_eq!(both, resolve(Glob, "*").targets);
        }
    }
}

#[test]
fn the_patterns_of_one_target_share_a_budget() {
    let compile = |words: Vec<String>| {
        let target = Target::new(TargetKind::Compound, words.join(" or "));
        Matcher::new(&target, &Nodegroups::new())
            .map(drop)
            .map_err(|error| error.cause)
    };
    let times = |count, word: &str| vec![word.to_owned(); count];
    for usual in [
        times(1, r"E@\w{1,63}\.\w{1,63}"),
        times(200, r"E@web\d+\.dc\d+\.example\.com"),
        times(10, r"E@(?!db)\w+-\w+"),
        times(20_000, "web-*.dc1.example.com"),
    ] {
        assert_eq!(compile(usual), Ok(()));
    }
    for recursive in [r"E@(\w\g<1>?\g<1>?)", r"E@(?P<a>\w(?P>a)?(?P>a)?)"] {
        let cause = compile(times(1, recursive)).unwrap_err();
        assert!(cause.contains("cannot call one of its groups"), "{cause}");
    }
    for costly in [
        times(40, r"E@\w{100}"),
        vec![format!("E@{}", r"(?=\w{20}a)".repeat(100))],
        vec![format!("E@(?=a){}", r"\w".repeat(7000))],
        times(2_000, &"x".repeat(1000)),
    ] {
        let (first, outcome) = (costly[0].clone(), compile(costly));
        let is_refused = |cause: &String| cause.contains("32 MiB once compiled");
        assert!(
            outcome.as_ref().is_err_and(is_refused),
            "{first}: {outcome:?}"
        );
    }
}
