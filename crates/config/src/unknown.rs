//! What is said of an option that Brine does not have.

use crate::salt;

const MAX_NAME_BYTES: usize = 64;

pub(crate) fn describe(name: &str, known: &[&str]) -> String {
    // Anything else is a mangled line, which may hold a secret.
    let is_word = name
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.'));
    if !is_word || name.len() > MAX_NAME_BYTES {
        return "this line names no option, and is ignored".to_owned();
    }
    if salt::names().any(|salts| salts == name) {
        let remark = salt::remark(name).map_or_else(String::new, |remark| format!(": {remark}"));
        return format!("Salt's option `{name}` is ignored{remark}");
    }
    match near_miss(name, known) {
        Some(near) => format!("unknown option `{name}` is ignored; did you mean `{near}`?"),
        None => format!("unknown option `{name}` is ignored"),
    }
}

/// The option that `name` is a slip for, unless it is more likely a slip for one of Salt's.
fn near_miss<'a>(name: &str, known: &[&'a str]) -> Option<&'a str> {
    let name = name.to_ascii_lowercase().replace('-', "_");
    let most_edits = if name.len() > 5 { 2 } else { 1 };
    let distance = |other| strsim::osa_distance(&name, other);
    let (edits, near) = known.iter().map(|known| (distance(known), *known)).min()?;
    (edits <= most_edits && salt::names().all(|salts| distance(salts) >= edits)).then_some(near)
}
