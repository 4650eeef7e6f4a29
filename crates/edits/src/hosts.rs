//! `/etc/hosts`. Lines are laid out exactly as Salt lays them out, so that a host can move between
//! the two without a change to the file.

use std::net::IpAddr;

use indexmap::IndexMap;

use crate::rows::{Unfit, ending, put, word};

/// What all lines of one address say.
#[derive(Debug, Default, PartialEq)]
pub struct Host<'a> {
    pub aliases: Vec<&'a str>,
    pub comment: String,
}

/// A line's address, names and comment.
fn split(line: &str) -> Option<(&str, Vec<&str>, &str)> {
    let (entry, comment) = line.split_once('#').unwrap_or((line, ""));
    let mut words = entry.split_whitespace();
    Some((words.next()?, words.collect(), comment.trim()))
}

/// Each address, in the order of the file.
pub fn parse(text: &str) -> IndexMap<&str, Host<'_>> {
    let mut hosts = IndexMap::<_, Host<'_>>::new();
    for (ip, aliases, comment) in text.lines().filter_map(split) {
        let host = hosts.entry(ip).or_default();
        host.aliases.extend(aliases);
        if !comment.is_empty() && host.comment != comment {
            host.comment += if host.comment.is_empty() { "" } else { "; " };
            host.comment += comment;
        }
    }
    hosts
}

/// The names of one address.
pub fn aliases<'a>(text: &'a str, ip: &str) -> Vec<&'a str> {
    let lines = text.lines().filter_map(split);
    let own = lines.filter(|(found, ..)| *found == ip);
    own.flat_map(|(_, aliases, _)| aliases).collect()
}

/// Gives an address one more name. The file then has one line for each address, and no empty line.
pub fn add(text: &str, ip: &str, alias: &str) -> Result<String, Unfit> {
    let (ip, alias) = (address(ip)?, word("host name", alias)?);
    if aliases(text, ip).contains(&alias) {
        return Ok(text.to_owned());
    }
    let mut hosts = parse(text);
    hosts.entry(ip).or_default().aliases.push(alias);
    Ok(rewrite(text, hosts))
}

/// Sets the comment of an address that the file has, and lays the file out as [`add`] does.
pub fn set_comment(text: &str, ip: &str, comment: &str) -> Result<String, Unfit> {
    let comment = one_line(comment)?;
    let mut hosts = parse(text);
    match hosts.get_mut(ip) {
        Some(host) if host.comment != comment => comment.clone_into(&mut host.comment),
        _ => return Ok(text.to_owned()),
    }
    Ok(rewrite(text, hosts))
}

/// Makes these the only names of an address. Without any, the address is removed.
pub fn set(text: &str, ip: &str, aliases: &[&str], comment: &str) -> Result<String, Unfit> {
    for alias in aliases {
        word("host name", alias)?;
    }
    let new = match aliases {
        [] => None,
        _ => Some(line(address(ip)?, aliases, one_line(comment)?)),
    };
    let is_own = |line: &str| split(line).is_some_and(|(found, ..)| found == ip);
    Ok(put(text, new.as_deref(), is_own))
}

/// Takes a name from an address. A line that has no name left is removed.
pub fn remove(text: &str, ip: &str, alias: &str) -> String {
    let mut edited = String::new();
    for old in text.split_inclusive('\n') {
        match split(old) {
            Some((found, mut aliases, comment)) if found == ip && aliases.contains(&alias) => {
                aliases.retain(|name| *name != alias);
                if !aliases.is_empty() {
                    let mark = if comment.is_empty() { "" } else { "# " };
                    edited += &format!("{ip}\t\t{} {mark}{comment}", aliases.join(" "));
                    edited += ending(text);
                }
            }
            _ => edited += old,
        }
    }
    edited
}

fn address(ip: &str) -> Result<&str, Unfit> {
    let (bare, _zone) = ip.split_once('%').unwrap_or((ip, ""));
    match bare.parse::<IpAddr>() {
        Ok(_) => word("IP address", ip),
        Err(_) => Err(Unfit(format!("the IP address {ip:?}"))),
    }
}

fn one_line(comment: &str) -> Result<&str, Unfit> {
    match comment.trim() {
        comment if comment.contains(['\n', '\r', '\0']) => {
            Err(Unfit(format!("the comment {comment:?}")))
        }
        comment => Ok(comment),
    }
}

fn line(ip: &str, aliases: &[&str], comment: &str) -> String {
    let mark = if comment.is_empty() { "" } else { "\t\t# " };
    format!("{ip}\t\t{}{mark}{comment}", aliases.join(" "))
}

fn rewrite(text: &str, mut hosts: IndexMap<&str, Host<'_>>) -> String {
    let mut lines = Vec::new();
    for old in text.lines().map(str::trim).filter(|old| !old.is_empty()) {
        lines.extend(match split(old) {
            Some((ip, ..)) => hosts
                .swap_remove(ip)
                .map(|host| line(ip, &host.aliases, &host.comment)),
            None => Some(old.to_owned()),
        });
    }
    lines.extend(
        hosts
            .iter()
            .map(|(ip, host)| line(ip, &host.aliases, &host.comment)),
    );
    let ending = ending(text);
    lines
        .iter()
        .flat_map(|line| [line.trim_end(), ending])
        .collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::rows::tests::{seeded, text};

    #[test]
    fn joining_the_lines_of_an_address_keeps_both_comments() {
        let added = add("::1 a # one\r\n\r\n# note\r\n::1 b # two", "::1", "c");
        assert_eq!(added.unwrap(), "::1\t\ta b c\t\t# one; two\r\n# note\r\n");
    }

    #[test]
    fn a_removal_touches_only_lines_with_the_pair() {
        let hosts = "::1 a b # x # y\n::1  c\n::2 a\n::1 a";
        assert_eq!(
            remove(hosts, "::1", "a"),
            "::1\t\tb # x # y\n::1  c\n::2 a\n"
        );
    }

    #[test]
    fn no_field_can_start_another() {
        assert!(add("", "::1", "a\n::2 b").is_err());
        assert!(add("", "10.0.0", "a").is_err());
        assert!(add("", "fe80::1%a b", "a").is_err());
        assert!(set("", "::1", &["a"], "x\n::2 b").is_err());
    }

    proptest! {
        #![proptest_config(seeded())]
        #[test]
        fn an_edit_leaves_other_addresses(old in text(30), alias in text(2)) {
            let Ok(added) = add(&old, "::1", &alias) else { return Ok(()) };
            prop_assert!(aliases(&added, "::1").contains(&&*alias));
            let removed = remove(&added, "::1", &alias);
            prop_assert!(!aliases(&removed, "::1").contains(&&*alias));
            let (mut before, mut after) = (parse(&old), parse(&removed));
            before.shift_remove("::1");
            after.shift_remove("::1");
            prop_assert_eq!(before, after);
        }
    }
}
