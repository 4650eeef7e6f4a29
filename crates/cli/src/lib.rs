//! The commands: arguments, prompts and outputters.
//!
//! Each public module is one program, and its `main` is all that the binary calls.

pub mod brine;
pub mod ca;
pub mod call;
pub mod cluster;
pub mod cp;
pub mod key;
pub mod run;
pub mod ssh;

mod arguments;
mod job;

mod output;
mod program;
mod salt_pki;

use brine_daemon::{console, passphrase};
