//! Turns the words of a command line into a call, with Salt's typing.

mod optional;
mod raw;

mod several;

use brine_client::arguments::read_words;
use brine_protocol::Call;
use clap::builder::NonEmptyStringValueParser;
use clap::error::ErrorKind;
use clap::{ArgMatches, Args, Command, FromArgMatches};

pub(crate) use self::optional::{OptionalWords, needed_unless};
pub(crate) use self::raw::WordsOrCommand;

/// The call on a command line. Words that make none are a usage error.
#[derive(Debug)]
pub(crate) struct Words(Call);

impl Words {
    pub(crate) fn into_call(self) -> Call {
        self.0
    }
}

impl FromArgMatches for Words {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let call = Line::from_arg_matches(matches)?.to_call();
        call.map(Self)
            .map_err(|cause| clap::Error::raw(ErrorKind::WrongNumberOfValues, cause))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|words| *self = words)
    }
}

impl Args for Words {
    fn augment_args(command: Command) -> Command {
        Line::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Line::augment_args_for_update(command)
    }
}

#[derive(Debug, Args)]
struct Line {
    /// The function to run, as MODULE.NAME, or several with commas between them
    function: String,
    /// Its arguments, each VALUE or NAME=VALUE; values are read as YAML, unless the function takes text
    #[arg(allow_negative_numbers = true)]
    arguments: Vec<String>,
    /// Keep the values of these keyword arguments as text
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    no_parse: Vec<String>,
    /// What stands between the arguments of several functions
    #[arg(long, value_name = "TEXT", default_value = ",")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    args_separator: String,
}

impl Line {
    fn to_call(&self) -> Result<Call, String> {
        let functions: Vec<_> = self.function.split(',').collect();
        if let [function] = functions[..] {
            return Ok(self.one(function, self.arguments.iter().map(String::as_str)));
        } else if functions.contains(&"") {
            return Err("a function's name is missing beside a comma".into());
        }
        let lists = several::split(&self.arguments, &self.args_separator, functions.len())?;
        let calls = functions.into_iter().zip(lists);
        let calls: Vec<_> = calls.map(|(name, words)| self.one(name, words)).collect();
        Ok(Call::several(&calls))
    }

    fn one<'a>(&self, function: &str, words: impl IntoIterator<Item = &'a str>) -> Call {
        read_words(function, words, |name| {
            self.no_parse.iter().any(|listed| listed.trim() == name)
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn parse(words: &[&str]) -> Result<Call, clap::Error> {
        let command = Words::augment_args(Command::new("x").no_binary_name(true));
        Words::from_arg_matches(&command.try_get_matches_from(words)?).map(Words::into_call)
    }

    fn call(words: &[&str]) -> (Value, Value) {
        let call = parse(&[&["test.arg", "--"], words].concat()).unwrap();
        (call.args.into(), call.kwargs.into())
    }

    #[test]
    fn no_parse_keeps_the_named_values_as_text() {
        let call = parse(&["--no-parse=a, c", "f.g", "a=1", "b=1", "c=[ 1]"]).unwrap();
        assert_eq!(
            Value::from(call.kwargs),
            json!({"a": "1", "b": 1, "c": "[ 1]"})
        );
    }

    #[test]
    fn several_functions_share_out_the_arguments() {
        let lists = |line: &str| {
            let words: Vec<_> = line.split(' ').collect();
            parse(&words).map(|call| Value::from(call.args)).ok()
        };
        assert_eq!(lists("a.a,b.b , hi"), Some(json!([[], ["hi"]])));
        assert_eq!(
            lists("a.a,b.b x,y , [1,2]"),
            Some(json!([["x,y"], [[1, 2]]]))
        );
        assert_eq!(
            lists("a.a,b.b,c.c 1,,x y"),
            Some(json!([[1], [], ["x", "y"]]))
        );
        assert_eq!(
            lists("--args-separator=: a.a,b.b , : k=1"),
            Some(json!([[","], [{"k": 1, "__kwarg__": true}]]))
        );
        assert_eq!(lists("a.a , x,y"), Some(json!([",", "x,y"])));
        for wrong in ["a.a,b.b", "a.a,b.b x", "a.a,b.b , ,", "a.a, ,"] {
            assert_eq!(lists(wrong), None, "{wrong}");
        }
    }

    #[test]
    fn a_revision_is_no_number() {
        let call = parse(&["fileserver.diff", "0714", "to=0b11"]).unwrap();
        assert_eq!(
            (&call.args[0], &call.kwargs["to"]),
            (&json!("0714"), &json!("0b11"))
        );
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
    fn a_function_that_takes_text_gets_it_as_typed() {
        for word in [
            "yes", "Off", "1.10", "0755", "0x1F", "[main]", "[2:]", "{ a; }", "  a ", "None", "~",
            "&a", "1 # one",
        ] {
            let named = format!("repl={word}");
            let replace = parse(&["file.replace", "/f", word, &named]).unwrap();
            assert_eq!(
                json!([replace.args[1], replace.kwargs["repl"]]),
                json!([word, word])
            );
            let append = parse(&["file.append", "/f", "x", word]).unwrap();
            assert_eq!(append.args[2], word);
        }
    }

    #[test]
    fn quotes_none_and_lists_keep_their_use_beside_text() {
        for (line, expected) in [
            (
                "cmd.run|'1'|None|007|env={A: , B: on}|timeout=1.5",
                json!(["1", null, "007", {"env": {"A": null, "B": "on"}, "timeout": 1.5}]),
            ),
            (
                "file.replace|backup=no|count=01",
                json!([{"backup": false, "count": 1}]),
            ),
            ("file.replace|backup=.1", json!([{"backup": ".1"}])),
            ("file.write|args=[no,1.0]", json!([{"args": ["no", "1.0"]}])),
            (
                "pkg.install|a|version=1.10",
                json!(["a", {"version": "1.10"}]),
            ),
            ("grains.setval|1.10|yes", json!(["1.10", true])),
            ("own.function|1.10|yes", json!([1.1, true])),
        ] {
            let words: Vec<_> = line.split('|').collect();
            let Call {
                mut args, kwargs, ..
            } = parse(&words).unwrap();
            args.extend((!kwargs.is_empty()).then(|| kwargs.into()));
            assert_eq!(json!(args), expected, "{line}");
        }
        let both = parse(&["cmd.run,file.read", "true, /a"]).unwrap();
        assert_eq!(json!(both.args), json!([["true"], ["/a"]]));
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
