//! States of services.

use std::collections::HashMap;
use std::time::Duration;

use brine_protocol::Value;
use serde_json::json;

use super::{Outcome, Step};
use crate::arguments::{Parameter, parameters};
use crate::function::{Module, functions, wait};
use crate::reply::Answer;
use crate::service::{Status, Unit};

pub(super) const MODULE: Module = Module {
    name: "service",
    doc: "Services, through the [`service` functions](functions.md#service). `enable` says whether one starts\n\
          at boot; without it, that is left as it is.",
    functions: &[],
    added: &[FUNCTIONS],
};

parameters!(
    struct Activity {
        enable: Option<bool>,
        _sig: Option<String>,
        init_delay: Option<Duration>,
        #[keyword]
        no_block: bool,
    }
);

functions!(
    /// Starts a service. If it runs already and a state that it watches has changed something, it
    /// is restarted, or with `reload` reloaded, or with `force` too reloaded if it can be.
    ///
    /// It fails if the service is not running afterwards, or after `init_delay` more seconds.
    /// `unmask` unmasks it first.
    fn running(
        step: Step,
        name: Unit,
        activity: Activity,
        #[keyword] reload: bool,
        #[keyword] force: bool,
        #[keyword] unmask: bool,
        #[keyword] _full_restart: bool,
        #[keyword] _restart: bool,
    ) -> Answer<Outcome> {
        let service = Service::new(&step, name)?;
        let verb = match (service.status.is_active, step.is_triggered(), reload) {
            (false, ..) => Some(("start", "started")),
            (true, false, _) => None,
            (true, true, false) => Some(("restart", "restarted")),
            (true, true, true) => Some((if force { "force_reload" } else { "reload" }, "reloaded")),
        };
        let mut actions = Vec::from_iter(
            (unmask && service.status.is_masked()).then_some(("unmask", "unmasked")),
        );
        actions.extend(verb.into_iter().chain(service.enabling(activity.enable)?));
        service.act(&actions, Some((&activity, true)), "is already running")
    }

    /// Stops a service. One that does not exist counts as stopped.
    fn dead(step: Step, name: Unit, activity: Activity) -> Answer<Outcome> {
        let service = Service::new(&step, name)?;
        if !service.status.exists && !service.status.is_active {
            return Ok(Outcome::done(format!(
                "The named service {} is not available",
                service.unit.0
            )));
        }
        let stop = service.status.is_active.then_some(("stop", "stopped"));
        let actions: Vec<_> = stop
            .into_iter()
            .chain(service.enabling(activity.enable)?)
            .collect();
        service.act(&actions, Some((&activity, false)), "is already dead")
    }

    /// Has a service start at boot.
    fn enabled(step: Step, name: Unit) -> Answer<Outcome> {
        let service = Service::new(&step, name)?;
        service.act(
            service.enabling(Some(true))?.as_slice(),
            None,
            "is already enabled",
        )
    }

    /// Keeps a service from starting at boot.
    fn disabled(step: Step, name: Unit) -> Answer<Outcome> {
        let service = Service::new(&step, name)?;
        service.act(
            service.enabling(Some(false))?.as_slice(),
            None,
            "is already disabled",
        )
    }

    /// Keeps a service from being started at all; with `runtime`, until the next boot.
    fn masked(step: Step, name: Unit, runtime: bool) -> Answer<Outcome> {
        Service::new(&step, name)?.set_masked(true, runtime)
    }

    /// Undoes `service.masked`.
    fn unmasked(step: Step, name: Unit, runtime: bool) -> Answer<Outcome> {
        Service::new(&step, name)?.set_masked(false, runtime)
    }
);

/// A function of the `service` module, and the word for having done it.
type Action = (&'static str, &'static str);

/// The status of every service that the run names.
struct Statuses(HashMap<String, Status>);

struct Service<'a> {
    step: &'a Step,
    unit: Unit,
    status: Status,
}

