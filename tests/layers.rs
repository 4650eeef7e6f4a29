//! Imports go down the layers that CONTRIBUTING.md draws: between crates, and inside the master.

#[path = "layers/crates.rs"]
mod crates;
#[path = "layers/imports.rs"]
mod imports;
#[path = "layers/master.rs"]
mod master;

use std::collections::{BTreeMap, BTreeSet};

/// Each crate or module, and the ones that it imports.
type Graph = BTreeMap<String, BTreeSet<String>>;

/// Layers, the lowest first.
type Layers = &'static [&'static [&'static str]];

fn layer_of(layers: Layers, name: &str) -> Option<usize> {
    layers.iter().position(|layer| layer.contains(&name))
}

/// All that `start` imports, directly or not. It holds `start` only if that is on a cycle.
fn reachable<'a>(graph: &'a Graph, start: &str) -> BTreeSet<&'a str> {
    let (mut found, mut open) = (BTreeSet::new(), vec![start]);
    while let Some(name) = open.pop() {
        for import in graph.get(name).into_iter().flatten() {
            if found.insert(import.as_str()) {
                open.push(import);
            }
        }
    }
    found
}

/// Reads `"a: b c; b: c"`, for the tests of the checks themselves.
fn graph(text: &str) -> Graph {
    let node = |part: &str| {
        let (name, imports) = part.split_once(':').unwrap();
        let imports = imports.split_whitespace().map(String::from).collect();
        (name.trim().to_owned(), imports)
    };
    text.split(';').map(node).collect()
}
