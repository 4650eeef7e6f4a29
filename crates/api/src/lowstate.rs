//! Salt's "lowstate": one thing that a request asks for. No I/O.

use std::time::Duration;

use brine_client::arguments::flag;
use brine_client::arguments::read_list;
use brine_client::batch::Batch;
use brine_client::seconds;
use brine_client::target::read_target;
use brine_protocol::event::depth;
use brine_protocol::work::{MAX_METADATA_BYTES, MAX_METADATA_DEPTH};
use brine_protocol::{Call, Target, Value};

use serde_json::json;

use crate::body::Fields;

pub(crate) const CLIENTS: [&str; 7] = [
    "local",
    "local_async",
    "local_batch",
    "local_subset",
    "runner",
    "runner_async",
    "wheel",
];

/// As in Salt.
const USUAL_SUBSET: usize = 3;

/// These fields change how Salt works inside or what it prints, and not what runs where.
const IGNORED: [&str; 8] = [
    "expect_minions",
    "gather_job_timeout",
    "http_timeout",
    "print_event",
    "queue_timeout",
    "show_jid",
    "show_timeout",
    "verbose",
];

pub(crate) enum Lowstate {
    Local {
        job: Job,
        full_return: bool,
        /// So many of the targets that answer, chosen by chance.
        subset: Option<usize>,
    },
    LocalAsync(Job),
    LocalBatch(Job, Batch),
    Runner {
        call: Call,
        timeout: Option<Duration>,
        full_return: bool,
    },
    RunnerAsync(Call, Option<Value>),
    Wheel(Call),
}

pub(crate) struct Job {
    pub(crate) target: Target,
    pub(crate) call: Call,
    /// `None` for the master's.
    pub(crate) timeout: Option<Duration>,
    pub(crate) metadata: Option<Value>,
}

type Reading<T> = Result<T, String>;

impl Lowstate {
    /// Credentials must have been taken out, or a runner would get them as arguments.
    pub(crate) fn read(mut fields: Fields, enabled: &[&str]) -> Reading<Self> {
        fields.retain(|name, value| !value.is_null() && !IGNORED.contains(&name.as_str()));
        // Some clients always send it, and PHP writes an empty mapping as a list.
        fields.retain(|name, value| {
            name != "kwarg" || ![json!(""), json!([]), json!({})].contains(value)
        });
        let mut rest = Rest(fields);
        let client = rest
            .text("client")?
            .filter(|client| enabled.contains(&client.as_str()));
        let client = client.ok_or_else(|| format!("client is one of: {}", enabled.join(", ")))?;
        let full_return = rest.flag("full_return")?;
        // Release 0.1.0 took any, and ignored it.
        let metadata = rest.0.shift_remove("metadata").filter(|given| {
            given.is_object()
                && given.to_string().len() <= MAX_METADATA_BYTES / 2
                && depth(given) <= MAX_METADATA_DEPTH
        });
        let timeout = rest.seconds("timeout")?;
        let lowstate = match client.as_str() {
            "local" | "local_subset" => Self::Local {
                job: rest.job(timeout, metadata)?,
                full_return,
                subset: (client == "local_subset")
                    .then(|| rest.subset())
                    .transpose()?,
            },
            "runner_async" => Self::RunnerAsync(rest.call_on_master()?, metadata),
            "local_async" => Self::LocalAsync(rest.job(timeout, metadata)?),
            "local_batch" => Self::LocalBatch(rest.job(timeout, metadata)?, rest.batch()?),
            "runner" => Self::Runner {
                call: rest.call_on_master()?,
                timeout,
                full_return,
            },
            _ => Self::Wheel(rest.call_on_master()?),
        };
        // Refuse any other field. Ignoring `batch` or `subset` would run the job on too many minions.
        match rest.0.iter().find(|(_, value)| **value != "") {
            Some((name, _)) => Err(format!("the client {client} does not take {name:?}")),
            None => Ok(lowstate),
        }
    }
}

/// The fields that nothing has asked for yet.
struct Rest(Fields);

impl Rest {
    fn text(&mut self, name: &str) -> Reading<Option<String>> {
        match self.0.shift_remove(name) {
            None => Ok(None),
            Some(Value::String(text)) => Ok(Some(text)),
            Some(Value::Number(number)) => Ok(Some(number.to_string())),
            Some(_) => Err(format!("{name} is one string or number")),
        }
    }

    fn flag(&mut self, name: &str) -> Reading<bool> {
        flag(name, self.0.shift_remove(name).as_ref())
    }

    fn seconds(&mut self, name: &str) -> Reading<Option<Duration>> {
        let seconds = self.text(name)?.map(|text| seconds::timeout(&text));
        seconds
            .transpose()
            .map_err(|cause| format!("{name}: {cause}"))
    }

    fn job(&mut self, timeout: Option<Duration>, metadata: Option<Value>) -> Reading<Job> {
        let expression = self.0.shift_remove("tgt").ok_or("tgt is missing")?;
        let kind = self.text("tgt_type")?.or(self.text("expr_form")?);
        let mut target = read_target(kind.as_deref().unwrap_or("glob"), &expression)?;
        if let Some(delimiter) = self.text("delimiter")?.filter(|text| !text.is_empty()) {
            target.delimiter = delimiter;
        }
        let call = match self.0.get("fun") {
            Some(Value::Array(_)) => self.several()?,
            _ => self.call(false)?,
        };
        Ok(Job {
            target,
            call,
            timeout,
            metadata,
        })
    }

