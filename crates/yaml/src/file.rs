//! Reads the text of a file of `name: value` lines.

use std::path::Path;

use serde_json::Value;

use crate::build::{Builder, Syntax};
use crate::{Content, Error, Location, Mapping, Node, slips};

const MAX_DEPTH: usize = 32;

pub struct Document {
    pub mapping: Mapping,
    /// The names that stand twice in one mapping, at any depth. The later value is in the tree.
    pub repeats: Vec<Repeat>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Repeat {
    pub location: Location,
    pub earlier_line: usize,
}

/// A text that is empty or holds only comments has no names. `path` is only for the locations.
pub fn read_file(path: &Path, text: &str) -> Result<Document, Error> {
    // The parser would take a NUL for the end of the file.
    if let Some(index) = text.lines().position(|line| line.contains('\0')) {
        let location = Location::new(path, index + 1);
        return Err(location.refuse("this is not text; save the file as UTF-8"));
    }
    let mut builder = Builder::new(path, text, Syntax::File, MAX_DEPTH);
    let mut found = None;
    while let Some(Node { location, content }) = builder.next_document()? {
        match content {
            Content::Scalar(scalar) if scalar.is_null() => {}
            Content::Mapping(mapping) if found.is_none() => found = Some(mapping),
            Content::Mapping(_) => {
                return Err(location.refuse("a second YAML document; remove the `---` above it"));
            }
            Content::Scalar(_) | Content::List(_) => {
                let slip = slips::slip_near(path, text, location.line);
                return Err(slip.unwrap_or_else(|| location.refuse("expected `name: value`")));
            }
        }
    }
    Ok(Document {
        mapping: found.unwrap_or_default(),
        repeats: builder.repeats,
    })
}

/// One document of any shape, as a program sends it. A text without one is null.
pub fn read_document(text: &str) -> Result<Value, Error> {
    let path = Path::new("");
    if let Some(index) = text.lines().position(|line| line.contains('\0')) {
        return Err(Location::new(path, index + 1).refuse("this is not text"));
    }
    let mut builder = Builder::new(path, text, Syntax::File, MAX_DEPTH);
    let first = builder.next_document()?;
    match builder.next_document()? {
        Some(second) => Err(second.location.refuse("a second YAML document")),
        None => Ok(first
            .map(|node| node.to_value(crate::Typing::Salt))
            .unwrap_or_default()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Typing, to_map};

    fn read(text: &str) -> Result<Document, Error> {
        read_file(Path::new("top.sls"), text)
    }

    #[test]
    fn names_keep_their_order_and_their_lines() {
        let text = "z: &z {y: 1, b: 2}\n\na:\n  x: 3\n  <<: *z\n  b: 4\n";
        let mapping = read(text).unwrap().mapping;
        assert_eq!(
            serde_json::Value::from(to_map(&mapping, Typing::Salt)).to_string(),
            r#"{"z":{"y":1,"b":2},"a":{"y":1,"b":4,"x":3}}"#
        );
        assert_eq!(mapping["a"].location.to_string(), "top.sls, line 3");
    }

    #[test]
    fn repeats_and_errors_carry_their_lines_as_values() {
        let repeat = Repeat {
            location: Location::new(Path::new("top.sls"), 3),
            earlier_line: 1,
        };
        assert_eq!(read("a: 1\nb: 2\na: 3").unwrap().repeats, [repeat]);
        assert_eq!(read("a: 1\nb: !x 2").err().unwrap().location.line, 2);
    }

    #[test]
    fn brackets_around_an_address_are_a_list() {
        let mapping = read("a: [fe80::1]").unwrap().mapping;
        assert_eq!(
            mapping["a"].to_value(Typing::Salt),
            serde_json::json!(["fe80::1"])
        );
    }
}
