//! Spells a value as one line of ASCII that Salt's command line reads back unchanged.

use std::fmt::Write;

use brine_protocol::Value;

pub(super) fn write(line: &mut String, value: &Value) {
    match value {
        Value::String(text) => quote(line, text),
        Value::Number(number) if number.is_f64() => float(line, number.as_f64().unwrap_or(0.0)),
        Value::Null | Value::Bool(_) | Value::Number(_) => *line += &value.to_string(),
        Value::Array(items) => {
            line.push('[');
            for item in items {
                write(line, item);
                line.push(',');
            }
            line.push(']');
        }
        Value::Object(map) => {
            line.push('{');
            for (name, item) in map {
                // Without the question mark, YAML limits the length of a name.
                *line += "? ";
                quote(line, name);
                *line += " : ";
                write(line, item);
                line.push(',');
            }
            line.push('}');
        }
    }
}

fn quote(line: &mut String, text: &str) {
    line.push('"');
    for c in text.chars() {
        // Salt leaves the quotes on a word that holds a `#`.
        if matches!(c, ' '..='~') && !matches!(c, '"' | '\\' | '#') {
            line.push(c);
        } else {
            let _ = write!(line, "\\U{:08x}", u32::from(c));
        }
    }
    line.push('"');
}

/// YAML 1.1 wants a point, and a sign in the exponent. Seventeen digits fix any double.
fn float(line: &mut String, number: f64) {
    let spelt = format!("{number:.16e}");
    *line += &if spelt.contains("e-") {
        spelt
    } else {
        spelt.replace('e', "e+")
    };
}
