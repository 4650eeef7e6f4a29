//! Gives a minion its pillar: that of this cluster's revision, and that of the tiers above.

use std::convert::Infallible;
use std::num::NonZero;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use brine_config::MinionConfig;
use brine_modules::{PillarJob, RenderedPillar};
use brine_protocol::files::{Answer, Ask, PillarQuery, Rendered};
use brine_protocol::revision::{Digest, Layers, RevisionId};
use brine_protocol::{LogIndex, MinionId, Value};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{Mutex, MutexGuard, Semaphore};
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep};

use super::above::Above;
use super::kept_pillar::{Kept, KeptPillars};
use super::turns::Turns;
use super::{Holdings, Opened, Unserved};
use crate::cluster::Cluster;

/// How many renders run at once, for each core. Some only wait for a command.
const RENDERS_PER_CORE: usize = 4;

const REFRESHES_AT_ONCE: usize = 16;
const CHECK_KEPT_EVERY: Duration = Duration::from_secs(2);

/// How often the kept pillar is gone through, even if the revisions above stay the same.
const SWEEP_EVERY: Duration = Duration::from_mins(10);

pub(crate) struct Pillars {
    cluster: Arc<Cluster>,
    holdings: Arc<Holdings>,
    above: Arc<Above>,
    config_dir: PathBuf,
    kept: KeptPillars,
    refreshing: Mutex<()>,
    turns: Turns,
    renders: Semaphore,
}

/// Revisions of the tiers above.
#[derive(Default, PartialEq)]
struct Inherited {
    layers: Layers,
    /// The sealed pillar of each.
    sources: Vec<Digest>,
}

