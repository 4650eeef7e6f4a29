//! States of the SELinux policy.

mod fcontext;

use std::collections::BTreeMap;

use brine_protocol::{Map, Value};
use serde_json::json;

use super::{Outcome, Step};
use crate::arguments::Parameter;
use crate::function::{Module, functions, wait};
use crate::reply::{Answer, invalid};
use crate::text::plain;
use crate::tool::Tool;

pub(super) const MODULE: Module = Module {
    name: "selinux",
    doc: "The SELinux policy, through `semanage`, `setsebool` and `restorecon`. `filetype` is one of `a` (all\n\
          files), `f` (regular file), `d` (directory), `c`, `b`, `s`, `l` and `p`.",
    functions: &[],
    added: &[FUNCTIONS, fcontext::FUNCTIONS],
};

functions!(
    /// Sets the boolean `name` to `value`, and with `persist` also for later boots. `booleans` takes
    /// the place of `name`: it maps names to values, or lists names and such mappings.
    fn boolean(
        step: Step,
        name: String,
        value: Option<Value>,
        booleans: Vec<Value>,
        persist: bool,
    ) -> Answer<Outcome> {
        let wanted = switches(name, &value.unwrap_or_default(), booleans)?;
        let listed = match step.remember(|| list(&step, &["boolean"]).map(Booleans)) {
            Err(error) if step.is_test() => return Ok(Outcome::pending(error.to_string())),
            listed => listed?,
        };
        let (mut changes, mut settings) = (Map::new(), Vec::new());
        for (name, new) in wanted {
            let Some([now, at_boot]) = listed.get(&name) else {
                // In a dry run, an earlier state may be about to install its policy module.
                let result = (!step.is_test()).then_some(false);
                let comment = format!("Boolean {name} is not available");
                return Ok(Outcome::new(result, comment));
            };
            if now != new || (persist && at_boot != new) {
                settings.push(format!("{name}={new}"));
                let change = match persist {
                    true => json!({"old": [now, at_boot], "new": [new, new]}),
                    false => json!({"old": now, "new": new}),
                };
                changes.insert(name, change);
            }
        }
        if changes.is_empty() {
            return Ok(Outcome::done("The booleans are in the correct state"));
        }
        let names = Vec::from_iter(changes.keys().cloned()).join(", ");
        let outcome = step.change(
            format!("The following booleans would be changed: {names}"),
            format!("The following booleans have been changed: {names}"),
            || {
                let setsebool = Tool::new(&step, "setsebool")?.args(persist.then_some("-P"));
                wait(setsebool.args(settings).complete())
            },
        )?;
        Ok(outcome.with_all(changes))
    }

    /// Gives a port the type `sel_type`. The port is `name`, such as `tcp/8080` or `udp/5000-5010`,
    /// or else `protocol` and `port`. `sel_range` is used when the type is set, and is not compared.
    fn port_policy_present(
        step: Step,
        name: String,
        sel_type: String,
        protocol: Option<String>,
        port: Option<String>,
        sel_range: Option<String>,
    ) -> Answer<Outcome> {
        let given = protocol.as_deref().zip(port.as_deref());
        let (protocol, port) = (name.split_once('/').filter(is_port))
            .or(given.filter(is_port))
            .ok_or_else(|| invalid("give a name such as tcp/8080, or protocol and port"))?;
        let listed = match step.remember(|| Ports::ask(&step)) {
            Err(error) if step.is_test() => return Ok(Outcome::pending(error.to_string())),
            listed => listed?,
        };
        let old = listed.rules(protocol, port);
        let is_wanted = |rule: &Value| rule["sel_type"] == sel_type;
        let subject = format!("SELinux policy for {protocol}/{port}");
        if old.iter().any(is_wanted) {
            return Ok(Outcome::done(format!("{subject} is already present")));
        } else if step.is_test() {
            return Ok(Outcome::pending(format!("{subject} would be set")));
        }
        let action = if old.is_empty() { "--add" } else { "--modify" };
        let options = [
            ("proto", Some(protocol)),
            ("type", Some(&*sel_type)),
            ("range", sel_range.as_deref()),
        ];
        semanage(&step, ["port", action], &options, port)?;
        let new = Ports::ask(&step)?.rules(protocol, port);
        let outcome = Outcome::done(format!("{subject} is set"));
        // Nothing has changed if `sel_type` is an alias of the type that the port had.
        Ok(match new == old {
            true => outcome,
            false => outcome
                .with("old", old.into_iter().next())
                .with("new", new.into_iter().next()),
        })
    }
);

/// Each boolean, with `on` or `off`.
fn switches(
    name: String,
    value: &Value,
    mut booleans: Vec<Value>,
) -> Answer<BTreeMap<String, &'static str>> {
    if booleans.is_empty() {
        booleans.push(name.into());
    }
    let pairs = booleans.into_iter().flat_map(|item| match item {
        Value::Object(pairs) => pairs,
        name => Map::from_iter([(plain(&name).into_owned(), value.clone())]),
    });
    let switch = |(name, value): (String, Value)| match bool::from_value(value.clone()) {
        Some(is_on) => Ok((name, if is_on { "on" } else { "off" })),
        None => Err(invalid(format!(
            "{value} is not a valid value for the boolean {name}"
        ))),
    };
    pairs.map(switch).collect()
}

/// Lines such as `httpd_can_sendmail  (on   ,  off)  Allow httpd to send mail`.
struct Booleans(String);

impl Booleans {
    /// Its value now, and after a boot.
    fn get(&self, name: &str) -> Option<[&str; 2]> {
        self.0.lines().find_map(|line| {
            let (found, rest) = line.split_once('(')?;
            let (now, at_boot) = rest.split_once(')')?.0.split_once(',')?;
            (found.trim() == name).then(|| [now.trim(), at_boot.trim()])
        })
    }
}

/// Lines such as `http_port_t  tcp  80, 443, 8000-8010`.
struct Ports {
    local: String,
    all: String,
}

impl Ports {
    fn ask(step: &Step) -> Answer<Self> {
        Ok(Self {
            local: list(step, &["port", "--locallist"])?,
            all: list(step, &["port"])?,
        })
    }

    /// The rules that name exactly this port or range. A local one overrides those of the policy.
    fn rules(&self, protocol: &str, port: &str) -> Vec<Value> {
        let rule = |line: &str| {
            let (sel_type, rest) = line.split_once(' ')?;
            let ports = rest.trim().strip_prefix(protocol)?.trim();
            (ports.split(", ").any(|found| found == port))
                .then(|| json!({"sel_type": sel_type, "protocol": protocol, "port": ports}))
        };
        match self.local.lines().find_map(rule) {
            Some(local) => vec![local],
            None => self.all.lines().filter_map(rule).collect(),
        }
    }
}

fn is_port(&(protocol, port): &(&str, &str)) -> bool {
    matches!(protocol, "tcp" | "udp" | "sctp" | "dccp")
        && port.splitn(2, '-').all(|end| end.parse::<u16>().is_ok())
}

fn list(step: &Step, what: &[&str]) -> Answer<String> {
    let semanage = Tool::new(step, "semanage")?.args(what);
    wait(semanage.args(["--list", "--noheading"]).output())
}

/// Changes the rule for `subject`, which must not start with a dash.
fn semanage(
    step: &Step,
    action: [&str; 2],
    options: &[(&str, Option<&str>)],
    subject: &str,
) -> Answer<()> {
    let options =
        (options.iter()).filter_map(|&(name, value)| Some(format!("--{name}={}", value?)));
    let semanage = Tool::new(step, "semanage")?.args(action).args(options);
    wait(semanage.args([subject]).complete())
}
