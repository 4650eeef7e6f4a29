//! The tier above, from which a branch inherits files and gets its minions' pillar.
//!
//! A master asks there itself, with the branch's key, on connections apart from the syndic's link.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use brine_config::{MasterConfig, SyndicConfig};
use brine_ledger::Action;
use brine_os::log::Repeats;
use brine_protocol::files::{Answer, Ask};
use brine_protocol::revision::Layers;
use brine_protocol::{FleetPath, MAX_TIERS, MinionKey, RequestId, VerifyingKey};
use brine_upstream::{FileClient, FileMasters, FilesError, Settings, Trust};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::block_in_place;
use tokio::time::sleep;

use super::{Holdings, Pillars, Unserved};
use crate::cluster::root::Use;
use crate::cluster::{Cluster, ClusterView};

/// How often it asks what is current. A job from above does not wait for that.
const FOLLOW_EVERY: Duration = Duration::from_secs(2);

/// How many questions it has open at once.
const MAX_QUESTIONS: usize = 32;

type Pinned = (Option<VerifyingKey>, brine_protocol::root::Pins);

pub(crate) fn open_branch_key(
    cluster: &Cluster,
    sealed: &brine_protocol::branch::SealedUplinkKey,
) -> anyhow::Result<MinionKey> {
    Ok(MinionKey::from_pem(
        &cluster.root.open(Use::Ledger, |key| sealed.open(key))?.0,
    )?)
}

pub(crate) struct Above {
    config_dir: PathBuf,
    options: Mutex<Option<SyndicConfig>>,
    cluster: Arc<Cluster>,
    /// With the pin under which they were made.
    masters: Mutex<Option<(Pinned, Arc<FileMasters>)>>,
    idle: Mutex<Vec<FileClient>>,
    questions: Semaphore,
    /// Why it could not last learn what is current.
    failure: Mutex<Option<String>>,
}

impl Above {
    pub(super) fn new(cluster: Arc<Cluster>, config_dir: PathBuf) -> Self {
        Self {
            config_dir,
            options: cluster.config.syndic.clone().into(),
            cluster,
            masters: Mutex::default(),
            idle: Mutex::default(),
            questions: Semaphore::new(MAX_QUESTIONS),
            failure: Mutex::default(),
        }
    }

    pub(crate) fn options(&self) -> Option<SyndicConfig> {
        self.options.lock().clone()
    }

    /// A syndic can be set up beside a master that runs. So when one links, its options are read again.
    pub(crate) fn read_options_again(&self) {
        match block_in_place(|| MasterConfig::reload(&self.config_dir)) {
            Ok(loaded) => self.reconfigure(loaded.config.syndic),
            Err(error) => tracing::warn!("the options of the syndic stay as they were: {error}"),
        }
    }

    pub(crate) fn reconfigure(&self, options: Option<SyndicConfig>) {
        if std::mem::replace(&mut *self.options.lock(), options.clone()) != options {
            *self.masters.lock() = None;
            self.idle.lock().clear();
        }
    }

    /// It tries each master above once.
    pub(super) fn client(&self) -> anyhow::Result<FileClient> {
        let config = &self.cluster.config;
        let syndic = self.options().context("this master has no syndic_master")?;
        let (pins, key) = {
            let ledger = self.cluster.read();
            (
                (ledger.uplink_pin(), ledger.rotation().uplink_pins.clone()),
                ledger.uplink_key().cloned(),
            )
        };
        // Only a syndic pins a cluster. Until it has, nobody above is believed.
        let sealed = key
            .filter(|_| pins.0.is_some())
            .context("this branch has never been linked")?;
        let (mut known, cluster) = (self.masters.lock(), Arc::downgrade(&self.cluster));
        let renewed = move || {
            let cluster = cluster.upgrade()?;
            let ledger = cluster.read();
            let succession = ledger.rotation().uplink_succession.clone()?;
            Some((
                open_branch_key(&cluster, ledger.uplink_key()?).ok()?,
                succession,
            ))
        };
        let masters = match known.take().filter(|(then, _)| *then == pins) {
            Some((_, masters)) => masters,
            None => FileMasters::new(Settings {
                id: FleetPath::of_branch(&syndic.id),
                key: open_branch_key(&self.cluster, &sealed)?.into(),
                renewed: Arc::new(renewed),
                join_token: None,
                masters: syndic.masters.clone(),
                publish_port: None,
                trust: Trust::Given {
                    pin: pins.0,
                    pins: pins.1.clone(),
                    finger: syndic.finger,
                },
                masters_file: Some(config.upper_masters_file()),
                longest_pause: FOLLOW_EVERY,
                rejected_retry: true,
            }),
        };
        Ok(known.insert((pins, masters)).1.client(Duration::ZERO))
    }

