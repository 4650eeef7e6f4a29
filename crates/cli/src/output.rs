//! Outputters: values in, text out. No text that they give can drive a terminal.

mod json;
mod nested;
pub(crate) mod table;
pub(crate) mod text;
mod yaml;

use brine_protocol::{Map, Value};
use clap::{Args, ValueEnum};

const MAX_INDENT: i64 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Format {
    Nested,
    Json,
    Yaml,
}

/// How the operator wants results to look.
#[derive(Clone, Copy, Debug, Args)]
pub(crate) struct Style {
    /// The output format
    #[arg(long = "out", visible_alias = "output", global = true)]
    format: Option<Format>,
    /// Spaces for each level of JSON or YAML; a negative number gives one line
    #[arg(
        long = "out-indent",
        alias = "output-indent",
        value_name = "N",
        global = true
    )]
    #[arg(allow_negative_numbers = true, value_parser = clap::value_parser!(i8).range(..=MAX_INDENT))]
    indent: Option<i8>,
    /// Print without colour, as is always the case
    #[arg(long = "no-color", alias = "no-colour", global = true)]
    _no_color: bool,
}

impl Style {
    /// Whether `--out` overrides a command's own layout.
    pub(crate) fn is_chosen(self) -> bool {
        self.format.is_some()
    }

    /// One document, as whole lines.
    pub(crate) fn render(self, value: &Value) -> String {
        let indent = |default| usize::try_from(self.indent.unwrap_or(default)).ok();
        let mut document = match self.format.unwrap_or(Format::Nested) {
            Format::Nested => nested::render(value),
            Format::Json => json::render(value, indent(4)),
            Format::Yaml => yaml::render(value, indent(2)),
        };
        document.truncate(document.trim_end().len());
        if !document.is_empty() {
            document.push('\n');
        }
        document
    }

    /// A document that holds only `value`, under `name`.
    pub(crate) fn render_under(self, name: &str, value: Value) -> String {
        self.render(&Map::from_iter([(name.to_owned(), value)]).into())
    }
}

fn sorted(map: &Map<String, Value>) -> Vec<(&String, &Value)> {
    let mut entries: Vec<_> = map.iter().collect();
    entries.sort_unstable_by_key(|(key, _)| *key);
    entries
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use serde_json::json;

    use super::*;

    #[derive(Parser)]
    struct Options {
        #[command(flatten)]
        style: Style,
    }

    fn render(line: &str, value: Value) -> String {
        Options::parse_from(line.split(' ')).style.render(&value)
    }

    #[test]
    fn options_choose_the_format_and_the_indent() {
        let value = || json!({"a": [1]});
        assert_eq!(
            render("x --no-color --out-indent 2", value()),
            "a:\n    - 1\n"
        );
        assert_eq!(render("x --output yaml", value()), "a:\n- 1\n");
        assert_eq!(
            render("x --out=json --out-indent -1", value()),
            "{\"a\": [1]}\n"
        );
    }

    #[test]
    fn a_document_ends_in_one_line_feed_or_is_empty() {
        assert_eq!(render("x", json!({"a": "b \n\n"})), "a:\n    b\n");
        assert_eq!(render("x", json!([])), "");
    }
}
