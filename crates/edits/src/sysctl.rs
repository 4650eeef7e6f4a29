//! `/etc/sysctl.conf` and the files of `/etc/sysctl.d`.

use crate::rows::{Unfit, put, word};

/// Where a parameter is below `/proc/sys`. In a name whose first separator is a dot, a slash stands
/// for a dot, as in `net.ipv4.conf.eth0/10.rp_filter`.
pub fn path(name: &str) -> Result<String, Unfit> {
    let is_dotted = name.chars().find(|c| matches!(c, '.' | '/')) == Some('.');
    let swap = |c| match c {
        '.' if is_dotted => '/',
        '/' if is_dotted => '.',
        other => other,
    };
    let path: String = word("parameter", name)?.chars().map(swap).collect();
    let strays = path.split('/').any(|part| matches!(part, "" | "." | ".."));
    match strays || name.starts_with(['-', ';']) || name.contains(['=', '*', '?', '[']) {
        true => Err(Unfit(format!("the parameter {name:?}"))),
        false => Ok(path),
    }
}

/// The name of the parameter at a path below `/proc/sys`.
pub fn name(path: &str) -> String {
    let parts = path.split('/').map(|part| part.replace('.', "/"));
    parts.collect::<Vec<_>>().join(".")
}

/// Whether two values differ at most in their white space.
pub fn is_same(a: &str, b: &str) -> bool {
    a.split_whitespace().eq(b.split_whitespace())
}

/// A dash before a name only silences errors.
fn split(line: &str) -> Option<(&str, &str)> {
    let (name, value) = line.trim().split_once('=')?;
    let is_comment = name.starts_with(['#', ';']);
    (!is_comment).then(|| (name.trim_start_matches('-').trim(), value.trim()))
}

/// Each name and its value. Of two with one name, the later counts.
pub fn parse(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.lines().filter_map(split)
}

/// Makes the file give a parameter this value.
pub fn set(text: &str, name: &str, value: &str) -> Result<String, Unfit> {
    let (wanted, value) = (path(name)?, value.trim());
    if value.contains(['\n', '\r', '\0']) {
        return Err(Unfit(format!("the value of {name}")));
    }
    let is_own = |(found, _): &(&str, &str)| path(found).is_ok_and(|found| found == wanted);
    if parse(text)
        .filter(is_own)
        .last()
        .is_some_and(|(_, old)| is_same(old, value))
    {
        return Ok(text.to_owned());
    }
    let line = format!("{name} = {value}");
    Ok(put(text, Some(&line), |line| {
        split(line).as_ref().is_some_and(is_own)
    }))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::rows::tests::{seeded, text};

    #[test]
    fn a_name_stays_below_proc_sys() {
        assert_eq!(path("net.conf.eth0/10.x").unwrap(), "net/conf/eth0.10/x");
        assert_eq!(name("net/conf/eth0.10/x"), "net.conf.eth0/10.x");
        for bad in [
            "a.//.//.etc",
            "a/../b",
            "/etc/passwd",
            "-p",
            "a=b",
            "a.*",
            "",
        ] {
            assert!(path(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn the_last_line_of_a_name_counts() {
        let old = "#a.b=0\na.b=1\nc.d=1\t2\na/b=2";
        assert_eq!(set(old, "a.b", "1").unwrap(), "#a.b=0\na.b = 1\nc.d=1\t2\n");
        assert_eq!(set(old, "c.d", "1  2").unwrap(), old);
        assert!(set(old, "a.b", "1\nc.d=3").is_err());
    }

    proptest! {
        #![proptest_config(seeded())]
        #[test]
        fn a_value_is_added_once(old in text(30), value in text(4)) {
            let Ok(new) = set(&old, "x.y", &value) else { return Ok(()) };
            prop_assert!(parse(&new).eq(parse(&old).chain([("x.y", value.trim())])));
            prop_assert_eq!(set(&new, "x.y", &value).unwrap(), new);
        }
    }
}
