//! Processes that the lab starts or looks for.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use anyhow::Context;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

/// The processes that any thread of `parent` has started.
pub(crate) fn children(parent: u32) -> Vec<i32> {
    let threads = fs::read_dir(format!("/proc/{parent}/task")).into_iter();
    let lists = (threads.flatten().flatten())
        .flat_map(|thread| fs::read_to_string(thread.path().join("children")));
    let lists: String = lists.collect();
    lists.split_whitespace().flat_map(str::parse).collect()
}

/// A program in a process group of its own, which is killed when this is dropped.
pub(crate) struct Group(pub(crate) Child);

impl Group {
    pub(crate) fn start(command: &mut Command) -> anyhow::Result<Self> {
        let child = command.process_group(0).spawn();
        Ok(Self(child.with_context(|| {
            format!("cannot start {}", command.get_program().display())
        })?))
    }

    pub(crate) fn pid(&self) -> u32 {
        self.0.id()
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // Both fail only if it is gone already.
        let _ = killpg(Pid::from_raw(self.pid().cast_signed()), Signal::SIGKILL);
        drop(self.0.wait());
    }
}
