//! Builds the tree of one file from the parser's events, within fixed limits.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use serde_saphyr::granit_parser::{Event, Options, Parser, ScalarStyle, Span, StrInput};

use super::scalar::Style;
use super::{Content, Mapping, Node, Scalar, syntax};
use crate::error::Place;
use crate::{ConfigError, files};

const MAX_DEPTH: usize = 32;

/// Bounds a file's names and values once aliases are expanded. Each counts as its text and
/// [`NODE_BYTES`] more.
const MAX_EXPANDED_BYTES: usize = 4 << 20;
const NODE_BYTES: usize = 64;

/// Reads a file of `name: value` lines. One that is missing or holds only comments has none.
pub(crate) fn read_mapping(
    path: &Path,
    warnings: &mut Vec<String>,
) -> Result<Mapping, ConfigError> {
    let text = files::text(path)?;
    // The parser would take a NUL for the end of the file.
    if let Some((line, _)) = (1..)
        .zip(text.lines())
        .find(|(_, line)| line.contains('\0'))
    {
        return Err(Place::new(path, line).error("this is not text; save the file as UTF-8"));
    }
    let text = syntax::quote_ipv6(&text);
    let mut options = Options::default();
    options.emit_comments = false;
    let builder = Builder {
        path: path.into(),
        text: &text,
        parser: Parser::new_from_str_with_options(&text, options),
        anchors: HashMap::new(),
        expanded_bytes: 0,
        warnings,
    };
    builder.file()
}

struct Builder<'a> {
    path: Arc<Path>,
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node>,
    expanded_bytes: usize,
    warnings: &'a mut Vec<String>,
}

impl<'a> Builder<'a> {
    fn file(mut self) -> Result<Mapping, ConfigError> {
        let mut found = None;
        loop {
            let (event, span) = self.next()?;
            if matches!(event, Event::StreamEnd { .. }) {
                return Ok(found.unwrap_or_default());
            } else if !event.is_node() {
                continue;
            }
            let Node { place, content } = self.node(&event, span, 0)?;
            match content {
                Content::Scalar(scalar) if scalar.is_null() => {}
                Content::Mapping(mapping) if found.is_none() => found = Some(mapping),
                Content::Mapping(_) => {
                    return Err(place.error("a second YAML document; remove the `---` above it"));
                }
                Content::Scalar(_) | Content::List(_) => {
                    let slip = syntax::slip_near(&self.path, self.text, place.line);
                    return Err(slip.unwrap_or_else(|| place.error("expected `name: value`")));
                }
            }
        }
    }

    fn next(&mut self) -> Result<(Event<'a>, Span), ConfigError> {
        match self.parser.next() {
            Some(next) => next.map_err(|error| syntax::explain(&self.path, self.text, &error)),
            None => Err(self
                .place(self.text.lines().count())
                .error("the file ends too soon")),
        }
    }

    fn place(&self, line: usize) -> Place {
        let path = Arc::clone(&self.path);
        Place { path, line }
    }

