//! Where a request carries its token, and the routes that take a password.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::response::IntoResponse;
use brine_client::ErrorKind;
use brine_http::header::SET_COOKIE;
use brine_http::{Body, Head, Response, StatusCode};
use brine_protocol::access::Token;
use brine_protocol::operator::{Request, Response as Said};
use brine_protocol::{Timestamp, Value};
use serde_json::json;

use super::{Answer, carry_out};
use crate::error::ApiError;
use crate::exchange::{Document, Exchange, Session};
use crate::login::{Credentials, Proof};
use crate::server::Api;

const MAX_LOGIN_BYTES: usize = 16 << 10;

pub(super) const TOKEN_HEADER: &str = "x-auth-token";
const COOKIE: &str = "session_id";

impl FromRequestParts<Arc<Api>> for Session {
    type Rejection = ApiError;

    async fn from_request_parts(head: &mut Head, api: &Arc<Api>) -> Answer<Self> {
        Self::of(Exchange::from_request_parts(head, api).await?).await
    }
}

impl Session {
    pub(super) async fn of(exchange: Exchange) -> Answer<Self> {
        let token = exchange.token().ok_or_else(no_credentials)?;
        exchange.into_session(token).await
    }
}

fn no_credentials() -> ApiError {
    ApiError::unauthorized("this route needs a token, which /login gives")
}

impl Exchange {
    fn token(&self) -> Option<Token> {
        let is_listed = |origin: &str| {
            self.api
                .config
                .origins
                .iter()
                .flatten()
                .any(|listed| listed == origin)
        };
        let cookie = || {
            self.cookie(COOKIE).filter(|_| {
                !self.is_from_elsewhere() || self.header("origin").is_some_and(is_listed)
            })
        };
        // A browser's EventSource can set no header.
        let query = || {
            let mut names = ["token", "salt_token"]
                .into_iter()
                .filter(|_| self.head.uri.path() == "/events");
            names.find_map(|name| brine_http::query(&self.head, name))
        };
        let token = self.header(TOKEN_HEADER).map(str::to_owned).or_else(query);
        Some(Token(token.or_else(|| Some(cookie()?.to_owned()))?.into()))
    }

    /// Each lowstate's credentials. Decoded, a body can take a hundred times its size, so a
    /// stranger's must not be kept while they are checked.
    fn proofs(&self, body: &[u8]) -> Answer<Vec<Option<Proof>>> {
        Ok(self.decode(body)?.iter_mut().map(Proof::take).collect())
    }

    async fn prove(&self, proof: Option<Proof>) -> Answer<Token> {
        match proof.ok_or_else(no_credentials)? {
            Proof::Password(credentials) => Ok(self.authenticate(credentials).await?.0),
            Proof::Token(token) => Ok(token),
        }
    }

    /// As in Salt, a form may carry a password in place of a token.
    pub(super) async fn session_by_body(self, body: &[u8]) -> Answer<Session> {
        let proof = self.proofs(body)?.into_iter().next().flatten();
        let token = self.prove(proof.or(self.token().map(Proof::Token))).await?;
        self.into_session(token).await
    }

    pub(crate) async fn check_password(&self, body: Body) -> Answer<(Token, Value)> {
        let proofs = self.proofs(&body.read(MAX_LOGIN_BYTES).await?)?;
        let Some(Some(Proof::Password(credentials))) = proofs.into_iter().next() else {
            return Err(ApiError::unauthorized("send username, password and eauth"));
        };
        self.authenticate(credentials).await
    }

    /// The token, and what Salt says of it.
    async fn authenticate(&self, credentials: Credentials) -> Result<(Token, Value), ApiError> {
        let answer = self
            .api
            .logins
            .log_in(&self.api.master, &self.peer, credentials)
            .await?;
        let Some(Said::LoggedIn {
            token,
            login,
            perms,
        }) = answer
        else {
            return Err(ApiError::new(
                StatusCode::BAD_GATEWAY,
                ErrorKind::Failed,
                "the master gave no token; are both of one release?",
            ));
        };
        tracing::info!("{} logged in from {}", login.identity, self.peer.address);
        let seconds = |time: Timestamp| time.micros() as f64 / 1e6;
        let name = &login.identity.name;
        let eauth = login.identity.backend().map(|one| one.name());
        let facts = json!({
            "token": *token.0, "expire": seconds(login.expires), "start": seconds(login.start),
            "user": name, "name": name, "eauth": eauth, "perms": perms,
        });
        Ok((token, facts))
    }
}

pub(super) async fn invite() -> Document {
    json!({ "status": "401 Unauthorized", "return": "Please log in" }).into()
}

pub(super) async fn log_in(exchange: Exchange, body: Body) -> Answer<Response> {
    let (Token(token), facts) = exchange.check_password(body).await?;
    let cookie = [(SET_COOKIE, exchange.api.cookie(COOKIE, &token, "/"))];
    Ok((
        cookie,
        [(TOKEN_HEADER, token.as_str())],
        Document::from(json!({ "return": [facts] })),
    )
        .into_response())
}

pub(super) async fn token(exchange: Exchange, body: Body) -> Answer {
    Ok(json!([exchange.check_password(body).await?.1]).into())
}

pub(super) async fn log_out(
    Session {
        exchange, token, ..
    }: Session,
) -> Answer {
    exchange.api.master.ask_one(&Request::LogOut(token)).await?;
    Ok(json!({ "return": "Your token has been cleared" }).into())
}

/// Each lowstate brings its own credentials.
pub(super) async fn run(exchange: Exchange, body: Body) -> Answer<Response> {
    let body = body.read(exchange.api.config.max_body_bytes).await?;
    let (mut clients, mut user) = (Vec::new(), String::new());
    for proof in exchange.proofs(&body)? {
        let token = exchange.prove(proof).await?;
        user = exchange.check_token(&token).await?;
        clients.push(exchange.api.master.acting_for(token));
    }
    let mut all = exchange.decode(&body)?;
    for fields in &mut all {
        Proof::take(fields);
    }
    carry_out(
        &exchange.api,
        user,
        clients.into_iter().zip(all).collect(),
        false,
    )
    .await
}
