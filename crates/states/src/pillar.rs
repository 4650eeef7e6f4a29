//! Compiles one minion's pillar.

use std::collections::HashMap;

use brine_render::merge::{self, Strategy};
use brine_render::{Data, Dict, dict, items, list, python};

use crate::tree::{self, MAX_INCLUDE_DEPTH};
use crate::{Faults, Tree, top};

/// What Salt prints in place of a value.
const MASK: &str = "**********";

#[derive(Clone, Copy)]
pub struct Options<'a> {
    pub top: top::Options<'a>,
    pub strategy: Strategy,
    pub joins_lists: bool,
    /// Whether an included file wins over the one that includes it.
    pub includes_win: bool,
}

/// Any fault fails the whole, so that nothing runs on a part of its pillar.
pub fn compile(tree: &dyn Tree, options: Options<'_>) -> Result<Data, Faults> {
    let tops = top::read_all(tree, options.top)?;
    let mut entries: Vec<_> = tops.into_iter().flat_map(|(_, entries)| entries).collect();
    let environments = Vec::from_iter(entries.iter().map(|entry| entry.environment.clone()));
    let rank = |name: &String| environments.iter().position(|known| known == name);
    entries.sort_by_key(|entry| (rank(&entry.environment), entry.order));
    let known = tree.environments();
    entries.retain(|entry| known.contains(&entry.environment) && entry.is_for(tree));

    let mut compiler = Compiler {
        tree,
        options,
        rendered: HashMap::new(),
        faults: Vec::new(),
    };
    let mut pillar = empty();
    for entry in &entries {
        for glob in &entry.names {
            for name in tree::expand(tree, &entry.environment, glob) {
                let site = Site {
                    environment: &entry.environment,
                    ignores_missing: entry.ignores_missing,
                    depth: 0,
                };
                let data = compiler.file(site, &name, &[]);
                pillar = compiler.merge(pillar, &data);
            }
        }
    }
    match compiler.faults {
        faults if faults.is_empty() => Ok(pillar),
        faults => Err(faults),
    }
}

/// The same shape, with stars for every value that is not empty, false or zero.
pub fn mask(value: &Data) -> Data {
    match (Dict::of(value), items(value)) {
        (Some(mapping), _) => {
            let entries = mapping.entries().into_iter();
            dict(entries.map(|(key, value)| (key, mask(&value))))
        }
        (_, Some(items)) => list(items.iter().map(mask)),
        _ if value.is_true() => MASK.into(),
        _ => value.clone(),
    }
}

fn empty() -> Data {
    dict::<Data, Data>([])
}

struct Compiler<'a> {
    tree: &'a dyn Tree,
    options: Options<'a>,
    /// By environment and name. A file that is still being read is empty here.
    rendered: HashMap<(String, String), Data>,
    faults: Faults,
}

/// From where a file is asked for.
#[derive(Clone, Copy)]
struct Site<'a> {
    environment: &'a str,
    ignores_missing: bool,
    depth: usize,
}

impl Compiler<'_> {
    fn merge(&mut self, first: Data, second: &Data) -> Data {
        let Options {
            strategy,
            joins_lists,
            ..
        } = self.options;
        // Merging in place keeps the cost to that of the second, however large the first has grown.
        let second = brine_render::copy(second);
        let merged = match strategy {
            Strategy::Recurse => merge::update(&first, &second, joins_lists).map(|()| first),
            other => other.merge(&first, &second, joins_lists),
        };
        merged.unwrap_or_else(|error| {
            self.faults.push(format!("Merging pillar failed: {error}"));
            empty()
        })
    }

    /// A file that is given variables is rendered anew each time.
    fn file(&mut self, site: Site<'_>, name: &str, variables: &[(Data, Data)]) -> Data {
        let key = (site.environment.to_owned(), name.to_owned());
        if let Some(known) = self.rendered.get(&key).filter(|_| variables.is_empty()) {
            return known.clone();
        }
        self.rendered.insert(key.clone(), empty());
        let data = self.read(site, name, variables).unwrap_or_else(|cause| {
            let environment = site.environment;
            self.faults
                .push(format!("Pillar SLS '{environment}:{name}' {cause}"));
            empty()
        });
        self.rendered.insert(key, data.clone());
        data
    }

    fn read(
        &mut self,
        site: Site<'_>,
        name: &str,
        variables: &[(Data, Data)],
    ) -> Result<Data, String> {
        let rendered = match tree::render(self.tree, site.environment, name, variables) {
            _ if site.depth > MAX_INCLUDE_DEPTH => {
                return Err(format!("is included over {MAX_INCLUDE_DEPTH} files deep"));
            }
            Some(rendered) => rendered,
            None if site.ignores_missing => return Ok(empty()),
            None => return Err("is not available".into()),
        };
        let own = rendered.data;
        let own = own.map_err(|error| format!("failed to render: {}", error.without_source()))?;
        let includes = match Dict::of(&own) {
            Some(mapping) => mapping.remove("include"),
            None if own.is_true() => return Err("does not render to a dictionary".into()),
            None => return Ok(empty()),
        };
        let Some(includes) = includes else {
            return Ok(own);
        };
        let mut parts = Vec::new();
        let below = Site {
            depth: site.depth + 1,
            ..site
        };
        for include in items(&includes).ok_or("has an `include` that is not a list")? {
            let detailed = Dict::of(&include).and_then(|detail| detail.entries().pop());
            let (glob, settings) = detailed.unwrap_or((include, Data::UNDEFINED));
            let setting = |name| Dict::of(&settings)?.get(name).filter(Data::is_true);
            let defaults = setting("defaults");
            let defaults = defaults.as_ref().and_then(Dict::of).map(Dict::entries);
            let glob = tree::resolve(&python::str(&glob), name, rendered.is_init);
            let glob = glob.ok_or("has a relative include that leaves the tree")?;
            for included in tree::expand(self.tree, site.environment, &glob) {
                let data = self.file(below, &included, defaults.as_deref().unwrap_or_default());
                parts.push(match setting("key").filter(|_| data.is_true()) {
                    Some(key) => merge::nest(&python::str(&key), data),
                    None => data,
                });
            }
        }
        let place = if self.options.includes_win {
            0
        } else {
            parts.len()
        };
        parts.insert(place, own);
        Ok(parts
            .iter()
            .fold(empty(), |all, part| self.merge(all, part)))
    }
}
