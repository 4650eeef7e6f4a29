//! Runs the real `brine-call`.

use std::fs;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;

fn config() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let text = format!("id: web1\nroot_dir: {}", folder.path().display());
    fs::write(folder.path().join("minion"), text).unwrap();
    folder
}

fn command(config: &TempDir, words: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_brine-call"));
    command
        .arg("-c")
        .arg(config.path())
        .args(["--local", "--out=json"])
        .args(words);
    command
}

fn call(config: &TempDir, words: &[&str]) -> (Value, Option<i32>) {
    let output = command(config, words).output().unwrap();
    let printed: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
    (printed["local"].clone(), output.status.code())
}

fn wait_until(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "the condition never came true");
        sleep(Duration::from_millis(10));
    }
}

#[test]
fn flags_choose_the_function_and_the_exit_code() {
    let config = config();
    assert_eq!(
        call(&config, &["test.retcode", "7"]),
        (json!(true), Some(1))
    );
    assert_eq!(
        call(&config, &["--retcode-passthrough", "test.retcode", "7"]).1,
        Some(7)
    );
    call(&config, &["grains.setval", "role", "web"]);
    assert_eq!(call(&config, &["-g"]).0["role"], "web");
    let manual = json!({"test.ping": "test.ping\n\nReturns `True`.\n\nRead-only."});
    assert_eq!(call(&config, &["-d", "test.ping"]), (manual, Some(0)));
    assert!(call(&config, &["-d"]).0["cmd.run"].is_string());
    assert_eq!(call(&config, &["-d", "no.such"]).1, Some(1));
    assert_eq!(call(&config, &["-g", "test.ping"]).1, Some(64));
    assert_eq!(call(&config, &[]).1, Some(64));
}

#[test]
fn ctrl_c_ends_the_command_and_its_children() {
    let config = config();
    let words = [
        "cmd.run",
        "sleep 600 & echo $! > pid; wait",
        config.path().to_str().unwrap(),
    ];
    let running = command(&config, &words)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let pid = || fs::read_to_string(config.path().join("pid")).unwrap_or_default();
    wait_until(|| pid().ends_with('\n'));
    kill(Pid::from_raw(running.id().cast_signed()), Signal::SIGINT).unwrap();

    let output = running.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(130));
    assert!(String::from_utf8_lossy(&output.stdout).contains("the job was ended"));
    let stat = format!("/proc/{}/stat", pid().trim());
    wait_until(|| fs::read_to_string(&stat).map_or(true, |stat| stat.contains(") Z ")));
}
