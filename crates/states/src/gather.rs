//! Renders state files, with all that they include, into one mapping of IDs.

use std::collections::HashSet;

use brine_render::{Data, Dict, List, dict, items, list, python};
use indexmap::{IndexMap, IndexSet};

use crate::top::Matches;
use crate::tree::{self, MAX_INCLUDE_DEPTH};
use crate::{Faults, Tree};

/// The `order` of the first state that sets none itself.
const FIRST_ORDER: i64 = 10_000;

/// What Salt calls high data. A module's list holds its arguments and the name of its function.
#[derive(Default)]
pub struct Gathered {
    pub(crate) ids: IndexMap<Data, Data>,
    /// Each is an ID, and what `extend` says of it.
    pub(crate) extensions: Vec<(Data, Data)>,
    pub(crate) exclusions: Vec<Data>,
    /// The name of every file that was rendered, also of one without states.
    pub(crate) files: Vec<String>,
}

pub fn gather(tree: &dyn Tree, matches: &Matches) -> Result<Gathered, Faults> {
    let mut gatherer = Gatherer::new(tree);
    let mut all = Gathered::default();
    for (environment, globs) in matches {
        for glob in globs {
            for name in tree::expand(tree, environment, glob) {
                match gatherer.file(environment, &name, 0) {
                    Some(part) => gatherer.join(&mut all, part),
                    None => gatherer.faults.push(format!(
                        "No matching sls found for '{name}' in env '{environment}'"
                    )),
                }
            }
        }
    }
    gatherer.finish(all)
}

impl Gathered {
    /// Reads data that is in no file of the tree, as if it were the file `sls`.
    pub fn of(tree: &dyn Tree, environment: &str, sls: &str, data: &Data) -> Result<Self, Faults> {
        let mut gatherer = Gatherer::new(tree);
        let source = Source {
            environment,
            sls,
            is_init: false,
            depth: 0,
        };
        let gathered = gatherer.read(source, data);
        gatherer.finish(gathered)
    }

    /// Takes items such as `{sls: NAME}` and `{id: ID}`, or the name of an SLS.
    pub fn exclude(&mut self, items: Vec<Data>) {
        self.exclusions.extend(items);
    }

    /// The files that were rendered.
    pub fn files(&self) -> &[String] {
        &self.files
    }

    /// As `state.show_sls` prints it.
    pub fn to_data(&self) -> Data {
        let extensions =
            IndexSet::<_>::from_iter(self.extensions.iter().map(|one| dict([one.clone()])));
        let lists = [
            ("__extend__", list(extensions)),
            ("__exclude__", list(&self.exclusions)),
        ];
        let lists = lists.into_iter().filter(|(_, items)| items.is_true());
        let lists = lists.map(|(name, items)| (name.into(), items));
        dict(self.ids.clone().into_iter().chain(lists))
    }
}

struct Gatherer<'a> {
    tree: &'a dyn Tree,
    /// By environment and name.
    seen: HashSet<(String, String)>,
    next_order: i64,
    faults: Faults,
}

#[derive(Clone, Copy)]
struct Source<'a> {
    environment: &'a str,
    sls: &'a str,
    is_init: bool,
    depth: usize,
}

impl<'a> Gatherer<'a> {
    fn new(tree: &'a dyn Tree) -> Self {
        Self {
            tree,
            seen: HashSet::new(),
            next_order: FIRST_ORDER,
            faults: Vec::new(),
        }
    }

    fn finish(self, gathered: Gathered) -> Result<Gathered, Faults> {
        match self.faults.is_empty() {
            true => Ok(gathered),
            false => Err(self.faults),
        }
    }

    /// `None` if there is no such file. One that was rendered before gives nothing more.
    fn file(&mut self, environment: &str, sls: &str, depth: usize) -> Option<Gathered> {
        let key = (environment.to_owned(), sls.replace('/', "."));
        if self.seen.contains(&key) {
            return Some(Gathered::default());
        }
        let rendered = tree::render(self.tree, environment, sls, &[])?;
        self.seen.insert(key);
        let source = Source {
            environment,
            sls,
            is_init: rendered.is_init,
            depth,
        };
        Some(match rendered.data {
            Ok(data) => self.read(source, &data),
            Err(error) => {
                let fault = format!("Rendering SLS '{environment}:{sls}' failed: {error}");
                self.faults.push(fault);
                Gathered::default()
            }
        })
    }

    fn read(&mut self, source: Source<'_>, data: &Data) -> Gathered {
        let sls = source.sls;
        let mut own = Gathered {
            files: vec![sls.to_owned()],
            ..Gathered::default()
        };
        let Some(mapping) = Dict::of(data) else {
            if data.is_true() {
                self.faults
                    .push(format!("SLS {sls} does not render to a dictionary"));
            }
            return own;
        };
        let mut includes = Vec::new();
        for (id, body) in mapping.entries() {
            let not_a_list = || format!("`{id}` in SLS '{sls}' is not formed as a list");
            let read = match id.as_str() {
                Some("include") => items(&body)
                    .map(|all| includes = all)
                    .ok_or_else(not_a_list),
                Some("exclude") => items(&body)
                    .map(|all| own.exclusions = all)
                    .ok_or_else(not_a_list),
                Some("extend") => extension(source, &body).map(|all| own.extensions = all),
                _ => {
                    declaration(source, &id, &body).map(|body| _ = own.ids.insert(id.clone(), body))
                }
            };
            self.faults.extend(read.err());
        }
        let bodies: Vec<_> = own.ids.values().cloned().collect();
        for include in &includes {
            if let Err(fault) = self.include(source, include, &mut own) {
                self.faults.push(fault);
            }
        }
        // Numbered last, so that included states run first.
        bodies.iter().for_each(|body| self.number(body));
        own
    }

