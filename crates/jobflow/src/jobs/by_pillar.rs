//! Finds the minions that a target means by their pillar.

use std::collections::HashSet;

use brine_jobs::Matcher;
use brine_protocol::roster::{Grains, Listing};
use brine_protocol::{Failure, FailureKind, FleetPath, Value};
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;

/// How many minions' pillar is asked for at once.
const AT_ONCE: usize = 4;

pub trait PillarSource: Send + Sync + 'static {
    /// Lets an edit count that was made before the call.
    fn refresh(&self) -> BoxFuture<'_, ()>;

    fn pillar_of(&self, minion: FleetPath, grains: Grains) -> BoxFuture<'_, Result<Value, String>>;
}

/// One pillar that fails to render fails the whole, as that minion may be meant. A minion that has
/// never reported its grains is not meant.
pub(super) async fn meant(
    source: &dyn PillarSource,
    matcher: &Matcher,
    roster: &[(FleetPath, Listing)],
) -> Result<HashSet<FleetPath>, Failure> {
    let (mut rest, mut asked, mut meant) = (roster.iter(), FuturesUnordered::new(), HashSet::new());
    loop {
        while asked.len() < AT_ONCE
            && let Some((path, listing)) = rest.next()
        {
            if let Listing::Minion {
                grains: Some(grains),
                ..
            } = listing
                && matcher.decide(path, Some(grains), None).is_none()
            {
                asked.push(async move {
                    (
                        path,
                        grains,
                        source.pillar_of(path.clone(), grains.clone()).await,
                    )
                });
            }
        }
        let Some((path, grains, pillar)) = asked.next().await else {
            return Ok(meant);
        };
        let pillar = pillar.map_err(|cause| {
            FailureKind::Other.because(format!(
                "the target needs the pillar of {path}, so nothing was sent: {cause}"
            ))
        })?;
        if matcher.decide(path, Some(grains), pillar.as_object()) == Some(true) {
            meant.insert(path.clone());
        }
    }
}
