use std::collections::BTreeSet;

use brine_protocol::access::{Identity, Realm};
use brine_protocol::work::{Reboot, Size};
use brine_protocol::{Call, Return, Value};
use proptest::prelude::*;
use serde_json::json;

use super::*;

fn at(seconds: u64) -> Timestamp {
    Timestamp::from_micros(0).plus(Duration::from_secs(seconds))
}

fn minion(number: usize) -> FleetPath {
    format!("m{number:02}").parse().unwrap()
}

fn rollout(gates: &Gates, groups: &[u32]) -> Rollout {
    let plan = RolloutPlan {
        starter: Identity::new(Realm::Owner, "root".into(), Vec::new()),
        gates: gates.clone(),
        ttl: Duration::ZERO,
        groups: groups.into(),
    };
    let targets = Vec::from_iter((0..groups.len()).map(|number| (minion(number), 1).into()));
    Rollout::new(&plan, &targets, false)
}

fn returned(value: Value, retcode: i32) -> Outcome {
    Outcome::Returned(Return::new(&value, retcode, usize::MAX))
}

/// Gives the outcome to the minion's wave, and returns the waves that follow.
fn answer(rollout: &mut Rollout, number: usize, outcome: Outcome, seconds: u64) -> Vec<Decision> {
    let wave = rollout.active[&minion(number)].wave.unwrap();
    rollout.heard(wave, &minion(number), &outcome, at(seconds));
    rollout.advance(false, at(seconds))
}

fn wave(stage: Stage, numbers: &[usize]) -> Decision {
    Decision::Wave(stage, numbers.iter().copied().map(minion).collect())
}

#[test]
fn a_canary_that_is_away_is_replaced_and_one_that_fails_halts_the_run() {
    let gates = Gates {
        canaries: 1,
        ..Gates::of_size(Size::Count(3))
    };
    let mut run = rollout(&gates, &[0; 5]);
    assert_eq!(run.advance(false, at(0)), [wave(Stage::Job, &[0])]);
    assert_eq!(
        answer(&mut run, 0, Outcome::Offline(None), 1),
        [wave(Stage::Job, &[1])]
    );
    let halt = Decision::Halted("the canary m01 has failed".into());
    assert_eq!(answer(&mut run, 1, returned(json!(""), 2), 2), [halt]);
    assert!(run.is_over());
}

#[test]
fn a_slot_is_freed_only_after_the_reboot_and_the_check() {
    let gates = Gates {
        reboot: Some(Reboot::Needed),
        check: Some(Call::from_list("service.status", &[])),
        ..Gates::of_size(Size::Count(1))
    };
    let status = |id, needs| returned(json!({"boot_id": id, "reboot_required": needs}), 0);
    let mut run = rollout(&gates, &[0; 2]);
    run.advance(false, at(0));
    assert_eq!(
        answer(&mut run, 0, returned(json!({}), 0), 0),
        [wave(Stage::Probe, &[0])]
    );
    assert_eq!(
        answer(&mut run, 0, status("a", true), 0),
        [wave(Stage::Reboot, &[0])]
    );
    assert_eq!(
        answer(&mut run, 0, Outcome::Interrupted, 0),
        [wave(Stage::Return, &[0])]
    );
    assert_eq!(answer(&mut run, 0, status("a", true), 0), []);
    assert_eq!(run.advance(false, at(1)), [wave(Stage::Return, &[0])]);
    assert_eq!(
        answer(&mut run, 0, status("b", false), 90),
        [wave(Stage::Check, &[0])]
    );
    assert_eq!(answer(&mut run, 0, returned(json!(false), 0), 90), []);
    assert_eq!(run.advance(false, at(91)), [wave(Stage::Check, &[0])]);
    assert_eq!(
        answer(&mut run, 0, returned(json!(true), 0), 91),
        [wave(Stage::Job, &[1])]
    );
    answer(&mut run, 1, returned(json!({}), 0), 92);
    assert_eq!(
        answer(&mut run, 1, status("c", false), 92),
        [wave(Stage::Check, &[1])]
    );
}

