//! What the commands said of jobs, against what the jobs did.

use std::collections::{BTreeMap, HashMap};

use super::{Check, keys};
use crate::model::{States, Step};
use crate::{Act, Command, Found, History, Job, KeyState, Outcome, Outcomes, Published};

/// One job, and all that is known of it.
struct JobRecord<'a> {
    command: &'a Command,
    job: &'a Job,
    starts: BTreeMap<&'a str, usize>,
    lookups: Vec<(&'a Command, &'a Found)>,
}

impl<'a> JobRecord<'a> {
    fn all(history: &'a History) -> BTreeMap<u64, Self> {
        let open = |(command, job): (&'a Command, &'a Job)| {
            let record = Self {
                command,
                job,
                starts: BTreeMap::new(),
                lookups: Vec::new(),
            };
            (job.number, record)
        };
        let mut all: BTreeMap<_, _> = history.jobs().map(open).collect();
        for run in &history.runs {
            if let Some(record) = all.get_mut(&run.job) {
                *record.starts.entry(&run.minion).or_default() += 1;
            }
        }
        for command in &history.commands {
            if let Act::Lookup { job, found } = &command.act
                && let Some(record) = all.get_mut(job)
            {
                record.lookups.push((command, found));
            }
        }
        all
    }

    fn has_run(&self, minion: &str) -> bool {
        self.starts.contains_key(minion)
    }

    /// What the command printed, and then each lookup.
    fn accounts(&self) -> impl Iterator<Item = (&'a Command, &'a Outcomes)> {
        let own = self.job.outcomes.iter().map(|all| (self.command, all));
        let looked_up = self.lookups.iter().filter_map(|one| match one {
            (command, Found::Job(outcomes)) => Some((*command, outcomes)),
            _ => None,
        });
        own.chain(looked_up)
    }

    /// The last lookup, if the drill got as far as to ask a healed fleet about every job.
    fn final_lookup(&self, history: &History) -> Option<(&'a Command, &'a Outcomes)> {
        let last = self.accounts().last()?;
        (!history.ledgers.is_empty() && matches!(last.0.act, Act::Lookup { .. })).then_some(last)
    }
}

pub(super) fn once(history: &History, check: &mut Check) {
    check.examined = history.runs.len();
    for record in JobRecord::all(history).values() {
        let JobRecord { command, job, .. } = record;
        for (minion, starts) in record.starts.iter().filter(|one| *one.1 > 1) {
            check.violate(
                command.end,
                format!("{minion} started {command} {starts} times"),
            );
        }
        let Some((_, outcomes)) = record.final_lookup(history) else {
            continue;
        };
        let is_due = job.has_effects && job.published == Published::Yes;
        for minion in history.steady.iter().filter(|id| job.may_target(id)) {
            let is_excused = outcomes.get(minion) == Some(&Outcome::Interrupted);
            if is_due && job.deadline > history.end && !record.has_run(minion) && !is_excused {
                check.violate(history.end, format!(
                    "{minion} was reachable before the deadline of {command}, and never started it"
                ));
            }
        }
    }
}

pub(super) fn accounted(history: &History, check: &mut Check) {
    let mut shown: HashMap<&str, Vec<Step>> = HashMap::new();
    for record in JobRecord::all(history).values() {
        let JobRecord { command, job, .. } = *record;
        if job.published == Published::No && !record.starts.is_empty() {
            check.violate(
                command.end,
                format!("{command} was reported as not sent, and ran"),
            );
        }
        for (account, outcomes) in record.accounts() {
            check.examined += outcomes.len();
            for (minion, outcome) in outcomes {
                if let Some(flaw) = contradiction(history, record, account, minion, outcome) {
                    check.violate(
                        account.end,
                        format!("{account} calls {minion} {outcome:?}, but {flaw}"),
                    );
                }
            }
        }
        if let Some((lookup, outcomes)) = record.final_lookup(history) {
            for minion in history.steady.iter().filter(|id| record.has_run(id)) {
                let outcome = outcomes.get(minion);
                if !matches!(outcome, Some(Outcome::Returned(_) | Outcome::Interrupted)) {
                    check.violate(
                        lookup.end,
                        format!("{minion} ran {command}, and in the end {lookup} says {outcome:?}"),
                    );
                }
            }
        }

        let Some(outcomes) = &job.outcomes else {
            continue;
        };
        let due = job.targets.as_ref().unwrap_or(&history.steady);
        for minion in due.iter().filter(|id| !outcomes.contains_key(*id)) {
            check.violate(
                command.end,
                format!("{command} does not name its target {minion}"),
            );
        }
        // A job lists exactly the targets whose keys were accepted, so it counts as a read of each key.
        for key in history.churned.iter().filter(|id| job.may_target(id)) {
            let accepted = States::of(&[KeyState::Accepted]);
            let needs = match outcomes.get(key) {
                None | Some(Outcome::Unknown) => accepted.others(),
                Some(_) => accepted,
            };
            (shown.entry(key).or_default()).push(Step::read(command, needs));
        }
    }
    for key in &history.churned {
        let steps = shown.remove(key.as_str()).unwrap_or_default();
        if let Some(misfit) = keys::misfit_with(history, key, steps) {
            check.violate(
                misfit.at,
                format!("{key} is wrongly named or left out: {misfit}"),
            );
        }
    }
}

