//! Services, through systemd.

mod listing;
mod status;

use std::process;

use brine_protocol::{Map, Value};
use glob::Pattern;

pub(crate) use self::status::Status;
use crate::arguments::{Parameter, parameters};
use crate::function::{Module, functions};
use crate::job::Job;
use crate::reply::{Answer, invalid};
use crate::signature::Reading;
use crate::text::rows;
use crate::tool::Tool;

pub(crate) const MODULE: Module = Module {
    name: "service",
    doc: "Services, through `systemctl`. A name is that of any unit, with `.service` optional. A function\n\
          that changes something returns `True`, or fails with what `systemctl` said. If a unit's files have\n\
          changed, systemd reads them again before the unit is started, stopped or reloaded.\n\n\
          A minion that is told to stop or restart its own service returns `True` first, and a systemd timer\n\
          does it three seconds later. A restart interrupts the minion's other jobs.",
    functions: &[FUNCTIONS],
    added: &[listing::FUNCTIONS],
};

/// Long enough for the return to reach the journal, from which a restarted minion sends it.
const OWN_DELAY: &str = "--on-active=3s";

/// The kinds of unit that listings hold.
const KINDS: &str = "--type=service,socket,device,mount,automount,swap,target,path,timer";

/// A unit's name, which can be neither an option nor a glob.
pub(crate) struct Unit(pub(crate) String);

impl Parameter for Unit {
    const EXPECTED: &'static str =
        "a unit's name: letters, digits and `:_.@\\-`, with no dash first";
    const READING: Reading = Reading::Text;

    fn from_value(value: Value) -> Option<Self> {
        let name = String::from_value(value)?;
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || ":_.@\\-".contains(c);
        (!name.is_empty() && !name.starts_with('-') && name.chars().all(is_allowed))
            .then_some(Self(name))
    }
}

parameters!(
    struct Action {
        name: Unit,
        no_block: bool,
        unmask: bool,
        unmask_runtime: bool,
    }
);

functions!(
    /// Starts a service. `no_block` does not wait for it, and `unmask` or `unmask_runtime` unmasks it first.
    async fn start(job: Job, action: Action) -> Answer<bool> {
        action.perform(&job, "start").await
    }

    /// Stops a service.
    async fn stop(job: Job, name: Unit, no_block: bool) -> Answer<bool> {
        Action {
            name,
            no_block,
            unmask: false,
            unmask_runtime: false,
        }
        .perform(&job, "stop")
        .await
    }

    /// Restarts a service, or starts it.
    async fn restart(job: Job, action: Action) -> Answer<bool> {
        action.perform(&job, "restart").await
    }

    /// Has a service read its config again.
    async fn reload(job: Job, action: Action) -> Answer<bool> {
        action.perform(&job, "reload").await
    }

    /// Reloads a running service if it can do that, and otherwise restarts it.
    async fn force_reload(job: Job, action: Action) -> Answer<bool> {
        action.perform(&job, "force-reload").await
    }

    /// Has a service start at boot.
    async fn enable(job: Job, action: Action) -> Answer<bool> {
        action.perform(&job, "enable").await
    }

    /// Keeps a service from starting at boot.
    async fn disable(job: Job, name: Unit, no_block: bool) -> Answer<bool> {
        Action {
            name,
            no_block,
            unmask: false,
            unmask_runtime: false,
        }
        .perform(&job, "disable")
        .await
    }

    /// Keeps a service from being started at all; with `runtime`, until the next boot.
    async fn mask(job: Job, name: Unit, runtime: bool) -> Answer<bool> {
        let tool = systemctl(&job, "mask")?.args(runtime.then_some("--runtime"));
        name.after(tool).output().await.map(|_| true)
    }

    /// Undoes `service.mask`.
    async fn unmask(job: Job, name: Unit, runtime: bool) -> Answer<bool> {
        let tool = systemctl(&job, "unmask")?.args(runtime.then_some("--runtime"));
        name.after(tool).output().await.map(|_| true)
    }

    /// Has systemd read all unit files again.
    async fn systemctl_reload(job: Job) -> Answer<bool> {
        systemctl(&job, "daemon-reload")?
            .output()
            .await
            .map(|_| true)
    }

    /// Returns whether a service is active. For a glob, returns that for each match, by name.
    /// `sig` has no effect, as in Salt under systemd.
    async fn status(job: Job, name: Pattern, _sig: Option<String>) -> Answer<Value> {
        if !name.as_str().contains(['*', '?', '[']) {
            let unit = Unit::from_value(name.as_str().into());
            let unit = unit.ok_or_else(|| invalid(format!("'name' must be {}", Unit::EXPECTED)))?;
            let state = unit.property(&job, "ActiveState").await?;
            return Ok(is_active(&state).into());
        }
        let active = loaded(&job, |row| row.get(2).is_some_and(|state| is_active(state))).await?;
        let matches = get_all(job)
            .await?
            .into_iter()
            .filter(|unit| name.matches(unit));
        Ok(matches
            .map(|unit| (unit.clone(), active.contains(&unit)))
            .collect())
    }

    /// Returns whether a service starts at boot, or needs no enabling.
    #[read_only]
    async fn enabled(job: Job, name: Unit) -> Answer<bool> {
        // `systemctl` calls an alias enabled even if the unit behind it is not.
        // Where systemd is not running, as in a chroot, the files alone give the answer.
        let unit = name
            .property(&job, "Id")
            .await
            .ok()
            .filter(|id| !id.is_empty())
            .map_or(name, Unit);
        Ok(unit
            .after(systemctl(&job, "is-enabled")?)
            .run()
            .await?
            .retcode
            == 0)
    }

    /// The opposite of `service.enabled`.
    #[read_only]
    async fn disabled(job: Job, name: Unit) -> Answer<bool> {
        Ok(!enabled(job, name).await?)
    }

    /// Returns whether there is such a service.
    #[read_only]
    async fn available(job: Job, name: Unit) -> Answer<bool> {
        Ok(name.property(&job, "LoadState").await? != "not-found")
    }

    /// The opposite of `service.available`.
    #[read_only]
    async fn missing(job: Job, name: Unit) -> Answer<bool> {
        Ok(!available(job, name).await?)
    }

    /// Returns whether a service is masked; with `runtime`, whether only until the next boot.
    #[read_only]
    async fn masked(job: Job, name: Unit, runtime: bool) -> Answer<bool> {
        if runtime {
            return Ok(name.property(&job, "UnitFileState").await? == "masked-runtime");
        }
        Ok(name.property(&job, "LoadState").await? == "masked")
    }

    /// Returns a unit's properties.
    async fn show(job: Job, name: Unit) -> Answer<Value> {
        let shown = name.after(systemctl(&job, "show")?).output().await?;
        let pairs = shown.lines().filter_map(|line| line.split_once('='));
        Ok(pairs
            .map(|(name, text)| (name, property_value(name, text)))
            .collect())
    }

    /// Returns the names of all units, sorted.
    async fn get_all(job: Job) -> Answer<Vec<String>> {
        let mut units = installed(&job, |_| true).await?;
        units.extend(loaded(&job, |row| row.get(1) != Some(&"not-found")).await?);
        units.sort();
        units.dedup();
        Ok(units)
    }

    /// Returns the names of the running units.
    async fn get_running(job: Job) -> Answer<Vec<String>> {
        loaded(&job, |row| row.get(3) == Some(&"running")).await
    }

    /// Returns the names of the enabled units.
    async fn get_enabled(job: Job) -> Answer<Vec<String>> {
        installed(&job, |row| row.get(1) == Some(&"enabled")).await
    }

    /// Returns the names of the disabled units.
    async fn get_disabled(job: Job) -> Answer<Vec<String>> {
        installed(&job, |row| row.get(1) == Some(&"disabled")).await
    }
);

