//! The hierarchy, for people and for scripts.

use brine_protocol::Value;
use brine_protocol::operator::{BranchState, Headcount, LinkState, Tree};
use serde_json::json;

use crate::output::table;
use crate::output::text::harmless;

fn children<'a>(tree: &'a Tree, of: &'a str) -> impl Iterator<Item = &'a BranchState> {
    tree.branches
        .iter()
        .filter(move |branch| branch.path.parent() == of)
}

fn path(branch: &BranchState) -> &str {
    branch.path.as_str().trim_end_matches('/')
}

fn link_name(link: &LinkState) -> &'static str {
    match link {
        LinkState::Up => "up",
        LinkState::Down => "down",
        LinkState::Unknown => "unknown",
        LinkState::Refused(_) => "refused",
    }
}

fn refusals(tree: &Tree) -> impl Iterator<Item = &str> {
    tree.branches
        .iter()
        .filter_map(|branch| match &branch.link {
            LinkState::Refused(cause) => Some(cause.as_str()),
            _ => None,
        })
}

/// Scripts rely on this shape, so it is spelt out and does not follow the protocol's types.
pub(super) fn document(tree: &Tree) -> Value {
    json!({
        "name": tree.name,
        "minions_up": tree.minions.up,
        "minions_total": tree.minions.total,
        "branches": branches(tree, ""),
        "warnings": refusals(tree).collect::<Value>(),
    })
}

fn branches(tree: &Tree, of: &str) -> Value {
    let describe = |branch: &BranchState| {
        let syndics = branch.syndics.iter().map(
            |syndic| json!({ "address": syndic.address, "upper_master": syndic.upper_master }),
        );
        json!({
            "name": branch.path.name(),
            "path": path(branch),
            "link": link_name(&branch.link),
            "syndics": syndics.collect::<Value>(),
            "minions_up": branch.minions.up,
            "minions_total": branch.minions.total,
            "branches": branches(tree, path(branch)),
        })
    };
    children(tree, of).map(describe).collect()
}

pub(super) fn layout(tree: &Tree) -> String {
    let mut rows = vec![[
        tree.name.clone(),
        "-".into(),
        headcount(tree.minions),
        "-".into(),
    ]];
    add_rows(tree, "", "", &mut rows);
    let mut out = table::render(["BRANCH", "LINK", "MINIONS UP", "SYNDICS"], rows);
    out.extend(refusals(tree).map(|cause| format!("Warning: {}\n", harmless(cause))));
    out
}

fn add_rows(tree: &Tree, of: &str, margin: &str, rows: &mut Vec<[String; 4]>) {
    let mut children = children(tree, of).peekable();
    while let Some(branch) = children.next() {
        let (twig, below) = if children.peek().is_some() {
            ("├─ ", "│  ")
        } else {
            ("└─ ", "   ")
        };
        let syndics: Vec<_> = branch
            .syndics
            .iter()
            .map(|syndic| format!("{} -> {}", syndic.address, syndic.upper_master))
            .collect();
        let syndics = if syndics.is_empty() {
            "-".to_owned()
        } else {
            syndics.join(", ")
        };
        rows.push([
            format!("{margin}{twig}{}", branch.path.name()),
            link_name(&branch.link).into(),
            headcount(branch.minions),
            syndics,
        ]);
        add_rows(tree, path(branch), &format!("{margin}{below}"), rows);
    }
}

fn headcount(Headcount { up, total }: Headcount) -> String {
    format!("{}/{total}", up.map_or("?".into(), |up| up.to_string()))
}
