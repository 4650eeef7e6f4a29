//! Batch runs and copies that span branches.

use std::fs;

use super::{Branch, UPPER};
use crate::Result;
use crate::batches::assert_no_failure_exits_zero;
use crate::lab::{Lab, PATIENT, finish};

#[test]
fn one_window_spans_three_branches() -> Result {
    let top = Lab::start_with(1, UPPER, &[])?;
    let mut branches = [
        Branch::start(&top, "ap", 1, &["web", "a2"])?,
        Branch::start(&top, "eu", 1, &["web", "e2"])?,
        Branch::start(&top, "us", 1, &["web", "u2", "u3"])?,
    ];
    top.wait_for_roster(0, 7)?;
    let log = top.file("log");
    let work = format!(
        "echo in >> {0}; {1}; echo out >> {0}",
        log.display(),
        top.held_command("held")
    );
    let command = top.spawn_job(0, &[PATIENT, "-b5", "*", "cmd.run", &work])?;
    top.wait_for_starts("held", 5)?;
    top.release("held")?;
    let ran = finish(command)?;
    assert_eq!(
        (ran.code, &ran.json()["eu/web"]),
        (Some(0), &"done".into()),
        "{ran:?}"
    );
    let at_once = |now: &mut i32, line| {
        *now += if line == "in" { 1 } else { -1 };
        Some(*now)
    };
    let most = fs::read_to_string(log)?.lines().scan(0, at_once).max();
    assert_eq!((top.starts("held"), most), (7, Some(5)));

    let (source, dest) = (top.file("held"), top.file("copy"));
    let ran = top.masters[0].run(
        "brine-cp",
        &[
            PATIENT,
            "eu/web",
            source.to_str().unwrap(),
            dest.to_str().unwrap(),
        ],
    )?;
    assert_eq!((ran.code, top.starts("copy")), (Some(0), 7), "{ran:?}");

    branches[2].minions[2].stop()?;
    assert_no_failure_exits_zero(&top, "u2", "u3")
}

#[test]
fn a_batch_run_does_not_go_on_to_a_cluster_that_has_taken_a_branchs_name() -> Result {
    let top = Lab::start_with(1, UPPER, &["a"])?;
    let old = Branch::start(&top, "eu", 1, &["web"])?;
    top.wait_for_roster(0, 2)?;
    let command = top.spawn_job(
        0,
        &[PATIENT, "-b1", "*", "cmd.run", &top.held_command("held")],
    )?;
    top.wait_for_starts("held", 1)?;
    drop(old);
    top.key(0, &["--as-syndic", "-d", "eu"])?;
    let _new = Branch::start(&top, "eu", 1, &["web"])?;
    top.wait_for_roster(0, 2)?;
    top.release("held")?;
    let ran = finish(command)?;
    assert!(
        top.starts("held") == 1 && ran.stdout.contains("revoked"),
        "{ran:?}"
    );
    Ok(())
}
