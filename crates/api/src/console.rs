//! The web console: its pages, and the routes that only those pages call.
//!
//! Those routes are no interface for other programs, and change with the pages.

mod assets;
mod audit;
mod certificates;
mod drills;
mod jobs;
mod keys;
mod minions;
mod overview;
mod revisions;
mod user;

use std::sync::Arc;

use axum::Router;
use axum::middleware::map_response;
use axum::routing::{any, get, post};
use brine_config::MasterConfig;
use brine_http::Response;
use brine_http::header::{HeaderName, HeaderValue};
use brine_protocol::FleetPath;

use self::user::{Answer, Refusal, User};
use crate::error::ApiError;
use crate::server::Api;

/// A page may run only the console's own scripts, and those cannot turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

/// The rows of one page of a list.
const ROWS: usize = 50;

pub(crate) struct Console {
    drills: drills::Drills,
    refusals: overview::Refusals,
}

impl Console {
    pub(crate) fn new(config: &MasterConfig) -> Self {
        Self {
            drills: drills::Drills::new(config.daemon.cachedir.join("drills")),
            refusals: Default::default(),
        }
    }

    /// Ends a rehearsal that is under way, and waits until no master is drained for it.
    pub(crate) async fn put_back(&self) {
        self.drills.put_back().await;
    }
}

pub(crate) fn router() -> Router<Arc<Api>> {
    let unknown =
        async || ApiError::not_found("the console has no such route; load the page again");
    Router::new()
        .route("/console", get(assets::page))
        .route("/console/{*view}", get(assets::page))
        .route("/console/assets/{*name}", get(assets::file))
        .route("/console/reports/{name}", get(drills::report))
        .route("/console/api/{*other}", any(unknown))
        .route("/console/api/login", get(user::backends).post(user::log_in))
        .route("/console/api/logout", post(user::log_out))
        .route("/console/api/session", get(user::describe))
        .route("/console/api/overview", get(overview::show))
        .route("/console/api/minions", get(minions::list))
        .route("/console/api/minion", get(minions::show))
        .route("/console/api/keys", get(keys::list).post(keys::change))
        .route("/console/api/ledger", get(keys::ledger))
        .route(
            "/console/api/tokens",
            get(keys::tokens).post(keys::new_token),
        )
        .route("/console/api/revoke-token", post(keys::revoke_token))
        .route(
            "/console/api/certificates",
            get(certificates::list).post(certificates::change),
        )
        .route("/console/api/jobs", get(jobs::list).post(jobs::start))
        .route("/console/api/outcomes", get(jobs::outcomes))
        .route("/console/api/preview", post(jobs::preview))
        .route("/console/api/job", get(jobs::watch).post(jobs::control))
        .route("/console/api/unfinished", get(jobs::unfinished))
        .route("/console/api/revisions", get(revisions::list))
        .route("/console/api/diff", get(revisions::diff))
        .route("/console/api/rollback", post(revisions::roll_back))
        .route("/console/api/audit", get(audit::search))
        .route("/console/api/drills", get(drills::list).post(drills::start))
        .route("/console/api/stop-drill", post(drills::stop))
        .layer(map_response(protect))
}

async fn protect(mut response: Response) -> Response {
    for (name, value) in [
        ("content-security-policy", POLICY),
        ("cross-origin-opener-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
        ("referrer-policy", "same-origin"),
    ] {
        response
            .headers_mut()
            .entry(HeaderName::from_static(name))
            .or_insert(HeaderValue::from_static(value));
    }
    response
}

/// `None` for this cluster, which has the empty path.
fn read_branch(text: &str) -> Answer<Option<FleetPath>> {
    let path = Some(text.trim_matches('/')).filter(|path| !path.is_empty());
    path.map(|path| {
        format!("{path}/")
            .parse()
            .map_err(|cause| Refusal::invalid(format_args!("branch: {cause}")))
    })
    .transpose()
}

/// Its start, if it is long.
fn clip(text: &str, max_bytes: usize) -> String {
    match text.floor_char_boundary(max_bytes) {
        end if end < text.len() => format!("{}… ({} more bytes)", &text[..end], text.len() - end),
        _ => text.to_owned(),
    }
}