    /// Reads the node that `event` starts.
    fn node(&mut self, event: &Event<'_>, span: Span, depth: usize) -> Result<Node, ConfigError> {
        let place = self.place(span.start.line());
        if let Some(anchor) = event.alias_id() {
            let node = self.anchors.get(&anchor).cloned();
            let node =
                node.ok_or_else(|| place.error("an alias cannot be inside its own anchor"))?;
            self.count_copy(&node, &place, depth)?;
            return Ok(node);
        }
        if event
            .tag()
            .is_some_and(|tag| !tag.is_yaml_core_schema_tag("str"))
        {
            return Err(place.error("a value that starts with `!` needs quotes"));
        }
        self.count(event.scalar().map_or("", |(text, _)| text), &place, depth)?;
        let content = match event {
            Event::Scalar { value, .. } if value.contains(char::REPLACEMENT_CHARACTER) => {
                return Err(place.error("this line is not UTF-8; save the file as UTF-8"));
            }
            Event::Scalar {
                value, style, tag, ..
            } => Content::Scalar(scalar(value, *style, tag.is_some(), span)),
            Event::SequenceStart { .. } => Content::List(self.list(depth + 1)?),
            Event::MappingStart { .. } => Content::Mapping(self.mapping(depth + 1)?),
            _ => return Err(place.error("expected a value")),
        };
        let node = Node { place, content };
        if let Some(anchor) = event.anchor_id() {
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    fn list(&mut self, depth: usize) -> Result<Vec<Node>, ConfigError> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd { .. }, _) => return Ok(items),
                (event, span) => items.push(self.node(&event, span, depth)?),
            }
        }
    }

    fn mapping(&mut self, depth: usize) -> Result<Mapping, ConfigError> {
        let (mut own, mut inherited) = (Mapping::new(), Mapping::new());
        loop {
            let Node { place, content } = match self.next()? {
                (Event::MappingEnd { .. }, _) => break,
                (event, span) => self.node(&event, span, depth)?,
            };
            let Content::Scalar(name) = content else {
                return Err(place.error("a name must be text; is this an unfilled template?"));
            };
            if name.text().starts_with(syntax::is_odd_space) {
                return Err(place.error(syntax::ODD_SPACE));
            }
            let (event, span) = self.next()?;
            let content = self.node(&event, span, depth)?.content;
            let node = Node {
                place: place.clone(),
                content,
            };
            if name.text() == "<<" {
                inherit(&mut inherited, node)?;
            } else if let Some(earlier) = own.insert(name.text().to_owned(), node) {
                let line = earlier.place.line;
                self.warnings.push(format!(
                    "{place}: this replaces line {line}, which has the same name"
                ));
            }
        }
        inherited.append(&mut own);
        Ok(inherited)
    }

    fn count(&mut self, text: &str, place: &Place, depth: usize) -> Result<(), ConfigError> {
        self.expanded_bytes += text.len() + NODE_BYTES;
        if depth > MAX_DEPTH {
            Err(place.error(format_args!("values nest more than {MAX_DEPTH} deep")))
        } else if self.expanded_bytes > MAX_EXPANDED_BYTES {
            let limit = MAX_EXPANDED_BYTES >> 20;
            Err(place.error(format_args!(
                "the file's values expand to more than {limit} MiB"
            )))
        } else {
            Ok(())
        }
    }

    fn count_copy(&mut self, node: &Node, alias: &Place, depth: usize) -> Result<(), ConfigError> {
        self.count(node.scalar().map_or("", Scalar::text), alias, depth)?;
        match &node.content {
            Content::Scalar(_) => Ok(()),
            Content::List(items) => items
                .iter()
                .try_for_each(|item| self.count_copy(item, alias, depth + 1)),
            Content::Mapping(mapping) => mapping.iter().try_for_each(|(name, value)| {
                self.count(name, alias, depth + 1)?;
                self.count_copy(value, alias, depth + 1)
            }),
        }
    }
}

fn scalar(text: &str, style: ScalarStyle, is_tagged: bool, span: Span) -> Scalar {
    let (text, style) = match style {
        // The parser spells a value that was left out as `~`.
        ScalarStyle::Plain { implicit: true, .. } => ("", Style::Plain),
        ScalarStyle::Plain { .. } if span.end.line() > span.start.line() => {
            (text, Style::Continued)
        }
        ScalarStyle::Plain { .. } if !is_tagged => (text, Style::Plain),
        _ => (text, Style::Quoted),
    };
    Scalar::new(text.to_owned(), style)
}

/// Applies a merge key. Of several mappings, the first to have a name wins.
fn inherit(inherited: &mut Mapping, from: Node) -> Result<(), ConfigError> {
    match from.content {
        Content::Mapping(mapping) => {
            for (name, node) in mapping {
                inherited.entry(name).or_insert(node);
            }
            Ok(())
        }
        Content::List(items) => items
            .into_iter()
            .try_for_each(|item| inherit(inherited, item)),
        Content::Scalar(_) => Err(from.place.error("`<<` takes a mapping, or a list of them")),
    }
}
