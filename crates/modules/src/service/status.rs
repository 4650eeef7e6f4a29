//! What systemd knows of several units, in one question.

use super::{Unit, is_active, systemctl};
use crate::job::Job;
use crate::reply::Answer;

#[derive(Clone)]
pub(crate) struct Status {
    pub(crate) exists: bool,
    pub(crate) is_active: bool,
    /// `enabled`, `static`, `masked` and so on.
    pub(crate) file_state: String,
    pub(crate) main_pid: u32,
}

impl Status {
    /// One for each unit, in their order.
    pub(crate) async fn of_all(job: &Job, units: &[Unit]) -> Answer<Vec<Self>> {
        let tool = systemctl(job, "show")?.args([
            "--property=LoadState,ActiveState,UnitFileState,MainPID",
            "--",
        ]);
        let shown = tool.args(units.iter().map(|unit| &unit.0)).output().await?;
        let status = |block: &str| {
            let property = |name: &str| {
                block
                    .lines()
                    .find_map(|line| line.strip_prefix(name)?.strip_prefix('='))
            };
            Some(Self {
                exists: property("LoadState")? != "not-found",
                is_active: is_active(property("ActiveState")?),
                file_state: property("UnitFileState").unwrap_or_default().to_owned(),
                main_pid: property("MainPID")
                    .and_then(|pid| pid.parse().ok())
                    .unwrap_or(0),
            })
        };
        let statuses: Option<Vec<_>> = shown.split("\n\n").map(status).collect();
        Ok(statuses
            .filter(|all| all.len() == units.len())
            .ok_or("systemd does not answer; is it running?")?)
    }

    pub(crate) fn is_masked(&self) -> bool {
        self.file_state.starts_with("masked")
    }
}
