//! States of the names in `/etc/hosts`.

use brine_edits::hosts;
use brine_protocol::Map;
use serde_json::json;

use super::{Outcome, Step};
use crate::function::{Module, functions};
use crate::hosts::edit;
use crate::reply::{Answer, invalid};

pub(super) const MODULE: Module = Module {
    name: "host",
    doc: "The names in `/etc/hosts`, or in the file that the minion's option `hosts.file` names.",
    functions: &[],
    added: &[FUNCTIONS],
};

functions!(
    /// Gives the name to an address, or to each of a list. `comment` goes at the end of their lines.
    /// If another address has the name too, `clean` takes it from there; otherwise that is a warning.
    fn present(
        step: Step,
        name: String,
        ip: Vec<String>,
        #[default("")] comment: String,
        clean: bool,
    ) -> Answer<Outcome> {
        require(&ip)?;
        let (mut changes, mut warnings) = (Map::new(), Vec::new());
        let has_changed = edit(&step, step.is_test(), |old| {
            let mut text = old.to_owned();
            let mut note =
                |text: &mut String, new: String, kind: &str, address: &str, what: &str| {
                    if *text != new {
                        changes.entry(kind).or_insert(json!({}))[address] = json!([what]);
                        *text = new;
                    }
                };
            for address in &ip {
                let new = hosts::add(&text, address, &name)?;
                note(&mut text, new, "added", address, &name);
                if !comment.is_empty() {
                    let new = hosts::set_comment(&text, address, &comment)?;
                    note(&mut text, new, "comment_added", address, &comment);
                }
            }
            for (address, host) in hosts::parse(old) {
                if ip.iter().any(|own| own == address) || !host.aliases.contains(&&*name) {
                    continue;
                }
                if clean {
                    let new = hosts::remove(&text, address, &name);
                    note(&mut text, new, "removed", address, &name);
                } else {
                    warnings.push(format!("{address} also has the name {name}. Add it to 'ip', or set 'clean' to remove it"));
                }
            }
            Ok(text)
        })?;
        let host = format!("{name} ({})", ip.join(", "));
        let outcome = match (has_changed, step.is_test()) {
            (false, _) => Outcome::done(format!("Host {host} already present")),
            (true, true) => Outcome::pending(format!("Host {host} would be added")),
            (true, false) => Outcome::done(format!("Added host {host}")),
        };
        Ok(Outcome {
            changes,
            warnings,
            ..outcome
        })
    }

    /// Takes the name from an address, or from each of a list.
    fn absent(step: Step, name: String, ip: Vec<String>) -> Answer<Outcome> {
        require(&ip)?;
        let has_changed = edit(&step, step.is_test(), |old| {
            Ok(ip.iter().fold(old.to_owned(), |text, address| {
                hosts::remove(&text, address, &name)
            }))
        })?;
        let host = format!("{name} ({})", ip.join(", "));
        Ok(match (has_changed, step.is_test()) {
            (false, _) => Outcome::done(format!("Host {host} already absent")),
            (true, true) => Outcome::pending(format!("Host {host} needs to be removed")),
            (true, false) => Outcome::done(format!("Removed host {host}")).with("host", name),
        })
    }

    /// Makes `hostnames` the only names of the address `name`. An empty list removes the address.
    fn only(step: Step, name: String, hostnames: Option<Vec<String>>) -> Answer<Outcome> {
        let hostnames = hostnames.ok_or_else(|| invalid("host.only needs 'hostnames'"))?;
        let wanted: Vec<_> = hostnames
            .iter()
            .flat_map(|names| names.split_whitespace())
            .collect();
        let (mut old, new) = (String::new(), wanted.join(" "));
        let has_changed = edit(&step, step.is_test(), |text| {
            old = hosts::aliases(text, &name).join(" ");
            Ok(match old == new {
                true => text.to_owned(),
                false => hosts::set(text, &name, &wanted, "")?,
            })
        })?;
        let change = format!("{name} from \"{old}\" to \"{new}\"");
        Ok(match (has_changed, step.is_test()) {
            (false, _) => Outcome::done(format!("IP address {name} already set to \"{new}\"")),
            (true, true) => Outcome::pending(format!("Would change {change}")),
            (true, false) => Outcome::done(format!("successfully changed {change}"))
                .with(name, json!({"old": old, "new": new})),
        })
    }
);

fn require(ip: &[String]) -> Answer<()> {
    match ip {
        [] => Err(invalid("'ip' must name at least one address")),
        _ => Ok(()),
    }
}
