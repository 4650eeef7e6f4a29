//! The faults, and how each is undone.

use std::slice::from_ref;
use std::time::Duration;

use brine_checker::{Fault, Harm, Promise, Time};
use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rand::RngExt;

use super::testbed::Testbed;
use crate::process::children;
use crate::{Condition, Line, Rule};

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
    /// Cuts between some pairs of masters, from [`Testbed::partition`].
    Partition,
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
    rules: Vec<usize>,
}

/// A condition, the master on its near side and the one on its far side.
pub(super) type Rift = (Condition, usize, usize);

impl FaultKind {
    /// Whether it acts on a process. A daemon can have only one such fault at a time.
    pub(super) fn strikes_process(self) -> bool {
        !matches!(self, Self::Cut(..) | Self::Partition | Self::SlowDisk)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Kill => "kill",
            Self::Pause => "pause",
            Self::Wipe => "wipe",
            Self::PowerCut => "power cut",
            Self::SlowDisk => "slow disk",
            Self::BusCrash => "bus crash",
            Self::Partition => "partition",
            Self::Cut(condition, _) => match condition {
                Condition::Slow(line) if line == Line::delayed(line.delay) => "delay",
                Condition::Slow(_) => "slow link",
                Condition::Silence => "silent cut",
                Condition::OneWay => "one-way cut",
                Condition::Firewall => "firewall",
                Condition::LosesLarge => "large packets lost",
                Condition::Reset => "reset",
            },
        }
    }
}

impl Testbed {
    pub(super) fn inject(
        &mut self,
        kind: FaultKind,
        victims: &[String],
    ) -> anyhow::Result<ActiveFault> {
        self.require_alive()?;
        let (mut what, mut rules) = (
            format!("{}: {}", kind.name(), victims.join(", ")),
            Vec::new(),
        );
        let mut harm = match kind {
            FaultKind::Wipe => Harm::Erases,
            FaultKind::Kill | FaultKind::Pause | FaultKind::PowerCut => Harm::Disables,
            _ => Harm::Hinders,
        };
        let signal = match kind {
            FaultKind::Kill | FaultKind::Wipe | FaultKind::PowerCut => Some(Signal::SIGKILL),
            FaultKind::Pause => Some(Signal::SIGSTOP),
            _ => None,
        };
        // Signal every victim before waiting for any, so that they fail at the same moment.
        for victim in victims {
            let daemon = self.daemons.named(victim)?;
            signal.map_or(Ok(()), |signal| daemon.signal(signal))?;
        }
        if let FaultKind::Cut(condition, reach) = kind {
            let (mut others, whom) = self.far_side(reach);
            // A cut sets its victims apart together. A slow line also runs between them.
            let is_slow = matches!(condition, Condition::Slow(_));
            others.retain(|name| is_slow || !victims.contains(name));
            rules.push(self.impose(condition, victims, &others)?);
            if !is_slow {
                let with_each = |one: &String| {
                    Vec::from_iter(others.iter().map(|other| (one.clone(), other.clone())))
                };
                harm = Harm::Cuts(victims.iter().flat_map(with_each).collect());
            }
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
                FaultKind::Pause | FaultKind::Cut(..) | FaultKind::Partition => {}
            }
        }
        if kind == FaultKind::PowerCut {
            what += &format!(" ({lost} unsynced bytes lost)");
        }
        Ok(ActiveFault {
            kind,
            victims: victims.to_vec(),
            index: self.open_fault(kind.name(), what, victims, harm)?,
            rules,
        })
    }

    pub(super) fn partition(&mut self, rifts: &[Rift]) -> anyhow::Result<ActiveFault> {
        self.require_alive()?;
        let (mut rules, mut pairs, mut parts) = (Vec::new(), Vec::new(), Vec::new());
        for &(condition, near, far) in rifts {
            let (near, far) = (self.name(near), self.name(far));
            rules.push(self.impose(condition, from_ref(&near), from_ref(&far))?);
            let cut = FaultKind::Cut(condition, Reach::Masters).name();
            parts.push(format!("{near} to {far} ({cut})"));
            pairs.push((near, far));
        }
        let mut victims = self.daemons.masters();
        victims.retain(|one| pairs.iter().any(|(near, far)| one == near || one == far));
        let kind = FaultKind::Partition;
        let what = format!("{}: {}", kind.name(), parts.join(", "));
        Ok(ActiveFault {
            kind,
            index: self.open_fault(kind.name(), what, &victims, Harm::Cuts(pairs))?,
            victims,
            rules,
        })
    }

    pub(super) fn impose(
        &mut self,
        condition: Condition,
        near: &[String],
        far: &[String],
    ) -> anyhow::Result<usize> {
        let (near, far) = (self.daemons.hosts(near), self.daemons.hosts(far));
        self.daemons.network.impose(Rule {
            near,
            far,
            condition,
        })
    }

    /// The line, without its delay where the network cannot delay.
    pub(super) fn slow(&self, mut line: Line) -> Condition {
        if !self.daemons.network.can_delay() {
            line.delay = Duration::ZERO;
        }
        Condition::Slow(line)
    }

    /// Takes one victim out of a fault, to be healed apart from the others.
    pub(super) fn split_off(&self, fault: &mut ActiveFault, victim: &str) -> ActiveFault {
        let victims: Vec<_> = fault.victims.extract_if(.., |one| one == victim).collect();
        let faults = &mut self.operator.history.lock().faults;
        faults[fault.index].victims = fault.victims.clone();
        faults.push(Fault {
            victims: victims.clone(),
            ..faults[fault.index].clone()
        });
        ActiveFault {
            kind: fault.kind,
            victims,
            index: faults.len() - 1,
            rules: Vec::new(),
        }
    }

    pub(super) fn heal(&mut self, fault: ActiveFault) -> anyhow::Result<()> {
        for rule in fault.rules {
            self.daemons.network.lift(rule)?;
        }
        for victim in &fault.victims {
            match fault.kind {
                FaultKind::Kill | FaultKind::Wipe | FaultKind::PowerCut => {
                    self.daemons.launch(victim)?
                }
                FaultKind::Pause => self.daemons.named(victim)?.signal(Signal::SIGCONT)?,
                FaultKind::SlowDisk => self.daemons.disk(victim)?.set_slow(false),
                FaultKind::BusCrash | FaultKind::Cut(..) | FaultKind::Partition => {}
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
        harm: Harm,
    ) -> anyhow::Result<usize> {
        self.narrate(&what)?;
        let (now, mut history) = (self.operator.now(), self.operator.history.lock());
        history.faults.push(Fault {
            kind: kind.to_owned(),
            what,
            victims: victims.to_vec(),
            harm,
            start: now,
            end: Time::NEVER,
        });
        Ok(history.faults.len() - 1)
    }

    pub(super) fn close_fault(&self, index: usize) {
        self.operator.history.lock().faults[index].end = self.operator.now();
    }

    fn require_alive(&mut self) -> anyhow::Result<()> {
        let record = |death| (self.operator).probe(Promise::Recovers, "staying up", || Err(death));
        self.daemons.check_alive().or_else(record)
    }

    /// The far side of a cut, and what to call it.
    fn far_side(&mut self, reach: Reach) -> (Vec<String>, String) {
        match reach {
            Reach::Everyone => {
                let all = self.daemons.iter_mut().map(|daemon| daemon.name.clone());
                (all.collect(), "all others".into())
            }
            Reach::Masters => (self.daemons.masters(), "the masters".into()),
            Reach::Master(master) => (vec![self.name(master)], self.name(master)),
        }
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
