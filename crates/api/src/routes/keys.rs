//! `/keys`.

use brine_client::{Error, wheel};
use brine_http::{Body, Response, StatusCode};
use brine_protocol::{Call, RequestId};
use serde_json::json;

use super::Answer;
use crate::error::ApiError;
use crate::exchange::{Exchange, Session};
use crate::login::Proof;

pub(super) async fn list(
    Session {
        exchange, master, ..
    }: Session,
) -> Answer {
    exchange.api.require("wheel")?;
    let keys = match exchange.tail() {
        glob if glob.is_empty() => wheel::list(&master, "all").await,
        glob => wheel::show(&master, "key.finger", vec![glob]).await,
    };
    Ok(json!({ "return": keys? }).into())
}

/// A new key pair, whose public half is accepted, as a tar file.
pub(super) async fn generate(exchange: Exchange, body: Body) -> Answer<Response> {
    let body = body.read(exchange.api.config.max_body_bytes).await?;
    let Session {
        exchange, master, ..
    } = exchange.session_by_body(&body).await?;
    exchange.api.require("wheel")?;
    let mut kwargs = exchange
        .decode(&body)?
        .into_iter()
        .next()
        .unwrap_or_default();
    Proof::take(&mut kwargs);
    let id = kwargs
        .shift_remove("mid")
        .ok_or_else(|| ApiError::bad_request("mid, the minion's id, is missing"))?;
    let pair = wheel::call(
        &master,
        &Call {
            function: "key.gen_accept".into(),
            args: vec![id],
            kwargs,
        },
        RequestId::random(),
    )
    .await?;
    let pack = || {
        let mut archive = tar::Builder::new(Vec::new());
        for (name, field, mode) in [("minion.pub", "pub", 0o644), ("minion.pem", "priv", 0o600)] {
            let (text, mut header) = (
                pair[field].as_str().unwrap_or_default(),
                tar::Header::new_ustar(),
            );
            header.set_size(text.len() as u64);
            header.set_mode(mode);
            header.set_uid(0);
            header.set_gid(0);
            archive.append_data(&mut header, name, text.as_bytes())?;
        }
        archive.into_inner()
    };
    Ok(brine_http::respond(
        StatusCode::OK,
        "application/x-tar",
        pack().map_err(|cause| Error::Invalid(cause.to_string()))?,
    ))
}
