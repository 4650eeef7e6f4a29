//! Live: who was owed service at which times, and for how long they went without it.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use crate::recovery::had_quorum;
use crate::{Act, Command, Fault, Harm, History, Outcome, Promise, Published, Time};

const MASTER_BOUND: Time = Time(10_000_000);
const MINION_BOUND: Time = Time(30_000_000);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Service<'a> {
    Keys,
    Jobs,
    /// A job's way to this minion, and its return's way back.
    Minion(&'a str),
}

impl Service<'_> {
    pub(crate) fn bound(self) -> Time {
        match self {
            Self::Keys | Self::Jobs => MASTER_BOUND,
            Self::Minion(_) => MINION_BOUND,
        }
    }

    fn is_shown_by(self, command: &Command) -> bool {
        match (self, &command.act) {
            (Self::Keys, _) => had_quorum(command),
            (Self::Jobs, Act::Job(job)) => job.published == Published::Yes,
            (Self::Minion(id), Act::Job(job)) => {
                let outcome = job.outcomes.as_ref().and_then(|all| all.get(id));
                matches!(outcome, Some(Outcome::Returned(_)))
            }
            _ => false,
        }
    }
}

impl fmt::Display for Service<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Keys => f.write_str("answered no key command"),
            Self::Jobs => f.write_str("published no job"),
            Self::Minion(id) => write!(f, "showed no return of {id}"),
        }
    }
}

/// From, and until.
type Stretch = (Time, Time);

/// The times at which one master had to give one service.
pub(crate) struct Duty<'a> {
    pub(crate) master: &'a str,
    pub(crate) service: Service<'a>,
    /// In each, one and the same majority was connected throughout. They can overlap.
    stretches: Vec<Stretch>,
    /// The commands that show the service, in order of their ends.
    proofs: Vec<&'a Command>,
}

impl<'a> Duty<'a> {
    pub(crate) fn all(history: &'a History) -> Vec<Self> {
        let mut owed: BTreeMap<_, Vec<Stretch>> = BTreeMap::new();
        let masters = Vec::from_iter(history.masters.iter().map(String::as_str));
        for majority in subsets(&masters, masters.len() / 2 + 1) {
            let is_member = |name: &str| majority.contains(&name);
            let splits = |fault: &Fault| separates(fault, &is_member, &is_member);
            let connected = undisturbed(history, &splits);
            let mut services = vec![
                (Service::Keys, connected.clone()),
                (Service::Jobs, connected),
            ];
            for minion in &history.steady {
                let is_on_its_way = |name: &str| name == minion || is_below(history, minion, name);
                for &way_in in &majority {
                    let hinders = |fault: &Fault| {
                        splits(fault) || separates(fault, &is_on_its_way, &|name| name == way_in)
                    };
                    services.push((Service::Minion(minion), undisturbed(history, &hinders)));
                }
            }
            for (service, stretches) in services {
                for &master in &majority {
                    owed.entry((master, service))
                        .or_default()
                        .extend(&stretches);
                }
            }
        }
        let duty = |((master, service), stretches)| Self::new(history, master, service, stretches);
        owed.into_iter().map(duty).collect()
    }

    fn new(
        history: &'a History,
        master: &'a str,
        service: Service<'a>,
        mut stretches: Vec<Stretch>,
    ) -> Self {
        stretches.sort_unstable();
        stretches.dedup();
        let commands = history.commands.iter().chain(&history.looks);
        let mut proofs: Vec<_> = commands
            .filter(|one| one.master == master && service.is_shown_by(one))
            .collect();
        proofs.sort_by_key(|proof| proof.end);
        Self {
            master,
            service,
            stretches,
            proofs,
        }
    }

    /// Each time without the service while it was owed. None lies within another.
    pub(crate) fn waits(&self) -> Vec<Stretch> {
        let mut waits = Vec::new();
        for &(start, end) in &self.stretches {
            let first = self.proofs.partition_point(|proof| proof.end <= start);
            let served = self.proofs[first..].iter().map(|proof| proof.end);
            let mut since = start;
            for at in served.take_while(|at| *at < end).chain([end]) {
                waits.push((since, at));
                since = at;
            }
        }
        waits.sort_by_key(|&(start, end)| (start, std::cmp::Reverse(end)));
        waits.dedup_by(|later, earlier| later.1 <= earlier.1);
        waits
    }

