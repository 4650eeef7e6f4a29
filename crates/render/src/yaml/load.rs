//! Builds data from the parser's events, within fixed limits.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use granit_parser::{Event, Options, Parser, ScalarStyle, StrInput};
use indexmap::IndexMap;

use super::word;
use crate::data::MAX_VALUES;
use crate::{Data, Dict, Error, MAX_NESTING, Place, dict, items, list, python};

/// A long text counts as one value for each of these, so that aliases cannot make gigabytes of it.
const BYTES_PER_VALUE: usize = 64;

/// Reads one document. An empty text is `None`. `file` is only for errors.
pub fn load(file: &str, text: &str) -> Result<Data, Error> {
    load_with(file, text, word::read)
}

/// As [`load`], for another program's file. There `0644` is an octal number.
pub fn load_foreign(file: &str, text: &str) -> Result<Data, Error> {
    load_with(file, text, |word| {
        let octal = word
            .strip_prefix('0')
            .filter(|digits| !digits.starts_with(['+', '-']));
        let octal = octal.and_then(|digits| i64::from_str_radix(digits, 8).ok());
        octal.map(Data::from).or_else(|| word::read(word))
    })
}

/// As [`load`], for what a guarded template has written.
pub(crate) fn load_guarded(file: &str, text: &str) -> Result<Data, Error> {
    load_with(file, text, |word| {
        crate::jinja::guard::data_of(word).or_else(|| word::read(word))
    })
}

/// Says what a word without quotes means, unless it is text.
type Typing = fn(&str) -> Option<Data>;

fn load_with(file: &str, text: &str, typing: Typing) -> Result<Data, Error> {
    let text = text.trim_start_matches('\u{feff}');
    let mut options = Options::default();
    options.emit_comments = false;
    options.strict_indentation = false;
    options.block_scalar_eof_without_line_feed = true;
    let mut reader = Reader {
        parser: Parser::new_from_str_with_options(text, options),
        line: 1,
        anchors: HashMap::new(),
        values: 0,
        typing,
    };
    // The parser would take a NUL for the end of the text.
    let read = match text.lines().position(|line| line.contains('\0')) {
        Some(index) => {
            reader.line += index;
            Err("this is not text; save the file as UTF-8".to_owned())
        }
        None => reader.document(),
    };
    read.map_err(|cause| Error {
        cause: format!("this is not valid YAML: {cause}"),
        places: vec![Place::new(file, text, reader.line)],
    })
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    /// The line of the last event or error.
    line: usize,
    anchors: HashMap<usize, Anchored>,
    typing: Typing,
    values: usize,
}

