//! Puppet's `/puppet-ca/v1` routes.

mod bulk;
mod renewal;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use brine_access::Throttle;
use brine_ca::{Csr, text};
use brine_http::{Body, Fault, Head, Peer, Response, StatusCode};
use brine_ledger::ca::{Action, Holding};
use brine_protocol::ca::{CaRefusal, CertState, Certname, SigningTerms, parse_ttl};
use brine_protocol::{Timestamp, Value};
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use super::{Ca, Current, autosign, der};

const MAX_BODY_BYTES: usize = 16 << 10;

/// New requests that one master records: 200 a second.
const BURST: u32 = 2000;
const PERIOD: Duration = Duration::from_millis(5);

/// Those from one address that no policy signs, so that no host alone fills the waiting list soon.
const PERIOD_OF_ONE: Duration = Duration::from_secs(1);

const PLAIN: &str = "text/plain; charset=utf-8";

pub(super) struct Routes {
    ca: Arc<Ca>,
    new_requests: Mutex<Throttle<()>>,
    waiting_requests: Mutex<Throttle<IpAddr>>,
}

enum Answer {
    Text(Bytes),
    Json(Value),
    Nothing,
}

fn status_of(refusal: &CaRefusal) -> StatusCode {
    match refusal {
        CaRefusal::Unknown => StatusCode::NOT_FOUND,
        CaRefusal::NoCa | CaRefusal::CaChanged | CaRefusal::Full => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::CONFLICT,
    }
}

fn fault(error: impl Into<anyhow::Error>) -> Fault {
    let error = error.into();
    let status = error
        .downcast_ref()
        .map_or(StatusCode::SERVICE_UNAVAILABLE, status_of);
    Fault::new(status, format_args!("{error:#}"))
}

impl Routes {
    pub(super) fn new(ca: Arc<Ca>) -> Self {
        Self {
            ca,
            new_requests: Mutex::new(Throttle::new(BURST, PERIOD)),
            waiting_requests: Mutex::new(Throttle::new(BURST, PERIOD_OF_ONE)),
        }
    }

    pub(super) async fn respond(self: Arc<Self>, peer: Peer, head: Head, body: Body) -> Response {
        let (status, kind, body) = match self.route(&peer, &head, body).await {
            Ok(Answer::Text(text)) => (StatusCode::OK, "text/plain", text),
            Ok(Answer::Json(value)) => {
                (StatusCode::OK, "application/json", value.to_string().into())
            }
            Ok(Answer::Nothing) => (StatusCode::NO_CONTENT, PLAIN, Bytes::new()),
            Err(Fault { status, cause }) => (status, PLAIN, (cause + "\n").into()),
        };
        let mut response = brine_http::respond(status, kind, body);
        // `puppetserver ca` goes by this to find out which routes there are.
        if let Ok(version) = "8.7.0".parse() {
            response.headers_mut().insert("x-puppet-version", version);
        }
        response
    }