    fn subset(&mut self) -> Reading<usize> {
        let (named, legacy) = (self.text("subset")?, self.text("sub")?);
        let count = legacy
            .or(named)
            .map_or(Some(USUAL_SUBSET), |text| text.parse().ok());
        count
            .filter(|count| *count > 0)
            .ok_or("subset is a number of minions above 0".into())
    }

    fn batch(&mut self) -> Reading<Batch> {
        let size = self.text("batch")?.as_deref().unwrap_or("10%").parse();
        Ok(Batch {
            size: size.map_err(|cause| format!("batch: {cause}"))?,
            wait: self.seconds("batch_wait")?.unwrap_or_default(),
            failhard: self.flag("failhard")?,
        })
    }

    fn arguments(&mut self) -> Vec<Value> {
        match self.0.shift_remove("arg") {
            Some(Value::Array(list)) => list,
            one => one.into_iter().collect(),
        }
    }

    fn call(&mut self, is_typed: bool) -> Reading<Call> {
        let function = self.text("fun")?.ok_or("fun is missing")?;
        if function.contains(',') {
            return Err("fun is one name, or a list of names".into());
        }
        let mut call = read_list(&function, &self.arguments(), is_typed);
        // In a form it can only be text.
        let read = |given: Value| {
            given
                .as_str()
                .and_then(|text| brine_yaml::read_argument(text, brine_yaml::Typing::Salt))
                .unwrap_or(given)
        };
        match self.0.shift_remove("kwarg").map(read) {
            Some(Value::Array(none)) if none.is_empty() => {}
            Some(Value::Object(more)) => call.kwargs.extend(more),
            Some(_) => return Err("kwarg is an object".into()),
            None => {}
        }
        Ok(call)
    }

    fn several(&mut self) -> Reading<Call> {
        let functions = self.0.shift_remove("fun").unwrap_or_default();
        let lists = self.arguments();
        let functions = functions.as_array().map_or(&[][..], Vec::as_slice);
        let part = |(index, function): (usize, &Value)| {
            let list = lists
                .get(index)
                .map_or(Some(&[][..]), |list| Some(list.as_array()?))?;
            let function = function.as_str().filter(|name| !name.contains(','))?;
            Some(read_list(function, list, false))
        };
        let calls: Option<Vec<_>> = functions.iter().enumerate().map(part).collect();
        match calls
            .filter(|calls| [0, calls.len()].contains(&lists.len()))
            .as_deref()
        {
            None | Some([]) => Err("with a list of names in fun, arg has a list for each".into()),
            Some([one]) => Ok(one.clone()),
            Some(calls) => Ok(Call::several(calls)),
        }
    }

    /// Every other field is a keyword argument.
    fn call_on_master(&mut self) -> Reading<Call> {
        let mut call = self.call(true)?;
        call.kwargs.append(&mut self.0);
        Ok(call)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(more: Value) -> Reading<Lowstate> {
        let mut fields =
            json!({"client": "local", "tgt": "*", "fun": "f", "batch": null, "ret": ""});
        fields
            .as_object_mut()
            .unwrap()
            .extend(more.as_object().unwrap().clone());
        Lowstate::read(fields.as_object().unwrap().clone(), &CLIENTS[..4])
    }

    #[test]
    fn arguments_are_read_as_salts_minions_read_them() {
        let more =
            json!({"arg": ["1", "a=2", "[1]", {"__kwarg__": true, "c": "4"}], "kwarg": {"b": "3"}});
        let Ok(Lowstate::Local { job, .. }) = read(more) else {
            panic!()
        };
        assert_eq!(
            json!([job.call.args, job.call.kwargs]),
            json!([["1", "[1]"], {"a": 2, "b": "3", "c": "4"}])
        );
    }

    #[test]
    fn kwarg_may_be_text_or_empty() {
        for (given, expected) in [
            (json!(r#"{"a": 3}"#), json!({"a": 3})),
            (json!("a: b"), json!({"a": "b"})),
            (json!(""), json!({})),
            (json!([]), json!({})),
            (json!("[]"), json!({})),
        ] {
            let Ok(Lowstate::Local { job, .. }) = read(json!({"kwarg": given})) else {
                panic!("{given}")
            };
            assert_eq!(json!(job.call.kwargs), expected);
        }
    }

    #[test]
    fn what_would_change_a_job_is_never_passed_over() {
        for (more, cause) in [
            (json!({"batch": "1"}), "does not take \"batch\""),
            (json!({"ret": "mysql"}), "does not take \"ret\""),
            (json!({"client": "wheel"}), "client is one of"),
            (json!({"tgt": ["a", "b"]}), "tgt_type"),
            (json!({"tgt_type": "range"}), "tgt_type is one of"),
            (
                json!({"fun": ["a", "b"], "arg": [["x"]]}),
                "a list for each",
            ),
            (
                json!({"fun": ["a", "b"], "kwarg": {"x": 1}}),
                "does not take \"kwarg\"",
            ),
            (json!({"timeout": -1}), "timeout"),
            (json!({"subset": 1}), "does not take \"subset\""),
            (
                json!({"client": "local_subset", "sub": 0}),
                "subset is a number",
            ),
            (json!({"kwarg": "a=1"}), "kwarg is an object"),
            (json!({"client": "local_batch", "batch": "0"}), "batch"),
        ] {
            assert!(
                read(more).err().is_some_and(|error| error.contains(cause)),
                "{cause}"
            );
        }
    }
}
