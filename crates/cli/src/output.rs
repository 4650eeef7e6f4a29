//! Outputters: values in, text out. No text that they give can drive a terminal.

mod highstate;
mod json;
mod nested;
mod page;
mod python;
pub(crate) mod table;
pub(crate) mod text;

use brine_protocol::{Map, Value};
use brine_yaml::Emitter;
use clap::{Args, ValueEnum};

use self::nested::Palette;
use self::page::Page;
use crate::console;

const MAX_INDENT: i64 = 16;

/// How much is gathered for one write, when many small documents are printed.
const WRITE_BYTES: usize = 32 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Format {
    Nested,
    Highstate,
    Json,
    Yaml,
    #[value(alias = "text")]
    Txt,
    Raw,
    Pprint,
    #[value(name = "newline_values_only")]
    ValuesOnly,
    Quiet,
}

/// How the operator wants results to look.
#[derive(Clone, Copy, Debug, Default, Args)]
pub(crate) struct Style {
    /// The output format
    #[arg(long = "out", visible_alias = "output", global = true)]
    format: Option<Format>,
    /// Spaces for each level of json, yaml or pprint; a negative number puts the first two on one line
    #[arg(
        long = "out-indent",
        alias = "output-indent",
        value_name = "N",
        global = true
    )]
    #[arg(allow_negative_numbers = true, value_parser = clap::value_parser!(i8).range(..=MAX_INDENT))]
    indent: Option<i8>,
    /// Print without colour
    #[arg(long, alias = "no-colour", global = true)]
    no_color: bool,
    /// Print in colour, even to a pipe or a file
    #[arg(long, alias = "force-colour", global = true)]
    force_color: bool,
    #[command(flatten)]
    states: highstate::Detail,
    #[arg(skip)]
    failed: bool,
    #[arg(skip)]
    shows_states: bool,
}

impl Style {
    /// Whether `--out` overrides a command's own layout.
    pub(crate) fn is_chosen(self) -> bool {
        self.format.is_some()
    }

    /// Whether the output is for a program to parse, so that no other line may stand in it.
    pub(crate) fn is_data(self) -> bool {
        matches!(self.format, Some(Format::Json | Format::Yaml))
    }

    /// JSON, on one line unless it is to be pretty.
    pub(crate) fn as_json(self, pretty: bool) -> Self {
        Self {
            format: Some(Format::Json),
            indent: (!pretty).then_some(-1),
            ..self
        }
    }

    /// The style for what a function returns, which for a state run is `highstate`.
    pub(crate) fn for_function(self, function: &str) -> Self {
        Self {
            shows_states: highstate::is_for(function),
            ..self
        }
    }

    /// The style for one result: a failed one is red, where there is colour.
    pub(crate) fn failed(self, failed: bool) -> Self {
        Self { failed, ..self }
    }

    pub(crate) fn has_color(self) -> bool {
        self.force_color || (!self.no_color && console::shows_color())
    }

    /// One document, as whole lines.
    pub(crate) fn render(self, value: &Value) -> String {
        self.write(Page::default(), value)
    }

    /// A document that holds only `value`, under `name`.
    pub(crate) fn render_under(self, name: &str, value: Value) -> String {
        self.render(&under(name, value))
    }

    /// Prints what [`Self::render`] gives, without ever holding all of it.
    pub(crate) fn print(self, value: &Value) -> anyhow::Result<()> {
        let mut printed = Ok(());
        let mut reader = |piece: &str| {
            if printed.is_ok() {
                printed = console::print(piece);
            }
        };
        let last = self.write(Page::read_by(&mut reader), value);
        printed.and_then(|()| console::print(&last))
    }

    /// As [`Self::print_under`] for each, in few writes.
    pub(crate) fn print_each(
        documents: impl Iterator<Item = (Self, String, Value)>,
    ) -> anyhow::Result<()> {
        let mut held = String::new();
        let mut printed = Ok(());
        let mut reader = |piece: &str| {
            held += piece;
            if held.len() >= WRITE_BYTES {
                let full = std::mem::take(&mut held);
                if printed.is_ok() {
                    printed = console::print(&full);
                }
            }
        };
        for (style, name, value) in documents {
            let last = style.write(Page::read_by(&mut reader), &under(&name, value));
            reader(&last);
        }
        printed.and_then(|()| console::print(&held))
    }

    /// Prints what [`Self::render_under`] gives, without ever holding all of it.
    pub(crate) fn print_under(self, name: &str, value: Value) -> anyhow::Result<()> {
        self.print(&under(name, value))
    }

    fn write(self, mut page: Page, value: &Value) -> String {
        let indent = |default| usize::try_from(self.indent.unwrap_or(default)).ok();
        let usual = if self.shows_states {
            Format::Highstate
        } else {
            Format::Nested
        };
        match self.format.unwrap_or(usual) {
            Format::Highstate => highstate::write(&mut page, value, self.states, self.palette()),
            Format::Nested => nested::write(&mut page, value, self.palette()),
            Format::Json => json::write(&mut page, value, indent(4)),
            Format::Yaml => write!(page, "{}", Emitter::for_people(indent(2)).display(value)),
            Format::Txt => python::txt(&mut page, value),
            Format::Raw => python::raw(&mut page, value),
            Format::Pprint => python::pprint(&mut page, value, indent(1).unwrap_or(1)),
            Format::ValuesOnly => python::values_only(&mut page, value),
            Format::Quiet => {}
        }
        page.finish()
    }

    fn palette(self) -> Palette {
        match (self.has_color(), self.failed) {
            (false, _) => Palette::default(),
            (true, false) => Palette::SUCCESS,
            (true, true) => Palette::FAILURE,
        }
    }
}

fn under(name: &str, value: Value) -> Value {
    Map::from_iter([(name.to_owned(), value)]).into()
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
    fn no_format_lets_a_control_character_through() {
        let nasty: String = ('\0'..='\u{a0}')
            .chain("\u{202e}\u{2028}".chars())
            .collect();
        let values = [
            json!(nasty),
            json!({&nasty: nasty}),
            json!({"a": [nasty, {&nasty: [nasty]}]}),
        ];
        for format in Format::value_variants() {
            let name = format.to_possible_value().unwrap();
            for value in &values {
                let document = render(&format!("x --out {}", name.get_name()), value.clone());
                assert_eq!(document.is_empty(), *format == Format::Quiet);
                let is_active = |c| c != '\n' && c != '\t' && brine_protocol::text::is_active(c);
                assert!(!document.contains(is_active), "{format:?}: {document:?}");
            }
        }
    }

    #[test]
    fn only_nested_has_colour_and_a_failure_is_red() {
        let style = Options::parse_from(["x", "--force-color"]).style;
        assert_eq!(
            style.render(&json!({"a": [1, "b"]})),
            "\x1b[0;36ma\x1b[0;0m:\n    \x1b[0;1;33m- 1\x1b[0;0m\n    \x1b[0;32m- b\x1b[0;0m\n"
        );
        assert_eq!(
            style.failed(true).render(&json!({"a": "b"})),
            "\x1b[0;31ma\x1b[0;0m:\n    \x1b[0;31mb\x1b[0;0m\n"
        );
        assert_eq!(
            render("x --force-color --out txt", json!({"a": 1})),
            "a: 1\n"
        );
    }

    #[test]
    fn a_document_ends_in_one_line_feed_or_is_empty() {
        assert_eq!(render("x", json!({"a": "b \n\n"})), "a:\n    b\n");
        assert_eq!(render("x", json!([])), "");
    }
}
