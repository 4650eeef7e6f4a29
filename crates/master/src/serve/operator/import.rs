//! Keys that come from an operator, and not from their minions.

use anyhow::{anyhow, ensure};
use brine_protocol::FailureKind;
use brine_protocol::keys::ImportedKey;
use brine_protocol::operator::{ImportEffect, MAX_KEYS_PER_IMPORT, Response};

use super::Operator;
use crate::cluster::{Cluster, ClusterView};

/// Lets no bytes into the ledger that are not a usable key.
pub(super) async fn checked(keys: Vec<ImportedKey>) -> anyhow::Result<Vec<ImportedKey>> {
    ensure!(
        keys.len() <= MAX_KEYS_PER_IMPORT,
        FailureKind::Limit.because(format!(
            "one import takes at most {MAX_KEYS_PER_IMPORT} keys"
        ))
    );
    let check = move || {
        for ImportedKey { id, key, .. } in &keys {
            key.check()
                .map_err(|cause| anyhow!("cannot import the key of {id}: {cause}"))?;
        }
        Ok(keys)
    };
    tokio::task::spawn_blocking(check).await?
}

pub(super) async fn preview(
    cluster: &Cluster,
    operator: &Operator,
    keys: Vec<ImportedKey>,
) -> anyhow::Result<()> {
    let keys = checked(keys).await?;
    cluster.require_current(false).await?;
    let outcomes = cluster.read().import(&keys);
    let effects = outcomes.into_iter().map(|outcome| match outcome {
        Ok(events) if events.is_empty() => ImportEffect::Nothing,
        Ok(_) => ImportEffect::Recorded,
        Err(refusal) => ImportEffect::Refused(refusal.to_string()),
    });
    operator
        .tell(Response::ImportPreview(effects.collect()))
        .await
}
