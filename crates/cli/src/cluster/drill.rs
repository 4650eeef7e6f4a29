//! The rehearsal for a production cluster: drains each master in turn, and puts everything back.

mod prober;

use std::fs::File;
use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use brine_checker::{Promise, Report};
use brine_client::Connection;
use brine_protocol::operator::{ClusterStatus, Operation, Role};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::sleep;

use self::prober::Prober;
use super::membership::{operate, wait_until_drained};
use crate::console::{self, Answer};
use crate::output::Style;
use crate::output::text::harmless;
use crate::program::CANCELLED;

/// With fewer masters, the others are no quorum while one is drained.
const LEAST_MASTERS: usize = 3;

/// These attempts and pauses together last longer than an election.
const UNDO_ATTEMPTS: usize = 5;
const UNDO_PAUSE: Duration = Duration::from_secs(1);

pub(super) async fn run(
    master: &Connection,
    drain_limit: Duration,
    yes: bool,
    style: Style,
) -> anyhow::Result<ExitCode> {
    let status = master.status().await?;
    let leader = fit_leader(&status).context("the cluster is not fit for a drill")?;
    let masters: Vec<_> = status
        .masters
        .iter()
        .map(|row| row.address.clone())
        .collect();
    if !yes {
        console::print(&harmless(&format!(
            "This drains {} in turn, pings minions meanwhile, and undrains each again.",
            masters.join(", ")
        )))?;
        console::print(
            "\nNo master stops. Every minion and syndic logs in again at least once.\n",
        )?;
        if console::confirm(Answer::No)? == Answer::No {
            return Ok(ExitCode::SUCCESS);
        }
    }
    let prober = Prober::calibrate(master, masters.clone()).await?;
    let stop = listen_for_stop()?;
    // Create the reports first, so that an unwritable folder fails before the drill and not after
    // it.
    let stem = jiff::Timestamp::now().strftime("drill-rehearsal-%Y%m%dT%H%M%S%.3fZ");
    let create = |ending| {
        let name = format!("{stem}.{ending}");
        File::create_new(&name).with_context(|| format!("cannot write {name}"))
    };
    let (mut page, mut document) = (create("html")?, create("json")?);

    let rehearsal = Rehearsal {
        master,
        prober: &prober,
        drain_limit,
        stop: stop.clone(),
    };
    let outcome = tokio::select! {
        outcome = rehearsal.play(&masters, leader) => outcome,
        never = prober.keep_measuring() => match never {},
    };
    let report = Report::judge(prober.finish(outcome.err().map(|error| format!("{error:#}"))));
    (page.write_all(report.html().as_bytes()))
        .and(document.write_all(report.json()?.as_bytes()))
        .with_context(|| format!("cannot write {stem}.html and {stem}.json"))?;
    let summary = json!({
        "passed": report.passed,
        "checks": report.checks,
        "recoveries": report.recoveries,
        "report": format!("{stem}.html"),
    });
    let layout = format!("{}Reports: {stem}.html, {stem}.json\n", report.text());
    super::show(style, &summary, &layout)?;
    Ok(match (report.passed, *stop.borrow()) {
        (true, _) => ExitCode::SUCCESS,
        (false, true) => ExitCode::from(CANCELLED),
        (false, false) => ExitCode::FAILURE,
    })
}

fn fit_leader(status: &ClusterStatus) -> anyhow::Result<&str> {
    ensure!(
        status.masters.len() >= LEAST_MASTERS,
        "it takes {LEAST_MASTERS} masters to do without one"
    );
    for row in &status.masters {
        let name = &row.address;
        ensure!(row.report.is_some(), "{name} does not answer");
        ensure!(!row.is_drained, "{name} is drained");
        ensure!(row.role != Role::Learner, "{name} does not vote yet");
    }
    status.leader.as_deref().context("there is no quorum")
}

