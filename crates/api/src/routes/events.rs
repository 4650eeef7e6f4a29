//! `/events` and `/hook`.

use brine_client::Error;
use brine_client::events::{Heard, Listener};
use brine_http::header::CONTENT_TYPE;
use brine_http::{Body, Response};
use brine_protocol::event::MAX_DATA_BYTES;
use brine_protocol::operator::Request;
use brine_protocol::work::WorkRequest;
use brine_protocol::{Map, Value, event};
use futures_util::{StreamExt, stream};
use serde_json::json;

use super::Answer;
use crate::exchange::Session;

/// Whoever watches events would read them.
const SECRET_HEADERS: [&str; 4] = [
    "authorization",
    "cookie",
    "proxy-authorization",
    "x-auth-token",
];

/// Server-sent events, until the token or the master ends. Only a caller who gives a cursor gets
/// `id:` lines, which a client of release 0.1.0 does not expect.
pub(super) async fn stream(
    Session {
        exchange, master, ..
    }: Session,
) -> Answer<Response> {
    let cursor = exchange
        .header("last-event-id")
        .map(str::to_owned)
        .or_else(|| brine_http::query(&exchange.head, "cursor"));
    let listener = Listener::start(&master, cursor.as_deref()).await?;
    let pages = stream::unfold(listener, async |mut listener| {
        let frame = |id: Option<String>, (tag, data): (String, Value)| {
            let id = id
                .map(|cursor| format!("id: {cursor}\n"))
                .unwrap_or_default();
            format!(
                "{id}tag: {tag}\ndata: {}\n\n",
                json!({ "tag": tag, "data": data })
            )
        };
        let page = match listener.next().await.ok()? {
            Heard::Events(events) => events
                .into_iter()
                .map(|event| frame(event.cursor(), event.unpack()))
                .collect(),
            Heard::Notice(sentence) => frame(
                None,
                ("brine/notice".into(), json!({ "message": sentence })),
            ),
        };
        Some((page, listener))
    });
    let start = stream::iter(["retry: 400\n".to_owned()]);
    Ok(brine_http::stream("text/event-stream", start.chain(pages)))
}

/// Answers once a majority of the masters hold the event. `body` is left out if only `post` fits.
pub(super) async fn hook(
    Session {
        exchange, master, ..
    }: Session,
    body: Body,
) -> Answer {
    let bytes = body
        .read(exchange.api.config.max_body_bytes.min(2 * MAX_DATA_BYTES))
        .await?;
    let post = match (bytes.is_empty(), exchange.header(CONTENT_TYPE.as_str())) {
        (true, _) | (_, None) => json!({}),
        _ => match exchange.decode(&bytes)? {
            mut one if !bytes.trim_ascii_start().starts_with(b"[") => one.remove(0).into(),
            all => all.into_iter().map(Value::from).collect(),
        },
    };
    let shown = exchange
        .head
        .headers
        .iter()
        .filter(|(name, _)| !SECRET_HEADERS.contains(&name.as_str()));
    let headers = Value::from_iter(
        shown.filter_map(|(name, value)| Some((title_case(name.as_str()), value.to_str().ok()?))),
    );
    let mut data = Map::from_iter([("post".to_owned(), post), ("headers".to_owned(), headers)]);
    data.insert("body".into(), String::from_utf8_lossy(&bytes).into());
    let path = exchange.tail();
    let tag = format!("salt/netapi/hook/{path}");
    if event::check(&tag, &data).is_err() {
        data.shift_remove("body");
    }
    event::check(&tag, &data).map_err(Error::Invalid)?;
    master
        .ask_one(&Request::Work(WorkRequest::Hook {
            path,
            data: data.into(),
        }))
        .await?;
    Ok(json!({"success": true}).into())
}

/// As Salt's reactor files look them up, such as `X-Github-Event`.
fn title_case(name: &str) -> String {
    let word = |word: &str| {
        word.get(..1).unwrap_or_default().to_ascii_uppercase() + word.get(1..).unwrap_or_default()
    };
    Vec::from_iter(name.split('-').map(word)).join("-")
}
