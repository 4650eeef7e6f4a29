//! Violations, faults, leaders, epochs, minions and commands on one axis of time, as SVG.

use std::collections::BTreeMap;

use super::escape;
use crate::{Act, Check, Fault, History, Sample, Time};

const LABEL_WIDTH: u32 = 160;
const LEAST_WIDTH: f64 = 1030.0;

/// A long drill scrolls rather than shrink below this many pixels for a second.
const LEAST_SCALE: f64 = 12.0;

const BAR: u32 = 18;
const PLOT: u32 = 56;
const GAP: u32 = 6;

const LEGEND: &str = r#"<p class="note"><i class="key fault"></i>fault, or failed command
<i class="key leads"></i>leader <i class="key follows"></i>follower
<i class="key alone"></i>no quorum <i class="key answered"></i>answered command<br>
A gap is a master that did not answer. Point at anything for its details.</p>"#;

pub(super) fn render(history: &History, checks: &[Check]) -> String {
    let seconds = history.end.seconds().max(1.0);
    let scale = (LEAST_WIDTH / seconds).max(LEAST_SCALE);
    let mut chart = Chart {
        scale,
        top: 24,
        labels: String::new(),
        shapes: String::new(),
    };
    let violated = checks.iter().filter(|check| !check.violations.is_empty());
    violated.for_each(|check| chart.violations(check));
    chart.faults(&history.faults);
    for master in &history.masters {
        chart.roles(master, history);
    }
    let highest = history.samples.iter().scan(0, |highest, sample| {
        *highest = sample.epoch.unwrap_or(0).max(*highest);
        Some((sample.at, *highest))
    });
    let epochs: Vec<_> = highest.filter(|(_, epoch)| *epoch > 0).collect();
    chart.plot("AES epoch", &epochs, epochs.first().map_or(0, |one| one.1));
    chart.plot("Minions connected", &connected(&history.samples), 0);
    chart.commands("Key commands", history, false);
    chart.commands("Jobs and lookups", history, true);

    let (width, height) = (seconds * scale, chart.top);
    format!(
        r#"<div class="chart"><svg width="{LABEL_WIDTH}" height="{height}">{}</svg>
<div class="scroll"><svg width="{width:.0}" height="{height}" role="img" aria-label="Timeline">
{}{}</svg></div></div>
{LEGEND}"#,
        chart.labels,
        chart.axis(seconds),
        chart.shapes
    )
}

/// The sum of what the masters last said. A minion that has just moved counts twice.
fn connected(samples: &[Sample]) -> Vec<(Time, u64)> {
    let mut latest = BTreeMap::new();
    let totals = samples.iter().map(|sample| {
        latest.insert(&sample.master, sample.minions);
        (sample.at, latest.values().sum())
    });
    totals.collect()
}

struct Chart {
    /// Pixels for a second.
    scale: f64,
    /// Where the next lane goes.
    top: u32,
    labels: String,
    shapes: String,
}

impl Chart {
    fn x(&self, at: Time) -> f64 {
        at.seconds() * self.scale
    }