/// Listens for Ctrl-C, SIGTERM and SIGHUP: a lost terminal must not leave a master drained either.
fn listen_for_stop() -> anyhow::Result<watch::Receiver<bool>> {
    let (sender, stop) = watch::channel(false);
    for kind in [
        SignalKind::interrupt(),
        SignalKind::terminate(),
        SignalKind::hangup(),
    ] {
        let mut signals = signal(kind).context("cannot listen for Ctrl-C")?;
        let sender = sender.clone();
        tokio::spawn(async move {
            while signals.recv().await.is_some() {
                sender.send_replace(true);
                console::note("Stopping, once everything is put back.");
            }
        });
    }
    Ok(stop)
}

/// Reports both errors if a step and its undoing failed, as the second says what to put back by
/// hand.
fn both(step: anyhow::Result<()>, undone: anyhow::Result<()>) -> anyhow::Result<()> {
    match (step, undone) {
        (Err(failure), Err(undoing)) => Err(anyhow::anyhow!("{failure:#}; {undoing:#}")),
        (step, undone) => step.and(undone),
    }
}

struct Rehearsal<'a> {
    master: &'a Connection,
    prober: &'a Prober<'a>,
    drain_limit: Duration,
    stop: watch::Receiver<bool>,
}

impl Rehearsal<'_> {
    async fn play(&self, masters: &[String], leader: &str) -> anyhow::Result<()> {
        let drained = async {
            for name in masters {
                self.do_without(name).await?;
            }
            anyhow::Ok(())
        };
        let drained = drained.await;
        let returned = self.undo(Operation::TransferLeader, leader).await;
        both(drained, returned)?;
        let everyone = self.prober.wait_for_everyone();
        let probe = self.prober.probe(
            Promise::Recovers,
            "pinging every minion at the end",
            everyone,
        );
        self.unless_stopped(probe).await
    }

    async fn do_without(&self, name: &str) -> anyhow::Result<()> {
        ensure!(!*self.stop.borrow(), "it was stopped");
        // Check again: the drill must not undo a drain that someone else has made since it began.
        let status = self.master.status().await?;
        fit_leader(&status).context("the cluster is no longer fit for a drill")?;
        console::note(&format!("Draining {name}."));
        let prober = self.prober;
        let start = self.prober.now();
        let measured = async {
            // A stop never interrupts this request, or the drain could take effect after the
            // undrain.
            operate(self.master, Operation::Drain, Some(name.into())).await?;
            let moved = async {
                wait_until_drained(self.master, name, self.drain_limit).await?;
                prober.wait_for_sample().await
            };
            let what = format!("doing without {name}");
            self.unless_stopped(prober.probe(Promise::Recovers, &what, moved))
                .await
        };
        let measured = measured.await;
        let undone = self.undo(Operation::Undrain, name).await;
        prober.note_drain(name, start);
        both(measured, undone)?;
        let what = format!("taking {name} back");
        self.unless_stopped(prober.probe(Promise::Recovers, &what, prober.wait_for_sample()))
            .await
    }

    async fn undo(&self, operation: Operation, name: &str) -> anyhow::Result<()> {
        let attempt = async || operate(self.master, operation, Some(name.into())).await;
        for _ in 1..UNDO_ATTEMPTS {
            if attempt().await.is_ok() {
                return Ok(());
            }
            sleep(UNDO_PAUSE).await;
        }
        let verb = match operation {
            Operation::Undrain => "undrain",
            _ => "transfer-leader",
        };
        let advice = || format!("not all is put back; run `brine-cluster {verb} {name}`");
        attempt().await.map(drop).with_context(advice)
    }

    async fn unless_stopped(
        &self,
        work: impl Future<Output = anyhow::Result<()>>,
    ) -> anyhow::Result<()> {
        let mut stop = self.stop.clone();
        tokio::select! {
            outcome = work => outcome,
            _ = stop.wait_for(|stop| *stop) => anyhow::bail!("it was stopped"),
        }
    }
}
