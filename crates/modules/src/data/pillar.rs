//! Reads the minion's pillar.

use brine_protocol::Value;
use brine_render::merge::{self, Strategy};
use brine_render::{Data, Dict, List, dict, list};
use brine_states::pillar::mask;

use super::Key;
use crate::arguments::parameters;
use crate::function::{Module, functions};
use crate::job::Job;
use crate::reply::{Answer, Live};
use crate::scope::Choices;

pub(crate) const MODULE: Module = Module {
    name: "pillar",
    doc: "The minion's [pillar](states.md#pillar), which is rendered for each job. A value that\n\
          is not empty, false or zero is shown as stars, unless `unmask` is set or `pillar_mask_output` is\n\
          off. Templates and states always get the values.",
    functions: &[],
    added: &[FUNCTIONS],
};

parameters!(
    struct View {
        #[keyword]
        pillar: Option<Data>,
        #[keyword]
        pillarenv: Option<String>,
        #[keyword]
        saltenv: Option<String>,
        #[keyword]
        unmask: Option<bool>,
    }
);

impl View {
    /// Picks from the pillar. As in Salt, a template may change what it gets, for the rest of the run.
    fn show(self, job: &Job, pick: impl FnOnce(&Data) -> Answer<Data>) -> Answer<Live> {
        let Self {
            pillar: overlay,
            pillarenv,
            saltenv,
            unmask,
        } = self;
        let is_plain =
            unmask.unwrap_or(job.scope.is_some() || !job.context.config.states.masks_pillar);
        let scoped = match (&overlay, &pillarenv, &saltenv) {
            (None, None, None) => job.scoped()?,
            _ => job.in_new_scope(Choices {
                saltenv,
                pillarenv,
                overlay,
                ..Choices::default()
            })?,
        };
        let picked = pick(&scoped.pillar()?)?;
        Ok(Live(if is_plain { picked } else { mask(&picked) }))
    }
}

functions!(
    /// Returns the whole pillar, or as `pillar.item` does for some keys. `pillar` is laid over it.
    fn items(job: Job, #[rest] keys: Vec<String>, view: View) -> Answer<Live> {
        match keys.is_empty() {
            true => view.show(&job, |pillar| Ok(pillar.clone())),
            false => item(job, keys, "".into(), ":".into(), view),
        }
    }

    /// The same as `pillar.items`.
    fn data(job: Job, #[rest] keys: Vec<String>, view: View) -> Answer<Live> {
        items(job, keys, view)
    }

    /// Returns the whole pillar, or one of its top keys.
    fn raw(job: Job, key: Option<String>, view: View) -> Answer<Live> {
        view.show(&job, |pillar| match key {
            Some(key) => Ok(Dict::of(pillar)
                .and_then(|all| all.get(key))
                .unwrap_or_else(empty)),
            None => Ok(pillar.clone()),
        })
    }

    /// Returns a mapping of the keys that are named.
    fn item(
        job: Job,
        #[rest] keys: Vec<String>,
        #[default("")] default: Data,
        #[default(":")] delimiter: String,
        view: View,
    ) -> Answer<Live> {
        view.show(&job, |pillar| {
            let value =
                |key: &str| merge::traverse(pillar, key, &delimiter).unwrap_or(default.clone());
            Ok(dict(keys.iter().map(|key| (key, value(key)))))
        })
    }

    /// Returns the value of a key such as `app:port`, or else `default`, which is an empty text. With
    /// `merge`, a mapping or a list is merged into `default`.
    fn get(
        job: Job,
        key: Key,
        default: Fallback,
        merge: bool,
        merge_nested_lists: Option<bool>,
        #[default(":")] delimiter: String,
        view: View,
    ) -> Answer<Live> {
        let config = &job.context.config.states;
        view.show(&job, |pillar| {
            let joins_lists = merge_nested_lists.unwrap_or(config.pillar.merges_lists);
            Ok(match (key.look_up(pillar, &delimiter), default.0) {
                (Some(found), Some(default)) if merge => merged(&default, found, joins_lists)?,
                (Some(found), _) => found,
                (None, Some(default)) => default,
                (None, None) if config.raises_on_missing => {
                    return Err(format!("Pillar key not found: {}", key.text()).into());
                }
                (None, None) => "".into(),
            })
        })
    }

    /// The same as `pillar.get`, without its options.
    fn fetch(job: Job, key: Key, default: Fallback, view: View) -> Answer<Live> {
        get(job, key, default, false, None, ":".into(), view)
    }

    /// Returns the top keys.
    fn ls(job: Job) -> Answer<Live> {
        Ok(Live(names(&job.scoped()?.pillar()?)))
    }

    /// Returns the keys of the mapping at a key.
    fn keys(job: Job, key: Key, #[default(":")] delimiter: String) -> Answer<Live> {
        let found = key.look_up(&job.scoped()?.pillar()?, &delimiter);
        let found = found.filter(|found| Dict::of(found).is_some());
        Ok(Live(names(&found.ok_or_else(|| {
            format!("the pillar has no mapping at {}", key.text())
        })?)))
    }

    /// Returns the whole pillar, with the type of each value in its place.
    fn obfuscate(job: Job) -> Answer<Value> {
        Ok(types(&brine_render::to_json(&job.scoped()?.pillar()?)))
    }

    /// As `grains.filter_by`, for the pillar key `pillar`.
    fn filter_by(
        job: Job,
        lookup_dict: Data,
        pillar: Key,
        merge: Option<Data>,
        #[default("default")] default: Data,
        base: Option<Data>,
    ) -> Answer<Live> {
        let wanted = pillar.look_up(&job.scoped()?.pillar()?, ":");
        Ok(Live(merge::filter_by(
            &lookup_dict,
            wanted,
            &merge.into(),
            &default,
            &base.into(),
        )?))
    }
);

/// A default that may be `None` on purpose.
struct Fallback(Option<Data>);

impl crate::arguments::Parameter for Fallback {
    const EXPECTED: &'static str = "a value";

    fn from_value(value: Value) -> Option<Self> {
        Some(Self(Some(brine_render::from_json(&value))))
    }

    fn from_given(given: &crate::arguments::Given<'_>) -> Option<Self> {
        Some(Self(Some(given.to_data())))
    }

    fn absent() -> Option<Self> {
        Some(Self(None))
    }
}

fn empty() -> Data {
    dict::<Data, Data>([])
}

fn names(mapping: &Data) -> Data {
    list(
        super::entries(Some(mapping))
            .into_iter()
            .map(|(key, _)| key),
    )
}

/// What is found wins whole if it is not of the default's kind.
fn merged(default: &Data, found: Data, joins_lists: bool) -> Answer<Data> {
    Ok(match (List::of(default), List::of(&found)) {
        (Some(default), Some(found)) => merge::join(&default.items(), found.items()),
        _ if Dict::of(default).and(Dict::of(&found)).is_some() => {
            Strategy::Recurse.merge(default, &found, joins_lists)?
        }
        _ => found,
    })
}

fn types(value: &Value) -> Value {
    match value {
        Value::Object(mapping) => mapping
            .iter()
            .map(|(key, value)| (key, types(value)))
            .collect(),
        Value::Array(items) => items.iter().map(types).collect(),
        Value::String(_) => "<str>".into(),
        Value::Bool(_) => "<bool>".into(),
        Value::Null => "<NoneType>".into(),
        Value::Number(number) if number.is_f64() => "<float>".into(),
        Value::Number(_) => "<int>".into(),
    }
}
