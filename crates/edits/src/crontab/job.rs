//! One job of a crontab.

use std::ops::RangeInclusive;

use super::{CrontabError, is_one_line};

const IDENTIFIER: &str = "SALT_CRON_IDENTIFIER:";
const DISABLED: &str = "#DISABLED#";

/// What old releases of Salt wrote for a job that has no identifier.
const NO_IDENTIFIER: &str = "NO ID SET";

/// The names of the five times.
pub const FIELDS: [&str; 5] = ["minute", "hour", "daymonth", "month", "dayweek"];

/// What `random` chooses from. Every month has 28 days.
const RANGES: [RangeInclusive<u32>; 5] = [0..=59, 0..=23, 1..=28, 1..=12, 0..=6];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Job {
    pub schedule: Schedule,
    pub command: String,
    pub identifier: Option<String>,
    pub comment: Option<String>,
    pub is_disabled: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Schedule {
    /// In the order of [`FIELDS`].
    Timed([String; 5]),
    /// Such as `@reboot`.
    Special(String),
}

impl Schedule {
    /// Checks the times, and puts a number in the place of each that is left to chance.
    pub(super) fn settle(
        &mut self,
        old: Option<&Self>,
        mut pick: impl FnMut(RangeInclusive<u32>) -> u32,
    ) -> Result<(), CrontabError> {
        let times = match self {
            Self::Timed(times) => times,
            Self::Special(word) if word.strip_prefix('@').is_some_and(is_time) => return Ok(()),
            Self::Special(word) => return Err(CrontabError::Time(word.clone())),
        };
        for (at, time) in times.iter_mut().enumerate() {
            let old = match old {
                Some(Self::Timed(old)) => &old[at],
                _ => "*",
            };
            *time = match (time.to_lowercase(), span(time)) {
                (_, Some(span)) if old.parse().is_ok_and(|old| span.contains(&old)) => old.into(),
                (_, Some(span)) => pick(span).to_string(),
                (time, _) if time == "random" && old != "*" => old.into(),
                (time, _) if time == "random" => pick(RANGES[at].clone()).to_string(),
                (time, _) if is_time(&time) => time,
                (time, _) => return Err(CrontabError::Time(time)),
            };
        }
        Ok(())
    }
}

fn is_time(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "*/,-~".contains(c);
    !text.is_empty() && text.chars().all(is_allowed)
}

/// The numbers of `LOW:HIGH`.
fn span(time: &str) -> Option<RangeInclusive<u32>> {
    let (low, high) = time.split_once(':')?;
    let (low, high): (u32, u32) = (low.parse().ok()?, high.parse().ok()?);
    Some(low.min(high)..=low.max(high))
}

impl Job {
    /// `comments` are the lines above it.
    pub(super) fn parse(comments: &str, line: &str) -> Option<Self> {
        let mut rest = line.strip_prefix(DISABLED).unwrap_or(line).trim();
        let mut word = || {
            let (word, after) = rest.split_once([' ', '\t'])?;
            rest = after.trim_start();
            Some(word.to_owned())
        };
        let schedule = match word()? {
            first if first.starts_with('#') => return None,
            first if first.starts_with('@') => Schedule::Special(first),
            first => Schedule::Timed([first, word()?, word()?, word()?, word()?]),
        };
        let mut identifier = None;
        let mut comment = Vec::new();
        for line in comments.lines().filter(|line| line.starts_with('#')) {
            let line = line.trim_start_matches(['#', ' ']);
            let (text, named) = line.split_once(IDENTIFIER).unwrap_or((line, ""));
            comment.push(text.trim_end());
            if !matches!(named.trim(), "" | NO_IDENTIFIER) {
                identifier = Some(named.trim().to_owned());
            }
        }
        Some(Self {
            schedule,
            command: rest.to_owned(),
            identifier,
            comment: (!comment.is_empty()).then(|| comment.join("\n")),
            is_disabled: line.starts_with(DISABLED),
        })
    }

    /// Its lines, and the job that they read back as.
    pub(super) fn written(&self) -> Result<(Self, String), CrontabError> {
        let mut above = String::new();
        if let Some(comment) = self.comment.as_ref().filter(|text| !text.is_empty()) {
            above += &format!(" {}", comment.replace('\n', "\n# "));
        }
        let is_plain = !above.contains(IDENTIFIER) && !above.contains('\0');
        if let Some(identifier) = &self.identifier {
            above += &format!(" {IDENTIFIER}{identifier}");
        }
        if !above.is_empty() {
            above = format!("#{above}\n");
        }
        let when = match &self.schedule {
            Schedule::Timed(times) => &times.join(" "),
            Schedule::Special(word) => word,
        };
        let disabled = if self.is_disabled { DISABLED } else { "" };
        let line = format!("{disabled}{when} {}", self.command);
        let read = Self::parse(&above, &line).filter(|read| {
            (&read.command, &read.identifier) == (&self.command, &self.identifier)
                && is_plain
                && is_one_line(&line)
        });
        Ok((read.ok_or(CrontabError::Job)?, format!("{above}{line}\n")))
    }

    /// An empty comment is as good as none.
    pub(super) fn means_the_same(&self, other: &Self) -> bool {
        let plain = |job: &Self| Self {
            comment: job.comment.clone().filter(|text| !text.is_empty()),
            ..job.clone()
        };
        plain(self) == plain(other)
    }
}
