//! Restarts and stops the host.

use brine_protocol::Value;

use crate::arguments::Parameter;
use crate::function::{Module, functions};
use crate::job::Job;
use crate::reply::Answer;
use crate::signature::Reading;
use crate::tool::Tool;

pub(crate) const MODULE: Module = Module {
    name: "system",
    doc: "Restarts and stops the host, through `shutdown`. `at_time` is a number of minutes, or a time of day\n\
          such as `23:30`. Without it, a systemd timer acts after five seconds, so that the return gets out\n\
          first. A host without `systemd-run` goes down at once, and the return may be lost.",
    functions: &[],
    added: &[FUNCTIONS],
};

/// Long enough for the return to reach the master.
const DELAY: &str = "--on-active=5s";

enum When {
    Now,
    /// As `shutdown` takes it.
    Later(String),
}

impl Parameter for When {
    const EXPECTED: &'static str = "a number of minutes, or a time of day such as 23:30";
    const READING: Reading = Reading::Text;

    fn from_value(value: Value) -> Option<Self> {
        let text = String::from_value(value)?;
        if let Some((hour, minute)) = text.split_once(':') {
            let (hour, minute): (u8, u8) = (hour.parse().ok()?, minute.parse().ok()?);
            return (hour < 24 && minute < 60)
                .then(|| Self::Later(format!("{hour:02}:{minute:02}")));
        }
        match (&*text, text.parse::<u32>()) {
            ("now", _) | (_, Ok(0)) => Some(Self::Now),
            (_, minutes) => Some(Self::Later(format!("+{}", minutes.ok()?))),
        }
    }

    fn absent() -> Option<Self> {
        Some(Self::Now)
    }
}

functions!(
    /// Restarts the host.
    async fn reboot(job: Job, at_time: When) -> Answer<String> {
        go_down(&job, &["-r"], at_time).await
    }

    /// Shuts the host down, and switches it off.
    async fn shutdown(job: Job, at_time: When) -> Answer<String> {
        go_down(&job, &["-h"], at_time).await
    }

    /// The same as `system.shutdown`.
    async fn poweroff(job: Job, at_time: When) -> Answer<String> {
        go_down(&job, &["-h", "-P"], at_time).await
    }

    /// Shuts the host down, and leaves its power on.
    async fn halt(job: Job, at_time: When) -> Answer<String> {
        go_down(&job, &["-h", "-H"], at_time).await
    }
);

async fn go_down(job: &Job, flags: &[&str], when: When) -> Answer<String> {
    // Looked for first, as nobody would hear of the timer's failure to find it.
    let shutdown = Tool::new(job, "shutdown")?;
    let tool = match (when, Tool::new(job, "systemd-run")) {
        (When::Later(time), _) => shutdown.args(flags).args([time]),
        (When::Now, Ok(timer)) => timer
            .args([
                "--quiet",
                DELAY,
                "--timer-property=AccuracySec=100ms",
                "--",
                "shutdown",
            ])
            .args(flags)
            .args(["now"]),
        (When::Now, Err(_)) => shutdown.args(flags).args(["now"]),
    };
    tool.output().await
}
