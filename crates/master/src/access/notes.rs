//! Logins and refusals on their way to the audit log.

use std::time::{Duration, Instant};

use brine_access::Throttle;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::MAX_QUOTED_CHARS;

/// The most that wait to be stored. They are taken as soon as the last are written.
const MAX_NOTES: usize = 100_000;

/// Anyone can cause a refusal, and the log is kept for long. So past these bursts and periods,
/// under one name and under all together, refusals are only counted.
const OF_ONE: (u32, Duration) = (100, Duration::from_secs(60));
const OF_ALL: (u32, Duration) = (2000, Duration::from_secs(5));
const COUNT_EVERY: Duration = Duration::from_secs(60);

/// The kind of an entry, and its fields.
type Note = (&'static str, Value);

pub(crate) struct Notes {
    waiting: Mutex<Waiting>,
    filled: Notify,
}

struct Waiting {
    notes: Vec<Note>,
    of_one: Throttle<String>,
    of_all: Throttle<()>,
    /// How many refusals are only counted, and since when.
    counted: Option<(u64, Instant)>,
}

impl Waiting {
    fn new() -> Self {
        Self {
            notes: Vec::new(),
            of_one: Throttle::new(OF_ONE.0, OF_ONE.1),
            of_all: Throttle::new(OF_ALL.0, OF_ALL.1),
            counted: None,
        }
    }

    fn push(&mut self, note: Note) {
        if self.notes.len() < MAX_NOTES {
            self.notes.push(note);
        }
    }

    fn refuse(&mut self, who: &str, cause: &str, now: Instant) {
        let who = String::from_iter(who.chars().take(MAX_QUOTED_CHARS));
        if self.of_one.take(who.clone(), now).is_ok() && self.of_all.take((), now).is_ok() {
            self.push(("refusal", json!({"user": who, "cause": cause})));
        } else {
            self.counted.get_or_insert((0, now)).0 += 1;
        }
    }

    fn take(&mut self, now: Instant) -> Vec<Note> {
        if let Some((count, _)) = self
            .counted
            .take_if(|(_, since)| now >= *since + COUNT_EVERY)
        {
            let cause = format!("{count} refusals came too fast to be recorded");
            self.notes
                .push(("refusal", json!({"user": "", "cause": cause})));
        }
        std::mem::take(&mut self.notes)
    }
}

impl Notes {
    pub(super) fn new() -> Self {
        Self {
            waiting: Mutex::new(Waiting::new()),
            filled: Notify::new(),
        }
    }

    pub(crate) fn login(&self, who: &str) {
        self.waiting.lock().push(("login", json!({"user": who})));
        self.filled.notify_one();
    }

    pub(crate) fn refusal(&self, who: &str, cause: &str) {
        self.waiting.lock().refuse(who, cause, Instant::now());
        self.filled.notify_one();
    }

    /// Waits until there are any.
    pub(crate) async fn take(&self) -> Vec<Note> {
        loop {
            drop(tokio::time::timeout(COUNT_EVERY, self.filled.notified()).await);
            let notes = self.waiting.lock().take(Instant::now());
            if !notes.is_empty() {
                return notes;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_refusals_is_counted_and_one_under_a_single_name_hides_no_other() {
        let (mut waiting, now) = (Waiting::new(), Instant::now());
        (0..5000).for_each(|_| waiting.refuse("eve", "no", now));
        waiting.refuse("ann", "no", now);
        let notes = waiting.take(now);
        assert_eq!((notes.len(), &notes[100].1["user"]), (101, &json!("ann")));

        (0..5000).for_each(|name| waiting.refuse(&name.to_string(), "no", now));
        assert_eq!(waiting.take(now).len(), 1899);
        let cause = "8001 refusals came too fast to be recorded";
        assert_eq!(
            waiting.take(now + COUNT_EVERY),
            [("refusal", json!({"user": "", "cause": cause}))]
        );
        assert_eq!(waiting.take(now + 2 * COUNT_EVERY), []);
    }
}
