//! Follows a job, and prints what comes of it.

mod report;
mod target;

use std::process::ExitCode;

use anyhow::Context;
use brine_client::Error;
use brine_client::job::{Heading, OutcomeStream, Tally, lookup_command};
use tokio::signal::unix::{Signal, SignalKind, signal};

pub(crate) use self::report::{Display, Report};
pub(crate) use self::target::{Targeting, explain_target, no_match};
use crate::{console, program};

/// Why a job was not followed to its end.
enum Cut {
    CtrlC,
    Master(Error),
}

pub(crate) fn listen_for_ctrl_c() -> anyhow::Result<Signal> {
    signal(SignalKind::interrupt()).context("cannot listen for Ctrl-C")
}

/// Prints every outcome. Succeeds only if every target returned with retcode 0.
pub(crate) async fn follow(
    heading: &Heading,
    mut stream: OutcomeStream,
    ctrl_c: &mut Signal,
    report: &mut Report,
) -> anyhow::Result<ExitCode> {
    let mut tally = Tally::new(heading.clone());
    report.announce(heading.jid)?;
    report.expect(heading.targets);
    let cut = loop {
        let news = tokio::select! {
            outcomes = stream.next() => match outcomes {
                Ok(Some(outcomes)) => tally.record(outcomes),
                Ok(None) => break None,
                Err(error) => break Some(Cut::Master(error)),
            },
            _ = ctrl_c.recv() => break Some(Cut::CtrlC),
        };
        if let Some(notice) = news.running {
            console::note(&notice.to_string());
        }
        report.add(news.results, None)?;
        if tally.open() == 0 {
            break None;
        }
    };
    report.add(tally.unsettled(), None)?;
    report.finish()?;
    conclude(heading, &tally, cut, report)
}

fn conclude(
    Heading { jid, targets, .. }: &Heading,
    tally: &Tally,
    cut: Option<Cut>,
    report: &Report,
) -> anyhow::Result<ExitCode> {
    let advice = format!(
        "The outcome of job {jid} is unknown for {} of {targets} minions. Look it up with: {}",
        tally.open(),
        lookup_command(*jid)
    );
    match cut {
        Some(Cut::Master(error)) => return Err(error.with_unknown_outcome(&advice).into()),
        Some(Cut::CtrlC) => {
            console::note(&format!("Stopped waiting; the job carries on. {advice}"));
            return Ok(ExitCode::from(program::CANCELLED));
        }
        None if tally.unnamed() > 0 => console::note(&advice),
        None => {}
    }
    Ok(report.exit_code())
}
