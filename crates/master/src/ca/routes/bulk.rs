//! The routes of `puppetserver ca` that are about several certificates at once.

use brine_http::Fault;
use brine_ledger::ca::Action;
use brine_protocol::ca::{CaRefusal, CertState, Certname, SigningTerms, puppet_time};
use serde_json::{Value, json};

use super::{Answer, fault};
use crate::ca::Current;

pub(super) const MAX_BODY_BYTES: usize = 1 << 20;

pub(super) fn names(body: &[u8]) -> Result<Vec<Certname>, Fault> {
    let body: Value = serde_json::from_slice(body).unwrap_or_default();
    let name = |name: &Value| name.as_str()?.parse().ok();
    let names = body["certnames"]
        .as_array()
        .and_then(|names| names.iter().map(name).collect());
    names
        .ok_or_else(|| Fault::bad_request("the body is JSON, with a list of names under certnames"))
}

/// Without names, every request that waits.
pub(super) async fn sign(
    current: &Current<'_>,
    who: &str,
    names: Option<Vec<Certname>>,
) -> Result<Answer, Fault> {
    let cluster = &current.0.cluster;
    let terms = SigningTerms {
        is_one_of_all: names.is_none(),
        allow_alt_names: cluster.config.ca.allows_alt_names,
        ..SigningTerms::default()
    };
    let waiting = || {
        cluster
            .read()
            .ca()
            .holdings()
            .filter(|(.., state)| *state == CertState::Requested)
            .map(|(name, ..)| name.clone())
            .collect()
    };
    let (mut signed, mut unasked, mut refused) = (Vec::new(), Vec::new(), Vec::new());
    for name in names.unwrap_or_else(waiting) {
        match current
            .sign(who, name.clone(), terms.clone())
            .await
            .map_err(anyhow::Error::downcast)
        {
            Ok(()) => signed.push(name),
            Err(Ok(CaRefusal::Unknown | CaRefusal::Taken(_))) => unasked.push(name),
            Err(Ok(refusal)) => {
                tracing::warn!(
                    "the request of {name} is not signed: {}",
                    refusal.to_string().escape_debug()
                );
                refused.push(name);
            }
            Err(Err(error)) => return Err(fault(error)),
        }
    }
    Ok(Answer::Json(
        json!({"signed": signed, "no-csr": unasked, "signing-errors": refused}),
    ))
}

pub(super) async fn clean(
    current: &Current<'_>,
    who: &str,
    names: Vec<Certname>,
) -> Result<Answer, Fault> {
    let mut unknown = Vec::new();
    for name in names {
        match current.0.order(who, Action::Clean(name.clone())).await {
            Err(error) if error.downcast_ref() == Some(&CaRefusal::Unknown) => {
                unknown.push(name.to_string())
            }
            cleaned => cleaned.map_err(fault)?,
        }
    }
    Ok(Answer::Text(match unknown.is_empty() {
        true => "Successfully cleaned all certs.".into(),
        false => format!("These names have no certificate: {}", unknown.join(", ")).into(),
    }))
}

/// It tells nothing that the bundle and the CRL do not, so anyone may ask.
pub(super) fn expirations(current: &Current<'_>) -> Result<Answer, Fault> {
    let [certificates, mut crls] = brine_ca::endings(&*current.0.authority().map_err(fault)?);
    crls.extend(
        certificates
            .first()
            .zip(current.0.cluster.read().ca().crl())
            .map(|((name, _), crl)| (name.clone(), crl.expires)),
    );
    let [certificates, crls] = [certificates, crls]
        .map(|all| Value::from_iter(all.into_iter().map(|(name, end)| (name, puppet_time(end)))));
    Ok(Answer::Json(
        json!({"ca-certs": certificates, "crls": crls}),
    ))
}
