//! The faults, and how each is undone.

use brine_checker::{Fault, Promise};
use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rand::RngExt;

use super::stage::Stage;
use crate::process::children;
use crate::{Condition, Rule};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Harm {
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

/// A fault that lasts until it is mended.
#[must_use]
pub(super) struct Wound {
    pub(super) harm: Harm,
    pub(super) victims: Vec<String>,
    /// Its place in the history.
    fault: usize,
    rule: Option<usize>,
}

impl Wound {
    /// Takes one victim out, to be mended apart from the others.
    pub(super) fn split_off(&mut self, victim: &str) -> Self {
        Self {
            victims: self.victims.extract_if(.., |one| one == victim).collect(),
            rule: None,
            ..*self
        }
    }
}

impl Harm {
    /// Two such faults cannot have one victim.
    pub(super) fn strikes_process(self) -> bool {
        !matches!(self, Self::Cut(..) | Self::SlowDisk)
    }

    fn kind(self) -> &'static str {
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

impl Stage {
    pub(super) fn inflict(&mut self, harm: Harm, victims: &[String]) -> anyhow::Result<Wound> {
        self.troupe
            .check_alive()
            .or_else(|death| self.blame(death))?;
        let (mut what, mut rule) = (format!("{}: {}", harm.kind(), victims.join(", ")), None);
        let signal = match harm {
            Harm::Kill | Harm::Wipe | Harm::PowerCut => Some(Signal::SIGKILL),
            Harm::Pause => Some(Signal::SIGSTOP),
            Harm::SlowDisk | Harm::BusCrash | Harm::Cut(..) => None,
        };
        // All fall at once, before any is waited for.
        for victim in victims {
            let daemon = self.troupe.daemon(victim)?;
            signal.map_or(Ok(()), |signal| daemon.signal(signal))?;
        }
        if let Harm::Cut(condition, reach) = harm {
            let (others, whom) = self.beyond(victims, reach);
            let (near, far) = (self.troupe.hosts(victims), self.troupe.hosts(&others));
            rule = Some(self.troupe.network.impose(Rule {
                near,
                far,
                condition,
            }));
            what += &format!(" to {whom}");
        }
        let mut lost = 0;
        for victim in victims {
            let daemon = self.troupe.daemon(victim)?;
            match harm {
                Harm::Kill => daemon.kill(),
                Harm::Wipe => daemon.wipe()?,
                Harm::PowerCut => lost += self.cut_power(victim)?,
                Harm::BusCrash => daemon.pid().map_or(Ok(()), kill_children)?,
                Harm::SlowDisk => self.troupe.disk(victim)?.set_slow(true),
                Harm::Pause | Harm::Cut(..) => {}
            }
        }
        if harm == Harm::PowerCut {
            what += &format!(" ({lost} unsynced bytes lost)");
        }
        Ok(Wound {
            harm,
            victims: victims.to_vec(),
            fault: self.open_fault(harm.kind(), what, victims)?,
            rule,
        })
    }

    pub(super) fn mend(&mut self, wound: Wound) -> anyhow::Result<()> {
        if let Some(rule) = wound.rule {
            self.troupe.network.lift(rule);
        }
        for victim in &wound.victims {
            match wound.harm {
                Harm::Kill | Harm::Wipe | Harm::PowerCut => self.troupe.launch(victim)?,
                Harm::Pause => self.troupe.daemon(victim)?.signal(Signal::SIGCONT)?,
                Harm::SlowDisk => self.troupe.disk(victim)?.set_slow(false),
                Harm::BusCrash | Harm::Cut(..) => {}
            }
        }
        self.close_fault(wound.fault);
        Ok(())
    }

    /// Returns its place in the history.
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

    pub(super) fn close_fault(&self, fault: usize) {
        self.operator.history.lock().faults[fault].end = self.operator.now();
    }

    fn blame(&self, death: anyhow::Error) -> anyhow::Result<()> {
        (self.operator).probe(Promise::Recovers, "staying up", || Err(death))
    }

    /// The far side of a cut, and what to call it.
    fn beyond(&mut self, victims: &[String], reach: Reach) -> (Vec<String>, String) {
        let (mut others, whom) = match reach {
            Reach::Everyone => {
                let all = self.troupe.daemons().map(|daemon| daemon.name.clone());
                (all.collect(), "all others".into())
            }
            Reach::Masters => (self.troupe.masters(), "the masters".into()),
            Reach::Master(master) => (vec![self.name(master)], self.name(master)),
        };
        others.retain(|name| !victims.contains(name));
        (others, whom)
    }

    /// One time in three, files keep a torn part of their unsynced ends.
    fn cut_power(&mut self, victim: &str) -> anyhow::Result<u64> {
        self.troupe.daemon(victim)?.kill();
        let share = self.rng.random_range(-2.0..1.0_f64).max(0.0);
        self.troupe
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
