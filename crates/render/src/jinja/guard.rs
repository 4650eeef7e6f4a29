//! Keeps what a template prints from changing the shape of the YAML around it.
//!
//! A value that is more than a plain word is printed as a stand-in, which holds it in hex. The
//! stand-ins are read back only after the YAML has been parsed.

use std::borrow::Cow;

use minijinja::{AutoEscape, Environment};

use super::arguments::Callable;
use crate::error::Evaluated;
use crate::{Data, Dict, dict, items, list, python, yaml};

/// Private-use characters, which mean nothing to YAML. No plain word has them.
const TEXT: char = '\u{e000}';
const DATA: char = '\u{e001}';
const END: char = '\u{e002}';
/// The one key of a mapping that stands in `arg` for a `name=value` which the template's author wrote. It holds that
/// text, or the name with its value. No other key has it.
pub const KEYWORD: &str = "\u{e003}";

/// Their text is YAML for one value.
const SERIALIZERS: [&str; 8] = [
    "json",
    "pprint",
    "python",
    "tojson",
    "yaml",
    "yaml_dquote",
    "yaml_encode",
    "yaml_squote",
];

/// They lay out what a macro has written, which stays part of the template.
const LAYOUTS: [&str; 2] = ["indent", "trim"];

/// Its number is random, so that no text from outside can pose as a stand-in.
#[derive(Clone, Copy)]
pub struct Guard(pub u64);

impl Guard {
    fn stand_in(self, kind: char, text: &str) -> String {
        format!(
            "{kind}{:016x}{}{END}",
            self.0,
            hex::encode(self.reveal(text).as_bytes())
        )
    }

