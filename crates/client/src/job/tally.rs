//! Keeps count of a job's outcomes, so that each minion has one result, from its last outcome.

use std::collections::{BTreeMap, HashSet};

use brine_protocol::{FleetPath, Jid, Outcome, Value};

use super::Heading;
use crate::Notice;

pub struct Tally {
    heading: Heading,
    settled: HashSet<FleetPath>,
    /// Outcomes that a later one may replace.
    held: BTreeMap<FleetPath, Outcome>,
}

/// What came of a job for one minion.
#[derive(Debug, PartialEq)]
pub struct MinionResult {
    pub minion: FleetPath,
    /// The name to show it by.
    pub label: String,
    /// Its return, or a sentence on why there is none.
    pub value: Value,
    /// The retcode, or the word for why the minion did not return.
    pub retcode: Result<i32, &'static str>,
}

impl MinionResult {
    pub fn succeeded(&self) -> bool {
        self.retcode == Ok(0)
    }
}

pub(crate) const REFUSED: &str = "refused";

/// What a batch of outcomes adds.
#[derive(Debug, Default, PartialEq)]
pub struct News {
    /// The results that no later outcome can replace.
    pub results: Vec<MinionResult>,
    /// Names the minions that were just found to be still at work.
    pub running: Option<Notice>,
}

impl Tally {
    pub fn new(heading: Heading) -> Self {
        Self {
            heading,
            settled: HashSet::new(),
            held: BTreeMap::new(),
        }
    }

    pub fn record(&mut self, outcomes: Vec<(FleetPath, Outcome)>) -> News {
        let mut results = Vec::new();
        let mut running = Vec::new();
        for (id, outcome) in outcomes {
            if self.settled.contains(&id) {
                continue;
            }
            let before = self.held.remove(&id);
            if outcome == Outcome::Running && before != Some(Outcome::Running) {
                running.push(id.clone());
            }
            if outcome.is_final() {
                let result = self.result(&id, &outcome);
                self.settled.insert(id);
                results.push(result);
            } else {
                self.held.insert(id, outcome);
            }
        }
        running.retain(|id| self.held.get(id) == Some(&Outcome::Running));
        let Heading { jid, labels, .. } = &self.heading;
        let minions = running.iter().map(|id| labels.of(id).to_owned()).collect();
        News {
            results,
            running: (!running.is_empty()).then_some(Notice::StillRunning { jid: *jid, minions }),
        }
    }

    fn result(&self, id: &FleetPath, outcome: &Outcome) -> MinionResult {
        let (value, retcode) = describe(outcome, self.heading.jid);
        MinionResult {
            minion: id.clone(),
            label: self.heading.labels.of(id).to_owned(),
            value,
            retcode,
        }
    }

    /// The results of the running and the unreachable, for when nothing more will be heard.
    pub fn unsettled(&self) -> impl Iterator<Item = MinionResult> {
        self.held
            .iter()
            .map(|(id, outcome)| self.result(id, outcome))
    }

    /// How many targets have no final outcome.
    pub fn open(&self) -> usize {
        self.heading.targets.saturating_sub(self.settled.len())
    }

    /// How many targets the master has said nothing of.
    pub fn unnamed(&self) -> usize {
        self.open().saturating_sub(self.held.len())
    }
}

pub fn lookup_command(jid: Jid) -> String {
    format!("brine-run jobs.lookup_jid {jid}")
}

