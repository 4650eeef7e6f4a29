//! States of the minion's own grains.

use brine_protocol::Value;
use brine_render::{merge, to_json};
use serde_json::json;

use super::{Outcome, Step};
use crate::arguments::parameters;
use crate::function::{Module, functions};
use crate::reply::Answer;

pub(super) const MODULE: Module = Module {
    name: "grains",
    doc: "The minion's own grains, through the [`grains` functions](functions.md#grains). Templates that are\n\
          rendered later in the run see a change. The SLS files of the run were rendered before it.",
    functions: &[],
    added: &[FUNCTIONS],
};

parameters!(
    struct Grain {
        name: String,
        #[keyword]
        #[default(":")]
        delimiter: String,
    }
);

functions!(
    /// Fails unless there is such a grain.
    fn exists(step: Step, grain: Grain) -> Answer<Outcome> {
        Ok(match grain.get(&step) {
            Some(_) => Outcome::done("Grain exists"),
            None => Outcome::failed("Grain does not exist"),
        })
    }

    /// Sets a grain. It takes `force` to replace a list or a mapping, or to put one in place of a value.
    fn present(step: Step, grain: Grain, value: Value, #[keyword] force: bool) -> Answer<Outcome> {
        let (name, old) = (&grain.name, grain.get(&step));
        if old.as_ref() == Some(&value) {
            return Ok(Outcome::done("Grain is already set"));
        } else if step.is_test() {
            let outcome = Outcome::pending(format!("Grain {name} is set to be changed"));
            return Ok(match old {
                Some(_) => outcome.with("changed", json!({name: value})),
                None => outcome.with("new", name.as_str()),
            });
        }
        let outcome = grain.set(&step, value, force, false)?;
        Ok(if outcome.has_failed() {
            outcome
        } else {
            Outcome {
                comment: format!("Set grain {name}"),
                ..outcome
            }
        })
    }

    /// Sets a grain to `None`, or with `destructive` removes it. A list or a mapping takes `force`.
    fn absent(
        step: Step,
        grain: Grain,
        destructive: bool,
        #[keyword] force: bool,
    ) -> Answer<Outcome> {
        let name = &grain.name;
        let outcome = match grain.get(&step) {
            None => return Ok(Outcome::done(format!("Grain {name} does not exist"))),
            Some(Value::Null) if !destructive => return Ok(Outcome::done("Grain is already set")),
            Some(_) if step.is_test() => {
                Outcome::pending(format!("Grain {name} is set to be deleted"))
            }
            Some(_) => match grain.set(&step, Value::Null, force, destructive)? {
                refused if refused.has_failed() => return Ok(refused),
                _ => Outcome::done(format!("Grain {name} was deleted")),
            },
        };
        Ok(match destructive {
            true => outcome.with("deleted", name.as_str()),
            false => outcome.with("grain", name.as_str()).with("value", ()),
        })
    }

    /// Adds a value, or each of a list, to a grain that is a list or is not set.
    fn list_present(step: Step, grain: Grain, value: Vec<Value>) -> Answer<Outcome> {
        let (list, added) = extended(grain.list(&step, false)?, value);
        let changes = json!({&grain.name: list});
        Ok(grain
            .set_list(&step, list, added.is_empty())?
            .with_all((!added.is_empty()).then(|| ("new".into(), changes))))
    }

    /// As `grains.list_present`. `convert` first makes a list of a grain that is none.
    fn append(step: Step, grain: Grain, value: Vec<Value>, convert: bool) -> Answer<Outcome> {
        let (list, added) = extended(grain.list(&step, convert)?, value);
        let changes = match &added[..] {
            [] => None,
            [only] => Some(only.clone()),
            _ => Some(added.into()),
        };
        Ok(grain
            .set_list(&step, list, changes.is_none())?
            .with_all(changes.map(|added| ("added".into(), added))))
    }

    /// Removes a value, or each of a list, from a grain that is a list.
    fn list_absent(step: Step, grain: Grain, value: Vec<Value>) -> Answer<Outcome> {
        let (deleted, list): (Vec<_>, Vec<_>) = grain
            .list(&step, false)?
            .into_iter()
            .partition(|item| value.contains(item));
        Ok(grain
            .set_list(&step, list, deleted.is_empty())?
            .with_all((!deleted.is_empty()).then(|| ("deleted".into(), deleted.into()))))
    }
);

/// The list with what it lacked, and what that was.
fn extended(mut list: Vec<Value>, mut values: Vec<Value>) -> (Vec<Value>, Vec<Value>) {
    values.retain(|value| !list.contains(value));
    list.extend(values.clone());
    (list, values)
}

impl Grain {
    fn get(&self, step: &Step) -> Option<Value> {
        merge::traverse(&step.scoped.grains(), &self.name, &self.delimiter)
            .as_ref()
            .map(to_json)
    }

    fn set(&self, step: &Step, value: Value, force: bool, destructive: bool) -> Answer<Outcome> {
        let arguments = json!({"key": self.name, "val": value, "force": force, "destructive": destructive, "delimiter": self.delimiter});
        Ok(step.call("grains.set", arguments)?.try_into()?)
    }

    fn list(&self, step: &Step, converts: bool) -> Answer<Vec<Value>> {
        match self.get(step) {
            None | Some(Value::Null) => Ok(Vec::new()),
            Some(Value::Array(list)) => Ok(list),
            Some(other) if converts => Ok(vec![other]),
            Some(_) => Err(format!("Grain {} is not a valid list", self.name).into()),
        }
    }

    fn set_list(&self, step: &Step, list: Vec<Value>, is_unchanged: bool) -> Answer<Outcome> {
        let name = &self.name;
        if is_unchanged {
            return Ok(Outcome::done(format!("Grain {name} is already as asked")));
        }
        let work = || self.set(step, list.into(), true, false).map(drop);
        step.change(
            format!("Grain {name} is set to be changed"),
            format!("Grain {name} was changed"),
            work,
        )
    }
}
