//! A user's crontab, in Salt's layout: the lines below a marker are managed, and a comment above
//! each job holds its identifier. Variables come first, then timed jobs, then those such as `@reboot`.

mod job;
#[cfg(test)]
mod tests;

use std::fmt;
use std::ops::RangeInclusive;

pub use self::job::{FIELDS, Job, Schedule};

const MARKER: &str = "# Lines below here are managed by Salt, do not edit";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CrontabError {
    #[error("'{0}' is not a time of a cron job")]
    Time(String),
    #[error(
        "a cron job's command and identifier must each be one line, and its comment must not hold \
         an identifier"
    )]
    Job,
    #[error("a variable of a crontab needs a name of one word and a value of one line")]
    Variable,
}

/// What an edit did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    None,
    Added,
    Updated,
    Removed,
}

/// Displays as the text of the crontab. Each line that was not edited stays as it was.
#[derive(Clone, Debug, Default)]
pub struct Crontab {
    unmanaged: String,
    /// Each with its text, which includes the comments above it.
    managed: Vec<(Entry, String)>,
}

#[derive(Clone, Debug)]
enum Entry {
    Variable { name: String, value: String },
    Job(Job),
    Other,
}

impl Entry {
    /// Its place in the order of kinds.
    fn rank(&self) -> Option<u8> {
        match self {
            Self::Variable { .. } => Some(0),
            Self::Job(job) if matches!(job.schedule, Schedule::Timed(_)) => Some(1),
            Self::Job(_) => Some(2),
            Self::Other => None,
        }
    }

    fn variable(line: &str) -> Option<Self> {
        let (name, value) = line.split_once('=')?;
        let (name, value) = (name.trim().to_owned(), value.trim().to_owned());
        let is_word = !name.is_empty() && !name.contains(char::is_whitespace);
        (is_word && !name.starts_with(['#', '@'])).then_some(Self::Variable { name, value })
    }

    fn value_of(&self, wanted: &str) -> Option<&str> {
        match self {
            Self::Variable { name, value } if name == wanted => Some(value),
            _ => None,
        }
    }
}

impl Crontab {
    pub fn parse(text: &str) -> Self {
        let mut tab = Self::default();
        let mut lines = text.split_terminator('\n').map(|line| format!("{line}\n"));
        tab.unmanaged = (lines.by_ref())
            .take_while(|line| line.trim_end() != MARKER)
            .collect();
        let mut comments = String::new();
        for line in lines {
            if let Some(variable) = Entry::variable(&line) {
                let text = std::mem::take(&mut comments) + &line;
                tab.managed.push((variable, text));
            } else if let Some(job) = Job::parse(&comments, &line) {
                let text = std::mem::take(&mut comments) + &line;
                tab.managed.push((Entry::Job(job), text));
            } else {
                comments += &line;
                if !line.starts_with('#') && !line.trim().is_empty() {
                    tab.keep(&mut comments);
                }
            }
        }
        tab.keep(&mut comments);
        tab
    }

    /// Takes lines that belong to no job or variable.
    fn keep(&mut self, lines: &mut String) {
        if !lines.is_empty() {
            self.managed.push((Entry::Other, std::mem::take(lines)));
        }
    }

    /// The lines above the marker.
    pub fn unmanaged(&self) -> impl Iterator<Item = &str> {
        self.unmanaged.lines()
    }

    pub fn variables(&self) -> impl Iterator<Item = (&str, &str)> {
        self.managed.iter().filter_map(|(entry, _)| match entry {
            Entry::Variable { name, value } => Some((&**name, &**value)),
            _ => None,
        })
    }

