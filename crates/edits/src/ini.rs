//! INI files. They are written as Salt writes them: options start their lines, all with the same
//! spacing, and one empty line stands before each section. Comments and repeated options are kept.

use indexmap::IndexMap;

use crate::rows::{Unfit, ending};

const BYTE_ORDER_MARK: &str = "\u{feff}";

#[derive(Debug, PartialEq)]
enum Line {
    /// A value includes the indented lines that continue it.
    Option {
        key: String,
        value: String,
    },
    Other(String),
}

#[derive(Default)]
struct Section {
    /// `None` for what stands before the first heading.
    name: Option<String>,
    /// The comment after its heading, with the space before it.
    remark: String,
    lines: Vec<Line>,
}

impl Section {
    fn named(name: &str, remark: &str) -> Self {
        Self {
            name: Some(name.to_owned()),
            remark: remark.to_owned(),
            lines: Vec::new(),
        }
    }
}

/// Its methods take `None` as the section of the options before the first heading.
pub struct Ini {
    sections: Vec<Section>,
    /// Empty if white space separates a key from its value.
    separator: String,
    /// Whether spaces are written around the separator. At first, whether any option has one.
    pub has_spaces: bool,
    start: &'static str,
    ending: &'static str,
}

impl Ini {
    pub fn parse(text: &str, separator: &str) -> Self {
        let start = if text.starts_with(BYTE_ORDER_MARK) {
            BYTE_ORDER_MARK
        } else {
            ""
        };
        let separator = separator.trim();
        let mut sections = Vec::new();
        let mut section = Section::default();
        let (mut last_indent, mut has_spaces) = (0, false);
        for raw in text[start.len()..].lines().map(str::trim_end) {
            let line = raw.trim_start();
            let indent = raw.len() - line.len();
            let lines = &mut section.lines;
            if let Some((name, remark)) = heading(line) {
                sections.push(section);
                section = Section::named(name, remark);
            } else if line.starts_with(['#', ';']) {
                lines.push(Line::Other(raw.to_owned()));
            } else if indent > last_indent
                && let Some(Line::Option { value, .. }) = lines.last_mut()
            {
                value.extend(["\n", raw]);
            } else if let Some((key, value)) = split(line, separator) {
                last_indent = indent;
                has_spaces |= key.len() + separator.len() + value.len() < line.len();
                lines.push(Line::Option {
                    key: key.to_owned(),
                    value: value.to_owned(),
                });
            } else {
                lines.push(Line::Other(line.to_owned()));
            }
        }
        sections.push(section);
        for Section { lines, .. } in &mut sections {
            let is_empty = |line: &&Line| matches!(line, Line::Other(text) if text.is_empty());
            lines.truncate(lines.len() - lines.iter().rev().take_while(is_empty).count());
            lines.drain(..lines.iter().take_while(is_empty).count());
        }
        Self {
            sections,
            separator: separator.to_owned(),
            has_spaces,
            start,
            ending: ending(text),
        }
    }

    pub fn section_names(&self) -> impl Iterator<Item = &str> {
        self.sections
            .iter()
            .filter_map(|section| section.name.as_deref())
    }

    /// The options of a section. Of two with one key, the later counts.
    pub fn options(&self, section: Option<&str>) -> IndexMap<String, String> {
        let own = self
            .sections
            .iter()
            .filter(|own| own.name.as_deref() == section);
        own.flat_map(|own| &own.lines)
            .filter_map(|line| match line {
                Line::Option { key, value } => Some((key.clone(), value.clone())),
                Line::Other(_) => None,
            })
            .collect()
    }

    /// Returns whether the section is new.
    pub fn add_section(&mut self, name: &str) -> Result<bool, Unfit> {
        if name.contains(char::is_control) || heading(&format!("[{name}]")) != Some((name, "")) {
            return Err(Unfit(format!("the section {name:?}")));
        }
        let is_new = !self.section_names().any(|found| found == name);
        if is_new {
            self.sections.push(Section::named(name, ""));
        }
        Ok(is_new)
    }

