//! What a handler is given of a request, and what it answers with.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::response::IntoResponse;
use brine_client::{Connection, ErrorKind};
use brine_http::header::{CONTENT_LENGTH, CONTENT_TYPE, COOKIE};
use brine_http::{Head, Peer, Response, StatusCode};
use brine_protocol::Value;
use brine_protocol::access::Token;
use brine_protocol::operator::{Request, Response as Answer};
use brine_yaml::Emitter;

use crate::body::{self, Fields};
use crate::error::ApiError;
use crate::server::Api;

/// One request, from anyone.
pub(crate) struct Exchange {
    pub(crate) api: Arc<Api>,
    pub(crate) peer: Peer,
    pub(crate) head: Head,
}

impl FromRequestParts<Arc<Api>> for Exchange {
    type Rejection = ApiError;

    async fn from_request_parts(head: &mut Head, api: &Arc<Api>) -> Result<Self, ApiError> {
        let peer = head.extensions.get::<Peer>().cloned();
        let peer = peer.ok_or_else(|| {
            ApiError::new(
                StatusCode::INTERNAL_SERVER_ERROR,
                ErrorKind::Failed,
                "the caller is unknown",
            )
        })?;
        Ok(Self {
            api: api.clone(),
            peer,
            head: head.clone(),
        })
    }
}

/// One request, whose token holds.
pub(crate) struct Session {
    pub(crate) exchange: Exchange,
    pub(crate) token: Token,
    /// Empty if the master is of 0.1.0.
    pub(crate) user: String,
    /// With that user's rights.
    pub(crate) master: Connection,
}

impl Exchange {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.head.headers.get(name)?.to_str().ok()
    }

    pub(crate) fn cookie(&self, name: &str) -> Option<&str> {
        let mut cookies = self.header(COOKIE.as_str())?.split(';');
        cookies.find_map(|cookie| cookie.trim().strip_prefix(name)?.strip_prefix('='))
    }

    /// Whether a browser has sent it for a page of another origin. One on another port of this host gets the cookies too.
    pub(crate) fn is_from_elsewhere(&self) -> bool {
        match (self.header("sec-fetch-site"), self.header("origin")) {
            (Some(site), _) => !matches!(site, "same-origin" | "none"),
            (None, Some(origin)) => {
                origin.split_once("://").map(|(_, host)| host) != self.header("host")
            }
            (None, None) => false,
        }
    }

    /// The path after its first part.
    pub(crate) fn tail(&self) -> String {
        brine_http::segments(&self.head)
            .get(1..)
            .unwrap_or_default()
            .join("/")
    }

    pub(crate) fn decode(&self, body: &[u8]) -> Result<Vec<Fields>, ApiError> {
        body::decode(self.header(CONTENT_TYPE.as_str()).unwrap_or_default(), body)
    }

    /// The user of a token that holds. A master of 0.1.0 does not name them.
    pub(crate) async fn check_token(&self, token: &Token) -> Result<String, ApiError> {
        Ok(
            match self
                .api
                .master
                .ask_one(&Request::CheckToken(token.clone()))
                .await?
            {
                Some(Answer::LoggedIn { login, .. }) => login.identity.to_string(),
                _ => String::new(),
            },
        )
    }

    pub(crate) async fn into_session(self, token: Token) -> Result<Session, ApiError> {
        Ok(Session {
            user: self.check_token(&token).await?,
            master: self.api.master.acting_for(token.clone()),
            token,
            exchange: self,
        })
    }
}

/// The body of an answer. It is written out once the route has returned, as JSON or as YAML.
#[derive(Clone)]
pub(crate) struct Document(Arc<Value>);

impl From<Value> for Document {
    fn from(value: Value) -> Self {
        Self(value.into())
    }
}

impl IntoResponse for Document {
    fn into_response(self) -> Response {
        axum::Extension(self).into_response()
    }
}

impl Document {
    pub(crate) fn write_out(mut response: Response, as_yaml: bool) -> Response {
        let Some(Self(value)) = response.extensions_mut().remove() else {
            return response;
        };
        let mut written = match as_yaml {
            true => brine_http::respond(
                response.status(),
                "application/x-yaml",
                format!("{}\n", Emitter::for_people(Some(2)).display(&value)),
            ),
            false => brine_http::respond(response.status(), "application/json", value.to_string()),
        };
        response.headers_mut().remove(CONTENT_LENGTH);
        written
            .headers_mut()
            .extend(std::mem::take(response.headers_mut()));
        written
    }
}
