use std::time::Duration;

use brine_protocol::{Timestamp, Value};
use jiff::tz::TimeZone;
use proptest::prelude::*;
use serde_json::json;

use super::*;

fn read(mut entry: Value) -> Schedule {
    entry["function"] = "test.ping".into();
    let zones = |name: Option<&str>| match name {
        None => Some(TimeZone::UTC),
        Some("Europe/Berlin") => TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").ok(),
        Some(_) => None,
    };
    Schedule::read(json!({ "job": entry }).as_object().unwrap(), &zones)
}

fn time(text: &str) -> Timestamp {
    timing::instant(text, &TimeZone::UTC).unwrap()
}

/// The moments that run if the timetable is looked at once a minute.
fn runs(entry: Value, from: &str, hours: u64) -> Vec<String> {
    let (schedule, mut table) = (read(entry), Timetable::default());
    assert_eq!(schedule.faults, [""; 0]);
    let looks = (0..=hours * 60).map(|minute| time(from).plus(Duration::from_secs(minute * 60)));
    let due = looks.flat_map(|now| table.take_due(&schedule, "web1", now));
    due.map(|due| due.moment.unwrap().to_string()).collect()
}

#[test]
fn times_of_day_are_read_as_people_write_them() {
    let when = json!({"when": ["5:00pm", "Saturday 9am", "sun 08:15", "2027-01-02 01:30"]});
    let expected = ["01T17:00", "02T01:30", "02T09:00", "02T17:00", "03T08:15"];
    assert_eq!(
        runs(when, "2027-01-01 12:00", 48),
        expected.map(|time| format!("2027-01-{time}:00Z"))
    );
}

#[test]
fn a_nightly_run_happens_once_on_both_nights_when_the_clocks_change() {
    let nightly = || json!({"cron": "30 2 * * *", "timezone": "Europe/Berlin"});
    assert_eq!(
        runs(nightly(), "2027-03-27 12:00", 48),
        ["2027-03-28T01:00:00Z", "2027-03-29T00:30:00Z"]
    );
    assert_eq!(
        runs(nightly(), "2027-10-30 12:00", 48),
        ["2027-10-31T00:30:00Z", "2027-11-01T01:30:00Z"]
    );
}

#[test]
fn missed_moments_are_named_and_get_at_most_one_run() {
    let after_a_gap = |catch_up: bool, back: &str| {
        let (schedule, mut table) = (
            read(json!({"cron": "0 * * * *", "catch_up": catch_up})),
            Timetable::default(),
        );
        table.take_due(&schedule, "", time("2027-01-01 00:30"));
        let due = table.take_due(&schedule, "", time(back)).pop().unwrap();
        assert_eq!(table.take_due(&schedule, "", time(back)), []);
        (due.moment, due.missed)
    };
    let [first, last] = ["2027-01-01 01:00", "2027-01-01 05:00"].map(time).map(Some);
    assert_eq!(after_a_gap(false, "2027-01-01 01:04"), (first, None));
    assert_eq!(after_a_gap(false, "2027-01-01 05:04"), (last, first));
    assert_eq!(after_a_gap(false, "2027-01-01 05:06"), (None, first));
    assert_eq!(after_a_gap(true, "2027-01-01 05:06"), (first, None));
}

#[test]
fn an_entry_that_cannot_be_kept_to_is_refused_with_the_cause() {
    for (entry, cause) in [
        (json!({}), "exactly one of these"),
        (
            json!({"cron": "* * * * *", "minutes": 5}),
            "exactly one of these",
        ),
        (json!({"cron": "* * * * * *"}), "five fields"),
        (json!({"cron": "61 * * * *"}), "cron: "),
        (json!({"seconds": 0}), "from one second"),
        (json!({"when": 1020}), "in quotes"),
        (json!({"hours": 1, "timezone": "Mars"}), "timezone is"),
        (
            json!({"hours": 1, "splay": {"start": 9, "end": 1}}),
            "splay is",
        ),
        (json!({"hours": 1, "range": {}}), "no \"range\""),
    ] {
        let schedule = read(entry);
        assert!(
            schedule.entries.is_empty() && schedule.faults[0].contains(cause),
            "{schedule:?}"
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(17), ..ProptestConfig::default() })]

    #[test]
    fn each_moment_runs_once_and_within_its_splay(seconds in 5..90_u64, splay in 0..200_u64, host in "[a-z]{4}") {
        let (schedule, mut table) = (read(json!({"seconds": seconds, "splay": splay})), Timetable::default());
        let mut moments = Vec::new();
        for second in 0..=900 {
            let now = time("2027-01-01").plus(Duration::from_secs(second));
            for due in table.take_due(&schedule, &host, now) {
                prop_assert!(due.missed.is_none());
                prop_assert!(now.since(due.moment.unwrap()).unwrap() <= Duration::from_secs(splay + 1));
                moments.extend(due.moment);
            }
        }
        prop_assert!(moments.len() as u64 + 2 >= 900 / seconds);
        prop_assert!(moments.windows(2).all(|pair| pair[1].since(pair[0]) == Some(Duration::from_secs(seconds))));
    }
}
