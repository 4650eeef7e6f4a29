//! What all requests share, and what happens before and after each is routed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::http::Uri;
use brine_access::{Share, Shares, Throttle};
use brine_client::{Connection, ErrorKind};
use brine_config::{ApiConfig, ApiTls, MasterConfig};
use brine_http::header::ACCEPT;
use brine_http::{Body, Head, Method, Peer, Response, StatusCode};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tower::ServiceExt;

use crate::console::{self, Console};
use crate::error::ApiError;
use crate::exchange::Document;
use crate::login::Logins;
use crate::lowstate::CLIENTS;
use crate::routes;

/// Requests that are being carried out, also for callers that have hung up. One user alone gets 576.
const MAX_RUNNING: usize = 768;

pub(crate) struct Api {
    pub(crate) master: Connection,
    pub(crate) config: ApiConfig,
    pub(crate) logins: Logins,
    pub(crate) clients: Vec<&'static str>,
    pub(crate) console: Console,
    running: Shares<String>,
    log: Mutex<Throttle<()>>,
}

impl Api {
    pub(crate) fn new(master: Connection, config: &MasterConfig) -> Self {
        let is_enabled = |client: &&str| {
            (config.api.clients.as_ref())
                .is_none_or(|listed| listed.iter().any(|one| one == client))
        };
        Self {
            master,
            config: config.api.clone(),
            logins: Logins::new(config.access.clone()),
            clients: CLIENTS.into_iter().filter(is_enabled).collect(),
            console: Console::new(config),
            running: Shares::new(MAX_RUNNING),
            log: Mutex::new(Throttle::new(1000, Duration::from_millis(100))),
        }
    }

    pub(crate) fn router(self: &Arc<Self>) -> Router {
        let salt = routes::router(&self.config);
        let all = if self.config.has_console {
            salt.merge(console::router())
        } else {
            salt
        };
        all.with_state(self.clone())
    }

    pub(crate) async fn respond(
        self: Arc<Self>,
        router: Router,
        peer: Peer,
        mut head: Head,
        body: Body,
    ) -> Response {
        // The log leaves out the query, which may hold a token.
        let line = format!(
            "{} {:?} from {}",
            head.method,
            head.uri.path(),
            peer.address
        );
        let kinds = head
            .headers
            .get(ACCEPT)
            .and_then(|kinds| kinds.to_str().ok());
        let wants_yaml =
            kinds.is_some_and(|kinds| kinds.contains("yaml") && !kinds.contains("json"));
        head.uri = normal_form(&head).unwrap_or(head.uri);
        // An open console asks again every few seconds.
        let is_routine = head.method == Method::GET && head.uri.path().starts_with("/console/");
        head.extensions.insert(peer);
        let Ok(response) = router.oneshot(body.into_request(head)).await;
        let response = Document::write_out(response, wants_yaml);
        match response.status().as_u16() {
            status if is_routine && status != 403 => tracing::debug!("{line}: {status}"),
            _ if self.log.lock().take((), Instant::now()).is_err() => {}
            status @ (401 | 403 | 429) => tracing::warn!("refused {line}: {status}"),
            status => tracing::info!("{line}: {status}"),
        }
        response
    }

    pub(crate) fn require(&self, client: &str) -> Result<(), ApiError> {
        match self.clients.contains(&client) {
            true => Ok(()),
            false => Err(ApiError::bad_request(format_args!(
                "netapi_enable_clients lacks {client}"
            ))),
        }
    }

    /// Counts a request as under way, until the share is dropped.
    pub(crate) fn take_share(&self, user: String) -> Result<Share<String>, ApiError> {
        let busy = || {
            ApiError::new(
                StatusCode::SERVICE_UNAVAILABLE,
                ErrorKind::Limit,
                "too many requests are under way; nothing was sent",
            )
        };
        self.running.take(user).ok_or_else(busy)
    }

    /// Gives the work a task of its own, so that a caller that hangs up does not leave it half done.
    pub(crate) async fn see_through<T: Send + 'static>(
        &self,
        user: String,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Result<T, ApiError> {
        let share = self.take_share(user)?;
        let task = tokio::spawn(async move { (work.await, share).0 });
        task.await.map_err(|error| {
            ApiError::new(
                StatusCode::INTERNAL_SERVER_ERROR,
                ErrorKind::OutcomeUnknown,
                error,
            )
        })
    }

    /// The value of a `Set-Cookie` header.
    pub(crate) fn cookie(&self, name: &str, value: &str, path: &str) -> String {
        let secure = if self.config.tls == ApiTls::Off {
            ""
        } else {
            "; Secure"
        };
        format!("{name}={value}; Path={path}; HttpOnly; SameSite=Strict{secure}")
    }
}

/// Clients join a base and a route with one slash too many, end a route with one, or escape its letters.
fn normal_form(head: &Head) -> Option<Uri> {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'-')
        .remove(b'.')
        .remove(b'_')
        .remove(b'~')
        .remove(b'*');
    let parts = Vec::from_iter(
        brine_http::segments(head)
            .iter()
            .map(|part| utf8_percent_encode(part, ESCAPED).to_string()),
    );
    let query = head
        .uri
        .query()
        .map(|query| format!("?{query}"))
        .unwrap_or_default();
    format!("/{}{query}", parts.join("/")).parse().ok()
}
