//! The direction of imports between the top-level modules of `crates/master`.

use std::fs;
use std::path::Path;

use crate::imports::top_level_names;
use crate::{Graph, Layers, graph, layer_of, reachable};

/// As in the module doc of `crates/master/src/lib.rs`.
const ORDER: Layers = &[
    &["cluster"],
    &["access", "events"],
    &["minions", "branches", "ca", "revisions"],
    &["audit", "automation"],
    &["serve"],
    &["maintenance", "restore"],
    &["startup"],
];

fn violations(graph: &Graph) -> Vec<String> {
    let mut found = Vec::new();
    for (name, imports) in graph {
        let Some(layer) = layer_of(ORDER, name) else {
            found.push(format!("{name} has no layer in tests/layers/master.rs"));
            continue;
        };
        for import in imports {
            match layer_of(ORDER, import) {
                Some(other) if other <= layer => {}
                Some(_) => found.push(format!("{name} imports {import}, which is above it")),
                None if graph.contains_key(import) => {}
                None => found.push(format!(
                    "{name} imports {import} from lib.rs, which is above it"
                )),
            }
        }
        if reachable(graph, name).contains(name.as_str()) {
            found.push(format!("{name} is on an import cycle"));
        }
    }
    found
}

/// Adds the files under `folder`, which holds the modules at `depth`, to `owner` or to their own name.
fn read(folder: &Path, depth: usize, owner: Option<&str>, graph: &mut Graph) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let stem = path.file_stem().unwrap().to_str().unwrap();
        let module = owner.unwrap_or(stem);
        if path.is_dir() {
            read(&path, depth + 1, Some(module), graph);
        } else if module != "lib" && path.extension().is_some_and(|ending| ending == "rs") {
            let depth = depth - usize::from(stem == "mod");
            let names = top_level_names(&fs::read_to_string(&path).unwrap(), depth);
            let imports = graph.entry(module.to_owned()).or_default();
            imports.extend(names.into_iter().filter(|name| name != module));
        }
    }
}

#[test]
fn the_masters_modules_import_only_downward_and_form_no_cycle() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("crates/master/src");
    let mut graph = Graph::new();
    read(&source, 1, None, &mut graph);
    assert!(graph["startup"].contains("cluster"), "{graph:?}");
    let found = violations(&graph);
    assert!(found.is_empty(), "\n{}", found.join("\n"));
}

#[test]
fn each_rule_for_modules_fails_a_graph_that_breaks_it() {
    let judge = |text| violations(&graph(text));
    assert_eq!(judge("serve: ca cluster; ca: minions; minions:"), [""; 0]);
    for (bad, expected) in [
        (
            "novel:",
            &["novel has no layer in tests/layers/master.rs"][..],
        ),
        (
            "cluster: serve",
            &["cluster imports serve, which is above it"],
        ),
        (
            "serve: Master",
            &["serve imports Master from lib.rs, which is above it"],
        ),
        (
            "ca: minions; minions: ca",
            &["ca is on an import cycle", "minions is on an import cycle"],
        ),
    ] {
        assert_eq!(judge(bad), expected);
    }
}
