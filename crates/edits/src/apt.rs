//! Apt's lists of sources. The one-line form is read and edited; the deb822 form is only read.

use std::fmt;

/// One line of a `sources.list`.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub is_enabled: bool,
    /// `deb` or `deb-src`.
    pub kind: String,
    /// The words between the brackets, such as `arch=amd64`.
    pub options: Vec<String>,
    pub uri: String,
    pub suite: String,
    pub components: Vec<String>,
    pub comment: String,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("a source must be one line of the form 'deb [OPTIONS] URI SUITE COMPONENTS'")]
pub struct BadEntry;

impl Entry {
    /// A source behind a `#` is a disabled one.
    pub fn parse(line: &str) -> Result<Self, BadEntry> {
        let line = line.trim();
        if line.contains(|c: char| c.is_control() && c != '\t') {
            return Err(BadEntry);
        }
        let text = line.trim_start_matches('#');
        let (text, comment) = text.split_once('#').unwrap_or((text, ""));
        let (kind, rest) = word(text);
        let (options, rest) = match rest.strip_prefix('[') {
            Some(rest) => rest.split_once(']').ok_or(BadEntry)?,
            None => ("", rest),
        };
        let (uri, rest) = word(rest);
        let (suite, components) = word(rest);
        let is_uri = uri.contains(':') && !uri.starts_with('[');
        if !matches!(kind, "deb" | "deb-src") || !is_uri || suite.is_empty() || suite.contains('[')
        {
            return Err(BadEntry);
        }
        Ok(Self {
            is_enabled: !line.starts_with('#'),
            kind: kind.into(),
            options: words(options),
            uri: uri.into(),
            suite: suite.into(),
            components: words(components),
            comment: comment.trim().into(),
        })
    }

    /// Fails if a field that was changed would be read back as another field or another line.
    pub fn check(&self) -> Result<(), BadEntry> {
        (Self::parse(&self.to_string())? == *self)
            .then_some(())
            .ok_or(BadEntry)
    }

    pub fn option(&self, name: &str) -> Option<&str> {
        let mut pairs = self.options.iter().filter_map(|word| word.split_once('='));
        pairs
            .find(|(known, _)| *known == name)
            .map(|(_, value)| value)
    }

    pub fn set_option(&mut self, name: &str, value: &str) {
        let start = format!("{name}=");
        match self
            .options
            .iter_mut()
            .find(|word| word.starts_with(&start))
        {
            Some(word) => *word = start + value,
            None => self.options.push(start + value),
        }
    }

    /// Whether both name the same suite of the same repository, and share a component if they have any.
    pub fn overlaps(&self, other: &Self) -> bool {
        let (mine, theirs) = (&self.components, &other.components);
        self.kind == other.kind
            && self.uri.trim_end_matches('/') == other.uri.trim_end_matches('/')
            && self.suite == other.suite
            && (mine.is_empty()
                || theirs.is_empty()
                || mine.iter().any(|name| theirs.contains(name)))
    }

    /// Whether they mean the same to apt.
    pub fn is_like(&self, other: &Self) -> bool {
        let same = |a: &[String], b: &[String]| {
            a.iter().all(|word| b.contains(word)) && b.iter().all(|word| a.contains(word))
        };
        self.overlaps(other)
            && self.is_enabled == other.is_enabled
            && same(&self.options, &other.options)
            && same(&self.components, &other.components)
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}{}",
            if self.is_enabled { "" } else { "# " },
            self.kind
        )?;
        if !self.options.is_empty() {
            write!(f, " [{}]", self.options.join(" "))?;
        }
        write!(f, " {} {}", self.uri, self.suite)?;
        for component in &self.components {
            write!(f, " {component}")?;
        }
        if !self.comment.is_empty() {
            write!(f, " #{}", self.comment)?;
        }
        Ok(())
    }
}

/// The first word, and the rest. Spaces between brackets, as in a `cdrom:` URI, do not end a word.
fn word(text: &str) -> (&str, &str) {
    let text = text.trim_start();
    let mut is_inside = false;
    let end = text.find(|c: char| {
        is_inside = c == '[' || (is_inside && c != ']');
        c.is_whitespace() && !is_inside
    });
    let (word, rest) = text.split_at(end.unwrap_or(text.len()));
    (word, rest.trim_start())
}

fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(str::to_owned).collect()
}

fn lines(list: &[u8]) -> impl Iterator<Item = (&[u8], Option<Entry>)> {
    let entry = |line| Entry::parse(&String::from_utf8_lossy(line)).ok();
    let lines = list.split_inclusive(|byte| *byte == b'\n');
    lines.map(move |line| (line, entry(line)))
}

pub fn entries(list: &[u8]) -> Vec<Entry> {
    lines(list).filter_map(|(_, entry)| entry).collect()
}

