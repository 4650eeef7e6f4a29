//! Histories of a simulated cluster, and the search against brute force.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::KeyState::{Absent, Accepted, Pending, Rejected};
use crate::linearize::first_misfit;
use crate::model::{self, Step};

/// What a client does, and how long before and after its instant the command runs.
type Move = (u8, u64, u64);

/// Plays the moves on one key, at instants 100, 110 and so on.
fn simulate(moves: &[Move]) -> History {
    let (mut state, mut history) = (Accepted, history(Vec::new()));
    let mut entries: Vec<&[&str]> = Vec::new();
    for (&(kind, before, after), n) in moves.iter().zip(10..) {
        let (start, end) = (n * 10 - before, n * 10 + after);
        let action = Action::ALL[usize::from(kind) % 3];
        let applies = state != Absent && state != action.goal();
        let (act, end) = match kind {
            0..9 if !applies => (change(action, None, Effect::NoMatch), end),
            0..3 => (change(action, Some(state), Effect::Done), end),
            3..9 => (change(action, Some(state), Effect::Unknown), end),
            9 => {
                history
                    .runs
                    .extend((state == Accepted).then(|| run(n, CHURNED, end)));
                (Act::Job(job(n)), end)
            }
            _ => (listing(state), end),
        };
        history.commands.push(command(start, end, act));
        if kind < 6 && applies {
            entries.push(match (action, state) {
                (Action::Accept, _) => &["KeyAccepted"],
                (Action::Reject, Accepted) => &["KeyRejected", "AesRotated"],
                (Action::Reject, _) => &["KeyRejected"],
                (Action::Delete, Accepted) => &["KeyDeleted", "AesRotated"],
                (Action::Delete, _) => &["KeyDeleted"],
            });
            state = action.goal();
        } else if state == Absent && after % 2 == 0 {
            entries.push(&["KeyRequested"]);
            state = Pending;
        }
    }
    history.ledgers.insert("m".into(), ledger(&entries));
    history
}

/// Tries every order.
fn fits(state: KeyState, steps: &[Step], left: &[usize]) -> bool {
    let can_go = |&next: &usize| {
        let step = &steps[next];
        let must_wait = left.iter().any(|&other| {
            steps[other].end.is_some_and(|end| end < step.command.start)
                || step.is_second && step.end.is_some() && other + 1 == next
        });
        let rest: Vec<_> = left.iter().copied().filter(|one| *one != next).collect();
        !must_wait && step.needs.has(state) && fits(step.leaves.unwrap_or(state), steps, &rest)
    };
    left.iter().all(|index| steps[*index].end.is_none())
        || left.iter().any(can_go)
        || state == Absent && fits(Pending, steps, left)
}

fn moves(most: usize) -> impl Strategy<Value = Vec<Move>> {
    prop::collection::vec((0..12_u8, 0..25_u64, 0..25_u64), 1..most)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_correct_cluster_passes(moves in moves(60)) {
        prop_assert_eq!(violated(&simulate(&moves)), []);
    }

    #[test]
    fn the_search_agrees_with_brute_force_when_an_answer_is_altered(
        moves in moves(7),
        start in 90..170_u64,
        state in prop::sample::select(vec![Absent, Pending, Accepted, Rejected]),
    ) {
        let mut commands = simulate(&moves).commands;
        commands.push(command(start, start + 5, listing(state)));
        let steps = model::steps(&commands, CHURNED);
        prop_assert_eq!(
            first_misfit(Accepted, &steps).is_none(),
            fits(Accepted, &steps, &Vec::from_iter(0..steps.len()))
        );
    }
}
