//! The mine: what minions share with each other.

use std::collections::BTreeMap;

use brine_protocol::files::{self, Ask, by_id};
use brine_protocol::notes::{MineEntry, MineQuery, Post};
use brine_protocol::{Map, Target, TargetKind, Value, codec};
use brine_render::{Arguments, Data, Dict, dict, items, python, to_json};

use super::entries;
use crate::dispatch;
use crate::function::{Module, functions};
use crate::job::Job;
use crate::reply::{Answer, Reply, invalid};
use crate::scope::{Scoped, misfit};

pub(crate) const MODULE: Module = Module {
    name: "mine",
    doc: "[What minions share with each other](mine.md). With `file_client: local` or `--local`, a minion is\n\
          alone in its mine, as in Salt.",
    functions: &[],
    added: &[FUNCTIONS],
};

functions!(
    /// Returns what each minion that matches has put into the mine under `fun`, by its id. For a list of names, or
    /// several with commas between them, it returns that under each name.
    fn get(
        job: Job,
        tgt: Value,
        fun: Value,
        #[default("glob")] tgt_type: String,
        exclude_minion: bool,
        #[keyword] expr_form: Option<String>,
    ) -> Answer<Reply> {
        let (job, kind) = (job.scoped()?, expr_form.unwrap_or(tgt_type));
        let names = match &fun {
            Value::Array(names) => Vec::from_iter(
                names
                    .iter()
                    .map(|name| crate::text::plain(name).into_owned()),
            ),
            one => crate::text::plain(one)
                .split(',')
                .map(str::to_owned)
                .collect(),
        };
        let mut all = Map::new();
        for name in &names {
            let found = find(&job, &kind, &tgt, name, exclude_minion)?;
            if names.len() == 1 && !fun.is_array() {
                return Ok(Reply::data(found));
            } else if !found.is_empty() {
                all.insert(name.clone(), found.into());
            }
        }
        Ok(Reply::data(all))
    }

    /// Calls each of `mine_functions`, and puts the results into the mine. Those are the minion's option
    /// and its pillar of that name, unless they are given. With `clear`, all other entries go.
    fn update(job: Job, clear: bool, mine_functions: Option<Data>) -> Answer<bool> {
        let job = job.scoped()?;
        let all = match mine_functions {
            Some(given) => Declaration::all(&given)?,
            None => declared(&job)?,
        };
        // As in Salt, a function that fails leaves its last result in the mine.
        let called = all
            .into_iter()
            .filter_map(|(name, one)| Some((name, Some(one.entry(one.call_or_warn(&job)?)))));
        match BTreeMap::from_iter(called) {
            none if none.is_empty() && !clear => Ok(true),
            entries => post(&job, clear, entries),
        }
    }

    /// Calls the function `name`, or else `mine_function`, and puts the result into the mine under `name`. Further
    /// arguments are the function's, except for `allow_tgt` and `allow_tgt_type`.
    fn send(
        job: Job,
        name: String,
        #[rest] args: Vec<Data>,
        #[keywords] keywords: Data,
    ) -> Answer<bool> {
        let job = job.scoped()?;
        let mut declaration = Declaration::read(&name, &keywords)?;
        declaration.positional = args;
        let entry = declaration.entry(declaration.call(&job)?);
        post(&job, false, [(name, Some(entry))].into())
    }

    /// Takes one of this minion's entries out of the mine.
    fn delete(job: Job, fun: String) -> Answer<bool> {
        post(&job.scoped()?, false, [(fun, None)].into())
    }

    /// Takes all of this minion's entries out of the mine.
    fn flush(job: Job) -> Answer<bool> {
        post(&job.scoped()?, true, BTreeMap::new())
    }

    /// Returns the names in `mine_functions`, each with its function.
    fn valid(job: Job) -> Answer<Reply> {
        let all = declared(&job.scoped()?)?.into_iter();
        Ok(Reply::data(Value::from_iter(
            all.map(|(name, one)| (name, one.function)),
        )))
    }
);

