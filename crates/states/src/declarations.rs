//! Checks gathered data, and applies `extend`, `exclude`, `use` and the `_in` requisites.

use brine_pattern::Wildcard;
use brine_render::{Data, Dict, dict, from_json, items, list, python, to_json};
use indexmap::IndexMap;
use serde_json::{Value, json};

use crate::gather::is_private;
use crate::requisite::{Index, Kind, Reference, split_name};
use crate::{Faults, Gathered, State};

/// One state for each module of each ID. `names` is still an argument.
pub struct Declarations {
    pub(crate) states: Vec<State>,
    pub(crate) files: Vec<String>,
}

impl Declarations {
    /// Finds the faults of form that each file has by itself.
    pub fn check(gathered: &Gathered) -> Result<(), Faults> {
        let mut faults = Vec::new();
        let states = read_all(gathered.ids.clone(), &mut faults);
        faults.extend(states.iter().filter_map(lacks_function));
        faults.is_empty().then_some(()).ok_or(faults)
    }

    pub fn new(gathered: Gathered) -> Result<Self, Faults> {
        let mut faults = Vec::new();
        let states = read_all(gathered.ids, &mut faults);
        let extensions = read_all(gathered.extensions, &mut faults);
        if !faults.is_empty() {
            return Err(faults);
        }
        let is_excluded =
            |state: &State| gathered.exclusions.iter().any(|one| excludes(one, state));
        let mut all = Self {
            states,
            files: gathered.files,
        };
        for extension in extensions.into_iter().filter(|one| !is_excluded(one)) {
            faults.extend(all.extend(extension).err());
        }
        faults.extend(all.states.iter().filter_map(lacks_function));
        let index = Index::new(&all.states);
        let before = all.states.clone();
        for (place, state) in before
            .iter()
            .enumerate()
            .filter(|(_, one)| !is_excluded(one))
        {
            faults.extend(all.spread(place, state, &before, &index).err());
        }
        all.states.retain(|state| !is_excluded(state));
        faults.is_empty().then_some(all).ok_or(faults)
    }

    /// All that a plan is made of, in a form that can be stored.
    pub fn to_json(&self) -> Value {
        let state = |state: &State| {
            let arguments = state
                .arguments
                .iter()
                .map(|(name, value)| (name, to_json(value)));
            json!({
            "id": state.id, "name": state.name, "module": state.module, "function": state.function, "sls": state.sls,
            "environment": state.environment, "included_from": state.included_from, "arguments": Value::from_iter(arguments),
            })
        };
        json!({"files": self.files, "states": Value::from_iter(self.states.iter().map(state))})
    }

