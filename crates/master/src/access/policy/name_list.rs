//! The lines of an `autosign_file` or `autoreject_file`.

use std::collections::{BTreeSet, HashSet};

use brine_jobs::Glob;
use brine_protocol::text::{self, BYTE_ORDER_MARK};
use brine_protocol::{FleetPath, MinionId};
use regex::Regex;
use sha2::{Digest, Sha256};

/// Every entry must match a whole id.
///
/// Salt tries each line as a glob and as a regular expression, so `db.example.com` lets in
/// `dbxexample.com`, and `web*` lets in `we`. Here a line is an expression only if it looks like one.
#[derive(Debug, Default)]
pub(super) struct NameList {
    names: HashSet<String>,
    globs: Vec<Glob>,
    expressions: Vec<Regex>,
    summary: Option<String>,
    /// A warning on the first entry that is a valid id but more likely a typing mistake.
    pub(super) doubt: Option<String>,
}

impl NameList {
    pub(super) const MAX_BYTES: u64 = 16 << 20;

    pub(super) fn parse(bytes: &[u8]) -> Result<Self, String> {
        let text = text::decode(bytes)
            .exact()
            .filter(|text| !text.contains('\0'));
        let text = text.ok_or("which is not UTF-8 text; save it as UTF-8")?;
        let (mut list, mut entries) = (Self::default(), BTreeSet::new());
        for (number, line) in (1..).zip(
            text.replace(BYTE_ORDER_MARK, "")
                .replace("\r\n", "\n")
                .split(['\n', '\r']),
        ) {
            let entry = without_comment(line).trim();
            if !entry.is_empty() && entries.insert(entry.to_owned()) {
                list.add(entry)
                    .map_err(|cause| format!("line {number}: {cause}"))?;
                if list.doubt.is_none() && entry.contains([' ', '"', '\'']) {
                    list.doubt = Some(format!(
                        "line {number}: the spaces or quotes in {entry:?} count as part of the id; write one bare entry a line"
                    ));
                }
            }
        }
        let count = entries.len();
        let digest = Sha256::digest(Vec::from_iter(entries).join("\n"));
        list.summary =
            (count > 0).then(|| format!("{count} entries, digest {}", hex::encode(&digest[..6])));
        Ok(list)
    }

    fn add(&mut self, entry: &str) -> Result<(), String> {
        let is_surely_expression = entry.contains(['^', '$', '+', '(', ')', '{', '}', '|', '\\']);
        if is_surely_expression || entry.contains(".*") || entry.contains(".?") {
            // Checked alone first, since `a)|(b` would break out of the anchors.
            match Regex::new(entry).and_then(|_| Regex::new(&format!("^(?:{entry})$"))) {
                Ok(expression) => self.expressions.push(expression),
                Err(_) if is_surely_expression => {
                    return Err(format!("{entry:?} is not a valid regular expression"));
                }
                Err(_) => {}
            }
        }
        if !is_surely_expression
            && let Err(error) = entry.replace(['*', '?', '[', ']'], "x").parse::<MinionId>()
        {
            return Err(format!(
                "{entry:?} can match no id ({error}); write one entry a line"
            ));
        }
        match Glob::new(entry) {
            Ok(glob) if glob.literal().is_some() => drop(self.names.insert(entry.to_owned())),
            Ok(glob) if !is_surely_expression => self.globs.push(glob),
            Err(error) if !is_surely_expression => return Err(error.to_string()),
            Ok(_) | Err(_) => {}
        }
        Ok(())
    }

    pub(super) fn matches(&self, id: &FleetPath) -> bool {
        self.names.contains(id.name())
            || self.globs.iter().any(|glob| glob.matches(id.name()))
            || self
                .expressions
                .iter()
                .any(|expression| expression.is_match(id.name()))
    }

    /// The same for two files with the same entries, whatever their order and comments.
    pub(super) fn summary(&self) -> String {
        self.summary.clone().unwrap_or("no entries".into())
    }
}

fn without_comment(line: &str) -> &str {
    let starts_comment = |at: &usize| {
        line[..*at]
            .chars()
            .next_back()
            .is_none_or(char::is_whitespace)
    };
    let start = line
        .match_indices('#')
        .map(|(at, _)| at)
        .find(starts_comment);
    &line[..start.unwrap_or(line.len())]
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "\u{feff}db.example.com\r\n# a comment\r\n\r\n  web*  \r\ncache\\d+ # why\r\nrack.*-a\r\n*.eu.*\r\none|two";

    #[test]
    fn names_globs_and_expressions_match_whole_ids() {
        let list = NameList::parse(FILE.as_bytes()).unwrap();
        let matches = |id: &str| list.matches(&id.parse().unwrap());
        for id in [
            "db.example.com",
            "web",
            "web12",
            "cache7",
            "rack7-a",
            "x.eu.y",
            "one",
            "two",
        ] {
            assert!(matches(id), "{id}");
        }
        for id in [
            "dbxexample.com",
            "db.example.com.evil",
            "we",
            "Web1",
            "cache7x",
            "xcache7",
            "one1",
            "# a comment",
        ] {
            assert!(!matches(id), "{id}");
        }
    }

    #[test]
    fn a_broken_line_is_named() {
        for file in ["ok\r\nweb(", "ok\na)|(b", "ok\nweb[1"] {
            assert!(
                NameList::parse(file.as_bytes())
                    .unwrap_err()
                    .starts_with("line 2: "),
                "{file}"
            );
        }
        assert!(NameList::parse(b"w\0e\0b\0").unwrap_err().contains("UTF-8"));
    }

    #[test]
    fn only_the_entries_count_in_a_comparison() {
        let summary = |file: &str| NameList::parse(file.as_bytes()).unwrap().summary();
        assert_eq!(summary("a\nb\n"), summary("# mine\r\nb\r\na"));
        assert_ne!(summary("a\nb\n"), summary("a\nc\n"));
    }

    #[test]
    fn an_entry_that_is_likely_to_match_nothing_is_not_passed_over() {
        assert!(
            NameList::parse(b"a\ndb1, web2")
                .unwrap_err()
                .starts_with("line 2")
        );
        for slip in ["- db1", "\"db1\"", "db1 web2"] {
            assert!(
                NameList::parse(slip.as_bytes()).unwrap().doubt.is_some(),
                "{slip}"
            );
        }
        assert!(
            NameList::parse("a\n\u{feff}db1".as_bytes())
                .unwrap()
                .matches(&"db1".parse().unwrap())
        );
    }
}
