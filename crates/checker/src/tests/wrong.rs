//! Each test has a history that passes, and then breaks it in one place.

use super::*;
use crate::Action::{Accept, Delete};
use crate::KeyState::{Absent, Accepted, Pending};

const REVOKE: &[&str] = &["KeyDeleted", "AesRotated"];

pub(super) fn fault(victim: &str, start: u64, end: u64) -> Fault {
    Fault {
        kind: "kill".into(),
        what: format!("kill {victim}"),
        victims: vec![victim.into()],
        harm: Harm::Disables,
        start: Time(start),
        end: Time(end),
    }
}

fn delete(effect: Effect) -> Command {
    command(10, 20, change(Delete, Some(Accepted), effect))
}

fn outcomes(all: &[(&str, Outcome)]) -> Outcomes {
    (all.iter().cloned())
        .map(|(id, outcome)| (id.into(), outcome))
        .collect()
}

fn returned(minion: &str) -> Outcome {
    Outcome::Returned(Job::signature(1, minion))
}

/// Job 1, for the steady minion alone.
fn job_saying(all: &[(&str, Outcome)], has_run: bool) -> History {
    let job = Job {
        targets: Some(vec![STEADY.into()]),
        outcomes: Some(outcomes(all)),
        ..job(1)
    };
    History {
        runs: Vec::from_iter(has_run.then(|| run(1, STEADY, 15))),
        ledgers: [("m".into(), ledger(&[]))].into(),
        ..history(vec![command(10, 20, Act::Job(job))])
    }
}

fn looked_up(mut history: History, found: Found) -> History {
    let lookup = Act::Lookup { job: 1, found };
    history.commands.push(command(90, 95, lookup));
    history
}

#[test]
fn a_lost_accept() {
    let ending = |state, events: &[&[&str]]| History {
        ledgers: [("m".into(), ledger(events))].into(),
        ..history(vec![
            delete(Effect::Done),
            command(30, 40, change(Accept, Some(Pending), Effect::Done)),
            command(70, 80, listing(state)),
        ])
    };
    let events = [REVOKE, &["KeyRequested"], &["KeyAccepted"]];
    assert_eq!(violated(&ending(Accepted, &events)), []);
    assert_eq!(
        violated(&ending(Pending, &events[..2])),
        [Promise::Durable, Promise::Linearizable]
    );
}

#[test]
fn a_stale_read() {
    let read_from = |start| {
        let stale = command(start, 30, listing(Accepted));
        history(vec![delete(Effect::Done), stale])
    };
    assert_eq!(violated(&read_from(20)), []);
    assert_eq!(violated(&read_from(21)), [Promise::Linearizable]);
}

#[test]
fn a_change_of_unknown_outcome_happens_once_at_most_and_a_failed_one_never() {
    let reads = |effect, states: &[KeyState]| {
        let reads =
            (states.iter().zip(3..)).map(|(state, n)| command(n * 10, n * 10 + 1, listing(*state)));
        violated(&history(reads.chain([delete(effect)]).collect()))
    };
    assert_eq!(reads(Effect::Unknown, &[Accepted, Accepted]), []);
    assert_eq!(reads(Effect::Unknown, &[Accepted, Absent, Pending]), []);
    for (effect, states) in [
        (Effect::Unknown, &[Absent, Accepted][..]),
        (Effect::Unknown, &[Pending, Absent]),
        (Effect::Never, &[Absent]),
    ] {
        assert_eq!(reads(effect, states), [Promise::Linearizable]);
    }
}

#[test]
fn epochs_that_repeat_or_go_back() {
    let after_five = |epoch| {
        violated(&history(vec![
            command(1, 2, Act::Rotate(Some(5))),
            command(3, 4, Act::Rotate(Some(epoch))),
        ]))
    };
    assert_eq!(after_five(7), []);
    assert_eq!(after_five(5), [Promise::Linearizable]);
    assert_eq!(after_five(4), [Promise::Linearizable]);
}

#[test]
fn ledgers_that_differ_or_break_the_model() {
    let with = |a: &[&[&str]], b: &[&[&str]]| {
        violated(&History {
            ledgers: [("a".into(), ledger(a)), ("b".into(), ledger(b))].into(),
            ..history(Vec::new())
        })
    };
    assert_eq!(with(&[REVOKE], &[REVOKE, &["KeyRequested"]]), []);
    assert_eq!(with(&[REVOKE], &[&["AesRotated"]]), [Promise::SameState]);
    assert_eq!(with(&[], &[&["KeyDeleted"]]), [Promise::SameState]);
    assert_eq!(with(&[], &[REVOKE, &["KeyAccepted"]]), [Promise::SameState]);
}

#[test]
fn a_double_run() {
    let mut history = job_saying(&[(STEADY, returned(STEADY))], true);
    assert_eq!(violated(&history), []);
    history.runs.push(run(1, STEADY, 60));
    assert_eq!(violated(&history), [Promise::Once]);
}

