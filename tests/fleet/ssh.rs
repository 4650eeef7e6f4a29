//! `brine-ssh`, against a real sshd.

mod install;
mod server;

use std::fs;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use brine_lab::{Ran, wait_until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use self::server::Sshd;
use crate::Result;
use crate::lab::{cause, each, finish};

fn one_host() -> Result<Sshd> {
    let sshd = Sshd::start()?;
    sshd.roster(json!({"web1": {}}))?;
    Ok(sshd)
}

#[test]
fn states_are_served_from_the_folders_and_each_host_gets_its_own_pillar() -> Result {
    let sshd = Sshd::start()?;
    sshd.roster(json!({"web1": {}, "web2": {}}))?;
    for (path, text) in [
        ("salt/top.sls", "base: {'*': [words]}"),
        ("salt/words.sls", crate::revisions::WORDS),
        ("salt/word", "file"),
        ("pillar/top.sls", "base: {web1: [one], web2: [two]}"),
        ("pillar/one.sls", "word: one"),
        ("pillar/two.sls", "word: two"),
    ] {
        let path = sshd.file(path);
        fs::create_dir_all(path.with_file_name(""))?;
        fs::write(path, text)?;
    }
    let mut config = fs::read_to_string(sshd.file("master")).unwrap_or_default();
    config += "\nfile_roots: {base: [salt]}\npillar_roots: {base: [pillar]}\n";
    fs::write(sshd.file("master"), config)?;
    let ran = sshd.run(&["*", "state.apply", "queue=True"])?;
    assert_eq!(
        crate::revisions::last_names(&ran),
        json!({"web1": "file:one", "web2": "file:two"})
    );
    Ok(())
}

#[track_caller]
fn assert_pings(ran: Ran, hosts: &[&str]) {
    assert_eq!(
        (ran.json(), ran.code),
        (each(hosts, true), Some(0)),
        "{ran:?}"
    );
}

#[track_caller]
fn assert_offline(ran: Ran, words: &str) {
    let shown = &ran.json()["web1"];
    assert_eq!(
        (cause(shown), ran.code),
        (Some("offline"), Some(1)),
        "{ran:?}"
    );
    assert!(shown.as_str().unwrap().contains(words), "{shown}");
}

#[test]
fn targets_functions_and_exit_codes_are_those_of_brine() -> Result {
    let sshd = Sshd::start()?;
    sshd.roster(
        json!({"web1": {"grains": {"role": "web"}}, "db1": {}, "down": {"port": server::PORT + 1}}),
    )?;
    fs::write(
        sshd.file("master"),
        "ssh_list_nodegroups: {up: 'web1, db1'}",
    )?;
    fs::write(sshd.file("home/.bashrc"), "printf 'a login script talks'")?;
    assert_pings(sshd.run(&["-N", "up", "test.ping"])?, &["db1", "web1"]);
    let subnet = format!("S@{} and not d*", sshd.address);
    assert_eq!(
        sshd.run(&["-C", &subnet, "--preview-target"])?.json(),
        json!(["web1"])
    );
    let grains = sshd.run(&["-G", "role:web", "grains.item", "id", "role"])?;
    assert_eq!(
        grains.json(),
        json!({"web1": {"id": "web1", "role": "web"}})
    );
    let typed = sshd.run(&["db1", "test.arg_clean", "1", "'; $(x)", "k=[a]"])?;
    assert_eq!(
        typed.json()["db1"],
        json!({"args": [1, "'; $(x)"], "kwargs": {"k": ["a"]}})
    );

    let ran = sshd.run(&["-L", "web1,down,typo", "test.ping"])?;
    let shown = ran.json();
    assert_eq!((&shown["web1"], ran.code), (&json!(true), Some(1)));
    assert_eq!(
        [cause(&shown["down"]), cause(&shown["typo"])],
        [Some("offline"), Some("unknown")]
    );
    assert!(ran.stdout.contains("Connection refused"), "{ran:?}");
    assert_eq!(sshd.run(&["db1", "cmd.run", "exit 3"])?.code, Some(1));
    assert_eq!(sshd.run(&["nothing", "test.ping"])?.code, Some(2));
    assert_eq!(sshd.run(&["-C", "(", "test.ping"])?.code, Some(2));
    assert_eq!(sshd.run(&["db1"])?.code, Some(64));
    Ok(())
}

#[test]
fn a_raw_command_copies_nothing_and_goes_by_sshs_own_config() -> Result {
    let sshd = Sshd::start()?;
    let jumping = json!({"ssh_options": ["ProxyJump=alias"]});
    sshd.roster(json!({"web1": {"host": "alias", "port": null, "priv": null}, "far": jumping}))?;
    let ran = sshd.run(&["*", "-r", "echo a,b; echo", "c >&2; exit 3"])?;
    let expected = json!({"retcode": 3, "stdout": "a,b\n", "stderr": "c\n"});
    assert_eq!(
        (ran.json(), ran.code),
        (each(&["far", "web1"], expected), Some(1)),
        "{ran:?}"
    );
    assert_eq!(sshd.logins()?, 3);
    assert!(!sshd.cache().exists());
    Ok(())
}

#[test]
fn host_keys_are_checked_and_an_open_connection_serves_only_its_own_terms() -> Result {
    let sshd = one_host()?;
    let ping = |flags: &[&str]| {
        sshd.run(&[&["web1", "test.ping", "--control-persist=80"], flags].concat())
    };
    fs::remove_file(sshd.file("known_hosts"))?;
    assert_offline(ping(&[])?, "Host key verification failed");
    assert_pings(ping(&["--no-host-keys"])?, &["web1"]);
    assert_offline(ping(&[])?, "Host key verification failed");
    sshd.know_as("other_key")?;
    assert_offline(ping(&[])?, "REMOTE HOST IDENTIFICATION HAS CHANGED");
    assert_eq!(sshd.logins()?, 1);

    fs::remove_file(sshd.file("known_hosts"))?;
    assert_pings(ping(&["-i"])?, &["web1"]);
    for _ in 0..3 {
        assert_pings(ping(&[])?, &["web1"]);
    }
    assert_eq!(sshd.logins()?, 3);
    sshd.roster(json!({"web1": {"priv": null}}))?;
    assert_offline(
        ping(&["--priv", sshd.file("other_key").to_str().unwrap()])?,
        "Permission denied",
    );
    assert_offline(
        ping(&[
            "--priv",
            sshd.file("key").to_str().unwrap(),
            "--user=no-such-user",
        ])?,
        "no-such-user@",
    );
    Ok(())
}

#[test]
fn the_program_is_copied_once_and_again_if_it_is_damaged() -> Result {
    let sshd = one_host()?;
    let ping = || sshd.run(&["web1", "test.ping"]);
    assert_pings(ping()?, &["web1"]);
    let [copy] = &sshd.cached_programs()[..] else {
        panic!("{:?}", sshd.cached_programs())
    };
    let first = copy.metadata()?;
    assert_pings(ping()?, &["web1"]);
    assert_eq!(
        (copy.metadata()?.ino(), copy.metadata()?.modified()?),
        (first.ino(), first.modified()?)
    );

    for length in [0, first.len() / 2, first.len()] {
        let damaged = copy.with_file_name("damaged");
        fs::copy(copy, &damaged)?;
        let mut file = fs::File::options().append(true).open(&damaged)?;
        file.set_len(length)?;
        file.write_all(b"#")?;
        drop(file);
        fs::rename(damaged, copy)?;
        assert_pings(ping()?, &["web1"]);
        assert_eq!(copy.metadata()?.len(), first.len());
    }
    assert_pings(sshd.run(&["web1", "test.ping", "--wipe"])?, &["web1"]);
    assert_eq!(fs::read_dir(sshd.cache())?.count(), 0);
    Ok(())
}

#[test]
fn a_host_on_which_the_program_cannot_run_says_why_and_gets_no_job() -> Result {
    let sshd = one_host()?;
    let ran = sshd.file("ran");
    let touch = || sshd.run(&["web1", "file.touch", ran.to_str().unwrap()]);
    for (program, script, words) in [
        ("uname", "echo FreeBSD amd64", "cannot run on FreeBSD amd64"),
        ("uname", "echo Linux vax", "cannot run on Linux vax"),
        (
            "head",
            "/usr/bin/head \"$@\" | tr a b",
            "sha256sum does not confirm",
        ),
        ("head", "exit 1", "cannot store the program"),
        ("chmod", "true", "mounted noexec"),
    ] {
        sshd.stand_in(program, script)?;
        assert_offline(touch()?, words);
        assert_eq!(
            sshd.cached_programs().len(),
            usize::from(program == "chmod")
        );
        fs::remove_file(sshd.file("bin").join(program))?;
    }
    fs::set_permissions(sshd.cache(), fs::Permissions::from_mode(0o770))?;
    assert_offline(touch()?, "is not a private folder");
    assert!(!ran.exists());
    Ok(())
}

#[test]
fn every_host_is_accounted_for_after_ctrl_c_or_a_lost_connection() -> Result {
    let sshd = Sshd::start()?;
    sshd.roster(json!({"a": {}, "b": {}}))?;
    let started = sshd.file("started");
    let held = format!(
        "echo $PPID >> {0}; while [ -e {0} ]; do sleep 0.05; done",
        started.display()
    );
    let start = |target| -> Result<_> {
        let args = [target, "--max-procs=1", "cmd.run", &held];
        let command = sshd.command(&sshd.file(""), &args).spawn()?;
        let pid = || fs::read_to_string(&started).ok()?.trim().parse().ok();
        wait_until("the job's start", || pid().is_some())?;
        Ok((command, Pid::from_raw(pid().unwrap())))
    };

    let (command, _) = start("*")?;
    kill(Pid::from_raw(command.id().try_into()?), Signal::SIGINT)?;
    let ran = finish(command)?;
    let shown = ran.json();
    assert_eq!(
        [cause(&shown["a"]), cause(&shown["b"])],
        [Some("unreachable"), Some("offline")]
    );
    assert_eq!((ran.code, sshd.logins()?), (Some(130), 1));
    fs::remove_file(&started)?;

    let (command, program) = start("b")?;
    kill(program, Signal::SIGKILL)?;
    let ran = finish(command)?;
    assert_eq!(
        (cause(&ran.json()["b"]), ran.code),
        (Some("unreachable"), Some(1)),
        "{ran:?}"
    );
    assert_eq!(fs::read_to_string(&started)?.lines().count(), 1);
    Ok(())
}

/// sudo refuses an unknown user whoever asks, and whatever rules this host has.
#[test]
fn a_refusal_of_sudo_is_reported() -> Result {
    let sshd = Sshd::start()?;
    fs::set_permissions(sshd.file("thin"), fs::Permissions::from_mode(0o1777))?;
    sshd.roster(json!({"web1": {"sudo_user": "no-such-user"}}))?;
    assert_offline(sshd.run(&["web1", "--sudo", "cmd.run", "id -un"])?, "sudo");
    Ok(())
}

/// Only root can use sudo without a rule that a test must not add.
#[test]
fn as_root_sudo_changes_the_user() -> Result {
    crate::users::require_root()?;
    let sshd = Sshd::start()?;
    fs::set_permissions(sshd.file("thin"), fs::Permissions::from_mode(0o1777))?;
    sshd.roster(json!({"web1": {"sudo_user": "nobody"}}))?;
    let ran = sshd.run(&["web1", "--sudo", "cmd.run", "id -un"])?;
    assert_eq!(ran.json(), json!({"web1": "nobody"}), "{ran:?}");
    let raw = sshd.run(&["web1", "--sudo", "-r", "id -un; echo 'it'\\''s'"])?;
    assert_eq!(raw.json()["web1"]["stdout"], "nobody\nit's\n");
    assert_eq!(
        sshd.run(&["web1", "--sudo", "--wipe", "test.ping"])?.code,
        Some(0)
    );
    assert_ne!(
        sshd.run(&["web1", "cmd.run", "id -un"])?.json()["web1"],
        "nobody"
    );
    Ok(())
}
