//! Live is judged at every master of a connected majority, and at no other.

use std::ops::Range;

use super::*;

const MASTERS: [&str; 3] = ["a", "b", "c"];
const SECOND: u64 = 1_000_000;

/// A minute in which each master is asked once a second. What `fails` gives is not served.
fn minute(fails: impl Fn(&str, &str) -> Range<u64>, faults: Vec<Fault>) -> History {
    let mut looks = Vec::new();
    for (second, master) in (0..60).flat_map(|second| MASTERS.map(|master| (second, master))) {
        let works = |service| !fails(master, service).contains(&second);
        let outcome = match works("minion") {
            true => Outcome::Returned("true".into()),
            false => Outcome::Offline,
        };
        let ping = Job {
            published: [Published::No, Published::Yes][usize::from(works("jobs"))],
            outcomes: Some([(STEADY.into(), outcome)].into()),
            ..job(0)
        };
        let acts = [
            Act::List(works("keys").then(Default::default)),
            Act::Job(ping),
        ];
        looks.extend(acts.map(|act| Command {
            master: master.into(),
            ..command(second * SECOND, second * SECOND + 1, act)
        }));
    }
    History {
        masters: MASTERS.map(String::from).into(),
        end: Time(60 * SECOND),
        looks,
        faults,
        ..history(Vec::new())
    }
}

fn only(master: &str, service: &str, seconds: Range<u64>) -> impl Fn(&str, &str) -> Range<u64> {
    move |at, what| match (at, what) == (master, service) {
        true => seconds.clone(),
        false => 0..0,
    }
}

fn fault(victim: &str, harm: Harm, seconds: Range<u64>) -> Fault {
    Fault {
        harm,
        ..wrong::fault(victim, seconds.start * SECOND, seconds.end * SECOND)
    }
}

fn cut(pairs: &[(&str, &str)], seconds: Range<u64>) -> Fault {
    let pairs = pairs.iter().map(|(a, b)| (a.to_string(), b.to_string()));
    fault("", Harm::Cuts(pairs.collect()), seconds)
}

fn is_live(history: &History) -> bool {
    let broken = violated(history);
    assert!(broken.iter().all(|promise| *promise == Promise::Live));
    broken.is_empty()
}

#[test]
fn each_service_has_its_bound_at_each_master() {
    for master in MASTERS {
        for (service, bound) in [("keys", 10), ("jobs", 10), ("minion", 30)] {
            let waiting =
                |seconds: u64| minute(only(master, service, 11..10 + seconds), Vec::new());
            assert!(is_live(&waiting(bound)) && !is_live(&waiting(bound + 1)));
        }
    }
}

#[test]
fn only_a_master_outside_every_connected_majority_is_excused() {
    let with = |fault| is_live(&minute(only("a", "jobs", 10..50), vec![fault]));
    assert!(with(fault("a", Harm::Disables, 10..45)));
    assert!(!with(fault("a", Harm::Disables, 10..35)));
    assert!(!with(fault("b", Harm::Disables, 10..45)));
    assert!(!with(fault("a", Harm::Hinders, 10..45)));
    assert!(with(fault("a", Harm::Erases, 10..11)));
    assert!(with(cut(&[("a", "b"), ("c", "a")], 10..45)));
    assert!(!with(cut(&[("a", "b"), ("b", "c")], 10..45)));
}

#[test]
fn a_minion_is_owed_service_while_it_reaches_one_master_of_the_majority() {
    let with = |pairs| is_live(&minute(only("a", "minion", 5..55), vec![cut(pairs, 5..55)]));
    assert!(!with(&[(STEADY, "a"), (STEADY, "b")]));
    assert!(with(&[(STEADY, "a"), (STEADY, "b"), (STEADY, "c")]));
    assert!(with(&[
        (STEADY, "a"),
        (STEADY, "b"),
        ("c", "a"),
        ("c", "b")
    ]));
}

#[test]
fn a_stall_of_the_machine_starts_the_count_again() {
    let mut history = minute(only("a", "keys", 10..25), Vec::new());
    history.stalls.push(Time(17 * SECOND));
    assert!(is_live(&history));
}

#[test]
fn a_drill_can_ask_whether_service_is_still_owed() {
    let lasting = |fault| {
        minute(
            only("a", "keys", 50..60),
            vec![Fault {
                end: Time::NEVER,
                ..fault
            }],
        )
    };
    let history = lasting(cut(&[("a", "b")], 40..40));
    assert!(
        history.awaits_service(Time(52 * SECOND)) && !history.awaits_service(Time(45 * SECOND))
    );
    assert!(!lasting(fault("a", Harm::Disables, 40..40)).awaits_service(Time(52 * SECOND)));
}

#[test]
fn the_timeline_marks_where_the_bound_ran_out() {
    let report = Report::judge(minute(only("b", "keys", 21..40), Vec::new()));
    let live = report
        .checks
        .iter()
        .find(|one| one.promise == Promise::Live);
    assert_eq!(live.unwrap().violated_at, [Time(30 * SECOND + 1)]);
    assert_eq!(report.longest_waits.unwrap().keys, Time(20 * SECOND));
    // The minute is 1,030 pixels wide.
    assert!(
        report
            .html()
            .contains(r#"<circle class="fault" cx="515.0""#)
    );
}
