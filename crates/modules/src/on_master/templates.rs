//! Renders reactor files and orchestrations on a master.
//!
//! They may be rendered more than once, and for a user who is not root. So their templates can call
//! only functions that change nothing.

use std::path::Path;
use std::sync::Arc;

use brine_config::MinionConfig;
use brine_protocol::revision::Layers;
use brine_protocol::{Call, Map, Value};
use brine_render::{Data, Guard, from_json, to_json};

use crate::job::{Job, Listed};
use crate::reply::{Answer, Failure};
use crate::scope::{BASE, Choices, JobTree, Origin, Scoped, said, text_of};
use crate::{Context, Relay, state};

const MODULES: [&str; 9] = [
    "config", "defaults", "hashutil", "log", "match", "mine", "pillar", "random", "slsutil",
];
const OTHERS: [&str; 7] = [
    "grains.filter_by",
    "grains.get",
    "grains.item",
    "grains.items",
    "file.basename",
    "file.dirname",
    "saltutil.runner",
];

/// The master that renders. Its methods may block.
pub trait Masters: Relay {
    /// Calls a function of `brine-run` that changes nothing.
    fn look_up(&self, call: &Call) -> Result<Value, String>;
}

/// What the templates see.
pub struct TemplatesFor {
    /// From [`MinionConfig::on_master`].
    pub config: MinionConfig,
    pub grains: Map<String, Value>,
    pub masters: Arc<dyn Masters>,
    pub layers: Layers,
    pub saltenv: Option<String>,
    pub pillar: Value,
    /// Is laid over the pillar.
    pub overlay: Option<Value>,
    pub is_test: bool,
    /// Whether they print what an event has brought.
    pub is_guarded: bool,
}

/// Its methods are for a thread that may block.
pub struct Templates {
    scoped: Scoped,
    _listed: Listed,
}

impl Templates {
    pub fn open(given: TemplatesFor) -> Result<Self, String> {
        let mut context = Context::on_master(
            given.config,
            given.grains,
            Origin::Relay(given.masters.clone()),
        );
        context.masters = Some(given.masters);
        let (job, listed) = Job::start(
            &context,
            &Call::default(),
            None,
            JobTree::of(Some(given.layers)),
        );
        let choices = Choices {
            saltenv: given.saltenv,
            overlay: given.overlay.as_ref().map(from_json),
            is_test: Some(given.is_test),
            pillar: Some(from_json(&given.pillar)),
            guard: given.is_guarded.then(|| Guard(rand::random())),
            ..Choices::default()
        };
        let scoped = job
            .in_new_scope(choices)
            .map_err(|failure| said(&failure))?;
        Ok(Self {
            scoped,
            _listed: listed,
        })
    }

    /// As [`brine_states::Declarations::to_json`] gives them, or else every fault.
    pub fn compile(
        &self,
        mods: Vec<String>,
        exclude: Option<&Value>,
    ) -> Result<Value, Vec<String>> {
        let compiled = self
            .scoped
            .deeper(|job| Ok(state::declare(job, mods, exclude.map(from_json))));
        compiled.map_err(|failure| vec![said(&failure)])?
    }

    /// Renders each file with its variables.
    pub fn render_each(&self, files: &[(&str, &Map<String, Value>)]) -> Vec<Result<Value, String>> {
        let one = |job: &Scoped, file: &str, variables: &Map<String, Value>| -> Answer<_> {
            let (environment, path, text) = match file.strip_prefix("salt://") {
                None => (BASE, file, text_of(Path::new(file))?),
                Some(place) => {
                    let (path, environment) =
                        place.split_once("?saltenv=").unwrap_or((place, BASE));
                    let text = job.files()?.text(environment, path)?;
                    (
                        environment,
                        path,
                        text.ok_or("the current revision has no such file")?,
                    )
                }
            };
            let variables = variables
                .iter()
                .map(|(name, value)| (name.into(), from_json(value)));
            let data =
                job.render_data(environment, path, &text, "jinja|yaml", variables.collect())?;
            Ok(to_json(&data))
        };
        let each = |job: &Scoped| {
            let rendered = files
                .iter()
                .map(|(file, variables)| one(job, file, variables));
            Ok(rendered
                .map(|one| one.map_err(|failure| said(&failure)))
                .collect())
        };
        self.scoped
            .deeper(each)
            .unwrap_or_else(|failure| vec![Err(said(&failure)); files.len()])
    }
}

pub(crate) fn may_call(name: &str) -> Answer<()> {
    let module = name.split('.').next().unwrap_or_default();
    match OTHERS.contains(&name)
        || (MODULES.contains(&module) && (module != "mine" || name == "mine.get"))
    {
        true => Ok(()),
        false => Err(format!(
            "the template of a reactor or an orchestration cannot call {name}; make that a step"
        )
        .into()),
    }
}

/// Answers the two functions that stand for a function of `brine-run`.
pub(crate) fn call_on_master(
    masters: &dyn Masters,
    call: impl FnOnce() -> Call,
    name: &str,
) -> Option<Answer<Data>> {
    let mut call = matches!(name, "mine.get" | "saltutil.runner").then(call)?;
    if name == "saltutil.runner" {
        let function = match call.args.is_empty() {
            true => call.kwargs.shift_remove("name").unwrap_or_default(),
            false => call.args.remove(0),
        };
        call.function = crate::text::plain(&function).into_owned();
        if let Some(Value::Array(args)) = call.kwargs.shift_remove("arg") {
            call.args.extend(args);
        }
        if let Some(Value::Object(kwargs)) = call.kwargs.shift_remove("kwarg") {
            call.kwargs.extend(kwargs);
        }
    }
    Some(
        masters
            .look_up(&call)
            .map(|value| from_json(&value))
            .map_err(Failure::from),
    )
}
