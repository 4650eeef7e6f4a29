//! Salt's layout for the results of states.

use brine_protocol::{Map, Value};
use clap::{Args, ValueEnum};

use super::nested::{self, BOLD_YELLOW, CYAN, GREEN, Palette, RED, RESET};
use super::page::Page;
use super::{python, text};

/// The column at which a state's fields have their values.
const VALUES: usize = 14;

/// Whether the function returns the results of states.
pub(super) fn is_for(function: &str) -> bool {
    const FUNCTIONS: &str =
        "apply highstate pkg request run_request single sls sls_id template template_str test top";
    let name = function.strip_prefix("state.");
    FUNCTIONS.split(' ').any(|known| Some(known) == name)
}

#[derive(Clone, Copy, Debug, Default, Args)]
pub(super) struct Detail {
    /// Which states get a block, and which one line
    #[arg(long, alias = "state_output", value_name = "MODE", global = true)]
    state_output: Option<Mode>,
    /// With False, leave out the states that succeeded without a change
    #[arg(long, alias = "state_verbose", value_name = "BOOL", global = true)]
    #[arg(value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    state_verbose: Option<bool>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Mode {
    Full,
    Terse,
    Mixed,
    Changes,
}

/// One state's result.
struct State<'a> {
    module: &'a str,
    id: &'a str,
    name: &'a str,
    function: &'a str,
    /// `None` for a change that a test run did not make.
    result: Option<bool>,
    changes: Option<&'a Value>,
    fields: &'a Value,
}

impl<'a> State<'a> {
    fn read((tag, fields): (&'a String, &'a Value)) -> Option<Self> {
        let (module, rest) = tag.split_once("_|-")?;
        let (id, rest) = rest.split_once("_|-")?;
        let (name, function) = rest.rsplit_once("_|-")?;
        let result = fields.get("result")?;
        let is_empty = |changes: &Value| {
            changes.is_null() || changes == "" || changes.as_object().is_some_and(Map::is_empty)
        };
        (result.is_boolean() || result.is_null()).then(|| Self {
            module,
            id,
            name,
            function,
            result: result.as_bool(),
            changes: fields.get("changes").filter(|changes| !is_empty(changes)),
            fields,
        })
    }

    fn is_clean(&self) -> bool {
        self.result == Some(true) && self.changes.is_none()
    }

    fn field(&self, name: &str) -> Option<String> {
        self.fields.get(name).map(python::plain)
    }

    fn milliseconds(&self) -> f64 {
        let duration = self.field("duration").unwrap_or_default();
        duration.trim_end_matches(" ms").parse().unwrap_or(0.0)
    }

    fn outcome(&self) -> (&'static str, &'static str) {
        match (self.result, self.changes) {
            (Some(false), _) => ("Failed", RED),
            (None, _) => ("Differs", BOLD_YELLOW),
            (Some(true), Some(_)) => ("Changed", CYAN),
            (Some(true), None) => ("Clean", GREEN),
        }
    }
}

pub(super) fn write(page: &mut Page, document: &Value, detail: Detail, palette: Palette) {
    match document.as_object() {
        Some(minions) => write_minions(
            Writer {
                page,
                palette,
                margin: 0,
            },
            minions,
            detail,
        ),
        None => nested::write(page, document, palette),
    }
}

fn write_minions(mut writer: Writer<'_, '_>, minions: &Map<String, Value>, detail: Detail) {
    let palette = writer.palette;
    for (minion, value) in minions {
        let states = value.as_object().filter(|states| !states.is_empty());
        let states = states.and_then(|states| states.iter().map(State::read).collect());
        match (states, value) {
            (Some(states), _) => writer.states(minion, states, detail),
            (None, Value::Array(errors)) => writer.errors(minion, errors),
            // A result that is not shaped like states is still printed in full.
            (None, _) => {
                writer.line(
                    if palette.is_failure() { RED } else { CYAN },
                    &format!("{minion}:"),
                );
                nested::write_at(writer.page, value, writer.margin + 4, palette);
            }
        }
    }
}

