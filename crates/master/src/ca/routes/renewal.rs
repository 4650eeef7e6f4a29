//! `POST certificate_renewal`: an agent shows its certificate, and gets one that lasts longer.

use brine_ca::text;
use brine_http::{Fault, Peer, StatusCode};
use brine_ledger::ca::{Action, Holding};
use brine_protocol::Timestamp;
use brine_protocol::ca::{CertState, Der};

use super::{Answer, fault};
use crate::ca::Current;

pub(super) async fn answer(current: &Current<'_>, peer: &Peer) -> Result<Answer, Fault> {
    let ca = current.0;
    let refuse = |why: &str| {
        Fault::new(
            StatusCode::FORBIDDEN,
            ca.access.deny(
                &format!("the agent at {}", peer.address),
                &format!("a renewal: {why}"),
            ),
        )
    };
    let shown = Der::new(
        peer.certificate
            .as_deref()
            .ok_or_else(|| refuse("it shows no certificate"))?,
    );
    let read = ca.with_signer(move |signer| {
        Ok((
            signer.adopt(&text::encode(text::CERTIFICATE, [&shown]))?,
            signer.renew(&shown, Timestamp::now())?,
            signer.expires(),
        ))
    });
    let ((name, old), certificate, last_end) =
        read.await.map_err(|cause| refuse(&format!("{cause:#}")))?;
    let (is_revoked, is_known) = {
        let ledger = ca.cluster.read();
        (
            ledger.ca().revoked().contains_key(&old.issued.serial),
            ledger.ca().knows(&old.issued.serial),
        )
    };
    let (who, pem) = (format!("{name} (certificate)"), |der: &Der| {
        Answer::Text(text::encode(text::CERTIFICATE, [der]).into())
    });
    let is_new_name = || {
        !ca.cluster
            .read()
            .ca()
            .inventory()
            .any(|line| line.name == name)
            && !ca
                .access
                .lists()
                .ca_status_allow
                .iter()
                .any(|listed| listed.as_str() == name.as_str())
    };
    let mut from = old.issued.serial.clone();
    match current.get(&name) {
        _ if is_revoked => return Err(refuse("its certificate is revoked")),
        // No new one could last longer, until the CA is extended.
        Ok((Holding::Certificate(held), CertState::Signed))
            if held.key == old.key && held.issued.not_after >= last_end =>
        {
            return Ok(pem(&held.der));
        }
        Ok((Holding::Certificate(held), CertState::Signed)) if held.der == old.der => {}
        // It was renewed after the backup that this cluster was restored from.
        Ok((Holding::Certificate(held), CertState::Signed)) if held.key == old.key && !is_known => {
            from = held.issued.serial.clone()
        }
        // The answer to an earlier renewal was lost.
        Ok((Holding::Certificate(held), CertState::Signed)) if held.key == old.key => {
            return Ok(pem(&held.der));
        }
        // An imported CA has signed it, and it was not among those that were imported.
        Err(_) if is_new_name() => ca
            .order(
                &who,
                Action::Issue {
                    name: name.clone(),
                    certificate: old.clone(),
                },
            )
            .await
            .map_err(fault)?,
        _ => return Err(refuse("its name has another certificate now, or none")),
    }
    let answer = pem(&certificate.der);
    ca.order(
        &who,
        Action::Renew {
            name,
            from,
            certificate,
        },
    )
    .await
    .map_err(fault)?;
    Ok(answer)
}
