//! The tests, as in `x is list`, that are Salt's own or that minijinja answers otherwise.

use minijinja::Environment;
use minijinja::value::{Rest, ValueKind, ValueOrKwargs};

use super::arguments::{Argument, table};
use super::filters::regexp;
use crate::data::is_sequence;
use crate::error::{Evaluated, refuse};
use crate::{Data, Dict};

pub(super) fn add(environment: &mut Environment<'_>) {
    for (name, test) in TABLE {
        let test = |state: &mut minijinja::State<'_, '_>, values: Rest<ValueOrKwargs>| {
            Evaluated::Ok(test(state, &values.into_values())?.is_true())
        };
        environment.add_test(name.trim_start_matches("r#"), test);
    }
}

fn has_items(value: &Data) -> bool {
    let is_text = matches!(value.kind(), ValueKind::String | ValueKind::Bytes);
    is_text || is_sequence(value) || Dict::of(value).is_some()
}

table!(
    fn iterable(value) {
        Ok(has_items(&value))
    }

    fn sequence(value) {
        Ok(has_items(&value))
    }

    fn mapping(value) {
        Ok(Dict::of(&value).is_some())
    }

    fn list(value) {
        Ok(is_sequence(&value) && !value.is_tuple())
    }

    fn number(value) {
        Ok(matches!(value.kind(), ValueKind::Number | ValueKind::Bool))
    }

    fn callable(value) {
        Ok(value.as_object().is_some() && !has_items(&value))
    }

    fn r#match(txt, rgx, ignorecase, multiline) {
        let pattern = regexp(&rgx, &ignorecase, &multiline)?;
        pattern.matches_start(txt.text()?.as_bytes()).map_err(refuse)
    }
);
