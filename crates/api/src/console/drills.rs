//! Runs the rehearsal, and keeps its reports on this host.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use brine_http::header::{CONTENT_SECURITY_POLICY, HeaderValue};
use brine_http::{Response, StatusCode};
use brine_os::files::{self, Readers};
use brine_rehearsal::{Plan, Rehearsal, report_stem};
use parking_lot::Mutex;
use serde_json::json;
use tokio::task::block_in_place;

use super::{Answer, Refusal, User};
use crate::error::ApiError;
use crate::exchange::Exchange;
use crate::server::Api;

/// Older ones are removed.
const KEPT_REPORTS: usize = 100;

/// A report has styles of its own, and gets no scripts and no origin.
const REPORT_POLICY: &str =
    "sandbox; default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'";

pub(super) struct Drills {
    folder: PathBuf,
    /// Held from before a rehearsal is prepared, until its reports are written.
    turn: Arc<tokio::sync::Mutex<()>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// With who has started it.
    running: Option<(Arc<Rehearsal>, String)>,
    /// The master that is being drained, or was last.
    draining: Option<String>,
    /// How the last one has ended, unless it has passed.
    failure: Option<String>,
    is_closing: bool,
}

impl Drills {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            turn: Arc::default(),
            state: Mutex::default(),
        }
    }

    fn stop(&self) {
        self.state
            .lock()
            .running
            .iter()
            .for_each(|(rehearsal, _)| rehearsal.stop());
    }

    pub(super) async fn put_back(&self) {
        self.state.lock().is_closing = true;
        self.stop();
        drop(self.turn.lock().await);
    }

    /// The names of the reports without their endings, the latest first.
    fn reports(&self) -> Vec<String> {
        let names = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let mut stems =
            Vec::from_iter(names.filter_map(|file| {
                Some(file.file_name().to_str()?.strip_suffix(".html")?.to_owned())
            }));
        stems.sort_by(|a, b| b.cmp(a));
        stems
    }

    async fn play(&self, rehearsal: &Rehearsal) -> anyhow::Result<()> {
        let (stem, report) = (report_stem(), rehearsal.play().await);
        let stem = format!("{stem}-{}", report.verdict().to_lowercase());
        block_in_place(|| {
            for (ending, text) in [("json", report.json()?), ("html", report.html())] {
                files::replace(
                    &self.folder.join(format!("{stem}.{ending}")),
                    text.as_bytes(),
                    Readers::Owner,
                )?;
            }
            for old in self.reports().iter().skip(KEPT_REPORTS) {
                ["json", "html"].iter().for_each(|ending| {
                    drop(fs::remove_file(self.folder.join(format!("{old}.{ending}"))))
                });
            }
            anyhow::ensure!(report.passed, "{}", report.summary());
            Ok(())
        })
    }
}

pub(super) async fn list(user: User) -> Answer {
    user.require("cluster.status").await?;
    let drills = &user.api().console.drills;
    let reports = block_in_place(|| drills.reports());
    let State {
        running,
        draining,
        failure,
        ..
    } = &*drills.state.lock();
    let running = running.as_ref().map(|(rehearsal, user)| json!({"user": user, "draining": draining, "is_stopping": rehearsal.is_stopped(), "timeline": rehearsal.timeline()}));
    Ok(json!({"running": running, "failure": failure, "reports": reports}).into())
}

pub(super) async fn start(user: User) -> Answer {
    user.require("cluster.operate").await?;
    let (api, master): (Arc<Api>, _) = (user.api().clone(), user.master("local")?);
    let drills = &api.console.drills;
    let turn = drills
        .turn
        .clone()
        .try_lock_owned()
        .map_err(|_| Refusal::conflict("a rehearsal is under way"))?;
    let failed = |error: anyhow::Error| Refusal::conflict(format_args!("{error:#}"));
    files::private_folder(&drills.folder).map_err(|error| failed(error.into()))?;
    let plan = Plan::of(&master.status().await?).map_err(failed)?;
    let mut rehearsal = Rehearsal::prepare(master, plan).await.map_err(failed)?;
    let told = api.clone();
    rehearsal.on_drain =
        Box::new(move |name| told.console.drills.state.lock().draining = Some(name.into()));
    rehearsal.owner = Some(api.master.clone());
    let rehearsal = Arc::new(rehearsal);
    match &mut *drills.state.lock() {
        State {
            is_closing: true, ..
        } => return Err(Refusal::conflict("brine-api is stopping")),
        state => {
            *state = State {
                running: Some((rehearsal.clone(), user.0.user.clone())),
                ..State::default()
            }
        }
    }
    tracing::warn!("{} starts a rehearsal", user.0.user.escape_debug());
    tokio::spawn(async move {
        let (_turn, drills) = (turn, &api.console.drills);
        let failure = drills
            .play(&rehearsal)
            .await
            .err()
            .map(|error| format!("{error:#}"));
        failure.iter().for_each(|cause| {
            tracing::warn!("the rehearsal has not passed: {}", cause.escape_debug())
        });
        let mut state = drills.state.lock();
        (state.running, state.failure) = (None, failure);
    });
    Ok(json!({}).into())
}

pub(super) async fn stop(user: User) -> Answer {
    user.require("cluster.operate").await?;
    user.api().console.drills.stop();
    Ok(json!({}).into())
}

pub(super) async fn report(exchange: Exchange) -> Answer<Response> {
    let user = User::by_cookie(exchange).await?;
    user.require("cluster.status").await?;
    let (drills, wanted) = (
        &user.api().console.drills,
        brine_http::segments(&user.0.exchange.head).pop(),
    );
    let page = block_in_place(|| {
        let stem = drills
            .reports()
            .into_iter()
            .find(|stem| Some(stem) == wanted.as_ref())?;
        fs::read(drills.folder.join(stem + ".html")).ok()
    });
    let page = page.ok_or_else(|| ApiError::not_found("this host has no such report"))?;
    let mut response = brine_http::respond(StatusCode::OK, "text/html; charset=utf-8", page);
    response.headers_mut().insert(
        CONTENT_SECURITY_POLICY,
        HeaderValue::from_static(REPORT_POLICY),
    );
    Ok(response)
}
