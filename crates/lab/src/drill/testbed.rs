//! The fleet of one drill, and the steps from which drills are made.

use std::collections::BTreeMap;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle, sleep};
use std::time::{Duration, Instant};

use anyhow::Context;
use brine_checker::{Expectation, History, Outcome, Promise, Span};
use rand::SeedableRng;
use rand::rngs::StdRng;

use super::bystanders::Bystanders;
use super::certificates::Certificates;
use super::daemons::{Daemons, Layout};
use super::held::Held;
use super::operator::{Operator, Order};
use super::releases::Programs;
use super::states::States;
use super::tokens::Tokens;
use super::watch::Watch;
use super::workload::{self, Workers};
use super::{audit, final_checks, looks, say};
use crate::wait::check_interrupt;
use crate::{Network, wait_for, wait_until};

/// How long one ping waits, of those that find out whether the fleet serves.
const PING: Duration = Duration::from_secs(3);

/// Seconds. By then every master has noticed a cut, and acts on it.
const TAKES_EFFECT: f64 = 6.0;

/// Longer than any wait that Live allows.
const PAST_ALL_BOUNDS: Duration = Duration::from_secs(40);

pub(super) type Round = fn(&mut Testbed) -> anyhow::Result<()>;

pub(super) struct Testbed {
    /// Dropped first, so that no command hangs on a daemon while the workers are joined.
    pub(super) daemons: Daemons,
    bystanders: Option<Bystanders>,
    pub(super) operator: Arc<Operator>,
    pub(super) watch: Arc<Watch>,
    pub(super) rng: StdRng,
    /// How many rounds are over.
    pub(super) round: u32,
    rounds: u32,
    layout: Layout,
    root: PathBuf,
    workload: Workers,
    pub(super) tokens: Option<Arc<Tokens>>,
    waiters: Vec<JoinHandle<()>>,
    _watchers: Workers,
}

impl Testbed {
    pub(super) fn set_up(
        programs: Programs,
        root: &Path,
        layout: &Layout,
        network: Network,
        seed: u64,
    ) -> anyhow::Result<Self> {
        let mut daemons = Daemons::start(programs.folder(programs.first()), root, layout, network)?;
        let bystanders = (layout.swarm > 0)
            .then(|| Bystanders::start(&mut daemons, layout.swarm))
            .transpose()?;
        let masters = &daemons.fleet.masters;
        let roles = History {
            masters: daemons.masters(),
            steady: daemons.steady(),
            below: daemons.below(),
            churned: daemons.churned(),
            ..History::default()
        };
        let addresses = (0..masters.len()).map(|master| daemons.front(master).to_string());
        let names: BTreeMap<_, _> = addresses.zip(daemons.masters()).collect();
        let mut operator = Operator::new(masters, programs, names, roles);
        operator.has_swarm = bystanders.is_some();
        bystanders
            .iter()
            .try_for_each(|swarm| swarm.wait_until_in(&operator))?;
        let operator = Arc::new(operator);
        let mut watchers = Workers::default();
        Ok(Self {
            watch: Watch::start(&mut watchers, &operator, daemons.minions())?,
            daemons,
            bystanders,
            operator,
            rng: StdRng::seed_from_u64(seed),
            round: 0,
            rounds: 0,
            layout: *layout,
            root: root.to_owned(),
            tokens: None,
            workload: Workers::default(),
            waiters: Vec::new(),
            _watchers: watchers,
        })
    }