    pub(super) fn is_out_of_reach(&self) -> bool {
        self.failure.lock().is_some()
    }

    /// A tier above that has never served files, as one of 0.1.0, is no trouble.
    pub(super) fn trouble(&self) -> Option<String> {
        let has_inherited = !self.cluster.read().revisions().inherited().is_empty();
        let cause = self.failure.lock().clone().filter(|_| has_inherited)?;
        Some(format!(
            "it serves the files and pillar that it last had from the tier above: {cause}"
        ))
    }

    pub(crate) async fn ask(&self, ask: &Ask) -> Result<Answer, Unserved> {
        let _turn = self.questions.acquire().await;
        let idle = self.idle.lock().pop();
        let mut client = idle
            .map_or_else(|| self.client(), Ok)
            .map_err(Unserved::here)?;
        let answer = client.ask_one(ask).await.map_err(|error| match error {
            FilesError::Refused(cause) => Unserved::Refused(format!("in the tier above: {cause}")),
            other => Unserved::Unavailable(format!("in the tier above, {other}")),
        })?;
        self.idle.lock().push(client);
        Ok(answer)
    }

    /// Keeps the ledger's inherited revisions equal to those that are current above.
    pub(super) async fn follow(&self, holdings: &Arc<Holdings>, pillars: &Pillars) -> Infallible {
        let (mut client, mut repeats) = (None, Repeats::default());
        loop {
            if self.options().is_some() && !self.cluster.level().is_one() {
                // Read first, so that an answer which is held up cannot replace a later one.
                let before = self.cluster.read().revisions().inherited().to_vec();
                let current = self.current(&mut client).await;
                *self.failure.lock() = current.as_ref().err().map(|error| format!("{error:#}"));
                if let Some(layers) = current.ok().filter(|layers| *layers != before)
                    && let Err(error) = self.inherit(holdings, pillars, layers, before).await
                    && repeats.is_new(&error.to_string())
                {
                    tracing::warn!("cannot take over the revision of the tier above: {error:#}");
                }
            }
            sleep(FOLLOW_EVERY).await;
        }
    }

    async fn current(&self, kept: &mut Option<FileClient>) -> anyhow::Result<Layers> {
        let mut client = kept.take().map_or_else(|| self.client(), Ok)?;
        let Answer::Current(layers) = client.ask_one(&Ask::Current).await? else {
            anyhow::bail!("the tier above gave another answer");
        };
        anyhow::ensure!(layers.len() <= MAX_TIERS, "the tiers above form a loop");
        *kept = Some(client);
        Ok(layers)
    }

    async fn inherit(
        &self,
        holdings: &Arc<Holdings>,
        pillars: &Pillars,
        layers: Layers,
        in_place_of: Layers,
    ) -> anyhow::Result<()> {
        for revision in &layers {
            holdings.spread(*revision).await?;
        }
        let _prepared = pillars.prepare(&layers).await?;
        let action = Action::InheritRevisions {
            layers,
            in_place_of,
        };
        self.cluster
            .propose(RequestId::random(), "syndic_master", action)
            .await?;
        Ok(())
    }
}