struct Writer<'a, 'b> {
    page: &'a mut Page<'b>,
    palette: Palette,
    /// The states of an orchestration's step stand further in.
    margin: usize,
}

impl Writer<'_, '_> {
    fn line(&mut self, color: &str, content: &str) {
        let has_color = self.palette.has_color();
        self.page.push(if has_color { color } else { "" });
        self.page.push(&" ".repeat(self.margin));
        text::write_harmless(self.page, content);
        self.page.push(if has_color { RESET } else { "" });
        self.page.push("\n");
    }

    /// Every line is indented, so that none can pose as another minion's.
    fn block(&mut self, color: &str, label: &str, column: usize, content: &str) {
        let mut lines = text::lines(content);
        let first = lines.next().unwrap_or_default();
        self.line(color, &format!("{label:>column$}{first}"));
        lines.for_each(|rest| self.line(color, &format!("{:column$}{rest}", "")));
    }

    fn errors(&mut self, minion: &str, errors: &[Value]) {
        self.line(RED, &format!("{minion}:"));
        self.line(RED, "    Data failed to compile:");
        for error in errors {
            self.line(RED, "----------");
            self.block(RED, "", 4, &python::plain(error));
        }
    }

    fn states(&mut self, minion: &str, mut states: Vec<State<'_>>, detail: Detail) {
        states.sort_by_key(|state| state.fields["__run_num__"].as_i64());
        let worst = [(Some(false), RED), (None, BOLD_YELLOW)]
            .into_iter()
            .find(|(result, _)| states.iter().any(|state| state.result == *result));
        self.line(
            worst.map_or(GREEN, |(_, color)| color),
            &format!("{minion}:"),
        );
        for state in &states {
            match detail.state_output.unwrap_or(Mode::Full) {
                _ if state.is_clean() && detail.state_verbose == Some(false) => {}
                Mode::Terse => self.terse(state),
                Mode::Mixed if state.result != Some(false) => self.terse(state),
                Mode::Changes if state.is_clean() => self.terse(state),
                _ => self.full(state, detail),
            }
        }
        self.summary(minion, &states);
    }

    fn terse(&mut self, state: &State<'_>) {
        let (word, color) = state.outcome();
        let mut line = format!(
            "  Name: {} - Function: {}.{} - Result: {word}",
            state.name, state.module, state.function
        );
        if let Some((start, duration)) = state.field("start_time").zip(state.field("duration")) {
            line += &format!(" - Started: {start} - Duration: {duration} ms");
        }
        self.line(color, &line);
        self.warnings(state);
    }

    fn full(&mut self, state: &State<'_>, detail: Detail) {
        let (_, color) = state.outcome();
        let start = state.field("start_time");
        let duration = state.field("duration").filter(|_| start.is_some());
        let comment = state.field("comment").unwrap_or_default();
        let fields = [
            ("ID: ", Some(state.id.to_owned())),
            (
                "Function: ",
                Some(format!("{}.{}", state.module, state.function)),
            ),
            (
                "Name: ",
                (state.name != state.id).then(|| state.name.to_owned()),
            ),
            ("Result: ", state.field("result")),
            ("Comment: ", Some(comment.trim().to_owned())),
            ("Data: ", state.field("data")),
            ("Started: ", start),
            ("Duration: ", duration.map(|duration| duration + " ms")),
            ("Changes: ", Some("  ".to_owned())),
        ];
        self.line(color, "----------");
        for (label, content) in fields {
            if let Some(content) = content {
                self.block(color, label, VALUES, &content);
            }
        }
        let (margin, palette) = (self.margin + VALUES, self.palette.without_failure());
        match state.changes {
            Some(changes)
                if state.module == "salt"
                    && changes["out"] == "highstate"
                    && let Some(minions) = changes["ret"].as_object() =>
            {
                write_minions(
                    Writer {
                        page: self.page,
                        palette,
                        margin,
                    },
                    minions,
                    detail,
                );
            }
            Some(changes) => nested::write_at(self.page, changes, margin, palette),
            None => {}
        }
        self.warnings(state);
    }

