//! The samples of a run, and the report that is made of them.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Context;
use serde::{Deserialize, Serialize};

use super::rows::{ROWS, Row, Unit};
use super::{NotInstalled, Sizes, table, usage};
use crate::wait::check_interrupt;

#[derive(Serialize, Deserialize)]
pub(super) struct Report {
    pub(super) machine: String,
    pub(super) rows: Vec<Line>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Line {
    pub(super) name: String,
    pub(super) work: String,
    pub(super) unit: Unit,
    pub(super) sizes: Sizes,
    pub(super) brine: Series,
    pub(super) target: Option<Target>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Target {
    /// `salt`, `etcd`, `floor`, or another row.
    pub(super) against: String,
    pub(super) baseline: Series,
    /// Brine's median over the baseline's.
    pub(super) ratio: Option<f64>,
    pub(super) at_most: f64,
    pub(super) is_met: Option<bool>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Series {
    /// In the order in which they were taken.
    pub(super) samples: Vec<f64>,
    pub(super) median: Option<f64>,
    pub(super) min: Option<f64>,
    pub(super) max: Option<f64>,
    /// The one-minute load average, at the last sample.
    pub(super) load_average: Option<f64>,
    /// Why it has no samples, or fewer than were asked for.
    pub(super) trouble: Option<String>,
    pub(super) has_failed: bool,
}

impl Series {
    fn add(&mut self, sample: f64) {
        self.samples.push(sample);
        let mut sorted = self.samples.clone();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len() - 1;
        self.median = Some(sorted[last / 2].midpoint(sorted[last.div_ceil(2)]));
        (self.min, self.max) = (Some(sorted[0]), Some(sorted[last]));
    }
}

impl Report {
    pub(super) fn read(files: &[PathBuf]) -> anyhow::Result<Self> {
        let mut all = Self {
            machine: String::new(),
            rows: Vec::new(),
        };
        for file in files {
            let read = || anyhow::Ok(serde_json::from_slice::<Self>(&fs::read(file)?)?);
            let report = read().with_context(|| format!("cannot read {}", file.display()))?;
            all.rows
                .retain(|old| report.rows.iter().all(|new| new.name != old.name));
            all.rows.extend(report.rows);
            all.machine = report.machine;
        }
        all.rows
            .sort_by_key(|line| ROWS.iter().position(|row| row.name == line.name));
        Ok(all)
    }

    pub(super) fn failures(&self) -> Vec<&str> {
        let failed = self
            .rows
            .iter()
            .filter(|line| line.series().any(|series| series.has_failed));
        failed.map(|line| line.name.as_str()).collect()
    }
}

impl Line {
    pub(super) fn series(&self) -> impl Iterator<Item = &Series> {
        [&self.brine]
            .into_iter()
            .chain(self.target.as_ref().map(|target| &target.baseline))
    }
}

pub(super) struct Sheet {
    rows: Vec<&'static Row>,
    has_baselines: bool,
    series: RefCell<HashMap<&'static str, Series>>,
    started: Instant,
}

impl Sheet {
    pub(super) fn new(rows: Vec<&'static Row>, has_baselines: bool) -> Self {
        Self {
            rows,
            has_baselines,
            series: RefCell::default(),
            started: Instant::now(),
        }
    }

    /// A row that has the series, as its own or as its baseline.
    fn row_of(&self, series: &str) -> Option<&'static Row> {
        let is_baseline =
            |row: &Row| self.has_baselines && row.target.is_some_and(|(name, _)| name == series);
        self.rows
            .iter()
            .copied()
            .find(|row| row.name == series || is_baseline(row))
    }

    pub(super) fn wants_any(&self, series: &[&str]) -> bool {
        series.iter().any(|series| self.row_of(series).is_some())
    }

    pub(super) fn say(&self, progress: &str) {
        eprintln!("[{:>4} s] {progress}", self.started.elapsed().as_secs());
    }

    pub(super) fn record(&self, name: &'static str, sample: f64) {
        if let Some(row) = self.row_of(name) {
            self.say(&format!("  {name}: {}", table::amount(sample, row.unit)));
            let mut all = self.series.borrow_mut();
            let series = all.entry(name).or_default();
            series.add(sample);
            series.load_average = usage::load_average();
        }
    }

    /// Takes samples, if the series is wanted.
    pub(super) fn repeat(
        &self,
        name: &'static str,
        times: u32,
        mut take: impl FnMut() -> anyhow::Result<f64>,
    ) -> anyhow::Result<()> {
        for _ in (0..times).filter(|_| self.wants_any(&[name])) {
            check_interrupt()?;
            self.record(name, take().inspect_err(|error| self.fail(name, error))?);
        }
        Ok(())
    }

    /// Marks a series as failed, so that its target is not met whatever samples it has.
    pub(super) fn fail(&self, name: &'static str, error: &anyhow::Error) {
        self.say(&format!("  {name}: {error:#}"));
        let mut all = self.series.borrow_mut();
        let series = all.entry(name).or_default();
        series.trouble = Some(format!("{error:#}"));
        series.has_failed = !error.is::<NotInstalled>();
    }

    /// A scene has broken off before it came to some of its series.
    pub(super) fn give_up(&self, series: &[&'static str], error: &anyhow::Error) {
        let wanted = series.iter().filter(|name| self.wants_any(&[name]));
        let mut unmeasured: Vec<_> = wanted
            .clone()
            .filter(|name| !self.series.borrow().contains_key(*name))
            .collect();
        let is_blamed = wanted.clone().any(|name| {
            self.series
                .borrow()
                .get(name)
                .is_some_and(|series| series.has_failed)
        });
        if unmeasured.is_empty() && !is_blamed {
            unmeasured.extend(wanted);
        }
        unmeasured
            .into_iter()
            .for_each(|name| self.fail(name, error));
    }

    pub(super) fn report(&self, sizes: &Sizes) -> Report {
        let series = |name| self.series.borrow().get(name).cloned().unwrap_or_default();
        let line = |row: &&Row| {
            let brine = series(row.name);
            let target = row.target.map(|(name, times)| {
                let at_most = times + row.for_each_branch * f64::from(sizes.branches);
                let baseline = series(name);
                let ratio = brine
                    .median
                    .zip(baseline.median)
                    .map(|(own, other)| own / other)
                    .filter(|ratio| ratio.is_finite());
                Target {
                    against: name.split(' ').next().unwrap_or(name).to_owned(),
                    baseline,
                    ratio,
                    at_most,
                    is_met: if brine.has_failed {
                        Some(false)
                    } else {
                        ratio.map(|ratio| ratio <= at_most)
                    },
                }
            });
            Line {
                name: row.name.into(),
                work: describe(row, sizes),
                unit: row.unit,
                sizes: sizes.clone(),
                brine,
                target,
            }
        };
        Report {
            machine: usage::machine(),
            rows: self.rows.iter().map(line).collect(),
        }
    }
}

fn describe(row: &Row, sizes: &Sizes) -> String {
    let numbers: [(_, u64); 9] = [
        ("{few}", sizes.real_minions.into()),
        ("{many}", sizes.minions.into()),
        ("{branches}", sizes.branches.into()),
        ("{all}", (sizes.minions * sizes.branches).into()),
        ("{files}", sizes.files.into()),
        ("{events}", sizes.events.into()),
        ("{soak}", sizes.soak_seconds),
        ("{starved}", sizes.starved_seconds),
        ("{share}", sizes.starved_percent.into()),
    ];
    numbers
        .iter()
        .fold(row.work.to_owned(), |work, (name, number)| {
            work.replace(name, &with_commas(*number))
        })
}

fn with_commas(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", with_commas(number / 1000), number % 1000),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(fill: impl Fn(&Sheet)) -> (Option<f64>, Option<bool>, usize) {
        let sheet = Sheet::new(ROWS.iter().filter(|row| row.name == "ping").collect(), true);
        fill(&sheet);
        let sizes = Sizes {
            minions: 2,
            real_minions: 1,
            branches: 1,
            files: 0,
            events: 0,
            repeats: 1,
            soak_seconds: 0,
            soak_round_seconds: 0,
            soak_kill_seconds: 600,
            starved_seconds: 0,
            starved_percent: 50,
            heartbeat_interval: None,
        };
        let report = sheet.report(&sizes);
        let target = report.rows[0].target.as_ref().unwrap();
        (target.ratio, target.is_met, report.failures().len())
    }

    #[test]
    fn a_target_is_met_only_by_medians_of_a_row_that_did_not_fail() {
        let record = |sheet: &Sheet, floor| {
            [9.0, 1.0, 3.0, 5.0]
                .into_iter()
                .for_each(|sample| sheet.record("ping", sample));
            sheet.record("floor ping", floor);
        };
        assert_eq!(
            verdict(|sheet| record(sheet, 2.0)),
            (Some(2.0), Some(true), 0)
        );
        assert_eq!(
            verdict(|sheet| record(sheet, 1.0)),
            (Some(4.0), Some(false), 0)
        );
        let broken = |sheet: &Sheet| {
            record(sheet, 2.0);
            sheet.give_up(&["ping"], &anyhow::anyhow!("a return was missed"));
        };
        assert_eq!(verdict(broken), (Some(2.0), Some(false), 1));
    }

    #[test]
    fn a_missing_baseline_gives_no_verdict() {
        let missing = |sheet: &Sheet| {
            sheet.record("ping", 1.0);
            sheet.give_up(&["floor ping"], &NotInstalled("nats-server").into());
        };
        assert_eq!(verdict(missing), (None, None, 0));
    }
}
