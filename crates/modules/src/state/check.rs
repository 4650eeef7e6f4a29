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
    /// Reads every file of `file_roots` and `pillar_roots`, and returns what they use that Brine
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
        for files in [&config.file_roots, &config.pillar_roots].map(Files::new) {
            for environment in saltenv
                .clone()
                .map_or_else(|| files.environments(), |only| vec![only])
            {
                for (name, entry) in files.list(&environment, "")? {
                    job.check()?;
                    let (shown, folder) = (
                        entry.path.display(),
                        name.split('/').next().unwrap_or_default(),
                    );
                    count += usize::from(!entry.is_folder);
                    if PYTHON_FOLDERS.contains(&folder) && name.ends_with(".py") {
                        note("python", folder.to_owned(), shown.to_string());
                    } else if let Some(text) = template(&entry.path) {
                        for (line, need) in
                            needs(&name, &text, &config.renderer, is_pillar(&entry.path))
                        {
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

fn template(path: &Path) -> Option<String> {
    let is_prose = path
        .extension()
        .is_some_and(|ending| ending == "md" || ending == "rst");
    let is_small = path
        .metadata()
        .is_ok_and(|found| found.is_file() && found.len() <= MAX_TEMPLATE_BYTES);
    (is_small && !is_prose).then(|| text_of(path).ok())?
}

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
