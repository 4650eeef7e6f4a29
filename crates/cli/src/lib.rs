//! The commands: arguments, prompts and outputters.
//!
//! Each public module but [`client`] is one program, and its `main` is all that the binary calls.

pub mod brine;
pub mod ca;
pub mod call;
pub mod client;
pub mod cluster;
pub mod cp;
pub mod daemon;
pub mod key;
pub mod run;
pub mod ssh;

mod arguments;
mod console;
mod job;
mod master;
mod moment;
mod output;
mod passphrase;
mod program;
mod salt_pki;