fn describe(outcome: &Outcome, jid: Jid) -> (Value, Result<i32, &'static str>) {
    let (word, meaning) = match outcome {
        Outcome::Returned(returned) => {
            return match returned.value() {
                Ok(value) => (value, Ok(returned.retcode)),
                Err(error) => (
                    format!("ERROR: cannot read the return: {error}").into(),
                    Ok(1),
                ),
            };
        }
        Outcome::Running => ("running", "it has not finished the job yet"),
        Outcome::Offline(_) => ("offline", "it never got the job, and will not run it"),
        Outcome::Unreachable(_) => (
            "unreachable",
            "it may have got the job, and may have run it",
        ),
        Outcome::Interrupted => (
            "interrupted",
            "the minion stopped during the job and will not start it again; a command may have run on",
        ),
        Outcome::Revoked => (
            "revoked",
            "its key was deleted or rejected before it returned",
        ),
        Outcome::Refused => (
            REFUSED,
            "its branch's syndic_acl does not allow this job, so it was not sent",
        ),
        Outcome::Cancelled => (
            "cancelled",
            "the job was cancelled before it was sent there, and will not run",
        ),
        Outcome::Skipped => (
            "skipped",
            "the run ended before its turn, so the job was not sent to it",
        ),
        Outcome::Unknown => ("unknown", "no accepted key has this id"),
        Outcome::Unheard => (
            "offline",
            "this branch has never linked, so its minions are unknown, and none got the job",
        ),
    };
    let cause = match outcome {
        Outcome::Offline(Some(branch)) | Outcome::Unreachable(Some(branch)) => format!(
            "the branch {} is unreachable; ",
            branch.as_str().trim_end_matches('/')
        ),
        _ => String::new(),
    };
    let mut text = format!("Minion did not return. [{word}: {cause}{meaning}]");
    if !outcome.is_final() {
        text += &format!("\nLook for its return later with: {}", lookup_command(jid));
    }
    (text.into(), Err(word))
}

#[cfg(test)]
mod tests {
    use brine_protocol::Return;

    use super::*;

    const JID: &str = "20260131120000123407";

    fn tally(targets: usize) -> Tally {
        Tally::new(Heading {
            jid: JID.parse().unwrap(),
            targets,
            labels: Default::default(),
        })
    }

    fn id(name: &str) -> FleetPath {
        name.parse().unwrap()
    }

    fn returned(retcode: i32) -> Outcome {
        Outcome::Returned(Return::new(&"done".into(), retcode, 100))
    }

    #[test]
    fn a_late_return_replaces_unreachable_and_is_shown_once() {
        let mut tally = tally(1);
        assert_eq!(
            tally.record(vec![(id("a"), Outcome::Unreachable(None))]),
            News::default()
        );
        assert_eq!(
            tally.record(vec![(id("a"), returned(0))]).results,
            [MinionResult {
                minion: id("a"),
                label: "a".into(),
                value: "done".into(),
                retcode: Ok(0)
            }]
        );
        assert_eq!(tally.record(vec![(id("a"), returned(0))]), News::default());
        assert_eq!(tally.unsettled().count(), 0);
        assert_eq!(tally.open(), 0);
    }

    #[test]
    fn each_way_not_to_return_is_named_and_is_a_failure() {
        for (outcome, word) in [
            (Outcome::Running, "running"),
            (Outcome::Offline(None), "offline"),
            (Outcome::Unreachable(None), "unreachable"),
            (Outcome::Interrupted, "interrupted"),
            (Outcome::Revoked, "revoked"),
            (Outcome::Unknown, "unknown"),
        ] {
            let mut tally = tally(1);
            let mut results = tally.record(vec![(id("a"), outcome)]).results;
            results.extend(tally.unsettled());
            let [
                MinionResult {
                    value: Value::String(text),
                    ..
                },
            ] = &results[..]
            else {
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
            assert!(!results[0].succeeded());
        }
    }

    #[test]
    fn a_retcode_or_a_missing_target_is_a_failure() {
        let mut failed = tally(1);
        assert!(!failed.record(vec![(id("a"), returned(3))]).results[0].succeeded());

        let mut short = tally(3);
        short.record(vec![(id("a"), returned(0)), (id("b"), Outcome::Running)]);
        assert_eq!((short.open(), short.unnamed()), (2, 1));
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
            tally.record(batch()).running.unwrap().to_string(),
            format!("Job {JID} is still running on m0, m1, m2, m3, m4 and 95 more.")
        );
        assert_eq!(tally.record(batch()), News::default());
    }
}