    async fn route(&self, peer: &Peer, head: &Head, body: Body) -> Result<Answer, Fault> {
        let (ca, path) = (&self.ca, brine_http::segments(head));
        let no_route = || Fault::new(StatusCode::NOT_FOUND, "there is no such route");
        let (route, key) = match path.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["status", "v1", "simple"] | ["status", "v1", "simple", "ca"]
                if head.method == "GET" =>
            {
                return Current::of(ca)
                    .await
                    .map(|_| Answer::Text("running".into()))
                    .map_err(fault);
            }
            ["puppet-ca", "v1", route] | ["puppet-ca", "v1", route, ""] => (route, ""),
            ["puppet-ca", "v1", route, key] => (route, key),
            _ => return Err(no_route()),
        };
        let name = || key.parse::<Certname>().map_err(Fault::bad_request);
        let confirm = async || Current::of(ca).await.map_err(fault);
        match (route, head.method.as_str()) {
            // It never changes under an agent that has a certificate, so it needs no quorum.
            ("certificate", "GET") if key == "ca" => {
                Ok(Answer::Text(ca.bundle().map_err(fault)?.into()))
            }
            ("certificate", "GET") => match confirm().await?.get(&name()?).map_err(fault)? {
                (Holding::Certificate(held), _) => Ok(Answer::Text(
                    text::encode(text::CERTIFICATE, [&held.der]).into(),
                )),
                _ => Err(Fault::new(
                    StatusCode::NOT_FOUND,
                    "its request is not signed yet",
                )),
            },
            // If-Modified-Since is ignored: it is the agent's clock, and could hide a revocation.
            ("certificate_revocation_list", "GET") if key == "ca" => confirm()
                .await?
                .crl()
                .await
                .map(Answer::Text)
                .map_err(fault),
            ("certificate_renewal", "POST") if key.is_empty() && ca.cluster.config.ca.renews => {
                renewal::answer(&confirm().await?, peer).await
            }
            ("expirations", "GET") => bulk::expirations(&confirm().await?),
            ("sign", "POST") | ("clean", "PUT")
                if key.is_empty() || (route, key) == ("sign", "all") =>
            {
                let body = body.read(bulk::MAX_BODY_BYTES).await?;
                let current = confirm().await?;
                let (who, names) = (
                    admit(&current, peer, head)?,
                    key.is_empty().then(|| bulk::names(&body)).transpose()?,
                );
                match route {
                    "sign" => bulk::sign(&current, &who, names).await,
                    _ => bulk::clean(&current, &who, names.unwrap_or_default()).await,
                }
            }
            ("certificate_request", "PUT") => self.submit(peer, name()?, body).await,
            ("certificate_request", "GET") => {
                let (current, name) = (confirm().await?, name()?);
                let Ok((Holding::Request(held), _)) = current.get(&name) else {
                    return Err(Fault::new(
                        StatusCode::NOT_FOUND,
                        "no request has this name",
                    ));
                };
                let csr = Csr::from_der(&name, held.der).map_err(fault)?;
                if csr.may_hold_secrets() {
                    admit(&current, peer, head)?;
                }
                Ok(Answer::Text(csr.to_pem().into()))
            }
            ("certificate_request", "DELETE")
            | ("certificate_status" | "certificate_statuses", _) => {
                // The body is read before the certificate is checked. Otherwise a client could
                // hold it back, and act after its certificate was revoked.
                let body = body.read(MAX_BODY_BYTES).await?;
                let current = confirm().await?;
                let who = admit(&current, peer, head)?;
                let done = match (route, head.method.as_str()) {
                    ("certificate_statuses", "GET") => return statuses(&current, head).await,
                    ("certificate_status", "GET") => {
                        let name = name()?;
                        let (held, state) = current.get(&name).map_err(fault)?;
                        return Ok(Answer::Json(
                            brine_ca::status(&name, der(&held), state).to_json(),
                        ));
                    }
                    ("certificate_status", "PUT") => match wish(&body)? {
                        Some(mut terms) => {
                            terms.allow_alt_names |= ca.cluster.config.ca.allows_alt_names;
                            current.sign(&who, name()?, terms).await
                        }
                        None => ca.order(&who, Action::Revoke(name()?)).await,
                    },
                    ("certificate_status", "DELETE") => {
                        ca.order(&who, Action::Clean(name()?)).await
                    }
                    ("certificate_request", _) => ca.order(&who, Action::Withdraw(name()?)).await,
                    _ => return Err(no_route()),
                };
                done.map(|()| Answer::Nothing).map_err(fault)
            }
            _ => Err(no_route()),
        }
    }

    async fn submit(&self, peer: &Peer, name: Certname, body: Body) -> Result<Answer, Fault> {
        let (pem, claimed) = (body.read(MAX_BODY_BYTES).await?, name.clone());
        let who = format!("agent at {}", peer.address);
        let checked = spawn_blocking(move || Csr::from_pem(&claimed, &pem)).await;
        let recorded = match checked.map_err(fault)? {
            Ok(csr) => self.record(peer, &who, &name, csr).await,
            Err(refusal) => Err(refusal.into()),
        };
        match recorded.map_err(fault) {
            Ok(()) => Ok(Answer::Text(Bytes::new())),
            // An agent takes 400 for a conflict, and does not show the cause.
            Err(Fault {
                status: StatusCode::CONFLICT,
                cause,
            }) => {
                (self.ca.access).deny(&who, &format!("the request for {name}: {cause}"));
                Err(Fault::bad_request(cause))
            }
            Err(other) => Err(other),
        }
    }

    async fn record(
        &self,
        peer: &Peer,
        who: &str,
        name: &Certname,
        csr: Csr,
    ) -> anyhow::Result<()> {
        let (ca, request) = (&self.ca, csr.record().clone());
        let state = Current::of(ca).await?.get(name).map(|(_, state)| state);
        let is_new = match ca.cluster.read().ca().request(name, &request, None) {
            Ok(events) => !events.is_empty(),
            // A policy may sign it all the same.
            Err(CaRefusal::Full) => true,
            Err(refusal) => return Err(refusal.into()),
        };
        if !is_new && state == Ok(CertState::Signed) {
            return Ok(());
        }
        let policy = autosign::judge(ca, name, &csr).await;
        if !is_new && policy.is_none() {
            return Ok(());
        }
        let now = Instant::now();
        let has_turn = (policy.is_some()
            || self
                .waiting_requests
                .lock()
                .take(peer.network(), now)
                .is_ok())
            && self.new_requests.lock().take((), now).is_ok();
        anyhow::ensure!(has_turn, "requests come too fast; try again");
        let (terms, ttl) = (SigningTerms::default(), ca.cluster.config.ca.ttl);
        let sign =
            move |signer: &brine_ca::Signer| signer.sign(&csr, &terms, ttl, Timestamp::now());
        let (who, signed) = match policy {
            Some(policy) => (
                format!("{policy}, for the {who}"),
                Some(ca.with_signer(sign).await?),
            ),
            None => (who.to_owned(), None),
        };
        // Strangers must not fill the Raft log with what it would refuse.
        (ca.cluster.read().ca()).request(name, &request, signed.as_ref())?;
        let name = name.clone();
        ca.order(
            &who,
            Action::Request {
                name,
                request,
                signed,
            },
        )
        .await
    }
}

