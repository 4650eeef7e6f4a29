//! How far each entry has come, and what is due now.

use std::collections::BTreeMap;
use std::time::Duration;

use brine_protocol::revision::Digest;
use brine_protocol::{Timestamp, codec};
use serde::{Deserialize, Serialize};

use crate::{Entry, Schedule};

/// A run that could not start within this time is missed.
pub const LATE_LIMIT: Duration = Duration::from_secs(300);

/// A splay is cut so that two runs start at least this far apart, and in their order.
const LEAST_APART: Duration = Duration::from_secs(2);

/// A last moment that is further ahead was taken from a wrong clock, and is not waited for.
const MAX_AHEAD: Duration = Duration::from_hours(24);

/// For each entry: its timing, and the time up to which its moments are settled. Names are permanent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Timetable(BTreeMap<String, (String, Timestamp)>);

#[derive(Debug, PartialEq)]
pub struct Due {
    pub name: String,
    /// The moment to start a run for.
    pub moment: Option<Timestamp>,
    /// The first of the moments that get no run of their own.
    pub missed: Option<Timestamp>,
}

/// One entry on one host. Its phase and its splay are drawn from the two names, so they are the same
/// after a restart, and at every master.
struct Moments<'a> {
    name: &'a str,
    entry: &'a Entry,
    host: &'a str,
}

impl Moments<'_> {
    fn draw(&self, moment: Option<Timestamp>) -> u64 {
        let digest = Digest::of(&codec::encode(&(self.name, self.host, moment)));
        digest
            .0
            .first_chunk()
            .map_or(0, |start| u64::from_be_bytes(*start))
    }

    fn after(&self, time: Timestamp) -> Option<Timestamp> {
        let Entry {
            rules,
            zone,
            after,
            until,
            ..
        } = self.entry;
        let (time, phase) = (after.map_or(time, |after| after.max(time)), self.draw(None));
        let next = rules
            .iter()
            .filter_map(|rule| rule.after(time, zone, phase))
            .min();
        next.filter(|next| until.is_none_or(|until| *next <= until))
    }

    fn start(&self, moment: Timestamp) -> Timestamp {
        let (least, most) = self.entry.splay;
        let gap = self.after(moment).and_then(|next| next.since(moment));
        let span = gap.map_or(most - least, |gap| {
            (most - least).min(gap.saturating_sub(LEAST_APART))
        });
        let span = span.as_micros() as u64;
        moment.plus(least + Duration::from_micros(self.draw(Some(moment)) % (span + 1)))
    }
}

impl Timetable {
    /// Settles every moment whose start has come. An entry that is new, changed or enabled again has
    /// missed nothing.
    pub fn take_due(&mut self, schedule: &Schedule, host: &str, now: Timestamp) -> Vec<Due> {
        self.0.retain(|name, (timing, settled)| {
            let is_same = |entry: &Entry| entry.is_enabled && entry.timing == *timing;
            schedule.entries.get(name).is_some_and(is_same) && *settled < now.plus(MAX_AHEAD)
        });
        let mut all = Vec::new();
        for (name, entry) in schedule
            .entries
            .iter()
            .filter(|(_, entry)| entry.is_enabled)
        {
            let (_, settled) = self
                .0
                .entry(name.clone())
                .or_insert((entry.timing.clone(), now));
            let moments = Moments { name, entry, host };
            let Some(first) = moments
                .after(*settled)
                .filter(|first| moments.start(*first) <= now)
            else {
                continue;
            };
            *settled = now.minus(LATE_LIMIT + entry.splay.1).max(*settled);
            while let Some(next) = moments
                .after(*settled)
                .filter(|next| moments.start(*next) <= now)
            {
                *settled = next;
            }
            let is_moment =
                moments.after(settled.minus(Duration::from_micros(1))) == Some(*settled);
            let in_time =
                (is_moment && now <= moments.start(*settled).plus(LATE_LIMIT)).then_some(*settled);
            let moment = in_time.or(entry.catches_up.then_some(first));
            all.push(Due {
                name: name.clone(),
                moment,
                missed: (moment != Some(first)).then_some(first),
            });
        }
        all
    }

    /// When the entry's next run starts.
    pub fn next_start(
        &self,
        name: &str,
        entry: &Entry,
        host: &str,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let settled = self
            .0
            .get(name)
            .filter(|(timing, _)| *timing == entry.timing);
        let moments = Moments { name, entry, host };
        let next = moments.after(settled.map_or(now, |(_, settled)| *settled));
        next.filter(|_| entry.is_enabled)
            .map(|next| moments.start(next))
    }
}
