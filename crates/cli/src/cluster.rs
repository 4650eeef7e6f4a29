//! `brine-cluster`: operates the masters.

mod status;
mod tree;

use std::process::ExitCode;

use brine_protocol::operator::{Request, Response};
use clap::{Parser, Subcommand};

use crate::console;
use crate::master::{Master, MasterError};
use crate::program::{self, Shared};

/// Operates the cluster of masters
#[derive(Debug, Parser)]
#[command(name = "brine-cluster")]
struct Options {
    #[command(subcommand)]
    action: Action,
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
}

pub fn main() -> ExitCode {
    program::command(run)
}

async fn run(Options { action, shared }: Options) -> anyhow::Result<ExitCode> {
    let master = Master::locate(&shared.config_dir.path)?;
    match action {
        Action::Tree { allow_stale } => {
            let Some(Response::Tree(tree)) = master
                .ask(&Request::Tree { allow_stale })
                .await?
                .next()
                .await?
            else {
                return Err(MasterError::Unexpected.into());
            };
            console::print(&if shared.style.is_chosen() {
                shared.style.render(&tree::document(&tree))
            } else {
                tree::layout(&tree)
            })?;
        }
        Action::Status => {
            let response = master.ask(&Request::Status).await?.next().await?;
            let Some(Response::Status(cluster)) = response else {
                return Err(MasterError::Unexpected.into());
            };
            console::print(&if shared.style.is_chosen() {
                shared.style.render(&status::document(&cluster))
            } else {
                status::layout(&cluster)
            })?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_stand_before_or_after_the_subcommand() {
        for line in ["x -c conf status --out json", "x --out json status -c conf"] {
            let shared = Options::parse_from(line.split(' ')).shared;
            assert_eq!(shared.config_dir.path.to_str(), Some("conf"));
            assert!(shared.style.is_chosen());
        }
    }
}
