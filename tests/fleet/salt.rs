//! Moving in from a real Salt, and back. `scripts/test` installs it.

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use brine_lab::{Ran, wait_for};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, Uid, User};
use serde_json::{Value, json};

use crate::Result;
use crate::lab::{Lab, PATIENT, fingerprint};

fn program(name: &str) -> PathBuf {
    let folder = env::var_os("BRINE_TEST_SALT")
        .expect("BRINE_TEST_SALT must name the folder of Salt's programs, as under scripts/test");
    Path::new(&folder).join(name)
}

/// The config folder of a Salt master or minion, which is also its `root_dir`.
struct Salt(PathBuf);

/// Salt's daemons fork, so the whole group is killed.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = killpg(Pid::from_raw(self.0.id().cast_signed()), Signal::SIGKILL);
        drop(self.0.wait());
    }
}

impl Salt {
    fn new(dir: PathBuf, kind: &str, options: &str) -> Result<Self> {
        let user = User::from_uid(Uid::effective())?.map(|user| user.name);
        fs::create_dir_all(dir.join("states"))?;
        fs::create_dir_all(dir.join("pillar"))?;
        let config = format!(
            "root_dir: {0}\nuser: {1}\nenable_fqdns_grains: False\n\
             file_roots: {{base: [{0}/states]}}\npillar_roots: {{base: [{0}/pillar]}}\n{options}\n",
            dir.display(),
            json!(user)
        );
        fs::write(dir.join(kind), config)?;
        Ok(Self(dir))
    }

    fn command(&self, name: &str, args: &[&str]) -> Command {
        let mut command = Command::new(program(name));
        command
            .arg("-c")
            .arg(&self.0)
            .args(args)
            .stdin(Stdio::null());
        command
    }

    #[track_caller]
    fn run(&self, name: &str, args: &[&str]) -> Result<Ran> {
        let ran = Ran::from(self.command(name, args).output()?);
        assert_eq!(ran.code, Some(0), "{args:?}: {ran:?}");
        Ok(ran)
    }

    fn start(&self, name: &str) -> Result<Running> {
        let mut command = self.command(name, &["-l", "quiet"]);
        command
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0);
        Ok(Running(command.spawn()?))
    }

    fn pki(&self, kind: &str) -> PathBuf {
        self.0.join("etc/salt/pki").join(kind)
    }

    fn fallback(&self, source: &str) -> String {
        format!(
            "salt_call_fallback: {source}\nsalt_call: {}\nsalt_config_dir: {}\n",
            program("salt-call").display(),
            self.0.display()
        )
    }
}

fn contents(folder: &Path) -> Result<BTreeMap<PathBuf, Vec<u8>>> {
    let read = |entry: std::io::Result<fs::DirEntry>| {
        let entry = entry?;
        Ok((entry.file_name().into(), fs::read(entry.path())?))
    };
    fs::read_dir(folder)?.map(read).collect()
}

/// The state that `docs/migrating.md` prints, so that the page cannot go stale.
fn rollout_state() -> &'static str {
    let page = include_str!("../../docs/migrating.md");
    let (_, rest) = page.split_once("brine-minion-config:\n").unwrap();
    rest.split_once("\n\n").unwrap().0
}

