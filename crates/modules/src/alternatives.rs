//! The links that choose among programs with one purpose, such as `editor`.

use std::fs;
use std::path::Path;

use brine_protocol::Value;

use crate::arguments::Parameter;
use crate::function::{Module, functions, wait};
use crate::job::Job;
use crate::reply::Answer;
use crate::signature::Reading;
use crate::tool::Tool;

pub(crate) const MODULE: Module = Module {
    name: "alternatives",
    doc: "The links that choose among programs with one purpose, through `update-alternatives`. A function\n\
          that changes something returns what that program printed, or fails.",
    functions: &[],
    added: &[FUNCTIONS],
};

/// The name of a group of alternatives.
pub(crate) struct Name(pub(crate) String);

impl Parameter for Name {
    const EXPECTED: &'static str = "a name without slashes or spaces, and with no dash first";
    const READING: Reading = Reading::Text;

    fn from_value(value: Value) -> Option<Self> {
        let name = String::from_value(value)?;
        let is_bad = |c: char| c == '/' || c.is_whitespace() || c.is_control();
        (!name.is_empty() && !name.starts_with('-') && !name.contains(is_bad)).then_some(Self(name))
    }
}

pub(crate) struct Absolute(pub(crate) String);

impl Parameter for Absolute {
    const EXPECTED: &'static str = "an absolute path";
    const READING: Reading = Reading::Text;

    fn from_value(value: Value) -> Option<Self> {
        let path = String::from_value(value)?;
        (path.starts_with('/') && !path.contains(char::is_control)).then_some(Self(path))
    }
}

functions!(
    /// Offers `path` for the link `link`. In automatic mode, the highest `priority` is chosen.
    fn install(
        job: Job,
        name: Name,
        link: Absolute,
        path: Absolute,
        priority: i32,
    ) -> Answer<String> {
        name.install(&job, &link, &path, priority)
    }

    /// Withdraws a path.
    fn remove(job: Job, name: Name, path: Absolute) -> Answer<String> {
        name.run(&job, "--remove", Some(&path))
    }

    /// Chooses a path, whatever its priority.
    fn set(job: Job, name: Name, path: Absolute) -> Answer<String> {
        name.run(&job, "--set", Some(&path))
    }

    /// Lets the priorities choose.
    fn auto(job: Job, name: Name) -> Answer<String> {
        name.run(&job, "--auto", None)
    }

    /// Returns the description of a group, as text.
    fn display(job: Job, name: Name) -> Answer<String> {
        name.run(&job, "--display", None)
    }

    /// Returns the chosen path, or `False`.
    fn show_current(name: Name) -> Answer<Value> {
        Ok(name.current().map_or(false.into(), Value::from))
    }

    /// Returns the link of a group, or `False`.
    fn show_link(job: Job, name: Name) -> Answer<Value> {
        Ok(name.look(&job)?.link.map_or(false.into(), Value::from))
    }

    /// Returns whether a path is on offer.
    fn check_exists(job: Job, name: Name, path: String) -> Answer<bool> {
        Ok(name.look(&job)?.priority(&path).is_some())
    }

    /// Returns whether a path is the chosen one.
    fn check_installed(name: Name, path: String) -> Answer<bool> {
        Ok(name.current() == Some(path))
    }
);

/// What is known of a group. One that does not exist has nothing.
pub(crate) struct Group {
    pub(crate) is_auto: bool,
    pub(crate) link: Option<String>,
    pub(crate) current: Option<String>,
    offers: Vec<(String, i32)>,
}

impl Group {
    pub(crate) fn priority(&self, path: &str) -> Option<i32> {
        let offer = self.offers.iter().find(|(found, _)| found == path);
        offer.map(|(_, priority)| *priority)
    }
}

fn tool(job: &Job) -> Answer<Tool> {
    Tool::new(job, "update-alternatives")
}

impl Name {
    fn current(&self) -> Option<String> {
        let target = fs::read_link(Path::new("/etc/alternatives").join(&self.0)).ok()?;
        Some(target.to_string_lossy().into_owned())
    }

    pub(crate) fn install(
        &self,
        job: &Job,
        link: &Absolute,
        path: &Absolute,
        priority: i32,
    ) -> Answer<String> {
        wait(
            tool(job)?
                .args([
                    "--install",
                    &link.0,
                    &self.0,
                    &path.0,
                    &priority.to_string(),
                ])
                .output(),
        )
    }

    pub(crate) fn run(&self, job: &Job, action: &str, path: Option<&Absolute>) -> Answer<String> {
        wait(
            tool(job)?
                .args([action, &self.0])
                .args(path.map(|path| &path.0))
                .output(),
        )
    }

    /// Reads the output of both Debian's program and Red Hat's.
    pub(crate) fn look(&self, job: &Job) -> Answer<Group> {
        let shown = wait(tool(job)?.args(["--display", &self.0]).run())?.stdout;
        let after = |start: &str| {
            shown
                .lines()
                .find_map(|line| Some(line.trim().strip_prefix(start)?.to_owned()))
        };
        let offer = |line: &str| {
            let (path, rest) = line.rsplit_once(" - ").filter(|_| line.starts_with('/'))?;
            Some((
                path.to_owned(),
                rest.rsplit_once("priority ")?.1.trim().parse().ok()?,
            ))
        };
        // Red Hat's does not print the link, which is the second line of its record.
        let recorded = || {
            let record =
                fs::read_to_string(Path::new("/var/lib/alternatives").join(&self.0)).ok()?;
            record.lines().nth(1).map(str::to_owned)
        };
        Ok(Group {
            is_auto: shown
                .lines()
                .next()
                .is_some_and(|line| line.ends_with("auto mode") || line.ends_with("auto.")),
            link: after(&format!("link {} is ", self.0)).or_else(recorded),
            current: after("link currently points to "),
            offers: shown.lines().filter_map(offer).collect(),
        })
    }
}
