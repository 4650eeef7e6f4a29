//! Requests over HTTP and HTTPS.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use brine_protocol::{Map, Value};
use serde_json::json;
use ureq::http::{Request, Response};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Body};

use crate::function::{Module, functions};
use crate::job::Job;
use crate::reply::{Answer, Reply, invalid};
use crate::text::{self, plain};

pub(crate) const MODULE: Module = Module {
    name: "http",
    doc: "Requests over HTTP and HTTPS. Certificates are checked against those of the host, and the\n\
          minion's `https_proxy`, `http_proxy` and `no_proxy` variables are heeded.",
    functions: &[],
    added: &[FUNCTIONS],
};

/// How long a server may take to accept a connection, or to send any more.
const PATIENCE: Duration = Duration::from_secs(60);

functions!(
    /// Makes a request, and returns a mapping with its `body`. If that fails, or the status is 400
    /// or more, the mapping has `error` and `status` instead.
    ///
    /// - `params`: a mapping for the query string. `data` is the body to send.
    /// - `decode`: adds the body, read as JSON, as `dict`.
    /// - `status`, `headers`, `text`: each adds the entry of that name.
    fn query(
        job: Job,
        url: String,
        #[default("GET")] method: String,
        #[keyword] params: Option<Map<String, Value>>,
        #[keyword] data: Option<String>,
        #[keyword] header_dict: Option<Map<String, Value>>,
        #[keyword] username: Option<String>,
        #[keyword] password: Option<String>,
        #[keyword] decode: bool,
        #[keyword] decode_type: Option<String>,
        #[keyword] status: bool,
        #[keyword] headers: bool,
        #[keyword] text: bool,
        #[keyword]
        #[default("True")]
        verify_ssl: bool,
        #[keyword] _backend: Option<String>,
        #[keyword] _raise_error: bool,
    ) -> Answer<Reply> {
        if decode_type.is_some_and(|kind| kind != "json" && kind != "auto") {
            return Err(invalid("decode_type must be json"));
        }
        let mut query = form_urlencoded::Serializer::new(String::new());
        for (name, value) in params.iter().flatten() {
            query.append_pair(name, &plain(value));
        }
        let url = match (query.finish(), url.contains('?')) {
            (query, _) if query.is_empty() => url,
            (query, has_query) => format!("{url}{}{query}", if has_query { '&' } else { '?' }),
        };
        let mut request = Request::builder().method(&*method.to_uppercase()).uri(&url);
        for (name, value) in header_dict.iter().flatten() {
            request = request.header(name, &*plain(value));
        }
        if let Some((user, password)) = username.zip(password) {
            let login = BASE64_STANDARD.encode(format!("{user}:{password}"));
            request = request.header("Authorization", format!("Basic {login}"));
        }
        let agent = agent(verify_ssl);
        let sent = match data {
            Some(data) => agent.run(request.body(data)?),
            None => agent.run(request.body(())?),
        };
        let response = match sent {
            Ok(response) => response,
            Err(error) => {
                let status = if let ureq::Error::StatusCode(code) = error {
                    code
                } else {
                    0
                };
                return Ok(Reply::new(
                    json!({"error": error.to_string(), "status": status}),
                    1,
                ));
            }
        };
        let (head, body) = response.into_parts();
        let mut bytes = Vec::new();
        // The body may stand in the result three times.
        let room = job.room / 4;
        body.into_reader()
            .take(room as u64 + 1)
            .read_to_end(&mut bytes)?;
        let (body, true) = text::decode(bytes, room) else {
            return Err(format!("the response has over {room} bytes").into());
        };
        let fields = head.headers.iter();
        let fields =
            fields.map(|(name, value)| (name.as_str(), String::from_utf8_lossy(value.as_bytes())));
        let entries = [
            decode
                .then(|| serde_json::from_str(&body))
                .transpose()?
                .map(|value| ("dict", value)),
            status.then(|| ("status", head.status.as_u16().into())),
            headers.then(|| ("headers", Value::from_iter(fields))),
            (text || decode).then(|| ("text", body.as_str().into())),
            Some(("body", body.as_str().into())),
        ];
        Ok(Reply::data(Value::from_iter(entries.into_iter().flatten())))
    }
);

/// Fails for a status of 400 or more.
pub(crate) fn get(url: &str, verifies: bool) -> Result<Response<Body>, ureq::Error> {
    agent(verifies).get(url).call()
}

/// Whether the server refuses the URL, or cannot be reached. Any other fault is left to the download.
pub(crate) fn is_missing(url: &str) -> bool {
    use ureq::Error::{ConnectionFailed, HostNotFound, Io, StatusCode, Timeout};
    match get(url, true) {
        Err(Io(error)) => error.kind() != std::io::ErrorKind::InvalidData,
        Err(StatusCode(_) | HostNotFound | ConnectionFailed | Timeout(_)) => true,
        _ => false,
    }
}

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange; docs/security.md says so"
)]
fn agent(verifies: bool) -> Agent {
    let roots = rustls_native_certs::load_native_certs().certs;
    let roots = roots
        .iter()
        .map(|root| Certificate::from_der(root).to_owned());
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .root_certs(RootCerts::Specific(Arc::new(roots.collect())))
        .disable_verification(!verifies);
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(concat!("Brine/", env!("CARGO_PKG_VERSION")))
        .timeout_connect(Some(PATIENCE))
        .timeout_per_read(Some(PATIENCE))
        .timeout_per_write(Some(PATIENCE));
    config.build().new_agent()
}

/// A URL without the login and the query, which may be secret.
pub(crate) fn shown(url: &str) -> String {
    let url = url.split('?').next().unwrap_or(url);
    let Some((scheme, rest)) = url.split_once("://") else {
        return url.to_owned();
    };
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    format!(
        "{scheme}://{}{path}",
        authority.rsplit('@').next().unwrap_or(authority)
    )
}
