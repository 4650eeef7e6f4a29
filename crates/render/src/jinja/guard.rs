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

    /// The value with every stand-in replaced by its text.
    pub(crate) fn fill(self, value: &Data) -> Data {
        match (Dict::of(value), items(value), value.as_str()) {
            (Some(mapping), ..) => dict(
                mapping
                    .entries()
                    .iter()
                    .map(|(key, one)| (self.fill(key), self.fill(one))),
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
    }

    /// A filter such as `quote` must see the text itself, and not its stand-in.
    fn apply(
        self,
        name: &str,
        filter: impl FnOnce(&[Data]) -> Evaluated,
        mut values: Vec<Data>,
    ) -> Evaluated {
        let is_layout = LAYOUTS.contains(&name) && values.first().is_some_and(Data::is_safe);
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
    let digits = word.strip_prefix(DATA)?.strip_suffix(END)?.get(16..)?;
    yaml::load("", &unhex(digits)?).ok()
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
        python::repr(&guard.fill(&yaml::load_guarded("", &text).unwrap()))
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
                "a: {{ word | yaml_dquote }}",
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
