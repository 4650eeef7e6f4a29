//! Files and pillar, from a master's folders to its minions.

mod git;
mod mine;
mod minions;
mod secret;

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::time::Duration;

use brine_lab::{Condition, Daemon, Line, Network, Ran, Rule, wait_until};
use serde_json::{Value, json};

use crate::Result;
use crate::lab::{Lab, PATIENT, column, each, finish, wait_for_warning};

/// A state whose name is `FILE:PILLAR`: what the file `word` holds, and the pillar of that name.
pub(crate) const WORDS: &str =
    "{% import_text 'word' as word %}\n'{{ word }}:{{ pillar.word }}': test.nop";

pub(crate) fn write(master: &Daemon, files: &[(&str, &str)]) -> Result {
    Ok(master.serve(files)?)
}

/// A tree whose highstate is [`WORDS`], with this word in both places.
pub(crate) fn write_words(master: &Daemon, word: &str) -> Result {
    let top = "base: {'*': [words]}";
    write(
        master,
        &[
            ("salt/top.sls", top),
            ("salt/words.sls", WORDS),
            ("salt/word", word),
            ("pillar/top.sls", top),
            ("pillar/words.sls", &format!("word: {word}")),
        ],
    )
}

/// The name of each minion's last state.
#[track_caller]
pub(crate) fn last_names(ran: &Ran) -> Value {
    assert_eq!(ran.code, Some(0), "{ran:?}");
    let last = |states: &Value| {
        states
            .as_object()
            .unwrap()
            .values()
            .max_by_key(|state| state["__run_num__"].as_u64())
            .unwrap()["name"]
            .clone()
    };
    let all = ran.json();
    all.as_object()
        .unwrap()
        .iter()
        .map(|(id, states)| (id, last(states)))
        .collect()
}

#[track_caller]
pub(crate) fn apply(lab: &Lab, master: usize, more: &[&str]) -> Result<Value> {
    Ok(last_names(&lab.job(
        master,
        &[&[PATIENT, "*", "state.apply"], more].concat(),
    )?))
}

#[track_caller]
pub(crate) fn run(master: &Daemon, args: &[&str]) -> Result<Value> {
    let ran = master.run("brine-run", &[args, &["--out=json"]].concat())?;
    assert_eq!(ran.code, Some(0), "{ran:?}");
    Ok(ran.json())
}

#[test]
fn an_edit_counts_for_the_next_command_and_can_be_staged_and_rolled_back() -> Result {
    let mut lab = Lab::start(1, &["a", "b"])?;
    let master = &lab.masters[0];
    write_words(master, "one")?;
    assert_eq!(apply(&lab, 0, &[])?, each(&["a", "b"], "one:one"));
    write_words(master, "two")?;
    let called = lab.minions[0].run("brine-call", &["state.apply", "--out=json"])?;
    assert_eq!(last_names(&called), json!({"local": "two:two"}));

    let listed = run(master, &["fileserver.revisions"])?;
    let [first, second] =
        [0, 1].map(|place| listed[place]["revision"].as_str().unwrap().to_owned());
    assert_eq!(
        (&listed[1]["current"], &listed[1]["published"]["by"]),
        (&json!(true), &json!("file_roots"))
    );
    let shown = master.run("brine", &[PATIENT, "a", "state.apply"])?.stdout;
    assert!(shown.contains(&format!("Revision: {second}")), "{shown}");
    assert_eq!(
        run(master, &["fileserver.file_list"])?,
        json!(["top.sls", "word", "words.sls"])
    );
    assert_eq!(run(master, &["fileserver.envs"])?, json!(["base"]));
    let diff = run(master, &["fileserver.diff"])?;
    assert!(
        diff["files"]["base:word"]
            .as_str()
            .unwrap()
            .contains("\n+two"),
        "{diff}"
    );
    assert_eq!(diff["pillar"], json!({"base:words.sls": "changed"}));

    assert_eq!(run(master, &["fileserver.rollback"])?["revision"], first);
    let ran = lab.job(0, &[PATIENT, "a", "state.apply"])?;
    assert_eq!(last_names(&ran), json!({"a": "one:one"}));
    assert!(ran.stderr.contains("fileserver.update"), "{ran:?}");

    write_words(master, "three")?;
    let staged = run(master, &["fileserver.update", "activate=False"])?;
    let staged = staged["revision"].as_str().unwrap();
    assert_eq!(
        apply(&lab, 0, &["--revision", staged])?,
        each(&["a", "b"], "three:three")
    );
    assert_eq!(apply(&lab, 0, &[])?, each(&["a", "b"], "one:one"));
    assert_eq!(
        lab.job(0, &["a", "state.apply", "--revision=abcdef0"])?
            .code,
        Some(1)
    );
    run(master, &["fileserver.update"])?;

    // What the master remembers of its folders outlives it.
    lab.masters[0].stop()?;
    write_words(&lab.masters[0], "four")?;
    lab.masters[0].start()?;
    assert_eq!(apply(&lab, 0, &[])?, each(&["a", "b"], "four:four"));
    Ok(())
}

