//! Raises the cluster's level to the highest that this release has.

use std::process::ExitCode;

use brine_client::{Connection, Error};
use brine_config::MasterConfig;
use brine_protocol::Level;
use brine_protocol::operator::{Request, Response};
use serde_json::json;

use crate::console::{self, Answer};
use crate::output::Style;

const UNKNOWN: &str = "The level may still rise; `brine-cluster status` shows whether it did.";

pub(super) async fn run(master: &Connection, yes: bool, style: Style) -> anyhow::Result<ExitCode> {
    let before = master.status().await?.level;
    if before >= Level::HIGHEST {
        let sentence = format!("The cluster is at level {before} already.\n");
        return super::show(style, &json!({ "level": before }), &sentence);
    }
    console::note(&automation_warning(master));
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
    let level = raise(master)
        .await
        .map_err(|error| error.if_unanswered(UNKNOWN))?;
    let sentence = format!("The cluster is at level {level}.\n");
    super::show(style, &json!({ "level": level }), &sentence)
}

/// Release 0.1.0 only warned of these options, so a config may hold them unnoticed.
fn automation_warning(master: &Connection) -> String {
    let own = MasterConfig::load_for_command(master.config_dir())
        .map(|config| config.automation)
        .unwrap_or_default();
    format!(
        "WARNING: `reactor` and `schedule` in the masters' configs start acting at level 2, and so do `schedule` and `beacons` \
 in the config and the pillar of upgraded minions. This master's config has {} reactor rules and {} scheduled entries.",
        own.reactor.len(),
        own.schedule.len()
    )
}

/// The master refuses unless every member can follow.
async fn raise(master: &Connection) -> Result<Level, Error> {
    match master
        .ask_one(&Request::Upgrade { to: Level::HIGHEST })
        .await?
    {
        Some(Response::Upgraded(level)) => Ok(level),
        _ => Err(Error::Unexpected),
    }
}
