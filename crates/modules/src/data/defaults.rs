//! Merges a formula's defaults with what overrides them.

use brine_render::merge::{self, Strategy};
use brine_render::{Data, Dict, copy, dict, json, yaml};

use crate::function::{Module, functions};
use crate::job::Job;
use crate::reply::{Answer, Live, invalid};

pub(crate) const MODULE: Module = Module {
    name: "defaults",
    doc: "Merges a formula's defaults with what overrides them. `None` counts as an empty mapping.",
    functions: &[],
    added: &[FUNCTIONS],
};

functions!(
    /// Merges `src` into `dest` at every depth, and returns that. Without `in_place`, `dest` stays
    /// as it is.
    fn merge(
        dest: Data,
        src: Data,
        merge_lists: bool,
        #[default("True")] in_place: bool,
        _convert_none: bool,
    ) -> Answer<Live> {
        let merged = if in_place {
            dest
        } else {
            copy(&or_empty(dest))
        };
        merge::update(&merged, &or_empty(src), merge_lists)?;
        Ok(Live(merged))
    }

    /// Lays each value of `dest` over a copy of `defaults`.
    fn update(
        dest: Data,
        defaults: Data,
        #[default("True")] merge_lists: bool,
        #[default("True")] in_place: bool,
        _convert_none: bool,
    ) -> Answer<Live> {
        let updated = if in_place {
            dest
        } else {
            copy(&or_empty(dest))
        };
        let nodes = Dict::of(&updated).ok_or_else(|| invalid("dest must be a mapping"))?;
        let defaults = or_empty(defaults);
        for (name, node) in nodes.entries() {
            nodes.insert(
                name,
                Strategy::Recurse.merge(&defaults, &or_empty(node), merge_lists)?,
            )?;
        }
        Ok(Live(updated))
    }

    /// Returns a copy that shares nothing with the original.
    fn deepcopy(source: Data) -> Answer<Live> {
        Ok(Live(copy(&source)))
    }

    /// Returns a value from a formula's `defaults.yaml` or `defaults.json`. The key starts with the
    /// formula's name, as in `nginx:port`.
    fn get(job: Job, key: String, #[default("")] default: Data) -> Answer<Live> {
        let job = job.scoped()?;
        let (formula, key) = key
            .split_once(':')
            .map_or((&*key, None), |(a, b)| (a, Some(b)));
        let mut all = Data::from(());
        for (ending, load) in [
            ("json", json::load as fn(&str, &str) -> _),
            ("yaml", yaml::load),
        ] {
            let path = format!("{formula}/defaults.{ending}");
            if let Some(text) = job.files()?.text(job.environment(None), &path)? {
                all = load(&path, &text)?;
            }
        }
        Ok(Live(match key {
            Some(key) => merge::traverse(&all, key, ":").unwrap_or(default),
            None => all,
        }))
    }
);

fn or_empty(value: Data) -> Data {
    if value.is_none() {
        dict::<Data, Data>([])
    } else {
        value
    }
}
