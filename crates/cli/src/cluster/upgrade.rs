//! Raises the cluster's level to the highest that this release has.

use std::process::ExitCode;

use brine_protocol::Level;
use brine_protocol::operator::{Request, Response};
use serde_json::json;

use crate::console::{self, Answer};
use crate::master::{Master, MasterError};
use crate::output::Style;

const UNKNOWN: &str = "The level may still rise; `brine-cluster status` shows whether it did.";

pub(super) async fn run(master: &Master, yes: bool, style: Style) -> anyhow::Result<ExitCode> {
    let before = super::fetch_status(master).await?.level;
    if before >= Level::HIGHEST {
        let sentence = format!("The cluster is at level {before} already.\n");
        return super::show(style, &json!({ "level": before }), &sentence);
    }
    if !yes {
        console::print(&format!(
            "This raises the cluster from level {before} to level {}. Afterwards, no master can go \
             back to a release with a lower level.\n",
            Level::HIGHEST
        ))?;
        if console::confirm(Answer::No)? == Answer::No {
            return Ok(ExitCode::SUCCESS);
        }
    }
    let level = raise(master).await?;
    let sentence = format!("The cluster is at level {level}.\n");
    super::show(style, &json!({ "level": level }), &sentence)
}

/// The master refuses unless every member can follow.
async fn raise(master: &Master) -> anyhow::Result<Level> {
    let mut responses = master.ask(&Request::Upgrade { to: Level::HIGHEST }).await?;
    match responses.next().await {
        Ok(Some(Response::Upgraded(level))) => Ok(level),
        Ok(_) => Err(MasterError::Unexpected.and(UNKNOWN)),
        Err(error @ (MasterError::Failed(_) | MasterError::Refused(_))) => Err(error.into()),
        Err(error) => Err(error.and(UNKNOWN)),
    }
}