    pub(super) fn run(&mut self, round: Round, rounds: u32) -> anyhow::Result<()> {
        self.wait_for_service(&self.all())?;
        self.watch.read();
        let (workers, rng) = (&mut self.workload, &mut self.rng);
        workload::start(workers, &self.operator, self.layout.is_patient, rng);
        // The old release does not promise Live, and has no revisions.
        let (mut states, mut held) = (None, None);
        if !self.layout.starts_old {
            looks::start(workers, &self.operator);
            held = Some(Held::start(workers, &self.operator, &self.root, rng));
            states
                .insert(States::new(&self.operator)?)
                .start(workers, rng);
        }
        let certificates = (self.layout.has_credentials)
            .then(|| Certificates::start(workers, &self.operator, rng))
            .transpose()?;
        self.tokens =
            (self.layout.has_credentials).then(|| Tokens::start(workers, &self.operator, rng));
        self.rounds = rounds;
        while self.round < rounds {
            round(self)?;
            self.round += 1;
        }
        self.workload = Workers::default();
        self.finish_commands();
        certificates.inspect(|certificates| certificates.check());
        self.tokens.take().inspect(|tokens| tokens.check());
        let steady = self.daemons.steady();
        states
            .map(|states| states.check(self, &steady))
            .transpose()?;
        held.map(|held| held.check(self)).transpose()?;
        final_checks::run(self)?;
        // The old release keeps no audit log.
        if !self.layout.starts_old {
            audit::check(&self.operator);
        }
        Ok(())
    }

    pub(super) fn is_last_round(&self) -> bool {
        self.round + 1 == self.rounds
    }

    /// Ends the fleet, and gives all that was seen.
    pub(super) fn finish(self) -> History {
        let (operator, watch) = (self.operator.clone(), self.watch.clone());
        drop(self);
        watch.read();
        let mut history = std::mem::take(&mut *operator.history.lock());
        history.end = operator.now();
        for fault in &mut history.faults {
            fault.end = fault.end.min(history.end);
        }
        history
    }

    pub(super) fn narrate(&self, what: &str) -> anyhow::Result<()> {
        say(&format!("{:>7.1} s  {what}", self.operator.now().seconds()))
    }

    /// Lets the workload run.
    pub(super) fn hold(&self, seconds: f64) -> anyhow::Result<()> {
        let until = Instant::now() + Duration::from_secs_f64(seconds);
        while let Some(left) = until.checked_duration_since(Instant::now()) {
            check_interrupt()?;
            sleep(left.min(Duration::from_millis(50)));
        }
        Ok(())
    }

    /// Keeps the faults until they have had their effect, and then until every master has given all
    /// the service that it owes. The checker judges how long that took.
    pub(super) fn hold_until_served(&self) -> anyhow::Result<()> {
        self.hold(TAKES_EFFECT)?;
        let (since, give_up) = (self.operator.now(), Instant::now() + PAST_ALL_BOUNDS);
        while self.operator.history.lock().awaits_service(since) && Instant::now() < give_up {
            self.hold(0.5)?;
        }
        Ok(())
    }

    /// Waits for the commands that are under way, so that the next fault spares them.
    pub(super) fn finish_commands(&mut self) {
        for waiter in self.waiters.drain(..) {
            waiter.join().unwrap_or_else(|panic| resume_unwind(panic));
        }
        drop(self.operator.pause_workload());
    }

    /// Requires that a daemon ends cleanly on SIGTERM.
    pub(super) fn stop(&mut self, name: &str) -> anyhow::Result<()> {
        let what = format!("stopping {name}");
        self.operator.probe(Promise::Recovers, &what, || {
            let status = self.daemons.named(name)?.stop()?;
            anyhow::ensure!(status.success(), "it ended with {status}");
            Ok(())
        })
    }

    /// The indices of the masters.
    pub(super) fn all(&self) -> Vec<usize> {
        (0..self.operator.desks.len()).collect()
    }

    /// Does the work for all masters at once.
    pub(super) fn at_every_master<T: Send>(&self, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
        thread::scope(|scope| {
            let work = &work;
            let start = |master| scope.spawn(move || work(master));
            let threads: Vec<_> = self.all().into_iter().map(start).collect();
            let results = threads.into_iter().map(|thread| thread.join());
            results
                .map(|result| result.unwrap_or_else(|panic| resume_unwind(panic)))
                .collect()
        })
    }

    pub(super) fn all_but(&self, masters: &[usize]) -> Vec<usize> {
        let others = self.all().into_iter();
        others.filter(|one| !masters.contains(one)).collect()
    }

