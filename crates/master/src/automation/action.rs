//! What a reactor file, a schedule's entry or an orchestration's step asks for. No I/O.

use std::str::FromStr;
use std::time::Duration;

use brine_client::arguments::{keyword, read_check, read_list, text};
use brine_client::job::ASYNC_TTL;
use brine_client::seconds;
use brine_client::target::read_target;
use brine_modules::KEYWORD;
use brine_protocol::work::Gates;
use brine_protocol::{Call, Map, Target, Value};
use serde_json::json;

const GATES: [&str; 10] = [
    "batch_wait",
    "canary",
    "check",
    "check_timeout",
    "max_failures",
    "group_by",
    "per_group",
    "groups",
    "reboot",
    "away_timeout",
];

pub(super) enum Action {
    Job(Box<JobAction>),
    /// The function starts with `runner.` or `wheel.`.
    OnMaster(Call),
}

pub(super) struct JobAction {
    pub(super) target: Target,
    pub(super) call: Call,
    pub(super) subset: Option<usize>,
    pub(super) ttl: Duration,
    pub(super) metadata: Option<Value>,
    /// With them it is a rollout.
    pub(super) gates: Option<Gates>,
}

/// The arguments that nothing has asked for yet.
pub(super) struct Fields(pub(super) Map<String, Value>);

impl Fields {
    pub(super) fn take(&mut self, name: &str) -> Option<Value> {
        self.0.shift_remove(name).filter(|value| !value.is_null())
    }

    pub(super) fn parse<T: FromStr<Err: std::fmt::Display>>(
        &mut self,
        name: &str,
    ) -> Result<Option<T>, String> {
        let parsed = self.take(name).map(|value| text(&value).parse());
        parsed
            .transpose()
            .map_err(|cause| format!("{name}: {cause}"))
    }

    fn count(&mut self, name: &str) -> Result<Option<usize>, String> {
        Ok(self.parse::<std::num::NonZeroUsize>(name)?.map(usize::from))
    }

    pub(super) fn flag(&mut self, name: &str) -> Result<Option<bool>, String> {
        let flag = self.take(name).map(|value| {
            value
                .as_bool()
                .ok_or_else(|| format!("{name} is True or False"))
        });
        flag.transpose()
    }

    pub(super) fn seconds(&mut self, name: &str) -> Result<Option<Duration>, String> {
        let span = self.take(name).map(|value| seconds::timeout(&text(&value)));
        span.transpose().map_err(|cause| format!("{name}: {cause}"))
    }

    /// A list, or text with commas.
    pub(super) fn names(&mut self, name: &str) -> Vec<String> {
        match self.take(name) {
            Some(Value::Array(names)) => names.iter().map(text).collect(),
            Some(one) => text(&one)
                .split(',')
                .map(|name| name.trim().to_owned())
                .collect(),
            None => Vec::new(),
        }
    }

    /// Takes `arg`, `kwarg` and `args`. Unless all its text `is_authored`, only a marked item of `arg` is a keyword.
    pub(super) fn call(&mut self, function: &str, is_authored: bool) -> Result<Call, String> {
        let mut call = Call::from_list(function, &[]);
        for argument in self.take("arg").map(listed).unwrap_or_default() {
            match argument
                .get(KEYWORD)
                .or(Some(&argument).filter(|one| is_authored && one.is_string()))
            {
                Some(Value::Object(pair)) => call.kwargs.extend(pair.clone()),
                Some(word) if word.as_str().and_then(keyword).is_some() => call
                    .kwargs
                    .extend(read_list(function, std::slice::from_ref(word), false).kwargs),
                other => call.args.push(other.unwrap_or(&argument).clone()),
            }
        }
        for name in ["kwarg", "args"] {
            call.kwargs.extend(
                merged(self.take(name))
                    .ok_or_else(|| format!("{name} holds `name: value` pairs"))?,
            );
        }
        Ok(call)
    }

    /// Takes the target, and all that says how the call goes to it.
    pub(super) fn job(&mut self, call: Call) -> Result<JobAction, String> {
        let kind = self
            .take("tgt_type")
            .or(self.take("expr_form"))
            .map_or("glob".into(), |kind| text(&kind));
        let ttl = self
            .take("ttl")
            .map(|ttl| seconds::ttl(&text(&ttl)))
            .transpose();
        Ok(JobAction {
            target: read_target(&kind, &self.take("tgt").ok_or("tgt is missing")?)?,
            call,
            subset: self.count("subset")?,
            ttl: ttl
                .map_err(|cause| format!("ttl: {cause}"))?
                .unwrap_or(ASYNC_TTL),
            metadata: self.take("metadata"),
            gates: self.gates()?,
        })
    }

    fn gates(&mut self) -> Result<Option<Gates>, String> {
        let fails_hard = self.flag("failhard")? == Some(true);
        let Some(size) = self.parse("batch")? else {
            return Ok(None);
        };
        let check = self
            .take("check")
            .map(|check| match listed(check).split_first() {
                Some((Value::String(line), [])) => read_check(line),
                Some((function, arguments)) => Ok(Call::from_list(&text(function), arguments)),
                None => Err("check is a function, or a list of one and its arguments"),
            });
        let gates = Gates {
            size,
            rest: self.seconds("batch_wait")?.unwrap_or_default(),
            canaries: self.count("canary")?.unwrap_or(0),
            check: check.transpose()?,
            check_timeout: self
                .seconds("check_timeout")?
                .unwrap_or(Gates::CHECK_TIMEOUT),
            max_failures: self.count("max_failures")?.or(fails_hard.then_some(1)),
            group_by: self.parse("group_by")?,
            per_group: self.count("per_group")?,
            groups: self.count("groups")?,
            reboot: self.parse("reboot")?,
            away_timeout: self.seconds("away_timeout")?.unwrap_or(Gates::AWAY_TIMEOUT),
        };
        match gates.group_by.is_some() == gates.per_group.or(gates.groups).is_some() {
            true => Ok(Some(gates)),
            false => Err("group_by goes with per_group, groups or both".into()),
        }
    }

