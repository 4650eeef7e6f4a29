//! What all jobs of one minion share.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use brine_config::MinionConfig;
use brine_protocol::{Map, Value};
use brine_upstream::FileMasters;
use nix::sys::signal::Signal;
use tokio::sync::watch;

use crate::grains::Store;
use crate::job::Registry;
use crate::process::is_program;
use crate::scope::{Kept, Origin, Relay};
use crate::{Declared, Masters};

/// Searched after `PATH`, which under cron or in a container often lacks them.
pub(crate) const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// What functions know of the minion that runs them. Clones share their state.
#[derive(Clone)]
pub struct Context {
    pub(crate) config: Arc<MinionConfig>,
    pub(crate) grains: Arc<Store>,
    pub(crate) jobs: Arc<Registry>,
    /// Held while packages change, so that each job reports only its own changes.
    pub(crate) packages: Arc<tokio::sync::Mutex<()>>,
    pub(crate) origin: Origin,
    pub(crate) has_seen_revision: Arc<AtomicBool>,
    /// How many state runs have begun, and how many have ended.
    pub(crate) state_runs: Arc<[AtomicU64; 2]>,
    /// What the last pillar has declared.
    pub(crate) declared: watch::Sender<Option<Declared>>,
    /// Whether a state run leaves its pillar on disk, for scheduled jobs.
    pub(crate) keeps_pillar: Arc<AtomicBool>,
    /// For the templates of reactors and orchestrations, which can call little else.
    pub(crate) masters: Option<Arc<dyn Masters>>,
    search_path: Arc<[PathBuf]>,
}

impl Context {
    /// Its jobs read this host's own files and pillar.
    pub fn new(config: &MinionConfig) -> Self {
        let config = Arc::new(config.clone());
        Self::of(config.clone(), Store::new(config), Origin::Host)
    }

    pub(crate) fn on_master(
        config: MinionConfig,
        grains: Map<String, Value>,
        origin: Origin,
    ) -> Self {
        let config = Arc::new(config);
        Self::of(config.clone(), Store::given(config, grains), origin)
    }

    fn of(config: Arc<MinionConfig>, grains: Store, origin: Origin) -> Self {
        let path = env::var_os("PATH").unwrap_or_default();
        let folders = env::split_paths(&path).chain(env::split_paths(SYSTEM_PATH));
        Self {
            grains: Arc::new(grains),
            origin,
            has_seen_revision: Arc::default(),
            state_runs: Arc::default(),
            declared: watch::Sender::default(),
            keeps_pillar: Arc::default(),
            masters: None,
            jobs: Arc::default(),
            packages: Arc::default(),
            search_path: folders.filter(|folder| folder.is_absolute()).collect(),
            config,
        }
    }

    /// Its jobs read the revisions that they name, unless the config has `file_client: local`.
    pub fn with_masters(self, masters: Arc<FileMasters>) -> Self {
        self.unless_local(Origin::Daemon(masters))
    }

    /// As [`Self::with_masters`], for calls that are no jobs. They read the current revision.
    pub fn with_masters_of_config(self) -> Self {
        self.unless_local(Origin::Command)
    }

    /// Its calls read what `relay` serves, unless the config has `file_client: local`.
    pub fn with_relay(self, relay: Arc<dyn Relay>) -> Self {
        self.unless_local(Origin::Relay(relay))
    }

    /// Whether any of its jobs has named a revision.
    pub fn has_seen_revision(&self) -> bool {
        self.has_seen_revision.load(Ordering::Relaxed)
    }

    /// Gives the schedule and the beacons of the pillar, each time that a job has found others there.
    pub fn declared_in_pillar(&self) -> watch::Receiver<Option<Declared>> {
        self.declared.subscribe()
    }

    /// Whether state runs keep what a scheduled job needs while no master answers.
    pub fn keep_pillar(&self, keeps: bool) {
        self.keeps_pillar.store(keeps, Ordering::Relaxed);
        if !keeps {
            Kept::remove(&self.config);
        }
    }

    /// How many state runs of this process have begun, and how many have ended.
    pub fn state_runs(&self) -> (u64, u64) {
        self.state_runs
            .each_ref()
            .map(|count| count.load(Ordering::Relaxed))
            .into()
    }

    fn unless_local(mut self, origin: Origin) -> Self {
        if !self.config.states.is_local {
            self.origin = origin;
        }
        self
    }

    /// Looks for programs such as `systemctl` only in `folders`, and not on `PATH`.
    pub fn with_search_path(mut self, folders: &[PathBuf]) -> Self {
        self.search_path = folders.into();
        self
    }

    /// Every grain, as of now.
    pub async fn grains(&self) -> Map<String, Value> {
        Map::clone(&*self.grains.current_soon().await)
    }

    /// Returns when the grains have changed since it last returned, whether by a function or
    /// in the grains file. Cancelling it loses no change.
    pub async fn grains_changed(&self) {
        self.grains.changed().await;
    }

    /// Ends every running call, as `saltutil.term_job` does.
    pub fn end_all(&self) {
        self.jobs.signal_all(Signal::SIGTERM);
    }

    /// Whether states and pillar are Salt's, as they were for every minion of release 0.1.0 with
    /// `salt_call_fallback`.
    pub fn leaves_states_to_salt(&self) -> bool {
        self.config.salt_fallback.is_some() && !self.config.states.is_native
    }

    /// The `PATH` for programs of the system. `dpkg`, for one, refuses to work without `/sbin`.
    pub(crate) fn path_variable(&self) -> OsString {
        env::join_paths(self.search_path.iter()).unwrap_or_else(|_| SYSTEM_PATH.into())
    }

    pub(crate) fn which(&self, program: &str) -> Option<PathBuf> {
        if program.contains('/') {
            return is_program(Path::new(program)).then(|| program.into());
        }
        let mut paths = self.search_path.iter().map(|folder| folder.join(program));
        paths.find(|path| is_program(path))
    }
}
