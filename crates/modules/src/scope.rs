//! What the templates and states of one job see: the tree, the pillar, grains and options.

mod files;
mod folders;
mod grains;
mod held;
mod host;
mod kept;
mod line;
mod options;
mod origin;
mod pillar;
mod render;
mod salt;
mod served;

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;

use brine_config::StateConfig;
use brine_jobs::Own;
use brine_protocol::{Map, Value};
use brine_render::Guard;
use brine_render::{Data, Jinja, to_json};
use parking_lot::Mutex;

pub(crate) use self::files::{Files, text_of};
pub(crate) use self::kept::Kept;
pub use self::line::Relay;
pub(crate) use self::line::{Line, misfit};
pub(crate) use self::origin::{JobTree, OnMaster, Origin};
pub(crate) use self::pillar::{PillarFaults, merge_layers};
pub(crate) use self::render::{Engine, SlsTree, Variables, said};
pub(crate) use self::salt::PYTHON_FOLDERS;
use crate::job::Job;
use crate::reply::{Answer, invalid, lacking};

pub(crate) const BASE: &str = "base";

/// What a caller may choose. The config decides whatever is left out.
#[derive(Clone, Default)]
pub(crate) struct Choices {
    pub(crate) saltenv: Option<String>,
    pub(crate) pillarenv: Option<String>,
    /// Is laid over the pillar.
    pub(crate) overlay: Option<Data>,
    pub(crate) is_test: Option<bool>,
    /// In place of the minion's.
    pub(crate) pillar: Option<Data>,
    pub(crate) guard: Option<Guard>,
}

/// Each part is made when it is first asked for, and then stays the same.
pub(crate) struct Scope {
    /// `None` for the job's tree.
    files: Option<Arc<Files>>,
    pub(crate) saltenv: Option<String>,
    pub(crate) pillarenv: Option<String>,
    pub(crate) overlay: Option<Data>,
    pub(crate) is_test: bool,
    options: Data,
    given_pillar: Option<Data>,
    guard: Option<Guard>,
    grains: Mutex<Option<grains::View>>,
    pillar: Mutex<Option<Data>>,
    /// By environment, and by whether it is for SLS files.
    jinja: Mutex<HashMap<(String, bool), Arc<Jinja>>>,
    salt: salt::Knowledge,
}

/// A job with its scope.
#[derive(Clone)]
pub(crate) struct Scoped {
    job: Job,
    pub(crate) scope: Arc<Scope>,
}

impl Job {
    /// In the scope of the template or the state that called, or else in a new one.
    pub(crate) fn scoped(&self) -> Answer<Scoped> {
        match &self.scope {
            Some(scope) => Ok(Scoped {
                job: self.clone(),
                scope: scope.clone(),
            }),
            None => self.in_new_scope(Choices::default()),
        }
    }

    pub(crate) fn is_on_master(&self) -> bool {
        matches!(self.context.origin, Origin::Master(_))
    }

    pub(crate) fn in_new_scope(&self, choices: Choices) -> Answer<Scoped> {
        let config = &self.context.config.states;
        if self.context.leaves_states_to_salt() {
            return Err(lacking("states of its own until `native_states` is set"));
        } else if let Some(fault) = config.fault.as_ref().filter(|_| !self.is_on_master()) {
            return Err(fault.clone().into());
        } else if choices
            .overlay
            .as_ref()
            .is_some_and(|data| brine_render::Dict::of(data).is_none())
        {
            return Err(invalid("Pillar data must be formatted as a dictionary"));
        }
        Ok(Scoped::new(self, None, choices))
    }
}

impl Scoped {
    fn new(job: &Job, files: Option<Files>, choices: Choices) -> Self {
        let config = &job.context.config.states;
        let saltenv = choices.saltenv.or_else(|| config.saltenv.clone());
        let follows = saltenv.clone().filter(|_| config.pillarenv_from_saltenv);
        let pillarenv = choices
            .pillarenv
            .or(follows)
            .or_else(|| config.pillarenv.clone());
        // A run inside a dry run is one too.
        let is_test = job.scope.as_ref().is_some_and(|outer| outer.is_test)
            || choices.is_test.unwrap_or(config.is_test);
        let scope = Arc::new(Scope {
            files: files.map(Arc::new),
            options: options::gather(job, saltenv.as_deref(), pillarenv.as_deref(), is_test),
            saltenv,
            pillarenv,
            overlay: choices.overlay,
            given_pillar: choices.pillar,
            guard: choices.guard,
            is_test,
            grains: Mutex::default(),
            pillar: Mutex::default(),
            jinja: Mutex::default(),
            salt: salt::Knowledge::default(),
        });
        let mut job = job.clone();
        job.scope = Some(scope.clone());
        Self { job, scope }
    }

    /// `job` must be a copy of its own.
    pub(crate) fn with_job(&self, job: Job) -> Self {
        let scope = self.scope.clone();
        Self { job, scope }
    }

    /// For a thread that may block.
    pub(crate) fn files(&self) -> Answer<Arc<Files>> {
        self.scope.files.clone().map_or_else(|| self.tree(), Ok)
    }

    pub(crate) fn config(&self) -> &StateConfig {
        &self.job.context.config.states
    }

    /// The environment in which a file is looked for. `named` is the one that a caller asked for.
    pub(crate) fn environment<'a>(&'a self, named: Option<&'a str>) -> &'a str {
        let of_state = self
            .job
            .task
            .as_ref()
            .map(|turn| &*turn.task.state.environment);
        named
            .or(of_state)
            .or(self.scope.saltenv.as_deref())
            .unwrap_or(BASE)
    }

    pub(crate) fn options(&self) -> &Data {
        &self.scope.options
    }

    /// They follow what the states of the run set.
    pub(crate) fn grains(&self) -> Data {
        self.scope.grains(&self.job).data
    }

    /// Whether this minion, or one named `id` with its grains and pillar, is meant by a target.
    pub(crate) fn is_meant(
        &self,
        id: Option<&str>,
        kind: &str,
        target: &str,
        delimiter: &str,
    ) -> Answer<bool> {
        let config = &self.job.context.config;
        let may_need_pillar =
            kind.starts_with("pillar") || kind == "nodegroup" || target.contains('@');
        let pillar = may_need_pillar.then(|| self.pillar()).transpose()?;
        let pillar = match pillar.as_ref().map(to_json) {
            Some(Value::Object(pillar)) => pillar,
            _ => Map::new(),
        };
        let id = match (id, &self.context.origin) {
            (None, Origin::Master(master)) => master.minion.clone(),
            _ => id.unwrap_or(config.id.as_str()).parse()?,
        };
        let mut nodegroups = config.states.tree.nodegroups.clone();
        if may_need_pillar {
            nodegroups.extend(self.files()?.options.nodegroups.clone());
        }
        let own = Own {
            id: &id,
            grains: &self.job.context.grains.current(),
            pillar: &pillar,
            nodegroups: &nodegroups,
        };
        // As in Salt, a target that cannot be read means nobody, so it stops no other host's run.
        Ok(own
            .is_meant(kind, target, delimiter)
            .unwrap_or_else(|error| {
                tracing::warn!("a target matches nothing: {error}");
                false
            }))
    }
}

impl Deref for Scoped {
    type Target = Job;

    fn deref(&self) -> &Job {
        &self.job
    }
}
