//! Reads every fact from a cursor on, and keeps values under names.

use std::collections::BTreeMap;
use std::sync::Arc;

use brine_history::{History, HistoryError, Wanted};
use brine_jobs::{Body, Cursors, Entry, Lane, Register};
use brine_protocol::codec;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::{FeedError, Feeds};

const PAGE_BYTES: usize = 256 << 10;

const LANES: [Lane; 2] = [Lane::Prompt, Lane::Bulk];

/// The next entries of each feed, about in the order in which they were appended.
pub struct TailPage {
    pub entries: Vec<Entry>,
    /// How far a reader of all of them has come. Entries may have expired in between.
    pub end: Cursors,
}

impl Feeds {
    /// Where the facts end now.
    pub fn end_of_facts(&self) -> Cursors {
        LANES
            .into_iter()
            .flat_map(|lane| self.history.cursors_in(lane))
            .collect()
    }

    /// Changes whenever the history gains an entry.
    pub fn watch(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// `None` if there is nothing new.
    pub async fn facts_after(&self, cursors: &Cursors) -> Result<Option<TailPage>, FeedError> {
        let is_read = |(feed, last): (&u64, &u64)| cursors.get(feed) >= Some(last);
        if self.end_of_facts().iter().all(is_read) {
            return Ok(None);
        }
        let cursors = cursors.clone();
        self.with_history(move |history| read(history, cursors).map(Some))
            .await
    }

    pub async fn register<T: DeserializeOwned>(
        &self,
        name: &'static str,
    ) -> Result<Option<T>, FeedError> {
        let held = self
            .with_history(move |history| history.register(name))
            .await?;
        Ok(held.and_then(|held| codec::decode(&held.value).ok()))
    }

    /// The other masters copy it, but it is not waited for.
    pub async fn set_register<T: Serialize>(
        self: &Arc<Self>,
        name: &'static str,
        value: &T,
    ) -> Result<(), FeedError> {
        let held = self
            .with_history(move |history| history.register(name))
            .await?;
        let register = Register {
            name: name.to_owned(),
            version: (
                held.map_or(0, |held| held.version.0 + 1),
                self.history.own_feed(),
            ),
            value: codec::encode(value),
        };
        self.append(vec![Body::Register(register)], false)
            .await
            .map(drop)
    }
}

fn read(history: &History, mut end: Cursors) -> Result<TailPage, HistoryError> {
    let mut entries = Vec::new();
    for lane in LANES {
        let held = history.cursors_in(lane);
        let wanted = Wanted {
            cursors: &end,
            except: &[],
            lane: Some(lane),
        };
        let page = history.entries_after(&wanted, PAGE_BYTES)?;
        let passed = page.entries.iter().map(|entry| (entry.feed, entry.number));
        for (feed, number) in passed.chain(held.into_iter().filter(|_| !page.is_full)) {
            let cursor = end.entry(feed).or_default();
            *cursor = number.max(*cursor);
        }
        entries.extend(page.entries);
    }
    // The times within one feed need not rise, and its order must stay.
    let mut latest = BTreeMap::new();
    let mut timed = Vec::from_iter(entries.into_iter().map(|entry| {
        let time = latest.entry(entry.feed).or_insert(entry.appended_at);
        *time = entry.appended_at.max(*time);
        (*time, entry)
    }));
    timed.sort_by_key(|(time, _)| *time);
    Ok(TailPage {
        entries: timed.into_iter().map(|(_, entry)| entry).collect(),
        end,
    })
}
