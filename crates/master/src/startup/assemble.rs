//! Opens the stores, finds the cluster if this master has none, starts Raft, and builds the parts.

use std::path::Path;
use std::sync::Arc;

use brine_config::MasterConfig;
use brine_jobflow::dispatch::Inbox;
use brine_jobflow::feeds::Subscriber;
use brine_jobflow::{Dispatch, Feeds, Jobs, Links, Tasks, jobs};
use brine_protocol::{Level, Secret, Timestamp};
use brine_raft::{Node, Settings, Store};
use tokio::sync::watch;

use crate::access::Access;
use crate::access::policy::Policy;
use crate::audit::Audit;
use crate::automation::{self, Automation};
use crate::branches::Branches;
use crate::ca::Ca;
use crate::cluster::clock::SteadyClock;
use crate::cluster::formation::{Formation, Outcome};
use crate::cluster::peers::PeerPool;
use crate::cluster::replica::Replica;
use crate::cluster::root::Root;
use crate::cluster::root_key::RootKey;
use crate::cluster::{Cluster, contact, storage};
use crate::events::Events;
use crate::minions::{Claims, Minions, RunningBus};
use crate::revisions::Revisions;
use crate::serve::{Master, Stage};

/// For a master alone, where no node can lag.
const SNAPSHOT_EVERY: u64 = 10_000;

/// A master, and the queues of the two tasks that must still be started for it.
pub(super) struct Assembled {
    pub(super) master: Arc<Master>,
    pub(super) inbox: Inbox,
    pub(super) claims: Claims,
}

pub(super) async fn assemble(
    config: MasterConfig,
    config_dir: &Path,
    access: Arc<Access>,
    formation: Option<Arc<Formation>>,
    bus: RunningBus,
    stage: &watch::Sender<Stage>,
) -> anyhow::Result<Assembled> {
    let store = storage::open_ledger(&config)?;
    let (root, founders) = find_root(&config, &store, formation.as_deref(), stage).await?;
    let history = storage::open_history(&config, &root)?;
    let last_job = history
        .as_ref()
        .map_or(Ok(None), |history| history.last_published())
        .map_err(storage::explain_history)?;

    let cluster =
        Arc::new(start_cluster(config, store, last_job, formation, root, founders).await?);
    let config = &cluster.config;
    check_identity(&cluster)?;
    let history =
        history.or_else(|cause| storage::replace_history(config, &cluster.root, &cause))?;
    cluster.clock.mark(config).await?;

    let (dispatch, inbox) = Dispatch::new();
    let links = Arc::new(Links::default());
    let subscribers: Vec<Arc<dyn Subscriber>> = vec![links.clone(), dispatch.clone()];
    let tasks = Tasks::new(Arc::new(cluster.clock));
    let feeds = Feeds::open(
        tasks,
        cluster.clone(),
        cluster.clone(),
        history,
        subscribers,
    );
    let feeds = feeds.map_err(storage::explain_history)?;
    let settings = jobs::Settings {
        heartbeat: config.heartbeat_interval,
        keep_jobs: config.keep_jobs,
    };
    let policy = Arc::new(Policy::new(config.policy.clone(), &config.daemon.pki_dir));
    let (minions, claims) = Minions::new(cluster.clone(), feeds.clone(), dispatch.clone(), bus);
    let jobs = Arc::new(Jobs::new(
        feeds.clone(),
        dispatch.clone(),
        links.clone(),
        settings,
    ));
    jobs.set_nodegroups(config.nodegroups.clone());
    let revisions = Arc::new(Revisions::open(
        cluster.clone(),
        std::path::absolute(config_dir)?,
    )?);
    jobs.set_pillar_source(revisions.clone());
    let events = Arc::new(Events::new(cluster.clone(), feeds.clone()));
    let automation = Automation::new(automation::Parts {
        cluster: cluster.clone(),
        access: access.clone(),
        events: events.clone(),
        feeds: feeds.clone(),
        jobs: jobs.clone(),
        revisions: revisions.clone(),
        links: links.clone(),
        dispatch,
        config_dir: std::path::absolute(config_dir)?,
    });
    let master = Master {
        audit: Audit::new(cluster.clone(), feeds.clone()),
        jobs,
        automation,
        branches: Branches::new(cluster.clone(), feeds.clone(), links),
        ca: Arc::new(Ca::new(cluster.clone(), access.clone(), policy.clone())),
        revisions,
        mine_turns: Default::default(),
        file_turns: Default::default(),
        cluster,
        access,
        policy,
        events,
        feeds,
        minions,
        uplinks: 0.into(),
        reload_failure: None.into(),
    };
    Ok(Assembled {
        master: Arc::new(master),
        inbox,
        claims,
    })
}

