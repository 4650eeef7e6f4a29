//! Runs commands.

mod capture;
mod invocation;
mod process;

use serde_json::json;

use self::invocation::Invocation;
use self::process::Stderr;
use crate::function::{Function, Reply};

pub(crate) const FUNCTIONS: &[Function] = &[
    Function {
        name: "cmd.run",
        doc: "cmd.run CMD [CWD] [STDIN] [env=MAPPING] [timeout=SECONDS] [shell=PATH]\n    \
              [python_shell=False] [ignore_retcode=True] [stdin_raw_newlines=True]\n\n\
              Runs a command, and returns its stdout and stderr as one text.",
        bind: |_, arguments| {
            let invocation = Invocation::bind(arguments)?;
            Ok(Box::pin(async move {
                let ended = process::run(&invocation, Stderr::Merged).await?;
                let retcode = ended.job_retcode;
                let value = ended.stdout.into();
                Ok(Reply { value, retcode })
            }))
        },
    },
    Function {
        name: "cmd.run_all",
        doc: "cmd.run_all CMD [the other arguments of cmd.run]\n\n\
              Runs a command, and returns its pid, retcode, stdout and stderr.",
        bind: |_, arguments| {
            let invocation = Invocation::bind(arguments)?;
            Ok(Box::pin(async move {
                let ended = process::run(&invocation, Stderr::Apart).await?;
                let value = json!({
                    "pid": ended.pid,
                    "retcode": ended.retcode,
                    "stdout": ended.stdout,
                    "stderr": ended.stderr,
                });
                let retcode = ended.job_retcode;
                Ok(Reply { value, retcode })
            }))
        },
    },
];
