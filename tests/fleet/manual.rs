//! The commands in the README and the manual work when they are pasted without a pause.
//!
//! A page's `sh` blocks are run in order by one bash. A `text` block holds lines that the `sh` block
//! before it must print, in that order.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use brine_lab::wait_for;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::Result;
use crate::lab::{Lab, programs};

#[derive(Default)]
struct Step {
    commands: String,
    expected: String,
}

fn steps(page: &str) -> Vec<Step> {
    let mut steps = Vec::new();
    for block in page.split("\n```").skip(1).step_by(2) {
        match block.split_once('\n') {
            Some(("sh", commands)) => steps.push_mut(Step::default()).commands = commands.into(),
            Some(("text", expected)) => steps.last_mut().unwrap().expected = expected.into(),
            _ => {}
        }
    }
    steps
}

/// Kills the shell and the daemons that it has started, however the test ends.
struct ProcessGroup(Pid);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        // It fails if the page has ended them all, as it should.
        let _ = killpg(self.0, Signal::SIGKILL);
    }
}

/// Runs the page in a subnet of its own in place of `subnet`, and returns what each step printed.
fn paste(page: &str, subnet: &str) -> Result<Vec<String>> {
    let lab = Lab::empty()?;
    let [a, b, c, _] = lab.address(0).octets();
    let steps = steps(&page.replace(subnet, &format!("{a}.{b}.{c}.")));
    let output = |step: usize| lab.file(&format!("step{step}.out"));
    let mut script = String::from("set -eu\n");
    for (number, step) in steps.iter().enumerate() {
        script += &format!("exec >>'{}'\n{}\n", output(number).display(), step.commands);
    }
    script += "[ -z \"$(jobs -pr)\" ] || { echo 'the page leaves daemons running' >&2; exit 1; }\n";

    let path = format!("{}:{}", programs().display(), std::env::var("PATH")?);
    let mut shell = Command::new("bash")
        .args(["-c", &script])
        .env("PATH", path)
        .env("TMPDIR", lab.file(""))
        .current_dir(lab.file(""))
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(File::create(lab.file("errors"))?)
        .process_group(0)
        .spawn()?;
    let _group = ProcessGroup(Pid::from_raw(shell.id().try_into()?));

    // Each step has the whole time limit of one wait.
    let ended = (0..steps.len()).try_for_each(|step| {
        wait_for(&steps[step].commands, || {
            let has_ended = shell.try_wait().is_ok_and(|status| status.is_some());
            (has_ended || output(step + 1).exists()).then_some(())
        })
    });
    let read = |step| fs::read_to_string(output(step)).unwrap_or_default();
    let printed: Vec<_> = (0..steps.len()).map(read).collect();
    println!("{}", printed.concat());
    println!("{}", fs::read_to_string(lab.file("errors"))?);
    ended?;
    assert!(shell.wait()?.success());

    for (step, printed) in steps.iter().zip(&printed) {
        let mut lines = printed.lines();
        for expected in step.expected.lines() {
            let is_printed = lines.any(|line| line == expected);
            assert!(is_printed, "no {expected:?} from:\n{}", step.commands);
        }
    }
    Ok(printed)
}

#[test]
fn the_readmes_commands_run_a_job() -> Result {
    let printed = paste(include_str!("../../README.md"), "127.0.0.")?.concat();
    assert!(printed.contains("web1:\n    Linux\n"), "{printed}");
    Ok(())
}

#[test]
fn the_first_state_of_the_manual_writes_its_file() -> Result {
    let printed = paste(include_str!("../../docs/states.md"), "127.0.0.")?;
    assert_eq!(printed, ["web1 belongs to ops\n"]);
    Ok(())
}

#[test]
fn the_first_revision_of_the_manual_is_rolled_back() -> Result {
    let printed = paste(include_str!("../../docs/revisions.md"), "127.0.0.")?;
    assert_eq!(printed, ["Hello\nOops\nHello\n"]);
    Ok(())
}

#[test]
fn the_tutorial_leads_from_one_master_to_a_killed_leader() -> Result {
    let printed = paste(include_str!("../../docs/tutorial.md"), "127.0.10.")?;
    let step_with = |words| printed.iter().find(|step| step.contains(words)).unwrap();

    let words = step_with("local:").split_whitespace();
    let fingerprints: Vec<_> = words.filter(|word| word.len() > 64).collect();
    assert!(matches!(fingerprints[..], [offered, own] if offered == own));

    let mut rows = step_with("still here").lines();
    assert!(rows.any(|row| row.split_whitespace().nth(2) == Some("no")));
    Ok(())
}

#[test]
fn the_readme_links_every_page_of_the_manual() -> Result {
    let readme = include_str!("../../README.md");
    for file in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/docs"))? {
        let name = file?.file_name().to_string_lossy().into_owned();
        let is_linked = readme.contains(&format!("](docs/{name}) |"));
        assert!(is_linked || !name.ends_with(".md"), "{name}");
    }
    Ok(())
}

#[test]
fn every_file_that_the_contributing_page_names_exists() {
    let quoted = include_str!("../../CONTRIBUTING.md").split('`').skip(1);
    let is_path = |words: &&str| words.starts_with("crates/") || words.starts_with("tests/");
    let paths = Vec::from_iter(quoted.step_by(2).filter(is_path));
    assert!(!paths.is_empty());
    for path in paths {
        assert!(
            Path::new(env!("CARGO_MANIFEST_DIR")).join(path).exists(),
            "{path}"
        );
    }
}
