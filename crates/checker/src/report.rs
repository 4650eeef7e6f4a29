//! The verdict on a history, for a terminal, for a script and for a browser.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{Check, History, Promise, Recovery, Standing, Time, Waits, check, page};

/// How many violations of one promise are printed. The JSON has them all.
pub(crate) const SHOWN: usize = 5;

#[derive(Debug, Serialize)]
pub struct Report {
    pub passed: bool,
    pub checks: Vec<Check>,
    pub recoveries: Vec<Recovery>,
    pub longest_waits: Option<Waits>,
    pub history: History,
}

impl Report {
    pub fn judge(mut history: History) -> Self {
        history.commands.sort_by_key(|command| command.end);
        history.samples.sort_by_key(|sample| sample.at);
        history.faults.sort_by_key(|fault| fault.start);
        let checks = check::all(&history);
        let recover = |fault| Recovery::of(fault, &history);
        Self {
            passed: history.broke_off.is_none() && !is_violated(&checks),
            checks,
            recoveries: history.faults.iter().map(recover).collect(),
            longest_waits: Waits::longest(&history),
            history,
        }
    }

    pub fn standing(&self, promise: Promise) -> Standing {
        let check = self.checks.iter().find(|check| check.promise == promise);
        check.map_or(Standing::NotExercised, |check| check.standing)
    }

    pub fn json(&self) -> serde_json::Result<String> {
        serde_json::to_string(self).map(|json| json + "\n")
    }

    /// A page that needs no other file, and runs no script.
    pub fn html(&self) -> String {
        page::render(self)
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        for check in &self.checks {
            let (name, standing) = (check.name, check.standing.name());
            text += format!("  {name:<18} {standing:<9} {}", evidence(check)).trim_end();
            text.push('\n');
            for violation in check.violations.iter().take(SHOWN) {
                text += &format!("    - {}\n", violation.replace(char::is_control, " "));
            }
        }
        let [keys, jobs, whole] = Recovery::HEADINGS;
        text += &format!(
            "\n  {:<22} {keys:<18} {jobs:<18} {whole}\n",
            "Median, worst"
        );
        for (kind, [keys, jobs, whole]) in self.recovery_by_kind() {
            text += &format!("  {kind:<22} {keys:<18} {jobs:<18} {whole}\n");
        }
        text.extend(self.waits().map(|waits| format!("\n  {waits}\n")));
        format!("{text}\n{}: {}\n", self.verdict(), self.summary())
    }

    pub(crate) fn waits(&self) -> Option<String> {
        let Waits {
            keys,
            jobs,
            minions,
        } = self.longest_waits?;
        Some(format!(
            "Longest waits in a connected majority: {keys} for keys, {jobs} for jobs, {minions} for a minion"
        ))
    }

    pub fn verdict(&self) -> &'static str {
        match (self.passed, is_violated(&self.checks)) {
            (true, _) => "PASSED",
            (false, true) => "FAILED",
            (false, false) => "INCOMPLETE",
        }
    }

    pub fn summary(&self) -> String {
        let history = &self.history;
        let seed = history.seed.map(|seed| format!(", seed {seed}"));
        let cause = history
            .broke_off
            .as_ref()
            .map(|cause| format!(". It broke off: {cause}"));
        let violations: usize = self.checks.iter().map(|one| one.violations.len()).sum();
        format!(
            "{}{}, {}, {} and {} in {:.0} s{}",
            history.drill,
            seed.unwrap_or_default(),
            counted(history.faults.len(), "fault"),
            counted(history.commands.len(), "command"),
            counted(violations, "violation"),
            history.end.seconds(),
            cause.unwrap_or_default().replace(char::is_control, " ")
        )
    }

    /// For each kind of fault, the median and the worst of each recovery time.
    pub(crate) fn recovery_by_kind(&self) -> Vec<(String, [String; 3])> {
        let mut kinds: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for recovery in &self.recoveries {
            kinds.entry(&recovery.kind).or_default().push(recovery);
        }
        let row = |(kind, all): (_, Vec<&Recovery>)| {
            let column = |n: usize| spread(all.iter().filter_map(|one| one.times()[n]).collect());
            (format!("{} x {kind}", all.len()), [0, 1, 2].map(column))
        };
        kinds.into_iter().map(row).collect()
    }
}

fn is_violated(checks: &[Check]) -> bool {
    checks.iter().any(|one| one.standing == Standing::Violated)
}

pub(crate) fn evidence(check: &Check) -> String {
    match check.examined {
        0 => String::new(),
        count => format!("{}: {count}", check.unit),
    }
}

fn spread(mut times: Vec<Time>) -> String {
    times.sort_unstable();
    match times[..] {
        [] => "-".into(),
        [only] => only.to_string(),
        [.., worst] => format!("{}, {worst}", times[(times.len() - 1) / 2]),
    }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