/// Lets in only the very certificate that the ledger holds under a listed name, so one that was
/// revoked or cleaned a moment ago at any master is out. Returns who that is.
fn admit(current: &Current, peer: &Peer, head: &Head) -> Result<String, Fault> {
    let is_shown = |name: &&Certname| match current.get(name) {
        Ok((Holding::Certificate(held), CertState::Signed)) => {
            peer.certificate.as_deref() == Some(held.der.bytes())
                && Timestamp::now() < held.issued.not_after
        }
        _ => false,
    };
    let lists = current.0.access.lists();
    let name = lists.ca_status_allow.iter().find(is_shown);
    name.map(|name| format!("{name} (certificate)"))
        .ok_or_else(|| {
            let (method, path) = (&head.method, head.uri.path());
            let why = format!(
                "{method} {path} takes a valid certificate whose name is in ca_status_allow"
            );
            let denial = current
                .0
                .access
                .deny(&format!("the client at {}", peer.address), &why);
            Fault::new(StatusCode::FORBIDDEN, denial)
        })
}

async fn statuses(current: &Current<'_>, head: &Head) -> Result<Answer, Fault> {
    let find = |wanted: String| {
        CertState::ALL
            .into_iter()
            .find(|state| state.name() == wanted)
    };
    let only = match brine_http::query(head, "state").map(find) {
        Some(None) => return Err(Fault::bad_request("state is requested, signed or revoked")),
        only => only.flatten(),
    };
    let statuses = current.statuses(only).await.map_err(fault)?;
    Ok(Answer::Json(
        statuses.iter().map(|status| status.to_json()).collect(),
    ))
}

/// The terms on which to sign, or `None` to revoke.
pub(crate) fn wish(body: &[u8]) -> Result<Option<SigningTerms>, Fault> {
    let wish: Value = serde_json::from_slice(body)
        .map_err(|error| Fault::bad_request(format_args!("the body is not JSON: {error}")))?;
    let ttl = match &wish["cert_ttl"] {
        Value::Null => None,
        ttl => Some(parse_ttl(ttl.to_string().trim_matches('"')).map_err(Fault::bad_request)?),
    };
    match wish["desired_state"].as_str() {
        Some("revoked") => Ok(None),
        Some("signed") => Ok(Some(SigningTerms {
            ttl,
            allow_alt_names: wish["allow_alt_names"] == true,
            allow_authorization_extensions: wish["allow_authorization_extensions"] == true,
            ..SigningTerms::default()
        })),
        _ => Err(Fault::bad_request("desired_state is signed or revoked")),
    }
}
