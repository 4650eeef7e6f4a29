//! Why a request is not served, as the body of the answer says it.

use axum::response::IntoResponse;
use brine_client::ErrorKind;
use brine_http::{Fault, Response, StatusCode};
use brine_protocol::Value;
use serde_json::json;

use crate::exchange::Document;

#[derive(Debug)]
pub(crate) struct ApiError {
    pub(crate) status: StatusCode,
    kind: ErrorKind,
    /// A whole sentence for the caller.
    cause: String,
}

impl ApiError {
    pub(crate) fn new(status: StatusCode, kind: ErrorKind, cause: impl ToString) -> Self {
        let cause = cause.to_string();
        Self {
            status,
            kind,
            cause,
        }
    }

    pub(crate) fn bad_request(cause: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, ErrorKind::Invalid, cause)
    }

    pub(crate) fn not_found(cause: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, ErrorKind::NotFound, cause)
    }

    /// Also for a user who lacks a grant, as Salt's clients know no 403.
    pub(crate) fn unauthorized(cause: impl ToString) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, ErrorKind::Denied, cause)
    }

    /// `done` holds the results of what ran before the error.
    pub(crate) fn document(self, done: Vec<Value>) -> Value {
        json!({
            "status": self.status.as_u16(),
            "error": self.cause,
            "return": done,
            "kind": self.kind.name(),
        })
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status, Document::from(self.document(Vec::new()))).into_response()
    }
}

/// The status is that of the step that failed. The kind speaks of the whole request.
impl From<brine_client::Error> for ApiError {
    fn from(error: brine_client::Error) -> Self {
        let status = match error.of_last_step().kind() {
            ErrorKind::Denied => StatusCode::UNAUTHORIZED,
            ErrorKind::Invalid => StatusCode::BAD_REQUEST,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error.kind(), error.full_message())
    }
}

/// For a body that could not be read.
impl From<Fault> for ApiError {
    fn from(Fault { status, cause }: Fault) -> Self {
        let kind = match status {
            StatusCode::PAYLOAD_TOO_LARGE | StatusCode::REQUEST_TIMEOUT => ErrorKind::Limit,
            _ => ErrorKind::Invalid,
        };
        Self {
            status,
            kind,
            cause,
        }
    }
}
