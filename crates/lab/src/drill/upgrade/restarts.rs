//! Restarts one daemon with another release's programs, as an operator would.

use brine_checker::{Fault, Harm, Promise};

use crate::drill::releases::Release;
use crate::drill::rounds;
use crate::drill::testbed::Testbed;
use crate::wait_until;

/// Seconds for which a daemon stays down, so that the workload meets its absence.
const DOWNTIME: f64 = 0.5;

pub(super) fn restart_master(
    testbed: &mut Testbed,
    master: usize,
    release: Release,
    is_drained: bool,
) -> anyhow::Result<()> {
    install(testbed, &testbed.name(master), release)?;
    rounds::restart(testbed, master, is_drained)
}

/// Restarts a branch's syndic or master, while a job from the top runs in that branch.
pub(super) fn restart_below(
    testbed: &mut Testbed,
    name: &str,
    release: Release,
) -> anyhow::Result<()> {
    install(testbed, name, release)?;
    testbed.start_job(0)?;
    let fault = testbed.open_fault(
        "restart",
        format!("restart: {name}"),
        &[name.into()],
        Harm::Disables,
    )?;
    testbed.stop(name)?;
    testbed.hold(DOWNTIME)?;
    let daemon = testbed.daemons.named(name)?;
    daemon.start()?;
    let shell = daemon.shell();
    let what = format!("starting {name}");
    testbed.operator.probe(Promise::Recovers, &what, || {
        wait_until("its cluster to be whole", || {
            let status = shell.status();
            let mut masters = status["masters"].as_array().into_iter().flatten();
            status["leader"].is_string() && masters.all(|row| row["reachable"] == true)
        })
    })?;
    testbed.close_fault(fault);
    testbed.recover()
}

/// A restart interrupts the jobs that a minion is running, so it waits until no command is waiting
/// for one. Jobs that were started with `--async` are interrupted, and the next release's minion has
/// to report that from the journal. The workload goes on while the minion is down.
pub(super) fn restart_minion(
    testbed: &mut Testbed,
    name: &str,
    release: Release,
) -> anyhow::Result<()> {
    install(testbed, name, release)?;
    testbed.finish_commands();
    let operator = testbed.operator.clone();
    let pause = operator.pause_workload();
    let kind = Fault::MINION_RESTART;
    let fault = testbed.open_fault(
        kind,
        format!("{kind}: {name}"),
        &[name.into()],
        Harm::Disables,
    )?;
    testbed.stop(name)?;
    drop(pause);
    testbed.hold(DOWNTIME)?;
    testbed.daemons.launch(name)?;
    testbed.close_fault(fault);
    testbed.recover()
}

/// As with a package, the daemon runs the new programs from its next start.
fn install(testbed: &mut Testbed, name: &str, release: Release) -> anyhow::Result<()> {
    let folder = testbed.operator.programs.folder(release);
    testbed.daemons.named(name)?.use_programs(folder);
    testbed.narrate(&format!("{name} goes to {release}"))
}
