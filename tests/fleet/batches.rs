//! Batch runs, and the other ways in which `brine` chooses and reports.

use std::io::Read;
use std::process::Child;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::Result;
use crate::lab::{Lab, PATIENT, cause, finish};

pub(crate) fn press_ctrl_c(command: &Child) -> Result {
    Ok(kill(Pid::from_raw(command.id() as i32), Signal::SIGINT)?)
}

fn causes(shown: &Value) -> Vec<&str> {
    shown
        .as_object()
        .unwrap()
        .values()
        .map(|shown| cause(shown).unwrap_or("returned"))
        .collect()
}

/// `up` answers, and `down` is accepted and does not.
pub(crate) fn assert_no_failure_exits_zero(lab: &Lab, up: &str, down: &str) -> Result {
    let modes: [&[&str]; 5] = [
        &[],
        &["--static"],
        &["--out=json"],
        &["-b1"],
        &["-b50%", "--static", "--hide-timeout"],
    ];
    let both = format!("{up},{down}");
    let cases: [(&[&str], _); 5] = [
        (&[PATIENT, up, "cmd.run", "exit 0"], 0),
        (&[PATIENT, up, "cmd.run", "exit 3"], 1),
        (&["-t1", "-L", &both, "test.ping"], 1),
        (&["-L", "stranger", "test.ping"], 1),
        (&["nobody*", "test.ping"], 2),
    ];
    for (args, code) in cases {
        let commands = modes.map(|mode| {
            lab.masters[0]
                .command("brine", &[mode, args].concat())
                .spawn()
        });
        for (command, mode) in commands.into_iter().zip(modes) {
            let ran = finish(command?)?;
            assert_eq!(ran.code, Some(code), "{mode:?} {args:?}: {ran:?}");
        }
    }
    Ok(())
}

#[test]
fn a_failed_missing_or_unmatched_minion_never_exits_zero() -> Result {
    let mut lab = Lab::start(1, &["up", "down"])?;
    lab.minions[1].stop()?;
    assert_no_failure_exits_zero(&lab, "up", "down")?;

    let ran = lab.job(0, &["-b1", "--summary", "-v", "*", "cmd.run", "true"])?;
    assert_eq!(causes(&ran.json()), ["offline", "returned"], "{ran:?}");
    assert!(
        ran.stderr
            .contains("did not return: 1\n# of minions with errors: 0\nMinions offline: down\n"),
        "{ran:?}"
    );
    let hidden = lab.job(0, &["--hide-timeout", "*", "test.ping"])?;
    assert_eq!((hidden.json(), hidden.code), (json!({"up": true}), Some(1)));
    let subset = lab.job(0, &["--subset=1", "*", "test.ping"])?;
    assert_eq!((subset.json(), subset.code), (json!({"up": true}), Some(0)));
    Ok(())
}

#[test]
fn failhard_and_ctrl_c_start_no_other_and_list_the_skipped() -> Result {
    let lab = Lab::start(1, &["a host", "b", "c"])?;
    let fail = format!("echo >> {}; exit 1", lab.file("failed").display());
    let ran = lab.job(0, &[PATIENT, "-b1", "--failhard", "*", "cmd.run", &fail])?;
    assert_eq!(
        causes(&ran.json()),
        ["returned", "skipped", "skipped"],
        "{ran:?}"
    );
    assert_eq!((lab.starts("failed"), ran.code), (1, Some(1)));

    let command = lab.spawn_job(
        0,
        &[PATIENT, "-b1", "*", "cmd.run", &lab.held_command("held")],
    )?;
    lab.wait_for_starts("held", 1)?;
    press_ctrl_c(&command)?;
    let ran = finish(command)?;
    assert_eq!(causes(&ran.json())[1..], ["skipped", "skipped"], "{ran:?}");
    assert!(
        ran.stderr
            .contains("Not started: 2. Started, and not waited for: 1."),
        "{ran:?}"
    );
    assert_eq!((lab.starts("held"), ran.code), (1, Some(130)));
    lab.release("held")
}

#[test]
fn an_unreachable_minion_keeps_its_slot() -> Result {
    let lab = Lab::start_with(1, "heartbeat_interval: 1\n", &["a", "b"])?;
    let command = lab.spawn_job(0, &["-b1", "*", "cmd.run", &lab.held_command("held")])?;
    lab.wait_for_starts("held", 1)?;
    lab.minions[0].signal(Signal::SIGSTOP)?;
    let ran = finish(command)?;
    lab.minions[0].signal(Signal::SIGCONT)?;
    assert_eq!(causes(&ran.json()), ["unreachable", "skipped"], "{ran:?}");
    assert_eq!((lab.starts("held"), ran.code), (1, Some(1)));
    lab.release("held")
}

#[test]
fn a_key_that_is_accepted_anew_during_a_batch_run_is_not_meant() -> Result {
    let lab = Lab::start(1, &["a", "b"])?;
    let command = lab.spawn_job(
        0,
        &[PATIENT, "-b1", "*", "cmd.run", &lab.held_command("held")],
    )?;
    lab.wait_for_starts("held", 1)?;
    lab.key(0, &["-d", "b"])?;
    lab.wait_for_state(0, "b", "minions_pre")?;
    lab.key(0, &["-a", "b"])?;
    lab.release("held")?;
    let ran = finish(command)?;
    assert_eq!(causes(&ran.json()), ["returned", "revoked"], "{ran:?}");
    assert_eq!((lab.starts("held"), ran.code), (1, Some(1)));
    Ok(())
}

#[test]
fn a_closed_pipe_neither_stops_a_batch_run_nor_changes_its_exit_code() -> Result {
    let lab = Lab::start(1, &["a", "b"])?;
    let mut command = lab.masters[0]
        .command(
            "brine",
            &[
                PATIENT,
                "-b1",
                "--summary",
                "*",
                "cmd.run",
                &lab.held_command("held"),
            ],
        )
        .spawn()?;
    command.stdout.take().unwrap().read_exact(&mut [0])?;
    lab.release("held")?;
    let ran = finish(command)?;
    assert_eq!(
        (lab.starts("held"), ran.code, &*ran.stderr),
        (2, Some(0), "")
    );

    let ran = lab.masters[0].run("brine", &["--preview-target", "-C", "a and and b"])?;
    assert!(
        ran.stderr.ends_with("\n    a and and b\n          ^\n"),
        "{ran:?}"
    );
    assert_eq!((ran.code, &*ran.stdout), (Some(2), ""));
    Ok(())
}
