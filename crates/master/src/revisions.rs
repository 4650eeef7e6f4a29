//! Revisions of files and pillar: making them, copying them, and reading them.

mod above;
mod copy;
mod git;
mod holdings;
mod kept_pillar;
mod look;
mod parcels;
mod pillar;
mod sources;
pub(crate) mod turns;

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, bail};
use brine_config::MasterConfig;
use brine_content::Store;
use brine_jobflow::jobs::PillarSource;
use brine_ledger::Action;
use brine_protocol::files::PillarQuery;
use brine_protocol::revision::{Layers, RevisionId};
use brine_protocol::roster::Grains;
use brine_protocol::{FleetPath, RequestId, Value};
use futures_util::future::BoxFuture;
use tokio::task::JoinSet;

pub(crate) use self::above::Above;
pub(crate) use self::above::open_branch_key;
pub(crate) use self::copy::Route;
pub(crate) use self::holdings::{Holdings, Opened};
pub(crate) use self::look::Folders;
pub(crate) use self::pillar::Pillars;
use crate::cluster::{Cluster, ClusterView};

/// The fewest digits by which a revision can be named.
const MIN_NAME_DIGITS: usize = 4;

/// Why a minion or a branch is not served.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unserved {
    /// Another master may serve it, or this one later.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Refused(String),
}

impl Unserved {
    pub(crate) fn here(cause: impl Into<anyhow::Error>) -> Self {
        Self::Unavailable(format!("{:#}", cause.into()))
    }
}

pub(crate) struct Revisions {
    cluster: Arc<Cluster>,
    pub(crate) above: Arc<Above>,
    pub(crate) holdings: Arc<Holdings>,
    pub(crate) folders: Folders,
    pub(crate) pillars: Pillars,
}

fn folder(config: &MasterConfig) -> PathBuf {
    config.data_dir.join("revisions")
}

pub(crate) fn open_store(config: &MasterConfig) -> anyhow::Result<Store> {
    brine_os::files::closed_folder(&folder(config))?;
    Ok(Store::open(folder(config).join("blobs"))?)
}

impl Revisions {
    pub(crate) fn open(cluster: Arc<Cluster>, config_dir: PathBuf) -> anyhow::Result<Self> {
        let above = Arc::new(Above::new(cluster.clone(), config_dir.clone()));
        let holdings = Holdings::new(cluster.clone(), above.clone(), open_store(&cluster.config)?);
        Ok(Self {
            folders: Folders::new(cluster.clone(), holdings.clone(), config_dir.clone()),
            pillars: Pillars::new(cluster.clone(), holdings.clone(), above.clone(), config_dir),
            cluster,
            above,
            holdings,
        })
    }

    /// All that it does by itself.
    pub(crate) async fn run(self: Arc<Self>) -> anyhow::Result<Infallible> {
        // Each has a task of its own, as it may wait for the disk for a long time.
        let mut tasks = JoinSet::new();
        let [a, b, c, d, e] = [(); 5].map(|()| self.clone());
        tasks.spawn(async move { a.folders.run().await });
        tasks.spawn(async move { b.holdings.keep_up().await });
        tasks.spawn(async move { c.holdings.collect_from_time_to_time().await });
        tasks.spawn(async move { d.above.follow(&d.holdings, &d.pillars).await });
        tasks.spawn(async move { e.pillars.refresh_kept().await });
        Ok(tasks
            .join_next()
            .await
            .context("the revisions have no tasks")??)
    }

    /// The kept revision whose digest starts so, or else the current one.
    pub(crate) fn find(&self, name: Option<&str>) -> anyhow::Result<RevisionId> {
        let ledger = self.cluster.read();
        let Some(name) = name else {
            return (ledger.revisions().current())
                .context("this cluster has published no revision of its own");
        };
        let kept = ledger
            .revisions()
            .kept()
            .iter()
            .map(|kept| kept.publication.revision);
        let start = name.trim().to_ascii_lowercase();
        match Vec::from_iter(kept.filter(|one| one.to_string().starts_with(&start)))[..] {
            [only] if start.len() >= MIN_NAME_DIGITS => Ok(only),
            [] => {
                bail!("no revision {name:?} is kept; `brine-run fileserver.revisions` lists them")
            }
            _ => bail!("give more digits of the revision {name:?}"),
        }
    }

    /// Makes a kept revision current, once a majority holds it.
    pub(crate) async fn activate(&self, who: &str, revision: RevisionId) -> anyhow::Result<()> {
        self.holdings.spread(revision).await?;
        let action = Action::ActivateRevision { revision };
        self.cluster
            .propose(RequestId::random(), who, action)
            .await?;
        self.cluster.confirm_current().await;
        self.find(Some(&revision.to_string())).map(drop)
    }

    /// Returns what was inherited. A branch that is still linked inherits it again.
    pub(crate) async fn drop_inherited(&self, who: &str) -> anyhow::Result<Layers> {
        let inherited = self.cluster.read().revisions().inherited().to_vec();
        let action = Action::InheritRevisions {
            layers: Layers::new(),
            in_place_of: inherited.clone(),
        };
        self.cluster
            .propose(RequestId::random(), who, action)
            .await?;
        Ok(inherited)
    }

    pub(crate) fn troubles(&self) -> impl Iterator<Item = String> {
        [
            self.folders.trouble(),
            self.holdings.trouble(),
            self.above.trouble(),
        ]
        .into_iter()
        .flatten()
    }
}

impl PillarSource for Revisions {
    fn refresh(&self) -> BoxFuture<'_, ()> {
        Box::pin(async { drop(self.folders.look().await) })
    }

    fn pillar_of(&self, minion: FleetPath, grains: Grains) -> BoxFuture<'_, Result<Value, String>> {
        Box::pin(async move {
            let layers = self.cluster.read().revisions().layers();
            let query = PillarQuery {
                minion,
                grains,
                saltenv: None,
                pillarenv: None,
            };
            let pillar = self.pillars.merged(&layers, query, false).await;
            pillar.map_err(|cause| format!("{cause:#}"))
        })
    }
}
