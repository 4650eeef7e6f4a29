//! Draining, removing, and moving leadership.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use brine_client::{Connection, Error};
use brine_protocol::operator::{Operation, Request, Response, Role};

const UNKNOWN: &str = "It may still take effect; `brine-cluster status` shows whether it did.";

const POLL: Duration = Duration::from_millis(200);

/// Returns the name of the master that it was done to.
pub async fn operate(
    master: &Connection,
    operation: Operation,
    name: Option<String>,
) -> anyhow::Result<String> {
    let request = Request::Operate {
        operation,
        master: name,
    };
    match master.ask_one(&request).await {
        Ok(Some(Response::Operated(name))) => Ok(name),
        Ok(_) => Err(Error::Unexpected.into()),
        Err(error) => Err(error.if_unanswered(UNKNOWN).into()),
    }
}

pub async fn wait_until_drained(
    master: &Connection,
    name: &str,
    limit: Duration,
) -> anyhow::Result<()> {
    let give_up = Instant::now() + limit;
    while !limit.is_zero() {
        let status = master.status().await?;
        let drained = status
            .masters
            .iter()
            .find(|master| master.address == name && master.is_drained);
        let drained =
            drained.with_context(|| format!("{name} was undrained or removed meanwhile"))?;
        let left = drained.report.as_ref().map_or(0, |report| {
            report.minions_connected + report.syndics_connected
        });
        if left == 0 && drained.role != Role::Leader && status.leader.is_some() {
            break;
        }
        ensure!(
            Instant::now() < give_up,
            "{name} stays marked as drained, but after {} s it {}",
            limit.as_secs(),
            if left > 0 {
                format!("still has {left} minions or syndics, which may reach no other master")
            } else {
                "has not handed leadership over".into()
            }
        );
        tokio::time::sleep(POLL).await;
    }
    Ok(())
}
