//! The routes of Salt's `rest_cherrypy`.

mod browsers;
mod credentials;
mod events;
mod keys;

use std::sync::Arc;

use axum::Router;
use axum::response::IntoResponse;
use axum::routing::{get, post};
use brine_client::Connection;
use brine_config::ApiConfig;
use brine_http::{Body, Response, StatusCode};
use brine_protocol::{Call, Value};
use serde_json::json;

use crate::body::Fields;
use crate::clients;
use crate::error::ApiError;
use crate::exchange::{Document, Exchange, Session};
use crate::login::Proof;
use crate::lowstate::Lowstate;
use crate::server::Api;

const OPENAPI: &str = include_str!("../../../docs/openapi.yaml");

type Answer<T = Document> = Result<T, ApiError>;

pub(crate) fn router(config: &ApiConfig) -> Router<Arc<Api>> {
    Router::new()
        .route(
            "/",
            get(welcome).post(async |session, body| lowstates(session, body, false).await),
        )
        .route("/run", post(credentials::run))
        .route("/login", get(credentials::invite).post(credentials::log_in))
        .route("/token", post(credentials::token))
        // Rundeck logs out with a GET. A HEAD must not do what a GET does here, nor run a job below.
        .route(
            "/logout",
            get(credentials::log_out)
                .head(no_route)
                .post(credentials::log_out),
        )
        .route(
            "/minions",
            get(grains)
                .head(no_route)
                .post(async |session, body| lowstates(session, body, true).await),
        )
        .route("/minions/{*glob}", get(grains).head(no_route))
        .route("/jobs", get(jobs))
        .route("/jobs/{jid}", get(job))
        .route("/keys", get(keys::list).post(keys::generate))
        .route("/keys/{*glob}", get(keys::list))
        .route("/events", get(events::stream))
        .route("/hook", post(events::hook))
        .route("/hook/{*path}", post(events::hook))
        // SaltGUI asks for these to see that its token still holds. Brine's figures are its metrics.
        .route("/stats", get(async |_: Session| Document::from(json!({}))))
        .route(
            "/openapi.yaml",
            get(async || brine_http::respond(StatusCode::OK, "application/yaml", OPENAPI)),
        )
        .method_not_allowed_fallback(no_route)
        .fallback(async |exchange| match browsers::file(&exchange).await {
            Some(file) => Ok(file),
            None => no_route(Session::of(exchange).await?).await,
        })
        .layer(browsers::cors(config))
}

async fn no_route(_: Session) -> Answer<Response> {
    Err(ApiError::not_found(
        "there is no such route for this method",
    ))
}

async fn welcome(exchange: Exchange) -> Response {
    let document = Document::from(json!({ "return": "Welcome", "clients": exchange.api.clients }));
    browsers::start_page(&exchange)
        .await
        .unwrap_or_else(|| document.into_response())
}

async fn lowstates(
    Session {
        exchange,
        user,
        master,
        ..
    }: Session,
    body: Body,
    are_jobs: bool,
) -> Answer<Response> {
    let mut all = exchange.decode(&body.read(exchange.api.config.max_body_bytes).await?)?;
    for fields in &mut all {
        Proof::take(fields);
        fields.extend(are_jobs.then(|| ("client".into(), "local_async".into())));
    }
    let work = all.into_iter().map(|fields| (master.clone(), fields));
    carry_out(&exchange.api, user, work.collect(), are_jobs).await
}

async fn grains(
    Session {
        exchange,
        user,
        master,
        ..
    }: Session,
) -> Answer<Response> {
    let target = Some(exchange.tail())
        .filter(|glob| !glob.is_empty())
        .unwrap_or("*".into());
    let fields = [
        ("client", "local"),
        ("fun", "grains.items"),
        ("tgt", &target),
    ];
    let fields = fields.map(|(name, value)| (name.to_owned(), value.into()));
    carry_out(
        &exchange.api,
        user,
        vec![(master, Fields::from_iter(fields))],
        false,
    )
    .await
}

async fn runner(session: &Session, function: &str, args: &[Value]) -> Answer<Value> {
    session.exchange.api.require("runner")?;
    Ok(clients::runner(&session.master, &Call::from_list(function, args), None).await?)
}

async fn jobs(session: Session) -> Answer {
    Ok(json!({ "return": [runner(&session, "jobs.list_jobs", &[]).await?] }).into())
}

async fn job(session: Session) -> Answer {
    let info = runner(&session, "jobs.list_job", &[session.exchange.tail().into()]).await?;
    let results = info["Result"].as_object().into_iter().flatten();
    let returns = results.map(|(minion, result)| (minion, result["return"].clone()));
    Ok(json!({ "info": [info], "return": [Value::from_iter(returns)] }).into())
}

/// Nothing runs unless all are well formed. They then run in order, up to the first failure.
async fn carry_out(
    api: &Api,
    user: String,
    work: Vec<(Connection, Fields)>,
    links_jobs: bool,
) -> Answer<Response> {
    let read = |(client, fields)| Ok((client, Lowstate::read(fields, &api.clients)?));
    let work = work
        .into_iter()
        .map(read)
        .collect::<Result<Vec<_>, String>>()
        .map_err(ApiError::bad_request)?;
    let running = api.see_through(user, async move {
        let mut results = Vec::new();
        for (index, (client, lowstate)) in work.into_iter().enumerate() {
            if let Err(error) = clients::carry_out(&client, lowstate, &mut results).await {
                return (
                    results,
                    Some(ApiError::from(error.after_progress(index > 0))),
                );
            }
        }
        (results, None)
    });
    let (status, document) = match running.await? {
        (results, Some(error)) => (error.status, error.document(results)),
        (results, None) if links_jobs => {
            let jids = results.iter().filter_map(|result| result["jid"].as_str());
            let links = Value::from_iter(jids.map(|jid| json!({ "href": format!("/jobs/{jid}") })));
            (
                StatusCode::ACCEPTED,
                json!({ "return": results, "_links": { "jobs": links } }),
            )
        }
        (results, None) => (StatusCode::OK, Value::from_iter([("return", results)])),
    };
    Ok((status, Document::from(document)).into_response())
}
