//! YAML as a tree that remembers lines, and leaves scalars as they were typed.
//!
//! What `007` or `no` means depends on the option, so typing waits until an option is read.

mod parse;
mod scalar;
mod syntax;

use std::collections::{BTreeMap, BTreeSet};

use brine_protocol::{Map, Value};

use crate::error::Place;

pub(crate) use parse::read_mapping;
pub(crate) use scalar::Scalar;

pub(crate) type Mapping = BTreeMap<String, Node>;

#[derive(Clone)]
pub(crate) struct Node {
    /// For a mapping's value, the line of its name.
    pub(crate) place: Place,
    pub(crate) content: Content,
}

#[derive(Clone)]
pub(crate) enum Content {
    Scalar(Scalar),
    List(Vec<Node>),
    Mapping(Mapping),
}

impl Node {
    pub(crate) fn scalar(&self) -> Option<&Scalar> {
        match &self.content {
            Content::Scalar(scalar) => Some(scalar),
            Content::List(_) | Content::Mapping(_) => None,
        }
    }

    /// Whether nothing at all follows the colon.
    pub(crate) fn is_blank(&self) -> bool {
        self.scalar().is_some_and(Scalar::is_blank)
    }

    /// Whether it is blank, null or `''`.
    pub(crate) fn is_nothing(&self) -> bool {
        self.scalar()
            .is_some_and(|scalar| scalar.is_null() || scalar.text().is_empty())
    }

    /// The tree as data, typed as Salt types it.
    pub(crate) fn to_value(&self) -> Value {
        match &self.content {
            Content::Scalar(scalar) => scalar.to_value(),
            Content::List(items) => items.iter().map(Self::to_value).collect(),
            Content::Mapping(mapping) => to_map(mapping).into(),
        }
    }

    fn merge(&mut self, later: Self) {
        self.place = later.place;
        match (&mut self.content, later.content) {
            (Content::Mapping(mapping), Content::Mapping(more)) => merge(mapping, more),
            (Content::List(items), Content::List(mut more)) => {
                let held: BTreeSet<_> = items
                    .iter()
                    .filter_map(Self::scalar)
                    .map(Scalar::text)
                    .collect();
                more.retain(|item| item.scalar().is_none_or(|new| !held.contains(new.text())));
                items.append(&mut more);
            }
            (earlier, later) => *earlier = later,
        }
    }
}

/// Mappings merge at every depth, and lists are joined. Otherwise the later value wins, unless
/// it is blank.
pub(crate) fn merge(mapping: &mut Mapping, later: Mapping) {
    for (name, node) in later {
        match mapping.get_mut(&name) {
            Some(_) if node.is_blank() => {}
            Some(earlier) => earlier.merge(node),
            None => drop(mapping.insert(name, node)),
        }
    }
}

pub(crate) fn to_map(mapping: &Mapping) -> Map<String, Value> {
    mapping
        .iter()
        .map(|(name, node)| (name.clone(), node.to_value()))
        .collect()
}
