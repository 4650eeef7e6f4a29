//! `jobs.attach` and `state.orchestrate`: follows work that the cluster holds, and prints what comes of it.

use std::process::ExitCode;

use brine_client::Connection;
use brine_client::job::OutcomeStream;
use brine_client::work::describe_progress;
use brine_daemon::console;
use brine_protocol::Jid;

use crate::job::{self, Display, Report};
use crate::output::Style;
use crate::program;

/// Succeeds only if every target returned with retcode 0, and passed every gate.
pub(super) async fn follow(
    master: &Connection,
    jid: Jid,
    style: Style,
) -> anyhow::Result<ExitCode> {
    let mut ctrl_c = job::listen_for_ctrl_c()?;
    let advice = format!("Follow it from any master with: brine-run jobs.attach {jid}");
    let work = async {
        let (summary, heading, stream) = OutcomeStream::attach(master, jid).await?;
        if summary
            .progress
            .as_ref()
            .is_some_and(|progress| progress["jobs"].is_array())
        {
            let result = stream
                .gather(heading)
                .await
                .map_err(|error| error.and(&advice))?
                .pop();
            let result = result.ok_or(brine_client::Error::Unexpected)?;
            match result
                .value
                .get("data")
                .filter(|_| result.value["outputter"] == "highstate" && !style.is_data())
            {
                Some(states) => style.for_function("state.sls").print(states)?,
                None => style.print(&result.value)?,
            }
            return Ok(if result.succeeded() {
                ExitCode::SUCCESS
            } else {
                ExitCode::FAILURE
            });
        }
        let mut report = Report::new(
            Display::default(),
            style.for_function(&summary.call.function),
            false,
        );
        job::follow_to_end(&heading, stream, &mut report)
            .await
            .map_err(|error| error.context(advice.clone()))?;
        let progress = OutcomeStream::look_up(master, jid, true)
            .await?
            .0
            .progress
            .unwrap_or_default();
        if progress.is_object() {
            describe_progress(jid, &progress)
                .iter()
                .for_each(|sentence| console::note(sentence));
        }
        // An expected reboot may have cut jobs off.
        let has_passed_whole = progress["passed"] == heading.targets;
        let has_failures = progress["failed"]
            .as_object()
            .is_some_and(|failed| !failed.is_empty());
        Ok(if has_failures {
            ExitCode::FAILURE
        } else if has_passed_whole {
            ExitCode::SUCCESS
        } else {
            report.exit_code()
        })
    };
    tokio::select! {
        ended = work => ended,
        _ = ctrl_c.recv() => {
            console::note(&format!("Stopped waiting; the job carries on. {advice}"));
            Ok(ExitCode::from(program::CANCELLED))
        }
    }
}
