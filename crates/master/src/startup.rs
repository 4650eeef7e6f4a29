//! Takes a master from its config to serving, and keeps its parts running.

mod assemble;
mod reload;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use brine_config::MasterConfig;
use brine_os::files::{self, Readers};
use brine_os::log;
use brine_os::process::{self, StopSignals};
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;

use self::assemble::{Assembled, assemble, check_identity};
use crate::access::{Access, Lists};
use crate::cluster::formation::Formation;
use crate::cluster::membership::LeftBehind;
use crate::cluster::root_key::RootKey;
use crate::cluster::{ClusterView, storage};
use crate::minions::{RunningBus, start_bus};
use crate::serve::{Master, Stage, listen, login, metrics, operator, peers};
use crate::{ca, maintenance};

const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// The parts of a master. None ends unless it fails, and then the master does.
type Parts = JoinSet<anyhow::Result<Infallible>>;

/// Logins and the bus have threads of their own, so Raft never queues behind a storm of minions.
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
            // On a busy host they and nats-server then take many packets in a turn, instead of one.
            builder.on_thread_start(process::schedule_as_batch);
            builder
        };
        Ok(Self {
            logins: builder("login").build()?,
            bus: builder("bus").worker_threads(1).build()?,
        })
    }
}

pub(crate) async fn run(
    config: MasterConfig,
    config_dir: &Path,
    threads: &Threads,
) -> anyhow::Result<()> {
    let mut stop = StopSignals::listen()?;
    let (hung_up, config_dir) = (Arc::new(Notify::new()), config_dir.to_owned());
    let hang_ups = hung_up.clone();
    log::on_hang_up(move || hang_ups.notify_one())?;
    // A write past a limit on file size then fails as on a full disk, and is reported.
    let _ignored = signal(SignalKind::from_raw(nix::libc::SIGXFSZ))?;
    let open_files =
        process::raise_open_file_limit().context("cannot raise the limit on open files")?;

    // All that can fail because of the config is tried first, before a cluster hears of this master.
    let lists = Lists::new(&config)?;
    lists
        .warnings()
        .for_each(|warning| tracing::warn!("{warning}"));
    let access = Arc::new(Access::new(lists));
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
    let commands = operator::Commands::default();
    let stopping = config.stopping_marker();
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
            serve_ca(listener.into_std()?, stages.clone()),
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
        let Assembled {
            master,
            inbox,
            claims,
        } = assemble(
            config,
            &config_dir,
            access,
            formation,
            RunningBus::of(&bus),
            &stage,
        )
        .await?;
        stage.send_replace(Stage::CatchingUp(master.clone()));
        let cluster = master.cluster.clone();
        let mut parts = Parts::new();
        parts.spawn_on(
            master.minions.clone().serve(inbox, bus, bus_settings),
            &bus_thread,
        );
        parts.spawn(master.minions.clone().watch_clones(claims));
        parts.spawn(async move {
            let Master { cluster, feeds, .. } = &*master;
            tokio::select! {
                failure = cluster.node.failure() => Err(failure.into()),
                failure = cluster.root.failure() => failure,
                failure = feeds.failure() => Err(failure.into()),
                Err(failure) = feeds.clone().follow_all() => Err(failure.into()),
                failure = cluster.stay_member(|| feeds.disowned()) => failure,
                never = reload::when_asked(&master, &config_dir, &hung_up) => Ok(never),
                failure = serve(&master, &stage) => failure,
            }
        });
        first_failure(&mut parts)
            .await
            .inspect_err(|failure| storage::note_damage(&cluster.config, failure))
            .map_err(|failure| storage::explain(failure, &cluster.replica))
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
                master.cluster.leave().await;
            }
            commands.finished().await;
            mark();
        }
        // The command that removed this master may be one of its own.
        Err(failure) if failure.is::<LeftBehind>() => commands.finished().await,
        Err(_) => {}
    }
    parts.shutdown().await;
    if let Some(master) = master {
        master.cluster.node.shut_down().await;
    }
    outcome
}

async fn serve_ca(
    listener: std::net::TcpListener,
    mut stages: watch::Receiver<Stage>,
) -> anyhow::Result<Infallible> {
    let ready = stages.wait_for(|stage| stage.serving().is_ok()).await;
    let Ok(master) = ready.map(|stage| stage.serving()) else {
        // The start has failed, and its own error must be the one that is shown.
        return std::future::pending().await;
    };
    ca::upkeep::run(master?.ca.clone(), listener).await
}

async fn first_failure(parts: &mut Parts) -> anyhow::Result<Infallible> {
    parts
        .join_next()
        .await
        .context("the master has no parts")??
}

/// A master that has never caught up serves nothing until it has. One that has may serve known
/// minions without a quorum, from the ledger on its disk.
async fn serve(master: &Arc<Master>, stage: &watch::Sender<Stage>) -> anyhow::Result<Infallible> {
    let cluster = &master.cluster;
    let store = cluster.node.store();
    while !store.has_caught_up()? {
        if !cluster.node.is_voter_at(&cluster.contact()) || !cluster.confirm_current().await {
            sleep(RETRY_PAUSE).await;
        } else if cluster.read().identity().is_some() {
            check_identity(cluster)?;
            store.set_caught_up()?;
        } else if let Err(error) = cluster.found().await {
            tracing::info!("the ledger is not started yet: {error}");
        }
    }
    let marker = RootKey::used_marker(&cluster.config.daemon.pki_dir);
    files::create(&marker, &[], Readers::Owner)?;
    let start = master.events.now();
    stage.send_replace(Stage::Serving(master.clone()));
    tracing::info!("serving as {}", cluster.name());
    tokio::select! {
            failure = maintenance::run(cluster, &master.feeds, &master.jobs, &master.minions, &master.audit) => failure,
        failure = master.audit.run(&master.access, &master.events) => failure,
            failure = master.revisions.clone().run() => failure,
    failure = master.automation.clone().run(start) => failure,
        }
}
