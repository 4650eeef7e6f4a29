//! Lists what a tree needs and Brine lacks.

use std::collections::BTreeMap;
use std::path::Path;

use brine_protocol::Value;
use brine_states::{Need, needs};
use serde_json::json;

use crate::catalog::{Catalog, FUNCTIONS as BUILT_IN};
use crate::custom;
use crate::function::functions;
use crate::job::Job;
use crate::reply::{Answer, Reply};
use crate::scope::{Files, PYTHON_FOLDERS, text_of};
use crate::states::{STATES, salt_takes};

/// The most places that are listed for one thing.
const MAX_PLACES: usize = 10;

/// A larger file is taken not to be a template.
const MAX_TEMPLATE_BYTES: u64 = 4 << 20;

functions!(
    /// Reads every file of the tree, and of a pillar that is on this host, and returns what they use that Brine
    /// lacks: `states`, `arguments`, `values`, `functions`, `filters`, `renderers` and the tree's own `python`,
    /// each with up to ten places. The retcode is 1 if anything is lacking.
    ///
    /// Nothing is rendered or run. So every branch of a template counts, for any minion, but a name
    /// that is computed is missed. It works before `native_states` is set.
    fn check(job: Job, saltenv: Option<String>) -> Answer<Reply> {
        let config = &job.context.config.states;
        let mut lacking: BTreeMap<&str, BTreeMap<String, Vec<String>>> = BTreeMap::new();
        let mut note = |kind, name: String, place: String| {
            let places = lacking.entry(kind).or_default().entry(name).or_default();
            places.extend((places.len() < MAX_PLACES).then_some(place));
        };
        // A formula's examples of pillar are in its own tree.
        let is_pillar = |path: &Path| {
            let mut roots = config.pillar_roots.iter().flat_map(|(_, folders)| folders);
            roots.any(|root| path.starts_with(root)) || path.iter().any(|part| part == "pillar")
        };
        let mut count = 0;
        let tree = job.tree()?;
        // The masters' pillar is not for a minion to read.
        let pillar =
            (tree.served().is_none()).then(|| Files::on_host(&config.pillar_roots, &config.tree));
        for files in [&*tree].into_iter().chain(&pillar) {
            for environment in saltenv
                .clone()
                .map_or_else(|| files.environments(), |only| vec![only])
            {
                let mut entries = files.list(&environment, "")?;
                entries.retain(|_, entry| !entry.is_folder);
                count += entries.len();
                entries.retain(|name, entry| {
                    entry.size <= MAX_TEMPLATE_BYTES
                        && !name.ends_with(".md")
                        && !name.ends_with(".rst")
                });
                files.fetch(entries.values())?;
                for (name, entry) in entries {
                    job.check()?;
                    let (shown, folder) = (
                        files.shown(&environment, &name),
                        name.split('/').next().unwrap_or_default(),
                    );
                    if PYTHON_FOLDERS.contains(&folder) && name.ends_with(".py") {
                        note("python", folder.to_owned(), shown);
                    } else if let Ok(text) = text_of(&entry.path) {
                        for (line, need) in needs(
                            &name,
                            &text,
                            &files.options.renderer,
                            is_pillar(shown.as_ref()),
                        ) {
                            if let Some((kind, name)) = unmet(&job, need) {
                                note(kind, name, format!("{shown}:{line}"));
                            }
                        }
                    }
                }
            }
        }
        if let Some(fault) = &config.fault {
            note(
                "options",
                fault.clone(),
                job.context.config.config_dir.display().to_string(),
            );
        }
        let retcode = i32::from(!lacking.is_empty());
        let report: Value = json!({"files": count, "lacking": lacking});
        Ok(Reply::new(report, retcode))
    }
);

fn unmet(job: &Job, need: Need) -> Option<(&'static str, String)> {
    let config = &job.context.config;
    let lacks = |catalog: Catalog, folder: &Path, name: &str| {
        catalog.find(name).is_none() && !matches!(custom::find(folder, name), Ok(Some(_)))
    };
    match need {
        Need::Renderer(name) => Some(("renderers", name)),
        Need::Value(name) => Some(("values", name)),
        Need::Filter(name) => Some(("filters", name)),
        Need::Function(name) => {
            lacks(BUILT_IN, &config.functions_dir, &name).then_some(("functions", name))
        }
        Need::State(name) => {
            lacks(STATES, &config.states.states_dir, &name).then_some(("states", name))
        }
        Need::Argument { state, name } => {
            let is_taken = (STATES.find(&state)?.describe)()
                .iter()
                .any(|parameter| parameter.name == name);
            (!is_taken && salt_takes(&state, &name))
                .then(|| ("arguments", format!("{state} {name}")))
        }
    }
}
