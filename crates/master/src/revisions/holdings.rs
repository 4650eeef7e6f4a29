//! The revisions on this master's disk: which are whole, which are in use, and which can go.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::ensure;
use brine_content::{Snapshot, Store, Tree};
use brine_os::log::Repeats;
use brine_protocol::files::Wanted;
use brine_protocol::revision::{Digest, PillarTree, RevisionId};
use parking_lot::Mutex;
use tokio::sync::{self, RwLock};
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep, timeout};

use super::Unserved;
use super::above::Above;
use super::copy::Copies;
use super::parcels::Parts;
use crate::cluster::root::Use;
use crate::cluster::{Cluster, ClusterView};

/// How many revisions are kept in memory.
const MAX_OPENED: usize = 16;

/// For how long after its last use a revision stays that the ledger does not name.
pub(super) const GRACE: Duration = Duration::from_hours(1);
const COLLECT_EVERY: Duration = Duration::from_mins(10);

/// How soon a failed copy is tried again: of a current revision, and of an earlier one.
const RETRY_CURRENT: Duration = Duration::from_secs(2);
const RETRY_EARLIER: Duration = Duration::from_mins(10);

pub(crate) struct Holdings {
    pub(super) cluster: Arc<Cluster>,
    pub(super) above: Arc<Above>,
    pub(crate) store: Store,
    pub(super) copies: Copies,
    pub(super) parts: Parts,
    /// Whoever adds blobs holds it for reading, as they count on those that are there.
    pub(super) collecting: RwLock<()>,
    whole: Mutex<HashSet<RevisionId>>,
    last_use: Mutex<HashMap<RevisionId, Instant>>,
    opened: sync::Mutex<VecDeque<Arc<Opened>>>,
    trouble: Mutex<Option<String>>,
}

pub(crate) struct Opened {
    pub(crate) tree: Tree,
    /// The blobs that a minion may have.
    public: HashSet<Digest>,
    pillar: OnceLock<Arc<PillarTree>>,
}

impl Opened {
    pub(crate) fn allow(&self, wanted: &Wanted) -> Result<(), Unserved> {
        let are_public = wanted.blobs.iter().all(|blob| self.public.contains(blob));
        are_public
            .then_some(())
            .ok_or_else(|| Unserved::Refused("that is no file of the revision".into()))
    }
}

impl Holdings {
    pub(super) fn new(cluster: Arc<Cluster>, above: Arc<Above>, store: Store) -> Arc<Self> {
        Arc::new(Self {
            cluster,
            above,
            store,
            copies: Copies::default(),
            parts: Parts::default(),
            collecting: RwLock::default(),
            whole: Mutex::default(),
            last_use: Mutex::default(),
            opened: sync::Mutex::default(),
            trouble: Mutex::default(),
        })
    }

    pub(crate) fn is_whole(&self, revision: RevisionId) -> bool {
        self.whole.lock().contains(&revision)
    }

    pub(super) fn note_whole(&self, revision: RevisionId) {
        self.note_use(revision);
        self.whole.lock().insert(revision);
    }

    pub(super) fn note_use(&self, revision: RevisionId) {
        self.last_use.lock().insert(revision, Instant::now());
    }

    pub(super) fn trouble(&self) -> Option<String> {
        self.trouble.lock().clone()
    }

    pub(crate) fn is_own(&self, tree: &Tree) -> bool {
        Some(tree.manifest.cluster) == self.cluster.read().identity()
    }

    /// The sealed pillar of a tier above stays there.
    pub(crate) fn blobs_of(&self, tree: &Tree) -> HashSet<Digest> {
        let pillar = self.is_own(tree).then_some(tree.manifest.pillar);
        tree.public_blobs().chain(pillar).collect()
    }

    /// Whether a revision that this cluster's ledger does not name may be of a tier above.
    pub(super) fn may_inherit(&self) -> bool {
        self.cluster.read().uplink_key().is_some()
    }

    pub(super) async fn add(&self, snapshot: &Snapshot) -> Result<(), brine_content::Error> {
        let _adding = self.collecting.read().await;
        block_in_place(|| snapshot.store(&self.store))?;
        self.note_whole(snapshot.revision);
        Ok(())
    }

