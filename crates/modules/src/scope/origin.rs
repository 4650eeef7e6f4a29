//! Where a job's files and pillar come from.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use brine_config::MinionConfig;
use brine_os::minion_key;
use brine_protocol::FleetPath;
use brine_protocol::files::{self, Ask};
use brine_protocol::revision::{Layers, PillarTree, TreeOptions};
use brine_upstream::{FileMasters, Settings};

use super::files::{Files, Place};
use super::held::Held;
use super::kept::{Kept, is_silence};
use super::line::{Line, Relay, misfit};
use super::render::said;
use super::served::Served;
use crate::job::Job;
use crate::reply::Answer;

/// For how long a job tries to reach a master. It outlasts an election and a restart.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(crate) enum Origin {
    /// This host's own folders.
    Host,
    Daemon(Arc<FileMasters>),
    /// The masters of the config, for a command.
    Command,
    Relay(Arc<dyn Relay>),
    /// A master renders a minion's pillar.
    Master(Arc<OnMaster>),
}

pub(crate) struct OnMaster {
    pub(crate) minion: FleetPath,
    pub(crate) pillar: Arc<PillarTree>,
    pub(crate) options: TreeOptions,
    pub(crate) hides_causes: bool,
}

/// The tree of one job. It is settled when it is first needed, and then stays the same.
pub(crate) struct JobTree {
    /// `None` for a call that is no job. It reads the revisions that are current then.
    named: Option<Layers>,
    /// Whether it may do with what was kept, and that once it has to.
    may_use_kept: bool,
    pub(super) kept: OnceLock<Kept>,
    line: OnceLock<Result<Option<Arc<Line>>, String>>,
    settled: OnceLock<Result<Arc<Files>, String>>,
}

impl JobTree {
    pub(crate) fn of(named: Option<Layers>) -> Arc<Self> {
        Self::new(named, false)
    }

    pub(crate) fn current_or_kept() -> Arc<Self> {
        Self::new(None, true)
    }

    fn new(named: Option<Layers>, may_use_kept: bool) -> Arc<Self> {
        Arc::new(Self {
            named,
            may_use_kept,
            kept: OnceLock::new(),
            line: OnceLock::new(),
            settled: OnceLock::new(),
        })
    }
}

/// These are for a thread that may block.
impl Job {
    pub(crate) fn tree(&self) -> Answer<Arc<Files>> {
        let settle = || {
            self.settle()
                .map(Arc::new)
                .map_err(|failure| said(&failure))
        };
        Ok(self.tree.settled.get_or_init(settle).clone()?)
    }

    /// `None` for a job that has only this host.
    pub(crate) fn line(&self) -> Answer<Option<Arc<Line>>> {
        Ok(self.tree.line.get_or_init(|| self.open_line()).clone()?)
    }

    /// One that logs in anew.
    pub(crate) fn new_line(&self) -> Answer<Arc<Line>> {
        Ok(self.open_line()?.ok_or("this call has no master")?)
    }

    fn open_line(&self) -> Result<Option<Arc<Line>>, String> {
        let to = |masters: &Arc<FileMasters>| {
            Line::Masters(Box::new(masters.client(PATIENCE).into()), self.patience())
        };
        Ok(Some(Arc::new(match &self.context.origin {
            Origin::Host | Origin::Master(_) => return Ok(None),
            Origin::Daemon(masters) => to(masters),
            Origin::Command => {
                to(&masters_of(&self.context.config).map_err(|failure| said(&failure))?)
            }
            Origin::Relay(relay) => Line::Relay(relay.clone()),
        })))
    }

    /// Whether it may have files from a master, as far as that is known without asking one.
    pub(crate) fn may_be_served(&self) -> bool {
        !matches!(self.context.origin, Origin::Host | Origin::Master(_))
            && self
                .tree
                .named
                .as_ref()
                .is_none_or(|named| !named.is_empty())
    }

    fn current_layers(&self, line: &Line) -> Answer<Layers> {
        let kept = self
            .tree
            .may_use_kept
            .then(|| Kept::read(&self.context.config))
            .flatten();
        let answer = match kept {
            Some(_) => line.ask_briefly(&Ask::Current),
            None => line.ask(&Ask::Current),
        };
        match (answer, kept) {
            (Ok(files::Answer::Current(layers)), _) => Ok(layers),
            (Ok(_), _) => Err(misfit()),
            (Err(failure), Some(kept)) if is_silence(&failure) => {
                Ok(self.tree.kept.get_or_init(|| kept).layers.clone())
            }
            (Err(failure), _) => Err(failure),
        }
    }

    /// A cluster that has never published a revision leaves each minion to its own folders.
    fn settle(&self) -> Answer<Files> {
        let states = &self.context.config.states;
        let own = || Files::on_host(&states.file_roots, &states.tree);
        let line = match (&self.context.origin, self.line()?) {
            (Origin::Master(master), _) => return Ok(master.files(0)),
            (_, Some(line)) => line,
            (_, None) => return Ok(own()),
        };
        let layers = match &self.tree.named {
            Some(named) => named.clone(),
            None => self.current_layers(&line)?,
        };
        if layers.is_empty() {
            return Ok(own());
        }
        let served = Served::open(&self.context.config, line, &layers)?;
        let options = served.options().clone();
        Ok(Files {
            place: Place::Served(Arc::new(served)),
            options,
        })
    }
}

fn masters_of(config: &MinionConfig) -> Answer<Arc<FileMasters>> {
    let path = config.daemon.pki_dir.join(minion_key::PRIVATE_FILE);
    let key = match &config.key_file {
        Some(borrowed) => minion_key::borrow(borrowed)?,
        None => minion_key::load(&path)?.ok_or_else(|| {
            format!(
                "no master knows this host, as it has no key in {}. Start brine-minion, or pass --local to read the host's own files and pillar",
                path.display()
            )
        })?,
    };
    Ok(FileMasters::new(Settings::of_minion(config, key)))
}

impl OnMaster {
    pub(super) fn files(&self, part: usize) -> Files {
        Files {
            place: Place::Held(Held::new(self.pillar.clone(), part)),
            options: self.options.clone(),
        }
    }
}
