//! Who is at the console, and whether its own pages have sent the request.

use std::fmt::Display;
use std::sync::Arc;

use axum::extract::{FromRequestParts, Query};
use axum::response::IntoResponse;
use brine_client::{Connection, Error, ErrorKind};
use brine_http::header::SET_COOKIE;
use brine_http::{Body, Head, Response, StatusCode};
use brine_protocol::access::Token;
use brine_protocol::operator::Request;
use brine_protocol::view::ViewRequest;
use brine_protocol::{Call, Value};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::clients;
use crate::error::ApiError;
use crate::exchange::{Document, Exchange, Session};
use crate::server::Api;

/// It is not that of Salt's routes, so it is good for nothing else.
const COOKIE: &str = "brine_console";

/// Another origin's page can set it only with a leave that the console never gives.
const MARK: &str = "x-brine-console";

/// Enough for the most keys of one change.
const MAX_BODY_BYTES: usize = 8 << 20;

pub(super) type Answer<T = Document> = Result<T, Refusal>;

/// Unlike Salt's clients, the console tells a missing grant, with 403, from a missing login.
pub(super) struct Refusal(pub(super) ApiError);

impl Refusal {
    pub(super) fn invalid(cause: impl Display) -> Self {
        Self(ApiError::bad_request(cause))
    }

    /// What the user saw no longer holds.
    pub(super) fn conflict(cause: impl Display) -> Self {
        Self(ApiError::new(
            StatusCode::CONFLICT,
            ErrorKind::Failed,
            cause,
        ))
    }

    fn forbidden(cause: impl Display) -> Self {
        Self(ApiError::new(
            StatusCode::FORBIDDEN,
            ErrorKind::Denied,
            cause,
        ))
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::Denied => Self::forbidden(error.full_message()),
            _ => Self(error.into()),
        }
    }
}

impl From<ApiError> for Refusal {
    fn from(error: ApiError) -> Self {
        Self(error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        self.0.into_response()
    }
}

fn require_own_page(exchange: &Exchange) -> Answer<()> {
    let is_own = exchange.header(MARK).is_some()
        && exchange
            .header("sec-fetch-site")
            .is_none_or(|site| site == "same-origin");
    is_own
        .then_some(())
        .ok_or_else(|| Refusal::forbidden("only the console's own pages may call this"))
}

pub(super) struct User(pub(super) Session);

impl FromRequestParts<Arc<Api>> for User {
    type Rejection = Refusal;

    async fn from_request_parts(head: &mut Head, api: &Arc<Api>) -> Answer<Self> {
        let exchange = Exchange::from_request_parts(head, api).await?;
        require_own_page(&exchange)?;
        Self::by_cookie(exchange).await
    }
}

impl User {
    /// For a request that changes nothing, and that a link may start.
    pub(super) async fn by_cookie(exchange: Exchange) -> Answer<Self> {
        let token = exchange
            .cookie(COOKIE)
            .filter(|token| !token.is_empty())
            .map(|token| Token(token.to_owned().into()));
        Ok(Self(
            exchange
                .into_session(token.ok_or_else(|| ApiError::unauthorized("log in"))?)
                .await?,
        ))
    }

    pub(super) fn api(&self) -> &Arc<Api> {
        &self.0.exchange.api
    }

    /// The way to the master, if `netapi_enable_clients` has the client of Salt's that does such things.
    pub(super) fn master(&self, client: &str) -> Answer<&Connection> {
        self.api().require(client).map_err(|_| {
            Refusal::forbidden(format_args!("netapi_enable_clients lacks {client}"))
        })?;
        Ok(&self.0.master)
    }

    pub(super) async fn runner(&self, call: Call) -> Answer<Value> {
        Ok(clients::runner(self.master("runner")?, &call, None).await?)
    }

    /// For what this daemon keeps itself. `grant` is the first function that needs it.
    pub(super) async fn require(&self, grant: &str) -> Answer<()> {
        let rights = self.master("runner")?.view(ViewRequest::Rights).await?;
        let is_held = rights["grants"]
            .as_array()
            .is_some_and(|all| all.contains(&grant.into()));
        is_held.then_some(()).ok_or_else(|| {
            Refusal::forbidden(format_args!(
                "permission denied: this needs the grant '@{}]",
                grant.replace('.', "': [")
            ))
        })
    }

    pub(super) fn query<T: DeserializeOwned>(&self) -> Answer<T> {
        Query::try_from_uri(&self.0.exchange.head.uri)
            .map(|Query(query)| query)
            .map_err(|fault| Refusal::invalid(fault.body_text()))
    }

    pub(super) async fn read<T: DeserializeOwned>(&self, body: Body) -> Answer<T> {
        serde_json::from_slice(&body.read(MAX_BODY_BYTES).await.map_err(ApiError::from)?)
            .map_err(Refusal::invalid)
    }
}

pub(super) async fn backends(exchange: Exchange) -> Document {
    json!(exchange.api.logins.backends()).into()
}

pub(super) async fn log_in(exchange: Exchange, body: Body) -> Answer<Response> {
    require_own_page(&exchange)?;
    let (Token(token), _) = exchange.check_password(body).await?;
    Ok((
        [(SET_COOKIE, exchange.api.cookie(COOKIE, &token, "/console"))],
        Document::from(json!({})),
    )
        .into_response())
}

pub(super) async fn log_out(
    User(Session {
        exchange, token, ..
    }): User,
) -> Answer<Response> {
    exchange.api.master.ask_one(&Request::LogOut(token)).await?;
    Ok((
        [(
            SET_COOKIE,
            exchange.api.cookie(COOKIE, "", "/console") + "; Max-Age=0",
        )],
        Document::from(json!({})),
    )
        .into_response())
}

pub(super) async fn describe(User(session): User) -> Answer {
    let mut rights = session.master.view(ViewRequest::Rights).await?;
    (rights["user"], rights["version"]) = (session.user.into(), env!("CARGO_PKG_VERSION").into());
    Ok(rights.into())
}
