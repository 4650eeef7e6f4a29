//! Prometheus metrics, health and readiness, over plain HTTP. Nothing here names a minion.

use std::convert::Infallible;
use std::fmt::{Display, Write};
use std::sync::atomic::Ordering;
use std::time::Duration;

use brine_protocol::Level;
use brine_protocol::keys::KeyState;
use brine_wire::WireError;
use brine_wire::open_files::Reserve;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use super::listen;
use crate::cluster::ClusterView;
use crate::serve::{Master, Stage};

const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST_BYTES: usize = 16 << 10;

/// For a whole connection, which carries one request.
const CONNECTION_LIMIT: Duration = Duration::from_secs(10);

pub(crate) async fn listen(
    listener: TcpListener,
    stages: watch::Receiver<Stage>,
) -> anyhow::Result<Infallible> {
    let handle = |(stream, _)| serve(stream, stages.clone());
    Ok(listen::serve(
        MAX_CONNECTIONS,
        Reserve::FROM_OPERATORS,
        || listener.accept(),
        handle,
    )
    .await)
}

async fn serve(stream: TcpStream, stages: watch::Receiver<Stage>) -> Result<(), WireError> {
    let service = service_fn(|request| {
        let stage = stages.borrow().clone();
        async move { Ok::<_, Infallible>(respond(&request, &stage)) }
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .max_buf_size(MAX_REQUEST_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    WireError::within(CONNECTION_LIMIT, async {
        connection.await.map_err(|_| WireError::Protocol)
    })
    .await
}

fn respond<B>(request: &Request<B>, stage: &Stage) -> Response<String> {
    let (status, body) = match request.uri().path() {
        _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
            (StatusCode::METHOD_NOT_ALLOWED, "use GET\n".into())
        }
        "/metrics" => (StatusCode::OK, render(stage)),
        "/healthz" | "/health" => (StatusCode::OK, "ok\n".into()),
        "/readyz" | "/ready" => match readiness(stage) {
            Ok(()) => (StatusCode::OK, "ready\n".into()),
            Err(cause) => (StatusCode::SERVICE_UNAVAILABLE, cause + "\n"),
        },
        _ => (
            StatusCode::NOT_FOUND,
            "there are /metrics, /healthz and /readyz\n".into(),
        ),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(
        CONTENT_TYPE,
        HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"),
    );
    response
}

fn readiness(stage: &Stage) -> Result<(), String> {
    let master = stage.serving().map_err(|cause| cause.message)?;
    if !master.cluster.has_quorum() {
        Err("this master has no quorum".into())
    } else if let Some(cause) = master.cluster.condition.lock().trouble.clone() {
        Err(format!("this master gives way to the others: {cause}"))
    } else if !master.cluster.is_fit() {
        Err("this master is drained or stopping".into())
    } else if !master.minions.has_bus() {
        Err("this master's bus is down".into())
    } else {
        Ok(())
    }
}

#[derive(Default)]
struct Page(String);

impl Page {
    /// As Prometheus has it, only a counter's name ends in `_total`.
    fn series(&mut self, name: &str, help: &str, samples: &[(&str, impl Display)]) {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        // Writing to a string cannot fail.
        let _ = writeln!(
            self.0,
            "# HELP brine_{name} {help}\n# TYPE brine_{name} {kind}"
        );
        for (labels, value) in samples {
            let _ = writeln!(self.0, "brine_{name}{labels} {value}");
        }
    }

    fn one(&mut self, name: &str, help: &str, value: impl TryInto<u64>) {
        self.series(name, help, &[("", value.try_into().unwrap_or(u64::MAX))]);
    }
}

fn render(stage: &Stage) -> String {
    let mut page = Page::default();
    page.series(
        "build_info",
        "The release.",
        &[(concat!("{version=\"", env!("CARGO_PKG_VERSION"), "\"}"), 1)],
    );
    page.one(
        "ready",
        "Whether /readyz succeeds.",
        readiness(stage).is_ok(),
    );
    page.one(
        "has_quorum",
        "Whether a leader has confirmed a quorum lately.",
        stage
            .serving()
            .is_ok_and(|master| master.cluster.has_quorum()),
    );
    if let Some(master) = stage.master() {
        describe_cluster(&mut page, &master);
        describe_work(&mut page, &master);
        describe_health(&mut page, &master);
        if let Some(end) = crate::ca::upkeep::first_end(&master.ca) {
            page.one(
                "ca_end_timestamp_seconds",
                "When the first of the CA's own certificates and CRLs ends.",
                (end.micros() / 1_000_000).unsigned_abs(),
            );
            page.one(
                "ca_certificates_ending",
                "Certificates that end soon, or have just ended.",
                crate::ca::upkeep::ending_soon(&master.ca).len(),
            );
        }
    }
    page.0
}

fn describe_cluster(page: &mut Page, master: &Master) {
    let view = master.cluster.view();
    page.one(
        "is_leader",
        "Whether this master leads.",
        master.cluster.leads(),
    );
    page.one(
        "is_drained",
        "Whether this master is drained.",
        master.cluster.is_drained(),
    );
    page.one(
        "raft_term",
        "Raft's term, which every election raises.",
        master.cluster.node.term(),
    );
    page.one(
        "raft_applied_index",
        "The last log entry that is applied here.",
        master.cluster.node.applied_index(),
    );
    page.one("masters", "The members of the cluster.", view.members.len());
    page.one(
        "masters_reachable",
        "The members that answer this master, with itself.",
        1 + view
            .members
            .iter()
            .filter(|member| master.feeds.is_in_touch(member.id))
            .count(),
    );

    let ledger = master.cluster.read();
    let count = |state| ledger.keys().filter(|(_, key)| key.state == state).count() as u64;
    let states = [
        (r#"{state="accepted"}"#, KeyState::Accepted),
        (r#"{state="denied"}"#, KeyState::Denied),
        (r#"{state="rejected"}"#, KeyState::Rejected),
        (r#"{state="unaccepted"}"#, KeyState::Pending),
    ];
    page.series(
        "keys",
        "The keys in the ledger.",
        &states.map(|(labels, state)| (labels, count(state))),
    );
    page.one(
        "branches",
        "The accepted branches directly below.",
        ledger.accepted().filter(|(id, _)| id.is_branch()).count(),
    );
    page.one(
        "cluster_level",
        "The level of the cluster.",
        ledger.level().0,
    );
    page.one(
        "highest_level",
        "The highest level that this master supports.",
        Level::HIGHEST.0,
    );
    page.one("aes_epoch", "The epoch of the AES key.", ledger.epoch().0);
}

fn describe_work(page: &mut Page, master: &Master) {
    let now = master.cluster.clock.now();
    page.one(
        "minions_connected",
        "The minions at this master.",
        master.minions.dispatch.attached(),
    );
    page.one(
        "minion_conflicts",
        "The clones that wait at this master.",
        master.minions.clones.conflicts(now).0,
    );
    page.one(
        "syndics_connected",
        "The live links of branches at this master.",
        master.branches.live().len(),
    );
    page.one(
        "jobs_startable",
        "The jobs within their ttl.",
        master.minions.dispatch.startable_jobs(),
    );
    page.one(
        "job_history_bytes",
        "What the job history counts against job_history_bytes.",
        master.feeds.bytes(),
    );
    page.one(
        "logins_total",
        "Logins of accepted minions.",
        master.minions.logins.load(Ordering::Relaxed) + master.minions.dispatch.standbys_used(),
    );
    page.one(
        "jobs_published_total",
        "Jobs that this master has recorded.",
        master.jobs.recorded(),
    );
    page.one(
        "returns_total",
        "Results from the minions at this master.",
        master.minions.dispatch.returns(),
    );
    page.one(
        "bus_restarts_total",
        "Deaths of nats-server.",
        master.minions.bus_restarts.load(Ordering::Relaxed),
    );
}

fn describe_health(page: &mut Page, master: &Master) {
    let health = master.health();
    page.one(
        "minions_with_standby",
        "The minions here that hold a standby at another master.",
        health.with_standby,
    );
    page.one(
        "failed_returns_total",
        "Those of the results that failed, or were interrupted.",
        health.failed_returns,
    );
    let latency = health
        .quorum_latency
        .map(|latency| ("", latency.as_secs_f64()));
    page.series(
        "quorum_latency_seconds",
        "How long the last confirmation of the quorum took.",
        latency.as_slice(),
    );
    let uplinks = health.uplinks.map(|count| ("", count));
    page.series(
        "uplinks",
        "The live links from this master to the tier above.",
        uplinks.as_slice(),
    );
    let backup = health
        .last_backup
        .map_or(0, |time| time.to_jiff().as_second());
    page.one(
        "last_backup_timestamp_seconds",
        "When this master last sent a whole backup, or 0.",
        backup,
    );
    let label = |branch: &str| {
        format!(
            "{{branch=\"{}\"}}",
            branch.replace('\\', r"\\").replace('"', "\\\"")
        )
    };
    let branches = master.count_links(&master.branches.live());
    let labelled = Vec::from_iter(
        branches
            .iter()
            .map(|(branch, links)| (label(branch.name()), *links)),
    );
    let samples = Vec::from_iter(
        labelled
            .iter()
            .map(|(label, links)| (label.as_str(), *links)),
    );
    page.series(
        "branch_links",
        "The live links of each branch at this master.",
        &samples,
    );
}