    /// Its listing. It waits for that if it is on its way here.
    pub(crate) async fn open(
        self: &Arc<Self>,
        revision: RevisionId,
    ) -> Result<Arc<Opened>, Unserved> {
        let mut arrival = self.arrival(revision);
        let opened = loop {
            match self.load(revision).await.map_err(Unserved::here)? {
                Some(opened) => break opened,
                None => match arrival.wait().await {
                    Err(_)
                        if !self.may_inherit()
                            && let Err(unknown) = self.require_kept(revision).await =>
                    {
                        return Err(unknown);
                    }
                    waited => waited?,
                },
            }
        };
        if self.is_own(&opened.tree) && opened.tree.manifest.parcel.is_none() {
            self.require_kept(revision).await?;
        }
        self.note_use(revision);
        Ok(opened)
    }

    async fn load(
        &self,
        revision: RevisionId,
    ) -> Result<Option<Arc<Opened>>, brine_content::Error> {
        let mut all = self.opened.lock().await;
        if let Some(known) = all.iter().find(|known| known.tree.revision == revision) {
            return Ok(Some(known.clone()));
        }
        let Ok(tree) = block_in_place(|| Tree::load(&self.store, revision))? else {
            return Ok(None);
        };
        let public = tree.public_blobs().collect();
        all.push_front(Arc::new(Opened {
            tree,
            public,
            pillar: OnceLock::new(),
        }));
        all.truncate(MAX_OPENED);
        Ok(all.front().cloned())
    }

    /// Revoked rests on this: a master that knows of a revision knows of every delete before it.
    async fn require_kept(&self, revision: RevisionId) -> Result<(), Unserved> {
        let is_kept = || self.cluster.read().revisions().get(revision).is_some();
        if is_kept() {
            return Ok(());
        } else if !self.cluster.has_quorum() || !self.cluster.confirm_current().await {
            return Err(Unserved::Unavailable(format!(
                "this master has no quorum, and does not know the revision {}",
                revision.short()
            )));
        }
        is_kept().then_some(()).ok_or_else(|| {
            Unserved::Refused(format!(
                "the revision {} is no longer kept",
                revision.short()
            ))
        })
    }

    /// The pillar of one of this cluster's own revisions.
    pub(crate) async fn pillar(
        self: &Arc<Self>,
        opened: &Opened,
    ) -> Result<Arc<PillarTree>, Unserved> {
        let mut arrival = self.arrival(opened.tree.revision);
        loop {
            if let Some(pillar) = opened.pillar.get() {
                return Ok(pillar.clone());
            }
            match block_in_place(|| self.store.read(opened.tree.manifest.pillar))
                .map_err(Unserved::here)?
            {
                Some(sealed) => {
                    let pillar = self
                        .cluster
                        .root
                        .open(Use::Pillar, |key| PillarTree::open(key, &sealed));
                    _ = opened.pillar.set(pillar.map_err(Unserved::here)?.into());
                }
                None => arrival.wait().await?,
            }
        }
    }

    pub(super) fn forget_whole(&self, revision: RevisionId) {
        self.whole.lock().remove(&revision);
    }

    /// The current revisions, and then the earlier ones, the latest first.
    fn named_by_ledger(&self) -> [Vec<RevisionId>; 2] {
        let ledger = self.cluster.read();
        let kept = ledger.revisions().kept().iter().rev();
        [
            ledger.revisions().layers(),
            kept.map(|kept| kept.publication.revision).collect(),
        ]
    }

