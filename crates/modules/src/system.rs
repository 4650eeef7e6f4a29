//! Restarts and stops the host.

use std::path::Path;

use brine_os::files::About;
use brine_protocol::Value;
use serde_json::json;
use tokio::process::Command;

use crate::arguments::Parameter;
use crate::function::wait;
use crate::function::{Module, functions};
use crate::job::Job;
use crate::process::{self, Plan};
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

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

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
    /// Returns `boot_id`, which changes with each boot, and `reboot_required`. That is true if
    /// `/run/reboot-required` exists, or if `needs-restarting -r` says so. A rollout goes by both.
    fn boot_status(job: Job) -> Answer<Value> {
        let id = std::fs::read_to_string(BOOT_ID).about("read", Path::new(BOOT_ID))?;
        let is_required = match job.context.which("needs-restarting") {
            _ if Path::new("/run/reboot-required").exists() => true,
            Some(program) => {
                let mut command = Command::new(program);
                command.arg("-r");
                wait(process::run(&job, command, Plan::default()))?.retcode == 1
            }
            None => false,
        };
        Ok(json!({"boot_id": id.trim(), "reboot_required": is_required}))
    }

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