    fn include(
        &mut self,
        source: Source<'_>,
        include: &Data,
        own: &mut Gathered,
    ) -> Result<(), String> {
        let Source {
            sls,
            is_init,
            depth,
            ..
        } = source;
        let (environment, written) = match Dict::of(include).and_then(|pair| pair.entries().pop()) {
            Some((environment, name)) => (python::str(&environment), python::str(&name)),
            None => (source.environment.to_owned(), python::str(include)),
        };
        let glob = tree::resolve(&written, sls, is_init).ok_or_else(|| {
            format!(
                "The relative include '{written}' in SLS '{sls}' goes beyond the top of the tree"
            )
        })?;
        if depth >= MAX_INCLUDE_DEPTH {
            return Err(format!(
                "SLS '{sls}' is included over {MAX_INCLUDE_DEPTH} files deep"
            ));
        }
        for name in tree::expand(self.tree, &environment, &glob) {
            let part = self.file(&environment, &name, depth + 1).ok_or_else(|| {
                format!("Specified SLS {name} in saltenv {environment} is not available; SLS '{sls}' includes it")
            })?;
            for body in part.ids.values().filter_map(Dict::of) {
                let mut includers = body.get("__sls_included_from__").as_ref().and_then(items);
                includers.get_or_insert_default().push(sls.into());
                _ = body.insert("__sls_included_from__", includers.map(list));
            }
            self.join(own, part);
        }
        Ok(())
    }

    fn join(&mut self, all: &mut Gathered, part: Gathered) {
        all.extensions.extend(part.extensions);
        all.exclusions.extend(part.exclusions);
        all.files.extend(part.files);
        let place = |body: &Data| {
            let field = |name| body.get_attr(name).unwrap_or_default();
            format!("{}:{}", field("__env__"), field("__sls__"))
        };
        for (id, body) in part.ids {
            if let Some(earlier) = all.ids.insert(id.clone(), body.clone()) {
                self.faults.push(format!(
                    "Detected conflicting IDs, SLS IDs need to be globally unique.\n    The \
                     conflicting ID is '{id}' and is found in SLS '{}' and SLS '{}'",
                    place(&earlier),
                    place(&body)
                ));
            }
        }
    }

    fn number(&mut self, body: &Data) {
        for (module, arguments) in Dict::of(body).map(Dict::entries).unwrap_or_default() {
            let Some(arguments) = List::of(&arguments).filter(|_| !is_private(&module)) else {
                continue;
            };
            let is_order =
                |item: &Data| Dict::of(item).is_some_and(|one| one.get("order").is_some());
            if !arguments.items().iter().any(is_order) {
                _ = arguments.push(dict([("order", self.next_order)]));
                self.next_order += 1;
            }
        }
    }
}

/// Whether a key beside the modules of an ID is not one of them.
pub(crate) fn is_private(key: &Data) -> bool {
    key.as_str().is_some_and(|key| key.starts_with('_'))
}

fn extension(source: Source<'_>, ids: &Data) -> Result<Vec<(Data, Data)>, String> {
    let not_a_mapping = || format!("`extend` in SLS '{}' is not a dictionary", source.sls);
    let ids = Dict::of(ids)
        .ok_or_else(not_a_mapping)?
        .entries()
        .into_iter();
    let bodies = ids.map(|(id, body)| Ok((id.clone(), declaration(source, &id, &body)?)));
    bodies.collect()
}

/// Spells each `module.function: [...]` of an ID as `module: [..., function]`, in a list of its own.
fn declaration(source: Source<'_>, id: &Data, body: &Data) -> Result<Data, String> {
    let sls = source.sls;
    let mut entries = match (Dict::of(body), body.as_str()) {
        (Some(mapping), _) => mapping.entries(),
        (_, Some(short)) if short.contains('.') => vec![(body.clone(), list::<Data>([]))],
        _ => return Err(format!("ID {id} in SLS {sls} is not a dictionary")),
    };
    // As in Salt, the modules whose function stands in their list are numbered first.
    entries.sort_by_key(|(key, _)| key.to_string().contains('.'));
    let mut modules = IndexMap::new();
    for (key, value) in entries {
        let name = python::str(&key);
        let (key, value) = match (items(&value), name.split_once('.')) {
            (Some(items), Some((module, function))) if !is_private(&key) => (
                module.into(),
                list(items.into_iter().chain([function.into()])),
            ),
            (Some(items), _) => (key, list(items)),
            (None, _) => (key, value),
        };
        if modules.insert(key, value).is_some() {
            return Err(format!(
                "ID '{id}' in SLS '{sls}' contains multiple state declarations of the same type"
            ));
        }
    }
    for (key, value) in [("__sls__", sls), ("__env__", source.environment)] {
        modules.entry(Data::from(key)).or_insert(value.into());
    }
    Ok(dict(modules))
}