    /// Copies every revision that the ledger names and this master lacks.
    pub(super) async fn keep_up(self: &Arc<Self>) -> Infallible {
        let current = async {
            let (mut changes, mut repeats) = (self.cluster.ledger().watch(), Repeats::default());
            loop {
                let mut trouble = None;
                let [layers, _] = self.named_by_ledger();
                for revision in layers {
                    if let Err(error) = self.require_whole(revision).await {
                        trouble = Some(error.to_string());
                    }
                }
                if let Some(trouble) = trouble.as_ref().filter(|trouble| repeats.is_new(trouble)) {
                    tracing::warn!("{trouble}");
                }
                let has_failed = trouble.is_some();
                *self.trouble.lock() = trouble;
                if has_failed {
                    sleep(RETRY_CURRENT).await;
                } else {
                    _ = timeout(RETRY_CURRENT, changes.changed()).await;
                }
            }
        };
        let earlier = async {
            let mut failed = HashMap::<RevisionId, Instant>::new();
            loop {
                sleep(RETRY_CURRENT).await;
                failed.retain(|_, when| when.elapsed() < RETRY_EARLIER);
                let [_, kept] = self.named_by_ledger();
                for revision in kept.into_iter().filter(|one| !self.is_whole(*one)) {
                    if !failed.contains_key(&revision)
                        && self.require_whole(revision).await.is_err()
                    {
                        failed.insert(revision, Instant::now());
                    }
                }
            }
        };
        tokio::select! {
            never = current => never,
            never = earlier => never,
        }
    }

    pub(super) async fn collect_from_time_to_time(&self) -> Infallible {
        loop {
            sleep(COLLECT_EVERY).await;
            if let Err(error) = self.collect().await {
                tracing::warn!("cannot remove old revisions: {error:#}");
            }
        }
    }

    /// A master that is behind would take a new revision's blobs for leftovers, so it needs a quorum.
    async fn collect(&self) -> anyhow::Result<()> {
        let (true, Ok(_alone)) = (
            self.cluster.confirm_current().await,
            self.collecting.try_write(),
        ) else {
            return Ok(());
        };
        let mut staying = HashSet::<_>::from_iter(self.named_by_ledger().concat());
        self.last_use
            .lock()
            .retain(|_, when| when.elapsed() < GRACE);
        staying.extend(self.last_use.lock().keys());
        self.whole
            .lock()
            .retain(|revision| staying.contains(revision));
        self.opened
            .lock()
            .await
            .retain(|opened| staying.contains(&opened.tree.revision));
        let blobs = block_in_place(|| self.store.reachable(staying))?;
        block_in_place(|| self.store.retain(&(&blobs | &self.parts.recent())))?;
        Ok(())
    }

    /// Reads every blob of the revisions that it holds. Those that are damaged are dropped, and copied again.
    pub(crate) fn verify(&self) -> anyhow::Result<()> {
        let [current, kept] = self.named_by_ledger();
        let held = kept.into_iter().filter(|revision| self.is_whole(*revision));
        let blobs = self
            .store
            .reachable(held.chain(current.iter().copied()).collect())?;
        let mut damaged = 0;
        for blob in blobs.into_iter().filter(|blob| self.store.has(*blob)) {
            damaged += usize::from(!self.store.check(blob)?);
        }
        let mut lacking = 0;
        for revision in current.into_iter().filter(|one| self.is_whole(*one)) {
            lacking += self.missing(revision)?.len();
        }
        if damaged + lacking > 0 {
            self.whole.lock().clear();
        }
        ensure!(
            damaged + lacking == 0,
            "{} files of its revisions were damaged or missing; it copies them again",
            damaged.max(lacking)
        );
        Ok(())
    }

    /// What it needs next, small files first.
    pub(super) fn missing(
        &self,
        revision: RevisionId,
    ) -> Result<Vec<Digest>, brine_content::Error> {
        let tree = match Tree::load(&self.store, revision)? {
            Ok(tree) => tree,
            Err(listings) => return Ok(listings),
        };
        let entries = tree.environments.iter().flat_map(|one| &one.content);
        let files = entries
            .filter_map(|entry| entry.file)
            .map(|file| (file.size, file.digest));
        let pillar = self.is_own(&tree).then_some((0, tree.manifest.pillar));
        let by_size = BTreeSet::from_iter(files.chain(pillar));
        Ok(by_size
            .into_iter()
            .map(|(_, blob)| blob)
            .filter(|blob| !self.store.has(*blob))
            .collect())
    }
}
