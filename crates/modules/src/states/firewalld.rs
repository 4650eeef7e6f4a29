//! The zones of firewalld.

mod kind;
mod zones;

use brine_os::log::Chain;
use brine_protocol::{Map, Value};
use serde_json::json;

use self::kind::Kind;
use self::zones::{Zone, Zones};
use super::{Outcome, Step};
use crate::function::{Module, functions, wait};
use crate::reply::{Answer, invalid};
use crate::tool::Tool;

pub(super) const MODULE: Module = Module {
    name: "firewalld",
    doc: "The permanent configuration of firewalld, which must be running. It is reloaded after a change,\n\
          which drops what was configured only at runtime.",
    functions: &[],
    added: &[FUNCTIONS],
};

functions!(
    /// Makes the zone `name` exist and hold what is listed. Each `prune_` switch also removes the
    /// entries of its kind that are not listed. `default` makes it the default zone.
    ///
    /// A port is such as `443/tcp` or `8000-8100/udp`. An entry of `port_fwd` is
    /// `PORT:TO_PORT:PROTOCOL`, and may end in `:TO_ADDRESS`.
    fn present(
        step: Step,
        name: String,
        block_icmp: Vec<String>,
        prune_block_icmp: bool,
        default: bool,
        masquerade: Option<bool>,
        ports: Vec<String>,
        prune_ports: bool,
        port_fwd: Vec<String>,
        prune_port_fwd: bool,
        services: Vec<String>,
        prune_services: bool,
        interfaces: Vec<String>,
        prune_interfaces: bool,
        sources: Vec<String>,
        prune_sources: bool,
        rich_rules: Vec<String>,
        prune_rich_rules: bool,
    ) -> Answer<Outcome> {
        if name.is_empty() || name.contains(char::is_whitespace) {
            return Err(invalid("the name of a zone must be one word"));
        }
        let lists = [
            Wanted::new(Kind::IcmpBlock, &block_icmp, prune_block_icmp)?,
            Wanted::new(Kind::Port, &ports, prune_ports)?,
            Wanted::new(Kind::Forward, &port_fwd, prune_port_fwd)?,
            Wanted::new(Kind::Service, &services, prune_services)?,
            Wanted::new(Kind::RichRule, &rich_rules, prune_rich_rules)?,
            Wanted::new(Kind::Interface, &interfaces, prune_interfaces)?,
            Wanted::new(Kind::Source, &sources, prune_sources)?,
        ];
        let list = || ask(&step, &["--permanent", "--list-all-zones"]);
        let zones = match step.remember(|| Ok(Zones::parse(&list()?))) {
            Err(error) if step.is_test() => return Ok(Outcome::pending(error.to_string())),
            zones => zones?,
        };
        let mut edits = Vec::new();
        let empty = Zone::default();
        let zone = zones.get(&name).unwrap_or_else(|| {
            edits.push(Edit {
                key: name.clone(),
                change: json!({"old": zones.names(), "new": name}),
                calls: vec![vec!["--permanent".into(), format!("--new-zone={name}")]],
            });
            &empty
        });
        edits.extend(masquerade.and_then(|is_on| set_masquerade(&name, zone, is_on)));
        edits.extend(lists.iter().filter_map(|list| list.edit(&name, zone)));
        if default {
            edits.extend(set_default(&step, &name, &zones)?);
        }
        Ok(settle(&step, &name, edits))
    }
);

/// One key of the changes, and the calls of `firewall-cmd` that make it so.
struct Edit {
    key: String,
    change: Value,
    /// Each has one entry: given several, `firewall-cmd` succeeds if it can add any of them.
    calls: Vec<Vec<String>>,
}

/// One list of a zone, as the state gives it.
struct Wanted {
    kind: Kind,
    entries: Vec<String>,
    prunes: bool,
}

impl Wanted {
    fn new(kind: Kind, given: &[String], prunes: bool) -> Answer<Self> {
        let entries = given.iter().map(|entry| kind.spell(entry));
        Ok(Self {
            kind,
            entries: entries.collect::<Answer<_>>()?,
            prunes,
        })
    }

    fn edit(&self, name: &str, zone: &Zone) -> Option<Edit> {
        let kind = self.kind;
        let old = zone.entries(kind);
        let (mut new, removed): (Vec<_>, Vec<_>) = (old.iter().cloned())
            .partition(|entry| !self.prunes || kind.covers(&self.entries, entry));
        let mut calls = Vec::new();
        let call = |verb, entry| in_zone(name, format!("--{verb}-{}={entry}", kind.option()));
        for entry in &self.entries {
            if !kind.covers(&new, entry) {
                calls.push(call("add", entry));
                new.push(entry.clone());
            }
        }
        // Removals come last, so that a mistyped entry fails before the one that it replaces is gone.
        let additions = calls.len();
        calls.extend(removed.iter().map(|entry| call("remove", entry)));
        if kind == Kind::Port && !removed.is_empty() {
            // A range that is removed takes the new ports inside it along.
            calls.extend_from_within(..additions);
        }
        (!calls.is_empty()).then(|| Edit {
            key: kind.key().into(),
            change: json!({"old": kind.show(old), "new": kind.show(&new)}),
            calls,
        })
    }
}

fn in_zone(name: &str, option: String) -> Vec<String> {
    vec!["--permanent".into(), format!("--zone={name}"), option]
}

fn set_masquerade(name: &str, zone: &Zone, is_on: bool) -> Option<Edit> {
    let (option, said) = match is_on {
        true => ("--add-masquerade", "Masquerading successfully set."),
        false => ("--remove-masquerade", "Masquerading successfully disabled."),
    };
    (zone.masquerades() != is_on).then(|| Edit {
        key: "masquerade".into(),
        change: json!({"old": !is_on, "new": said}),
        calls: vec![in_zone(name, option.into())],
    })
}

fn set_default(step: &Step, name: &str, zones: &Zones) -> Answer<Option<Edit>> {
    let old = match &zones.default {
        Some(old) => old.clone(),
        None => ask(step, &["--get-default-zone"])?,
    };
    Ok((old != name).then(|| Edit {
        key: "default".into(),
        change: json!({"old": old, "new": name}),
        // The zone must be loaded, and complete, before traffic is sent to it.
        calls: vec![
            vec!["--reload".into()],
            vec![format!("--set-default-zone={name}")],
        ],
    }))
}

fn settle(step: &Step, name: &str, edits: Vec<Edit>) -> Outcome {
    if edits.is_empty() {
        return Outcome::done(format!("'{name}' is already in the desired state."));
    } else if step.is_test() {
        let lines = (edits.iter()).map(|edit| format!("\n{}: {}", edit.key, edit.change));
        let lines = String::from_iter(lines);
        return Outcome::pending(format!("Configuration for '{name}' will change:{lines}"));
    }
    let mut changes = Map::new();
    let edited: Answer<()> = edits.into_iter().try_for_each(|edit| {
        for call in &edit.calls {
            ask(step, call)?;
        }
        changes.insert(edit.key, edit.change);
        Ok(())
    });
    // Even after a failure: a later run sees only the permanent configuration, and would not reload.
    let reloaded = ask(step, &["--reload"]);
    let outcome = match edited.and(reloaded) {
        Ok(_) => Outcome::done(format!("'{name}' was configured.")),
        Err(failure) => Outcome::failed(format!("Error: {}", Chain(&*failure))),
    };
    outcome.with_all(changes)
}

fn ask(step: &Step, options: &[impl AsRef<str>]) -> Answer<String> {
    let options = options.iter().map(|option| option.as_ref());
    wait(Tool::new(step, "firewall-cmd")?.args(options).output())
}