    fn warnings(&mut self, state: &State<'_>) {
        let warnings = match &state.fields["warnings"] {
            Value::Null => return,
            Value::Array(warnings) => warnings.iter().map(python::plain).collect(),
            other => vec![python::plain(other)],
        };
        self.block(RED, "Warnings: ", VALUES, &warnings.join("\n"));
    }

    fn summary(&mut self, minion: &str, states: &[State<'_>]) {
        let count = |holds: &dyn Fn(&State) -> bool| states.iter().filter(|s| holds(s)).count();
        let [good, failed, untried] =
            [Some(true), Some(false), None].map(|result| count(&|state| state.result == result));
        let changed = count(&|state| state.changes.is_some());
        let warned = count(&|state| !state.fields["warnings"].is_null());
        let digits = good.max(failed).max(untried).max(warned).to_string().len();
        let rule = "-".repeat("Succeeded: ".len() + digits);

        let remarks: Vec<_> = [("unchanged", untried), ("changed", changed)]
            .into_iter()
            .filter(|(_, count)| *count > 0)
            .map(|(word, count)| format!("{word}={count}"))
            .collect();
        let remarks = match remarks.join(", ") {
            none if none.is_empty() => none,
            some => format!(" ({some})"),
        };
        self.page.push("\n");
        self.line(CYAN, &format!("Summary for {minion}"));
        self.line(CYAN, &rule);
        self.line(
            GREEN,
            &format!("Succeeded: {:>digits$}{remarks}", good + untried),
        );
        let color = if failed > 0 { RED } else { CYAN };
        self.line(color, &format!("Failed:    {failed:>digits$}"));
        if warned > 0 {
            self.line(RED, &format!("Warnings:  {warned:>digits$}"));
        }
        self.line(CYAN, &rule);
        self.line(
            CYAN,
            &format!("Total states run: {:>1$}", states.len(), digits + 4),
        );
        let (time, unit) = match run_time(states) {
            milliseconds if milliseconds > 999.0 => (milliseconds / 1000.0, "s"),
            milliseconds => (milliseconds, "ms"),
        };
        self.line(
            CYAN,
            &format!("Total run time: {time:>0$.3} {unit}", digits + 6),
        );
        if let Some(revision) = states
            .first()
            .and_then(|state| state.fields["__revision__"].as_str())
        {
            self.line(CYAN, &format!("Revision: {revision}"));
        }
    }
}

/// Of the states that ran in parallel, only the longest counts.
fn run_time(states: &[State<'_>]) -> f64 {
    let times = |parallel| {
        let is_meant = move |state: &&State| state.fields.get("__parallel__").is_some() == parallel;
        states.iter().filter(is_meant).map(State::milliseconds)
    };
    times(false).fold(0.0, |sum, time| sum + time) + times(true).fold(0.0, f64::max)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn render(value: &Value) -> String {
        Page::collect(|page| write(page, value, Detail::default(), Palette::default()))
    }

    #[test]
    fn a_minion_can_neither_drive_the_terminal_nor_pose_as_another() {
        let nasty = "\x1b[2J\nweb2:\rweb2:";
        let state = json!({"result": true, "comment": nasty, "start_time": nasty, "duration": nasty, "changes": nasty, "warnings": [nasty]});
        let tag = [nasty, "id", nasty, nasty].join("_|-");
        let shown = render(&json!({"a": {tag: state}, "b": [nasty], "c": nasty}));
        assert!(shown.contains("Succeeded: 1 (changed=1)"), "{shown}");
        assert!(
            !shown.contains(['\x1b', '\r']) && !shown.contains("\nweb2"),
            "{shown}"
        );
    }

    #[test]
    fn what_is_no_state_is_shown_as_nested() {
        let value = json!({"a": {"x_|-y_|-z_|-w": {"result": "odd"}}, "b": {}, "c": "text"});
        let nested = Page::collect(|page| nested::write(page, &value, Palette::default()));
        assert_eq!(render(&value), nested);
    }
}
