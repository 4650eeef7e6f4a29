//! States that send an event, and the `fire_event` of any state.

use brine_protocol::event::check;
use brine_protocol::{Map, Value};
use brine_render::python;
use serde_json::json;

use super::{Outcome, Step};
use crate::event::post;
use crate::function::{Module, functions};
use crate::reply::Answer;

pub(super) const MODULE: Module = Module {
    name: "event",
    doc: "Sends [events](events.md) to the masters.",
    functions: &[],
    added: &[FUNCTIONS],
};

functions!(
    /// Sends an event with the tag `name`, in every run. The other arguments are those of `event.send`.
    fn send(
        step: Step,
        name: String,
        data: Option<Map<String, Value>>,
        with_env: Option<Value>,
        with_grains: Option<Value>,
        with_pillar: Option<Value>,
    ) -> Answer<Outcome> {
        let arguments = json!({"tag": name, "data": data, "with_env": with_env, "with_grains": with_grains, "with_pillar": with_pillar});
        let fire = || step.call("event.send", arguments).map(drop);
        Ok(step
            .change("Event would have been fired", "Event fired", fire)?
            .with("tag", name)
            .with("data", data))
    }

    /// As `event.send`, but only if a state that it watches has changed something.
    fn wait(
        step: Step,
        name: String,
        data: Option<Map<String, Value>>,
        with_env: Option<Value>,
        with_grains: Option<Value>,
        with_pillar: Option<Value>,
    ) -> Answer<Outcome> {
        match step.is_triggered() {
            true => send(step, name, data, with_env, with_grains, with_pillar),
            false => Ok(Outcome::done("")),
        }
    }
);

/// The state stands whether or not a master hears of it.
pub(crate) fn fire_result(step: &Step, outcome: &mut Outcome) {
    let state = &step.task.state;
    let Some(wish) = state
        .argument("fire_event")
        .filter(|wish| wish.is_true() && !step.is_test())
    else {
        return;
    };
    let ending = wish.as_str().map_or_else(
        || state.name.replace(char::is_control, " "),
        |_| python::str(wish),
    );
    let jid = step.jid.map_or("local".into(), |jid| jid.to_string());
    let tag = format!(
        "salt/state_result/{jid}/{}/{ending}",
        step.context.config.id
    );
    let mut result = Value::from(outcome.clone());
    (result["name"], result["__id__"], result["__sls__"]) =
        (json!(state.name), json!(state.id), json!(state.sls));
    let mut data = Map::from_iter([("ret".to_owned(), result)]);
    if check(&tag, &data).is_err() {
        data["ret"]["changes"] = json!({"cut": "the changes do not fit in an event"});
    }
    if let Err(failure) = post(step, tag, data) {
        outcome.warnings.push(format!("fire_event: {failure}"));
    }
}
