//! Follows a job, and prints what comes of it.

mod tally;

use std::process::ExitCode;

use anyhow::{Context, bail};
use brine_protocol::operator::{Request, Response};
use brine_protocol::{Jid, MinionId, Value};
use tokio::signal::unix::{Signal, SignalKind, signal};

use self::tally::{Tally, lookup_command};
use crate::master::{Master, MasterError, Responses};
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

/// A job that the master has named, and whose outcomes are still to come.
pub(crate) struct Job {
    pub(crate) jid: Jid,
    targets: usize,
    responses: Responses,
    /// Whether minions are waited for, so that it is news that one is still at work.
    is_live: bool,
    ctrl_c: Signal,
}

/// Why a job was not followed to its end.
enum Cut {
    CtrlC,
    Master(MasterError),
}

impl Job {
    /// Publishes a job or looks one up. `None` if nothing matched.
    pub(crate) async fn open(master: &Master, request: &Request) -> anyhow::Result<Option<Self>> {
        const MAY_RUN: &str = "The job may have been published, and may run.";
        let is_live = matches!(request, Request::Publish(_));
        let mut responses = master.ask(request).await?;
        let mut ctrl_c = signal(SignalKind::interrupt()).context("cannot listen for Ctrl-C")?;
        let error = match next(&mut responses, &mut ctrl_c).await {
            Ok(Some(Response::Job { jid, targets })) => {
                return Ok(Some(Self {
                    jid,
                    targets,
                    responses,
                    is_live,
                    ctrl_c,
                }));
            }
            Ok(Some(Response::NoMatch)) => return Ok(None),
            Ok(_) => MasterError::Unexpected,
            Err(Cut::Master(error)) => error,
            Err(Cut::CtrlC) if is_live => bail!("stopped before the master gave a jid. {MAY_RUN}"),
            Err(Cut::CtrlC) => bail!("stopped before the master answered"),
        };
        let may_run = is_live && !matches!(error, MasterError::Failed(_));
        Err(if may_run {
            error.and(MAY_RUN)
        } else {
            error.into()
        })
    }

    /// Hears the master out, for a job whose outcomes were not asked for.
    pub(crate) async fn detach(mut self) -> anyhow::Result<()> {
        let error = match next(&mut self.responses, &mut self.ctrl_c).await {
            Ok(None) | Err(Cut::CtrlC) => return Ok(()),
            Ok(Some(_)) => MasterError::Unexpected,
            Err(Cut::Master(error)) => error,
        };
        Err(error.and(&format!(
            "Look the job up with: {}",
            lookup_command(self.jid)
        )))
    }

    /// Prints every outcome. Succeeds only if every target returned with retcode 0.
    pub(crate) async fn follow(mut self, style: Style, pace: Pace) -> anyhow::Result<ExitCode> {
        let mut tally = Tally::new(self.jid, self.targets);
        let mut results = Vec::new();
        let cut = loop {
            let news = match next(&mut self.responses, &mut self.ctrl_c).await {
                Ok(Some(Response::Outcomes(outcomes))) => tally.record(outcomes),
                Ok(Some(_)) => break Some(Cut::Master(MasterError::Unexpected)),
                Ok(None) => break None,
                Err(cut) => break Some(cut),
            };
            results.extend(news.results);
            if pace == Pace::Streamed {
                console::print(&render(std::mem::take(&mut results), style, pace))?;
            }
            if let Some(note) = news.running.filter(|_| self.is_live) {
                console::note(&note);
            }
        };
        results.extend(tally.unsettled());
        console::print(&render(results, style, pace))?;
        self.conclude(&tally, cut)
    }

    fn conclude(&self, tally: &Tally, cut: Option<Cut>) -> anyhow::Result<ExitCode> {
        let (jid, open, targets) = (self.jid, tally.open(), self.targets);
        let advice = format!(
            "The outcome of job {jid} is unknown for {open} of {targets} minions. \
             Look it up with: {}",
            lookup_command(jid)
        );
        match cut {
            // With every outcome in hand, the master's last word adds nothing.
            _ if open == 0 => {}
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
}

async fn next(responses: &mut Responses, ctrl_c: &mut Signal) -> Result<Option<Response>, Cut> {
    tokio::select! {
        response = responses.next() => response.map_err(Cut::Master),
        _ = ctrl_c.recv() => Err(Cut::CtrlC),
    }
}

fn render(mut results: Vec<(MinionId, Value)>, style: Style, pace: Pace) -> String {
    match pace {
        Pace::Streamed => results
            .into_iter()
            .map(|(id, value)| style.render_under(id.as_str(), value))
            .collect(),
        Pace::Gathered => {
            results.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
            style.render(
                &results
                    .into_iter()
                    .map(|(id, value)| (id.to_string(), value))
                    .collect(),
            )
        }
    }
}