#[test]
fn a_fleet_that_salt_enrolled_is_imported_and_driven_and_can_go_back() -> Result {
    let mut lab = Lab::start(1, &[])?;
    let address = lab.address(9);
    let options = format!("interface: {address}");
    let salt_master = Salt::new(lab.file("salt-master"), "master", &options)?;
    let options = format!("id: web1\nmaster: {address}\nacceptance_wait_time: 1");
    let salt_minion = Salt::new(lab.file("salt-minion"), "minion", &options)?;
    let (pki, minion_pki) = (salt_master.pki("master"), salt_minion.pki("minion"));

    let finger = lab.masters[0].query("brine-key", &["-f", "master.pub"]);
    let pillar = json!({"brine": {
        "masters": [lab.address(0)],
        "finger": finger["local"]["master.pub"],
    }});
    let pillars = salt_master.0.join("pillar");
    fs::write(pillars.join("top.sls"), "base: {'*': [brine]}")?;
    fs::write(pillars.join("brine.sls"), pillar.to_string())?;
    let conf = lab.add_minion("unnamed", 5, "")?.dir.join("minion.d");
    let rollout = format!("brine-minion-config:\n{}", rollout_state())
        .replace("/etc/brine/minion.d", conf.to_str().unwrap());
    let states = salt_master.0.join("states");
    fs::write(states.join("brine.sls"), rollout)?;
    let motd = lab.file("motd");
    let state = format!(
        "{}:\n  file.managed:\n    - contents: led by {{{{ pillar.brine.masters[0] }}}}",
        motd.display()
    );
    fs::write(states.join("motd.sls"), state)?;
    fs::write(states.join("top.sls"), "base: {'*': [motd]}")?;

    let _master = salt_master.start("salt-master")?;
    let _minion = salt_minion.start("salt-minion")?;
    wait_for("Salt's request", || {
        pki.join("minions_pre/web1").exists().then_some(())
    })?;
    salt_master.run("salt-key", &["-y", "-a", "web1"])?;
    let salt = |args: &[&str]| {
        let mut command = salt_master.command("salt", &[&["-t", "20", "web1"], args].concat());
        wait_for("Salt's minion", || {
            command.output().ok().filter(|ran| ran.status.success())
        })
    };
    salt(&["state.apply", "brine"])?;
    let salts_files = contents(&minion_pki)?;

    let imported = lab.masters[0].run(
        "brine-cluster",
        &["import-salt", "-y", pki.to_str().unwrap()],
    )?;
    assert_eq!(imported.code, Some(0), "{imported:?}");
    let programs = format!(
        "salt_call: {}\nsalt_config_dir: {}",
        program("salt-call").display(),
        salt_minion.0.display()
    );
    lab.minions[0].configure(&programs)?;
    lab.minions[0].start()?;
    lab.ping(0, &["web1"])?;
    let fingers = Ran::from(salt(&["key.finger", "--out=json"])?);
    assert_eq!(fingers.json()["web1"], fingerprint(&lab.minions[0]));
    assert!(!lab.minions[0].pki_dir().join("minion.pem").exists());
    assert!(!lab.minions[0].console().contains("WARN"));

    let applied = lab.masters[0].run("brine", &[PATIENT, "*", "state.apply"])?;
    assert_eq!(applied.code, Some(0), "{applied:?}");
    assert!(
        applied.stdout.contains("\nSucceeded: 1 (changed=1)\n"),
        "{applied:?}"
    );
    assert_eq!(
        fs::read_to_string(motd)?,
        format!("led by {}\n", lab.address(0))
    );
    assert_eq!(contents(&minion_pki)?, salts_files);

    // The way back: Salt forgets the minion, and learns of it again from the export alone.
    let export = lab.file("export");
    lab.key(0, &["--export", export.to_str().unwrap()])?;
    fs::rename(pki.join("minions"), lab.file("old-minions"))?;
    fs::rename(export.join("minions"), pki.join("minions"))?;
    assert_eq!(
        contents(&pki.join("minions"))?,
        contents(&lab.file("old-minions"))?
    );
    let pinged = salt_minion.run("salt-call", &["test.ping", "--out=json"])?;
    assert_eq!(pinged.json(), json!({"local": true}));
    Ok(())
}

fn masterless() -> Result<(Lab, Salt)> {
    let mut lab = Lab::start(1, &[])?;
    let salt = Salt::new(lab.file("salt"), "minion", "id: web1\nmaster: 127.0.0.1")?;
    lab.start_minions(&["web1"], &salt.fallback("local"))?;
    lab.key(0, &["-A"])?;
    Ok((lab, salt))
}

