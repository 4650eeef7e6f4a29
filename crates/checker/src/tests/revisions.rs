use super::history;
use crate::*;

/// Editions 1 and 3 were published by the time 30. The update to 2 failed.
fn violated(start: u64, readings: &[(&str, &str, u64, u64, &str)]) -> Vec<Promise> {
    let update = |edition: u64| Update {
        edition,
        end: Time(10 * edition),
        revision: (edition != 2).then(|| format!("r{edition}")),
    };
    let reading = |&(minion, revision, file, pillar, of): &(&str, &str, _, _, &str)| {
        (
            minion.into(),
            Reading {
                revision: revision.into(),
                file,
                pillar,
                pillar_of: of.into(),
            },
        )
    };
    let run = StateRun {
        master: "m".into(),
        start: Time(start),
        end: Time(50),
        readings: readings.iter().map(reading).collect(),
    };
    let history = History {
        updates: (1..=3).map(update).collect(),
        state_runs: vec![run],
        ..history(Vec::new())
    };
    let checks = check::all(&history).into_iter();
    checks
        .filter(|check| check.standing == Standing::Violated)
        .map(|check| check.promise)
        .collect()
}

#[test]
fn a_run_reads_one_revision_that_is_not_outdated_and_its_own_pillar() {
    use Promise::{Durable, OneRevision, Secret};
    assert_eq!(
        violated(40, &[("a", "r3", 3, 3, "a"), ("b", "r3", 3, 3, "b")]),
        []
    );
    assert_eq!(violated(25, &[("a", "r1", 1, 1, "a")]), []);
    assert_eq!(violated(40, &[("a", "r2", 2, 2, "a")]), []);

    assert_eq!(violated(40, &[("a", "r1", 1, 1, "a")]), [Durable]);
    assert_eq!(
        violated(25, &[("a", "r1", 1, 1, "a"), ("b", "r3", 3, 3, "b")]),
        [OneRevision]
    );
    assert_eq!(violated(25, &[("a", "r1", 1, 3, "a")]), [OneRevision]);
    assert_eq!(violated(40, &[("a", "r3", 3, 3, "b")]), [Secret]);
}
