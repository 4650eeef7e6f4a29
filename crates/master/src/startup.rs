//! Takes a master from its config to serving, and keeps its parts running.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use brine_bus::{Bus, BusError};
use brine_config::MasterConfig;
use brine_ledger::Action;
use brine_os::files::{self, Readers};
use brine_os::log::Repeats;
use brine_os::process::{self, StopSignals};
use brine_protocol::{RequestId, Secret};
use brine_raft::{Contact, Node, Settings};
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::access::Access;
use crate::branches::Branches;
use crate::clock::Clock;
use crate::dispatch::{self, Dispatch};
use crate::feeds::{self, Feeds};
use crate::formation::{Formation, Outcome};
use crate::keys::Keys;
use crate::master::{Master, Stage};
use crate::peers::Peers;
use crate::policy::Policy;
use crate::root_key::RootKey;
use crate::roster::Notes;
use crate::{ca, chores, clones, contact, listen, login, metrics, operator, peers, seat, storage};

/// For a master alone, where no node can lag.
const SNAPSHOT_EVERY: u64 = 10_000;

const BUS_TRIES: usize = 3;

const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// The parts of a master. None ends unless it fails, and then the master does.
type Parts = JoinSet<anyhow::Result<Infallible>>;

/// Minions are served apart from Raft, which so never queues behind a storm of them.
pub(crate) struct Threads {
    logins: Runtime,
    /// One thread for the dispatcher and its connections to the bus, so that no message has to
    /// wake another.
    bus: Runtime,
}

impl Threads {
    pub(crate) fn start() -> std::io::Result<Self> {
        let builder = |name| {
            let mut builder = Builder::new_multi_thread();
            builder.thread_name(name).enable_all();
            builder
        };
        Ok(Self {
            logins: builder("login").build()?,
            bus: builder("bus").worker_threads(1).build()?,
        })
    }
}

pub(crate) async fn run(config: MasterConfig, threads: &Threads) -> anyhow::Result<()> {
    let mut stop = StopSignals::listen()?;
    // A write past a limit on file size then fails as on a full disk, and is reported.
    let _ignored = signal(SignalKind::from_raw(nix::libc::SIGXFSZ))?;
    let open_files =
        process::raise_open_file_limit().context("cannot raise the limit on open files")?;

    // All that can fail because of the config is tried first, before a cluster hears of this master.
    let access = Arc::new(Access::new(&config)?);
    access
        .warnings()
        .for_each(|warning| tracing::warn!("{warning}"));
    let bus_settings = brine_bus::Settings {
        program: brine_bus::find_program(config.nats_server.as_deref())?,
        folder: config.daemon.cachedir.join("bus"),
        listen: SocketAddr::new(config.interface, config.publish_port),
    };
    let logins = listen::bind(config.interface, config.ret_port, "ret_port")?;
    let pool = match &config.cluster {
        Some(cluster) => {
            let listener = listen::bind(config.interface, cluster.pool_port, "cluster_pool_port")?;
            Some((listener, Arc::new(Formation::new(cluster))))
        }
        None => None,
    };
    let socket = config.operator_socket();
    let operators = operator::bind(&config)
        .with_context(|| format!("cannot listen on {}", socket.display()))?;
    let watchers = config
        .metrics_port
        .map(|port| listen::bind(config.interface, port, "metrics_port"))
        .transpose()?;
    let agents = (config.ca.port)
        .map(|port| listen::bind(config.interface, port, "ca_port"))
        .transpose()?;
    let bus_thread = threads.bus.handle().clone();
    let bus = bus_thread.spawn(start_bus(bus_settings.clone())).await??;
    let (commands, stopping) = (operator::Commands::default(), config.stopping_marker());
    drop(std::fs::remove_file(&stopping));

    let (stage, stages) = watch::channel(Stage::Opening);
    let formation = pool.as_ref().map(|(_, formation)| formation.clone());
    let mut parts = Parts::new();
    parts.spawn_on(
        login::listen(logins.into_std()?, open_files, stages.clone()),
        threads.logins.handle(),
    );
    parts.spawn(operator::listen(
        operators,
        access.clone(),
        stages.clone(),
        commands.clone(),
    ));
    if let Some(listener) = agents {
        parts.spawn_on(
            ca::upkeep::run(listener.into_std()?, stages.clone()),
            threads.logins.handle(),
        );
    }
    if let Some(listener) = watchers {
        parts.spawn(metrics::listen(listener, stages.clone()));
    }
    if let Some((listener, formation)) = pool {
        parts.spawn(peers::listen(listener, formation, stages.clone()));
    }
    parts.spawn(async move {
        let (master, inbox, claims) = assemble(config, access, formation, &stage).await?;
        stage.send_replace(Stage::CatchingUp(master.clone()));
        let mut parts = Parts::new();
        parts.spawn_on(
            dispatch::run(master.clone(), inbox, bus, bus_settings),
            &bus_thread,
        );
        parts.spawn(feeds::follow_all(master.clone()));
        parts.spawn(seat::keep(master.clone()));
        parts.spawn(clones::watch(master.clone(), claims));
        parts.spawn(async move {
            tokio::select! {
                failure = master.node.failure() => Err(failure.into()),
                failure = master.feeds.failure() => Err(failure),
                failure = serve(&master, &stage) => failure,
            }
        });
        first_failure(&mut parts).await.map_err(storage::explain)
    });

    let outcome = tokio::select! {
        failure = first_failure(&mut parts) => failure.map(|never| match never {}),
        () = stop.received() => Ok(()),
    };
    let master = stages.borrow().master();
    match &outcome {
        Ok(()) => {
            // New commands wait for the next start from here on, and those under way end in peace.
            let mark = || drop(std::fs::write(&stopping, "\n"));
            mark();
            drop(std::fs::remove_file(&socket));
            if let Some(master) = &master {
                seat::leave(master).await;
            }
            commands.finished().await;
            mark();
        }
        // The command that removed this master may be one of its own.
        Err(failure) if failure.is::<seat::LeftBehind>() => commands.finished().await,
        Err(_) => {}
    }
    parts.shutdown().await;
    if let Some(master) = master {
        master.node.shut_down().await;
    }
    outcome
}

