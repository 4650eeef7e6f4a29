//! The kinds of entry that a zone has, and when two entries mean the same.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use brine_protocol::Value;

use crate::reply::{Answer, invalid, lacking};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    IcmpBlock,
    Port,
    Forward,
    Service,
    RichRule,
    Interface,
    Source,
}

impl Kind {
    fn names(self) -> [&'static str; 3] {
        match self {
            Self::IcmpBlock => ["icmp_types", "icmp-block", "icmp-blocks"],
            Self::Port => ["ports", "port", "ports"],
            Self::Forward => ["port_fwd", "forward-port", "forward-ports"],
            Self::Service => ["services", "service", "services"],
            Self::RichRule => ["rich_rules", "rich-rule", "rich rules"],
            Self::Interface => ["interfaces", "interface", "interfaces"],
            Self::Source => ["sources", "source", "sources"],
        }
    }

    /// Its name in a state's changes.
    pub(super) fn key(self) -> &'static str {
        self.names()[0]
    }

    /// What follows `--add-` and `--remove-`.
    pub(super) fn option(self) -> &'static str {
        self.names()[1]
    }

    /// Its name in the listing of a zone.
    pub(super) fn heading(self) -> &'static str {
        self.names()[2]
    }

    /// Turns a state's entry into firewalld's.
    pub(super) fn spell(self, given: &str) -> Answer<String> {
        let given = given.trim();
        let unfit = || invalid(format!("{given:?} cannot be one of {}", self.key()));
        match self {
            Self::RichRule => {
                let rule = Vec::from_iter(given.lines().map(str::trim)).join(" ");
                shlex::split(&rule).map(|_| rule).ok_or_else(unfit)
            }
            _ if given.is_empty() || given.contains(char::is_whitespace) => Err(unfit()),
            Self::Port if !given.contains('/') => Err(unfit()),
            Self::Port if ports(given).is_none() => {
                Err(lacking(format!("ports without a number, such as {given}")))
            }
            Self::Forward => {
                let mut parts = given.splitn(4, ':');
                let mut next = || parts.next().ok_or_else(unfit);
                let (port, to_port, protocol) = (next()?, next()?, next()?);
                let address = parts.next().unwrap_or_default();
                Ok(format!(
                    "port={port}:proto={protocol}:toport={to_port}:toaddr={address}"
                ))
            }
            _ => Ok(given.into()),
        }
    }

    /// Whether adding `entry` to `list` would change nothing.
    pub(super) fn covers(self, list: &[String], entry: &str) -> bool {
        if let (Self::Port, Some((mut wanted, protocol))) = (self, ports(entry)) {
            // firewalld joins ranges that overlap.
            let mut open = Vec::from_iter(list.iter().filter_map(|other| ports(other)));
            open.retain(|(_, other)| *other == protocol);
            return wanted.all(|port| open.iter().any(|(range, _)| range.contains(&port)));
        }
        list.iter().any(|other| match self {
            Self::RichRule => meaning(other) == meaning(entry),
            // firewalld writes a MAC address in capitals.
            Self::Source if !entry.starts_with("ipset:") => other.eq_ignore_ascii_case(entry),
            _ => other == entry,
        })
    }

    /// A list as a state's changes have it.
    pub(super) fn show(self, list: &[String]) -> Value {
        const FIELDS: [&str; 4] = [
            "Source port",
            "Protocol",
            "Destination port",
            "Destination address",
        ];
        let forward = |entry: &String| {
            let values = (entry.splitn(FIELDS.len(), ':'))
                .map(|part| part.split_once('=').unwrap_or_default().1);
            Value::from_iter(FIELDS.into_iter().zip(values))
        };
        match self {
            Self::Forward => list.iter().map(forward).collect(),
            _ => list.into(),
        }
    }
}

/// The numbers and the protocol of `80/tcp` or `80-90/tcp`.
fn ports(entry: &str) -> Option<(RangeInclusive<u16>, &str)> {
    let (range, protocol) = entry.split_once('/')?;
    let (low, high) = range.split_once('-').unwrap_or((range, range));
    let (low, high): (u16, u16) = (low.parse().ok()?, high.parse().ok()?);
    Some((low.min(high)..=low.max(high), protocol))
}

/// Each word of a rich rule, with the element that it belongs to. firewalld lists a rule with
/// quotes and in an order of its own.
fn meaning(rule: &str) -> BTreeSet<(String, String)> {
    let mut element = String::new();
    let mut words = BTreeSet::new();
    for word in shlex::split(rule).unwrap_or_else(|| vec![rule.into()]) {
        match word.split_once('=') {
            Some(("priority", "0")) => continue,
            Some(("family" | "priority", _)) => words.insert((String::new(), word)),
            Some(("mac", _)) => words.insert((element.clone(), word.to_uppercase())),
            Some(_) => words.insert((element.clone(), word)),
            None if matches!(&*word, "not" | "NOT" | "limit") => {
                words.insert((element.clone(), word.to_lowercase()))
            }
            None => {
                element.clone_from(&word);
                words.insert((String::new(), word))
            }
        };
    }
    words
}
