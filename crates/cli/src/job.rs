//! Follows a job, and prints what comes of it.

mod feed;
mod tally;

use std::process::ExitCode;

use anyhow::Context;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub(crate) use self::feed::{Feed, Heading, Labels, Published};
pub(crate) use self::tally::{Shown, Tally, lookup_command};
use crate::master::MasterError;
use crate::output::Style;
use crate::{console, program};

/// When results are printed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pace {
    /// One document for each minion, as it arrives.
    Streamed,
    /// One document at the end.
    Gathered,
}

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
    style: Style,
    pace: Pace,
) -> anyhow::Result<ExitCode> {
    let mut tally = Tally::new(heading.clone());
    let mut results = Vec::new();
    let cut = loop {
        let news = tokio::select! {
            outcomes = feed.next() => match outcomes {
                Ok(Some(outcomes)) => tally.record(outcomes),
                Ok(None) => break None,
                Err(error) => break Some(Cut::Master(error)),
            },
            _ = ctrl_c.recv() => break Some(Cut::CtrlC),
        };
        results.extend(news.results);
        if pace == Pace::Streamed {
            print(std::mem::take(&mut results), style, pace)?;
        }
        if let Some(note) = news.running {
            console::note(&note);
        }
        if tally.open() == 0 {
            break None;
        }
    };
    results.extend(tally.unsettled());
    print(results, style, pace)?;
    conclude(heading, &tally, cut)
}

fn conclude(
    Heading { jid, targets, .. }: &Heading,
    tally: &Tally,
    cut: Option<Cut>,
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
    if tally.all_succeeded() {
        return Ok(ExitCode::SUCCESS);
    }
    console::note("ERROR: Minions returned with non-zero exit code");
    Ok(ExitCode::FAILURE)
}

fn print(mut results: Vec<Shown>, style: Style, pace: Pace) -> anyhow::Result<()> {
    match pace {
        Pace::Streamed => results.into_iter().try_for_each(|shown| {
            style
                .failed(!shown.succeeded())
                .print_under(&shown.label, shown.value)
        }),
        Pace::Gathered => {
            results.sort_unstable_by(|a, b| a.label.cmp(&b.label));
            style.print(
                &results
                    .into_iter()
                    .map(|shown| (shown.label, shown.value))
                    .collect(),
            )
        }
    }
}