#[test]
fn a_revision_outlives_its_master_and_no_stale_or_missing_folder_replaces_it() -> Result {
    const MINIONS: [&str; 2] = ["a", "b"];
    let mut lab = Lab::start(3, &MINIONS)?;
    write_words(&lab.masters[0], "new")?;
    run(&lab.masters[0], &["fileserver.update"])?;
    lab.masters[0].wipe()?;

    write_words(&lab.masters[1], "stale")?;
    assert_eq!(apply(&lab, 1, &[])?, each(&MINIONS, "new:new"));
    wait_for_warning(&lab.masters[2], "not the cluster's current revision")?;
    assert_eq!(
        column(&lab.masters[2].status(), "folders"),
        json!([null, "differ", "missing"])
    );

    // Once its folders are current, an edit there counts, unless it takes all of a root away.
    write_words(&lab.masters[1], "new")?;
    assert_eq!(apply(&lab, 1, &[])?, each(&MINIONS, "new:new"));
    let pillar = lab.masters[1].dir.join("srv/pillar");
    fs::rename(&pillar, lab.file("unmounted"))?;
    assert_eq!(apply(&lab, 1, &[])?, each(&MINIONS, "new:new"));
    wait_for_warning(&lab.masters[2], "is missing or has no files")?;
    fs::rename(lab.file("unmounted"), &pillar)?;
    write_words(&lab.masters[1], "newer")?;
    assert_eq!(apply(&lab, 1, &[])?, each(&MINIONS, "newer:newer"));

    // So does the target of a link.
    let (linked, target) = (
        lab.masters[1].dir.join("srv/salt/linked"),
        lab.file("target"),
    );
    fs::write(&target, "")?;
    symlink(&target, linked)?;
    apply(&lab, 1, &[])?;
    fs::remove_file(target)?;
    assert!(run(&lab.masters[1], &["fileserver.file_list"])?[0] == "linked");
    wait_for_warning(&lab.masters[2], "has lost its target")?;

    lab.masters[2].kill();
    write_words(&lab.masters[1], "alone")?;
    let refused = lab.masters[1].run("brine-run", &["fileserver.update"])?;
    assert!(
        refused.code == Some(1) && refused.stderr.contains("quorum"),
        "{refused:?}"
    );
    Ok(())
}

#[test]
fn one_revision() -> Result {
    let mut lab = Lab::start(3, &["a"])?;
    // The file is too large to come along with the others, so it is fetched in the middle of the run.
    let (large, copy) = ("1".repeat(1 << 20), lab.file("copy"));
    let states = json!({
        "held": {"cmd.run": [{"name": lab.held_command("held")}]},
        "copy": {"file.managed": [{"name": copy}, {"source": "salt://large"}]},
        "pillar": {"test.succeed_with_changes": [{"reload_pillar": true}]},
        "words": {"file.managed": [{"name": lab.file("words")}, {"contents_pillar": "word"}]},
    });
    write_words(&lab.masters[1], "one")?;
    write(
        &lab.masters[1],
        &[
            ("salt/slow.sls", &states.to_string()),
            ("salt/large", &large),
        ],
    )?;
    let job = lab.spawn_job(1, &[PATIENT, "a", "state.apply", "slow"])?;
    lab.wait_for_starts("held", 1)?;

    write_words(&lab.masters[1], "two")?;
    write(&lab.masters[1], &[("salt/large", "2")])?;
    run(&lab.masters[1], &["fileserver.update"])?;
    lab.masters[0].kill();
    lab.release("held")?;
    let ran = finish(job)?;
    assert_eq!(ran.code, Some(0), "{ran:?}");
    assert!(fs::read_to_string(copy)? == large);
    assert_eq!(fs::read_to_string(lab.file("words"))?, "one\n");
    assert_eq!(apply(&lab, 2, &[])?, json!({"a": "two:two"}));
    Ok(())
}

