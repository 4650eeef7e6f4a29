use std::collections::HashSet;

use brine_states::{Next, Outcome, Run, Task};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::Files;

/// The function says how a state ends: `t.same`, `t.change` or `t.fail`.
fn outcome(task: &Task) -> Outcome {
    match &*task.state.function {
        "fail" => Outcome::failed(""),
        "change" => Outcome::new((!task.is_test).then_some(true), "").with("it", true),
        _ => Outcome::done(""),
    }
}

/// The states that are applied. `?` marks a probe, `!` one that is triggered, and `@` a reaction.
fn applied(main: &str) -> String {
    let mut run = Run::new(Files(&[("main.sls", main)]).plan().unwrap(), false, false);
    let mut names = Vec::new();
    while let Next::Apply(task) = run.next() {
        let marks = [
            (task.is_test, "?"),
            (!task.changed.is_empty(), "!"),
            (task.is_reaction, "@"),
        ];
        let marks: String = marks
            .into_iter()
            .filter_map(|(is_on, mark)| is_on.then_some(mark))
            .collect();
        names.push(format!("{}{marks}", task.state.name));
        run.finish(task.number, outcome(&task));
    }
    names.join(" ")
}

#[test]
fn each_requisite_lets_a_state_run_or_skips_it() {
    for (requisites, expected) in [
        ("require: [same, change]", "x"),
        ("require: [same, fail]", ""),
        ("require_any: [same, fail]", "x"),
        ("require_any: [fail]", ""),
        ("watch: [same]", "x"),
        ("watch: [same, change]", "x!"),
        ("watch: [change, fail]", ""),
        ("watch_any: [change, fail]", "x!"),
        ("onchanges: [same, fail]", ""),
        ("onchanges: [fail, change]", "x"),
        ("onfail: [same, change]", ""),
        ("onfail: [same, fail]", "x"),
        ("onfail_all: [same, fail]", ""),
        ("onfail_all: [fail]", "x"),
        ("onfail: [fail], onchanges: [same]", ""),
        ("listen: [change, same]", "x x!@"),
        ("require: [sls: main]", ""),
        ("onchanges: [t: 'ch*']", "x"),
    ] {
        let all = applied(&format!(
            "same: t.same\nchange: t.change\nfail: t.fail\nx: {{t.same: [{requisites}]}}"
        ));
        assert_eq!(
            all.strip_prefix("same change fail").map(str::trim),
            Some(expected),
            "{requisites}: {all}"
        );
    }
}

#[test]
fn a_prereq_runs_first_and_only_if_the_other_would_change() {
    assert_eq!(applied("b: t.change\na: {t.same: [prereq: [b]]}"), "b? a b");
    assert_eq!(applied("b: t.same\na: {t.same: [prereq: [b]]}"), "b? b");
    assert_eq!(
        applied("b: {t.change: [prereq_in: [a]]}\na: t.fail"),
        "b? a"
    );
}

#[test]
fn a_hard_failure_ends_the_run_but_earlier_listeners_still_react() {
    assert_eq!(
        applied(
            "a: {t.same: [listen: [b]]}\nb: t.change\nc: {t.fail: [failhard: true]}\nd: t.same"
        ),
        "a b c a!@"
    );
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    /// Each state may require earlier ones. They stand in the file in reverse, and parallel ones end in any order.
    #[test]
    fn a_state_begins_only_after_all_that_it_requires_have_succeeded(
        states in prop::collection::vec((any::<u16>(), 0..8, any::<bool>(), -3..3), 1..12),
        picks in prop::collection::vec(any::<usize>(), 12),
    ) {
        let required = |place: usize| Vec::from_iter((0..place).filter(|other| states[place].0 >> other & 3 == 3));
        let declare = |(place, (_, luck, parallel, order)): (usize, &(u16, i32, bool, i32))| {
            let names = Vec::from_iter(required(place).iter().map(|other| format!("s{other}"))).join(", ");
            let function = if *luck == 0 { "fail" } else { "change" };
            format!("s{place}: {{t.{function}: [require: [{names}], parallel: {parallel}, order: {order}]}}\n")
        };
        let main: String = states.iter().enumerate().rev().map(declare).collect();
        let mut run = Run::new(Files(&[("main.sls", &main)]).plan().unwrap(), false, false);
        let (mut open, mut succeeded, mut picks) = (Vec::new(), HashSet::new(), picks.into_iter());
        loop {
            let task: Task = match run.next() {
                Next::Done => break,
                Next::Wait => open.swap_remove(picks.next().unwrap() % open.len()),
                Next::Apply(task) => {
                    let place: usize = task.state.id[1..].parse().unwrap();
                    prop_assert!(required(place).iter().all(|other| succeeded.contains(&format!("s{other}"))), "{}", main);
                    if task.is_parallel {
                        open.push(task);
                        continue;
                    }
                    task
                }
            };
            succeeded.extend((!outcome(&task).has_failed()).then(|| task.state.id.clone()));
            run.finish(task.number, outcome(&task));
        }
        let report = run.into_report();
        prop_assert_eq!(report.len(), states.len());
        for finished in report {
            prop_assert_eq!(finished.outcome.has_failed(), !succeeded.contains(&finished.state.id));
        }
    }
}
