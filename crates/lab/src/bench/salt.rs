//! Salt, with its defaults but for its folders and addresses.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::ensure;
use brine_protocol::MinionKey;
use nix::unistd::{Uid, User};
use serde_json::json;

use super::small::{self, Contestant};
use super::{Bench, crowd, find_program, held, output, time};
use crate::process::Group;
use crate::{Fleet, swarm};

/// A daemon's folder.
struct Salt {
    programs: PathBuf,
    dir: PathBuf,
}

impl Salt {
    fn configure(bench: &Bench, dir: PathBuf, kind: &str, options: &str) -> anyhow::Result<Self> {
        let programs =
            find_program("salt-master", bench.options.salt.as_deref())?.with_file_name("");
        let user = User::from_uid(Uid::effective())?.map(|user| user.name);
        fs::create_dir_all(&dir)?;
        // Without a name server, the fqdns grain takes many seconds.
        let config = format!(
            "root_dir: {}\nuser: {}\nenable_fqdns_grains: False\n{options}\n",
            json!(dir),
            json!(user)
        );
        fs::write(dir.join(kind), config)?;
        Ok(Self { programs, dir })
    }

    fn command(&self, program: &str, args: &[&str]) -> Command {
        let mut command = Command::new(self.programs.join(program));
        command
            .arg("-c")
            .arg(&self.dir)
            .args(args)
            .stdin(Stdio::null());
        command
    }

    fn start(&self, program: &str) -> anyhow::Result<Group> {
        Group::start(
            self.command(program, &[])
                .stdout(Stdio::null())
                .stderr(Stdio::null()),
        )
    }
}

pub(super) fn fleet(bench: &Bench, folder: &Path) -> anyhow::Result<()> {
    let address = Fleet::new(bench.programs, folder).address(0);
    let srv = folder.join("srv");
    let [files, pillar] = ["salt", "pillar"].map(|name| json!({"base": [srv.join(name)]}));
    let options = format!("interface: {address}\nfile_roots: {files}\npillar_roots: {pillar}");
    let salt = Salt::configure(bench, folder.join("master"), "master", &options)?;
    bench
        .sheet
        .say(output(salt.command("salt", &["--version"]))?.trim());
    let master = salt.start("salt-master")?;
    let start = |id: &String| {
        let options = format!("id: {id}\nmaster: {address}");
        Salt::configure(bench, folder.join(id), "minion", &options)?.start("salt-minion")
    };
    let minions = small::ids(bench)
        .iter()
        .map(start)
        .collect::<anyhow::Result<Vec<_>>>()?;
    let contestant = Contestant {
        series: [
            "salt ping-few",
            "salt accept",
            "salt minion-memory",
            "salt master-memory",
        ],
        key: &|args| salt.command("salt-key", args),
        job: &|args| salt.command("salt", args),
        srv,
        master: master.pid(),
        minions: minions.iter().map(Group::pid).collect(),
        repeats: bench.sizes.slow_repeats(),
    };
    contestant.play(bench)?;
    contestant.render_pillar(bench, "salt pillar")?;
    contestant.apply_states(bench, ["salt highstate", "salt recurse"])
}

pub(super) fn react(bench: &Bench, folder: &Path) -> anyhow::Result<()> {
    let address = Fleet::new(bench.programs, folder).address(0);
    let options = format!("interface: {address}\n{}", held::timed_reactor(folder)?);
    let salt = Salt::configure(bench, folder.join("master"), "master", &options)?;
    bench.sheet.say("Salt's reactor");
    let _master = salt.start("salt-master")?;
    let options = format!("id: {}\nmaster: {address}", held::MINION);
    let _minion =
        Salt::configure(bench, folder.join("minion"), "minion", &options)?.start("salt-minion")?;
    held::time_reactions(bench, folder, "salt react", &|args| {
        salt.command("salt", args)
    })
}

/// Salt keeps a file for each key, and lists them without a master.
pub(super) fn list(bench: &Bench, folder: &Path) -> anyhow::Result<()> {
    let salt = Salt::configure(bench, folder.to_owned(), "master", "interface: 127.0.0.1")?;
    bench.sheet.say("Salt's list of keys");
    let (accepted, key) = (
        folder.join("etc/salt/pki/master/minions"),
        MinionKey::generate(2048)?.public().to_pem(),
    );
    fs::create_dir_all(&accepted)?;
    for number in 1..=bench.sizes.minions {
        fs::write(accepted.join(swarm::id(crowd::PREFIX, number)), &key)?;
    }
    let list = || time(|| expect_keys(salt.command("salt-key", &["-L"]), bench.sizes.minions));
    // The first call makes folders.
    list()?;
    bench
        .sheet
        .repeat("salt list", bench.sizes.slow_repeats(), list)
}

pub(super) fn expect_keys(command: Command, count: u32) -> anyhow::Result<()> {
    let listed = output(command)?.matches(crowd::PREFIX).count();
    ensure!(
        listed == count as usize,
        "{listed} of {count} keys were listed"
    );
    Ok(())
}
