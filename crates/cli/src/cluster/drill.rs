//! `brine-cluster drill`: asks, runs the rehearsal, and writes its reports.

use std::fs::File;
use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use brine_client::Connection;
use brine_rehearsal::{Plan, Rehearsal, report_stem};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use crate::console::{self, Answer};
use crate::output::Style;
use crate::output::text::harmless;
use crate::program::CANCELLED;

pub(super) async fn run(
    master: &Connection,
    drain_limit: Duration,
    yes: bool,
    style: Style,
) -> anyhow::Result<ExitCode> {
    let plan = Plan::of(&master.status().await?)?;
    if !yes {
        console::print(&harmless(&format!(
            "This drains {} in turn, pings minions meanwhile, and undrains each again.",
            plan.masters.join(", ")
        )))?;
        console::print(
            "\nNo master stops. Every minion and syndic logs in again at least once.\n",
        )?;
        if console::confirm(Answer::No)? == Answer::No {
            return Ok(ExitCode::SUCCESS);
        }
    }
    let mut rehearsal = Rehearsal::prepare(master, plan).await?;
    rehearsal.drain_limit = drain_limit;
    rehearsal.on_drain = Box::new(|name| console::note(&format!("Draining {name}.")));
    let rehearsal = Arc::new(rehearsal);
    stop_on_signals(&rehearsal)?;
    // Create the reports first, so that an unwritable folder fails before the drill and not after
    // it.
    let stem = report_stem();
    let create = |ending| {
        let name = format!("{stem}.{ending}");
        File::create_new(&name).with_context(|| format!("cannot write {name}"))
    };
    let (mut page, mut document) = (create("html")?, create("json")?);

    let report = rehearsal.play().await;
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
    Ok(match (report.passed, rehearsal.is_stopped()) {
        (true, _) => ExitCode::SUCCESS,
        (false, true) => ExitCode::from(CANCELLED),
        (false, false) => ExitCode::FAILURE,
    })
}

/// Listens for Ctrl-C, SIGTERM and SIGHUP: a lost terminal must not leave a master drained either.
fn stop_on_signals(rehearsal: &Arc<Rehearsal>) -> anyhow::Result<()> {
    for kind in [
        SignalKind::interrupt(),
        SignalKind::terminate(),
        SignalKind::hangup(),
    ] {
        let mut signals = signal(kind).context("cannot listen for Ctrl-C")?;
        let rehearsal = rehearsal.clone();
        tokio::spawn(async move {
            while signals.recv().await.is_some() {
                rehearsal.stop();
                console::note("Stopping, once everything is put back.");
            }
        });
    }
    Ok(())
}
