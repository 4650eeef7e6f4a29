//! What differs between two revisions. Of pillar, only the names of the files are told.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use brine_content::{Store, Tree};
use brine_protocol::revision::{File, PillarTree, RevisionId};
use brine_protocol::{Map, Value};
use serde_json::json;
use similar::TextDiff;
use tokio::task::block_in_place;

use crate::revisions::Holdings;

/// A larger file is only said to have changed, and so are all once the diffs take this much together.
const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_BYTES: usize = 16 << 20;

/// After this, a diff is right but perhaps not the shortest.
const SEARCH_LIMIT: Duration = Duration::from_millis(100);

pub(super) async fn between(
    holdings: &Arc<Holdings>,
    from: RevisionId,
    to: RevisionId,
) -> anyhow::Result<Value> {
    let mut sides = Vec::new();
    for revision in [from, to] {
        holdings.require_whole(revision).await?;
        let opened = holdings.open(revision).await?;
        sides.push((holdings.pillar(&opened).await?, opened));
    }
    let ((old_pillar, old), (new_pillar, new)) = (&sides[0], &sides[1]);
    let mut room = MAX_BYTES;
    let files = block_in_place(|| {
        differences(files(&old.tree), files(&new.tree), |old, new| {
            let text = lines(&holdings.store, old, new).filter(|text| text.len() <= room);
            room -= text.as_ref().map_or(0, String::len);
            text
        })
    });
    let commands = |tree: &PillarTree| {
        Vec::from_iter(
            tree.parts
                .iter()
                .filter(|part| part.environments().is_empty())
                .cloned(),
        )
    };
    Ok(json!({
        "from": from.short(),
        "to": to.short(),
        "files": files,
        "pillar": differences(pillar(old_pillar), pillar(new_pillar), |_, _| None),
        "options_changed": old.tree.manifest.options != new.tree.manifest.options
            || old_pillar.options != new_pillar.options
            || commands(old_pillar) != commands(new_pillar),
    }))
}

fn files(tree: &Tree) -> BTreeMap<String, File> {
    let named = tree.environments.iter().flat_map(|one| {
        one.content
            .iter()
            .filter_map(|entry| Some((format!("{}:{}", one.name, entry.path), entry.file?)))
    });
    named.collect()
}

/// Several parts may have a file of one name.
fn pillar(tree: &PillarTree) -> BTreeMap<String, Vec<&[u8]>> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for one in tree.parts.iter().flat_map(|part| part.environments()) {
        for (path, bytes) in &one.content {
            all.entry(format!("{}:{path}", one.name))
                .or_default()
                .push(&bytes[..]);
        }
    }
    all
}

fn differences<T: PartialEq>(
    old: BTreeMap<String, T>,
    new: BTreeMap<String, T>,
    mut show: impl FnMut(&T, &T) -> Option<String>,
) -> Map<String, Value> {
    let names = BTreeSet::from_iter(old.keys().chain(new.keys()));
    let change = |name: &String| {
        let said = match (old.get(name), new.get(name)) {
            (Some(old), Some(new)) if old == new => return None,
            (Some(old), Some(new)) => show(old, new).unwrap_or("changed".into()),
            (None, _) => "added".into(),
            (_, None) => "removed".into(),
        };
        Some((name.clone(), said.into()))
    };
    names.into_iter().filter_map(change).collect()
}

fn lines(store: &Store, old: &File, new: &File) -> Option<String> {
    if old.digest == new.digest {
        return Some(format!("mode {:04o} to {:04o}", old.mode, new.mode));
    }
    let text = |file: &File| {
        let bytes = (file.size <= MAX_FILE_BYTES).then(|| store.read(file.digest))?;
        String::from_utf8(bytes.ok()??).ok()
    };
    let (old, new) = (text(old)?, text(new)?);
    let diff = TextDiff::configure()
        .timeout(SEARCH_LIMIT)
        .diff_lines(&old, &new);
    Some(diff.unified_diff().to_string())
}
