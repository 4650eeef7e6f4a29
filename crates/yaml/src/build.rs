//! Builds trees from the parser's events, within fixed limits.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use granit_parser::{Event, Options, Parser, ScalarStyle, Span, StrInput};

use crate::scalar::Style;
use crate::{Content, Error, Location, Mapping, Node, Repeat, Scalar, slips};

/// Bounds a file's names and values once aliases are expanded. Each counts as its text and
/// [`NODE_BYTES`] more.
const MAX_EXPANDED_BYTES: usize = 4 << 20;
const NODE_BYTES: usize = 64;

/// How much of YAML's syntax is understood.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Syntax {
    /// Has `---`, aliases, `<<`, `!!str` and blocks of text. Refuses the traces of a bad paste or of
    /// a wrong encoding.
    File,
    /// Has none of those: in a word of a command line, they are accidents.
    Argument,
}

pub(crate) struct Builder<'a> {
    path: Arc<Path>,
    text: &'a str,
    syntax: Syntax,
    max_depth: usize,
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node>,
    expanded_bytes: usize,
    pub(crate) repeats: Vec<Repeat>,
}

impl<'a> Builder<'a> {
    /// No value may stand inside more than `max_depth` lists and mappings.
    pub(crate) fn new(path: &Path, text: &'a str, syntax: Syntax, max_depth: usize) -> Self {
        let mut options = Options::default();
        options.emit_comments = false;
        Self {
            path: path.into(),
            text,
            syntax,
            max_depth,
            parser: Parser::new_from_str_with_options(text, options),
            anchors: HashMap::new(),
            expanded_bytes: 0,
            repeats: Vec::new(),
        }
    }

    /// The root of the next document, or `None` at the end of the text.
    pub(crate) fn next_document(&mut self) -> Result<Option<Node>, Error> {
        loop {
            match self.next()? {
                (Event::StreamEnd { .. }, _) => return Ok(None),
                (event, span) if self.forbids(&event) => return Err(self.forbidden(span)),
                (event, span) if event.is_node() => return self.node(&event, span, 0).map(Some),
                _ => {}
            }
        }
    }

    fn next(&mut self) -> Result<(Event<'a>, Span), Error> {
        match self.parser.next() {
            Some(next) => next.map_err(|error| slips::explain(&self.path, self.text, &error)),
            None => {
                let last_line = self.location(self.text.lines().count());
                Err(last_line.refuse("the file ends too soon"))
            }
        }
    }

    fn location(&self, line: usize) -> Location {
        let path = Arc::clone(&self.path);
        Location { path, line }
    }

    fn forbids(&self, event: &Event<'_>) -> bool {
        self.syntax == Syntax::Argument
            && match event {
                Event::DocumentStart { explicit, .. } => *explicit,
                Event::Alias { .. } => true,
                _ if event.tag().is_some() => true,
                Event::Scalar { style, .. } => !matches!(
                    style,
                    ScalarStyle::Plain { .. }
                        | ScalarStyle::SingleQuoted { .. }
                        | ScalarStyle::DoubleQuoted { .. }
                ),
                _ => false,
            }
    }

    fn forbidden(&self, span: Span) -> Error {
        let location = self.location(span.start.line());
        location.refuse("only a file may have markers, aliases, tags or blocks of text")
    }

    /// Reads the node that `event` starts.
    fn node(&mut self, event: &Event<'_>, span: Span, depth: usize) -> Result<Node, Error> {
        if self.forbids(event) {
            return Err(self.forbidden(span));
        }
        let location = self.location(span.start.line());
        if let Some(anchor) = event.alias_id() {
            let Some(node) = self.anchors.get(&anchor).cloned() else {
                return Err(location.refuse("an alias cannot be inside its own anchor"));
            };
            self.count_copy(&node, &location, depth)?;
            return Ok(node);
        }
        let tag = event.tag();
        if tag.is_some_and(|tag| !tag.is_yaml_core_schema_tag("str")) {
            return Err(location.refuse("a value that starts with `!` needs quotes"));
        }
        let text = event.scalar().map_or("", |(text, _)| text);
        self.count(text, &location, depth)?;
        if self.syntax == Syntax::File && text.contains(char::REPLACEMENT_CHARACTER) {
            return Err(location.refuse("this line is not UTF-8; save the file as UTF-8"));
        }
        let content = match event {
            Event::Scalar { style, .. } => {
                Content::Scalar(scalar(text, *style, tag.is_some(), span))
            }
            Event::SequenceStart { .. } => Content::List(self.list(depth + 1)?),
            Event::MappingStart { .. } => Content::Mapping(self.mapping(depth + 1)?),
            _ => return Err(location.refuse("expected a value")),
        };
        let node = Node { location, content };
        if let Some(anchor) = event.anchor_id().filter(|_| self.syntax == Syntax::File) {
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    fn list(&mut self, depth: usize) -> Result<Vec<Node>, Error> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd { .. }, _) => return Ok(items),
                (event, span) => items.push(self.node(&event, span, depth)?),
            }
        }
    }

    /// The names that `<<` brings in come first, and the mapping's own values replace theirs.
    fn mapping(&mut self, depth: usize) -> Result<Mapping, Error> {
        let is_file = self.syntax == Syntax::File;
        let mut own = Mapping::new();
        let mut inherited = Mapping::new();
        loop {
            let Node { location, content } = match self.next()? {
                (Event::MappingEnd { .. }, _) => break,
                (event, span) => self.node(&event, span, depth)?,
            };
            let Content::Scalar(name) = content else {
                return Err(location.refuse("a name must be text; is this an unfilled template?"));
            };
            if is_file && name.text().starts_with(slips::is_odd_space) {
                return Err(location.refuse(slips::ODD_SPACE));
            }
            let (event, span) = self.next()?;
            let node = Node {
                location: location.clone(),
                content: self.node(&event, span, depth)?.content,
            };
            if is_file && name.text() == "<<" {
                inherit(&mut inherited, node)?;
            } else if let Some(earlier) = own.insert(name.text().to_owned(), node) {
                self.repeats.push(Repeat {
                    location,
                    earlier_line: earlier.location.line,
                });
            }
        }
        inherited.append(&mut own);
        Ok(inherited)
    }

    /// Only aliases make a tree larger than its text, so only a file's size is bounded here.
    fn count(&mut self, text: &str, location: &Location, depth: usize) -> Result<(), Error> {
        self.expanded_bytes += text.len() + NODE_BYTES;
        if depth > self.max_depth {
            let limit = self.max_depth;
            return Err(location.refuse(format_args!("values nest more than {limit} deep")));
        }
        if self.syntax == Syntax::File && self.expanded_bytes > MAX_EXPANDED_BYTES {
            let limit = MAX_EXPANDED_BYTES >> 20;
            let cause = format!("the file's values expand to more than {limit} MiB");
            return Err(location.refuse(cause));
        }
        Ok(())
    }

    fn count_copy(&mut self, node: &Node, alias: &Location, depth: usize) -> Result<(), Error> {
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
fn inherit(inherited: &mut Mapping, from: Node) -> Result<(), Error> {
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
        Content::Scalar(_) => Err(from
            .location
            .refuse("`<<` takes a mapping, or a list of them")),
    }
}
