//! The certificate authority's requests and certificates.

use brine_client::ca;
use brine_http::Body;
use brine_protocol::Value;
use brine_protocol::ca::{
    CaRefusal, CaRequest, CaResponse, CertState, CertStatus, Certname, SigningTerms,
};
use serde::Deserialize;
use serde_json::json;

use super::{Answer, ROWS, Refusal, User};

#[derive(Deserialize)]
struct Search {
    #[serde(default)]
    text: String,
    #[serde(default)]
    skip: usize,
}

fn statuses(pages: Vec<CaResponse>) -> impl Iterator<Item = CertStatus> {
    pages.into_iter().flat_map(|page| match page {
        CaResponse::Statuses(page) => page,
        _ => Vec::new(),
    })
}

/// Requests come first.
pub(super) async fn list(user: User) -> Answer {
    let Search { text, skip } = user.query()?;
    let pages = match ca::ask(user.master("wheel")?, CaRequest::List { only: None }).await? {
        Err(CaRefusal::NoCa) => return Ok(json!({"has_ca": false, "total": 0, "rows": []}).into()),
        other => other.map_err(Refusal::conflict)?,
    };
    let mut all = Vec::from_iter(statuses(pages).filter(|one| one.name.as_str().contains(&text)));
    all.sort_by_key(|one| one.state != CertState::Requested);
    let row = |one: &CertStatus| {
        json!({
            "name": one.name,
            "state": one.state.name(),
            "fingerprint": one.fingerprint.to_string(),
            "alt_names": one.alt_names,
            "ends": one.issued.as_ref().map(|issued| issued.not_after.to_string()),
            "serial": one.issued.as_ref().map(|issued| issued.serial.to_string()),
        })
    };
    Ok(json!({"has_ca": true, "total": all.len(), "rows": Value::from_iter(all.iter().skip(skip).take(ROWS).map(row))}).into())
}

/// Each names the very request or certificate that the page has shown.
#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
enum Change {
    Sign {
        name: Certname,
        fingerprint: String,
        allow_alt_names: bool,
    },
    Withdraw {
        name: Certname,
        fingerprint: String,
    },
    Revoke {
        serial: String,
    },
}

pub(super) async fn change(user: User, body: Body) -> Answer {
    let request = match user.read(body).await? {
        Change::Sign {
            name,
            fingerprint,
            allow_alt_names,
        } => {
            let terms = SigningTerms {
                fingerprint: Some(fingerprint.parse().map_err(Refusal::invalid)?),
                allow_alt_names,
                ..SigningTerms::default()
            };
            CaRequest::Sign { name, terms }
        }
        Change::Withdraw { name, fingerprint } => {
            let pages = ca::ask(
                user.master("wheel")?,
                CaRequest::List {
                    only: Some(CertState::Requested),
                },
            )
            .await?
            .map_err(Refusal::conflict)?;
            if !statuses(pages)
                .any(|one| one.name == name && one.fingerprint.to_string() == fingerprint)
            {
                return Err(Refusal::conflict(
                    "that request no longer waits. Nothing was changed",
                ));
            }
            CaRequest::Withdraw(name)
        }
        Change::Revoke { serial } => {
            CaRequest::RevokeSerial(serial.parse().map_err(Refusal::invalid)?)
        }
    };
    ca::ask(user.master("wheel")?, request)
        .await?
        .map_err(Refusal::conflict)?;
    Ok(json!({}).into())
}
