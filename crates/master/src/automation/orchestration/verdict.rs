//! What the results of a step's job come to, in Salt's words. No I/O.

use brine_client::arguments::{bind, text};
use brine_client::job::MinionResult;
use brine_protocol::{Call, Jid, Map, Value};
use brine_states::Outcome;
use serde_json::json;

use crate::automation::action::Fields;

/// The field of a step's result that names its job. Until the result is made, it stands among the changes.
pub(super) const JID: &str = "__jid__";

/// Which failures a step bears.
pub(super) struct Tolerance {
    /// Whether a minion that is away, or a target that matches none, is a failure.
    expects_minions: bool,
    may_fail: Vec<String>,
    allowed: usize,
}

impl Tolerance {
    pub(super) fn read(fields: &mut Fields, expects_minions: bool) -> Result<Self, String> {
        Ok(Self {
            expects_minions: fields.flag("expect_minions")?.unwrap_or(expects_minions),
            may_fail: fields.names("fail_minions"),
            allowed: fields.parse("allow_fail")?.unwrap_or(0),
        })
    }

    /// Only a minion that never got the job can be left out. One that may have run it counts.
    fn counted(&self, mut results: Vec<MinionResult>) -> Vec<MinionResult> {
        results.retain(|result| self.expects_minions || result.retcode != Err("offline"));
        results.sort_by(|a, b| a.label.cmp(&b.label));
        results
    }

    /// The labels, if they are too many.
    fn exceeded_by(&self, failed: Vec<&MinionResult>) -> Option<String> {
        let labels = Vec::from_iter(
            failed
                .iter()
                .map(|result| &*result.label)
                .filter(|label| !self.may_fail.iter().any(|one| one == label)),
        );
        (labels.len() > self.allowed).then(|| labels.join(", "))
    }
}

fn labels(results: &[&MinionResult]) -> String {
    Vec::from_iter(results.iter().map(|result| &*result.label)).join(", ")
}

fn returns(results: &[&MinionResult]) -> Value {
    results
        .iter()
        .map(|result| (&result.label, result.value.clone()))
        .collect()
}

pub(super) fn of_states(
    results: Vec<MinionResult>,
    tolerance: &Tolerance,
    is_test: bool,
) -> Outcome {
    let results = tolerance.counted(results);
    if results.is_empty() && tolerance.expects_minions {
        return Outcome::failed("No minions returned");
    }
    let is_news = |result: &&MinionResult| {
        let mut states = result.value.as_object().into_iter().flat_map(Map::values);
        !result.succeeded()
            || states.any(|state| {
                state["changes"]
                    .as_object()
                    .is_some_and(|changes| !changes.is_empty())
            })
    };
    let (changed, same): (Vec<_>, Vec<_>) = results.iter().partition(is_news);
    let outcome = match tolerance.exceeded_by(
        results
            .iter()
            .filter(|result| !result.succeeded())
            .collect(),
    ) {
        Some(failed) => Outcome::failed(format!("Run failed on minions: {failed}")),
        None => {
            let sentence = |start, some: &[_]| match some {
                [] => String::new(),
                _ => format!(" {start} {}.", labels(some)),
            };
            let (ran, absent): (Vec<_>, Vec<_>) =
                changed.iter().partition(|result| result.retcode.is_ok());
            let comment = format!(
                "States ran successfully.{}{}{}",
                sentence("Updating", &ran),
                sentence("No return from", &absent),
                sentence("No changes made to", &same)
            );
            Outcome::new((!is_test || changed.is_empty()).then_some(true), comment)
        }
    };
    match changed.is_empty() {
        true => outcome,
        false => outcome
            .with("out", "highstate")
            .with("ret", returns(&changed)),
    }
}

pub(super) fn of_function(
    name: &str,
    results: Vec<MinionResult>,
    tolerance: &Tolerance,
) -> Outcome {
    let results = tolerance.counted(results);
    let all = Vec::from_iter(&results);
    let failed = results
        .iter()
        .filter(|result| !result.succeeded() || result.value == false);
    let (has_passed, start) = match tolerance.exceeded_by(failed.collect()) {
        _ if all.is_empty() => return Outcome::failed("No minions responded"),
        Some(failed) => (
            false,
            format!("Running function {name} failed on minions: {failed}"),
        ),
        None => (true, "Function ran successfully.".to_owned()),
    };
    Outcome::new(
        Some(has_passed),
        format!("{start} Function {name} ran on {}.", labels(&all)),
    )
    .with("ret", returns(&all))
}

