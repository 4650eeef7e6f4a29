//! Runs commands at the masters, from any thread, and writes each into the history.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use brine_checker::{
    Act, Action, Command, Found, History, Job, Probe, Promise, Published, Sample, Time,
};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::{Mutex, RwLock, RwLockWriteGuard};
use serde_json::Value;

use super::answers;
use super::releases::{Programs, Release};
use crate::{Daemon, Ran};

/// Longer than any timeout that a drill gives a command.
const HUNG: Duration = Duration::from_secs(120);

/// The ttl of a job that is not waited for. It outlasts the drill, so the job has to run.
const LONG_TTL: Duration = Duration::from_secs(3600);

/// One job in so many has large arguments and a large result.
const LARGE_EVERY: u64 = 4;

/// How often a huge job prints what a large one prints once. That makes 1 MiB for each minion.
const HUGE_COPIES: u32 = 32;

pub(super) struct Operator {
    began: Instant,
    pub(super) desks: Vec<Desk>,
    /// The master behind each address that daemons and commands print.
    pub(super) names: BTreeMap<String, String>,
    pub(super) history: Mutex<History>,
    pub(super) programs: Programs,
    pub(super) has_swarm: bool,
    jobs: AtomicU64,
    commands: AtomicU64,
}

/// Where commands for one master are typed.
pub(super) struct Desk {
    pub(super) shell: Daemon,
    /// The workload stays away while this is locked, as people do from a master under maintenance.
    pub(super) in_use: RwLock<()>,
}

/// A job to publish.
#[derive(Clone)]
pub(super) struct Order {
    /// `None` for `*`.
    pub(super) targets: Option<Vec<String>>,
    /// A shell command to run after the side effect. `None` makes the job a `test.ping`.
    pub(super) work: Option<String>,
    /// `None` for `--async`.
    pub(super) timeout: Option<Duration>,
}

impl Operator {
    pub(super) fn new(
        masters: &[Daemon],
        programs: Programs,
        names: BTreeMap<String, String>,
        roles: History,
    ) -> Self {
        let desk = |master: &Daemon| Desk {
            shell: master.shell(),
            in_use: RwLock::default(),
        };
        Self {
            began: Instant::now(),
            desks: masters.iter().map(desk).collect(),
            names,
            history: roles.into(),
            programs,
            has_swarm: false,
            jobs: AtomicU64::new(1),
            commands: AtomicU64::new(0),
        }
    }

    pub(super) fn now(&self) -> Time {
        self.began.elapsed().into()
    }

    /// Whether the machine has kept the drill itself waiting.
    pub(super) fn has_stalled_since(&self, start: Time) -> bool {
        self.history.lock().stalls.last() > Some(&start)
    }

