//! One list of who may do what, compiled.

use std::sync::Arc;

use brine_jobs::{Glob, Matcher, Nodegroups};
use brine_protocol::access::{AclEntry, Backend, Grant, Identity};
use brine_protocol::{Target, TargetKind, Value};

use crate::Power;
use crate::Rights;
use crate::power::{POWERS, PROBES, name_within};
use crate::rule::{Limits, Rule, Whole};

#[derive(Debug, thiserror::Error)]
#[error("{location}: {cause}")]
pub struct AclError {
    location: String,
    cause: String,
}

#[derive(Debug, Default)]
pub struct Acl {
    entries: Vec<Entry>,
    /// A sentence on each grant that gives nothing.
    pub warnings: Vec<String>,
}

#[derive(Debug)]
struct Entry {
    subject: Subject,
    rights: Rights,
    written: Vec<Value>,
}

#[derive(Debug)]
enum Subject {
    /// As in Salt, `*` is for those whom no other entry names.
    Others,
    Group(String),
    Glob(Glob),
    Expression(Whole),
}

impl Subject {
    /// Salt tries every name as an expression too, so that `j.doe` lets in `jxdoe`.
    fn new(text: &str) -> Result<Self, String> {
        // A tier above names an API user as `ann (pam)@us`. Those parentheses are plain text, in a
        // glob and in an expression alike.
        let mut bare = text.to_owned();
        let mut escaped = text.to_owned();
        for backend in Backend::ALL.map(Backend::name) {
            let suffix = format!(" ({backend})@");
            bare = bare.replace(&suffix, "@");
            escaped = escaped.replace(&suffix, &format!(r" \({backend}\)@"));
        }
        let is_expression =
            bare.contains(['^', '$', '+', '(', ')', '{', '}', '|', '\\']) || bare.contains(".*");
        match text.strip_suffix('%') {
            Some(group) => Ok(Self::Group(group.to_owned())),
            None if text == "*" => Ok(Self::Others),
            None if is_expression => Whole::new(&escaped).map(Self::Expression),
            None => (Glob::new(text).map(Self::Glob)).map_err(|error| error.to_string()),
        }
    }

    fn names(&self, name: &str) -> bool {
        match self {
            Self::Glob(glob) => glob.matches(name),
            Self::Expression(expression) => expression.matches(name),
            Self::Others | Self::Group(_) => false,
        }
    }
}

impl Acl {
    pub fn new(entries: &[AclEntry], nodegroups: &Nodegroups) -> Result<Self, AclError> {
        let mut acl = Self::default();
        for entry in entries {
            let at = |location: &str| {
                let location = format!("{location}, in the grants of {:?}", entry.subject);
                move |cause| AclError { location, cause }
            };
            let mut rights = Rights::default();
            for (location, grant) in &entry.grants {
                let more = compile(grant, nodegroups).map_err(at(location))?;
                if more.is_empty() {
                    let warning = "this grants nothing that Brine has".to_owned();
                    acl.warnings.push(at(location)(warning).to_string());
                }
                rights.add(&more);
            }
            let first = entry.grants.first().map(|(location, _)| location.as_str());
            acl.entries.push(Entry {
                subject: Subject::new(&entry.subject).map_err(at(first.unwrap_or("the config")))?,
                rights,
                written: entry.written.clone(),
            });
        }
        Ok(acl)
    }

    /// The groups that this list has entries for.
    pub fn groups(&self) -> impl Iterator<Item = &str> {
        self.entries
            .iter()
            .filter_map(|entry| match &entry.subject {
                Subject::Group(group) => Some(group.as_str()),
                _ => None,
            })
    }

    pub fn rights(&self, identity: &Identity) -> Rights {
        let mut rights = Rights::default();
        self.entries_of(identity)
            .for_each(|entry| rights.add(&entry.rights));
        rights
    }

    /// The operator's grants, as they were typed.
    pub fn written(&self, identity: &Identity) -> Vec<Value> {
        let entries = self.entries_of(identity);
        entries.flat_map(|entry| entry.written.clone()).collect()
    }

    fn entries_of(&self, Identity { name, groups, .. }: &Identity) -> impl Iterator<Item = &Entry> {
        let is_named = self.entries.iter().any(|entry| entry.subject.names(name));
        self.entries
            .iter()
            .filter(move |entry| match &entry.subject {
                Subject::Others => !is_named,
                Subject::Group(group) => groups.contains(group),
                named => named.names(name),
            })
    }
}

fn compile(grant: &Grant, nodegroups: &Nodegroups) -> Result<Rights, String> {
    let mut rights = Rights::default();
    match grant {
        Grant::Minions {
            target,
            function,
            arguments,
        } => {
            let matcher = |text| Matcher::new(&Target::new(TargetKind::Compound, text), nodegroups);
            let target = target.as_deref().map(matcher).transpose();
            rights.rules.push(Arc::new(Rule {
                target: target.map_err(|error| error.to_string())?,
                function: Whole::of_function(function)?,
                limits: arguments.as_ref().map(Limits::new).transpose()?,
            }));
        }
        Grant::Master { module, functions } => {
            let patterns = functions.iter().flatten().map(|text| Whole::new(text));
            let patterns = patterns.collect::<Result<Vec<_>, _>>()?;
            let holds = |function: &&str| {
                name_within(module, function).is_some_and(|name| {
                    functions.is_none() || patterns.iter().any(|pattern| pattern.matches(name))
                })
            };
            let spells_out = |function: &&str| {
                name_within(module, function)
                    .is_some_and(|name| functions.iter().flatten().any(|written| written == name))
            };
            let is_given = |(power, names): &&(Power, &[&str])| match power.must_be_named() {
                true => names.iter().any(spells_out),
                false => names.iter().any(holds),
            };
            for (power, _) in POWERS.iter().filter(is_given) {
                rights.powers.insert(*power);
                rights.powers.extend(power.implies());
            }
            for (_, function) in PROBES.iter().filter(|(runner, _)| holds(runner)) {
                rights.rules.push(Arc::new(Rule {
                    target: None,
                    function: Whole::new(&regex::escape(function))?,
                    limits: None,
                }));
            }
        }
    }
    Ok(rights)
}
