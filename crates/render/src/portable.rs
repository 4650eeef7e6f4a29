//! [`Data`] as a flat list that can be sent. Unlike JSON, it keeps keys that are not text, bytes,
//! and numbers of any size.

use minijinja::value::ValueKind;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::{Data, Dict, MAX_NESTING, dict, items, list};

/// A list or a mapping is followed by its parts. Names are permanent.
#[derive(Clone, Serialize, Deserialize)]
pub enum Token {
    Null,
    Flag(bool),
    Whole(i128),
    Real(f64),
    #[serde(rename = "T")]
    Text(String),
    Bytes(ByteBuf),
    List(usize),
    /// With its number of entries, and whether YAML is written in their order.
    Mapping(usize, bool),
}

pub fn flatten(value: &Data) -> Vec<Token> {
    let mut tokens = Vec::new();
    write(value, &mut tokens);
    tokens
}

fn write(value: &Data, tokens: &mut Vec<Token>) {
    if let Some(mapping) = Dict::of(value) {
        let entries = mapping.entries();
        tokens.push(Token::Mapping(entries.len(), mapping.keeps_order()));
        let parts = entries.iter().flat_map(|(key, value)| [key, value]);
        parts.for_each(|part| write(part, tokens));
    } else if let Some(items) = items(value) {
        tokens.push(Token::List(items.len()));
        items.iter().for_each(|item| write(item, tokens));
    } else {
        let exact = match value.kind() {
            ValueKind::None | ValueKind::Undefined => Some(Token::Null),
            ValueKind::Bool => Some(Token::Flag(value.is_true())),
            ValueKind::Number if value.is_integer() => {
                value.clone().try_into().ok().map(Token::Whole)
            }
            ValueKind::Number => value.clone().try_into().ok().map(Token::Real),
            ValueKind::Bytes => (value.as_bytes()).map(|bytes| Token::Bytes(bytes.to_vec().into())),
            _ => None,
        };
        tokens.push(exact.unwrap_or_else(|| Token::Text(value.to_string())));
    }
}

/// `None` unless the tokens are exactly one value.
pub fn unflatten(tokens: Vec<Token>) -> Option<Data> {
    let mut tokens = tokens.into_iter();
    read(&mut tokens, 0).filter(|_| tokens.next().is_none())
}

fn read(tokens: &mut impl Iterator<Item = Token>, depth: usize) -> Option<Data> {
    Some(match tokens.next().filter(|_| depth <= MAX_NESTING)? {
        Token::Null => ().into(),
        Token::Flag(flag) => flag.into(),
        Token::Whole(whole) => i64::try_from(whole).map_or(whole.into(), Data::from),
        Token::Real(real) => real.into(),
        Token::Text(text) => text.into(),
        Token::Bytes(bytes) => Data::from_bytes(bytes.into_vec()),
        Token::List(count) => {
            let items = (0..count).map(|_| read(tokens, depth + 1));
            list(items.collect::<Option<Vec<_>>>()?)
        }
        Token::Mapping(count, keeps_order) => {
            let entries = (0..count).map(|_| read(tokens, depth + 1).zip(read(tokens, depth + 1)));
            let mapping = dict(entries.collect::<Option<Vec<_>>>()?);
            Dict::of(&mapping)?.set_keeps_order(keeps_order);
            mapping
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::python::repr;

    #[test]
    fn keys_and_values_keep_their_types() {
        let values = [
            ().into(),
            1.0.into(),
            (1_i128 << 100).into(),
            Data::from_bytes(vec![0xff]),
        ];
        let original = dict([
            (Data::from(80), list(values)),
            (true.into(), "80".into()),
            ("80".into(), dict([("a", 1)])),
        ]);
        let copy = unflatten(flatten(&original)).unwrap();
        assert_eq!(repr(&copy), repr(&original));
    }

    #[test]
    fn tokens_that_are_no_value_are_refused() {
        for tokens in [
            vec![],
            vec![Token::List(usize::MAX)],
            vec![Token::Null, Token::Null],
            vec![Token::List(1); 100_000],
        ] {
            assert!(unflatten(tokens).is_none());
        }
    }
}
