//! The grains that a minion holds, and when they are read again.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use brine_config::MinionConfig;
use brine_os::files::{self, About};
use brine_os::log::Chain;
use brine_os::minion_key;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::{Grains, core, file};
use crate::reply::Answer;

const WATCH_EVERY: Duration = Duration::from_secs(2);
const GATHER_EVERY: Duration = Duration::from_secs(5 * 60);
const LOCK_WAIT: Duration = Duration::from_secs(30);

/// The minion's grains. The methods that are not async may block.
pub(crate) struct Store {
    config: Arc<MinionConfig>,
    state: Mutex<State>,
    change: Notify,
    /// Whether they are those of another host, and so never change.
    is_given: bool,
}

struct State {
    /// The version that the grains file and the pins had when `fixed` was read.
    stamp: Stamp,
    fixed: Grains,
    gathered: Option<Instant>,
    all: Arc<Grains>,
}

/// Differs once a file has been changed or replaced.
type Stamp = [Option<(u64, u64, i64, i64)>; 2];

fn path(config: &MinionConfig) -> PathBuf {
    config.config_dir.join("grains")
}

fn stamp(config: &MinionConfig) -> Stamp {
    [
        path(config),
        minion_key::pins_file(&config.daemon.pki_dir.join(minion_key::PIN_FILE)),
    ]
    .map(|file| {
        let found = fs::metadata(file).ok()?;
        Some((found.ino(), found.len(), found.ctime(), found.ctime_nsec()))
    })
}

impl Store {
    pub(crate) fn new(config: Arc<MinionConfig>) -> Self {
        let state = State {
            stamp: stamp(&config),
            fixed: config.grains.clone(),
            gathered: None,
            all: Arc::default(),
        };
        Self {
            config,
            state: Mutex::new(state),
            change: Notify::new(),
            is_given: false,
        }
    }

    pub(crate) fn given(config: Arc<MinionConfig>, grains: Grains) -> Self {
        let mut store = Self::new(config);
        (store.is_given, store.state.get_mut().all) = (true, grains.into());
        store
    }

    pub(crate) fn current(&self) -> Arc<Grains> {
        let mut state = self.state.lock();
        if self.is_given {
            return state.all.clone();
        }
        if state.stamp != stamp(&self.config)
            && let Err(error) = self.reload(&mut state)
        {
            tracing::warn!("the grains stay as they were: {}", Chain(&*error));
        }
        if state
            .gathered
            .is_none_or(|then| then.elapsed() > GATHER_EVERY)
        {
            self.gather(&mut state);
        }
        state.all.clone()
    }

    pub(crate) async fn current_soon(self: &Arc<Self>) -> Arc<Grains> {
        let store = self.clone();
        let current = tokio::task::spawn_blocking(move || store.current()).await;
        current.unwrap_or_else(|_| self.state.lock().all.clone())
    }

    pub(crate) async fn changed(self: &Arc<Self>) {
        while timeout(WATCH_EVERY, self.change.notified()).await.is_err() {
            self.current_soon().await;
        }
    }

    pub(crate) fn refresh(&self) -> Answer<()> {
        if self.is_given {
            return Ok(());
        }
        self.reload(&mut self.state.lock())
    }

    /// Waits until no other job or process is changing the grains.
    pub(super) fn edit(&self) -> Answer<Editor<'_>> {
        if self.is_given {
            return Err("a template of pillar cannot change a minion's grains".into());
        }
        let folder = &self.config.config_dir;
        let opened = fs::create_dir_all(folder).and_then(|()| File::open(folder));
        let lock = opened.about("open", folder)?;
        let start = Instant::now();
        while let Err(error) = lock.try_lock() {
            if matches!(error, TryLockError::Error(_)) || start.elapsed() > LOCK_WAIT {
                return Err(format!("cannot lock {}: {error}", folder.display()).into());
            }
            thread::sleep(Duration::from_millis(5));
        }
        self.refresh()?;
        Ok(Editor {
            store: self,
            grains: self.current(),
            _lock: lock,
        })
    }

    fn reload(&self, state: &mut State) -> Answer<()> {
        // Note the file's version before reading it, so that a change during the read is seen next
        // time.
        state.stamp = stamp(&self.config);
        state.fixed = self.read_fixed()?;
        self.gather(state);
        Ok(())
    }

    fn read_fixed(&self) -> Answer<Grains> {
        Ok(MinionConfig::load_local(&self.config.config_dir)?
            .config
            .grains)
    }

    fn gather(&self, state: &mut State) {
        let mut all = core::gather(&self.config);
        all.extend(state.fixed.clone());
        all.sort_keys();
        let is_first = state.gathered.replace(Instant::now()).is_none();
        if *state.all != all {
            state.all = Arc::new(all);
            if !is_first || state.fixed != self.config.grains {
                self.change.notify_one();
            }
        }
    }
}

/// The sole right to change the grains file.
pub(super) struct Editor<'a> {
    store: &'a Store,
    grains: Arc<Grains>,
    _lock: File,
}

impl Editor<'_> {
    pub(super) fn grains(&self) -> &Grains {
        &self.grains
    }

    /// Sets whole grains. If `destructive`, those that are null are removed.
    pub(super) fn write(self, grains: &Grains, destructive: bool) -> Answer<()> {
        let changes: Vec<file::Change<'_>> = grains
            .iter()
            .map(|(name, value)| {
                (
                    name.as_str(),
                    (!destructive || !value.is_null()).then_some(value),
                )
            })
            .collect();
        let path = path(&self.store.config);
        // Hold the lock throughout, so that no job sees a change that is then undone.
        let mut state = self.store.state.lock();
        let before = files::read(&path)?;
        file::write(&path, &changes)?;
        let fixed = self.store.read_fixed()?;
        if let Some((name, _)) = changes
            .iter()
            .find(|(name, value)| fixed.get(*name) != *value)
        {
            file::restore(&path, before)?;
            return Err(format!(
                "the `grains` option of the minion's config sets '{name}'; change it there"
            )
            .into());
        }
        self.store.reload(&mut state)
    }
}
