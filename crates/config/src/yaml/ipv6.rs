//! Lets a config file name an IPv6 address in brackets without quotes.

use std::net::Ipv6Addr;

use zeroize::Zeroizing;

/// Puts quotes around a value such as `[::1]:4506`, which YAML would take for a broken list.
///
/// Only an option's own value, or an entry of its list, is touched: the same characters deeper
/// down may be inside a block of text.
pub(super) fn quote(text: &str) -> Zeroizing<String> {
    let mut quoted = Zeroizing::new(String::with_capacity(text.len()));
    let mut in_list = false;
    for line in text.split_inclusive('\n') {
        let mut words = line
            .split_whitespace()
            .take_while(|word| !word.starts_with('#'));
        let (lead, value, more) = (words.next(), words.next(), words.next());
        let is_option =
            line.starts_with(char::is_alphabetic) && lead.is_some_and(|lead| lead.ends_with(':'));
        let is_entry = in_list && lead == Some("-");
        if lead.is_some() {
            in_list = is_entry || (is_option && value.is_none());
        }
        match value
            .filter(|value| (is_option || is_entry) && more.is_none() && is_bracketed_ipv6(value))
        {
            Some(value) => quoted.push_str(&line.replacen(value, &format!("'{value}'"), 1)),
            None => quoted.push_str(line),
        }
    }
    quoted
}

fn is_bracketed_ipv6(value: &str) -> bool {
    let parts = value
        .strip_prefix('[')
        .and_then(|rest| rest.split_once(']'));
    parts.is_some_and(|(ip, port)| {
        ip.parse::<Ipv6Addr>().is_ok() && port.chars().all(|c| c == ':' || c.is_ascii_digit())
    })
}
