//! What functions there are, and what they do.

mod states;

use std::path::Path;

use brine_protocol::{Map, Value};
use glob::Pattern;

use crate::catalog::{self, Catalog};
use crate::custom;
use crate::function::{Module, functions};
use crate::job::Job;
use crate::reply::Answer;

pub(crate) const MODULE: Module = Module {
    name: "sys",
    doc: "Lists the functions that a minion has, your own among them. Each of `names` is a module, a\n\
          function or a glob; without any, all are meant.",
    functions: &[FUNCTIONS],
    added: &[states::FUNCTIONS],
};

functions!(
    /// Returns the manual of each function, by name. That of a built-in module comes with it, if
    /// the module is named.
    fn doc(job: Job, #[rest] names: Vec<Pattern>) -> Answer<Map<String, Value>> {
        manuals(
            catalog::FUNCTIONS,
            &job.context.config.functions_dir,
            &names,
        )
    }

    /// Returns the names of functions, sorted.
    #[read_only]
    fn list_functions(job: Job, #[rest] names: Vec<Pattern>) -> Answer<Vec<String>> {
        listing(
            catalog::FUNCTIONS,
            &job.context.config.functions_dir,
            &names,
        )
    }

    /// Returns the names of modules, sorted.
    #[read_only]
    fn list_modules(job: Job, #[rest] names: Vec<Pattern>) -> Answer<Vec<String>> {
        list_functions(job, names).map(|functions| modules_of(&functions))
    }
);

/// `folder` holds the user's own, which win over those of the catalog.
fn manuals(catalog: Catalog, folder: &Path, names: &[Pattern]) -> Answer<Map<String, Value>> {
    let mut docs = Map::new();
    for module in names
        .iter()
        .filter_map(|name| catalog.module(name.as_str()))
    {
        docs.insert(module.name.to_owned(), module.doc.into());
    }
    for (name, function) in catalog.all().filter(|(name, _)| is_meant(names, name)) {
        let manual = function.manual(&name);
        docs.insert(name, manual.into());
    }
    for name in custom::names(folder)?
        .into_iter()
        .filter(|name| is_meant(names, name))
    {
        let manual = custom::manual(folder, &name);
        docs.insert(name, manual.into());
    }
    Ok(docs)
}

fn listing(catalog: Catalog, folder: &Path, names: &[Pattern]) -> Answer<Vec<String>> {
    let mut functions: Vec<_> = catalog.all().map(|(name, _)| name).collect();
    functions.extend(custom::names(folder)?);
    functions.retain(|function| is_meant(names, function));
    functions.sort();
    functions.dedup();
    Ok(functions)
}

pub(crate) fn modules(job: &Job) -> Answer<Vec<String>> {
    listing(catalog::FUNCTIONS, &job.context.config.functions_dir, &[])
        .map(|functions| modules_of(&functions))
}

fn modules_of(functions: &[String]) -> Vec<String> {
    let mut modules: Vec<_> = functions
        .iter()
        .map(|name| module_of(name).to_owned())
        .collect();
    modules.dedup();
    modules
}

fn module_of(function: &str) -> &str {
    function.split('.').next().unwrap_or(function)
}

fn is_meant(names: &[Pattern], function: &str) -> bool {
    let module = module_of(function);
    let means = |name: &Pattern| {
        name.matches(function)
            || name.matches(module)
            || name.as_str().strip_suffix('.') == Some(module)
    };
    names.is_empty() || names.iter().any(means)
}
