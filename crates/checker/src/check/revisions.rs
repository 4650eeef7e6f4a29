//! The promises on files and pillar.

use super::Check;
use crate::{History, Reading};

pub(super) fn durable(history: &History, check: &mut Check) {
    let done = || history.updates.iter().filter(|one| one.revision.is_some());
    for run in &history.state_runs {
        let Some(last) = done().rfind(|update| update.end < run.start) else {
            continue;
        };
        let is_after_fault =
            (history.faults.iter()).any(|fault| (last.end..run.start).contains(&fault.start));
        check.examined += usize::from(is_after_fault && !run.readings.is_empty());
        for (minion, Reading { file, .. }) in &run.readings {
            if *file < last.edition && done().any(|update| update.edition == *file) {
                let how = format!(
                    "in {run}, {minion} read edition {file}, though {} was published at {}",
                    last.edition, last.end
                );
                check.violate(run.end, how);
            }
        }
    }
}

pub(super) fn one_revision(history: &History, check: &mut Check) {
    let editions = |reading: &Reading| (reading.file, reading.pillar);
    for run in &history.state_runs {
        let Some((first, expected)) = run.readings.first_key_value() else {
            continue;
        };
        for (minion, reading) in &run.readings {
            check.examined += 1;
            let update = (history.updates.iter())
                .find(|one| one.revision.as_ref() == Some(&reading.revision));
            if reading.revision != expected.revision || editions(reading) != editions(expected) {
                check.violate(
                    run.end,
                    format!("in {run}, {minion} read {reading:?}, and {first} {expected:?}"),
                );
            } else if let Some(update) =
                update.filter(|one| editions(reading) != (one.edition, one.edition))
            {
                check.violate(
                    run.end,
                    format!(
                        "in {run}, {minion} read {reading:?}, which was published as edition {}",
                        update.edition
                    ),
                );
            }
        }
    }
}

pub(super) fn secret(history: &History, check: &mut Check) {
    for run in &history.state_runs {
        for (minion, Reading { pillar_of, .. }) in &run.readings {
            check.examined += 1;
            if pillar_of != minion {
                check.violate(
                    run.end,
                    format!("in {run}, {minion} got the pillar of {pillar_of}"),
                );
            }
        }
    }
}
