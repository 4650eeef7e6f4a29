//! Answers `brine-ca`.

use std::sync::Arc;

use brine_ca::text;
use brine_ledger::ca::{Action, Holding};
use brine_protocol::Timestamp;
use brine_protocol::ca::{CaRefusal, CaRequest, CaResponse, CertState};
use brine_protocol::operator::Response;
use tokio::task::spawn_blocking;

use super::Current;
use crate::master::Master;
use crate::operator::Operator;

pub(crate) async fn answer(
    master: &Arc<Master>,
    operator: &Operator,
    request: CaRequest,
) -> anyhow::Result<()> {
    let response = match carry_out(master, operator, request).await {
        Ok(None) => return Ok(()),
        Ok(Some(pem)) => CaResponse::Pem(pem),
        Err(error) => CaResponse::Refused(error.downcast()?),
    };
    operator.tell(Response::Ca(response)).await
}

/// Returns the PEM that was asked for, if any.
async fn carry_out(
    master: &Arc<Master>,
    operator: &Operator,
    request: CaRequest,
) -> anyhow::Result<Option<String>> {
    let (who, ca) = (&operator.name, Current::of(master));
    match request {
        CaRequest::List { only } => {
            let page = |page| Response::Ca(CaResponse::Statuses(page));
            operator
                .tell_in_pages(ca.await?.statuses(only).await?, page)
                .await?;
        }
        CaRequest::Inventory => {
            ca.await?;
            let mut lines: Vec<_> = master.keys.read().ca().inventory().collect();
            lines.sort_by_key(|line| line.issued.not_before);
            let page = |page| Response::Ca(CaResponse::Inventory(page));
            operator.tell_in_pages(lines, page).await?;
        }
        CaRequest::Bundle => return Ok(Some(ca.await?.0.bundle()?)),
        CaRequest::Crl => return Ok(Some(String::from_utf8(ca.await?.crl().await?.into())?)),
        CaRequest::Sign { name, terms } => ca.await?.sign(who, name, terms).await?,
        CaRequest::Generate {
            name,
            key,
            alt_names,
            ttl,
        } => {
            let (held, ttl) = (ca.await?.get(&name), ttl.unwrap_or(master.config.ca.ttl));
            let signing = master.with_signer(move |signer| {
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
            master
                .order(who, Action::Issue { name, certificate })
                .await?;
            return Ok(Some(pem));
        }
        CaRequest::Revoke(name) => master.order(who, Action::Revoke(name)).await?,
        CaRequest::RevokeSerial(serial) => master.order(who, Action::RevokeSerial(serial)).await?,
        CaRequest::Withdraw(name) => master.order(who, Action::Withdraw(name)).await?,
        CaRequest::Clean(name) => master.order(who, Action::Clean(name)).await?,
        CaRequest::Import { key, bundle, crls } => {
            let sealer = master.root.ledger_key();
            let held = ca.await.ok().and_then(|ca| ca.0.authority().ok());
            let read = move || {
                let action = brine_ca::import(&key, &bundle, &crls, &sealer, Timestamp::now())?;
                if let (Some(held), Action::Import { authority, .. }) = (held, &action) {
                    brine_ca::check_renewal(&held, authority)?;
                }
                Ok::<_, CaRefusal>(action)
            };
            master.order(who, spawn_blocking(read).await??).await?;
        }
        CaRequest::Adopt(pem) => {
            ca.await?;
            let (name, certificate) = master.with_signer(move |signer| signer.adopt(&pem)).await?;
            master
                .order(who, Action::Issue { name, certificate })
                .await?;
        }
    }
    Ok(None)
}