    /// How often the service was owed while a fault lasted, or from the moment that one ended.
    pub(crate) fn trials(&self, faults: &[Fault]) -> usize {
        let is_owed_during = |fault: &&Fault| {
            let mut stretches = self.stretches.iter();
            stretches.any(|(start, end)| *start <= fault.end && fault.start < *end)
        };
        faults.iter().filter(is_owed_during).count()
    }
}

/// The longest time for which any master went without giving a service that it owed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Waits {
    pub keys: Time,
    pub jobs: Time,
    pub minions: Time,
}

impl Waits {
    /// `None` if Live was not judged.
    pub(crate) fn longest(history: &History) -> Option<Self> {
        let mut longest = Self::default();
        for duty in Duty::all(history) {
            let record = match duty.service {
                Service::Keys => &mut longest.keys,
                Service::Jobs => &mut longest.jobs,
                Service::Minion(_) => &mut longest.minions,
            };
            let lengths = duty.waits().into_iter().map(|(from, to)| to.since(from));
            *record = lengths.fold(*record, Time::max);
        }
        (!history.looks.is_empty()).then_some(longest)
    }
}

impl History {
    /// Whether a service is owed at the last look that no command has shown which began after `since`.
    pub fn awaits_service(&self, since: Time) -> bool {
        let Some((_, now)) = watched(self) else {
            return true;
        };
        Duty::all(self).iter().any(|duty| {
            duty.stretches.iter().any(|(_, end)| *end == now)
                && duty.proofs.iter().all(|proof| proof.start <= since)
        })
    }
}

/// Whether `name` is a daemon of a branch, and `minion` is in one. Any of them may be on its way.
fn is_below(history: &History, minion: &String, name: &str) -> bool {
    let top = [&history.masters, &history.steady, &history.churned];
    history.below.contains(minion) && !top.into_iter().flatten().any(|one| one == name)
}

/// Whether the fault takes out one of the `near` daemons, or cuts one off from a `far` one.
fn separates(fault: &Fault, near: &dyn Fn(&str) -> bool, far: &dyn Fn(&str) -> bool) -> bool {
    match &fault.harm {
        Harm::Hinders => false,
        Harm::Disables | Harm::Erases => fault.victims.iter().any(|one| near(one)),
        Harm::Cuts(pairs) => (pairs.iter()).any(|(a, b)| near(a) && far(b) || near(b) && far(a)),
    }
}

/// From the first look until the last.
fn watched(history: &History) -> Option<Stretch> {
    let starts = || history.looks.iter().map(|look| look.start);
    Some((starts().min()?, starts().max()?))
}

/// The watched time, without that of the faults that count. A stall ends a stretch too.
fn undisturbed(history: &History, counts: &dyn Fn(&Fault) -> bool) -> Vec<Stretch> {
    let Some((mut start, last)) = watched(history) else {
        return Vec::new();
    };
    let faults = history.faults.iter().filter(|fault| counts(fault));
    let mut breaks = Vec::from_iter(faults.map(|fault| (fault.start, end_of(fault, history))));
    breaks.extend(history.stalls.iter().map(|at| (*at, *at)));
    breaks.sort_unstable();
    let mut stretches = Vec::new();
    for (from, until) in breaks.into_iter().chain([(last, last)]) {
        let end = from.min(last);
        stretches.extend((start < end).then_some((start, end)));
        start = start.max(until);
    }
    stretches
}

/// An erased master counts as a member again once the drill has found the fleet whole.
fn end_of(fault: &Fault, history: &History) -> Time {
    if fault.harm != Harm::Erases {
        return fault.end;
    }
    let recoveries = history.probes.iter().filter(|probe| {
        probe.promise == Promise::Recovers && probe.failure.is_none() && probe.start >= fault.end
    });
    let ends = recoveries.map(|probe| probe.end);
    ends.min().unwrap_or(Time::NEVER)
}

fn subsets<T: Copy>(items: &[T], size: usize) -> Vec<Vec<T>> {
    let masks = (0..1_u32 << items.len()).filter(|mask| mask.count_ones() as usize == size);
    let chosen = |mask: u32| {
        let indices = (0..items.len()).filter(|index| mask >> index & 1 == 1);
        indices.map(|index| items[index]).collect()
    };
    masks.map(chosen).collect()
}
