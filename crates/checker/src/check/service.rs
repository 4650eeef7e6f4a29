//! The service that is owed during faults, and what is expected only in some spans of a drill.

use super::Check;
use crate::live::Duty;
use crate::{Act, Expectation, History, Outcome, Time};

pub(super) fn live(history: &History, check: &mut Check) {
    let mut violations = Vec::new();
    for duty in Duty::all(history) {
        check.examined += duty.trials(&history.faults);
        let (master, service, bound) = (duty.master, duty.service, duty.service.bound());
        for (from, until) in duty.waits() {
            if until.since(from) > bound {
                let how = format!(
                    "{master} was in a connected majority, and {service} from {from} until {until}"
                );
                violations.push((Time(from.0 + bound.0), how));
            }
        }
    }
    violations.sort_unstable();
    (violations.into_iter()).for_each(|(at, how)| check.violate(at, how));
}

pub(super) fn quiet_rotation(history: &History, check: &mut Check) {
    for span in history.spans(Expectation::Calm) {
        let samples = history.samples.iter().filter(|one| span.saw(one));
        let epochs: Vec<_> = samples.filter_map(|sample| sample.epoch).collect();
        if let (Some(first), Some(last)) = (epochs.iter().min(), epochs.iter().max()) {
            check.examined += (last - first) as usize;
        }
        for login in history.logins.iter().filter(|one| span.holds(one.seen)) {
            if history.steady.contains(&login.minion) {
                check.violate(
                    login.seen,
                    format!("{} logged in again at {}", login.minion, login.seen),
                );
            }
        }
        for (command, job) in history.jobs().filter(|(command, _)| span.covers(command)) {
            for (minion, outcome) in job.outcomes.iter().flatten() {
                if history.steady.contains(minion) && !matches!(outcome, Outcome::Returned(_)) {
                    check.violate(command.end, format!("{command} calls {minion} {outcome:?}"));
                }
            }
        }
    }
}

/// A master that is cut off may name no leader, but no master may name a new leader or term.
pub(super) fn steady_leader(history: &History, check: &mut Check) {
    for span in history.spans(Expectation::SteadyLeader) {
        let led = (history.samples.iter()).filter(|one| span.saw(one) && one.leader.is_some());
        let led: Vec<_> = led.collect();
        check.examined += led.len().saturating_sub(1);
        let change = led
            .array_windows()
            .find(|[a, b]| (&a.leader, a.term) != (&b.leader, b.term));
        if let Some([before, after]) = change {
            check.violate(
                after.at,
                format!(
                    "there was an election between {} and {}",
                    before.at, after.at
                ),
            );
        }
    }
}

/// Neither a change that is refused because its key has changed, nor a missing return of a minion
/// whose key is churned, counts as a failure.
pub(super) fn no_failed_command(history: &History, check: &mut Check) {
    for span in history.spans(Expectation::NoFailedCommand) {
        for command in history.commands.iter().filter(|one| span.covers(one)) {
            check.examined += 1;
            if let Some(error) = &command.error {
                check.violate(command.end, format!("{command} failed: {error}"));
            } else if let Act::Job(job) = &command.act {
                for (minion, outcome) in job.outcomes.iter().flatten() {
                    if history.steady.contains(minion) && !matches!(outcome, Outcome::Returned(_)) {
                        check.violate(command.end, format!("{command} calls {minion} {outcome:?}"));
                    }
                }
            }
        }
    }
}