type Founders = std::collections::BTreeMap<
    brine_protocol::NodeId,
    (brine_protocol::membership::Contact, Level),
>;

async fn find_root(
    config: &MasterConfig,
    store: &Store,
    formation: Option<&Formation>,
    stage: &watch::Sender<Stage>,
) -> anyhow::Result<(Arc<Root>, Option<Founders>)> {
    let held = RootKey::load(&config.daemon.pki_dir)?;
    let (root, founders) =
        match find_cluster(config, store, held.as_ref(), formation, stage).await? {
            Outcome::Join(root) => (root, None),
            Outcome::Found(founders) => (
                held.unwrap_or_else(|| RootKey::new(Secret::random())),
                Some(founders),
            ),
        };
    Ok((Root::open_in(&config.daemon.pki_dir, root)?, founders))
}

async fn start_cluster(
    config: MasterConfig,
    store: Store,
    last_job: Option<Timestamp>,
    formation: Option<Arc<Formation>>,
    root: Arc<Root>,
    founders: Option<Founders>,
) -> anyhow::Result<Cluster> {
    let clock = SteadyClock::start(&config, last_job)?;
    let replica = Arc::new(Replica::new(clock, root.clone()));
    let snapshot_every = config
        .cluster
        .as_ref()
        .map_or(SNAPSHOT_EVERY, |cluster| cluster.snapshot_every);
    let seeds = config
        .cluster
        .iter()
        .flat_map(|cluster| cluster.peers.clone())
        .collect();
    let node = Node::start(
        store,
        replica.clone(),
        root.peer_tls.clone(),
        Settings {
            snapshot_every,
            seeds,
        },
    )
    .await;
    let node = node.map_err(|failure| storage::explain_load(failure, &replica))?;
    if let Some(founders) = founders {
        tracing::info!("founding a cluster of {}", founders.len());
        node.found(founders).await?;
    }
    let view = node.view().borrow().clone();
    anyhow::ensure!(
        formation.is_some() || view.members.len() <= 1,
        "this master is one of {} in a cluster, and needs its cluster_id and cluster_secret",
        view.members.len()
    );
    let contact = match (contact::find(&config).await, view.member(node.id())) {
        (Some(contact), _) => contact,
        (None, Some(member)) => member.contact.clone(),
        (None, None) => contact::wait_for(&config).await,
    };
    Ok(Cluster {
        peers: PeerPool::new(root.peer_tls.clone()),
        config,
        contact: contact.into(),
        condition: Default::default(),
        root,
        clock,
        node,
        replica,
        formation,
        has_quorum: true.into(),
        is_leaving: false.into(),
    })
}

/// A master that has its ledger and its root key stays in its cluster. Any other asks its peers.
async fn find_cluster(
    config: &MasterConfig,
    store: &Store,
    held: Option<&RootKey>,
    formation: Option<&Formation>,
    stage: &watch::Sender<Stage>,
) -> anyhow::Result<Outcome> {
    let pki_dir = &config.daemon.pki_dir;
    let key_file = RootKey::path(pki_dir);
    let data_dir = config.data_dir.display();
    let loss = match (held, store.is_empty()?) {
        (Some(held), false) => return Ok(Outcome::Join(held.clone())),
        (None, false) => Some(format!(
            "{} is missing, and the ledger in {data_dir} is of no use without it; restore that file",
            key_file.display()
        )),
        // To found anew would forget every key, under an identity that the minions trust.
        (Some(_), true) if RootKey::used_marker(pki_dir).exists() => Some(format!(
            "the ledger in {data_dir} is gone. Mount its disk, name a running master in cluster_peers, or use --restore. To found a new cluster instead, move {} away",
            key_file.display()
        )),
        (_, true) => None,
    };
    match (formation, loss) {
        (Some(formation), loss) => {
            let announce = |intent| drop(stage.send_replace(Stage::Forming(intent)));
            formation
                .run(
                    store.node_id(),
                    contact::wait_for(config).await,
                    loss,
                    announce,
                )
                .await
        }
        (None, Some(loss)) => anyhow::bail!(loss),
        (None, None) => {
            let founder = (contact::wait_for(config).await, Level::HIGHEST);
            Ok(Outcome::Found([(store.node_id(), founder)].into()))
        }
    }
}

pub(super) fn check_identity(cluster: &Cluster) -> anyhow::Result<()> {
    let recorded = cluster.read().identity();
    anyhow::ensure!(
        recorded.is_none_or(|recorded| recorded == cluster.identity()),
        "{} is not the root key of the ledger in {}; restore the right one",
        RootKey::path(&cluster.config.daemon.pki_dir).display(),
        cluster.config.data_dir.display()
    );
    Ok(())
}
