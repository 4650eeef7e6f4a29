//! `brine-cluster`: operates the masters.

mod backup;
mod drill;
mod import;
mod root;
mod status;
mod tree;
mod upgrade;
mod verify;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use brine_client::Error;
use brine_protocol::Value;
use brine_protocol::operator::{Operation, Request, Response};
use brine_rehearsal::membership;
use clap::{Parser, Subcommand};

use crate::console;
use crate::output::Style;
use crate::program::{self, Shared};

/// Operates the cluster of masters. A MASTER is named as `status` shows it
#[derive(Debug, Parser)]
#[command(name = "brine-cluster")]
struct Options {
    #[command(subcommand)]
    action: Action,
    /// Do not ask; only `drill`, `import-salt` and `upgrade` do
    #[arg(short, long, global = true)]
    yes: bool,
    #[command(flatten)]
    shared: Shared,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Show each master, the leader, and what needs attention
    Status,
    /// Draw the branches below this cluster, with their syndics, links and minions
    Tree {
        /// Answer without a quorum, from what this master knows
        #[arg(long)]
        allow_stale: bool,
    },
    /// Move minions, syndics and leadership away from a master, and keep them away
    Drain {
        /// [default: this one]
        master: Option<String>,
        /// How long to wait until they have moved; 0 does not wait
        #[arg(short, long, value_name = "SECONDS", default_value_t = 120)]
        timeout: u32,
    },
    /// Let a drained master take minions and lead again
    Undrain {
        /// [default: this one]
        master: Option<String>,
    },
    /// Have another master lead
    TransferLeader {
        /// [default: any that is fit]
        master: Option<String>,
    },
    /// Take a master out of the cluster for good
    Remove { master: String },
    /// Raise the cluster's level, once every master runs this release; there is no way back
    Upgrade,
    /// Write the root key and the ledger to a sealed file, with the current revision of files and pillar
    Backup {
        file: PathBuf,
        /// Seal it under this file's first line, or that of standard input for - [default: under cluster_secret]
        #[arg(long, value_name = "FILE")]
        passphrase_file: Option<PathBuf>,
        /// Also hold this many of the latest other revisions
        #[arg(long, value_name = "N", default_value_t = 0)]
        revisions: usize,
        /// Without a quorum, back up what this master knows
        #[arg(long)]
        allow_stale: bool,
    },
    /// Change the cluster's root key, in steps
    RotateRoot {
        #[command(subcommand)]
        step: root::Step,
    },
    /// End every token of the API that was given to a user of this name
    LogOut { user: String },
    /// Let minions log in, after `brine-master --restore --hold-logins`
    ReleaseLogins,
    /// Have every master replay its events, and compare the results
    Verify,
    /// Take over the minions' keys of Salt masters, with their states
    ImportSalt(import::Options),
    /// Rehearse: drain each master in turn, measure with test.ping, and put everything back
    Drill {
        /// How long each drain may take
        #[arg(short, long, value_name = "SECONDS", default_value_t = 120)]
        #[arg(value_parser = clap::value_parser!(u32).range(1..))]
        timeout: u32,
    },
}

pub fn main() -> ExitCode {
    program::command(run)
}

async fn run(
    Options {
        action,
        yes,
        shared,
    }: Options,
) -> anyhow::Result<ExitCode> {
    let master = &program::connect(&shared.config_dir.path)?;
    let style = shared.style;
    let operate = async |operation, name| membership::operate(master, operation, name).await;
    let (name, sentence) = match action {
        Action::Status => {
            let cluster = master.status().await?;
            return show(
                style,
                &status::document(&cluster),
                &status::layout(&cluster),
            );
        }
        Action::Tree { allow_stale } => {
            let Some(Response::Tree(tree)) = master.ask_one(&Request::Tree { allow_stale }).await?
            else {
                return Err(Error::Unexpected.into());
            };
            return show(style, &tree::document(&tree), &tree::layout(&tree));
        }
        Action::Backup {
            file,
            passphrase_file,
            revisions,
            allow_stale,
        } => {
            return backup::run(
                master,
                &file,
                passphrase_file.as_deref(),
                revisions,
                allow_stale,
                style,
            )
            .await;
        }
        Action::Drill { timeout } => {
            return drill::run(master, Duration::from_secs(timeout.into()), yes, style).await;
        }
        Action::ImportSalt(options) => return import::run(master, options, yes, style).await,
        Action::Upgrade => return upgrade::run(master, yes, style).await,
        Action::RotateRoot { step } => return root::run(master, step, style).await,
        Action::LogOut { user } => {
            master.ask_one(&Request::LogOutUser(user.clone())).await?;
            return show(
                style,
                &serde_json::json!({ "user": user }),
                &format!("Every token of {user:?} has ended.\n"),
            );
        }
        Action::ReleaseLogins => {
            master.ask_one(&Request::ReleaseLogins).await?;
            return show(style, &true.into(), "Minions can log in.\n");
        }
        Action::Verify => return verify::run(master, style).await,
        Action::Drain {
            master: name,
            timeout,
        } => {
            let name = operate(Operation::Drain, name).await?;
            membership::wait_until_drained(master, &name, Duration::from_secs(timeout.into()))
                .await?;
            (name, "is drained")
        }
        Action::Undrain { master: name } => {
            (operate(Operation::Undrain, name).await?, "is not drained")
        }
        Action::TransferLeader { master: name } => {
            (operate(Operation::TransferLeader, name).await?, "leads")
        }
        Action::Remove { master: name } => {
            (operate(Operation::Remove, Some(name)).await?, "is removed")
        }
    };
    show(
        style,
        &serde_json::json!({ "master": name }),
        &format!("{name} {sentence}.\n"),
    )
}

fn show(style: Style, document: &Value, layout: &str) -> anyhow::Result<ExitCode> {
    if style.is_chosen() {
        style.print(document)
    } else {
        console::print(layout)
    }
    .map(|()| ExitCode::SUCCESS)
}
