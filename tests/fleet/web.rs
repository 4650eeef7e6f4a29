//! Other people's clients: curl, OpenSSL, and whatever else a test runs.

use std::process::Command;

use brine_lab::Ran;
use serde_json::Value;

use crate::Result;

/// Without the proxies and the settings of whoever runs the tests.
pub(crate) fn tool(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    command
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command
        .env("LANG", "C.UTF-8")
        .stdin(std::process::Stdio::null());
    command
}

pub(crate) fn output(command: &mut Command) -> Result<Ran> {
    let (ran, program) = (command.output(), command.get_program());
    let missing = |error| format!("cannot run {program:?}, which scripts/test installs: {error}");
    Ok(ran.map_err(missing)?.into())
}

#[derive(Debug)]
pub(crate) struct Reply {
    /// 0 without an answer.
    pub(crate) status: u16,
    pub(crate) body: String,
}

impl Reply {
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }
}

pub(crate) fn curl(command: &mut Command) -> Result<Reply> {
    let Ran { stdout, stderr, .. } =
        output(command.args(["-sSg", "--max-time", "80", "-w", "%{http_code}"]))?;
    let (body, status) = stdout.split_at(stdout.len().saturating_sub(3));
    Ok(Reply {
        status: status.parse()?,
        body: body.to_owned() + &stderr,
    })
}