#[test]
fn no_state_runs_on_a_broken_pillar_and_a_slow_one_holds_up_nobody_else() -> Result {
    let lab = Lab::start(1, &["a", "b"])?;
    let (master, made) = (&lab.masters[0], lab.file("made"));
    write_words(master, "one")?;
    let broken = "other: hunter2\nword: {{ nothing['hunter3'] }}";
    write(
        master,
        &[
            ("salt/make.sls", &format!("{}: file.touch", made.display())),
            ("pillar/words.sls", broken),
        ],
    )?;
    let ran = lab.job(0, &[PATIENT, "a", "state.apply", "make"])?;
    assert!(
        ran.code == Some(1) && ran.stdout.contains("in words.sls, line 2") && !made.exists(),
        "{ran:?}"
    );
    assert!(
        !format!("{ran:?}{}", master.console()).contains("hunter"),
        "{ran:?}"
    );
    let shown = master.run("brine-run", &["pillar.show_pillar", "a"])?;
    assert!(
        shown.code == Some(1) && shown.stderr.contains("undefined"),
        "{shown:?}"
    );

    let slow = format!(
        "word: {{{{ salt['cmd.shell']({:?}) if grains.id == 'a' else 'quick' }}}}",
        lab.held_command("pillar")
    );
    write(master, &[("pillar/words.sls", &slow)])?;
    let waiting = lab.spawn_job(0, &[PATIENT, "a", "state.apply"])?;
    lab.wait_for_starts("pillar", 1)?;
    assert_eq!(
        last_names(&lab.job(0, &[PATIENT, "b", "state.apply"])?),
        json!({"b": "one:quick"})
    );
    lab.release("pillar")?;
    assert_eq!(last_names(&finish(waiting)?), json!({"a": "one:done"}));
    Ok(())
}

#[test]
fn a_tree_reaches_a_minion_as_it_is_on_the_master() -> Result {
    let options = "file_ignore_glob: '*.swp'\nstate_top: main.sls\nnodegroups: {web: 'a or z'}\n\
        ext_pillar: [cmd_json: 'echo {\\\"from\\\": \\\"%s\\\"}']\n";
    let lab = Lab::start_with(1, options, &["a"])?;
    let (master, copy) = (&lab.masters[0], lab.file("copy"));
    let states = format!(
        "{}: {{file.recurse: [source: salt://d, file_mode: keep, keep_symlinks: true, include_empty: true]}}\n\
         '{{{{ pillar.ports[80] }}}} {{{{ pillar.from }}}}': test.nop",
        copy.display()
    );
    write(
        master,
        &[
            ("salt/main.sls", "base: {web: [match: nodegroup, all]}"),
            ("salt/all.sls", &states),
            ("salt/d/run me.sh", "#!/bin/sh\necho ran $1"),
            ("salt/d/x.swp", ""),
            ("pillar/main.sls", "base: {'*': [ports]}"),
            ("pillar/ports.sls", "ports: {80: http}"),
        ],
    )?;
    let folder = master.dir.join("srv/salt/d");
    fs::set_permissions(folder.join("run me.sh"), fs::Permissions::from_mode(0o751))?;
    fs::create_dir(folder.join("empty"))?;
    symlink("run me.sh", folder.join("link"))?;

    assert_eq!(apply(&lab, 0, &[])?, json!({"a": "http a"}));
    assert_eq!(copy.join("run me.sh").metadata()?.mode() & 0o777, 0o751);
    assert_eq!(copy.join("link").read_link()?.to_str(), Some("run me.sh"));
    assert!(copy.join("empty").is_dir() && !copy.join("x.swp").exists());
    let ran = lab.job(0, &[PATIENT, "a", "cmd.script", "salt://d/link", "well"])?;
    assert_eq!(ran.json()["a"]["stdout"], "ran well", "{ran:?}");
    let outside = lab.job(
        0,
        &[
            PATIENT,
            "a",
            "cp.get_file_str",
            "salt://../pillar/ports.sls",
        ],
    )?;
    assert_eq!(outside.json(), json!({"a": false}));
    Ok(())
}