    fn reveal(self, text: &str) -> Cow<'_, str> {
        if !text.contains(END) {
            return text.into();
        }
        let number = format!("{:016x}", self.0);
        let part = |part: &str| {
            let (before, digits) = part.strip_suffix(END)?.rsplit_once([TEXT, DATA])?;
            Some([before, &unhex(digits.strip_prefix(&number)?)?].concat())
        };
        text.split_inclusive(END)
            .map(|one| part(one).unwrap_or_else(|| one.to_owned()))
            .collect()
    }

    /// The states or actions with every stand-in replaced by its text. Which items of their `arg` are keywords is
    /// settled first, so that printed text neither makes one nor changes the shape of its value.
    pub(crate) fn finish(self, value: &Data) -> Data {
        self.fill_within(value, 3)
    }

    /// `depth` is how many mappings lead from here to the arguments, theirs included.
    fn fill_within(self, value: &Data, depth: u8) -> Data {
        let entry = |(key, one): &(Data, Data)| {
            (
                self.fill_key(key),
                match (depth, key.as_str()) {
                    (1, Some("arg")) => list(
                        items(one)
                            .map_or(vec![one.clone()], |all| all.to_vec())
                            .iter()
                            .filter(|_| !one.is_none())
                            .map(|item| self.argument(item)),
                    ),
                    (1, _) => self.fill(one),
                    (3, Some("extend")) => self.fill_within(one, 3),
                    _ => self.fill_within(one, depth - 1),
                },
            )
        };
        match (Dict::of(value), items(value)) {
            (Some(mapping), _) => dict(mapping.entries().iter().map(entry)),
            (_, Some(items)) if depth == 1 => {
                list(items.iter().map(|item| self.fill_within(item, 1)))
            }
            _ => self.fill(value),
        }
    }

    fn argument(self, item: &Data) -> Data {
        let is_name = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') && is_plain(name)
        };
        match item
            .as_str()
            .and_then(|text| text.split_once('='))
            .filter(|(name, rest)| is_name(name) && !rest.starts_with('='))
        {
            None => self.fill(item),
            Some((_, rest)) if !rest.contains(END) => dict([(KEYWORD, item.clone())]),
            Some((name, rest)) => {
                let data = rest
                    .starts_with(['{', '[', DATA])
                    .then(|| yaml::load_guarded("", rest).ok())
                    .flatten();
                dict([(
                    KEYWORD,
                    dict([(name, self.fill(&data.unwrap_or(rest.into())))]),
                )])
            }
        }
    }

    fn fill_key(self, key: &Data) -> Data {
        Some(self.fill(key))
            .filter(|key| key.as_str() != Some(KEYWORD))
            .unwrap_or("".into())
    }

    /// The value with each of its texts as a stand-in.
    fn cover(self, value: &Data) -> Data {
        match (Dict::of(value), items(value), value.as_str()) {
            (Some(mapping), ..) => dict(
                mapping
                    .entries()
                    .iter()
                    .map(|(key, one)| (key.clone(), self.cover(one))),
            ),
            (_, Some(items), _) => list(items.iter().map(|item| self.cover(item))),
            (.., Some(text)) => self.stand_in(TEXT, text).into(),
            _ => value.clone(),
        }
    }

    fn fill(self, value: &Data) -> Data {
        match (Dict::of(value), items(value), value.as_str()) {
            (Some(mapping), ..) => dict(
                mapping
                    .entries()
                    .iter()
                    .map(|(key, one)| (self.fill_key(key), self.fill(one))),
            ),
            (_, Some(items), _) => list(items.iter().map(|item| self.fill(item))),
            (.., Some(text)) => (&*self.reveal(text)).into(),
            _ => value.clone(),
        }
    }

    /// With escaping on, minijinja marks what macros and blocks have written as safe.
    pub(super) fn set_up(
        self,
        environment: &mut Environment<'_>,
        filters: impl Iterator<Item = (&'static str, Callable)>,
    ) {
        environment.set_auto_escape_callback(|_| AutoEscape::Custom("data".into()));
        environment.set_formatter(move |out, _, value| {
            let text = match value.as_str() {
                Some(text) if value.is_safe() || is_plain(text) => text.to_owned(),
                Some(text) => self.stand_in(TEXT, text),
                None if value.as_object().is_some() || value.as_bytes().is_some() => {
                    self.stand_in(DATA, &python::printed(value))
                }
                None => python::printed(value),
            };
            Ok(out.write_str(&text)?)
        });
        for (name, filter) in filters {
            let guarded = move |state: &mut minijinja::State<'_, '_>, values: minijinja::value::Rest<minijinja::value::ValueOrKwargs>| {
                self.apply(name, |values| filter(state, values), values.into_values())
            };
            environment.add_filter(name, guarded);
        }
        // It would mark printed text as part of the template.
        environment.add_filter("safe", |value: Data| value);
    }

    /// A filter such as `quote` must see the text itself, and not its stand-in.
    fn apply(
        self,
        name: &str,
        filter: impl FnOnce(&[Data]) -> Evaluated,
        mut values: Vec<Data>,
    ) -> Evaluated {
        let written = values
            .first()
            .filter(|first| first.is_safe())
            .and_then(Data::as_str);
        match (name, written) {
            ("load_yaml", Some(text)) if let Ok(data) = yaml::load_guarded("", text) => {
                return Ok(self.fill(&data));
            }
            ("load_yaml" | "load_json", Some(_)) => return Ok(self.fill(&filter(&values)?)),
            _ => {}
        }
        let is_layout = LAYOUTS.contains(&name) && written.is_some();
        for value in values.iter_mut().filter(|_| !is_layout) {
            if let Some(text) = value.as_str() {
                *value = (&*self.reveal(text)).into();
            }
        }
        let result = filter(&values)?;
        match result.as_str() {
            Some(text) if is_layout => Ok(Data::from_safe_string(text.to_owned())),
            Some(text) if SERIALIZERS.contains(&name) => {
                Ok(Data::from_safe_string(self.stand_in(DATA, text)))
            }
            Some(text) if result.is_safe() => Ok(text.into()),
            _ => Ok(result),
        }
    }
}

