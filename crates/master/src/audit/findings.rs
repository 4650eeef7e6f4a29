//! What a search keeps of the segments that it reads, from the latest backwards. No I/O.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use brine_jobs::Glob;
use brine_protocol::Timestamp;
use brine_protocol::audit::{KINDS, Query};

use super::Entry;
use super::entries::time_text;

/// What is said of a target whose outcome is not on record.
const NO_RETURN: &str = "no return";

/// By how much the clocks of two masters may differ without an outcome being overlooked.
const SKEW: Duration = Duration::from_mins(5);

/// Without any, all texts match.
struct AnyOf(Vec<Glob>);

impl AnyOf {
    fn new(globs: &[String]) -> anyhow::Result<Self> {
        Ok(Self(
            globs
                .iter()
                .map(|glob| Glob::new(glob))
                .collect::<Result<_, _>>()?,
        ))
    }

    fn has(&self, text: &str) -> bool {
        self.0.is_empty() || self.0.iter().any(|glob| glob.matches(text))
    }
}

pub(super) struct Findings<'a> {
    query: &'a Query,
    minions: AnyOf,
    users: AnyOf,
    actions: AnyOf,
    kinds: AnyOf,
    jids: AnyOf,
    /// The latest first.
    found: Vec<Entry>,
    /// The word for each minion's outcome, by jid.
    outcomes: HashMap<Option<String>, BTreeMap<String, String>>,
    /// The targets of each found job. Two masters may have published one job.
    listed: HashMap<Option<String>, HashSet<Vec<String>>>,
}

impl<'a> Findings<'a> {
    pub(super) fn new(query: &'a Query) -> anyhow::Result<Self> {
        let kinds = AnyOf::new(&query.kinds)?;
        anyhow::ensure!(
            KINDS.into_iter().any(|kind| kinds.has(kind)),
            "kind is one of {}",
            KINDS.join(", ")
        );
        Ok(Self {
            query,
            minions: AnyOf::new(&query.minions)?,
            users: AnyOf::new(&query.users)?,
            actions: AnyOf::new(&query.actions)?,
            kinds,
            jids: AnyOf::new(&query.jids)?,
            found: Vec::new(),
            outcomes: HashMap::new(),
            listed: HashMap::new(),
        })
    }

    /// Whether a segment that was sealed then can add anything. A return can go on record before its job, which takes another way
    /// between the masters, but not before that job was published.
    pub(super) fn need(&self, sealed: Timestamp) -> bool {
        let has_room = self.found.len() < self.query.limit && Some(sealed) >= self.query.since;
        let latest = time_text(sealed.plus(SKEW));
        let lacks_outcome = |entry: &Entry| {
            let known = self.outcomes.get(&entry.jid);
            entry
                .minions
                .iter()
                .any(|minion| !known.is_some_and(|known| known.contains_key(minion)))
        };
        has_room
            || self
                .found
                .iter()
                .any(|entry| entry.kind == "job" && entry.time <= latest && lacks_outcome(entry))
    }

    /// Takes one segment's entries, in their order.
    pub(super) fn add(&mut self, mut entries: Vec<Entry>) {
        entries.retain(|entry| self.is_wanted(entry));
        for entry in entries.extract_if(.., |entry| entry.kind == "outcome") {
            for (word, minions) in entry.outcomes {
                let meant = self
                    .meant(minions)
                    .into_iter()
                    .map(|minion| (minion, word.clone()));
                self.outcomes
                    .entry(entry.jid.clone())
                    .or_default()
                    .extend(meant);
            }
        }
        let (since, until) = (
            self.query.since.map(time_text),
            self.query.until.map(time_text),
        );
        for mut entry in entries.into_iter().rev() {
            let may_be_kept = self.found.len() < self.query.limit
                && Some(&entry.time) >= since.as_ref()
                && until.as_ref().is_none_or(|until| entry.time <= *until)
                && self.kinds.has(&entry.kind);
            if may_be_kept {
                entry.minions = self.meant(entry.minions);
            }
            let is_kept = may_be_kept
                && (self.query.minions.is_empty() || !entry.minions.is_empty())
                && (entry.kind != "job"
                    || self
                        .listed
                        .entry(entry.jid.clone())
                        .or_default()
                        .insert(entry.minions.clone()));
            if is_kept {
                self.found.push(entry);
            } else if entry.kind == "job" && !self.listed.contains_key(&entry.jid) {
                self.outcomes.remove(&entry.jid);
            }
        }
    }