fn systemctl(job: &Job, verb: &str) -> Answer<Tool> {
    Ok(Tool::new(job, "systemctl")?.args([verb, "--no-pager", "--no-ask-password"]))
}

fn is_active(state: &str) -> bool {
    matches!(state, "active" | "reloading" | "refreshing")
}

impl Unit {
    fn after(&self, tool: Tool) -> Tool {
        tool.args(["--", &self.0])
    }

    async fn property(&self, job: &Job, name: &str) -> Answer<String> {
        let tool = systemctl(job, "show")?.args(["--property", name]);
        let shown = self.after(tool).output().await?;
        let (_, value) = shown.split_once('=').unwrap_or_default();
        Ok(value.to_owned())
    }
}

impl Action {
    async fn perform(self, job: &Job, verb: &str) -> Answer<bool> {
        let Self {
            name,
            no_block,
            unmask,
            unmask_runtime,
        } = self;
        if unmask {
            name.after(systemctl(job, "unmask")?).output().await?;
        }
        if unmask_runtime {
            name.after(systemctl(job, "unmask")?.args(["--runtime"]))
                .output()
                .await?;
        }
        // Enabling works on files, also where systemd is not running to be asked.
        if !matches!(verb, "enable" | "disable")
            && name.property(job, "NeedDaemonReload").await? == "yes"
        {
            systemctl_reload(job.clone()).await?;
        }
        let ends_minion = matches!(verb, "stop" | "restart" | "force-reload")
            && name.property(job, "MainPID").await? == process::id().to_string();
        let tool = if ends_minion {
            let timer = ["--quiet", OWN_DELAY, "--timer-property=AccuracySec=100ms"];
            Tool::new(job, "systemd-run")?
                .args(timer)
                .args(["--", "systemctl", verb])
        } else {
            systemctl(job, verb)?.args(no_block.then_some("--no-block"))
        };
        name.after(tool).output().await.map(|_| true)
    }
}

async fn installed(job: &Job, wanted: fn(&[&str]) -> bool) -> Answer<Vec<String>> {
    list(systemctl(job, "list-unit-files")?, wanted).await
}

async fn loaded(job: &Job, wanted: fn(&[&str]) -> bool) -> Answer<Vec<String>> {
    list(
        systemctl(job, "list-units")?.args(["--all", "--plain"]),
        wanted,
    )
    .await
}

async fn list(tool: Tool, wanted: fn(&[&str]) -> bool) -> Answer<Vec<String>> {
    let table = tool.args([KINDS, "--full", "--no-legend"]).output().await?;
    let units = rows(&table)
        .filter(|row| wanted(row))
        .filter_map(|row| row.first().copied());
    let mut names: Vec<_> = units
        .map(|unit| unit.strip_suffix(".service").unwrap_or(unit).to_owned())
        .collect();
    names.sort();
    Ok(names)
}

fn property_value(name: &str, text: &str) -> Value {
    match text
        .strip_prefix('{')
        .and_then(|text| text.strip_suffix('}'))
    {
        Some(fields) => {
            let pairs = fields
                .split(" ; ")
                .filter_map(|field| field.split_once('='));
            Map::from_iter(pairs.map(|(name, text)| (name.trim().to_owned(), text.trim().into())))
                .into()
        }
        None if matches!(name, "Before" | "After" | "Wants") => text.split_whitespace().collect(),
        None => text.into(),
    }
}
