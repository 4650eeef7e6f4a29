//! Reads one argument of a function as YAML.

use std::path::Path;

use serde_json::Value;

use crate::Typing;
use crate::build::{Builder, Syntax};

/// How deeply lists and maps may nest. It leaves room for the messages that carry the value.
const MAX_NESTING: usize = 64;

/// `None` unless `text` is one plain document: no markers, tags, aliases or repeated names.
pub fn read_argument(text: &str, typing: Typing) -> Option<Value> {
    if starts_with_loose_anchor(text) {
        return None;
    }
    let mut builder = Builder::new(Path::new(""), text, Syntax::Argument, MAX_NESTING);
    let root = builder.next_document().ok()??;
    let is_plain = builder.next_document().ok()?.is_none()
        && builder.repeats.is_empty()
        && root.nesting() <= MAX_NESTING;
    is_plain.then(|| root.to_value(typing))
}

/// YAML 1.2 reads a password such as `&x9!z` as an anchor on nothing. To Salt it is text.
fn starts_with_loose_anchor(text: &str) -> bool {
    let first = text.split(' ').find(|word| !word.is_empty());
    let name = first.and_then(|word| word.strip_prefix('&'));
    name.is_some_and(|name| {
        name.contains(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Option<Value> {
        read_argument(text, Typing::Salt)
    }

    #[test]
    fn nesting_is_bounded() {
        let nested = |depth, core: &str| "[".repeat(depth) + core + &"]".repeat(depth);
        for core in ["", "1"] {
            let deepest = nested(MAX_NESTING, core);
            assert_eq!(read(&deepest).unwrap().to_string(), deepest);
            assert_eq!(read(&nested(MAX_NESTING + 1, core)), None);
        }
        assert_eq!(read(&nested(50_000, "")), None);
    }

    #[test]
    fn what_a_value_cannot_hold_is_refused() {
        for text in [
            "[&a [1], *a]",
            "{a: 1, a: 2}",
            "{[a]: 1}",
            "[!!str 1]",
            "&x9!z",
            "--- a",
            "|",
        ] {
            assert_eq!(read(text), None, "{text}");
        }
    }

    #[test]
    fn what_is_special_in_a_file_is_text_here() {
        assert_eq!(
            read("{<<: {a: 1}, \u{a0}b: \u{fffd}}"),
            Some(serde_json::json!({"<<": {"a": 1}, "\u{a0}b": "\u{fffd}"}))
        );
    }
}
