//! What the commands print, and how they exit.

use std::io::{BufRead, BufReader};
use std::process::Command;

use brine_lab::Ran;
use serde_json::json;

use crate::Result;
use crate::lab::{Lab, PATIENT, cause, programs};
use crate::web::{curl, tool};

#[test]
fn the_functions_return_in_every_format() -> Result {
    let mut lab = Lab::start(1, &["web1"])?;
    for (format, expected) in [
        ("nested", "web1:\n    a b\n"),
        ("json", "{\n    \"web1\": \"a b\"\n}\n"),
        ("yaml", "web1: a b\n"),
    ] {
        assert_eq!(
            lab.masters[0]
                .run(
                    "brine",
                    &[PATIENT, "web1", "test.echo", "a b", "--out", format]
                )?
                .stdout,
            expected
        );
    }
    let ran = lab.job(
        0,
        &[
            PATIENT,
            "web1",
            "cmd.run_all",
            "echo out; echo err >&2; exit 3",
        ],
    )?;
    let result = &ran.json()["web1"];
    assert_eq!(
        [&result["stdout"], &result["stderr"], &result["retcode"]],
        [&json!("out"), &json!("err"), &json!(3)]
    );
    assert_eq!(ran.code, Some(1));

    lab.minions[0].configure("grains: {role: web}")?;
    lab.minions[0].start()?;
    assert_eq!(
        lab.job(0, &[PATIENT, "web1", "grains.items"])?.json()["web1"]["role"],
        "web"
    );
    Ok(())
}

#[test]
fn large_results_arrive_whole_or_marked_as_cut() -> Result {
    let mut lab = Lab::start(3, &["a", "b", "c"])?;
    for minion in &mut lab.minions {
        minion.configure("max_return_bytes: 12000000")?;
        minion.start()?;
    }
    let output = |bytes: usize| {
        lab.job(
            0,
            &[
                PATIENT,
                "*",
                "cmd.run",
                &format!("head -c {bytes} /dev/zero | tr '\\0' x"),
            ],
        )
    };
    let (whole, cut) = (output(10_000_000)?.json(), output(20_000_000)?);
    assert_eq!(cut.code, Some(0));
    for id in ["a", "b", "c"] {
        assert_eq!(whole[id].as_str().map(str::len), Some(10_000_000));
        assert!(cut.json()[id].as_str().unwrap().contains("cut"));
    }
    Ok(())
}

#[test]
fn returns_print_as_they_arrive() -> Result {
    let mut lab = Lab::start(1, &["early", "late"])?;
    lab.minions[1].kill();
    let mut command = lab.masters[0]
        .command("brine", &[PATIENT, "*", "test.ping"])
        .spawn()?;
    let mut lines = BufReader::new(command.stdout.take().unwrap()).lines();
    assert_eq!(lines.next().unwrap()?, "early:");
    lab.minions[1].start()?;
    assert_eq!(
        lines.collect::<std::io::Result<Vec<_>>>()?,
        ["    True", "late:", "    True"]
    );
    assert!(command.wait()?.success());
    Ok(())
}

#[test]
fn up_down_and_a_typo_are_three_outcomes_and_no_match_is_a_failure() -> Result {
    let mut lab = Lab::start(3, &["up", "down"])?;
    lab.minions[1].kill();
    lab.wait_for_attached(0, json!([1, 0, 0]))?;
    // A dead master leaves no doubt that the minion never got the job.
    lab.masters[2].kill();
    let ran = lab.job(1, &["-t4", "-L", "up,down,typo", "cmd.run", "echo hi"])?;
    let shown = ran.json();
    assert_eq!(
        (&shown["up"], cause(&shown["down"]), cause(&shown["typo"])),
        (&json!("hi"), Some("offline"), Some("unknown"))
    );
    assert_eq!(ran.code, Some(1));
    assert_eq!(lab.job(0, &["nothing*", "test.ping"])?.code, Some(2));
    Ok(())
}

fn brine_lab(args: &[&str]) -> Result<Ran> {
    let ran: Ran = Command::new(programs().join("brine-lab"))
        .args(args)
        .output()?
        .into();
    assert_eq!(ran.code, Some(0), "{}{}", ran.stdout, ran.stderr);
    Ok(ran)
}

#[test]
fn the_demo_passes_its_checks() -> Result {
    assert!(brine_lab(&["demo"])?.stdout.contains("Every check passed"));
    Ok(())
}

#[test]
fn a_lab_stays_up_until_it_is_taken_down() -> Result {
    let lab = Lab::empty()?;
    let folder = lab.file("play").display().to_string();
    let up = brine_lab(&[
        "up",
        "--minions=2",
        "--branches=1",
        "--tiers=3",
        "-c",
        &folder,
    ])?;
    let listed = Command::new(programs().join("brine-key"))
        .args(["-c", &format!("{folder}/master3"), "-l", "pre"])
        .output();
    let console = up
        .stdout
        .split_whitespace()
        .find(|word| word.ends_with("/console"))
        .unwrap_or_default();
    let password = up
        .stdout
        .lines()
        .find_map(|line| line.strip_prefix("Log in as admin, with the password "))
        .unwrap_or_default();
    let form = format!("eauth=file&username=admin&password={password}");
    let login = curl(tool("curl").args([
        &format!("{console}/api/login"),
        "-H",
        "X-Brine-Console: 1",
        "-d",
        &form,
    ]));
    let ended = brine_lab(&["-c", &folder, "down"])?;
    assert_eq!(login?.status, 200, "{up:?}");
    assert_eq!(
        Ran::from(listed?).stdout,
        "Unaccepted Keys:\nminion1\nminion2\n"
    );
    assert!(
        ended.stdout.contains("Ended 16 processes") && !lab.file("play").exists(),
        "{ended:?}"
    );
    Ok(())
}