#[test]
fn a_job_that_never_starts_within_its_deadline() {
    let mut history = looked_up(
        history(vec![command(10, 20, Act::Job(job(1)))]),
        Found::Job(Outcomes::new()),
    );
    history.ledgers.insert("m".into(), ledger(&[]));
    assert_eq!(violated(&history), []);
    history.end = Time(100);
    assert_eq!(violated(&history), [Promise::Once]);
}

#[test]
fn a_job_run_after_a_delete() {
    let published_from = |start| History {
        runs: vec![run(1, CHURNED, 90)],
        ..history(vec![
            delete(Effect::Done),
            command(start, 30, Act::Job(job(1))),
            // An accept that comes after the job is no excuse.
            command(50, 60, change(Accept, Some(Pending), Effect::Done)),
        ])
    };
    assert_eq!(violated(&published_from(19)), []);
    let mut history = published_from(21);
    assert_eq!(violated(&history), [Promise::Revoked]);
    history.runs.clear();
    assert_eq!(
        Report::judge(history).standing(Promise::Revoked),
        Standing::Held
    );
}

#[test]
fn an_outcome_that_is_missing_or_untrue() {
    for (outcome, has_run, is_true) in [
        (Outcome::Offline, false, true),
        (Outcome::Offline, true, false),
        (Outcome::Unreachable, true, true),
        (returned(STEADY), false, false),
        (Outcome::Revoked, false, false),
        (Outcome::Interrupted, true, false),
    ] {
        let expected = Vec::from_iter((!is_true).then_some(Promise::Accounted));
        let history = job_saying(&[(STEADY, outcome)], has_run);
        assert_eq!(violated(&history), expected, "{history:?}");
    }
    assert_eq!(violated(&job_saying(&[], false)), [Promise::Accounted]);

    let mut struck = job_saying(&[(STEADY, Outcome::Interrupted)], true);
    struck.faults.push(fault(STEADY, 16, 17));
    assert_eq!(violated(&struck), []);
    let pause = Fault {
        kind: "pause".into(),
        ..fault(STEADY, 16, 17)
    };
    for no_excuse in [pause, fault(STEADY, 30, 31)] {
        struck.faults = vec![no_excuse];
        assert_eq!(violated(&struck), [Promise::Accounted]);
    }

    let lost = [(STEADY, Outcome::Unreachable)];
    let never_replaced = looked_up(job_saying(&lost, true), Found::Job(outcomes(&lost)));
    assert_eq!(violated(&never_replaced), [Promise::Accounted]);
}

#[test]
fn an_accepted_minion_that_a_broadcast_leaves_out() {
    let job = Job {
        outcomes: Some(outcomes(&[(STEADY, Outcome::Offline)])),
        ..job(1)
    };
    let mut history = history(vec![command(30, 40, Act::Job(job))]);
    assert_eq!(violated(&history), [Promise::Accounted]);
    history.commands.push(delete(Effect::Done));
    assert_eq!(violated(&history), []);
}

#[test]
fn a_job_or_a_return_that_is_gone() {
    let all = [(STEADY, returned(STEADY))];
    let finding = |found| violated(&looked_up(job_saying(&all, true), found));
    assert_eq!(finding(Found::Job(outcomes(&all))), []);
    assert_eq!(finding(Found::NoSuchJob), [Promise::Kept]);
    assert_eq!(
        finding(Found::Job(Outcomes::new())),
        [Promise::Accounted, Promise::Kept]
    );
}

#[test]
fn a_minion_that_runs_or_answers_for_another() {
    let forged = job_saying(&[(STEADY, returned(CHURNED))], true);
    assert_eq!(violated(&forged), [Promise::Confined]);
    let mut overheard = job_saying(&[(STEADY, returned(STEADY))], true);
    overheard.runs.push(run(1, CHURNED, 15));
    assert_eq!(violated(&overheard), [Promise::Confined]);
}

#[test]
fn a_login_an_election_or_a_failure_where_none_is_allowed() {
    let sample = |at, term| Sample {
        master: "m".into(),
        asked: Time(at),
        at: Time(at),
        leader: Some("m".into()),
        term: Some(term),
        epoch: Some(1),
        minions: 1,
    };
    let troubled = History {
        samples: vec![sample(10, 1), sample(20, 2)],
        logins: vec![Login {
            minion: STEADY.into(),
            master: "m".into(),
            seen: Time(15),
        }],
        ..history(vec![Command {
            error: Some("no quorum".into()),
            ..command(15, 16, Act::List(None))
        }])
    };
    for (expect, promise) in [
        (Expectation::Calm, Promise::QuietRotation),
        (Expectation::SteadyLeader, Promise::SteadyLeader),
        (Expectation::NoFailedCommand, Promise::NoFailedCommand),
    ] {
        let from = |start| {
            let (start, end) = (Time(start), Time(30));
            violated(&History {
                spans: vec![Span { expect, start, end }],
                ..troubled.clone()
            })
        };
        assert_eq!((from(17), from(5)), (vec![], vec![promise]));
    }
}
