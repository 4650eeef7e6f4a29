//! Hands the content of revisions to a command: for a backup, or for the hosts of `brine-ssh`.

use std::collections::HashSet;

use anyhow::bail;
use brine_protocol::LogIndex;
use brine_protocol::files::{Answer, Ask, Wanted};
use brine_protocol::operator::{Exported, Response};
use tokio::task::block_in_place;

use crate::cluster::ClusterView;
use crate::serve::Master;
use crate::serve::operator::Operator;

const EXPORT_BYTES: usize = 4 << 20;

pub(super) async fn relay(master: &Master, ask: Ask) -> anyhow::Result<Answer> {
    let Master {
        cluster, revisions, ..
    } = master;
    Ok(match ask {
        Ask::Current => {
            revisions.folders.look().await;
            cluster.require_current(false).await?;
            Answer::Current(cluster.read().revisions().layers())
        }
        Ask::Blobs(revision, mut wanted) => {
            revisions.holdings.open(revision).await?.allow(&wanted)?;
            revisions.holdings.require_whole(revision).await?;
            Answer::Pieces(block_in_place(|| {
                revisions.holdings.store.pieces(&mut wanted, EXPORT_BYTES)
            })?)
        }
        Ask::Pillar(layers, query) => {
            let is_own = |revision: &_| cluster.read().revisions().get(*revision).is_some();
            if !layers.iter().all(is_own) {
                bail!("the tier above gives pillar only to minions, so run brine-ssh there");
            }
            Answer::Pillar(revisions.pillars.of(&layers, query, None).await?)
        }
        Ask::Mine(_)
        | Ask::Post(_)
        | Ask::Push(_)
        | Ask::Events(_)
        | Ask::Scheduled(_)
        | Ask::Identities(_) => {
            bail!("only a minion can ask that")
        }
    })
}

pub(super) async fn export(
    master: &Master,
    operator: &Operator,
    index: LogIndex,
    more: usize,
) -> anyhow::Result<()> {
    let holdings = &master.revisions.holdings;
    let (mut chosen, earlier) = {
        let then = master.cluster.revisions_at(index).await?;
        let others = then
            .kept()
            .iter()
            .rev()
            .map(|kept| kept.publication.revision);
        let others = others.filter(|one| Some(*one) != then.current() && holdings.is_whole(*one));
        (then.layers(), Vec::from_iter(others.take(more)))
    };
    chosen.extend(earlier);
    let mut blobs = HashSet::new();
    for &revision in &chosen {
        holdings.require_whole(revision).await?;
        blobs.extend(holdings.blobs_of(&holdings.open(revision).await?.tree));
    }
    operator.tell(Response::Exported(Exported(chosen))).await?;
    // A backup that holds a damaged file could not be restored.
    for &blob in &blobs {
        anyhow::ensure!(
            block_in_place(|| holdings.store.check(blob))?,
            "a file of a revision was damaged on this master; run `brine-cluster verify`, and try again"
        );
    }
    let mut wanted = Wanted::all(blobs);
    while !wanted.blobs.is_empty() {
        let pieces = block_in_place(|| holdings.store.pieces(&mut wanted, EXPORT_BYTES))?;
        anyhow::ensure!(
            !pieces.is_empty(),
            "a revision was removed while it was backed up"
        );
        operator.tell(Response::Pieces(pieces)).await?;
    }
    Ok(())
}
