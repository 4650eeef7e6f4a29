//! The faults, and how each is undone.

use brine_checker::{Fault, Promise};
use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rand::RngExt;

use super::testbed::Testbed;
use crate::process::children;
use crate::{Condition, Rule};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum FaultKind {
    Kill,
    Pause,
    /// A kill, and the loss of all that was stored.
    Wipe,
    /// A kill, and the loss of what was not synced.
    PowerCut,
    SlowDisk,
    /// Kills a master's nats-server, which the master has to start again.
    BusCrash,
    /// Between the victims and the other hosts in reach.
    Cut(Condition, Reach),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reach {
    Everyone,
    /// Minions stay connected to a master that has lost its peers.
    Masters,
    /// Only one other master, so that two masters disagree on who is alive.
    Master(usize),
}

/// A fault that lasts until it is healed.
#[must_use]
pub(super) struct ActiveFault {
    pub(super) kind: FaultKind,
    pub(super) victims: Vec<String>,
    /// Its index among the history's faults.
    index: usize,
    rule: Option<usize>,
}

impl ActiveFault {
    /// Takes one victim out, to be healed apart from the others.
    pub(super) fn split_off(&mut self, victim: &str) -> Self {
        Self {
            victims: self.victims.extract_if(.., |one| one == victim).collect(),
            rule: None,
            ..*self
        }
    }
}

impl FaultKind {
    /// Whether it acts on a process. A daemon can have only one such fault at a time.
    pub(super) fn strikes_process(self) -> bool {
        !matches!(self, Self::Cut(..) | Self::SlowDisk)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Kill => "kill",
            Self::Pause => "pause",
            Self::Wipe => "wipe",
            Self::PowerCut => "power cut",
            Self::SlowDisk => "slow disk",
            Self::BusCrash => "bus crash",
            Self::Cut(Condition::Delay(_), _) => "delay",
            Self::Cut(Condition::Silence, _) => "silent cut",
            Self::Cut(Condition::OneWay, _) => "one-way cut",
            Self::Cut(Condition::Firewall, _) => "firewall",
            Self::Cut(Condition::Reset, _) => "reset",
        }
    }
}

impl Testbed {
    pub(super) fn inject(
        &mut self,
        kind: FaultKind,
        victims: &[String],
    ) -> anyhow::Result<ActiveFault> {
        self.daemons
            .check_alive()
            .or_else(|death| self.record_exit(death))?;
        let (mut what, mut rule) = (format!("{}: {}", kind.name(), victims.join(", ")), None);
        let signal = match kind {
            FaultKind::Kill | FaultKind::Wipe | FaultKind::PowerCut => Some(Signal::SIGKILL),
            FaultKind::Pause => Some(Signal::SIGSTOP),
            FaultKind::SlowDisk | FaultKind::BusCrash | FaultKind::Cut(..) => None,
        };
        // Signal every victim before waiting for any, so that they fail at the same moment.
        for victim in victims {
            let daemon = self.daemons.named(victim)?;
            signal.map_or(Ok(()), |signal| daemon.signal(signal))?;
        }
        if let FaultKind::Cut(condition, reach) = kind {
            let (others, whom) = self.far_side(victims, reach);
            let (near, far) = (self.daemons.hosts(victims), self.daemons.hosts(&others));
            rule = Some(self.daemons.network.impose(Rule {
                near,
                far,
                condition,
            }));
            what += &format!(" to {whom}");
        }
        let mut lost = 0;
        for victim in victims {
            let daemon = self.daemons.named(victim)?;
            match kind {
                FaultKind::Kill => daemon.kill(),
                FaultKind::Wipe => daemon.wipe()?,
                FaultKind::PowerCut => lost += self.cut_power(victim)?,
                FaultKind::BusCrash => daemon.pid().map_or(Ok(()), kill_children)?,
                FaultKind::SlowDisk => self.daemons.disk(victim)?.set_slow(true),
                FaultKind::Pause | FaultKind::Cut(..) => {}
            }
        }
        if kind == FaultKind::PowerCut {
            what += &format!(" ({lost} unsynced bytes lost)");
        }
        Ok(ActiveFault {
            kind,
            victims: victims.to_vec(),
            index: self.open_fault(kind.name(), what, victims)?,
            rule,
        })
    }

    pub(super) fn heal(&mut self, fault: ActiveFault) -> anyhow::Result<()> {
        if let Some(rule) = fault.rule {
            self.daemons.network.lift(rule);
        }
        for victim in &fault.victims {
            match fault.kind {
                FaultKind::Kill | FaultKind::Wipe | FaultKind::PowerCut => {
                    self.daemons.launch(victim)?
                }
                FaultKind::Pause => self.daemons.named(victim)?.signal(Signal::SIGCONT)?,
                FaultKind::SlowDisk => self.daemons.disk(victim)?.set_slow(false),
                FaultKind::BusCrash | FaultKind::Cut(..) => {}
            }
        }
        self.close_fault(fault.index);
        Ok(())
    }

    /// Records that a fault begins, and returns its index among the history's faults.
    pub(super) fn open_fault(
        &self,
        kind: &str,
        what: String,
        victims: &[String],
    ) -> anyhow::Result<usize> {
        self.narrate(&what)?;
        let (now, mut history) = (self.operator.now(), self.operator.history.lock());
        history.faults.push(Fault {
            kind: kind.to_owned(),
            what,
            victims: victims.to_vec(),
            start: now,
            end: now,
        });
        Ok(history.faults.len() - 1)
    }

    pub(super) fn close_fault(&self, index: usize) {
        self.operator.history.lock().faults[index].end = self.operator.now();
    }

    fn record_exit(&self, death: anyhow::Error) -> anyhow::Result<()> {
        (self.operator).probe(Promise::Recovers, "staying up", || Err(death))
    }

    /// The far side of a cut, and what to call it.
    fn far_side(&mut self, victims: &[String], reach: Reach) -> (Vec<String>, String) {
        let (mut others, whom) = match reach {
            Reach::Everyone => {
                let all = self.daemons.iter_mut().map(|daemon| daemon.name.clone());
                (all.collect(), "all others".into())
            }
            Reach::Masters => (self.daemons.masters(), "the masters".into()),
            Reach::Master(master) => (vec![self.name(master)], self.name(master)),
        };
        others.retain(|name| !victims.contains(name));
        (others, whom)
    }

    /// One time in three, files keep a torn part of their unsynced ends.
    fn cut_power(&mut self, victim: &str) -> anyhow::Result<u64> {
        self.daemons.named(victim)?.kill();
        let share = self.rng.random_range(-2.0..1.0_f64).max(0.0);
        self.daemons
            .disk(victim)?
            .cut_power(|unsynced| (unsynced as f64 * share) as u64)
    }
}

fn kill_children(parent: u32) -> nix::Result<()> {
    let end = |child| match kill(Pid::from_raw(child), Signal::SIGKILL) {
        Err(Errno::ESRCH) => Ok(()),
        other => other,
    };
    children(parent).into_iter().try_for_each(end)
}