fn contradiction(
    history: &History,
    record: &JobRecord,
    account: &crate::Command,
    minion: &String,
    outcome: &Outcome,
) -> Option<&'static str> {
    let was_struck = || {
        (history.faults.iter())
            .filter(|fault| fault.ends_processes() && fault.victims.contains(minion))
            .any(|fault| fault.end > record.command.start && fault.start < account.end)
    };
    match outcome {
        Outcome::Returned(_) if record.job.has_effects && !record.has_run(minion) => {
            Some("it never ran the job")
        }
        Outcome::Offline | Outcome::Unknown | Outcome::Declined if record.has_run(minion) => {
            Some("it ran the job")
        }
        Outcome::Revoked | Outcome::Unknown if history.steady.contains(minion) => {
            Some("its key was accepted throughout")
        }
        Outcome::Interrupted if !was_struck() => Some("nothing interrupted it"),
        _ => None,
    }
}

pub(super) fn kept(history: &History, check: &mut Check) {
    for record in JobRecord::all(history).values() {
        let JobRecord { command, job, .. } = record;
        for (lookup, found) in &record.lookups {
            if **found == Found::NoSuchJob && job.published == Published::Yes {
                check.violate(lookup.end, format!("{lookup} does not find {command}"));
            }
        }
        let Some((last, kept)) = record.final_lookup(history) else {
            continue;
        };
        let has_outlived = |fault: &crate::Fault| {
            !fault.victims.is_empty() && (command.start..last.start).contains(&fault.end)
        };
        check.examined += usize::from(history.faults.iter().any(has_outlived));
        // A return that one master has shown is still the minion's to keep until a majority holds
        // it, and a minion that is revoked meanwhile cannot hand it in again.
        for (account, outcomes) in record.accounts() {
            for minion in &history.steady {
                if let Some(outcome @ Outcome::Returned(_)) = outcomes.get(minion)
                    && kept.get(minion) != Some(outcome)
                {
                    check.violate(
                        last.end,
                        format!("{account} showed a return of {minion} that {last} lacks"),
                    );
                }
            }
        }
    }
}

pub(super) fn confined(history: &History, check: &mut Check) {
    let records = JobRecord::all(history);
    for run in &history.runs {
        let known = records.get(&run.job);
        if !known.is_some_and(|record| record.job.may_target(&run.minion)) {
            let (minion, job) = (&run.minion, run.job);
            check.violate(
                run.seen,
                format!("{minion} ran job {job}, which was not for it"),
            );
        }
    }
    for record in records.values().filter(|one| one.job.has_effects) {
        let job = record.job;
        let mut everyone = history.steady.iter().chain(&history.churned);
        let leaves_out = everyone.any(|minion| !job.may_target(minion));
        check.examined += usize::from(leaves_out && job.published == Published::Yes);
        for (account, outcomes) in record.accounts() {
            for (minion, outcome) in outcomes {
                let own = Job::signature(job.number, minion);
                let is_foreign = matches!(outcome, Outcome::Returned(said) if *said != own);
                if is_foreign || !job.may_target(minion) {
                    check.violate(account.end, format!(
                        "{account} has {outcome:?} for {minion}, which is not that minion's to say"
                    ));
                }
            }
        }
    }
}
