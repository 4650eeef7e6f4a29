//! Where a request carries its token, and the routes that take a password.

use brine_client::ErrorKind;
use brine_http::header::{COOKIE, HeaderValue, SET_COOKIE};
use brine_http::{Body, Response, StatusCode};
use brine_protocol::access::Token;
use brine_protocol::operator::{Request, Response as Answer};
use brine_protocol::{Timestamp, Value};
use serde_json::json;

use super::{Exchange, no_credentials};
use crate::error::ApiError;
use crate::login::{Credentials, Proof};

const MAX_LOGIN_BYTES: usize = 16 << 10;

const TOKEN_HEADER: &str = "x-auth-token";

impl Exchange<'_> {
    pub(super) fn token(&self) -> Option<Token> {
        let cookie = || {
            let mut cookies = self.header(COOKIE.as_str())?.split(';');
            cookies.find_map(|cookie| cookie.trim().strip_prefix("session_id="))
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
    pub(super) fn proofs(&self, body: &[u8]) -> Result<Vec<Option<Proof>>, ApiError> {
        Ok(self.decode(body)?.iter_mut().map(Proof::take).collect())
    }

    /// The user of a token that holds. A master of 0.1.0 does not name them.
    pub(super) async fn check_token(&self, token: &Token) -> Result<String, ApiError> {
        let request = Request::CheckToken(token.clone());
        Ok(match self.api.master.ask_one(&request).await? {
            Some(Answer::LoggedIn { login, .. }) => login.identity.to_string(),
            _ => String::new(),
        })
    }

    /// The token, and what Salt says of it.
    pub(super) async fn authenticate(
        &self,
        credentials: Credentials,
    ) -> Result<(Token, Value), ApiError> {
        let answer = self
            .api
            .logins
            .log_in(&self.api.master, &self.peer, credentials)
            .await?;
        let Some(Answer::LoggedIn {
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

    pub(super) async fn log_in(&self, body: Body, is_session: bool) -> Result<Response, ApiError> {
        let proofs = self.proofs(&body.read(MAX_LOGIN_BYTES).await?)?;
        let Some(Some(Proof::Password(credentials))) = proofs.into_iter().next() else {
            return Err(ApiError::unauthorized("send username, password and eauth"));
        };
        let (Token(token), facts) = self.authenticate(credentials).await?;
        if !is_session {
            return Ok(self.ok(json!([facts])));
        }
        let mut response = self.ok(json!({ "return": [facts] }));
        let cookie = format!("session_id={}; {}", *token, self.api.cookie_terms);
        response
            .headers_mut()
            .extend(HeaderValue::try_from(cookie).map(|value| (SET_COOKIE, value)));
        if let Ok(value) = HeaderValue::from_str(&token) {
            response.headers_mut().insert(TOKEN_HEADER, value);
        }
        Ok(response)
    }

    /// Each lowstate brings its own credentials.
    pub(super) async fn run(&self, body: Body) -> Result<Response, ApiError> {
        let body = body.read(self.api.max_body_bytes).await?;
        let (mut clients, mut user) = (Vec::new(), String::new());
        for proof in self.proofs(&body)? {
            let token = match proof.ok_or_else(no_credentials)? {
                Proof::Password(credentials) => self.authenticate(credentials).await?.0,
                Proof::Token(token) => token,
            };
            user = self.check_token(&token).await?;
            clients.push(self.api.master.acting_for(token));
        }
        let mut all = self.decode(&body)?;
        for fields in &mut all {
            Proof::take(fields);
        }
        let work = clients.into_iter().zip(all).collect();
        self.carry_out(user, work, false).await
    }
}