fn is_plain(text: &str) -> bool {
    !text.starts_with(['-', '.'])
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_./-".contains(c))
}

fn unhex(digits: &str) -> Option<String> {
    String::from_utf8(hex::decode(digits).ok()?).ok()
}

/// The list, mapping or quoted text that a word without quotes stands for.
pub(crate) fn data_of(word: &str) -> Option<Data> {
    let (number, digits) = word
        .strip_prefix(DATA)?
        .strip_suffix(END)?
        .split_at_checked(16)?;
    Some(Guard(u64::from_str_radix(number, 16).ok()?).cover(&yaml::load("", &unhex(digits)?).ok()?))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use proptest::prelude::*;

    use super::*;
    use crate::{Host, Isolated, Jinja, Syntax};

    fn render(template: &str, word: &str) -> String {
        let guard = Guard(0x1234);
        let syntax = Syntax {
            guard: Some(guard),
            ..Syntax::default()
        };
        let (jinja, host) = (
            Jinja::new(syntax, Arc::new(|_| Ok(None))).unwrap(),
            Arc::new(Isolated) as Arc<dyn Host>,
        );
        let variables = dict([("word", Data::from(word)), ("words", list([word]))]);
        let text = jinja.render(&host, "", template, &variables).unwrap();
        python::repr(&guard.finish(&yaml::load_guarded("", &text).unwrap()))
    }

    #[test]
    fn only_what_the_author_wrote_is_a_keyword_and_its_value_keeps_its_shape() {
        let arguments = |arg: &str, word| {
            render(&format!("x: {{local.f: [arg: {arg}]}}"), word).replace(KEYWORD, "KEYWORD")
        };
        let shown = |items: &str| format!("{{'x': {{'local.f': [{{'arg': [{items}]}}]}}}}");
        assert_eq!(
            arguments("[cwd=/tmp, '{{ word }}']", "cwd=/"),
            shown("{'KEYWORD': 'cwd=/tmp'}, 'cwd=/'")
        );
        assert_eq!(
            arguments("{{ words | json }}", "runas=root"),
            shown("'runas=root'")
        );
        assert_eq!(
            arguments(r#"['pillar={"v": "{{ word }}"}']"#, r#"x", "role": "admin"#),
            shown(r#"{'KEYWORD': {'pillar': {'v': 'x", "role": "admin'}}}"#)
        );
        assert_eq!(
            arguments("['env={{ word }}']", "{a: b}"),
            shown("{'KEYWORD': {'env': '{a: b}'}}")
        );
        assert_eq!(
            arguments("[{{ {word: 'a=b'} }}]", KEYWORD),
            shown("{'': 'a=b'}")
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(17), ..ProptestConfig::default() })]

        #[test]
        fn printed_text_stays_one_value(word in "[a-c\n:#'\"{}\\[\\],&*!|> \u{e000}\u{e002}\\\\-]{1,12}") {
            let one = |value: Data| python::repr(&dict([("a", value)]));
            let text = one(word.as_str().into());
            for template in [
                "a: {{ word }}",
                "a: '{{ word }}'",
                "{a: \"{{ word }}\"}",
                "a: |-\n  {{ word }}",
                "a: {{ word | yaml_dquote }}", "a: {{ word | safe }}", "{% load_yaml as c %}b: {{ word }}{% endload %}a: {{ c.b }}",
                "{% set kept %}{{ word }}{% endset %}a: {{ kept }}",
                "{% macro pair(value) %}a: {{ value }}{% endmacro %}{{ pair(word) | trim }}",
            ] {
                prop_assert_eq!(&render(template, &word), &text, "{}", template);
            }
            prop_assert_eq!(render("a: {{ words | json }}", &word), one(list([word.as_str()])));
            prop_assert_eq!(render("a: x {{ word }}", &word), one(format!("x {word}").into()));
        }
    }
}
