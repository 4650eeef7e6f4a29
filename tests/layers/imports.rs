//! Finds the top-level items of its own crate that a source file names.

use std::collections::BTreeSet;

/// `depth` is how many modules lie between the file's items and the crate's root: 1 for
/// `src/jobs.rs`, and 2 for `src/jobs/publish.rs`.
pub(crate) fn top_level_names(source: &str, depth: usize) -> BTreeSet<String> {
    let tokens = tokens(source);
    let mut names = BTreeSet::new();
    // For each open brace, whether it begins an inline module.
    let mut braces = Vec::new();
    for (at, token) in tokens.iter().enumerate() {
        let rest = &tokens[at..];
        let path = match *token {
            "{" => {
                braces.push(at >= 2 && tokens[at - 2] == "mod");
                continue;
            }
            "}" => {
                braces.pop();
                continue;
            }
            "crate" => rest.strip_prefix(&["crate", ":", ":"]),
            "super" => {
                let depth = depth + braces.iter().filter(|is_module| **is_module).count();
                rest.strip_prefix(&["super", ":", ":"].repeat(depth)[..])
            }
            _ => None,
        };
        names.extend(path.into_iter().flat_map(first_segments).map(String::from));
    }
    names
}

/// `a` of `a::b`, and `a` and `c` of `{a::{b, d}, c}`.
fn first_segments<'a>(path: &[&'a str]) -> Vec<&'a str> {
    if path[0] != "{" {
        return vec![path[0]];
    }
    let (mut segments, mut nesting) = (Vec::new(), 0);
    for &[token, next] in path.array_windows() {
        nesting += i32::from(token == "{") - i32::from(token == "}");
        match (nesting, token) {
            (0, _) => break,
            (1, "{" | ",") if next != "}" => segments.push(next),
            _ => {}
        }
    }
    segments
}

/// Words and single marks, without the comments.
fn tokens(source: &str) -> Vec<&str> {
    let is_in_word = |c: char| c.is_alphanumeric() || c == '_';
    let (mut tokens, mut rest) = (Vec::new(), source.trim_start());
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '/' if rest.starts_with("//") => rest.find('\n').unwrap_or(rest.len()),
            '"' => string_length(rest),
            '\'' if rest.as_bytes().get(2) == Some(&b'\'') => 3,
            '\'' if rest.starts_with("'\\\"'") => 4,
            _ if is_in_word(first) => rest.find(|c| !is_in_word(c)).unwrap_or(rest.len()),
            _ => first.len_utf8(),
        };
        if !rest.starts_with("//") {
            tokens.push(&rest[..length]);
        }
        rest = rest[length..].trim_start();
    }
    tokens
}

fn string_length(text: &str) -> usize {
    let mut bytes = text.bytes().enumerate().skip(1);
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'"' => return at + 1,
            b'\\' => drop(bytes.next()),
            _ => {}
        }
    }
    text.len()
}

#[test]
fn every_form_of_path_to_the_root_is_found() {
    let source = r#"
        use crate::a::A;
        use crate::{b::{self, no}, c,};
        use super::sibling;
        use super::super::d::D;
        // crate::comment
        pub(crate) fn f() { g("//\" crate::text", '"', crate::e::E) }
        mod tests { use super::super::sibling; use super::super::super::f; }
        use super::super::g;
    "#;
    let found = Vec::from_iter(top_level_names(source, 2));
    assert_eq!(found, ["a", "b", "c", "d", "e", "f", "g"]);
}