    /// Returns the options that the section had, if it was there.
    pub fn remove_section(&mut self, name: &str) -> Option<IndexMap<String, String>> {
        let (options, count) = (self.options(Some(name)), self.sections.len());
        self.sections
            .retain(|section| section.name.as_deref() != Some(name));
        (self.sections.len() < count).then_some(options)
    }

    /// Gives a key one value. A new option takes the place of a comment such as `#key = 1`.
    pub fn set(&mut self, section: Option<&str>, key: &str, value: &str) -> Result<(), Unfit> {
        let new = Line::Option {
            key: key.to_owned(),
            value: value.to_owned(),
        };
        let written = self.line(&new);
        let read = Self::parse(&written, &self.separator).sections;
        if written.contains(['\r', '\0'])
            || !matches!(&read[..], [only] if only.name.is_none() && only.lines.iter().eq([&new]))
        {
            return Err(Unfit(format!("the option {key:?}")));
        }
        section.map(|name| self.add_section(name)).transpose()?;
        let is_present = self.options(section).contains_key(key);
        let is_place = |line: &Line| match line {
            Line::Option { key: found, .. } => found == key,
            Line::Other(_) if is_present => false,
            Line::Other(text) => text.strip_prefix('#').is_some_and(|text| {
                split(text.trim_start_matches('#').trim(), &self.separator)
                    .is_some_and(|(found, _)| found == key)
            }),
        };
        let own = self
            .sections
            .iter()
            .enumerate()
            .filter(|(_, own)| own.name.as_deref() == section);
        let places = own.map(|(index, own)| (index, own.lines.iter().position(is_place)));
        if let Some((index, place)) = places.min_by_key(|(_, place)| place.is_none()) {
            if is_present {
                self.remove(section, key);
            }
            let lines = &mut self.sections[index].lines;
            match place {
                Some(place) if is_present => lines.insert(place, new),
                Some(place) => lines[place] = new,
                None => lines.push(new),
            }
        }
        Ok(())
    }

    /// Returns the value that the option had.
    pub fn remove(&mut self, section: Option<&str>, key: &str) -> Option<String> {
        let old = self.options(section).swap_remove(key);
        for own in self
            .sections
            .iter_mut()
            .filter(|own| own.name.as_deref() == section)
        {
            own.lines
                .retain(|line| !matches!(line, Line::Option { key: found, .. } if found == key));
        }
        old
    }

    pub fn to_text(&self) -> String {
        let mut text = String::new();
        for section in &self.sections {
            if let Some(name) = &section.name {
                text.extend([
                    if text.is_empty() { "[" } else { "\n[" },
                    name,
                    "]",
                    &section.remark,
                    "\n",
                ]);
            }
            text.extend(section.lines.iter().map(|line| self.line(line) + "\n"));
        }
        // A mark that is part of the first line must not be taken for the file's own.
        let is_ambiguous = self.start.is_empty() && text.starts_with(BYTE_ORDER_MARK);
        let start = if is_ambiguous {
            BYTE_ORDER_MARK
        } else {
            self.start
        };
        start.to_owned() + &text.replace('\n', self.ending)
    }

    fn line(&self, line: &Line) -> String {
        match (line, &*self.separator) {
            (Line::Other(text), _) => text.clone(),
            (Line::Option { key, value }, "") => format!("{key} {value}"),
            (Line::Option { key, value }, mark) if self.has_spaces => {
                format!("{key} {mark} {value}")
            }
            (Line::Option { key, value }, mark) => format!("{key}{mark}{value}"),
        }
    }
}

/// The name of the section that a line starts, and the comment after it.
fn heading(line: &str) -> Option<(&str, &str)> {
    let inner = line.strip_prefix('[')?;
    let mut splits = inner
        .match_indices(']')
        .map(|(at, _)| (&inner[..at], &inner[at + 1..]));
    splits.find(|(name, rest)| {
        !name.is_empty() && (rest.is_empty() || rest.trim_start().starts_with(['#', ';']))
    })
}

fn split<'a>(line: &'a str, separator: &str) -> Option<(&'a str, &'a str)> {
    let (key, value) = match separator {
        "" => line.split_once(char::is_whitespace)?,
        _ => line.split_once(separator)?,
    };
    (!key.is_empty()).then(|| (key.trim(), value.trim()))
}

#[cfg(test)]
mod tests;
