//! The arguments of a call: how words are typed, as in Salt, and how they bind to names.

use brine_modules::{Reading, Signature};
use brine_protocol::{Call, Value};
use brine_yaml::Typing;

use crate::Error;

/// A health check on one line. The words are split as a shell would, and then read as those of the job are.
pub fn read_check(text: &str) -> Result<Call, &'static str> {
    let words = shlex::split(text).ok_or("a quote is not closed")?;
    let (function, arguments) = words
        .split_first()
        .ok_or("name a function, such as 'service.status nginx'")?;
    Ok(read_list(
        function,
        &Vec::from_iter(arguments.iter().map(|word| Value::from(word.as_str()))),
        false,
    ))
}

/// Reads Salt's list of arguments, in which a string can be `name=value`. Salt types the other
/// strings for a runner, and leaves them as text for a minion.
pub fn read_list(function: &str, list: &[Value], types_all: bool) -> Call {
    let mut call = Call::from_list(function, list);
    // A runner may have the name of a minion's function.
    let signature = Signature::of(if types_all { "" } else { function });
    for argument in std::mem::take(&mut call.args) {
        match argument.as_str().map(|word| (word, keyword(word))) {
            Some((_, Some((name, value)))) => {
                let value = read_word(value, signature.named(name));
                call.kwargs.insert(name.to_owned(), value);
            }
            Some((word, None)) if types_all => call.args.push(typed(word)),
            _ => call.args.push(argument),
        }
    }
    call
}

/// The words of a command line. The keywords for which `is_text` holds stay as they were typed.
pub fn read_words<'a>(
    function: &str,
    words: impl IntoIterator<Item = &'a str>,
    is_text: impl Fn(&str) -> bool,
) -> Call {
    let mut call = Call::from_list(function, &[]);
    let signature = Signature::of(function);
    // The name of a revision can look like a number, as 0714 does.
    let takes_revision = function == "pillar.show_pillar"
        || (function.starts_with("fileserver.") && function != "fileserver.update");
    for word in words {
        if let Some((name, value)) = keyword(word) {
            let is_text =
                is_text(name) || (takes_revision && matches!(name, "revision" | "from" | "to"));
            let value = if is_text {
                value.into()
            } else {
                read_word(value, signature.named(name))
            };
            call.kwargs.insert(name.to_owned(), value);
        } else {
            let reading = match takes_revision {
                true => Reading::Text,
                false => signature.positional(call.args.len()),
            };
            call.args.push(read_word(word, reading));
        }
    }
    call
}

/// Salt's list of arguments, as they are typed in a shell.
pub fn to_line(list: &[Value]) -> String {
    let quote =
        |word: String| shlex::try_quote(&word).map_or_else(|_| format!("{word:?}"), String::from);
    let words = list.iter().flat_map(|argument| {
        match argument
            .as_object()
            .filter(|map| map.contains_key("__kwarg__"))
        {
            Some(map) => Vec::from_iter(
                map.iter()
                    .filter(|(name, _)| *name != "__kwarg__")
                    .map(|(name, value)| format!("{}={}", quote(name.clone()), quote(text(value)))),
            ),
            None => vec![quote(text(argument))],
        }
    });
    Vec::from_iter(words).join(" ")
}

/// Splits `name=value`, but not `echo a=b`, `a==b` or a script of several lines.
pub fn keyword(word: &str) -> Option<(&str, &str)> {
    let (name, value) = word.split_once('=')?;
    let is_name = name.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && name
            .chars()
            .all(|c| c.is_alphanumeric() || matches!(c, '_' | '.' | '-'));
    let value = value.strip_suffix('\n').unwrap_or(value);
    (is_name && !value.starts_with('=') && !value.contains('\n')).then_some((name, value))
}

/// The value of `word` for a parameter. Text loses only a pair of quotes around all of it.
pub fn read_word(word: &str, reading: Reading) -> Value {
    let is_null = matches!(word, "None" | "null" | "Null" | "NULL" | "~");
    match (reading, typed(word)) {
        (Reading::Yaml, value) => value,
        (_, text @ Value::String(_)) if word.starts_with(['"', '\'']) => text,
        (Reading::Text, _) => word.into(),
        _ if is_null => Value::Null,
        (Reading::TextOrSwitch, switch @ Value::Bool(_)) => switch,
        (Reading::Texts, Value::Array(_) | Value::Object(_)) => {
            brine_yaml::read_argument(word, Typing::Text).unwrap_or_else(|| word.into())
        }
        _ => word.into(),
    }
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
    brine_yaml::read_argument(word, Typing::Salt)
        .filter(is_meant)
        .unwrap_or_else(|| word.into())
}

/// An argument as it was typed, if it was not read as a list or a map.
pub fn text(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

/// A call has an argument that its function does not take, or has one twice.
#[derive(Debug)]
pub struct BindError {
    pub function: String,
    /// The arguments that the function takes.
    pub names: Vec<&'static str>,
}

impl From<BindError> for Error {
    fn from(BindError { function, names }: BindError) -> Self {
        Self::Invalid(match names.join(", ") {
            none if none.is_empty() => format!("{function} takes no arguments"),
            names => format!("{function} takes these arguments, once each: {names}"),
        })
    }
}

/// A call's arguments in the order of `names`, whether they were given by position or by name.
/// A null counts as not given.
pub fn bind<'a, const N: usize>(
    call: &'a Call,
    names: [&'static str; N],
) -> Result<[Option<&'a Value>; N], BindError> {
    let is_free = |name: &String| names[call.args.len()..].contains(&name.as_str());
    if call.args.len() > N || !call.kwargs.keys().all(is_free) {
        return Err(BindError {
            function: call.function.clone(),
            names: names.into(),
        });
    }
    Ok(std::array::from_fn(|index| {
        let given = call
            .args
            .get(index)
            .or_else(|| call.kwargs.get(names[index]));
        given.filter(|value| !value.is_null())
    }))
}

/// Reads a boolean, also from the text that a form gives.
pub fn flag(name: &str, value: Option<&Value>) -> Result<bool, String> {
    let text = value.map(|value| value.to_string().to_ascii_lowercase());
    match text.as_deref().map(|text| text.trim_matches('"')) {
        Some("true" | "1") => Ok(true),
        None | Some("false" | "0" | "null") => Ok(false),
        Some(_) => Err(format!("{name} is true or false")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_keyword_in_a_list_is_read_as_its_parameter_asks() {
        let call = read_list(
            "file.replace",
            &[json!("repl=yes"), json!("dry_run=yes")],
            false,
        );
        assert_eq!(json!(call.kwargs), json!({"repl": "yes", "dry_run": true}));
    }

    #[test]
    fn arguments_bind_by_position_or_name_and_none_is_ignored() {
        let bound = |line: &str| {
            let words: Vec<_> = line.split(' ').map(Value::from).collect();
            let call = read_list("f", &words, true);
            bind(&call, ["a", "b"]).ok().map(|values| json!(values))
        };
        assert_eq!(bound("1 b=x"), Some(json!([1, "x"])));
        assert_eq!(bound("b=2"), Some(json!([null, 2])));
        assert_eq!(["1 2 3", "1 a=2", "c=1"].map(bound), [None, None, None]);
        let null = Call::from_list("f", &[Value::Null]);
        assert_eq!(bind(&null, ["a"]).unwrap(), [None]);
    }
}