    pub fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.placed_jobs().map(|(_, job)| job)
    }

    fn placed_jobs(&self) -> impl Iterator<Item = (usize, &Job)> {
        let entries = self.managed.iter().enumerate();
        entries.filter_map(|(at, (entry, _))| match entry {
            Entry::Job(job) => Some((at, job)),
            _ => None,
        })
    }

    /// The job with this identifier, or else one with no identifier and this command.
    fn find(
        &self,
        command: &str,
        identifier: Option<&str>,
        fits: impl Fn(&Schedule) -> bool,
    ) -> Option<(usize, &Job)> {
        let jobs = || self.placed_jobs().filter(|(_, job)| fits(&job.schedule));
        jobs()
            .find(|(_, job)| identifier.is_some() && job.identifier.as_deref() == identifier)
            .or_else(|| jobs().find(|(_, job)| job.identifier.is_none() && job.command == command))
    }

    /// Puts an entry after the last one of its own kind or of an earlier kind. A variable goes
    /// before every job, as it holds only for the jobs below it.
    fn insert(&mut self, entry: Entry, text: String) {
        let ranks = || self.managed.iter().map(|(other, _)| other.rank());
        let end = ranks().position(|rank| rank > entry.rank());
        // Lines that belong to no job stay below, or they would become a new job's comment.
        let last = ranks()
            .take(end.unwrap_or(usize::MAX))
            .rposition(|rank| rank.is_some());
        let place = last.map_or(0, |last| last + 1);
        self.managed.insert(place, (entry, text));
    }

    /// Adds or updates a job. Without a comment, it keeps the one that it has. `pick` chooses the
    /// number for a time that is `random` or `LOW:HIGH`, unless the job has one already.
    pub fn set_job(
        &mut self,
        mut job: Job,
        pick: impl FnMut(RangeInclusive<u32>) -> u32,
    ) -> Result<Change, CrontabError> {
        let found = self.find(&job.command, job.identifier.as_deref(), |_| true);
        let (place, old) = found.unzip();
        job.schedule.settle(old.map(|old| &old.schedule), pick)?;
        job.comment = job.comment.or_else(|| old?.comment.clone());
        let (job, text) = job.written()?;
        if old.is_some_and(|old| old.means_the_same(&job)) {
            return Ok(Change::None);
        }
        let removed = place.map(|place| self.managed.remove(place));
        self.insert(Entry::Job(job), text);
        Ok(removed.map_or(Change::Added, |_| Change::Updated))
    }

    /// Removes a job, if its schedule `fits`.
    pub fn remove_job(
        &mut self,
        command: &str,
        identifier: Option<&str>,
        fits: impl Fn(&Schedule) -> bool,
    ) -> Change {
        let mut change = Change::None;
        while let Some((place, _)) = self.find(command, identifier, &fits) {
            self.managed.remove(place);
            change = Change::Removed;
        }
        change
    }

    pub fn set_variable(&mut self, name: &str, value: &str) -> Result<Change, CrontabError> {
        let value = Some(value.trim()).filter(|value| !value.is_empty());
        let value = value.unwrap_or("\"\"");
        let line = format!("{name}={value}");
        let entry = Entry::variable(&line)
            .filter(|entry| entry.value_of(name) == Some(value) && is_one_line(&line))
            .ok_or(CrontabError::Variable)?;
        let old = self
            .managed
            .iter()
            .filter_map(|(old, _)| old.value_of(name));
        if old.eq([value]) {
            return Ok(Change::None);
        }
        let change = match self.remove_variable(name) {
            Change::None => Change::Added,
            _ => Change::Updated,
        };
        self.insert(entry, line + "\n");
        Ok(change)
    }

    pub fn remove_variable(&mut self, name: &str) -> Change {
        let count = self.managed.len();
        self.managed
            .retain(|(entry, _)| entry.value_of(name).is_none());
        match self.managed.len() < count {
            true => Change::Removed,
            false => Change::None,
        }
    }
}

fn is_one_line(text: &str) -> bool {
    !text.contains(['\n', '\r', '\0'])
}

impl fmt::Display for Crontab {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}{MARKER}", self.unmanaged)?;
        self.managed
            .iter()
            .try_for_each(|(_, text)| f.write_str(text))
    }
}