#[test]
fn arguments_results_and_retcodes_pass_through_salt_call_unchanged() -> Result {
    let (lab, salt) = masterless()?;
    let modules = salt.0.join("var/cache/salt/minion/extmods/modules");
    fs::create_dir_all(&modules)?;
    let module = "def back(*args, **kwargs):\n    print('noise', end='')\n    __context__['retcode'] = 7\n    \
                  return [args, {k: v for k, v in kwargs.items() if not k.startswith('__pub')}]\n";
    fs::write(modules.join("mirror.py"), module)?;

    let words = [
        "'123'",
        "--local",
        "a #b",
        "two\nlines\t\\ \"é😀\"",
        "",
        "-7",
        "0.1",
        "1.0e+300",
        "None",
        "'None'",
        "12:30",
        "[yes, 'yes', {a: [], '#': {}}]",
        "text='0755'",
        "map={k: 1.5}",
    ];
    let native = lab.job(
        0,
        &[&[PATIENT, "web1", "test.arg_clean", "--"], &words[..]].concat(),
    )?;
    let native = &native.json()["web1"];
    assert_eq!(native["args"].as_array().unwrap().len(), 12);
    let args = [
        &["--retcode-passthrough", "--out=json", "mirror.back", "--"],
        &words[..],
    ]
    .concat();
    let mirrored = lab.minions[0].run("brine-call", &args)?;
    assert_eq!(
        mirrored.json()["local"],
        json!([native["args"], native["kwargs"]]),
        "{mirrored:?}"
    );
    assert_eq!(mirrored.code, Some(7));

    for missing in ["nosuch.function", "mirror.bac", "--version"] {
        let ran = lab.job(0, &[PATIENT, "web1", "--", missing])?;
        let expected = json!({"web1": format!("'{missing}' is not available.")});
        assert_eq!((ran.json(), ran.code), (expected, Some(1)));
    }
    Ok(())
}

/// Gives the stored result of a job to Salt's own outputter.
const SALTS_OUTPUTTER: &str = "\
import json, sys, salt.config, salt.output
opts = salt.config.minion_config(sys.argv[1] + '/minion')
for mode in sys.argv[3:]:
    options = dict(opts, color=False, state_output=mode)
    salt.output.display_output(json.loads(sys.argv[2]), 'highstate', options)
";

#[test]
fn a_state_run_prints_exactly_as_in_salt() -> Result {
    let (lab, salt) = masterless()?;
    let states = "\
clean: test.succeed_without_changes
changed:
  cmd.run:
    - name: printf 'one\\ntwo'
failed:
  test.fail_without_changes:
    - comment: \"first\\nsecond\"
warned:
  test.configurable_test_state:
    - changes: False
    - warnings: [careful]
untried: undecided.state
";
    let modules = salt.0.join("var/cache/salt/minion/extmods/states");
    fs::create_dir_all(&modules)?;
    let module = "def state(name): return dict(name=name, result=None, changes={}, comment='')";
    fs::write(modules.join("undecided.py"), module)?;
    fs::write(salt.0.join("states/mixed.sls"), states)?;
    let ran = lab.masters[0].run(
        "brine",
        &[PATIENT, "--show-jid", "web1", "state.apply", "mixed"],
    )?;
    assert_eq!(ran.code, Some(1), "{ran:?}");
    let (jid, printed) = ran
        .stdout
        .strip_prefix("jid: ")
        .unwrap()
        .split_once('\n')
        .unwrap();
    assert!(printed.contains("(unchanged=1, changed=1)\n"), "{printed}");
    let job = lab.masters[0].query("brine-run", &["jobs.list_job", jid]);
    assert_eq!(job["Result"]["web1"]["retcode"], 2);

    let modes = ["full", "terse", "mixed", "changes"];
    let mut brines = String::new();
    for mode in modes {
        let args = ["jobs.lookup_jid", jid, "--state-output", mode];
        brines += &lab.masters[0].run("brine-run", &args)?.stdout;
    }
    assert!(brines.starts_with(printed));
    let stored: Value = lab.look_up(0, jid);
    let mut python = Command::new(program("python"));
    python
        .args(["-c", SALTS_OUTPUTTER])
        .arg(&salt.0)
        .arg(stored.to_string())
        .args(modes);
    let salts = Ran::from(python.output()?);
    // On a short line, Salt runs a warning into the state's name, and does not count it.
    let comparable = |text: &str| {
        let lines = text.lines().map(|line| line.trim_start_matches("careful"));
        let lines = lines.filter(|line| !line.trim_start().starts_with("Warnings:"));
        lines.collect::<Vec<_>>().join("\n")
    };
    assert!(
        salts.stdout.starts_with(printed),
        "{printed}\n{}\n{}",
        salts.stdout,
        salts.stderr
    );
    assert_eq!(comparable(&brines), comparable(&salts.stdout));

    let broken = lab.masters[0].run("brine", &[PATIENT, "web1", "state.apply", "absent"])?;
    assert_eq!(
        (broken.code, &*broken.stdout),
        (
            Some(1),
            "web1:\n    Data failed to compile:\n----------\n    No matching sls found for 'absent' in env 'base'\n"
        )
    );
    Ok(())
}
