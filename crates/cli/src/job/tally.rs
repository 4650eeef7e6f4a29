//! Keeps count of a job's outcomes, so that each minion is shown once, with its last one.

use std::collections::{BTreeMap, HashSet};

use brine_protocol::{Jid, MinionId, Outcome, Value};

/// The most minions that a note names.
const MAX_NAMED: usize = 5;

pub(super) struct Tally {
    jid: Jid,
    targets: usize,
    succeeded: usize,
    settled: HashSet<MinionId>,
    /// Outcomes that a later one may replace.
    held: BTreeMap<MinionId, Outcome>,
}

/// What a batch of outcomes adds.
#[derive(Debug, Default, PartialEq)]
pub(super) struct News {
    /// Final, and so ready to print.
    pub(super) results: Vec<(MinionId, Value)>,
    /// A line on the minions that were found to be still at work.
    pub(super) running: Option<String>,
}

impl Tally {
    pub(super) fn new(jid: Jid, targets: usize) -> Self {
        Self {
            jid,
            targets,
            succeeded: 0,
            settled: HashSet::new(),
            held: BTreeMap::new(),
        }
    }

    pub(super) fn record(&mut self, outcomes: Vec<(MinionId, Outcome)>) -> News {
        let (mut results, mut running) = (Vec::new(), Vec::new());
        for (id, outcome) in outcomes {
            if self.settled.contains(&id) {
                continue;
            }
            let before = self.held.remove(&id);
            if outcome == Outcome::Running && before != Some(Outcome::Running) {
                running.push(id.clone());
            }
            if matches!(outcome, Outcome::Running | Outcome::Unreachable) {
                self.held.insert(id, outcome);
            } else {
                let (value, succeeded) = describe(&outcome, self.jid);
                self.succeeded += usize::from(succeeded);
                self.settled.insert(id.clone());
                results.push((id, value));
            }
        }
        running.retain(|id| self.held.get(id) == Some(&Outcome::Running));
        News {
            results,
            running: self.running_note(&running),
        }
    }

    fn running_note(&self, running: &[MinionId]) -> Option<String> {
        let named: Vec<_> = running
            .iter()
            .take(MAX_NAMED)
            .map(MinionId::as_str)
            .collect();
        let more = match running.len() - named.len() {
            0 => String::new(),
            more => format!(" and {more} more"),
        };
        let note = format!(
            "Job {} is still running on {}{more}.",
            self.jid,
            named.join(", ")
        );
        (!running.is_empty()).then_some(note)
    }

    /// What to show of the running and the unreachable, once nothing more will be heard.
    pub(super) fn unsettled(&self) -> impl Iterator<Item = (MinionId, Value)> {
        self.held
            .iter()
            .map(|(id, outcome)| (id.clone(), describe(outcome, self.jid).0))
    }

    /// How many targets have no final outcome.
    pub(super) fn open(&self) -> usize {
        self.targets.saturating_sub(self.settled.len())
    }

    /// How many targets the master has said nothing of.
    pub(super) fn unnamed(&self) -> usize {
        self.open().saturating_sub(self.held.len())
    }

    pub(super) fn all_succeeded(&self) -> bool {
        self.open() == 0 && self.held.is_empty() && self.succeeded == self.settled.len()
    }
}

pub(super) fn lookup_command(jid: Jid) -> String {
    format!("brine-run jobs.lookup_jid {jid}")
}

/// What stands under a minion's id, and whether that is a success.
fn describe(outcome: &Outcome, jid: Jid) -> (Value, bool) {
    let cause = match outcome {
        Outcome::Returned(returned) => {
            return match returned.value() {
                Ok(value) => (value, returned.retcode == 0),
                Err(error) => (
                    format!("ERROR: cannot read the return: {error}").into(),
                    false,
                ),
            };
        }
        Outcome::Running => "running: it has not finished the job yet",
        Outcome::Offline => "offline: it never got the job, and will not run it",
        Outcome::Unreachable => "unreachable: it may have got the job, and may have run it",
        Outcome::Interrupted => "interrupted: it stopped during the job, and will not run it again",
        Outcome::Revoked => "revoked: its key was deleted or rejected before it returned",
        Outcome::Unknown => "unknown: no accepted key has this id",
    };
    let mut text = format!("Minion did not return. [{cause}]");
    if matches!(outcome, Outcome::Running | Outcome::Unreachable) {
        text += &format!("\nLook for its return later with: {}", lookup_command(jid));
    }
    (text.into(), false)
}

#[cfg(test)]
mod tests {
    use brine_protocol::Return;

    use super::*;

    const JID: &str = "20260131120000123407";

    fn tally(targets: usize) -> Tally {
        Tally::new(JID.parse().unwrap(), targets)
    }

    fn id(name: &str) -> MinionId {
        name.parse().unwrap()
    }

    fn returned(retcode: i32) -> Outcome {
        Outcome::Returned(Return::new(&"done".into(), retcode))
    }

    #[test]
    fn a_late_return_replaces_unreachable_and_is_shown_once() {
        let mut tally = tally(1);
        assert_eq!(
            tally.record(vec![(id("a"), Outcome::Unreachable)]),
            News::default()
        );
        assert_eq!(
            tally.record(vec![(id("a"), returned(0))]).results,
            [(id("a"), "done".into())]
        );
        assert_eq!(tally.record(vec![(id("a"), returned(0))]), News::default());
        assert_eq!(tally.unsettled().count(), 0);
        assert!(tally.all_succeeded());
    }

    #[test]
    fn each_way_not_to_return_is_named_and_is_a_failure() {
        for (outcome, word) in [
            (Outcome::Running, "running"),
            (Outcome::Offline, "offline"),
            (Outcome::Unreachable, "unreachable"),
            (Outcome::Interrupted, "interrupted"),
            (Outcome::Revoked, "revoked"),
            (Outcome::Unknown, "unknown"),
        ] {
            let mut tally = tally(1);
            let mut results = tally.record(vec![(id("a"), outcome)]).results;
            results.extend(tally.unsettled());
            let [(_, Value::String(text))] = &results[..] else {
                panic!("{results:?}")
            };
            assert!(
                text.starts_with(&format!("Minion did not return. [{word}: ")),
                "{text}"
            );
            assert_eq!(
                text.ends_with(JID),
                matches!(word, "running" | "unreachable")
            );
            assert!(!tally.all_succeeded());
        }
    }

    #[test]
    fn a_retcode_or_a_missing_target_is_a_failure() {
        let mut failed = tally(1);
        failed.record(vec![(id("a"), returned(3))]);
        assert!(!failed.all_succeeded());

        let mut short = tally(3);
        short.record(vec![(id("a"), returned(0)), (id("b"), Outcome::Running)]);
        assert_eq!(
            (short.open(), short.unnamed(), short.all_succeeded()),
            (2, 1, false)
        );
    }

    #[test]
    fn the_running_are_noted_once_on_a_bounded_line() {
        let mut tally = tally(100);
        let batch = || {
            (0..100)
                .map(|n| (id(&format!("m{n}")), Outcome::Running))
                .collect()
        };
        assert_eq!(
            tally.record(batch()).running.unwrap(),
            format!("Job {JID} is still running on m0, m1, m2, m3, m4 and 95 more.")
        );
        assert_eq!(tally.record(batch()), News::default());
    }
}
