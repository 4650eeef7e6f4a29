//! HTTP/1.1 for callers that are not trusted: every connection, head and body is bounded.

mod form;
mod server;
pub mod tls;

use std::convert::Infallible;
use std::time::Duration;

use axum::extract::{FromRequest, Request};
pub use axum::response::Response;
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Body as _;
use hyper::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderValue, X_CONTENT_TYPE_OPTIONS};
pub use hyper::http::request::Parts as Head;
pub use hyper::{Method, StatusCode, header};

pub use self::form::{pairs, query, segments};
pub use self::server::{Peer, Security, serve};

const BODY_LIMIT: Duration = Duration::from_secs(30);

/// A request's body, which can be read only under a limit.
pub struct Body(axum::body::Body);

impl<S: Sync> FromRequest<S> for Body {
    type Rejection = Infallible;

    async fn from_request(request: Request, _: &S) -> Result<Self, Infallible> {
        Ok(Self(request.into_body()))
    }
}

/// A request that is not served.
#[derive(Debug)]
pub struct Fault {
    pub status: StatusCode,
    /// A whole sentence for the caller.
    pub cause: String,
}

impl Fault {
    pub fn new(status: StatusCode, cause: impl ToString) -> Self {
        let cause = cause.to_string();
        Self { status, cause }
    }

    pub fn bad_request(cause: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause)
    }
}

impl Body {
    /// For a router, whose handlers take the body out again.
    pub fn into_request(self, head: Head) -> Request {
        Request::from_parts(head, self.0)
    }

    pub async fn read(self, max_bytes: usize) -> Result<Bytes, Fault> {
        let too_large = || {
            let cause = format!("the body has over {max_bytes} bytes");
            Fault::new(StatusCode::PAYLOAD_TOO_LARGE, cause)
        };
        if self.0.size_hint().lower() > max_bytes as u64 {
            return Err(too_large());
        }
        match tokio::time::timeout(BODY_LIMIT, Limited::new(self.0, max_bytes).collect()).await {
            Ok(Ok(whole)) => Ok(whole.to_bytes()),
            Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
            Ok(Err(_)) => Err(Fault::bad_request("the body is cut short")),
            Err(_) => Err(Fault::new(
                StatusCode::REQUEST_TIMEOUT,
                "the body came too slowly",
            )),
        }
    }
}

pub fn respond(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = labelled(content_type, body.into().into());
    *response.status_mut() = status;
    response
}

/// Sends each piece as it comes. The stream is dropped when the caller hangs up.
pub fn stream(
    content_type: &'static str,
    pieces: impl Stream<Item = String> + Send + 'static,
) -> Response {
    labelled(
        content_type,
        axum::body::Body::from_stream(pieces.map(Ok::<_, Infallible>)),
    )
}

/// An answer may quote what a caller sent, so no browser may guess that it is a page.
fn labelled(content_type: &'static str, body: axum::body::Body) -> Response {
    let mut response = Response::new(body);
    for (name, value) in [
        (CONTENT_TYPE, content_type),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-store"),
    ] {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    response
}
