//! A fleet in a temporary folder, and the steps that most tests take with it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, UNIX_EPOCH};

use brine_lab::{Daemon, Fleet, Ran, wait_for, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::Result;

/// A `-t` for jobs that must succeed. They end at the last return.
pub(crate) const PATIENT: &str = "--timeout=80";

/// Minions that lose all masters try again within half a second.
pub(crate) const QUICK_MINION: &str = "acceptance_wait_time: 0.5\n";

pub(crate) fn programs() -> &'static Path {
    Path::new(env!("CARGO_BIN_EXE_brine")).parent().unwrap()
}

/// The programs of release 0.1.0.
pub(crate) fn old_programs() -> PathBuf {
    let folder = std::env::var_os("BRINE_TEST_OLD")
        .expect("BRINE_TEST_OLD must name the folder of 0.1.0's programs, as under scripts/test");
    folder.into()
}

pub(crate) struct Lab {
    fleet: Fleet,
    folder: TempDir,
}

impl Lab {
    pub(crate) fn empty() -> Result<Self> {
        let folder = tempfile::tempdir()?;
        Ok(Self {
            fleet: Fleet::new(programs(), folder.path()),
            folder,
        })
    }

    /// A cluster, with minions that are spread over its masters, accepted and answering.
    pub(crate) fn start(masters: usize, minions: &[&str]) -> Result<Self> {
        Self::start_with(masters, "", minions)
    }

    pub(crate) fn start_with(masters: usize, options: &str, minions: &[&str]) -> Result<Self> {
        let mut lab = Self::empty()?;
        lab.start_cluster(masters, options)?;
        if !minions.is_empty() {
            lab.start_minions(minions, QUICK_MINION)?;
            lab.key(0, &["-A"])?;
            lab.ping(0, minions)?;
        }
        Ok(lab)
    }

    /// Starts a minion, and waits until that master lists its id in `state`.
    pub(crate) fn enrol(&mut self, id: &str, master: usize, state: &str) -> Result<usize> {
        self.add_minion(id, master, QUICK_MINION)?.start()?;
        self.wait_for_state(master, id, state)?;
        Ok(self.minions.len() - 1)
    }

    pub(crate) fn wait_for_state(&self, master: usize, id: &str, state: &str) -> Result {
        let is_listed = || {
            self.keys(master)[state]
                .as_array()
                .is_some_and(|ids| ids.contains(&json!(id)))
        };
        Ok(wait_until(&format!("{id} in {state}"), is_listed)?)
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Runs `brine-key -y`, which must succeed.
    #[track_caller]
    pub(crate) fn key(&self, master: usize, args: &[&str]) -> Result<String> {
        let ran = self.masters[master].run("brine-key", &[&["-y"], args].concat())?;
        assert_eq!(ran.code, Some(0), "{args:?}: {ran:?}");
        Ok(ran.stdout)
    }

    /// Runs a command on that master, which must succeed.
    #[track_caller]
    pub(crate) fn must(&self, master: usize, program: &str, args: &[&str]) -> Result<Ran> {
        let ran = self.masters[master].run(program, args)?;
        assert_eq!(ran.code, Some(0), "{program} {args:?}: {ran:?}");
        Ok(ran)
    }

    /// The same, for one that must fail with these words.
    #[track_caller]
    pub(crate) fn must_fail(
        &self,
        master: usize,
        program: &str,
        args: &[&str],
        words: &str,
    ) -> Result {
        let ran = self.masters[master].run(program, args)?;
        assert!(
            ran.code == Some(1) && ran.stderr.contains(words),
            "{program} {args:?}: {ran:?}"
        );
        Ok(())
    }

    pub(crate) fn keys(&self, master: usize) -> Value {
        self.masters[master].query("brine-key", &["-L"])
    }

    pub(crate) fn epoch(&self, master: usize) -> u64 {
        self.masters[master].status()["aes_epoch"].as_u64().unwrap()
    }

    /// Starts `brine`, with all returns in one JSON document.
    pub(crate) fn spawn_job(&self, master: usize, args: &[&str]) -> Result<Child> {
        Ok(self.masters[master]
            .command("brine", &[&["--static", "--out=json"], args].concat())
            .spawn()?)
    }

    pub(crate) fn job(&self, master: usize, args: &[&str]) -> Result<Ran> {
        finish(self.spawn_job(master, args)?)
    }

    /// Publishes without waiting, and returns the jid.
    pub(crate) fn publish(&self, master: usize, args: &[&str]) -> Result<String> {
        let ran = self.masters[master].run("brine", &[&["--async"], args].concat())?;
        assert_eq!(ran.code, Some(0), "{ran:?}");
        Ok(ran.stdout.split_whitespace().last().unwrap().to_owned())
    }

    pub(crate) fn look_up(&self, master: usize, jid: &str) -> Value {
        self.masters[master].query("brine-run", &["jobs.lookup_jid", jid, "missing=True"])
    }

    /// Exactly these minions answer `'*' test.ping`.
    #[track_caller]
    pub(crate) fn ping(&self, master: usize, minions: &[&str]) -> Result {
        let ran = self.job(master, &[PATIENT, "*", "test.ping"])?;
        assert_eq!(
            (ran.json(), ran.code),
            (each(minions, true), Some(0)),
            "{ran:?}"
        );
        Ok(())
    }

    /// Waits until the masters that answer hold this many minions, master by master.
    pub(crate) fn wait_for_attached(&self, asked: usize, counts: Value) -> Result {
        let attached = || column(&self.masters[asked].status(), "minions_connected");
        Ok(wait_until(&format!("{counts} minions attached"), || {
            attached() == counts
        })?)
    }

    /// A command that adds a line to the file `name` each time that it starts, runs until
    /// [`Lab::release`] or the end of the test, and prints `done`.
    pub(crate) fn held_command(&self, name: &str) -> String {
        let (starts, gate) = (self.file(name), self.file(&format!("{name}.gate")));
        let (starts, gate) = (starts.display(), gate.display());
        format!(
            "echo started >> {starts}; while [ -e {starts} -a ! -e {gate} ]; do sleep 0.05; done; echo done"
        )
    }

    pub(crate) fn release(&self, name: &str) -> Result {
        Ok(fs::write(self.file(&format!("{name}.gate")), "")?)
    }

    pub(crate) fn starts(&self, name: &str) -> usize {
        fs::read_to_string(self.file(name)).map_or(0, |lines| lines.lines().count())
    }

    pub(crate) fn wait_for_starts(&self, name: &str, count: usize) -> Result {
        Ok(wait_until(&format!("{count} starts of {name}"), || {
            self.starts(name) >= count
        })?)
    }
}

impl Deref for Lab {
    type Target = Fleet;

