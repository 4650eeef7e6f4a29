//! Follows a job, and prints what comes of it.

mod report;
mod target;

use std::process::ExitCode;

use anyhow::Context;
use brine_client::Error;
use brine_client::arguments::{read_word, text};
use brine_client::job::{Heading, OutcomeStream, Tally, lookup_command};
use brine_modules::Reading;
use brine_protocol::{Call, Jid, Value};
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

pub(crate) fn read_metadata(text: &str) -> Result<Value, &'static str> {
    Some(read_word(text.trim(), Reading::Yaml))
        .filter(Value::is_object)
        .ok_or("expected a mapping, such as '{ticket: OPS-12}'")
}

pub(crate) fn announce_detached(jid: Jid) -> anyhow::Result<ExitCode> {
    console::print(&format!("Executed command with job ID: {jid}\n"))?;
    Ok(ExitCode::SUCCESS)
}

/// What to say if this call is meant to end a job, and does not reach every target.
pub(crate) fn cancel_advice(call: &Call) -> Option<String> {
    let jid = call.args.first().or(call.kwargs.get("jid")).map(text)?;
    matches!(&*call.function, "saltutil.kill_job" | "saltutil.term_job").then(|| {
format!("A minion that was not reached may still start job {jid}. To prevent that: brine-run jobs.cancel {jid} kill=True")
})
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

/// Prints every outcome until the stream ends. A rollout's ends only after its last gate.
pub(crate) async fn follow_to_end(
    heading: &Heading,
    mut stream: OutcomeStream,
    report: &mut Report,
) -> anyhow::Result<()> {
    let mut tally = Tally::new(heading.clone());
    report.expect(heading.targets);
    while let Some(outcomes) = stream.next().await? {
        report.add(tally.record(outcomes).results, None)?;
    }
    report.add(tally.unsettled(), None)?;
    report.finish()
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
