//! Finds what a file asks of Brine by reading it, not by rendering it. So it covers every branch of
//! a template and runs nothing, but misses a name that is computed.

use brine_render::{Pipeline, Use, uses};

#[derive(Debug, PartialEq, Eq)]
pub enum Need {
    /// A renderer or a filter that Brine lacks.
    Renderer(String),
    Filter(String),
    /// Such as `template: mako`.
    Value(String),
    /// These may be lacking or not.
    Function(String),
    State(String),
    Argument {
        state: String,
        name: String,
    },
}

/// Each with its line. Pillar has no states, but much of it looks as if it had.
pub fn needs(
    path: &str,
    text: &str,
    default_renderer: &str,
    is_pillar: bool,
) -> Vec<(usize, Need)> {
    let is_sls = path.ends_with(".sls");
    if is_sls && let Err(renderer) = Pipeline::of(text, default_renderer) {
        return vec![(1, Need::Renderer(renderer))];
    }
    let need = |(line, used)| match used {
        Use::Function(name) => (line, Need::Function(name)),
        Use::Filter(name) => (line, Need::Filter(name)),
    };
    let mut found: Vec<_> = uses(text).into_iter().map(need).collect();
    if is_sls && !is_pillar {
        found.extend(states(text));
    }
    found
}

fn is_word(word: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
    word.starts_with(|c: char| c.is_ascii_lowercase()) && word.chars().all(is_allowed)
}

fn is_function(word: &str) -> bool {
    word.split_once('.')
        .is_some_and(|(module, name)| is_word(module) && is_word(name))
}

/// What an argument needs by its value.
fn of_value(state: &str, name: &str, value: &str) -> Option<Need> {
    let value = value.trim().trim_matches(['"', '\'']);
    let known: &[&str] = match name {
        _ if value.starts_with("__slot__:") => return Some(Need::Value("slots".into())),
        "fun" if is_function(value) => return Some(Need::Function(value.into())),
        _ if state.starts_with("module.") && is_function(name) => {
            return Some(Need::Function(name.into()));
        }
        "name" if state.starts_with("module.") && is_function(value) => {
            return Some(Need::Function(value.into()));
        }
        _ if !state.starts_with("file.") || !value.starts_with(char::is_alphabetic) => return None,
        "template" => &["jinja", "none", "null", "false"],
        "encoding" => &["utf-8", "utf8"],
        "serializer" | "formatter" => &["yaml", "json"],
        _ => return None,
    };
    (!known.contains(&&*value.to_lowercase())).then(|| Need::Value(format!("{name}: {value}")))
}

/// Goes by indentation: an ID at the margin, its modules one level in, and their arguments in the
/// outermost list below them.
fn states(text: &str) -> Vec<(usize, Need)> {
    let mut found = Vec::new();
    let (mut module_indent, mut item_indent) = (None, None);
    let (mut state, mut is_in_id, mut is_in_data) = (String::new(), false, false);
    let mut is_in_condition = false;
    for (line, number) in text.lines().zip(1..) {
        let content = line.split(" #").next().unwrap_or(line).trim();
        let indent = line.len() - line.trim_start().len();
        if content.starts_with("{%") {
            is_in_data =
                content.contains("load_yaml as") || (is_in_data && !content.contains("endload"));
        }
        if content.is_empty()
            || content.starts_with(['#', '{']) && !content.ends_with(':')
            || is_in_data
        {
            continue;
        }
        let (key, value) = content.split_once(':').unwrap_or((content, ""));
        if indent == 0 {
            is_in_id = content.ends_with(':') && !matches!(key, "include" | "exclude" | "extend");
            (module_indent, state) = (None, String::new());
            let short = match content.split_once(": {") {
                Some((_, braced)) => braced.split(':').next(),
                None => content.rsplit_once(": ").map(|(_, short)| short),
            };
            let short = short.map(str::trim);
            found.extend(
                short
                    .filter(|short| is_function(short))
                    .map(|short| (number, Need::State(short.into()))),
            );
        } else if let Some(item) = key.strip_prefix("- ").map(str::trim) {
            let is_own = !state.is_empty() && *item_indent.get_or_insert(indent) == indent;
            if is_own || (item == "fun" && is_in_condition) {
                found.extend(of_value(&state, item, value).map(|need| (number, need)));
            }
            is_in_condition = if is_own {
                matches!(item, "onlyif" | "unless")
            } else {
                is_in_condition
            };
            if !is_own || !is_word(item) {
                continue;
            } else if content.contains(':') && is_function(&state) {
                found.push((
                    number,
                    Need::Argument {
                        state: state.clone(),
                        name: item.into(),
                    },
                ));
            } else if !content.contains(':') && is_word(&state) {
                state = format!("{state}.{item}");
                found.push((number, Need::State(state.clone())));
            }
        } else if is_in_id && *module_indent.get_or_insert(indent) == indent {
            let is_state =
                (is_function(key) || is_word(key)) && (value.is_empty() || value.contains('['));
            (state, item_indent) = (if is_state { key } else { "" }.to_owned(), None);
            found.extend(is_function(&state).then(|| (number, Need::State(state.clone()))));
        }
    }
    found
}
