//! The direction of dependencies between crates. Those of tests and build scripts are free.

use std::process::Command;

use serde_json::{Value, json};

use crate::{Graph, Layers, graph, layer_of, reachable};

#[rustfmt::skip]
const ROWS: Layers = &[
    &["protocol", "yaml", "pattern", "checker", "base2histogram"],
    &["edits", "render", "states", "ledger", "jobs", "access", "ca", "delivery", "schedule"],
    &["config", "os", "wire", "http", "raft", "history", "bus", "backup", "content"],
    &["upstream", "modules", "client", "ssh", "remote", "jobflow", "daemon", "rehearsal"],
    DAEMONS,
    &["cli", "lab", "sim", "golden"],
    &[ROOT],
];

const DAEMONS: &[&str] = &["master", "minion", "syndic", "api"];

/// The package that holds the programs.
const ROOT: &str = "brine";

/// The rows below this one make decisions, and do no I/O.
const FIRST_WITH_IO: usize = 2;
const IO_LIBRARIES: [&str; 3] = ["tokio", "rocksdb", "nix"];

/// `own` are the workspace's crates. `graph` also has the libraries.
fn violations(graph: &Graph, own: &[String]) -> Vec<String> {
    let mut found = Vec::new();
    for name in own {
        let Some(row) = layer_of(ROWS, name) else {
            found.push(format!("{name} has no row in tests/layers/crates.rs"));
            continue;
        };
        for import in graph[name].iter().filter(|import| own.contains(import)) {
            let is_daemon = |name: &str| DAEMONS.contains(&name);
            let fault = match import.as_str() {
                "cli" | "lab" | "sim" if name != ROOT => "which only the programs may",
                "checker" if !["lab", "rehearsal"].contains(&name.as_str()) => {
                    "which only drills may"
                }
                _ if name == "checker" => "but must share no code with what it judges",
                _ if is_daemon(name) && is_daemon(import) => "which is another daemon",
                _ if layer_of(ROWS, import) > Some(row) => "which is in a higher row",
                _ => continue,
            };
            found.push(format!("{name} imports {import}, {fault}"));
        }
        if row < FIRST_WITH_IO {
            let all = reachable(graph, name);
            for library in IO_LIBRARIES.iter().filter(|one| all.contains(*one)) {
                found.push(format!("{name} depends on {library}, but must do no I/O"));
            }
        }
    }
    found
}

/// The workspace's crates lose the prefix `brine-`. Other libraries than [`IO_LIBRARIES`] get their
/// version added, so that the library `http` is not taken for `brine-http`.
fn workspace() -> (Graph, Vec<String>) {
    let output = Command::new(env!("CARGO"))
        .args(["metadata", "--format-version=1", "--locked"])
        .arg("--filter-platform=host-tuple")
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let list = |value: &'_ Value| value.as_array().unwrap().clone();
    let (packages, members) = (
        list(&metadata["packages"]),
        list(&metadata["workspace_members"]),
    );
    let name_of = |id: &Value| {
        let package = packages.iter().find(|one| one["id"] == *id).unwrap();
        let name = package["name"].as_str().unwrap();
        match members.contains(id) || IO_LIBRARIES.contains(&name) {
            true => name.trim_start_matches("brine-").to_owned(),
            false => format!("{name} {}", package["version"]),
        }
    };
    let mut graph = Graph::new();
    for node in list(&metadata["resolve"]["nodes"]) {
        let is_normal = |dependency: &Value| {
            let kinds = list(&dependency["dep_kinds"]);
            kinds.iter().any(|one| one["kind"].is_null())
        };
        let normal = list(&node["deps"]).into_iter().filter(is_normal);
        let imports = graph.entry(name_of(&node["id"])).or_default();
        imports.extend(normal.map(|dependency| name_of(&dependency["pkg"])));
    }
    for package in packages.iter().filter(|one| takes_only_tokios_locks(one)) {
        graph
            .get_mut(&name_of(&package["id"]))
            .unwrap()
            .remove("tokio");
    }
    (graph, members.iter().map(name_of).collect())
}

/// tokio's locks and channels need no runtime, and do no I/O.
fn takes_only_tokios_locks(package: &Value) -> bool {
    let mut dependencies = package["dependencies"].as_array().unwrap().iter();
    let tokio = dependencies.find(|one| one["name"] == "tokio" && one["kind"].is_null());
    package["source"].is_null() && tokio.is_some_and(|tokio| tokio["features"] == json!(["sync"]))
}

#[test]
fn crates_depend_only_downward() {
    let (graph, own) = workspace();
    assert!(graph["master"].contains("raft") && graph["raft"].contains("rocksdb"));
    let found = violations(&graph, &own);
    assert!(found.is_empty(), "\n{}", found.join("\n"));
}

#[test]
fn each_rule_for_crates_fails_a_graph_that_breaks_it() {
    let judge = |text| {
        let graph = graph(text);
        let own = graph.keys().filter(|name| !name.starts_with("lib"));
        violations(&graph, &Vec::from_iter(own.cloned()))
    };
    let good = "brine: cli lab; cli: jobs; lab: checker minion; minion: tokio; checker:; jobs:";
    assert_eq!(judge(good), [""; 0]);
    for (bad, words) in [
        ("novel:", "novel has no row"),
        ("wire: upstream; upstream:", "in a higher row"),
        ("api: cli; cli:", "only the programs"),
        ("lab: cli; cli:", "only the programs"),
        ("syndic: minion; minion:", "another daemon"),
        ("master: checker; checker:", "only drills"),
        ("checker: protocol; protocol:", "share no code"),
        ("ledger: rocksdb", "ledger depends on rocksdb"),
        ("yaml: nix", "yaml depends on nix"),
        ("jobs: library; library: tokio", "jobs depends on tokio"),
    ] {
        let found = judge(bad);
        assert!(
            matches!(&found[..], [one] if one.contains(words)),
            "{bad}: {found:?}"
        );
    }
}
