//! Functions that only show that a minion answers.

use std::time::Duration;

use brine_protocol::{Map, Value};
use serde_json::json;

use crate::function::{Module, functions};
use crate::job::Job;
use crate::reply::{Answer, Reply};
use crate::text;

pub(crate) const MODULE: Module = Module {
    name: "test",
    doc: "Functions that show that a minion answers, and what it was sent.",
    functions: &[FUNCTIONS],
    added: &[providers::FUNCTIONS],
};

mod providers {
    use super::{Answer, Job, Value, functions};

    functions!(
        /// Returns the name of each module, under that name. In Salt the value says which file provides it.
        fn providers(job: Job) -> Answer<Value> {
            Ok(crate::sys::modules(&job)?
                .into_iter()
                .map(|name| (name.clone(), name))
                .collect())
        }
    );
}

const VERSION: &str = env!("CARGO_PKG_VERSION");

functions!(
    /// Returns `True`.
    #[read_only]
    async fn ping() -> Answer<bool> {
        Ok(true)
    }

    /// Returns `True`.
    #[read_only]
    async fn r#true() -> Answer<bool> {
        Ok(true)
    }

    /// Returns `False`. The job succeeds.
    #[read_only]
    async fn r#false() -> Answer<bool> {
        Ok(false)
    }

    /// Returns its argument, which may be of any type.
    #[read_only]
    async fn echo(text: Value) -> Answer<Value> {
        Ok(text)
    }

    /// Returns its arguments as `args` and `kwargs`, to show how they were typed.
    #[read_only]
    async fn arg(
        #[rest] args: Vec<Value>,
        #[keywords] kwargs: Map<String, Value>,
    ) -> Answer<Value> {
        Ok(json!({"args": args, "kwargs": kwargs}))
    }

    /// As `test.arg`, without keywords that start with two underscores.
    #[read_only]
    async fn arg_clean(
        #[rest] args: Vec<Value>,
        #[keywords] kwargs: Map<String, Value>,
    ) -> Answer<Value> {
        let kwargs = kwargs
            .into_iter()
            .filter(|(name, _)| !name.starts_with("__"));
        arg(args, kwargs.collect()).await
    }

    /// Returns its keyword arguments.
    #[read_only]
    async fn kwarg(#[keywords] kwargs: Map<String, Value>) -> Answer<Value> {
        Ok(kwargs.into())
    }

    /// Returns `True`, with `code` as the job's retcode.
    #[read_only]
    async fn retcode(#[default("42")] code: i32) -> Answer<Reply> {
        Ok(Reply::new(true, code))
    }

    /// Fails with `message`.
    #[read_only]
    async fn exception(#[default("Test Exception")] message: String) -> Answer<()> {
        Err(message.into())
    }

    /// Returns `True` after `length` seconds.
    async fn sleep(length: Duration) -> Answer<bool> {
        tokio::time::sleep(length).await;
        Ok(true)
    }

    /// Returns the version of Brine.
    #[read_only]
    async fn version() -> Answer<&'static str> {
        Ok(VERSION)
    }

    /// Returns the versions of Brine and of the system, as a mapping.
    #[read_only]
    fn versions_information(job: Job) -> Answer<Value> {
        let grains = job.context.grains.current();
        let grain = |name| grains.get(name).map(text::plain).unwrap_or_default();
        let dist = ["os", "osrelease", "oscodename"].map(grain).join(" ");
        Ok(json!({
            "Brine Version": {"Brine": VERSION},
            "System Versions": {
                "dist": dist.trim(),
                "machine": grain("cpuarch"),
                "release": grain("kernelrelease"),
                "system": grain("kernel"),
            },
        }))
    }

    /// Returns the versions of Brine and of the system, as text.
    #[read_only]
    fn versions_report(job: Job) -> Answer<String> {
        let mut report = String::new();
        for (title, versions) in versions_information(job)?.as_object().into_iter().flatten() {
            report += &format!("\n{title}:\n");
            for (name, version) in versions.as_object().into_iter().flatten() {
                report += &format!("{name:>12}: {}\n", text::plain(version));
            }
        }
        Ok(report.trim().to_owned())
    }
);
