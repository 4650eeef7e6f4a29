//! Calls functions as a minion does.

mod accounts;
mod cmd;
mod cp;
mod custom;
mod file;
mod grains;
mod jobs;
mod pkg;
mod service;
mod settings;
mod software;
mod states;
mod system;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use brine_config::MinionConfig;
use brine_modules::Context;
use brine_os::minion_key;
use brine_protocol::{Call, Value};
use serde_json::json;
use tempfile::TempDir;

/// Each test's minion has this as its `max_return_bytes`.
const LIMIT: usize = 4 << 20;

/// A minion's config, in a folder of its own.
struct Minion {
    folder: TempDir,
    context: Context,
}

impl Minion {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        set_mode(folder.path(), 0o700);
        let config = format!(
            "id: web1\npki_dir: {0}\ncachedir: {0}/cache\nmax_return_bytes: {LIMIT}\n\
             file_roots: {{base: [salt]}}\npillar_roots: {{base: [pillar]}}\n\
             grains: {{role: db, kernel: Custom, result: false}}",
            folder.path().display()
        );
        fs::write(folder.path().join("minion"), config).unwrap();
        let context = load(folder.path());
        Self { folder, context }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Its only programs are these scripts, which first note their command lines in `log`.
    fn with_programs(programs: &[(&str, &str)]) -> Self {
        let mut minion = Self::new();
        let start = format!(
            "PATH=/usr/bin:/bin; cd {}; echo \"${{0##*/}} $*\" >> log",
            minion.folder.path().display()
        );
        for (name, body) in programs {
            minion.script(&format!("bin/{name}"), &format!("{start}\n{body}"));
        }
        minion.context = minion
            .context
            .clone()
            .with_search_path(&[minion.path("bin")]);
        minion
    }