    /// The earliest first, and each job with its outcomes.
    pub(super) fn finish(mut self) -> Vec<Entry> {
        let branch = self.query.within.trim_end_matches('/');
        for entry in &mut self.found {
            entry
                .more
                .extend((!branch.is_empty()).then(|| ("branch".to_owned(), branch.into())));
            if entry.kind == "job" {
                let known = self.outcomes.get(&entry.jid);
                for minion in &entry.minions {
                    let word = known
                        .and_then(|known| known.get(minion))
                        .map_or(NO_RETURN, String::as_str);
                    entry
                        .outcomes
                        .entry(word.to_owned())
                        .or_default()
                        .push(minion.clone());
                }
            }
        }
        self.found.reverse();
        self.found
    }

    /// A job from above is left to that tier, which has it itself.
    fn is_wanted(&self, entry: &Entry) -> bool {
        self.users.has(&entry.user)
            && self.actions.has(&entry.action)
            && self.jids.has(entry.jid.as_deref().unwrap_or_default())
            && (self.query.within.is_empty() || entry.jid.is_none() || entry.via != "above")
    }

    /// The paths, as the searcher sees them, of those among these minions that the query asks for.
    fn meant(&self, minions: Vec<String>) -> Vec<String> {
        let is_meant = |path: &String| {
            let id = path.trim_end_matches('/').rsplit('/').next();
            self.minions.has(path)
                || self.minions.has(&format!("/{path}"))
                || id.is_some_and(|id| self.minions.has(id))
        };
        let path = |mut minion: String| {
            minion.insert_str(0, &self.query.within);
            minion
        };
        minions.into_iter().map(path).filter(is_meant).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(minutes: i64) -> Timestamp {
        Timestamp::from_micros(minutes * 60_000_000)
    }

    fn entry(kind: &str, minutes: i64) -> Entry {
        Entry {
            time: time_text(at(minutes)),
            kind: kind.into(),
            jid: Some("1".into()),
            ..Entry::default()
        }
    }

    fn succeeded(minion: &str) -> Entry {
        Entry {
            outcomes: [("succeeded".into(), vec![minion.into()])].into(),
            ..entry("outcome", 60)
        }
    }

    #[test]
    fn a_return_that_went_on_record_before_its_job_is_found() {
        let query = Query {
            limit: 1,
            ..Query::default()
        };
        let mut findings = Findings::new(&query).unwrap();
        let job = Entry {
            minions: ["db", "web1", "web2"].map(String::from).into(),
            ..entry("job", 60)
        };
        findings.add(vec![job, succeeded("web2")]);
        assert!(findings.need(at(61)));
        findings.add(vec![succeeded("web1")]);
        assert!(!findings.need(at(50)));
        let outcomes = serde_json::json!(findings.finish()[0].outcomes);
        assert_eq!(
            outcomes,
            serde_json::json!({"no return": ["db"], "succeeded": ["web1", "web2"]})
        );
    }

    #[test]
    fn a_full_search_ends_once_every_outcome_is_known() {
        let query = Query {
            limit: 1,
            ..Query::default()
        };
        let mut findings = Findings::new(&query).unwrap();
        assert!(findings.need(at(61)));
        findings.add(vec![
            Entry {
                minions: vec!["web1".into()],
                ..entry("job", 60)
            },
            succeeded("web1"),
        ]);
        assert!(!findings.need(at(61)));
    }
}
