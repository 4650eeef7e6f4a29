//! What a template gets from the machine.

use std::io::{Read, Seek};

use brine_render::{Arguments, Data, Host};
use jiff::ZonedDateTime;
use tokio::process::Command;

use super::Scoped;
use super::render::said;
use crate::dispatch;
use crate::function::wait;
use crate::process::{self, Keep, Plan};
use crate::reply::Answer;

impl Host for Scoped {
    fn find(&self, function: &str) -> Result<(), String> {
        dispatch::find(self, function).map_err(|failure| said(&failure))
    }

    fn call(&self, function: &str, arguments: Arguments) -> Result<Data, String> {
        let called = dispatch::call_here(self, function, arguments);
        Ok(called.map_err(|failure| said(&failure))?.value)
    }

    fn decrypt(&self, message: &str) -> Result<Vec<u8>, String> {
        decrypt(self, message).map_err(|failure| said(&failure))
    }

    fn now(&self) -> Option<ZonedDateTime> {
        Some(ZonedDateTime::now())
    }

    fn random(&self) -> Option<u64> {
        Some(rand::random())
    }
}

/// The plain text comes through a pipe, so it never reaches a disk.
fn decrypt(job: &Scoped, message: &str) -> Answer<Vec<u8>> {
    let (mut reader, writer) = std::io::pipe()?;
    let mut log = tempfile::tempfile()?;
    let mut command = Command::new(job.context.which("gpg").ok_or("this host has no gpg")?);
    command.arg("--homedir").arg(&job.config().gpg_keydir);
    command.args(["--batch", "--no-tty", "--quiet", "--decrypt"]);
    command.stdout(writer).stderr(log.try_clone()?);
    let plan = Plan {
        keep: Keep::Neither,
        stdin: Some(message),
        ..Plan::default()
    };
    let (ended, plain) = std::thread::scope(|threads| {
        let reading = threads.spawn(move || {
            let mut plain = Vec::new();
            let limit = brine_render::MAX_TEXT_BYTES as u64;
            reader
                .by_ref()
                .take(limit)
                .read_to_end(&mut plain)
                .map(|_| plain)
        });
        (wait(process::run(job, command, plan)), reading.join())
    });
    if ended?.retcode != 0 {
        let mut cause = String::new();
        log.rewind()?;
        log.read_to_string(&mut cause)?;
        return Err(format!("gpg cannot decrypt a message: {}", cause.trim()).into());
    }
    Ok(plain.map_err(|_| "cannot read what gpg wrote")??)
}
