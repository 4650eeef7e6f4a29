//! Reads a node as the type that an option wants. Quotes make no difference.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use brine_protocol::Address;

use crate::yaml::{Content, Node};

/// A value, or what was expected instead. The cause never quotes the value: a slip of
/// indentation can fold a secret into any of them.
pub(crate) type Reading<T> = Result<T, String>;

/// Ten years: long enough for any setting, and short enough to add to any clock.
const MAX_SECONDS: f64 = 315_360_000.0;

pub(crate) fn text(node: &Node) -> Reading<&str> {
    match &node.content {
        Content::Scalar(scalar) if scalar.is_continued() => {
            Err("the value runs on into the next line; check that line's indentation".into())
        }
        Content::Scalar(scalar) if scalar.text().contains(char::is_control) => {
            Err("the value holds a line break or another control character".into())
        }
        // Refuse Salt's reference to a secret: read as text, the reference itself would be the
        // secret.
        Content::Scalar(scalar) if scalar.text().starts_with("sdb://") => {
            Err("Brine does not look up sdb:// values; write the value itself".into())
        }
        Content::Scalar(scalar) => Ok(scalar.text()),
        Content::List(_) => {
            Err("expected one value, not a list; text that starts with `[` needs quotes".into())
        }
        Content::Mapping(_) => Err("expected one value, not a mapping".into()),
    }
}

pub(crate) fn string(node: &Node) -> Reading<String> {
    text(node).map(str::to_owned)
}

pub(crate) fn parsed<T: FromStr>(node: &Node, expected: &str) -> Reading<T> {
    text(node)?
        .trim()
        .parse()
        .map_err(|_| format!("expected {expected}"))
}

pub(crate) fn boolean(node: &Node) -> Reading<bool> {
    match text(node)?.trim().to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err("expected True or False".into()),
    }
}

fn number<T: FromStr>(node: &Node) -> Reading<Option<T>> {
    Ok(text(node)?.trim().replace('_', "").parse().ok())
}

pub(crate) fn integer<T>(node: &Node, range: RangeInclusive<T>) -> Reading<T>
where
    T: FromStr + PartialOrd + Display,
{
    let expected = || {
        format!(
            "expected a whole number from {} to {}",
            range.start(),
            range.end()
        )
    };
    number(node)?
        .filter(|number| range.contains(number))
        .ok_or_else(expected)
}

pub(crate) fn at_least(node: &Node, least: u64) -> Reading<u64> {
    let expected = || format!("expected a whole number, at least {least}");
    number(node)?
        .filter(|number| *number >= least)
        .ok_or_else(expected)
}

pub(crate) fn port(node: &Node) -> Reading<u16> {
    integer(node, 1..=u16::MAX)
}

pub(crate) fn seconds(node: &Node, range: RangeInclusive<f64>) -> Reading<Duration> {
    let expected = || {
        format!(
            "expected a number of seconds from {} to {}",
            range.start(),
            range.end()
        )
    };
    number(node)?
        .filter(|seconds| range.contains(seconds))
        .map(Duration::from_secs_f64)
        .ok_or_else(expected)
}

#[derive(Clone, Copy)]
pub(crate) enum Unit {
    Seconds,
    Minutes,
    Hours,
}

/// A time of at least `least` units, or `None` for 0, which means no limit.
pub(crate) fn time_limit(node: &Node, unit: Unit, least: f64) -> Reading<Option<Duration>> {
    let (units, scale) = match unit {
        Unit::Seconds => ("seconds", 1.0),
        Unit::Minutes => ("minutes", 60.0),
        Unit::Hours => ("hours", 3600.0),
    };
    let most = MAX_SECONDS / scale;
    match number(node)? {
        Some(0.0) => Ok(None),
        Some(count) if (least..=most).contains(&count) => {
            Ok(Some(Duration::from_secs_f64(count * scale)))
        }
        _ => Err(format!(
            "expected a number of {units} from {least} to {most}, or 0 for no limit"
        )),
    }
}

/// One address or a list of at most `most`, without repeats.
pub(crate) fn addresses(node: &Node, default_port: u16, most: usize) -> Reading<Vec<Address>> {
    let address = |node| {
        Address::parse(text(node)?.trim(), default_port).map_err(|_| {
            "expected HOST, HOST:PORT or [IPV6]:PORT; write several as a list".to_owned()
        })
    };
    let Content::List(items) = &node.content else {
        return Ok(vec![address(node)?]);
    };
    if items.len() > most {
        return Err(format!("expected at most {most} addresses"));
    }
    let mut addresses = Vec::new();
    for (position, item) in (1..).zip(items) {
        let address = address(item).map_err(|cause| format!("entry {position}: {cause}"))?;
        if !addresses.contains(&address) {
            addresses.push(address);
        }
    }
    Ok(addresses)
}

/// The error does not repeat the value.
pub(crate) fn join_token(node: &Node) -> Reading<brine_protocol::enrol::JoinToken> {
    text(node)?.parse().map_err(str::to_owned)
}

/// Such as `90d`.
pub(crate) fn span(node: &Node, least: Duration) -> Reading<Duration> {
    match brine_protocol::ca::parse_ttl(text(node)?)? {
        span if span < least => Err(format!("expected at least {}s", least.as_secs())),
        span => Ok(span),
    }
}