/// A step also fails if a minion's job succeeded and its reboot or its health check did not.
pub(super) fn with_job(mut outcome: Outcome, jid: Option<Jid>, progress: Value) -> Outcome {
    let failed = progress["failed"].as_object().into_iter().flatten();
    for (minion, cause) in failed
        .map(|(minion, cause)| (minion, text(cause)))
        .filter(|(_, cause)| !cause.starts_with("the job "))
    {
        outcome.result = Some(false);
        outcome.comment += &format!("\n{minion}: {cause}");
    }
    // It must not pass for a change, which `onchanges` would see.
    let jid = jid.filter(|_| outcome.has_changes());
    outcome.with_all(jid.map(|jid| (JID.to_owned(), jid.to_string().into())))
}

/// The call and the other arguments of `salt.execute`.
pub(super) fn of_execute(call: &Call) -> Result<(Call, Fields), String> {
    const NAMES: [&str; 6] = ["tgt", "fun", "arg", "timeout", "tgt_type", "kwarg"];
    let (known, rest): (Map<_, _>, _) = call
        .kwargs
        .clone()
        .into_iter()
        .partition(|(name, _)| NAMES.contains(&name.as_str()));
    let call = Call {
        kwargs: known,
        ..call.clone()
    };
    let given = bind(&call, NAMES).map_err(|error| brine_client::Error::from(error).to_string())?;
    let mut fields = Fields(rest);
    fields.0.extend(
        NAMES
            .iter()
            .zip(given)
            .filter_map(|(name, value)| Some((name.to_string(), value?.clone()))),
    );
    let function = fields
        .parse::<String>("fun")?
        .ok_or("salt.execute needs a target and a function")?;
    Ok((fields.call(&function, false)?, fields))
}

/// The states of the `test` module that orchestrations use to gather requisites, or to stop.
pub(super) fn of_test(function: &str, fields: &mut Fields, is_test: bool) -> Option<Outcome> {
    let (passes, changes) = match function {
        "nop" | "succeed_without_changes" | "show_notification" => (true, false),
        "succeed_with_changes" => (true, true),
        "fail_without_changes" => (false, false),
        "fail_with_changes" => (false, true),
        "configurable_test_state" => (
            fields.take("result").is_none_or(|result| result != false),
            fields
                .take("changes")
                .is_none_or(|changes| changes != false),
        ),
        _ => return None,
    };
    let comment = fields
        .take("comment")
        .or(fields.take("text"))
        .map(|given| text(&given));
    let outcome = Outcome::new(
        (!is_test || !changes).then_some(passes),
        comment.unwrap_or(if passes { "Success!" } else { "Failure!" }.into()),
    );
    Some(outcome.with_all(changes.then(|| {
        (
            "testing".to_owned(),
            json!({"old": "Unchanged", "new": "Something pretended to change"}),
        )
    })))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn results() -> Vec<MinionResult> {
        let changed = json!({"x": {"result": true, "changes": {"a": 1}}});
        let all = [
            ("a", Ok(0), changed),
            ("b", Ok(0), json!({"x": {"changes": {}}})),
            ("c", Ok(2), json!({})),
            ("d", Err("offline"), json!("")),
        ];
        all.map(|(id, retcode, value)| MinionResult {
            minion: id.parse().unwrap(),
            label: id.into(),
            value,
            retcode,
        })
        .into()
    }

    #[test]
    fn a_state_step_bears_only_the_failures_that_it_is_told_to() {
        let verdict = |fields: Value, is_test| {
            let tolerance =
                Tolerance::read(&mut Fields(fields.as_object().unwrap().clone()), true).unwrap();
            let outcome = of_states(results(), &tolerance, is_test);
            (outcome.result, outcome.comment)
        };
        assert_eq!(
            verdict(json!({"allow_fail": 1}), false),
            (Some(false), "Run failed on minions: c, d".into())
        );
        let borne = || json!({"fail_minions": "c", "expect_minions": false});
        let comment = "States ran successfully. Updating a, c. No changes made to b.".to_owned();
        assert_eq!(verdict(borne(), false), (Some(true), comment.clone()));
        assert_eq!(verdict(borne(), true), (None, comment));
    }
}
