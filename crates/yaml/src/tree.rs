//! The tree that a YAML document becomes.

use indexmap::IndexMap;
use serde_json::{Map, Value};

use crate::{Location, Scalar, Typing};

/// Names and their values, in the order of the text.
pub type Mapping = IndexMap<String, Node>;

#[derive(Clone)]
pub struct Node {
    /// For a mapping's value, the line of its name.
    pub location: Location,
    pub content: Content,
}

#[derive(Clone)]
pub enum Content {
    Scalar(Scalar),
    List(Vec<Node>),
    Mapping(Mapping),
}

impl Node {
    pub fn scalar(&self) -> Option<&Scalar> {
        match &self.content {
            Content::Scalar(scalar) => Some(scalar),
            Content::List(_) | Content::Mapping(_) => None,
        }
    }

    /// Whether nothing at all follows the colon.
    pub fn is_blank(&self) -> bool {
        self.scalar().is_some_and(Scalar::is_blank)
    }

    /// Whether the value is blank, null or `''`.
    pub fn is_nothing(&self) -> bool {
        self.scalar()
            .is_some_and(|scalar| scalar.is_null() || scalar.text().is_empty())
    }

    /// The tree as data. Names stay text.
    pub fn to_value(&self, typing: Typing) -> Value {
        match &self.content {
            Content::Scalar(scalar) => scalar.to_value(typing),
            Content::List(items) => items.iter().map(|item| item.to_value(typing)).collect(),
            Content::Mapping(mapping) => to_map(mapping, typing).into(),
        }
    }

    /// How many lists and mappings stand inside each other. A scalar has none.
    pub(crate) fn nesting(&self) -> usize {
        let below = match &self.content {
            Content::Scalar(_) => return 0,
            Content::List(items) => items.iter().map(Self::nesting).max(),
            Content::Mapping(mapping) => mapping.values().map(Self::nesting).max(),
        };
        1 + below.unwrap_or(0)
    }
}

/// A mapping as data, in the same order.
pub fn to_map(mapping: &Mapping, typing: Typing) -> Map<String, Value> {
    mapping
        .iter()
        .map(|(name, node)| (name.clone(), node.to_value(typing)))
        .collect()
}