    pub(super) fn name(&self, master: usize) -> String {
        self.operator.desks[master].shell.name.clone()
    }

    /// The index of the leader. Call it only while the fleet is whole.
    pub(super) fn leader(&self) -> anyhow::Result<usize> {
        wait_for("a leader", || {
            let leader = self.operator.sample(0).0.leader?;
            self.all().into_iter().find(|one| self.name(*one) == leader)
        })
    }

    /// Requires that the other masters serve every minion.
    pub(super) fn carry_on_without(&mut self, lost: &[usize]) -> anyhow::Result<()> {
        let (operator, others) = (self.operator.clone(), self.all_but(lost));
        operator.probe(Promise::Recovers, "carrying on during the fault", || {
            self.wait_for_service(&others)
        })?;
        self.narrate("every minion is served all the same")
    }

    /// Requires that every master votes, and serves every minion.
    pub(super) fn recover(&mut self) -> anyhow::Result<()> {
        let (operator, all) = (self.operator.clone(), self.all());
        operator.probe(Promise::Recovers, "becoming whole again", || {
            self.wait_for_service(&all)?;
            wait_until("every master to vote", || {
                let (_, status) = operator.sample(0);
                let rows = status["masters"].as_array().into_iter().flatten();
                let voting = rows.map(|row| row["reachable"] == true && row["role"] != "learner");
                voting.eq(all.iter().map(|_| true))
            })
        })?;
        self.narrate("the fleet is whole")
    }

    pub(super) fn wait_for_service(&mut self, masters: &[usize]) -> anyhow::Result<()> {
        let steady = self.daemons.steady();
        let ping = Order {
            targets: Some(steady.clone()),
            work: None,
            // In an upgrade no command may fail, so a ping waits for a daemon that is still starting.
            timeout: Some(if self.layout.starts_old {
                workload::PATIENT
            } else {
                PING
            }),
        };
        for &master in masters {
            let mut last = None;
            let served = wait_for(&format!("a ping at {}", self.name(master)), || {
                if let Err(death) = self.daemons.check_alive() {
                    return Some(Err(death));
                }
                last = self.operator.publish(master, ping.clone()).outcomes;
                let has_returned =
                    |id| matches!(last.as_ref()?.get(id)?, Outcome::Returned(_)).then_some(());
                steady.iter().try_for_each(has_returned).map(Ok)
            });
            served.with_context(|| format!("the last outcomes were {last:?}"))??;
        }
        self.bystanders
            .iter()
            .zip(masters)
            .try_for_each(|(swarm, master)| swarm.wait_until_served(&self.operator, *master))
    }

    /// Returns once every steady minion is at work on a job, for which a command waits.
    pub(super) fn start_job(&mut self, master: usize) -> anyhow::Result<()> {
        let (operator, steady) = (self.operator.clone(), self.daemons.steady());
        let (number, minions) = (operator.next_number(), steady.len());
        let order = Order {
            targets: Some(steady),
            work: Some("sleep 2".into()),
            timeout: Some(workload::PATIENT),
        };
        let waiter = operator.clone();
        self.waiters.push(thread::spawn(move || {
            drop(waiter.publish_as(number, master, order))
        }));
        wait_until("a job to start", || {
            let history = operator.history.lock();
            history.runs.iter().filter(|run| run.job == number).count() >= minions
        })
    }

    /// Has the checker apply these expectations to the time in which `during` runs.
    pub(super) fn expecting(
        &mut self,
        expectations: &[Expectation],
        during: impl FnOnce(&mut Self) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        self.watch.read();
        let (start, outcome) = (self.operator.now(), during(self));
        self.watch.read();
        let end = self.operator.now();
        for &expect in expectations {
            if expect == Expectation::SteadyLeader && self.operator.has_stalled_since(start) {
                self.narrate("this machine stalled, so elections just now are not judged")?;
            } else {
                let span = Span { expect, start, end };
                self.operator.history.lock().spans.push(span);
            }
        }
        outcome
    }
}
