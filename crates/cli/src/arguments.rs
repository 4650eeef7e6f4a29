//! Turns the words of a command line into a call, with Salt's typing.

mod scalar;
mod yaml;

use brine_protocol::{Call, Value};
use clap::Args;

/// A function and its arguments, as typed.
#[derive(Debug, Args)]
pub(crate) struct Words {
    /// The function to run, as MODULE.NAME
    function: String,
    /// Its arguments, each VALUE or NAME=VALUE; values are read as YAML
    #[arg(allow_negative_numbers = true)]
    arguments: Vec<String>,
}

impl Words {
    pub(crate) fn into_call(self) -> Call {
        let mut call = Call {
            function: self.function,
            ..Call::default()
        };
        for word in &self.arguments {
            if let Some((name, value)) = keyword(word) {
                call.kwargs.insert(name.to_owned(), typed(value));
            } else {
                call.args.push(typed(word));
            }
        }
        call
    }
}

/// Splits `name=value`, but not `echo a=b`, `a==b` or a script of several lines.
fn keyword(word: &str) -> Option<(&str, &str)> {
    let (name, value) = word.split_once('=')?;
    let is_name = name.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && name
            .chars()
            .all(|c| c.is_alphanumeric() || matches!(c, '_' | '.' | '-'));
    let value = value.strip_suffix('\n').unwrap_or(value);
    (is_name && !value.starts_with('=') && !value.contains('\n')).then_some((name, value))
}

/// What `word` means as YAML, unless that is likely to be an accident, as in a shell command.
fn typed(word: &str) -> Value {
    if word == "None" {
        return Value::Null;
    }
    let is_grouped_digits =
        word.contains('_') && word.trim().chars().all(|c| c.is_ascii_digit() || c == '_');
    if word.trim().is_empty() || word.contains(char::is_control) || is_grouped_digits {
        return word.into();
    }
    let is_meant = |value: &Value| match value {
        Value::Array(_) => word.starts_with('['),
        Value::Object(_) => word.starts_with('{'),
        // YAML would drop the rest as a comment.
        Value::String(_) | Value::Null => !word.contains('#'),
        Value::Bool(_) | Value::Number(_) => true,
    };
    yaml::parse(word)
        .filter(is_meant)
        .unwrap_or_else(|| word.into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn call(words: &[&str]) -> (Value, Value) {
        let arguments = words.iter().map(|word| (*word).to_owned()).collect();
        let call = Words {
            function: "test.arg".into(),
            arguments,
        }
        .into_call();
        (call.args.into(), call.kwargs.into())
    }

    #[test]
    fn words_are_typed() {
        assert_eq!(
            call(&[
                "None",
                "~",
                " a ",
                " 1 ",
                "'123'",
                r#""a\tb""#,
                "1 # one",
                "&a"
            ])
            .0,
            json!([null, null, "a", 1, "123", "a\tb", 1, null])
        );
        assert_eq!(
            call(&[
                "[1, two, [3.0, yes]]",
                "{a: {b: '1'}, 2: , \"c\":[]}",
                "[1] # x"
            ])
            .0,
            json!([[1, "two", [3.0, true]], {"a": {"b": "1"}, "2": null, "c": []}, [1]])
        );
    }

    #[test]
    fn shell_commands_and_broken_yaml_stay_as_typed() {
        let shell = [
            "a: b", "a: b #c", "echo a=b", "x #y", "#c", "! false", "- a", "a\nb", "k=1\n2",
        ];
        let quoting = [
            "\"my prog\" x",
            "[ -f x ] && y",
            "it's",
            "a==b",
            "1a=b",
            "=",
            "",
            " ",
        ];
        let yaml = [
            "[1, 2", "{a", "*", "@x", "%x", "|", ">", "!x", "---", "...", "--- a", "1_000",
        ];
        for word in shell.into_iter().chain(quoting).chain(yaml) {
            assert_eq!(call(&[word]), (json!([word]), json!({})));
        }
    }

    #[test]
    fn keywords_stand_anywhere_and_the_last_one_counts() {
        assert_eq!(
            call(&[
                "x",
                "a=1",
                "a=2",
                "b.c-d=[1]",
                "e=",
                "f=None",
                "g=v #w",
                "h=i=j",
                "z"
            ]),
            (
                json!(["x", "z"]),
                json!({"a": 2, "b.c-d": [1], "e": "", "f": null, "g": "v #w", "h": "i=j"})
            )
        );
    }
}
