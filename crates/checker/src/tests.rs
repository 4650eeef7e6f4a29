//! The checker is shown to fail on each kind of wrong history, and to pass right ones.

mod generated;
mod live;
mod revisions;
mod wrong;

use crate::*;

const STEADY: &str = "web";
const CHURNED: &str = "temp";

fn history(commands: Vec<Command>) -> History {
    History {
        end: Time(1000),
        masters: vec!["m".into()],
        steady: vec![STEADY.into()],
        churned: vec![CHURNED.into()],
        commands,
        ..History::default()
    }
}

fn command(start: u64, end: u64, act: Act) -> Command {
    Command {
        master: "m".into(),
        start: Time(start),
        end: Time(end),
        act,
        error: None,
    }
}

fn listing(state: KeyState) -> Act {
    let keys = [(STEADY, KeyState::Accepted), (CHURNED, state)].into_iter();
    let present = keys.filter(|(_, state)| *state != KeyState::Absent);
    Act::List(Some(
        present.map(|(id, state)| (id.into(), state)).collect(),
    ))
}

fn change(action: Action, saw: Option<KeyState>, effect: Effect) -> Act {
    Act::Change(Change {
        action,
        key: CHURNED.into(),
        saw,
        effect,
    })
}

fn job(number: u64) -> Job {
    Job {
        number,
        targets: None,
        has_effects: true,
        deadline: Time(500),
        published: Published::Yes,
        jid: None,
        outcomes: None,
    }
}

fn run(job: u64, minion: &str, seen: u64) -> Run {
    Run {
        job,
        minion: minion.into(),
        seen: Time(seen),
    }
}

/// A ledger in which both minions are accepted, and then these entries follow.
fn ledger(entries: &[&[&str]]) -> Vec<Event> {
    const ENROL: &[&str] = &["KeyRequested", "KeyAccepted"];
    let first = [
        (STEADY, &["AesRotated"][..]),
        (STEADY, ENROL),
        (CHURNED, ENROL),
    ];
    let all = first
        .into_iter()
        .chain(entries.iter().map(|one| (CHURNED, *one)));
    let (mut events, mut epochs) = (Vec::new(), 1..);
    for ((minion, names), index) in all.zip(1..) {
        for &name in names {
            let is_rotation = name == "AesRotated";
            events.push(Event {
                index,
                event: name.into(),
                minion: (!is_rotation).then(|| minion.into()),
                epoch: is_rotation.then(|| epochs.next().unwrap()),
            });
        }
    }
    events
}

fn violated(history: &History) -> Vec<Promise> {
    let report = Report::judge(history.clone());
    let broken = report
        .checks
        .iter()
        .filter(|one| one.standing == Standing::Violated);
    let broken: Vec<_> = broken.map(|check| check.promise).collect();
    assert_eq!(report.passed, broken.is_empty());
    broken
}

#[test]
fn what_was_not_tried_is_not_reported_as_held() {
    let report = Report::judge(history(vec![command(1, 2, listing(KeyState::Accepted))]));
    for check in &report.checks {
        let expected = match check.promise {
            Promise::Linearizable => Standing::Held,
            _ => Standing::NotExercised,
        };
        assert_eq!(check.standing, expected, "{}", check.name);
    }
}

#[test]
fn a_drill_that_broke_off_does_not_pass() {
    let report = Report::judge(History {
        broke_off: Some("no disk".into()),
        ..history(Vec::new())
    });
    assert!(!report.passed && report.text().contains("INCOMPLETE"));
}

#[test]
fn recovery_counts_only_commands_that_began_after_the_fault() {
    let answered = || listing(KeyState::Accepted);
    let mut history = history(vec![
        command(5, 12, answered()),
        command(11, 20, Act::List(None)),
        command(21, 40, answered()),
    ]);
    history.faults.push(wrong::fault("m", 10, 30));
    history.probes.push(Probe {
        promise: Promise::Recovers,
        what: String::new(),
        start: Time(31),
        end: Time(55),
        failure: None,
    });
    assert_eq!(
        Report::judge(history).recoveries[0].times(),
        [Some(Time(30)), None, Some(Time(25))]
    );
}

#[test]
fn what_a_peer_says_stays_text_in_the_page_and_the_terminal() {
    const HOSTILE: &str = "\"><script>\x1b[2J";
    let mut history = history(vec![Command {
        error: Some(HOSTILE.into()),
        ..command(1, 2, Act::List(None))
    }]);
    history.masters.push(HOSTILE.into());
    history.faults.push(wrong::fault(HOSTILE, 1, 900));
    history.runs.push(run(1, HOSTILE, 3));
    let report = Report::judge(history);
    assert!(report.html().contains("&lt;script&gt;") && !report.html().contains("<script"));
    assert!(report.text().contains("script") && !report.text().contains('\x1b'));
}