/// A server that dies as it starts gets further tries. One that cannot work fails them all.
async fn start_bus(settings: brine_bus::Settings) -> Result<Bus, BusError> {
    for _ in 1..BUS_TRIES {
        match Bus::start(&settings).await {
            Err(BusError::Ended(_) | BusError::Broken | BusError::Connect(_)) => {
                sleep(RETRY_PAUSE).await
            }
            outcome => return outcome,
        }
    }
    Bus::start(&settings).await
}

async fn first_failure(parts: &mut Parts) -> anyhow::Result<Infallible> {
    parts
        .join_next()
        .await
        .context("the master has no parts")??
}

/// Opens the stores, finds the cluster if this master has none, and starts Raft.
async fn assemble(
    config: MasterConfig,
    access: Arc<Access>,
    formation: Option<Arc<Formation>>,
    stage: &watch::Sender<Stage>,
) -> anyhow::Result<(Arc<Master>, dispatch::Inbox, clones::Claims)> {
    let pki_dir = &config.daemon.pki_dir;
    let store = storage::open_ledger(&config)?;
    let history = storage::open_history(&config)?;
    let (is_empty, held) = (store.is_empty()?, RootKey::load(pki_dir)?);

    let (key_file, data_dir) = (RootKey::path(pki_dir), config.data_dir.display());
    let loss = match (&held, is_empty) {
        (None, false) => Some(format!(
            "{} is missing, and the ledger in {data_dir} is of no use without it; restore that file",
            key_file.display()
        )),
        // To found anew would forget every key, under an identity that the minions trust.
        (Some(_), true) if RootKey::used_marker(pki_dir).exists() => Some(format!(
            "the ledger in {data_dir} is gone. Mount its disk, name a running master in cluster_peers, or use --restore. To found a new cluster instead, move {} away",
            key_file.display()
        )),
        _ => None,
    };
    let outcome = match (&held, &formation, loss) {
        (Some(held), ..) if !is_empty => Outcome::Join(held.clone()),
        (_, Some(formation), loss) => {
            formation
                .run(
                    store.node_id(),
                    wait_for_contact(&config).await,
                    loss,
                    stage,
                )
                .await?
        }
        (_, None, Some(loss)) => anyhow::bail!(loss),
        (_, None, None) => {
            Outcome::Found([(store.node_id(), wait_for_contact(&config).await)].into())
        }
    };
    let (root, founders) = match outcome {
        Outcome::Join(root) => (root, None),
        Outcome::Found(founders) => (
            held.unwrap_or_else(|| RootKey::new(Secret::random())),
            Some(founders),
        ),
    };
    root.keep(pki_dir)?;

    let keys = Keys::default();
    let snapshot_every = config
        .cluster
        .as_ref()
        .map_or(SNAPSHOT_EVERY, |cluster| cluster.snapshot_every);
    let node = Node::start(
        store,
        Arc::new(keys.clone()),
        root.peer_tls(),
        Settings { snapshot_every },
    )
    .await
    .map_err(|error| storage::unusable(error.into(), storage::DAMAGED_LEDGER))?;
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
        (None, None) => wait_for_contact(&config).await,
    };

    let (clock, (dispatch, inbox)) = (Clock::start(&config)?, Dispatch::new());
    clock.mark(&config).await?;
    history.begin(clock.now())?;
    let (clones, claims) = clones::Clones::new();
    let master = Master {
        clones,
        counters: metrics::Counters::default(),
        is_leaving: false.into(),
        contact,
        clock,
        node: Arc::new(node),
        keys,
        policy: Policy::new(config.policy.clone(), pki_dir),
        access,
        ca: ca::Cache::default(),
        peers: Peers::new(root.peer_tls()),
        roster: Notes::new(history.notes()?),
        branches: Branches::default(),
        feeds: Feeds::new(history),
        dispatch,
        formation,
        has_quorum: true.into(),
        root,
        config,
    };
    check_identity(&master)?;
    Ok((Arc::new(master), inbox, claims))
}