    /// Waits for the workload's commands to end. It begins no others until the guards are dropped.
    pub(super) fn pause_workload(&self) -> Vec<RwLockWriteGuard<'_, ()>> {
        self.desks.iter().map(|desk| desk.in_use.write()).collect()
    }

    pub(super) fn list(&self, master: usize) {
        self.record(master, "brine-key", &["-L", "--out=json"], |ran| {
            Act::List(answers::keys(ran))
        });
    }

    pub(super) fn change(&self, master: usize, action: Action, key: &str) {
        let args = ["-y", "--include-all", &format!("--{action}"), key];
        self.record(master, "brine-key", &args, |ran| {
            Act::Change(answers::change(action, key, ran))
        });
    }

    pub(super) fn rotate(&self, master: usize) {
        self.record(master, "brine-key", &["--rotate", "--out=json"], |ran| {
            Act::Rotate(ran.json()["aes_epoch"].as_u64())
        });
    }

    pub(super) fn next_number(&self) -> u64 {
        self.jobs.fetch_add(1, Ordering::Relaxed)
    }

    pub(super) fn publish(&self, master: usize, order: Order) -> Job {
        self.publish_as(self.next_number(), master, order)
    }

    pub(super) fn publish_as(&self, number: u64, master: usize, order: Order) -> Job {
        let copies = u32::from(number.is_multiple_of(LARGE_EVERY));
        self.publish_with_ballast(number, master, order, copies)
    }

    /// A job whose returns fill a slow link for many seconds. Nobody waits for them.
    pub(super) fn publish_huge(&self, master: usize) {
        let order = Order {
            targets: Some(self.history.lock().steady.clone()),
            work: Some("true".into()),
            timeout: None,
        };
        self.publish_with_ballast(self.next_number(), master, order, HUGE_COPIES);
    }

    fn publish_with_ballast(&self, number: u64, master: usize, order: Order, copies: u32) -> Job {
        let ttl = order.timeout.unwrap_or(LONG_TTL);
        let mut args = vec![format!("--ttl={}", ttl.as_secs_f64())];
        args.extend(match order.timeout {
            Some(_) => vec![
                format!("--timeout={}", ttl.as_secs_f64()),
                "--static".into(),
                "--show-jid".into(),
                "--out=json".into(),
            ],
            None => vec!["--async".into()],
        });
        args.extend(match &order.targets {
            Some(targets) => vec!["-L".into(), targets.join(",")],
            None if self.has_swarm => vec!["-C".into(), super::bystanders::ALL_OTHERS.into()],
            None => vec!["*".into()],
        });
        let signature = Job::signature(number, "$DRILL_MINION");
        // Large jobs and returns exercise the limit on the bytes in flight.
        let ballast = match copies {
            0 => String::new(),
            _ => format!(
                "; for _ in $(seq {copies}); do echo '{}'; done",
                answers::ballast()
            ),
        };
        args.extend(match &order.work {
            Some(work) => vec![
                "cmd.run".into(),
                format!("echo {number} >> \"$DRILL_RUNS\"; {work}; echo \"{signature}\"{ballast}"),
            ],
            None => vec!["test.ping".into()],
        });
        let args: Vec<_> = args.iter().map(String::as_str).collect();
        let deadline = (self.began.elapsed() + ttl).into();
        let read = |ran: &Ran| Job {
            number,
            targets: order.targets.clone(),
            has_effects: order.work.is_some(),
            deadline,
            published: answers::published(ran),
            jid: answers::jid(ran),
            outcomes: answers::outcomes(ran),
        };
        read(&self.record(master, "brine", &args, |ran| Act::Job(read(ran))))
    }

    /// The jobs with side effects whose jids are known.
    pub(super) fn published(&self) -> Vec<Job> {
        let history = self.history.lock();
        let jobs = history.commands.iter().filter_map(|one| match &one.act {
            Act::Job(job) if job.has_effects && job.published == Published::Yes => Some(job),
            _ => None,
        });
        jobs.filter(|job| job.jid.is_some()).cloned().collect()
    }

    pub(super) fn look_up(&self, master: usize, job: &Job) -> Found {
        let jid = job.jid.as_deref().unwrap_or_default();
        let args = ["jobs.lookup_jid", jid, "missing=True", "--out=json"];
        answers::found(&self.record(master, "brine-run", &args, |ran| Act::Lookup {
            job: job.number,
            found: answers::found(ran),
        }))
    }

    /// Returns the whole status, and records what it says of the master itself.
    pub(super) fn sample(&self, master: usize) -> (Sample, Value) {
        let (asked, name) = (self.now(), &self.desks[master].shell.name);
        let status = (self.run(master, "brine-cluster", &["status", "--out=json"])).json();
        let name_of = |address: &Value| self.names.get(address.as_str()?);
        let mut rows = status["masters"].as_array().into_iter().flatten();
        let own = rows.rfind(|row| name_of(&row["address"]) == Some(name));
        let sample = Sample {
            master: name.clone(),
            asked,
            at: self.now(),
            leader: name_of(&status["leader"]).cloned(),
            term: status["term"].as_u64(),
            epoch: status["aes_epoch"].as_u64(),
            minions: (own.and_then(|row| row["minions_connected"].as_u64())).unwrap_or(0),
        };
        self.history.lock().samples.push(sample.clone());
        (sample, status)
    }

    /// Runs `brine-cluster`, which has to succeed.
    pub(super) fn operate(&self, master: usize, action: &str) -> anyhow::Result<()> {
        let Ran {
            code,
            stdout,
            stderr,
        } = self.run(master, "brine-cluster", &Vec::from_iter(action.split(' ')));
        anyhow::ensure!(code == Some(0), "{action} failed: {stdout}{stderr}");
        Ok(())
    }

    /// As [`Self::operate`], and a failure counts as a failed command.
    pub(super) fn must_operate(&self, master: usize, action: &str) -> anyhow::Result<()> {
        let what = format!("{action} at {}", self.desks[master].shell.name);
        self.probe(Promise::NoFailedCommand, &what, || {
            self.operate(master, action)
        })
    }

    /// Records how an attempt went, and passes its failure on.
    pub(super) fn probe(
        &self,
        promise: Promise,
        what: &str,
        attempt: impl FnOnce() -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let (start, outcome) = (self.now(), attempt());
        self.history.lock().probes.push(Probe {
            promise,
            what: what.to_owned(),
            start,
            end: self.now(),
            failure: outcome.as_ref().err().map(|error| format!("{error:#}")),
        });
        outcome
    }

    fn record(
        &self,
        master: usize,
        program: &str,
        args: &[&str],
        read: impl Fn(&Ran) -> Act,
    ) -> Ran {
        let release = self.next_release();
        let start = self.now();
        let ran = self.run_release(release, master, program, args);
        let end = self.now();
        self.history.lock().commands.push(Command {
            master: self.desks[master].shell.name.clone(),
            start,
            end,
            act: read(&ran),
            error: answers::error(&ran).map(|error| match release {
                Release::Old => format!("{error} (the command of {release})"),
                Release::New => error,
            }),
        });
        ran
    }

    fn next_release(&self) -> Release {
        let number = self.commands.fetch_add(1, Ordering::Relaxed);
        self.programs.for_command(number)
    }

    pub(super) fn run(&self, master: usize, program: &str, args: &[&str]) -> Ran {
        self.run_release(self.next_release(), master, program, args)
    }

    /// A command that cannot start, or never ends, fails the drill.
    pub(super) fn run_release(
        &self,
        release: Release,
        master: usize,
        program: &str,
        args: &[&str],
    ) -> Ran {
        let shell = self.desks[master]
            .shell
            .with_programs(self.programs.folder(release));
        let attempt = || {
            let child = shell.command(program, args).spawn()?;
            let (pid, (sender, ended)) = (child.id().try_into()?, mpsc::channel());
            thread::spawn(move || sender.send(child.wait_with_output()));
            let Ok(output) = ended.recv_timeout(HUNG) else {
                kill(Pid::from_raw(pid), Signal::SIGKILL)?;
                anyhow::bail!("it did not end within {HUNG:?}");
            };
            Ok(Ran::from(output?))
        };
        attempt().unwrap_or_else(|error| {
            let (what, stderr) = (format!("{program} {args:?}"), error.to_string());
            drop(self.probe(Promise::Recovers, &what, || Err(error)));
            Ran {
                code: None,
                stdout: String::new(),
                stderr,
            }
        })
    }
}
