//! The routes of Salt's `rest_cherrypy`.

mod credentials;
mod events;
mod keys;

use std::sync::Arc;
use std::time::{Duration, Instant};

use brine_access::{Shares, Throttle};
use brine_client::wheel;
use brine_client::{Connection, ErrorKind};
use brine_config::{ApiTls, MasterConfig};
use brine_http::header::{ACCEPT, CONTENT_TYPE};
use brine_http::{Body, Head, Peer, Response, StatusCode};
use brine_protocol::access::Token;
use brine_protocol::operator::Request;
use brine_protocol::{Call, Value};
use brine_yaml::Emitter;
use parking_lot::Mutex;
use serde_json::json;

use crate::body::{self, Fields};
use crate::clients;
use crate::error::ApiError;
use crate::login::{Logins, Proof};
use crate::lowstate::{CLIENTS, Lowstate};

/// Requests that are being carried out, also for callers that have hung up. One user alone gets 576.
const MAX_RUNNING: usize = 768;

pub(crate) struct Api {
    master: Connection,
    pub(crate) logins: Logins,
    clients: Vec<&'static str>,
    max_body_bytes: usize,
    cookie_terms: &'static str,
    running: Shares<String>,
    log: Mutex<Throttle<()>>,
}

/// One request.
struct Exchange<'a> {
    api: &'a Api,
    peer: Peer,
    head: Head,
}

impl Api {
    pub(crate) fn new(master: Connection, config: &MasterConfig) -> Self {
        let is_enabled = |client: &&str| {
            (config.api.clients.as_ref())
                .is_none_or(|listed| listed.iter().any(|one| one == client))
        };
        Self {
            master,
            logins: Logins::new(config.access.clone()),
            clients: CLIENTS.into_iter().filter(is_enabled).collect(),
            max_body_bytes: config.api.max_body_bytes,
            cookie_terms: match config.api.tls {
                ApiTls::Off => "Path=/; HttpOnly; SameSite=Strict",
                _ => "Path=/; HttpOnly; SameSite=Strict; Secure",
            },
            running: Shares::new(MAX_RUNNING),
            log: Mutex::new(Throttle::new(1000, Duration::from_millis(100))),
        }
    }

    pub(crate) async fn respond(self: Arc<Self>, peer: Peer, head: Head, body: Body) -> Response {
        let exchange = Exchange {
            api: &self,
            peer,
            head,
        };
        let response =
            (exchange.route(body).await).unwrap_or_else(|error| exchange.fail(error, Vec::new()));
        // The log line leaves out the query, which may hold a token.
        let Exchange { peer, head, .. } = &exchange;
        let status = response.status().as_u16();
        let line = format!(
            "{} {:?} from {}: {status}",
            head.method,
            head.uri.path(),
            peer.address
        );
        match status {
            _ if self.log.lock().take((), Instant::now()).is_err() => {}
            401 | 429 => tracing::warn!("refused {line}"),
            _ => tracing::info!("{line}"),
        }
        response
    }
}