    /// Reads what [`Self::to_json`] gave. A field that is left out is empty.
    pub fn from_json(stored: &Value) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let texts = |value: &Value| value.as_array().into_iter().flatten().map(text).collect();
        let state = |state: &Value| State {
            id: text(&state["id"]),
            name: text(&state["name"]),
            module: text(&state["module"]),
            function: text(&state["function"]),
            sls: text(&state["sls"]),
            environment: text(&state["environment"]),
            included_from: texts(&state["included_from"]),
            arguments: state["arguments"]
                .as_object()
                .into_iter()
                .flatten()
                .map(|(name, value)| (name.clone(), from_json(value)))
                .collect(),
        };
        Self {
            states: stored["states"]
                .as_array()
                .into_iter()
                .flatten()
                .map(state)
                .collect(),
            files: texts(&stored["files"]),
        }
    }

    /// As `state.show_highstate` prints it.
    pub fn to_data(&self) -> Data {
        let mut ids: IndexMap<&str, IndexMap<&str, Data>> = IndexMap::new();
        for state in &self.states {
            let name = (state.name != state.id).then(|| dict([("name", &state.name)]));
            let (order, others): (Vec<_>, Vec<_>) = state
                .arguments
                .iter()
                .partition(|(name, _)| *name == "order");
            let arguments = (name.into_iter())
                .chain(others.into_iter().map(|pair| dict([pair])))
                .chain([(&state.function).into()])
                .chain(order.into_iter().map(|pair| dict([pair])));
            let body = ids.entry(&state.id).or_default();
            body.insert(&state.module, list(arguments));
            body.insert("__sls__", (&state.sls).into());
            body.insert("__env__", (&state.environment).into());
            if !state.included_from.is_empty() {
                body.insert("__sls_included_from__", list(&state.included_from));
            }
        }
        dict(ids.into_iter().map(|(id, body)| (id, dict(body))))
    }

    /// Requisites are added to those of the state. Other arguments replace its own.
    fn extend(&mut self, extension: State) -> Result<(), String> {
        let State { id, module, .. } = &extension;
        let find = |test: &dyn Fn(&State) -> bool| self.states.iter().position(test);
        let found = find(&|state| state.module == *module && state.id == *id)
            .or_else(|| find(&|state| state.module == *module && state.name == *id));
        let Some(found) = found else {
            let sibling = find(&|state| state.id == *id).ok_or_else(|| {
                format!(
                    "Cannot extend ID '{id}' in '{}:{}'. It is not part of the high state. Is \
                     an include missing, or the ID mistyped?",
                    extension.environment, extension.sls
                )
            })?;
            let State {
                sls,
                environment,
                included_from,
                arguments,
                ..
            } = self.states[sibling].clone();
            let mut added = State {
                sls,
                environment,
                included_from,
                ..extension
            };
            if let Some(order) = arguments.get("order") {
                added
                    .arguments
                    .entry("order".into())
                    .or_insert(order.clone());
            }
            self.states.push(added);
            return Ok(());
        };
        let state = &mut self.states[found];
        if !extension.function.is_empty() {
            state.function = extension.function;
        }
        if extension.name != extension.id {
            state.name = extension.name;
            state.arguments.shift_remove("names");
        }
        for (name, value) in extension.arguments {
            match is_list_of_references(&name) {
                true => add(state, &name, items(&value).unwrap_or_default()),
                false => _ = state.arguments.insert(name, value),
            }
        }
        Ok(())
    }

    /// Applies what the state at `place` says of others. `before` is all states without any of that,
    /// so that what is borrowed is not lent on.
    fn spread(
        &mut self,
        place: usize,
        state: &State,
        before: &[State],
        index: &Index,
    ) -> Result<(), String> {
        let per_name = state.argument("names").and_then(items).unwrap_or_default();
        let per_name = per_name
            .iter()
            .map(split_name)
            .flat_map(|(name, arguments)| {
                let arguments = arguments.into_iter();
                arguments.map(move |(argument, value)| (name.clone(), argument.to_string(), value))
            });
        let shared = state.arguments.iter();
        let shared =
            shared.map(|(argument, value)| (state.id.clone(), argument.clone(), value.clone()));
        for (own_name, argument, value) in shared.chain(per_name) {
            let kind = argument.strip_suffix("_in");
            if !is_list_of_references(&argument) || (kind.is_none() && argument != "use") {
                continue;
            }
            let fault = |cause| format!("`{argument}` in {} {cause}", describe(state));
            for reference in Reference::all(&value).map_err(fault)? {
                let mut found = index.find(&reference);
                // Unlike with `require`, a file does not stand for those that it includes.
                found.retain(|other| {
                    reference.scope != "sls" || before[*other].sls == reference.target
                });
                // Salt passes over a bare ID or a file that is not there, and over any `use`.
                let may_lack =
                    matches!(&*reference.scope, "id" | "sls") || argument.starts_with("use");
                if found.is_empty() && !may_lack {
                    let Reference { scope, target } = reference;
                    return Err(fault(format!(
                        "names ({scope}: {target}), which does not exist"
                    )));
                }
                for other in found.into_iter().filter(|other| *other != place) {
                    match kind {
                        None => borrow(&mut self.states[place], &before[other]),
                        Some("use") => borrow(&mut self.states[other], state),
                        Some(kind) => {
                            let reference = dict([(&state.module, &own_name)]);
                            add(&mut self.states[other], kind, vec![reference]);
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

pub(crate) fn describe(state: &State) -> String {
    format!("state '{}' in SLS '{}'", state.id, state.sls)
}

fn is_list_of_references(argument: &str) -> bool {
    let kind = argument.strip_suffix("_in").unwrap_or(argument);
    kind == "use" || Kind::named(kind).is_some()
}

fn add(state: &mut State, requisite: &str, references: Vec<Data>) {
    let mut all = state
        .argument(requisite)
        .and_then(items)
        .unwrap_or_default();
    all.extend(references);
    state.arguments.insert(requisite.to_owned(), list(all));
}

fn borrow(state: &mut State, model: &State) {
    for (name, value) in &model.arguments {
        if !is_list_of_references(name) && name != "names" {
            state.arguments.entry(name.clone()).or_insert(value.clone());
        }
    }
}

fn excludes(exclusion: &Data, state: &State) -> bool {
    let field = |name| Dict::of(exclusion)?.get(name).as_ref().map(python::str);
    let sls = exclusion
        .as_str()
        .map(str::to_owned)
        .or_else(|| field("sls"));
    sls.is_some_and(|glob| Wildcard::new(&glob).matches(&state.sls))
        || field("id").is_some_and(|id| id == state.id)
}

fn lacks_function(state: &State) -> Option<String> {
    let fault = || format!("No function declared in {}", describe(state));
    state.function.is_empty().then(fault)
}

fn read_all(ids: impl IntoIterator<Item = (Data, Data)>, faults: &mut Faults) -> Vec<State> {
    let mut states = Vec::new();
    for (id, body) in ids {
        let field = |name| body.get_attr(name).unwrap_or_default();
        let includers = items(&field("__sls_included_from__")).unwrap_or_default();
        let modules = Dict::of(&body).map(Dict::entries).unwrap_or_default();
        for (module, arguments) in modules.iter().filter(|(module, _)| !is_private(module)) {
            let mut state = State {
                id: python::str(&id),
                name: python::str(&id),
                module: python::str(module),
                function: String::new(),
                sls: python::str(&field("__sls__")),
                environment: python::str(&field("__env__")),
                included_from: includers.iter().map(python::str).collect(),
                arguments: IndexMap::new(),
            };
            let read = match id.as_str() {
                Some(_) => read(&mut state, arguments),
                None => Err("has an ID that is not text; put it in quotes".to_owned()),
            };
            match read {
                Ok(()) => states.push(state),
                Err(cause) => faults.push(format!("The {} {cause}", describe(&state))),
            }
        }
    }
    states
}

fn read(state: &mut State, arguments: &Data) -> Result<(), String> {
    let module = &state.module;
    if arguments.is_none() {
        return Err(format!(
            "has a colon after '{module}' but no arguments; leave the colon out"
        ));
    }
    for item in items(arguments).ok_or("is not formed as a list")? {
        match (item.as_str(), Dict::of(&item)) {
            (Some(word), _) if word.trim().contains(' ') => {
                return Err(
                    "has an item with a space that is no argument; is a colon missing?".into(),
                );
            }
            (Some(word), _) if !state.function.is_empty() => {
                return Err(format!(
                    "has too many functions: {} and {word}",
                    state.function
                ));
            }
            (Some(word), _) => state.function = word.to_owned(),
            (_, Some(pairs)) => {
                for (name, value) in pairs.entries() {
                    take(state, python::str(&name), value)?;
                }
            }
            (None, None) => {}
        }
    }
    Ok(())
}

fn take(state: &mut State, name: String, value: Data) -> Result<(), String> {
    if is_list_of_references(&name) {
        // An `_in` may hold a mapping, or nothing, where the others need a list.
        let value = match Dict::of(&value).map(Dict::entries) {
            Some(pairs) if name.ends_with("_in") => {
                list(pairs.into_iter().map(|pair| dict([pair])))
            }
            _ if name.ends_with("_in") && value.is_none() => return Ok(()),
            _ => value,
        };
        Reference::all(&value).map_err(|cause| format!("has a `{name}` that {cause}"))?;
        state.arguments.insert(name, value);
    } else if name == "names" && items(&value).is_none() {
        return Err("has a `names` that needs to be formed as a list".into());
    } else if name != "name" {
        state.arguments.insert(name, value);
    } else if let Some(text) = value.as_str() {
        state.name = text.to_owned();
    }
    Ok(())
}
