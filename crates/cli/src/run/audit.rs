//! `audit.export`: the audit log as lines of JSON, for a log shipper.

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use brine_client::arguments::{bind, flag, text};
use brine_client::runner::audit::{entries, read_place};
use brine_client::{Connection, Error};
use brine_protocol::Call;
use brine_protocol::audit::AuditRequest;

const PAUSE: Duration = Duration::from_secs(2);

pub(super) async fn export(master: &Connection, call: &Call) -> anyhow::Result<ExitCode> {
    let [after, follow, branch] = bind(call, ["after", "follow", "branch"]).map_err(Error::from)?;
    let (mut after, follows) = (
        read_place(after)?,
        flag("follow", follow).map_err(Error::Invalid)?,
    );
    let branch = branch
        .map(|branch| format!("{}/", text(branch).trim_matches('/')).parse())
        .transpose()?;
    let (master, mut seals) = (
        branch.map_or_else(|| master.clone(), |branch| master.in_branch(branch)),
        true,
    );
    loop {
        let (page, _) = entries(
            &master,
            AuditRequest::Read {
                after,
                seals: std::mem::take(&mut seals),
            },
        )
        .await?;
        match page.last() {
            Some(last) => after = read_place(last.get("id"))?,
            None if follows => tokio::time::sleep(PAUSE).await,
            None => return Ok(ExitCode::SUCCESS),
        }
        // A shipper that has gone must end this command, so the pipe's error is not ignored.
        std::io::stdout().lock().write_all(
            String::from_iter(page.iter().map(|entry| format!("{entry}\n"))).as_bytes(),
        )?;
    }
}
