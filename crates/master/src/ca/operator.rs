//! Answers `brine-ca`.

use std::sync::Arc;

use brine_ca::text;
use brine_jobflow::jobs::Responder;
use brine_ledger::ca::{Action, Holding};
use brine_protocol::Timestamp;
use brine_protocol::ca::{CaRefusal, CaRequest, CaResponse, CertState};
use brine_protocol::operator::Response;
use tokio::task::spawn_blocking;

use super::{Ca, Current};
use crate::cluster::root::Use;

pub(crate) async fn answer(
    ca: &Arc<Ca>,
    who: &str,
    responder: &Responder,
    request: CaRequest,
) -> anyhow::Result<()> {
    let response = match carry_out(ca, who, responder, request).await {
        Ok(None) => return Ok(()),
        Ok(Some(pem)) => CaResponse::Pem(pem),
        Err(error) => CaResponse::Refused(error.downcast()?),
    };
    Ok(responder.tell(Response::Ca(response)).await?)
}

/// Returns the PEM that was asked for, if any.
async fn carry_out(
    ca: &Arc<Ca>,
    who: &str,
    responder: &Responder,
    request: CaRequest,
) -> anyhow::Result<Option<String>> {
    let current = Current::of(ca);
    match request {
        CaRequest::List { only } => {
            let page = |page| Response::Ca(CaResponse::Statuses(page));
            responder
                .tell_in_pages(current.await?.statuses(only).await?, page)
                .await?;
        }
        CaRequest::Inventory => {
            current.await?;
            let mut lines: Vec<_> = ca.cluster.read().ca().inventory().collect();
            lines.sort_by_key(|line| line.issued.not_before);
            let page = |page| Response::Ca(CaResponse::Inventory(page));
            responder.tell_in_pages(lines, page).await?;
        }
        CaRequest::Bundle => return Ok(Some(current.await?.0.bundle()?)),
        CaRequest::Crl => return Ok(Some(String::from_utf8(current.await?.crl().await?.into())?)),
        CaRequest::Sign { name, terms } => current.await?.sign(who, name, terms).await?,
        CaRequest::Generate {
            name,
            key,
            alt_names,
            ttl,
        } => {
            let (held, ttl) = (
                current.await?.get(&name),
                ttl.unwrap_or(ca.cluster.config.ca.ttl),
            );
            let signing = ca.with_signer(move |signer| {
                let made = signer.generate(&name, key.der(), &alt_names, ttl, Timestamp::now())?;
                Ok((name, made))
            });
            let (name, certificate) = signing.await?;
            let names_in = |der| brine_ca::status(&name, der, CertState::Signed).alt_names;
            // An earlier try may have taken effect after its command gave up.
            if let Ok((Holding::Certificate(held), CertState::Signed)) = &held
                && held.key == certificate.key
                && names_in(&held.der) == names_in(&certificate.der)
            {
                return Ok(Some(text::encode(text::CERTIFICATE, [&held.der])));
            }
            let pem = text::encode(text::CERTIFICATE, [&certificate.der]);
            ca.order(who, Action::Issue { name, certificate }).await?;
            return Ok(Some(pem));
        }
        CaRequest::Revoke(name) => ca.order(who, Action::Revoke(name)).await?,
        CaRequest::RevokeSerial(serial) => ca.order(who, Action::RevokeSerial(serial)).await?,
        CaRequest::Withdraw(name) => ca.order(who, Action::Withdraw(name)).await?,
        CaRequest::Clean(name) => ca.order(who, Action::Clean(name)).await?,
        CaRequest::Import { key, bundle, crls } => {
            let sealer = ca.cluster.root.key(Use::Ledger);
            // Without a quorum this must fail, or the check of a renewal could be skipped.
            let held = match current.await {
                Ok(current) => Some(current.0.authority()?),
                Err(error) if error.is::<CaRefusal>() => None,
                Err(error) => return Err(error),
            };
            let read = move || {
                let action = brine_ca::import(&key, &bundle, &crls, &sealer, Timestamp::now())?;
                if let (Some(held), Action::Import { authority, .. }) = (held, &action) {
                    brine_ca::check_renewal(&held, authority)?;
                }
                Ok::<_, CaRefusal>(action)
            };
            ca.order(who, spawn_blocking(read).await??).await?;
        }
        CaRequest::Extend { ttl, as_root } => {
            let held = current.await?.0.authority()?;
            anyhow::ensure!(as_root || held.chain.len() == 1, CaRefusal::Unfit("it is an intermediate CA. Import it with a new certificate from the CA above it, or give --as-root to make it a root of its own".into()));
            let authority = ca
                .with_signer(move |signer| signer.extend(&held, ttl, Timestamp::now()))
                .await?;
            ca.order(
                who,
                Action::Import {
                    authority: authority.into(),
                    revoked: Vec::new(),
                    crl_number: 0,
                },
            )
            .await?;
        }
        CaRequest::Adopt(pem) => {
            current.await?;
            let (name, certificate) = ca.with_signer(move |signer| signer.adopt(&pem)).await?;
            ca.order(who, Action::Issue { name, certificate }).await?;
        }
    }
    Ok(None)
}
