//! Paths, queries and forms.

use crate::Head;

/// The parts of the path, each decoded by itself, so that `%2F` does not split one.
pub fn segments(head: &Head) -> Vec<String> {
    let decode = |part| {
        percent_encoding::percent_decode_str(part)
            .decode_utf8_lossy()
            .into_owned()
    };
    let parts = head.uri.path().split('/').filter(|part| !part.is_empty());
    parts.map(decode).collect()
}

pub fn pairs(form: &[u8]) -> impl Iterator<Item = (String, String)> {
    form_urlencoded::parse(form).into_owned()
}

pub fn query(head: &Head, name: &str) -> Option<String> {
    let mut all = pairs(head.uri.query()?.as_bytes());
    all.find_map(|(key, value)| (key == name).then_some(value))
}
