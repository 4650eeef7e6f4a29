//! What the files with one entry on each line share, and the simplest of them: a list such as
//! `/etc/modules` or `/etc/locale.gen`, in which `#` switches an entry off.

/// Text that would not be read back as the one field that it is meant for.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0} is not valid, or holds characters that the file cannot take")]
pub struct Unfit(pub String);

/// Accepts one word that starts no comment. `what` names it in the error.
pub fn word<'a>(what: &str, text: &'a str) -> Result<&'a str, Unfit> {
    let is_bad = |c: char| c.is_whitespace() || c.is_control() || c == '#';
    match text.is_empty() || text.contains(is_bad) {
        true => Err(Unfit(format!("the {what} {text:?}"))),
        false => Ok(text),
    }
}

/// The line ending that a file uses.
pub(crate) fn ending(text: &str) -> &'static str {
    match text.split('\n').next() {
        Some(first) if first.ends_with('\r') => "\r\n",
        _ => "\n",
    }
}

/// Puts `new` in the place of the first line that matches, or else at the end, and drops the other
/// lines that match.
pub(crate) fn put(text: &str, new: Option<&str>, matches: impl Fn(&str) -> bool) -> String {
    let ending = ending(text);
    let mut new = new.map(|line| format!("{line}{ending}"));
    let mut edited = String::new();
    for line in text.split_inclusive('\n') {
        match matches(line) {
            true => edited.extend(new.take()),
            false => edited += line,
        }
    }
    if new.is_some() && !edited.is_empty() && !edited.ends_with('\n') {
        edited += ending;
    }
    edited.extend(new);
    edited
}

fn first_word(line: &str) -> Option<&str> {
    let first = line.split_whitespace().next();
    first.filter(|word| !word.starts_with(['#', ';']))
}

/// The first word of each entry of a list.
pub fn names(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter_map(first_word)
}

/// Adds an entry to a list, in the place of a comment that holds exactly that entry.
pub fn enable(text: &str, words: &[&str]) -> Result<String, Unfit> {
    for one in words {
        word("name", one)?;
    }
    let holds = |line: &str| line.split_whitespace().eq(words.iter().copied());
    if text.lines().any(holds) {
        return Ok(text.to_owned());
    }
    let is_comment = |line: &str| line.trim_start().strip_prefix('#').is_some_and(holds);
    Ok(put(text, Some(&words.join(" ")), is_comment))
}

/// Removes the entries whose first word matches, or turns them into comments.
pub fn disable(text: &str, as_comment: bool, matches: impl Fn(&str) -> bool) -> String {
    let lines = text.split_inclusive('\n');
    lines
        .map(|line| match first_word(line).is_some_and(&matches) {
            true if as_comment => format!("#{line}"),
            true => String::new(),
            false => line.to_owned(),
        })
        .collect()
}

#[cfg(test)]
pub(crate) mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    pub(crate) fn seeded() -> Config {
        Config {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::with_cases(2000)
        }
    }

    /// Text of up to `most` pieces, many of which are syntax in one of the formats.
    pub(crate) fn text(most: usize) -> impl Strategy<Value = String> {
        const PIECES: &[&str] = &[
            "a", "b", "a", "é", "::1", "/a", "0", " ", " ", "\t", "\n", "\n", "\r\n", "\r", "#",
            ";", "=", " = ", "[a]", "[", "]", ",", "\\", "\\040", "-", "\u{a0}", "\u{feff}",
        ];
        prop::collection::vec(select(PIECES), 0..=most).prop_map(|pieces| pieces.concat())
    }

    #[test]
    fn an_entry_takes_the_place_of_its_comment() {
        let list = "# loop devices\r\n# loop\r\nkvm";
        let enabled = enable(list, &["loop"]).unwrap();
        assert_eq!(enabled, "# loop devices\r\nloop\r\nkvm");
        assert_eq!(enable("kvm", &["a", "b"]).unwrap(), "kvm\na b\n");
        assert_eq!(
            disable("kvm\nkvm2\n", true, |name| name == "kvm"),
            "#kvm\nkvm2\n"
        );
        assert!(enable("", &["a\nb"]).is_err());
    }

    proptest! {
        #![proptest_config(seeded())]
        #[test]
        fn a_list_gains_and_loses_one_name(list in text(30), as_comment: bool) {
            let enabled = enable(&list, &["new"]).unwrap();
            prop_assert!(names(&enabled).eq(names(&list).chain(["new"])));
            let disabled = disable(&enabled, as_comment, |name| name == "new");
            prop_assert!(names(&disabled).eq(names(&list)));
        }
    }
}