fn find(
    job: &Scoped,
    kind: &str,
    tgt: &Value,
    fun: &str,
    exclude_minion: bool,
) -> Answer<Map<String, Value>> {
    let id = &job.context.config.id;
    let mut found = match job.line()? {
        Some(line) => {
            let query = MineQuery {
                reader: id.clone().into(),
                target: target(kind, tgt)?,
                function: fun.to_owned(),
            };
            let files::Answer::Mine(values) = line.ask(&Ask::Mine(query))? else {
                return Err(misfit());
            };
            by_id(
                values
                    .into_iter()
                    .filter(|(path, _)| !exclude_minion || path != id.as_str())
                    .collect(),
            )
        }
        None if job.is_on_master() => {
            return Err("a template of pillar cannot read the mine".into());
        }
        None if exclude_minion || !job.is_meant(None, kind, &expression(tgt), ":")? => Map::new(),
        None => {
            let own = declared(job)?
                .remove(fun)
                .and_then(|one| one.call_or_warn(job));
            Map::from_iter(own.map(|value| (id.as_str().to_owned(), value)))
        }
    };
    found.sort_keys();
    Ok(found)
}

/// For the masters. One by pillar would let a minion guess at the pillar of others.
fn target(kind: &str, tgt: &Value) -> Answer<Target> {
    use TargetKind::*;
    let kinds = [
        Glob, List, Pcre, Grain, GrainPcre, Ipcidr, Nodegroup, Compound,
    ];
    let kind = kinds.into_iter().find(|known| known.name() == kind);
    let kind = kind.ok_or_else(|| invalid("the masters' mine takes a target of the type glob, list, pcre, grain, grain_pcre, ipcidr, nodegroup or compound"))?;
    Ok(Target::new(kind, expression(tgt)))
}

fn expression(tgt: &Value) -> String {
    let text = |value| crate::text::plain(value).into_owned();
    match tgt {
        Value::Array(ids) => ids.iter().map(|id| text(id) + ",").collect(),
        one => text(one),
    }
}

fn post(job: &Scoped, clears: bool, entries: BTreeMap<String, Option<MineEntry>>) -> Answer<bool> {
    if let Some(line) = job.line()? {
        line.ask(&Ask::Post(Post::Mine { clears, entries }))?;
    }
    Ok(true)
}

/// The pillar's win over the config's.
fn declared(job: &Scoped) -> Answer<BTreeMap<String, Declaration>> {
    let mut all = BTreeMap::new();
    for place in [job.options().clone(), job.pillar()?] {
        if let Some(functions) = Dict::of(&place).and_then(|place| place.get("mine_functions")) {
            all.extend(Declaration::all(&functions)?);
        }
    }
    Ok(all)
}

struct Declaration {
    function: String,
    positional: Vec<Data>,
    named: Vec<(String, Data)>,
    readers: Option<Target>,
}

impl Declaration {
    fn all(functions: &Data) -> Answer<BTreeMap<String, Self>> {
        let named = entries(Some(functions)).into_iter().map(|(name, given)| {
            let name = python::str(&name);
            Ok((name.clone(), Self::read(&name, &given)?))
        });
        named.collect()
    }

    /// `given` is a mapping of keywords, or a list of such mappings and of arguments.
    fn read(name: &str, given: &Data) -> Answer<Self> {
        let (keywords, positional): (Vec<_>, _) = items(given)
            .unwrap_or_else(|| Vec::from_iter(given.is_true().then(|| given.clone())))
            .into_iter()
            .partition(|item| Dict::of(item).is_some());
        let all = dict(keywords.iter().flat_map(|item| entries(Some(item))));
        let take = |name: &str| {
            Dict::of(&all)?
                .remove(name)
                .filter(|value| !value.is_none())
        };
        let function = take("mine_function").map_or(name.to_owned(), |named| python::str(&named));
        let kind = take("allow_tgt_type").map_or("glob".into(), |kind| python::str(&kind));
        let readers = take("allow_tgt")
            .map(|allowed| target(&kind, &to_json(&allowed)))
            .transpose()?;
        let named = entries(Some(&all))
            .into_iter()
            .map(|(name, value)| (python::str(&name), value));
        Ok(Self {
            function,
            positional,
            named: named.collect(),
            readers,
        })
    }

    fn call(&self, job: &Scoped) -> Answer<Value> {
        let arguments = Arguments {
            positional: self.positional.clone(),
            named: self.named.clone(),
        };
        Ok(to_json(
            &job.deeper(|job| dispatch::call_here(job, &self.function, arguments))?
                .value,
        ))
    }

    /// The cause is not logged, as it may quote an argument from the pillar.
    fn call_or_warn(&self, job: &Scoped) -> Option<Value> {
        let warn = |_: &_| {
            tracing::warn!(
                "the mine function {:?} has failed; `mine.send` shows why",
                self.function
            )
        };
        self.call(job).inspect_err(warn).ok()
    }

    fn entry(&self, value: Value) -> MineEntry {
        MineEntry {
            value: codec::encode(&value).into(),
            readers: self.readers.clone(),
        }
    }
}