#[test]
fn a_minion_that_stays_unreachable_keeps_its_slot() {
    let mut run = rollout(&Gates::of_size(Size::Count(1)), &[0; 2]);
    run.advance(false, at(0));
    assert_eq!(answer(&mut run, 0, Outcome::Unreachable(None), 10), []);
    assert_eq!(run.advance(false, at(610)), []);
    run.advance(false, at(611));
    assert!(run.is_over() && run.halt.as_ref().unwrap().starts_with("every slot is held"));
    assert_eq!((run.waiting(), run.failed.len()), (1, 1));
}

#[test]
fn a_group_with_an_unwell_minion_holds_the_next_back_unless_failures_have_a_budget() {
    let next = |max_failures| {
        let gates = Gates {
            groups: Some(1),
            check: Some(Call::from_list("service.status", &[])),
            max_failures,
            ..Gates::of_size(Size::Count(4))
        };
        let mut run = rollout(&gates, &[0, 1]);
        run.advance(false, at(0));
        answer(&mut run, 0, returned(json!(true), 0), 0);
        answer(&mut run, 0, returned(json!("down"), 3), 0);
        let last = run.advance(false, at(61)).pop();
        let cause = "its health check did not pass within 60 s; the last try ended with retcode 3";
        assert_eq!(run.failed[&minion(0)], cause);
        last
    };
    assert!(
        matches!(next(None), Some(Decision::Halted(reason)) if reason.starts_with("each group"))
    );
    assert_eq!(next(Some(2)), Some(wave(Stage::Job, &[1])));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(17), ..ProptestConfig::default() })]

    /// The driver is replaced by one that replays the decisions whenever the dice say so.
    #[test]
    fn no_limit_is_exceeded_and_each_minion_gets_the_job_once(
        groups in prop::collection::vec(0..4_u32, 1..30),
        (slots, canaries, rest) in (1..6_usize, 0..3_usize, 0..2_u64),
        (per_group, at_once, max_failures) in (prop::option::of(1..3_usize), prop::option::of(1..3_usize), prop::option::of(1..4_usize)),
        dice in prop::collection::vec(any::<(u8, u8)>(), 200),
    ) {
        let gates = Gates {
            canaries,
            per_group,
            max_failures,
            groups: at_once,
            rest: Duration::from_secs(rest),
            ..Gates::of_size(Size::Count(slots))
        };
        let (mut run, mut log) = (rollout(&gates, &groups), Vec::new());
        let (mut started, mut running) = (BTreeSet::new(), Vec::new());
        let (mut passed, mut failed) = (0, 0);
        for (second, (pick, luck)) in (0..).zip(dice) {
            if luck % 16 == 0 {
                run = rollout(&gates, &groups);
                log.iter().for_each(|decision| run.apply(decision, at(second)));
            }
            for decision in run.advance(luck % 16 == 1, at(second)) {
                if let Decision::Wave(_, minions) = &decision {
                    prop_assert!(luck % 16 != 1 && max_failures.is_none_or(|most| failed < most));
                    for one in minions {
                        prop_assert!(started.insert(one.clone()));
                        running.push(one.as_str()[1..].parse::<usize>().unwrap());
                    }
                }
                log.push(decision);
            }
            let busy = BTreeSet::from_iter(running.iter().map(|number| groups[*number]));
            let most_of_one = busy.iter().map(|group| running.iter().filter(|one| groups[**one] == *group).count()).max();
            prop_assert!(running.len() <= slots && busy.len() <= at_once.unwrap_or(4));
            prop_assert!(most_of_one <= per_group.or(most_of_one));
            prop_assert!(passed >= canaries || started.len() <= canaries);
            if !running.is_empty() {
                let one = minion(running.swap_remove(usize::from(pick) % running.len()));
                let retcode = i32::from(luck > 235);
                *(if retcode == 0 { &mut passed } else { &mut failed }) += 1;
                let wave = run.active[&one].wave.unwrap();
                log.extend(run.heard(wave, &one, &returned(json!(true), retcode), at(second)));
            }
        }
        prop_assert!(run.is_over());
        prop_assert!(started.len() == groups.len() || (failed > 0 && run.halt.is_some()));
    }
}