    /// A child writes it: a file that any thread here holds open for writing cannot be run.
    fn script(&self, name: &str, body: &str) {
        let write = r#"umask 022; mkdir -p "${1%/*}" && printf '#!/bin/sh\n%s\n' "$2" > "$1" && chmod 755 "$1""#;
        let status = Command::new("sh")
            .args(["-c", write, "sh"])
            .arg(self.path(name))
            .arg(body)
            .status();
        assert!(status.unwrap().success());
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Applies an SLS file in which `HERE` is the minion's folder. Gives each state's return, by ID.
    async fn apply(&self, sls: &str, is_test: bool) -> Value {
        self.write(
            "salt/main.sls",
            sls.replace("HERE", &self.folder.path().to_string_lossy()),
        );
        let (states, _) = self
            .call("state.apply", json!(["main"]), json!({"test": is_test}))
            .await;
        let states = states
            .as_object()
            .unwrap_or_else(|| panic!("{states}"))
            .values();
        states
            .map(|state| (state["__id__"].as_str().unwrap(), state.clone()))
            .collect()
    }

    /// Asserts that a dry run finds work, that a run succeeds, and that a second run changes nothing.
    /// Gives what the first run returned.
    async fn converge(&self, sls: &str) -> Value {
        let mut runs = Vec::new();
        for is_test in [true, false, false] {
            runs.push(self.apply(sls, is_test).await);
        }
        let states = |run: usize| runs[run].as_object().unwrap().values();
        assert!(
            states(0).any(|state| state["result"].is_null()),
            "{:#}",
            runs[0]
        );
        assert!(
            states(1).all(|state| state["result"] == true),
            "{:#}",
            runs[1]
        );
        assert!(
            states(1).any(|state| state["changes"] != json!({})),
            "{:#}",
            runs[1]
        );
        let is_quiet = |state: &Value| state["result"] == true && state["changes"] == json!({});
        assert!(states(2).all(is_quiet), "{:#}", runs[2]);
        runs.swap_remove(1)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// The value of a call that must succeed.
    async fn get(&self, function: &str, args: Value) -> Value {
        let (value, retcode) = self.call(function, args, json!({})).await;
        assert_eq!(retcode, 0, "{function}: {value}");
        value
    }

    /// Asserts that a call fails, and names the cause.
    async fn refuses(&self, function: &str, args: Value, cause: &str) {
        let (value, retcode) = self.call(function, args, json!({})).await;
        assert!(
            retcode != 0 && value.to_string().contains(cause),
            "{function}: {value}"
        );
    }

    async fn call(&self, function: &str, args: Value, kwargs: Value) -> (Value, i32) {
        let reply = brine_modules::run(&self.context, &to_call(function, args, kwargs)).await;
        (reply.value, reply.retcode)
    }
}

fn load(folder: &Path) -> Context {
    Context::new(&MinionConfig::load(folder).unwrap().config)
}

fn to_call(function: &str, args: Value, kwargs: Value) -> Call {
    Call {
        function: function.to_owned(),
        args: serde_json::from_value(args).unwrap(),
        kwargs: serde_json::from_value(kwargs).unwrap(),
    }
}

async fn call(function: &str, args: Value, kwargs: Value) -> (Value, i32) {
    Minion::new().call(function, args, kwargs).await
}

#[track_caller]
fn wait_until(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !condition() {
        assert!(Instant::now() < deadline, "the condition never came true");
        sleep(Duration::from_millis(10));
    }
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

#[track_caller]
fn assert_fails((value, retcode): (Value, i32), start: &str) {
    assert!(value.as_str().unwrap().starts_with(start), "{value}");
    assert_eq!(retcode, 1);
}

#[tokio::test]
async fn arguments_bind_by_position_or_name() {
    assert_eq!(
        call("test.ping", json!([]), json!({})).await,
        (json!(true), 0)
    );
    assert_eq!(
        call("test.echo", json!([null]), json!({})).await,
        (json!(null), 0)
    );
    assert_eq!(
        call("test.echo", json!([]), json!({"text": [1.5]})).await,
        (json!([1.5]), 0)
    );
}

#[tokio::test]
async fn bad_calls_fail_in_salts_words() {
    assert_fails(
        call("no.such", json!([]), json!({})).await,
        "'no.such' is not available.",
    );
    assert_fails(
        call("test.echo", json!(["a"]), json!({"bogus": 1})).await,
        "ERROR executing 'test.echo': The following keyword arguments are not valid: bogus=1",
    );
    for (args, kwargs, cause) in [
        (
            json!([]),
            json!({}),
            "missing the argument 'text'\n\ntest.echo text",
        ),
        (json!(["a", "b"]), json!({}), "got 1 more positional"),
        (json!(["a"]), json!({"text": "b"}), "got multiple values"),
    ] {
        assert_fails(
            call("test.echo", args, kwargs).await,
            &format!("Passed invalid arguments to test.echo: {cause}"),
        );
    }
}

#[tokio::test]
async fn a_false_result_fails_the_job() {
    for (value, retcode) in [
        (json!({"result": false}), 1),
        (json!({"success": 0}), 1),
        (json!({"result": true}), 0),
        (json!(false), 0),
    ] {
        assert_eq!(
            call("test.echo", json!([value]), json!({})).await,
            (value, retcode)
        );
    }
}

#[tokio::test]
async fn static_grains_overlay_the_core_ones() {
    let (grains, retcode) = call("grains.items", json!([]), json!({})).await;
    assert_eq!(retcode, 0);
    assert_eq!(
        json!([grains["id"], grains["role"], grains["kernel"]]),
        json!(["web1", "db", "Custom"])
    );
    assert_eq!(
        grains["nodename"],
        fs::read_to_string("/proc/sys/kernel/hostname")
            .unwrap()
            .trim()
    );
    assert_eq!(grains["brineversion"], env!("CARGO_PKG_VERSION"));
    assert!(grains["num_cpus"].as_u64() > Some(0) && grains["mem_total"].as_u64() > Some(0));
    assert!(
        grains["ipv4"]
            .as_array()
            .unwrap()
            .contains(&json!("127.0.0.1"))
    );
    assert_eq!(grains["ip4_interfaces"]["lo"][0], "127.0.0.1");
}

#[tokio::test]
async fn key_finger_prefers_the_private_key() {
    let minion = Minion::new();
    let finger = || minion.call("key.finger", json!([]), json!({}));
    let (private, public) = (minion.path("minion.pem"), minion.path("minion.pub"));
    assert_fails(finger().await, "ERROR: there is no key at");

    let key = minion_key::generate(&private, 2048).unwrap();
    let expected = (json!(key.public().fingerprint().to_string()), 0);
    fs::write(&public, "stale").unwrap();
    assert_eq!(finger().await, expected);

    fs::write(&public, key.public().to_pem()).unwrap();
    fs::write(&private, "").unwrap();
    assert_fails(finger().await, "ERROR: cannot use the key file");
    fs::remove_file(&private).unwrap();
    assert_eq!(finger().await, expected);
}
