//! The part of a state run's return that a person reads, and by which two runs are alike. No I/O.

use brine_client::arguments::text;
use brine_protocol::Value;
use brine_yaml::Emitter;
use serde::Serialize;

#[derive(Serialize)]
pub(super) struct Run {
    total: usize,
    failed: usize,
    changed: usize,
    /// Those that have failed, and then those with changes. An orchestration has all its steps.
    pub(super) states: Vec<State>,
}

#[derive(Serialize)]
pub(super) struct State {
    id: String,
    function: String,
    name: String,
    /// `None` for a change that a dry run would make.
    result: Option<bool>,
    pub(super) comment: String,
    pub(super) diff: String,
    pub(super) changes: String,
    /// The job of an orchestration's step.
    jid: Option<String>,
}

pub(super) fn as_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        other => Emitter::for_people(Some(2)).display(other).to_string(),
    }
}

/// `None` unless it is the return of a state run or of an orchestration.
pub(super) fn read(value: &Value) -> Option<Run> {
    let steps = value
        .get("outputter")
        .and(value["data"].as_object())
        .and_then(|by_master| by_master.values().next());
    let mut all = Vec::from_iter(steps.unwrap_or(value).as_object()?);
    if all.is_empty()
        || !all
            .iter()
            .all(|(tag, state)| tag.contains("_|-") && state.get("result").is_some())
    {
        return None;
    }
    let has_failed = |state: &Value| state["result"] == false;
    let has_changes = |state: &Value| {
        state["result"].is_null()
            || state["changes"]
                .as_object()
                .is_some_and(|changes| !changes.is_empty())
    };
    all.sort_by_key(|(_, state)| (!has_failed(state), state["__run_num__"].as_u64()));
    let describe = |(tag, state): &(&String, &Value)| {
        let parts = Vec::from_iter(tag.split("_|-"));
        let mut changes = state["changes"].as_object().cloned().unwrap_or_default();
        // It differs on every host.
        changes.shift_remove("pid");
        let diff = changes.shift_remove("diff");
        let jid = steps.and(state.get("__jid__")).map(text);
        if jid.is_some() && changes.contains_key("ret") {
            // The step's own job shows those returns, grouped.
            changes.clear();
        }
        State {
            id: parts[1].into(),
            function: format!("{}.{}", parts[0], parts[parts.len() - 1]),
            name: state.get("name").map(text).unwrap_or_default(),
            result: state["result"].as_bool(),
            comment: state.get("comment").map(as_text).unwrap_or_default(),
            diff: diff.as_ref().map(as_text).unwrap_or_default(),
            changes: if changes.is_empty() {
                String::new()
            } else {
                as_text(&changes.into())
            },
            jid,
        }
    };
    Some(Run {
        total: all.len(),
        failed: all.iter().filter(|(_, state)| has_failed(state)).count(),
        changed: all.iter().filter(|(_, state)| has_changes(state)).count(),
        states: all
            .iter()
            .filter(|(_, state)| steps.is_some() || has_failed(state) || has_changes(state))
            .map(describe)
            .collect(),
    })
}
