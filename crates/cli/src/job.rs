//! Follows a job, and prints what comes of it.

mod feed;
mod report;
mod seconds;
mod sender;
mod tally;
mod target;

use std::process::ExitCode;

use anyhow::Context;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub(crate) use self::feed::{Feed, Heading, Labels, NoSuchJob};
pub(crate) use self::report::{Display, Report};
pub use self::seconds::timeout;
pub(crate) use self::seconds::ttl;
pub(crate) use self::sender::{Member, RollCall, Sender};
pub(crate) use self::tally::{REFUSED, Shown, Tally, lookup_command};
pub use self::target::read_target;
pub(crate) use self::target::{Malformed, Targeting, exactly, explain_target, no_match};
use crate::master::MasterError;
use crate::{console, program};

/// Why a job was not followed to its end.
enum Cut {
    CtrlC,
    Master(MasterError),
}

pub(crate) fn listen_for_ctrl_c() -> anyhow::Result<Signal> {
    signal(SignalKind::interrupt()).context("cannot listen for Ctrl-C")
}

/// Prints every outcome. Succeeds only if every target returned with retcode 0.
pub(crate) async fn follow(
    heading: &Heading,
    mut feed: Feed,
    ctrl_c: &mut Signal,
    report: &mut Report,
) -> anyhow::Result<ExitCode> {
    let mut tally = Tally::new(heading.clone());
    report.announce(heading.jid)?;
    report.expect(heading.targets);
    let cut = loop {
        let news = tokio::select! {
            outcomes = feed.next() => match outcomes {
                Ok(Some(outcomes)) => tally.record(outcomes),
                Ok(None) => break None,
                Err(error) => break Some(Cut::Master(error)),
            },
            _ = ctrl_c.recv() => break Some(Cut::CtrlC),
        };
        if let Some(note) = news.running {
            console::note(&note);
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
        Some(Cut::Master(error)) => return Err(error.and(&advice)),
        Some(Cut::CtrlC) => {
            console::note(&format!("Stopped waiting; the job carries on. {advice}"));
            return Ok(ExitCode::from(program::CANCELLED));
        }
        None if tally.unnamed() > 0 => console::note(&advice),
        None => {}
    }
    Ok(report.exit_code())
}