/// Puts what `change` returns in each entry's place. Lines that it leaves equal keep their bytes.
pub fn edit(list: &[u8], mut change: impl FnMut(&Entry) -> Option<Entry>) -> Vec<u8> {
    let mut edited = Vec::new();
    for (line, old) in lines(list) {
        match old.as_ref().and_then(&mut change) {
            new if new == old => edited.extend(line),
            Some(new) => {
                let ending = if line.ends_with(b"\r\n") {
                    "\r\n"
                } else {
                    "\n"
                };
                edited.extend(format!("{new}{ending}").bytes());
            }
            None => {}
        }
    }
    edited
}

pub fn append(list: &[u8], entry: &Entry) -> Vec<u8> {
    let is_open = list.last().is_some_and(|last| *last != b'\n');
    let line = format!("{}{entry}\n", if is_open { "\n" } else { "" });
    [list, line.as_bytes()].concat()
}

/// The sources of a `.sources` file, without their options.
pub fn deb822_entries(file: &[u8]) -> Vec<Entry> {
    /// More than any real file has. A stanza stands for the product of three lists.
    const MAX_ENTRIES: usize = 10_000;
    let text = String::from_utf8_lossy(file);
    let lines: Vec<_> = text.lines().filter(|line| !line.starts_with('#')).collect();
    let mut entries = Vec::new();
    for stanza in lines.split(|line| line.trim().is_empty()) {
        let field = |name: &str| {
            let mut values = Vec::new();
            let mut is_inside = false;
            for line in stanza {
                let mut value = *line;
                if !line.starts_with([' ', '\t']) {
                    let (key, rest) = line.split_once(':').unwrap_or_default();
                    (is_inside, value) = (key.eq_ignore_ascii_case(name), rest);
                }
                if is_inside {
                    values.extend(words(value));
                }
            }
            values
        };
        let (is_enabled, components) = (field("Enabled") != ["no"], field("Components"));
        let (uris, suites) = (field("URIs"), field("Suites"));
        for kind in field("Types") {
            let places = uris
                .iter()
                .flat_map(|uri| suites.iter().map(move |suite| (uri, suite)));
            let room = MAX_ENTRIES - entries.len();
            entries.extend(places.take(room).map(|(uri, suite)| Entry {
                is_enabled,
                kind: kind.clone(),
                options: Vec::new(),
                uri: uri.clone(),
                suite: suite.clone(),
                components: components.clone(),
                comment: String::new(),
            }));
        }
    }
    entries
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn entry(line: &str) -> Entry {
        Entry::parse(line).unwrap()
    }

    #[test]
    fn spacing_order_and_a_last_slash_do_not_matter() {
        let tidy = entry("deb [arch=amd64 trusted=yes] http://a/b s main contrib");
        let loose = entry("deb  [ trusted=yes arch=amd64 ]\thttp://a/b/ s contrib main # why");
        assert!(tidy.is_like(&loose));
        assert!(!tidy.is_like(&entry("deb http://a/b s main contrib")));
        assert_eq!(entry("#deb cdrom:[A B]/ s main").uri, "cdrom:[A B]/");
        assert_eq!(Entry::parse("# deb lines go here"), Err(BadEntry));
    }

    #[test]
    fn a_field_cannot_become_another() {
        for suite in ["s\ndeb http://other s", "s main", "s#", ""] {
            let suite = suite.into();
            assert_eq!(
                Entry {
                    suite,
                    ..entry("deb a:b s")
                }
                .check(),
                Err(BadEntry)
            );
        }
    }

    #[test]
    fn an_edit_keeps_the_other_lines() {
        let edited = edit(b"# \xff\r\ndeb a:b s\r\ndeb  a:c s", |old| {
            let is_enabled = old.uri != "a:b";
            Some(Entry {
                is_enabled,
                ..old.clone()
            })
        });
        assert_eq!(edited, b"# \xff\r\n# deb a:b s\r\ndeb  a:c s");
    }

    #[test]
    fn a_stanza_stands_for_each_of_its_suites() {
        let file = b"Types: deb\nURIs: a:b\nSuites: s\n t\nComponents: main\n\n\
                     types: deb\nuris: a:c\nsuites: s\nEnabled: no\n";
        let expected = ["deb a:b s main", "deb a:b t main", "# deb a:c s"];
        assert_eq!(deb822_entries(file), expected.map(entry));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn every_entry_reads_back_and_appending_loses_none(
            list in "(deb |deb a:b s|deb-src \\[x=y\\] a:é |[\\[\\]# \t\r\n]|\n|main){0,16}",
        ) {
            let (list, new) = (list.as_bytes(), entry("deb new:uri s"));
            let mut expected = entries(list);
            prop_assert!(expected.iter().all(|entry| entry.check().is_ok()));
            prop_assert_eq!(edit(list, |entry| Some(entry.clone())), list);
            expected.push(new.clone());
            prop_assert_eq!(entries(&append(list, &new)), expected);
        }
    }
}