#[test]
fn many_files_take_few_round_trips_and_unchanged_ones_do_not_move() -> Result {
    // At one round trip for each file, or with their content sent again, no job would end in time.
    const FILES: usize = 600;
    let (mut lab, mut network) = (Lab::empty()?, Network::of_relays()?);
    network.add_cluster(&mut lab, 1, "")?;
    lab.masters[0].start()?;
    lab.add_minion("a", network.front(0), "")?.start()?;
    lab.wait_for_keys(0, "minions_pre", 1)?;
    lab.key(0, &["-A"])?;
    let master = &lab.masters[0];
    for number in 0..FILES {
        let (state, bulk) = (
            format!("s{number}: test.nop"),
            format!("{number:010}").repeat(1000),
        );
        write(
            master,
            &[
                (&format!("salt/s{number}/init.sls"), &state),
                (&format!("salt/bulk/{number}"), &bulk),
            ],
        )?;
    }
    let copy = format!(
        "copy: {{file.recurse: [name: {}, source: salt://bulk]}}",
        lab.file("copy").display()
    );
    write(
        master,
        &[
            ("salt/top.sls", "base: {'*': ['s*']}"),
            ("salt/copy.sls", &copy),
        ],
    )?;
    let mut within_time = |line, args: &[&str]| -> Result {
        let rule = network.impose(Rule {
            near: vec![lab.minions[0].dir.clone()],
            far: vec![master.dir.clone()],
            condition: Condition::Slow(line),
        })?;
        let mut job = lab.spawn_job(
            0,
            &[&[PATIENT, "--out-file=/dev/null", "a", "state.apply"], args].concat(),
        )?;
        wait_until("the run's end", || {
            job.try_wait().is_ok_and(|ended| ended.is_some())
        })?;
        assert_eq!(finish(job)?.code, Some(0));
        Ok(network.lift(rule)?)
    };
    let distant = Line::delayed(Duration::from_millis(150));
    within_time(distant, &[])?;
    within_time(distant, &["copy"])?;
    write(master, &[("salt/bulk/1", "edited")])?;
    within_time(Line::THIN, &["copy"])?;
    assert_eq!(fs::read_to_string(lab.file("copy/1"))?, "edited");
    Ok(())
}

#[test]
fn a_backup_holds_revisions_and_verify_finds_a_damaged_file() -> Result {
    let mut lab = Lab::start(1, &["a"])?;
    for word in ["one", "two", "three"] {
        write_words(&lab.masters[0], word)?;
        run(&lab.masters[0], &["fileserver.update"])?;
    }
    let file = lab.file("backup").display().to_string();
    let taken = lab.masters[0].query("brine-cluster", &["backup", &file, "--revisions=1"]);
    assert_eq!(
        taken["revisions"].as_array().map(Vec::len),
        Some(2),
        "{taken}"
    );

    let blobs = fs::read_dir(
        lab.masters[0]
            .dir
            .join("var/lib/brine/master/revisions/blobs"),
    )?;
    let word = blobs
        .flatten()
        .find(|blob| fs::read(blob.path()).is_ok_and(|bytes| bytes == b"three"));
    fs::write(word.unwrap().path(), "thref")?;
    let verified = lab.masters[0].run("brine-cluster", &["verify"])?;
    assert!(
        verified.code == Some(1) && format!("{verified:?}").contains("damaged"),
        "{verified:?}"
    );
    assert_eq!(apply(&lab, 0, &[])?, json!({"a": "three:three"}));

    lab.masters[0].wipe()?;
    drop(fs::remove_dir_all(lab.masters[0].dir.join("srv")));
    assert_eq!(
        lab.masters[0]
            .run("brine-master", &["--restore", &file])?
            .code,
        Some(0)
    );
    lab.masters[0].start()?;
    lab.wait_for_keys(0, "minions", 1)?;
    assert_eq!(apply(&lab, 0, &[])?, json!({"a": "three:three"}));
    run(&lab.masters[0], &["fileserver.rollback"])?;
    assert_eq!(apply(&lab, 0, &[])?, json!({"a": "two:two"}));
    // The first was not backed up, and cannot become current.
    assert_eq!(
        lab.masters[0]
            .run("brine-run", &["fileserver.rollback"])?
            .code,
        Some(1)
    );
    Ok(())
}