impl Pillars {
    pub(super) fn new(
        cluster: Arc<Cluster>,
        holdings: Arc<Holdings>,
        above: Arc<Above>,
        config_dir: PathBuf,
    ) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        Self {
            kept: KeptPillars {
                folder: super::folder(&cluster.config).join("pillars"),
                root: cluster.root.clone(),
            },
            cluster,
            holdings,
            above,
            config_dir,
            refreshing: Mutex::default(),
            turns: Turns::default(),
            renders: Semaphore::new(RENDERS_PER_CORE * cores.max(2)),
        }
    }

    /// `since` is when the minion's or its branch's key was accepted, if that is who asks. A minion has one render at a time.
    pub(crate) async fn of(
        &self,
        layers: &[RevisionId],
        query: PillarQuery,
        since: Option<LogIndex>,
    ) -> Result<Rendered, Unserved> {
        let _turn = self.turns.of(&query.minion, 1).acquire_owned().await;
        self.of_all(layers, query, since, false).await
    }

    /// Merged as a minion merges it. An operator is told the causes of faults in this cluster's own part.
    pub(crate) async fn merged(
        &self,
        layers: &[RevisionId],
        query: PillarQuery,
        is_for_operator: bool,
    ) -> anyhow::Result<Value> {
        ensure!(!layers.is_empty(), "this cluster has published no pillar");
        // An operator can make grains up, so that pillar must not be kept for the minion.
        let since = self
            .cluster
            .read()
            .accepted_since(query.minion.holder())
            .filter(|_| !is_for_operator);
        let pillars = self.of_all(layers, query, since, is_for_operator).await?;
        let pillars = pillars.map_err(|faults| {
            anyhow!(
                "the pillar failed to render: {}",
                faults.join("; ").replace("\n ", "")
            )
        })?;
        Ok(RenderedPillar::merge(pillars)
            .map_err(anyhow::Error::msg)?
            .to_json())
    }

    async fn of_all(
        &self,
        layers: &[RevisionId],
        query: PillarQuery,
        since: Option<LogIndex>,
        is_for_operator: bool,
    ) -> Result<Rendered, Unserved> {
        let (own, inherited) = self.sort(layers).await?;
        let mut pillars = match self.of_tiers_above(inherited, &query, since).await? {
            Ok(pillars) => pillars,
            faults => return Ok(faults),
        };
        if let Some(own) = own {
            match self
                .render(&own, query, is_for_operator)
                .await?
                .and_then(|pillar| pillar.encode())
            {
                Ok(pillar) => pillars.push(pillar),
                Err(faults) => return Ok(Err(faults)),
            }
        }
        Ok(Ok(pillars))
    }

    async fn sort(
        &self,
        layers: &[RevisionId],
    ) -> Result<(Option<Arc<Opened>>, Inherited), Unserved> {
        let (mut own, mut inherited) = (None, Inherited::default());
        for &revision in layers {
            let opened = self.holdings.open(revision).await?;
            if opened.tree.manifest.parcel.is_some() {
                return Err(Unserved::Refused("a parcel has no pillar".into()));
            } else if self.holdings.is_own(&opened.tree) {
                own.get_or_insert(opened);
            } else {
                inherited.layers.push(revision);
                inherited.sources.push(opened.tree.manifest.pillar);
            }
        }
        Ok((own, inherited))
    }

    /// Of one of this cluster's own revisions.
    async fn render(
        &self,
        opened: &Opened,
        query: PillarQuery,
        is_for_operator: bool,
    ) -> Result<Result<RenderedPillar, Vec<String>>, Unserved> {
        let id = query
            .minion
            .name()
            .parse::<MinionId>()
            .map_err(Unserved::here)?;
        let job = PillarJob {
            config: MinionConfig::on_master(&self.cluster.config, &self.config_dir, id),
            query,
            pillar: self.holdings.pillar(opened).await?,
            options: opened.tree.manifest.options.clone(),
            is_for_operator,
        };
        let _turn = self.renders.acquire().await;
        Ok(job.render().await)
    }

    async fn of_tiers_above(
        &self,
        inherited: Inherited,
        query: &PillarQuery,
        since: Option<LogIndex>,
    ) -> Result<Rendered, Unserved> {
        if inherited.layers.is_empty() {
            return Ok(Ok(Vec::new()));
        }
        // One that was rendered from other files of pillar does not belong to these states.
        let kept = || {
            let kept = block_in_place(|| self.kept.get(&query.minion, &inherited.sources))?;
            let is_alike =
                (&kept.query.saltenv, &kept.query.pillarenv) == (&query.saltenv, &query.pillarenv);
            (is_alike && Some(kept.since) == since).then_some(Ok(kept.pillars))
        };
        if let Some(kept) = self.above.is_out_of_reach().then(kept).flatten() {
            return Ok(kept);
        }
        match self.ask_above(&inherited, query, since).await {
            Err(failure @ Unserved::Unavailable(_)) => kept().ok_or(failure),
            answer => answer,
        }
    }

    async fn ask_above(
        &self,
        inherited: &Inherited,
        query: &PillarQuery,
        since: Option<LogIndex>,
    ) -> Result<Rendered, Unserved> {
        let Answer::Pillar(rendered) = self
            .above
            .ask(&Ask::Pillar(inherited.layers.clone(), query.clone()))
            .await?
        else {
            return Err(Unserved::Refused(
                "the tier above gave another answer".into(),
            ));
        };
        if let (Ok(pillars), Some(since)) = (&rendered, since) {
            let kept = Kept {
                query: query.clone(),
                since,
                sources: inherited.sources.clone(),
                pillars: pillars.clone(),
            };
            if let Err(error) = block_in_place(|| self.kept.put(&kept)) {
                tracing::warn!("cannot keep the pillar of {}: {error:#}", query.minion);
            }
        }
        Ok(rendered)
    }

    /// Gets the pillar of these revisions for each minion that has ever asked here, so that the
    /// branch can be cut off as soon as it has taken them over. Nothing is dropped while the guard lives.
    pub(super) async fn prepare(
        &self,
        layers: &[RevisionId],
    ) -> Result<MutexGuard<'_, ()>, Unserved> {
        let (guard, (_, inherited)) = (self.refreshing.lock().await, self.sort(layers).await?);
        let (mut paths, mut asked) = (
            block_in_place(|| self.kept.paths()),
            FuturesUnordered::new(),
        );
        while !layers.is_empty() {
            while asked.len() < REFRESHES_AT_ONCE
                && let Some(path) = paths.pop()
            {
                asked.push(self.refresh(path, &inherited));
            }
            match asked.next().await {
                Some(outcome) => outcome?,
                None => break,
            }
        }
        Ok(guard)
    }

    /// It fails only if the tier above is out of reach.
    async fn refresh(&self, path: PathBuf, inherited: &Inherited) -> Result<(), Unserved> {
        let lacks = |old: &Kept| {
            self.kept
                .get(&old.query.minion, &inherited.sources)
                .is_none()
        };
        if let Some(old) = block_in_place(|| self.kept.read(&path).filter(lacks))
            && self.is_accepted(&old)
            && self
                .ask_above(inherited, &old.query, Some(old.since))
                .await
                .is_err()
        {
            self.above.ask(&Ask::Current).await?;
        }
        Ok(())
    }

    fn is_accepted(&self, kept: &Kept) -> bool {
        self.cluster
            .read()
            .accepted_since(kept.query.minion.holder())
            == Some(kept.since)
    }

    /// Catches up with revisions that another master has taken over. It drops pillar that has been
    /// replaced, and that of a key which is gone.
    pub(super) async fn refresh_kept(&self) -> Infallible {
        let (mut done, mut swept) = (Layers::new(), Instant::now());
        let current = || self.cluster.read().revisions().inherited().to_vec();
        loop {
            sleep(CHECK_KEPT_EVERY).await;
            let layers = current();
            if (layers != done || swept.elapsed() > SWEEP_EVERY)
                && !self.above.is_out_of_reach()
                && let Ok(_guard) = self.prepare(&layers).await
                && let Ok((_, Inherited { sources, .. })) = self.sort(&layers).await
                && layers == current()
            {
                let is_needless = |kept: Kept| {
                    let is_replaced = kept.sources != sources
                        && self.kept.get(&kept.query.minion, &sources).is_some();
                    is_replaced || layers.is_empty() || !self.is_accepted(&kept)
                };
                block_in_place(|| {
                    let paths = self.kept.paths().into_iter();
                    let needless =
                        paths.filter(|path| self.kept.read(path).is_some_and(is_needless));
                    needless.for_each(|path| drop(std::fs::remove_file(path)));
                });
                (done, swept) = (layers, Instant::now());
            }
        }
    }
}
