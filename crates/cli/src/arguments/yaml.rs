//! Reads one argument as YAML.

use brine_protocol::{Map, Value};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

use super::scalar;

/// How deeply lists and maps may nest. It leaves room for the messages that carry the value.
const MAX_DEPTH: usize = 64;

/// `None` unless `text` is one plain document: no markers, tags, aliases or repeated keys.
pub(super) fn parse(text: &str) -> Option<Value> {
    if starts_with_loose_anchor(text) {
        return None;
    }
    let events: Vec<_> = Parser::new_from_str(text).collect::<Result<_, _>>().ok()?;
    let events = events.into_iter().map(|(event, _span)| event);
    let mut events = events.filter(is_content);
    let value = node(events.next()?, &mut events, 0)?;
    events.next().is_none().then_some(value)
}

/// YAML 1.2 reads a password such as `&x9!z` as an anchor on nothing. To Salt it is text.
fn starts_with_loose_anchor(text: &str) -> bool {
    let first = text.split(' ').find(|word| !word.is_empty());
    let name = first.and_then(|word| word.strip_prefix('&'));
    name.is_some_and(|name| {
        name.contains(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c))
    })
}

/// An explicit `---` counts, so that it is refused and not dropped.
fn is_content(event: &Event) -> bool {
    matches!(
        event,
        Event::Scalar { .. }
            | Event::SequenceStart { .. }
            | Event::SequenceEnd { .. }
            | Event::MappingStart { .. }
            | Event::MappingEnd { .. }
            | Event::Alias { .. }
            | Event::DocumentStart { explicit: true, .. }
    )
}

fn node<'a>(
    first: Event<'a>,
    rest: &mut impl Iterator<Item = Event<'a>>,
    depth: usize,
) -> Option<Value> {
    match first {
        Event::Scalar {
            value,
            style,
            tag: None,
            ..
        } => match style {
            ScalarStyle::Plain { .. } => Some(scalar::resolve(&value)),
            ScalarStyle::SingleQuoted { .. } | ScalarStyle::DoubleQuoted { .. } => {
                Some(value.into())
            }
            _ => None,
        },
        Event::SequenceStart { tag: None, .. } if depth < MAX_DEPTH => {
            let mut items = Vec::new();
            loop {
                match rest.next()? {
                    Event::SequenceEnd { .. } => return Some(items.into()),
                    item => items.push(node(item, rest, depth + 1)?),
                }
            }
        }
        Event::MappingStart { tag: None, .. } if depth < MAX_DEPTH => {
            let mut map = Map::new();
            loop {
                let key = match rest.next()? {
                    Event::MappingEnd { .. } => return Some(map.into()),
                    Event::Scalar {
                        value, tag: None, ..
                    } => value.into_owned(),
                    _ => return None,
                };
                if map
                    .insert(key, node(rest.next()?, rest, depth + 1)?)
                    .is_some()
                {
                    return None;
                }
            }
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nesting_is_bounded() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert_eq!(
            parse(&nested(MAX_DEPTH)).unwrap().to_string(),
            nested(MAX_DEPTH)
        );
        assert_eq!(parse(&nested(MAX_DEPTH + 1)), None);
        assert_eq!(parse(&nested(50_000)), None);
    }

    #[test]
    fn what_a_value_cannot_hold_is_refused() {
        for text in [
            "[&a [1], *a]",
            "{a: 1, a: 2}",
            "{[a]: 1}",
            "[!!str 1]",
            "&x9!z",
        ] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