struct Anchored {
    value: Data,
    values: usize,
    nesting: usize,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<Event<'a>, String> {
        match self.parser.next().ok_or("the text ends too soon")? {
            Ok((event, span)) => {
                self.line = span.start.line();
                Ok(event)
            }
            Err(error) => {
                self.line = error.marker().line();
                Err(error.info().to_string())
            }
        }
    }

    fn document(&mut self) -> Result<Data, String> {
        let mut found = None;
        loop {
            match self.next()? {
                Event::StreamEnd { .. } => return Ok(found.into()),
                Event::DocumentStart { .. } if found.is_some() => {
                    return Err("a second document starts here; remove the `---`".into());
                }
                event if event.is_node() => found = Some(self.node(&event, 0)?.0),
                _ => {}
            }
        }
    }

    /// The value that `event` starts, and how deeply it nests.
    fn node(&mut self, event: &Event<'_>, level: usize) -> Result<(Data, usize), String> {
        let values_before = self.values;
        self.count(1, level)?;
        if let Some(anchor) = event.alias_id() {
            let found = self.anchors.get(&anchor);
            let found = found.ok_or("an alias cannot be inside its own anchor")?;
            let (value, nesting) = (found.value.clone(), found.nesting);
            return self
                .count(found.values, level + nesting)
                .map(|()| (value, nesting));
        }
        let tag = event.tag().map(|tag| tag.suffix());
        let (value, nesting) = match (event, tag) {
            (Event::SequenceStart { .. }, None | Some("seq")) => self.list(level + 1)?,
            (Event::MappingStart { .. }, None | Some("map" | "omap")) => self.mapping(level + 1)?,
            _ => (scalar(event, tag, self.typing)?, 0),
        };
        self.count(
            value.as_bytes().map_or(0, <[u8]>::len) / BYTES_PER_VALUE,
            level,
        )?;
        if let Some(anchor) = event.anchor_id() {
            let anchored = Anchored {
                value: value.clone(),
                values: self.values - values_before,
                nesting,
            };
            self.anchors.insert(anchor, anchored);
        }
        Ok((value, nesting))
    }

    fn count(&mut self, values: usize, level: usize) -> Result<(), String> {
        self.values += values;
        if level >= MAX_NESTING {
            Err(format!("values nest more than {MAX_NESTING} deep"))
        } else if self.values > MAX_VALUES {
            Err(format!("it has more than {MAX_VALUES} values"))
        } else {
            Ok(())
        }
    }

    fn list(&mut self, level: usize) -> Result<(Data, usize), String> {
        let (mut items, mut deepest) = (Vec::new(), 0);
        loop {
            let (item, nesting) = match self.next()? {
                Event::SequenceEnd { .. } => return Ok((list(items), deepest + 1)),
                event => self.node(&event, level)?,
            };
            items.push(item);
            deepest = deepest.max(nesting);
        }
    }

    /// The keys that `<<` brings in come first, unless the mapping has them itself.
    fn mapping(&mut self, level: usize) -> Result<(Data, usize), String> {
        let (mut own, mut inherited, mut deepest) = (IndexMap::new(), IndexMap::new(), 0);
        loop {
            let event = match self.next()? {
                Event::MappingEnd { .. } => break,
                event => event,
            };
            let (key, _) = self.node(&event, level)?;
            if key.as_object().is_some() {
                return Err("a key must be text; is this an unfilled `{{ }}`?".into());
            } else if own.contains_key(&key) {
                return Err(format!("found conflicting ID '{}'", python::str(&key)));
            }
            let is_merge = matches!(event.scalar(), Some(("<<", ScalarStyle::Plain { .. })));
            let event = self.next()?;
            let (value, nesting) = self.node(&event, level)?;
            deepest = deepest.max(nesting);
            if !is_merge {
                own.insert(key, value);
                continue;
            }
            // Of several mappings, the first to have a key wins, and the last comes first.
            for source in items(&value).unwrap_or_else(|| vec![value]).iter().rev() {
                let source = Dict::of(source).ok_or("`<<` takes a mapping, or a list of them")?;
                inherited.extend(source.entries());
            }
        }
        inherited.retain(|key, _| !own.contains_key(key));
        Ok((dict(inherited.into_iter().chain(own)), deepest + 1))
    }
}

fn scalar(event: &Event<'_>, tag: Option<&str>, typing: Typing) -> Result<Data, String> {
    let unknown = || "this tag is not known; a value that starts with `!` needs quotes".to_owned();
    let (text, is_plain) = match event.scalar().ok_or_else(unknown)? {
        // The parser spells a value that was left out as `~`.
        (_, ScalarStyle::Plain { implicit: true, .. }) => ("", true),
        (text, style) => (text, matches!(style, ScalarStyle::Plain { .. })),
    };
    match tag {
        None if is_plain => Ok(typing(text).unwrap_or_else(|| text.into())),
        None | Some("str" | "python/unicode" | "timestamp") => Ok(text.into()),
        Some("float") => Ok(text.parse::<f64>().map_err(|_| "expected a number")?.into()),
        Some("int" | "bool" | "null") => Ok(typing(text).ok_or("this does not fit its tag")?),
        Some("binary") => {
            let digits = text.replace(|c: char| c.is_whitespace() || c == '=', "");
            let bytes = BASE64_STANDARD_NO_PAD.decode(digits);
            Ok(Data::from_bytes(bytes.map_err(|_| "expected base64")?))
        }
        Some(_) => Err(unknown()),
    }
}
