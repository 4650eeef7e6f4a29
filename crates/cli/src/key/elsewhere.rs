//! Finds the minions that an operator meant to revoke, and whose keys are in a branch.

use std::collections::BTreeMap;

use brine_client::Connection;
use brine_client::job::Sender;
use brine_protocol::keys::{KeyAction, KeyRef};
use brine_protocol::{FleetPath, Target, TargetKind};

use super::globs::Globs;

/// The most globs that are looked for.
const MAX_GLOBS: usize = 20;

/// A sentence for each branch below `asked` with minions that a glob means, unless the branch itself is
/// among the `keys`. A plain id that has a key here means no other. An operator who may not target
/// minions gets no sentence.
pub(super) async fn missed(
    master: &Connection,
    action: KeyAction,
    globs: &Globs,
    keys: &[KeyRef],
    asked: Option<&FleetPath>,
) -> Vec<String> {
    let flag = match action {
        KeyAction::Accept => return Vec::new(),
        KeyAction::Delete => "-d",
        KeyAction::Reject => "--include-accepted -r",
    };
    let may_mean_more =
        |glob: &String| glob != "*" && !keys.iter().any(|key| key.id.name() == glob);
    let stays = |below: &FleetPath| {
        let goes_with = |key: &KeyRef| below.within(&key.id).is_some();
        !below.is_local() && !keys.iter().filter(|key| key.id.is_branch()).any(goes_with)
    };
    let mut by_branch = BTreeMap::<String, Vec<FleetPath>>::new();
    for glob in globs
        .to_vec()
        .into_iter()
        .filter(may_mean_more)
        .take(MAX_GLOBS)
    {
        let target = Target::new(TargetKind::Glob, glob);
        let matched = Sender::new(master, None, true)
            .resolve(&target)
            .await
            .unwrap_or_default();
        for minion in matched.targets.into_iter().map(|target| target.path) {
            let below = asked.map_or(Some(minion.clone()), |asked| minion.within(asked));
            if below.is_some_and(|below| stays(&below)) {
                by_branch
                    .entry(minion.parent().to_owned())
                    .or_default()
                    .push(minion);
            }
        }
    }
    let describe = |(branch, minions): (String, Vec<FleetPath>)| {
        let (first, more) = (&minions[0], minions.len() - 1);
        let more = if more > 0 {
            format!(" (and {more} more)")
        } else {
            String::new()
        };
        let id = shlex::try_quote(first.name()).unwrap_or_default();
        let word = shlex::try_quote(&branch).unwrap_or_default();
        format!(
            "ERROR: {first}{more} still runs jobs: its key is in the branch {branch}. Use `brine-key --branch {word} {flag} {id}`."
        )
    };
    by_branch.into_iter().map(describe).collect()
}