pub(crate) async fn wait_for_contact(config: &MasterConfig) -> Contact {
    let mut repeats = Repeats::default();
    loop {
        if let Some(contact) = contact::find(config).await {
            return contact;
        }
        let trouble =
            "waiting for the names in cluster_peers to resolve, to learn this master's own address";
        if repeats.is_new(trouble) {
            tracing::warn!("{trouble}");
        }
        sleep(Duration::from_secs(1)).await;
    }
}

fn check_identity(master: &Master) -> anyhow::Result<()> {
    let (recorded, held) = (master.keys.read().identity(), master.identity());
    anyhow::ensure!(
        recorded.is_none_or(|recorded| recorded == held),
        "{} is not the root key of the ledger in {}; restore the right one",
        RootKey::path(&master.config.daemon.pki_dir).display(),
        master.config.data_dir.display()
    );
    Ok(())
}

/// A master that has never caught up serves nothing until it has. One that has may serve known
/// minions without a quorum, from the ledger on its disk.
async fn serve(master: &Arc<Master>, stage: &watch::Sender<Stage>) -> anyhow::Result<Infallible> {
    let store = master.node.store();
    while !store.has_caught_up()? {
        if !master.node.is_seated(&master.contact) || master.confirm_current().await.is_err() {
            sleep(RETRY_PAUSE).await;
        } else if master.keys.read().identity().is_some() {
            check_identity(master)?;
            store.set_caught_up()?;
        } else {
            let found = Action::Found {
                identity: master.identity(),
            };
            if let Err(error) = master
                .propose(RequestId::random(), "brine-master", found)
                .await
            {
                tracing::info!("the ledger is not started yet: {error}");
            }
        }
    }
    files::create(
        &RootKey::used_marker(&master.config.daemon.pki_dir),
        &[],
        Readers::Owner,
    )?;
    stage.send_replace(Stage::Serving(master.clone()));
    tracing::info!("serving as {}", master.name());
    chores::run(master).await
}
