//! Config files as YAML trees, and how the trees of several files merge.
//!
//! Names are kept sorted. Grains and grants then have one order however the files are laid out,
//! and masters that compare their grants agree.

mod ipv6;

use std::collections::BTreeSet;
use std::path::Path;

use brine_protocol::{Map, Value};
pub(crate) use brine_yaml::{Content, Mapping, Node};
use brine_yaml::{Document, Repeat, Scalar, Typing};

use crate::{ConfigError, files};

/// Reads a file of `name: value` lines. One that is missing or holds only comments has none.
pub(crate) fn read(path: &Path) -> Result<Document, ConfigError> {
    read_text(path, &files::text(path)?)
}

/// As [`read`], for a text that stands for the file.
pub(crate) fn read_text(path: &Path, text: &str) -> Result<Document, ConfigError> {
    let mut document = brine_yaml::read_file(path, &ipv6::quote(text))?;
    sort_names(&mut document.mapping);
    Ok(document)
}

/// As [`read`], with a warning for each name that stands twice.
pub(crate) fn read_mapping(
    path: &Path,
    warnings: &mut Vec<String>,
) -> Result<Mapping, ConfigError> {
    let Document { mapping, repeats } = read(path)?;
    warnings.extend(repeats.iter().map(
        |Repeat {
             location,
             earlier_line,
         }| {
            format!("{location}: this replaces line {earlier_line}, which has the same name")
        },
    ));
    Ok(mapping)
}

fn sort_names(mapping: &mut Mapping) {
    mapping.sort_unstable_keys();
    mapping.values_mut().for_each(sort_below);
}

fn sort_below(node: &mut Node) {
    match &mut node.content {
        Content::Scalar(_) => {}
        Content::List(items) => items.iter_mut().for_each(sort_below),
        Content::Mapping(mapping) => sort_names(mapping),
    }
}

/// Mappings merge at every depth, and lists are joined. Otherwise the later value wins, unless
/// it is blank.
pub(crate) fn merge(mapping: &mut Mapping, later: Mapping) {
    for (name, node) in later {
        match mapping.get_mut(&name) {
            Some(_) if node.is_blank() => {}
            Some(earlier) => merge_node(earlier, node),
            None => _ = mapping.insert(name, node),
        }
    }
    mapping.sort_keys();
}

fn merge_node(earlier: &mut Node, later: Node) {
    earlier.location = later.location;
    match (&mut earlier.content, later.content) {
        (Content::Mapping(mapping), Content::Mapping(more)) => merge(mapping, more),
        (Content::List(items), Content::List(mut more)) => {
            let held: BTreeSet<_> = items
                .iter()
                .filter_map(Node::scalar)
                .map(Scalar::text)
                .collect();
            more.retain(|item| item.scalar().is_none_or(|new| !held.contains(new.text())));
            items.append(&mut more);
        }
        (earlier, later) => *earlier = later,
    }
}

pub(crate) fn to_value(node: &Node) -> Value {
    node.to_value(Typing::Config)
}

pub(crate) fn to_map(mapping: &Mapping) -> Map<String, Value> {
    brine_yaml::to_map(mapping, Typing::Config)
}