    /// An argument that is ignored could run a job on too many minions.
    pub(super) fn finish(self) -> Result<(), String> {
        let is_off = |value: &Value| value.is_null() || *value == false || *value == "";
        match self.0.iter().find(|(_, value)| !is_off(value)) {
            Some((name, _)) if GATES.contains(&name.as_str()) => {
                Err(format!("{name} needs `batch`"))
            }
            Some((name, _)) => Err(format!("Brine does not take the argument {name:?} here")),
            None => Ok(()),
        }
    }
}

fn listed(value: Value) -> Vec<Value> {
    match value {
        Value::Array(items) => items,
        one => vec![one],
    }
}

/// A mapping, or a list of them.
fn merged(value: Option<Value>) -> Option<Map<String, Value>> {
    let mut all = Map::new();
    for item in value
        .into_iter()
        .flat_map(listed)
        .filter(|item| !item.is_null())
    {
        let Value::Object(pairs) = item else {
            return None;
        };
        all.extend(pairs);
    }
    Some(all)
}

impl Action {
    /// The actions of a rendered reactor file, by name.
    pub(super) fn all_of(data: Value) -> Result<Vec<(String, Self)>, String> {
        let Value::Object(entries) = data else {
            return Err("it does not render to a mapping".into());
        };
        let mut actions = Vec::new();
        for (name, body) in entries {
            let calls = match body {
                Value::Object(calls) => calls,
                Value::String(function) => Map::from_iter([(function, Value::Null)]),
                _ => return Err(format!("{name:?} names no function")),
            };
            for (function, arguments) in calls {
                let fields = merged(Some(arguments))
                    .ok_or_else(|| format!("{name:?}: its arguments are `- name: value` lines"))?;
                let action = Self::read(&function, Fields(fields))
                    .map_err(|cause| format!("{name:?}: {cause}"))?;
                actions.push((format!("{name} ({function})"), action));
            }
        }
        Ok(actions)
    }

    fn read(function: &str, mut fields: Fields) -> Result<Self, String> {
        match function.split_once('.') {
            Some(("local" | "cmd", function)) => {
                let call = fields.call(function, false)?;
                let job = fields.job(call)?;
                // Nobody waits for a reaction.
                fields.take("timeout");
                fields.finish().map(|()| Self::Job(job.into()))
            }
            Some(("runner" | "wheel", _)) => {
                let mut call = fields.call(function, false)?;
                call.kwargs.extend(fields.0);
                Ok(Self::OnMaster(call))
            }
            _ => Err(format!(
                "{function:?} starts with none of local, runner and wheel"
            )),
        }
    }

    /// As a dry run shows it.
    pub(super) fn describe(&self) -> Value {
        let shown =
            |call: &Call| json!({"fun": call.function, "arg": call.for_listing().to_list()});
        match self {
            Self::OnMaster(call) => shown(call),
            Self::Job(job) => {
                let mut shown = shown(&job.call);
                (shown["tgt"], shown["tgt_type"]) =
                    (json!(job.target.expression), json!(job.target.kind.name()));
                shown["rollout"] = job.gates.is_some().into();
                shown
            }
        }
    }
}

#[cfg(fuzzing)]
pub fn fuzz(data: Value) {
    for (_, action) in Action::all_of(data).unwrap_or_default() {
        action.describe();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(data: Value) -> Result<Value, String> {
        Action::all_of(json!({ "act": data })).map(|all| all[0].1.describe())
    }

    #[test]
    fn both_of_salts_ways_to_write_arguments_are_read() {
        let old =
            read(json!({"local.cmd.run": [{"tgt": "web*"}, {"arg": ["ls", {KEYWORD: "cwd=/"}]}]}));
        let new = read(
            json!({"cmd.cmd.run": [{"tgt": "web*"}, {"arg": ["ls"]}, {"args": [{"cwd": "/"}]}]}),
        );
        assert_eq!(
            old.as_ref().unwrap()["arg"],
            json!(["ls", {"cwd": "/", "__kwarg__": true}])
        );
        assert_eq!(old, new);
        let wheel = json!({"fun": "wheel.key.accept", "arg": [{"match": "a", "__kwarg__": true}]});
        assert_eq!(
            read(json!({"wheel.key.accept": [{"match": "a"}]})).unwrap(),
            wheel
        );
        assert_eq!(
            read(json!({"wheel.key.accept": [{"args": [{"match": "a"}]}]})).unwrap(),
            wheel
        );
    }

    #[test]
    fn text_that_the_author_did_not_write_is_no_keyword() {
        let action = read(json!({"local.cmd.run": [{"tgt": "a"}, {"arg": ["runas=root"]}]}));
        assert_eq!(action.unwrap()["arg"], json!(["runas=root"]));
    }

    #[test]
    fn what_would_be_ignored_is_refused() {
        for (arguments, cause) in [
            (json!([{"tgt": "*"}, {"canary": 1}]), "canary needs `batch`"),
            (
                json!([{"tgt": "*"}, {"batch": 1}, {"groups": 1}]),
                "group_by",
            ),
            (json!([{"tgt": "*"}, {"batch": 0}]), "batch: "),
            (json!([{"arg": []}]), "tgt is missing"),
        ] {
            let refusal = read(json!({ "local.test.ping": arguments })).unwrap_err();
            assert!(refusal.contains(cause), "{refusal}");
        }
    }
}