    /// Returns the top of a new lane.
    fn lane(&mut self, label: &str, height: u32) -> u32 {
        let top = self.top;
        self.labels += &format!(r#"<text y="{}">{}</text>"#, top + 13, escape(label));
        self.top += height + GAP;
        top
    }

    fn bar(&mut self, class: &str, top: u32, (start, end): (Time, Time), title: &str) {
        self.shapes += &format!(
            "<rect class=\"{class}\" x=\"{:.1}\" y=\"{top}\" width=\"{:.1}\" height=\"{BAR}\">\
             <title>{}</title></rect>\n",
            self.x(start),
            self.x(end.since(start)).max(1.5),
            escape(title)
        );
    }

    /// Writes the first of the texts that fits into a bar.
    fn caption(&mut self, top: u32, (start, end): (Time, Time), texts: &[&str]) {
        let room = self.x(end.since(start)) - 6.0;
        if let Some(text) = texts.iter().find(|text| text.len() as f64 * 6.4 < room) {
            let (x, y, text) = (self.x(start) + 4.0, top + 13, escape(text));
            self.shapes += &format!(r#"<text class="inside" x="{x:.1}" y="{y}">{text}</text>"#);
        }
    }

    /// A mark for each violation, and a line down through all lanes at the first.
    fn violations(&mut self, check: &Check) {
        let top = self.lane(&format!("{} violated", check.name), BAR);
        for (at, how) in check.violated_at.iter().zip(&check.violations) {
            self.shapes += &format!(
                "<circle class=\"fault\" cx=\"{:.1}\" cy=\"{}\" r=\"7\"><title>{}</title></circle>\n",
                self.x(*at),
                top + BAR / 2,
                escape(how)
            );
        }
        if let Some(first) = check.violated_at.iter().min() {
            let x = self.x(*first);
            self.shapes += &format!(
                "<line class=\"breach\" x1=\"{x:.1}\" x2=\"{x:.1}\" y1=\"{top}\" y2=\"100%\"/>\n"
            );
        }
    }

    /// Faults that overlap are stacked.
    fn faults(&mut self, faults: &[Fault]) {
        let mut free_from: Vec<f64> = Vec::new();
        for fault in faults {
            let free = free_from.iter().position(|x| *x < self.x(fault.start));
            let row = free.unwrap_or(free_from.len());
            free_from.resize(free_from.len().max(row + 1), 0.0);
            free_from[row] = self.x(fault.end) + 2.0;
            let (top, span) = (self.top + row as u32 * (BAR + 2), (fault.start, fault.end));
            let title = format!("{}, {} to {}", fault.what, fault.start, fault.end);
            self.bar("fault", top, span, &title);
            self.caption(top, span, &[&fault.what, &fault.kind]);
        }
        self.lane("Faults", free_from.len().max(1) as u32 * (BAR + 2));
    }

    fn roles(&mut self, master: &str, history: &History) {
        let top = self.lane(master, BAR);
        let own = history.samples.iter().filter(|one| one.master == master);
        let own: Vec<_> = own.collect();
        let role = |one: &Sample| (one.leader.clone(), one.term, one.epoch.is_some());
        let stretches = own.chunk_by(|a, b| role(a) == role(b));
        let mut stretches = stretches.peekable();
        while let Some(stretch) = stretches.next() {
            let first = stretch[0];
            let until = match stretches.peek().map(|next| next[0]) {
                Some(next) if next.epoch.is_none() => next.asked,
                Some(next) => next.at,
                None => history.end,
            };
            let span = (first.at, until);
            let term = first.term.map(|term| format!(", term {term}"));
            let term = term.unwrap_or_default();
            match &first.leader {
                Some(leader) if leader == master => {
                    let title = format!("leader{term}");
                    self.bar("leads", top, span, &title);
                    self.caption(top, span, &[&title]);
                }
                Some(leader) => self.bar("follows", top, span, &format!("follows {leader}{term}")),
                None if first.epoch.is_none() => {}
                None => self.bar("alone", top, span, "no quorum"),
            }
        }
    }

    fn plot(&mut self, label: &str, points: &[(Time, u64)], low: u64) {
        self.top += GAP;
        let top = self.lane(label, PLOT + GAP);
        let Some(high) = points.iter().map(|point| point.1).max() else {
            return;
        };
        let range = (high - low).max(1) as f64;
        let y = |value: u64| f64::from(top + PLOT) - (value - low) as f64 / range * f64::from(PLOT);
        let mut path = format!("M{:.1} {:.1}", self.x(points[0].0), y(points[0].1));
        for (at, value) in points {
            path += &format!("H{:.1}V{:.1}", self.x(*at), y(*value));
        }
        self.shapes += &format!("<path class=\"line\" d=\"{path}\"/>\n");
        for value in [low, high] {
            self.labels += &format!(
                r#"<text class="scale" text-anchor="end" x="{}" y="{:.1}">{value}</text>"#,
                LABEL_WIDTH - GAP,
                y(value) + 4.0
            );
        }
    }

    /// A mark where each command ended. Failures are drawn last, so that none is hidden.
    fn commands(&mut self, label: &str, history: &History, of_jobs: bool) {
        let chosen = (history.commands.iter())
            .filter(|one| matches!(one.act, Act::Job(_) | Act::Lookup { .. }) == of_jobs);
        let mut chosen: Vec<_> = chosen.collect();
        if chosen.is_empty() {
            return;
        }
        let top = self.lane(label, BAR);
        chosen.sort_by_key(|command| command.error.is_some());
        for command in chosen {
            let at = (command.end, command.end);
            match &command.error {
                Some(error) => self.bar("fault", top, at, &format!("{command}: {error}")),
                None => self.bar("answered", top, at, &command.to_string()),
            }
        }
    }

    fn axis(&self, seconds: f64) -> String {
        let steps = [1, 2, 5].into_iter();
        let mut roomy = steps.filter(|step| f64::from(*step) * self.scale >= 70.0);
        let step = roomy.next().unwrap_or(10);
        let marks = (0..seconds as u32).step_by(step as usize).map(|second| {
            let x = f64::from(second) * self.scale;
            format!(
                "<path class=\"grid\" d=\"M{x:.1} 4V{}\"/>\
                 <text class=\"scale\" x=\"{:.1}\" y=\"14\">{second} s</text>\n",
                self.top,
                x + 4.0
            )
        });
        marks.collect()
    }
}
