//! What every program does alike: its name, its config check, its output file and its log.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use nix::pty::openpty;
use serde_json::Value;
use tempfile::{TempDir, tempdir};

use crate::Result;
use crate::lab::{Lab, wait_for_words};

const CALL: &str = env!("CARGO_BIN_EXE_brine-call");

fn command(program: impl AsRef<Path>, folder: &TempDir, line: &str) -> Command {
    let mut command = Command::new(program.as_ref());
    command
        .current_dir(folder)
        .args(["-c", "."])
        .args(line.split(' '));
    command
}

/// The exit code, stdout and stderr.
fn run(
    program: impl AsRef<Path>,
    folder: &TempDir,
    line: &str,
) -> Result<(Option<i32>, String, String)> {
    let ran = command(program, folder, line).output()?;
    Ok((
        ran.status.code(),
        String::from_utf8(ran.stdout)?,
        String::from_utf8(ran.stderr)?,
    ))
}

#[test]
fn check_config_tells_warnings_from_errors_and_starts_nothing() -> Result {
    for (program, role) in [
        (env!("CARGO_BIN_EXE_brine-master"), "master"),
        (env!("CARGO_BIN_EXE_brine-minion"), "minion"),
    ] {
        let folder = tempdir()?;
        fs::write(
            folder.path().join(role),
            "root_dir: root\nlog_levle: info\n",
        )?;
        let (code, stdout, stderr) = run(program, &folder, "--check-config")?;
        assert_eq!(
            (code, &*stdout),
            (Some(0), "The config is usable, with 1 warning.\n")
        );
        assert!(stderr.ends_with("did you mean `log_level`?\n"), "{stderr}");
        assert!(!folder.path().join("root").exists());

        fs::write(
            folder.path().join(role),
            "root_dir: root\nfips_mode: True\n",
        )?;
        let (code, _, stderr) = run(program, &folder, "--check-config")?;
        assert_eq!(code, Some(1));
        assert!(
            stderr.contains(&format!("{role}, line 2: fips_mode")),
            "{stderr}"
        );
    }
    Ok(())
}

#[test]
fn a_link_with_salts_name_shows_that_name() -> Result {
    let folder = tempdir()?;
    let link = folder.path().join("salt-call");
    symlink(CALL, &link)?;
    for line in ["--no-such-flag", "test.ping,test.echo"] {
        let (code, _, stderr) = run(&link, &folder, line)?;
        assert_eq!(code, Some(64));
        assert!(stderr.contains("Usage: salt-call "), "{stderr}");
    }
    let (_, _, stderr) = run(
        &link,
        &folder,
        "--local test.ping -c gone -l quiet --log-file log",
    )?;
    assert!(
        stderr.starts_with("salt-call: error: cannot read gone"),
        "{stderr}"
    );
    assert!(fs::read_to_string(folder.path().join("log"))?.ends_with(&stderr));
    assert_eq!(run(&link, &folder, "--version")?.1.lines().count(), 1);
    assert!(run(&link, &folder, "-V")?.1.contains("\nmachine: "));
    Ok(())
}

#[test]
fn an_out_file_is_private_and_is_replaced_or_added_to() -> Result {
    let folder = tempdir()?;
    let path = folder.path().join("out");
    fs::write(&path, "what an earlier run left\n")?;
    fs::set_permissions(&path, fs::Permissions::from_mode(0o644))?;
    for words in ["a", "b --out-file-append"] {
        let line = format!("--local --out txt --out-file out test.echo {words}");
        assert_eq!(
            run(CALL, &folder, &line)?,
            (Some(0), String::new(), String::new())
        );
    }
    assert_eq!(fs::read_to_string(&path)?, "local: a\nlocal: b\n");
    assert_eq!(path.metadata()?.permissions().mode() & 0o777, 0o600);

    let (code, ..) = run(
        CALL,
        &folder,
        "--local --out-file no/folder cmd.run >$PWD/ran cwd=.",
    )?;
    assert_eq!(code, Some(1));
    assert!(!folder.path().join("ran").exists());
    Ok(())
}

#[test]
fn a_question_reaches_the_operator_despite_an_out_file() -> Result {
    let lab = Lab::start(1, &["web1"])?;
    let folder = tempdir()?;
    let flag = format!("--out-file={}", folder.path().join("out").display());
    let ran = lab.masters[0].run("brine-key", &["-d", "web1", &flag])?;
    assert!(
        ran.stdout.contains("web1") && ran.stdout.ends_with("Proceed? [N/y] "),
        "{}",
        ran.stdout
    );
    Ok(())
}

#[test]
fn colour_is_for_a_terminal_that_wants_it() -> Result {
    let folder = tempdir()?;
    for (flags, no_color, expected) in [
        ("--local", "", true),
        ("--local --no-color", "", false),
        ("--local", "1", false),
    ] {
        let terminal = openpty(None, None)?;
        let mut call = command(CALL, &folder, &format!("{flags} test.ping"));
        call.env("TERM", "xterm").env("NO_COLOR", no_color);
        assert!(call.stdout(terminal.slave).status()?.success());
        let mut line = String::new();
        BufReader::new(File::from(terminal.master)).read_line(&mut line)?;
        assert_eq!(line.contains('\x1b'), expected, "{flags}: {line:?}");
    }
    Ok(())
}

#[test]
fn a_json_log_reports_an_unknown_option_once() -> Result {
    let mut lab = Lab::start(1, &[])?;
    let master = &mut lab.masters[0];
    master.configure("log_format: json\nworker_threads: 5")?;
    let before = master.console().len();
    master.start()?;
    wait_for_words(master, "worker_threads")?;
    let console = master.console();
    let said: Vec<_> = console[before..]
        .lines()
        .filter(|line| line.contains("worker_threads"))
        .collect();
    assert_eq!(said.len(), 1);
    let line: Value = serde_json::from_str(said[0])?;
    assert_eq!(line["level"], "WARN");
    assert!(line["message"].is_string() && line["timestamp"].is_string());
    Ok(())
}

#[test]
fn a_program_writes_its_own_man_page_and_completions() -> Result {
    let generate = |kind| {
        let mut cluster = Command::new(env!("CARGO_BIN_EXE_brine-cluster"));
        cluster.args(["--generate", kind]).output()
    };
    for kind in ["man", "bash", "zsh", "fish"] {
        let text = String::from_utf8(generate(kind)?.stdout)?.replace('\\', "");
        assert!(
            text.contains("dry-run") && text.contains("out-file"),
            "{kind}: {text}"
        );
    }
    assert_eq!(generate("novel")?.status.code(), Some(64));
    Ok(())
}
