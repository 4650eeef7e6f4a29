//! Reads a request's body as a list of mappings.

use brine_client::ErrorKind;
use brine_http::StatusCode;
use brine_protocol::event::depth;
use brine_protocol::{Map, Value, text};

use crate::error::ApiError;

pub(crate) type Fields = Map<String, Value>;

const MAX_LOWSTATES: usize = 256;

/// Well below what a message between Brine's programs may have.
const MAX_DEPTH: usize = 64;

/// Gives at least one mapping. No error quotes the body, which may hold a password.
pub(crate) fn decode(content_type: &str, bytes: &[u8]) -> Result<Vec<Fields>, ApiError> {
    let kind = content_type.split(';').next().unwrap_or_default();
    match kind.trim().to_ascii_lowercase().as_str() {
        "application/x-www-form-urlencoded" => Ok(vec![form(bytes)]),
        "application/json" | "text/plain" => json(bytes),
        "application/x-yaml" | "application/yaml" | "text/yaml" => yaml(bytes),
        _ => Err(ApiError::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            ErrorKind::Invalid,
            "the Content-Type is application/json, application/x-yaml or application/x-www-form-urlencoded",
        )),
    }
}

/// A name that is repeated gives a list.
fn form(bytes: &[u8]) -> Fields {
    let mut fields = Fields::new();
    for (name, value) in brine_http::pairs(bytes) {
        match fields.get_mut(&name) {
            None => drop(fields.insert(name, value.into())),
            Some(Value::Array(values)) => values.push(value.into()),
            Some(first) => *first = vec![first.take(), value.into()].into(),
        }
    }
    fields
}

fn json(bytes: &[u8]) -> Result<Vec<Fields>, ApiError> {
    let text = text::decode(bytes).exact();
    let text =
        text.ok_or_else(|| ApiError::bad_request("the body is not JSON: it is not UTF-8 text"))?;
    let value: Value = serde_json::from_slice(&quote_long_integers(text.as_bytes()))
        .map_err(|error| ApiError::bad_request(format_args!("the body is not JSON: {error}")))?;
    mappings(value)
}

fn yaml(bytes: &[u8]) -> Result<Vec<Fields>, ApiError> {
    let text = text::decode(bytes).exact();
    let text =
        text.ok_or_else(|| ApiError::bad_request("the body is not YAML: it is not UTF-8 text"))?;
    let fault = |error: brine_yaml::Error| {
        ApiError::bad_request(format_args!(
            "the body is not YAML: line {}: {}",
            error.location.line, error.cause
        ))
    };
    mappings(brine_yaml::read_document(&text).map_err(fault)?)
}

fn mappings(value: Value) -> Result<Vec<Fields>, ApiError> {
    if depth(&value) > MAX_DEPTH {
        return Err(ApiError::bad_request(format_args!(
            "the body nests over {MAX_DEPTH} levels deep"
        )));
    }
    let list = match value {
        Value::Array(list) => list,
        one => vec![one],
    };
    let fields = |item| match item {
        Value::Object(fields) => Some(fields),
        _ => None,
    };
    (list.into_iter().map(fields).collect::<Option<Vec<_>>>())
        .filter(|list| (1..=MAX_LOWSTATES).contains(&list.len()))
        .ok_or_else(|| {
            ApiError::bad_request(format_args!(
                "the body is one object, or a list of 1 to {MAX_LOWSTATES}"
            ))
        })
}

/// Python's clients send a jid as a number. It has over 64 bits, and would be rounded to a float.
fn quote_long_integers(json: &[u8]) -> Vec<u8> {
    let is_numeric = |byte: &u8| matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E');
    let mut quoted = Vec::new();
    let mut is_in_string = false;
    let mut is_escaped = false;
    for word in json.chunk_by(|a, b| is_numeric(a) && is_numeric(b)) {
        let is_integer = !is_in_string && word.iter().all(u8::is_ascii_digit);
        if is_integer && str::from_utf8(word).is_ok_and(|digits| digits.parse::<u64>().is_err()) {
            quoted.extend([b"\"", word, b"\""].concat());
        } else {
            quoted.extend(word);
        }
        is_in_string ^= word == b"\"" && !is_escaped;
        is_escaped = word == b"\\" && !is_escaped;
    }
    quoted
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_jid_keeps_every_digit_and_nothing_else_changes() {
        let jid = "20261225145033801685";
        let body = format!(r#"{{"a": "\"{jid}\\", "jid": {jid}, "b": [1.{jid}e1, -5, 7, true]}}"#);
        let read = Value::from(json(body.as_bytes()).unwrap().remove(0));
        assert_eq!(
            (&read["a"], &read["jid"]),
            (&json!(format!("\"{jid}\\")), &json!(jid))
        );
        assert!(read["b"][0].is_f64() && read["b"][1] == -5 && read["b"][2] == 7);
    }

    #[test]
    fn a_form_repeats_names_and_bad_bodies_are_refused() {
        assert_eq!(
            json!(form(b"arg=a+b&arg=%26&arg=c&fun=f")),
            json!({"arg": ["a b", "&", "c"], "fun": "f"})
        );
        let deep = |levels| format!(r#"{{"a": {}{}}}"#, "[".repeat(levels), "]".repeat(levels));
        for body in ["", "[]", "[1]", "{", &deep(100), &deep(100_000)] {
            assert_eq!(json(body.as_bytes()).unwrap_err().status, 400);
        }
        assert_eq!(decode("text/xml", b"{}").unwrap_err().status, 415);
    }

    #[test]
    fn yaml_reads_as_the_same_json_does_and_its_errors_quote_nothing() {
        let body = "\u{feff}---\r\n- fun: f\r\n  arg: &a [1, yes]\r\n  jid: 20261225145033801685\r\n- {arg: *a}\r\n";
        let expected = json!([{"fun": "f", "arg": [1, true], "jid": "20261225145033801685"}, {"arg": [1, true]}]);
        assert_eq!(
            json!(decode("text/yaml", body.as_bytes()).unwrap()),
            expected
        );
        let doubling =
            String::from_iter((1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)));
        for body in [
            "",
            "sesame",
            "password: [sesame",
            "password: *sesame",
            "a: 1\n---\nb: 2",
            &format!("a0: &a0 x\n{doubling}"),
        ] {
            let error = yaml(body.as_bytes()).unwrap_err();
            assert!(
                error.status == 400 && !error.document(Vec::new()).to_string().contains("sesame"),
                "{body}"
            );
        }
    }
}
