//! The console's files, which are built into the program.

use brine_http::{Response, StatusCode};

use crate::error::ApiError;
use crate::exchange::Exchange;

macro_rules! built_in {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("../../console/", $name)))),*] };
}

const FILES: &[(&str, &str)] = built_in![
    "console.css",
    "icon.svg",
    "main.js",
    "data.js",
    "dialog.js",
    "dom.js",
    "format.js",
    "parts.js",
    "route.js",
    "session.js",
    "views/audit.js",
    "views/certificates.js",
    "views/drills.js",
    "views/job.js",
    "views/jobs.js",
    "views/keys.js",
    "views/ledger.js",
    "views/login.js",
    "views/minion.js",
    "views/minions.js",
    "views/overview.js",
    "views/revisions.js",
    "views/run.js",
    "views/tokens.js"
];

/// Every view is this page, which reads its own URL.
pub(super) async fn page() -> Response {
    brine_http::respond(
        StatusCode::OK,
        "text/html; charset=utf-8",
        include_str!("../../console/index.html"),
    )
}

pub(super) async fn file(exchange: Exchange) -> Result<Response, ApiError> {
    let wanted = exchange.head.uri.path().strip_prefix("/console/assets/");
    let (name, content) = FILES
        .iter()
        .find(|(name, _)| Some(*name) == wanted)
        .ok_or_else(|| ApiError::not_found("the console has no such file"))?;
    let kind = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Ok(brine_http::respond(StatusCode::OK, kind, *content))
}