impl<'a> Service<'a> {
    fn new(step: &'a Step, unit: Unit) -> Answer<Self> {
        // One name that systemd refuses fails the whole question. Each is then asked for alone.
        let all = step.remember(|| {
            let units: Vec<_> = step
                .siblings()
                .filter_map(|state| Unit::from_value(state.name.as_str().into()))
                .collect();
            let statuses = wait(Status::of_all(step, &units)).unwrap_or_default();
            Ok(Statuses(
                units.into_iter().map(|unit| unit.0).zip(statuses).collect(),
            ))
        })?;
        let status = all
            .0
            .get(&unit.0)
            .cloned()
            .map_or_else(|| status(step, &unit), Ok)?;
        Ok(Self { step, unit, status })
    }

    fn enabling(&self, wanted: Option<bool>) -> Answer<Option<Action>> {
        let is_enabled = match (wanted, &*self.status.file_state) {
            (None, _) | (_, "static" | "indirect" | "transient") => return Ok(None),
            (_, "enabled") => true,
            (_, "disabled" | "masked" | "masked-runtime" | "enabled-runtime") => false,
            _ => {
                self.status.exists
                    && self
                        .step
                        .call("service.enabled", json!({"name": self.unit.0}))?
                        == true
            }
        };
        let action = if is_enabled {
            ("disable", "disabled")
        } else {
            ("enable", "enabled")
        };
        Ok((wanted != Some(is_enabled)).then_some(action))
    }

    /// `expected` says how to start or stop it, and whether it must be running afterwards.
    fn act(
        &self,
        actions: &[Action],
        expected: Option<(&Activity, bool)>,
        otherwise: &str,
    ) -> Answer<Outcome> {
        let (step, name) = (self.step, &self.unit.0);
        let done = Vec::from_iter(actions.iter().map(|(_, done)| *done)).join(" and ");
        if actions.is_empty() {
            return Ok(Outcome::done(format!("The service {name} {otherwise}")));
        } else if step.is_test() {
            let remark = if self.status.exists {
                ""
            } else {
                ", if an earlier state makes it"
            };
            return Ok(
                Outcome::pending(format!("Service {name} is set to be {done}{remark}"))
                    .with(name, true),
            );
        }
        let no_block = expected.is_some_and(|(activity, _)| activity.no_block);
        for (place, (function, _)) in actions.iter().enumerate() {
            let mut arguments = json!({"name": name});
            if no_block && *function != "unmask" {
                arguments["no_block"] = true.into();
            }
            if let Err(failure) = step.call(&format!("service.{function}"), arguments) {
                return Ok(Outcome::failed(failure.to_string())
                    .with_all((place > 0).then(|| (name.clone(), Value::from(true)))));
            }
        }
        if let Some((activity, must_run)) = expected.filter(|_| !no_block) {
            step.pause(activity.init_delay.unwrap_or_default())?;
            let now = status(step, &self.unit)?;
            // The minion's own service is stopped only after this job has returned.
            if now.is_active != must_run && now.main_pid != std::process::id() {
                let state = if must_run {
                    "is not running"
                } else {
                    "is still running"
                };
                return Ok(Outcome::failed(format!(
                    "Service {name} was {done}, but {state}"
                )));
            }
        }
        Ok(Outcome::done(format!("Service {name} was {done}")).with(name, true))
    }

    fn set_masked(&self, masks: bool, runtime: bool) -> Answer<Outcome> {
        let name = &self.unit.0;
        let (function, done) = if masks {
            ("service.mask", "masked")
        } else {
            ("service.unmask", "unmasked")
        };
        if (self.status.file_state == if runtime { "masked-runtime" } else { "masked" }) == masks {
            return Ok(Outcome::done(format!("Service {name} is already {done}")));
        }
        let work = || {
            self.step
                .call(function, json!({"name": name, "runtime": runtime}))
                .map(drop)
        };
        let outcome = self.step.change(
            format!("Service {name} would be {done}"),
            format!("Service {name} was {done}"),
            work,
        )?;
        Ok(outcome.with("masked", json!({"old": !masks, "new": masks})))
    }
}

fn status(step: &Step, unit: &Unit) -> Answer<Status> {
    Ok(wait(Status::of_all(step, std::slice::from_ref(unit)))?
        .pop()
        .ok_or("systemd gave no answer")?)
}