    fn deref(&self) -> &Fleet {
        &self.fleet
    }
}

impl DerefMut for Lab {
    fn deref_mut(&mut self) -> &mut Fleet {
        &mut self.fleet
    }
}

/// The test harness shows this only for a test that fails.
impl Drop for Lab {
    fn drop(&mut self) {
        for daemon in self.fleet.masters.iter().chain(&self.fleet.minions) {
            let console = daemon.console();
            let lines: Vec<_> = console.lines().collect();
            println!(
                "--- {}\n{}",
                daemon.name,
                lines[lines.len().saturating_sub(25)..].join("\n")
            );
        }
    }
}

pub(crate) fn finish(command: Child) -> Result<Ran> {
    Ok(command.wait_with_output()?.into())
}

/// `{minion: value}` for each of the minions.
pub(crate) fn each(minions: &[&str], value: impl Into<Value> + Clone) -> Value {
    minions
        .iter()
        .map(|id| (id.to_string(), value.clone().into()))
        .collect()
}

/// One field of every master in a status.
pub(crate) fn column(status: &Value, field: &str) -> Value {
    status["masters"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|master| master[field].clone())
        .collect()
}

/// The word by which `brine` accounts for a minion that did not return.
pub(crate) fn cause(shown: &Value) -> Option<&str> {
    Some(
        shown
            .as_str()?
            .strip_prefix("Minion did not return. [")?
            .split_once(':')?
            .0,
    )
}

/// Waits until `brine-cluster status` has a warning with these words.
pub(crate) fn wait_for_warning(master: &Daemon, words: &str) -> Result {
    let warns = || master.status()["warnings"].to_string().contains(words);
    Ok(wait_until(&format!("a warning of {words:?}"), warns)?)
}

/// Gives a daemon a hosts file of its own, which [`write_hosts`] fills.
pub(crate) fn use_hosts(daemon: &mut Daemon, hosts: &Path) -> Result {
    const NSS_WRAPPER: &str = "libnss_wrapper.so";
    let loaded = Command::new("true")
        .env("LD_PRELOAD", NSS_WRAPPER)
        .output()?;
    assert!(loaded.stderr.is_empty(), "install libnss-wrapper");
    daemon.env = vec![
        ("LD_PRELOAD", NSS_WRAPPER.into()),
        ("NSS_WRAPPER_HOSTS", hosts.into()),
    ];
    Ok(())
}

/// Names the addresses `master1.brine.test`, `master2.brine.test` and so on.
pub(crate) fn write_hosts(hosts: &Path, addresses: &[Ipv4Addr]) -> Result {
    let staged = hosts.with_extension("new");
    let line = |(address, number)| format!("{address} master{number}.brine.test\n");
    fs::write(
        &staged,
        String::from_iter(addresses.iter().zip(1..).map(line)),
    )?;
    // The file is read again only if its time differs by whole seconds.
    let time = UNIX_EPOCH + Duration::from_secs(addresses[0].to_bits().into());
    File::open(&staged)?.set_modified(time)?;
    Ok(fs::rename(staged, hosts)?)
}

pub(crate) fn wait_for_words(daemon: &Daemon, words: &str) -> Result {
    Ok(wait_until(
        &format!("{} to say {words:?}", daemon.name),
        || daemon.console().contains(words),
    )?)
}

pub(crate) fn logins(minion: &Daemon) -> usize {
    minion.console().matches("logged in at").count()
}

pub(crate) fn fingerprint(minion: &Daemon) -> String {
    minion.query("brine-call", &["--local", "key.finger"])["local"]
        .as_str()
        .unwrap()
        .to_owned()
}

/// The process of a master's nats-server, which is its only child.
pub(crate) fn bus_pid(master: &Daemon) -> Result<i32> {
    let threads = format!("/proc/{}/task", master.pid().unwrap());
    let children = || -> Option<BTreeSet<i32>> {
        let lists = fs::read_dir(&threads)
            .ok()?
            .flatten()
            .map(|task| fs::read_to_string(task.path().join("children")));
        Some(
            lists
                .flatten()
                .collect::<String>()
                .split_whitespace()
                .flat_map(str::parse)
                .collect(),
        )
    };
    Ok(wait_for("the master's nats-server", || {
        children()?.pop_first()
    })?)
}

/// Whether any file below the folder holds these bytes.
pub(crate) fn holds(folder: &Path, bytes: &[u8]) -> bool {
    let has = |path: PathBuf| {
        holds(&path, bytes)
            || fs::read(path).is_ok_and(|all| all.windows(bytes.len()).any(|some| some == bytes))
    };
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .any(|entry| has(entry.path()))
}