impl Exchange<'_> {
    async fn route(&self, body: Body) -> Result<Response, ApiError> {
        let path = brine_http::segments(&self.head);
        let path = Vec::from_iter(path.iter().map(String::as_str));
        match (self.head.method.as_str(), &path[..]) {
            ("GET", []) => Ok(self.ok(json!({ "return": "Welcome", "clients": self.api.clients }))),
            ("GET", ["login"]) => {
                Ok(self.ok(json!({ "status": "401 Unauthorized", "return": "Please log in" })))
            }
            ("POST", [form @ ("login" | "token")]) => self.log_in(body, *form == "login").await,
            ("POST", ["run"]) => self.run(body).await,
            ("POST", ["keys"]) => self.new_key(body).await,
            (method, path) => {
                let token = self.token().ok_or_else(no_credentials)?;
                let user = self.check_token(&token).await?;
                self.route_with_token(user, token, method, path, body).await
            }
        }
    }

    async fn route_with_token(
        &self,
        user: String,
        token: Token,
        method: &str,
        path: &[&str],
        body: Body,
    ) -> Result<Response, ApiError> {
        let client = self.api.master.acting_for(token.clone());
        let runner = async |function, args: &[Value]| {
            self.require("runner")?;
            let call = Call::from_list(function, args);
            clients::runner(&client, &call, None)
                .await
                .map_err(ApiError::from)
        };
        let document = match (method, path) {
            ("POST", [] | ["minions"]) => {
                let mut all = self.decode(&body.read(self.api.max_body_bytes).await?)?;
                for fields in &mut all {
                    Proof::take(fields);
                    fields.extend(
                        (!path.is_empty()).then(|| ("client".into(), "local_async".into())),
                    );
                }
                let work = all.into_iter().map(|fields| (client.clone(), fields));
                return self.carry_out(user, work.collect(), !path.is_empty()).await;
            }
            ("GET", ["minions", id @ ..]) => {
                let target = if id.is_empty() {
                    "*".into()
                } else {
                    id.join("/")
                };
                let fields = [
                    ("client", "local"),
                    ("fun", "grains.items"),
                    ("tgt", &target),
                ];
                let fields = fields.map(|(name, value)| (name.to_owned(), value.into()));
                return self
                    .carry_out(user, vec![(client, Fields::from_iter(fields))], false)
                    .await;
            }
            ("GET", ["jobs"]) => json!({ "return": [runner("jobs.list_jobs", &[]).await?] }),
            ("GET", ["jobs", jid]) => {
                let info = runner("jobs.list_job", &[json!(jid)]).await?;
                let results = info["Result"].as_object().into_iter().flatten();
                let returns = results.map(|(minion, result)| (minion, result["return"].clone()));
                json!({ "info": [info], "return": [Value::from_iter(returns)] })
            }
            ("GET", ["keys", id @ ..]) => {
                self.require("wheel")?;
                let keys = match id {
                    [] => wheel::list(&client, "all").await,
                    id => wheel::show(&client, "key.finger", vec![id.join("/")]).await,
                };
                json!({ "return": keys? })
            }

            ("GET", ["events"]) => return self.events(&client).await,
            ("POST", ["hook", path @ ..]) => self.hook(&client, path, body).await?,
            ("POST", ["logout"]) => {
                self.api.master.ask_one(&Request::LogOut(token)).await?;
                json!({ "return": "Your token has been cleared" })
            }
            _ => {
                return Err(ApiError::new(
                    StatusCode::NOT_FOUND,
                    ErrorKind::NotFound,
                    "there is no such route for this method",
                ));
            }
        };
        Ok(self.ok(document))
    }

    fn require(&self, client: &str) -> Result<(), ApiError> {
        match self.api.clients.contains(&client) {
            true => Ok(()),
            false => Err(ApiError::bad_request(format_args!(
                "netapi_enable_clients lacks {client}"
            ))),
        }
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.head.headers.get(name)?.to_str().ok()
    }

    fn decode(&self, body: &[u8]) -> Result<Vec<Fields>, ApiError> {
        body::decode(self.header(CONTENT_TYPE.as_str()).unwrap_or_default(), body)
    }

    /// Nothing runs unless all are well formed. They then run in order, up to the first failure.
    async fn carry_out(
        &self,
        user: String,
        work: Vec<(Connection, Fields)>,
        links_jobs: bool,
    ) -> Result<Response, ApiError> {
        let read = |(client, fields)| Ok((client, Lowstate::read(fields, &self.api.clients)?));
        let work = work
            .into_iter()
            .map(read)
            .collect::<Result<Vec<_>, String>>();
        let work = work.map_err(ApiError::bad_request)?;
        let busy = || {
            ApiError::new(
                StatusCode::SERVICE_UNAVAILABLE,
                ErrorKind::Limit,
                "too many requests are under way; nothing was sent",
            )
        };
        let permit = self.api.running.take(user).ok_or_else(busy)?;
        // The work has a task of its own, so that a caller that hangs up does not leave it half done.
        let task = tokio::spawn(async move {
            let _permit = permit;
            let mut results = Vec::new();
            for (index, (client, lowstate)) in work.into_iter().enumerate() {
                if let Err(error) = clients::carry_out(&client, lowstate, &mut results).await {
                    return (results, Some(error.after_progress(index > 0)));
                }
            }
            (results, None)
        });
        Ok(
            match task.await.map_err(|error| {
                ApiError::new(
                    StatusCode::INTERNAL_SERVER_ERROR,
                    ErrorKind::OutcomeUnknown,
                    error,
                )
            })? {
                (results, Some(error)) => self.fail(error.into(), results),
                (results, None) if links_jobs => {
                    let jids = results.iter().filter_map(|result| result["jid"].as_str());
                    let links =
                        Value::from_iter(jids.map(|jid| json!({ "href": format!("/jobs/{jid}") })));
                    self.document(
                        StatusCode::ACCEPTED,
                        json!({ "return": results, "_links": { "jobs": links } }),
                    )
                }
                (results, None) => self.ok(Value::from_iter([("return", results)])),
            },
        )
    }

    fn ok(&self, document: Value) -> Response {
        self.document(StatusCode::OK, document)
    }

    fn fail(&self, error: ApiError, done: Vec<Value>) -> Response {
        self.document(error.status, error.document(done))
    }

    fn document(&self, status: StatusCode, document: Value) -> Response {
        match self.header(ACCEPT.as_str()) {
            Some(kinds) if kinds.contains("yaml") && !kinds.contains("json") => {
                let text = format!("{}\n", Emitter::for_people(Some(2)).display(&document));
                brine_http::respond(status, "application/x-yaml", text)
            }
            _ => brine_http::respond(status, "application/json", document.to_string()),
        }
    }
}

fn no_credentials() -> ApiError {
    ApiError::unauthorized("this route needs a token, which /login gives")
}
