//! A master's disk in memory, which loses unsynced writes at a power cut.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use brine_history::{Batch, Disk, DiskError, History, Rows};
use parking_lot::Mutex;

use crate::dice;
use crate::trace::{self, Seen};

type Bytes = Arc<[u8]>;
type Change = Vec<(Bytes, Option<Bytes>)>;

/// Scans share the map, and a write copies it only while one is open.
type Map = Arc<BTreeMap<Bytes, Bytes>>;

#[derive(Clone, Default)]
pub(crate) struct MemoryDisk(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    written: Map,
    synced: Map,
    unsynced: Vec<Change>,
    /// A planted fault: a write returns before it is synced, so masters acknowledge it too early.
    skips_sync: bool,
}

fn apply(map: &mut Map, change: Change) {
    let map = Arc::make_mut(map);
    for (key, value) in change {
        match value {
            Some(value) => map.insert(key, value),
            None => map.remove(&key),
        };
    }
}

impl State {
    fn sync(&mut self) {
        for change in std::mem::take(&mut self.unsynced) {
            apply(&mut self.synced, change);
        }
    }
}

impl MemoryDisk {
    pub(crate) fn skip_sync(&self) {
        self.0.lock().skips_sync = true;
    }

    /// Keeps the unsynced writes up to a random one, as a write-ahead log does.
    pub(crate) fn cut_power(&self) {
        let mut state = self.0.lock();
        let kept = dice::index(state.unsynced.len() + 1);
        if kept < state.unsynced.len() {
            trace::count(Seen::WriteLost);
        }
        state.unsynced.truncate(kept);
        state.sync();
        state.written = Arc::new((*state.synced).clone());
    }

    /// A copy of the history as the master reads it.
    pub(crate) fn written(&self) -> History {
        Self::copy(self.0.lock().written.clone())
    }

    /// A copy of the history as it would be after the worst power cut.
    pub(crate) fn synced(&self) -> History {
        Self::copy(self.0.lock().synced.clone())
    }

    fn copy(written: Map) -> History {
        let state = State {
            written,
            ..State::default()
        };
        History::on_disk(Box::new(Self(Arc::new(Mutex::new(state)))), 0)
            .expect("the history reads what it wrote")
    }
}

impl Disk for MemoryDisk {
    fn path(&self) -> &Path {
        Path::new("memory")
    }

    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, DiskError> {
        Ok(self.0.lock().written.get(key).map(|value| value.to_vec()))
    }

    fn scan(&self, keys: Range<Vec<u8>>) -> Rows<'_> {
        use std::ops::Bound::{Excluded, Included};
        let (map, mut last) = (self.0.lock().written.clone(), None::<Bytes>);
        Box::new(std::iter::from_fn(move || {
            let start = last.as_deref().map_or(Included(&keys.start[..]), Excluded);
            let (key, value) = (map.range::<[u8], _>((start, Excluded(&keys.end[..])))).next()?;
            last = Some(key.clone());
            Some(Ok((key[..].into(), value[..].into())))
        }))
    }

    fn write(&self, batch: Batch, sync: bool) -> Result<(), DiskError> {
        let rows = batch.into_iter();
        let change: Change = rows
            .map(|(key, value)| (key.into(), value.map(Bytes::from)))
            .collect();
        let mut state = self.0.lock();
        apply(&mut state.written, change.clone());
        state.unsynced.push(change);
        if sync && !state.skips_sync {
            state.sync();
        }
        Ok(())
    }
}
