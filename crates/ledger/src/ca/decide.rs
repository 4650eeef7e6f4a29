//! Which events an order yields.

use std::collections::BTreeMap;

use brine_protocol::Timestamp;
use brine_protocol::ca::{CaRefusal, CertState, Certname};

use super::{Action, Ca, Certificate, CrlTerms, Event, Holding, Order, Request};

/// With this many waiting to be signed, the ledger records no more.
pub const MAX_REQUESTS: usize = 60_000;

/// A name has at most so many certificates that are valid at once, which bounds what one agent adds to the ledger and the CRL.
const MAX_RENEWALS: usize = 16;

type Decision = Result<Vec<Event>, CaRefusal>;

impl Ca {
    /// An order that would change nothing yields no events.
    pub fn decide(&self, order: &Order, now: Timestamp) -> Decision {
        let mut events = self.change(&order.action, now)?;
        let (mut last, mut is_due) = (self.crl().map_or(0, |crl| crl.number), false);
        match order.action {
            Action::RenewCrl(from) => is_due = from == last,
            Action::Import { crl_number, .. } => last = last.max(crl_number),
            _ => {}
        }
        let alters_crl = |event: &Event| {
            matches!(
                event,
                Event::CaFounded(_) | Event::CertificateRevoked { .. }
            )
        };
        if is_due || events.iter().any(alters_crl) {
            events.push(Event::CrlIssued(CrlTerms {
                number: last.saturating_add(1),
                issued: now,
                expires: now.plus(order.crl_ttl),
            }));
        }
        Ok(events)
    }

    fn change(&self, action: &Action, now: Timestamp) -> Decision {
        match action {
            Action::Found(_) if self.authority().is_some() => Ok(Vec::new()),
            Action::Found(authority) => Ok(vec![Event::CaFounded(authority.clone())]),
            Action::Import {
                authority, revoked, ..
            } => {
                let is_same = self.is_run_by(authority);
                if !is_same && !self.inventory.is_empty() {
                    return Err(CaRefusal::CaExists);
                }
                let mut revoked: BTreeMap<_, _> = revoked.iter().cloned().collect();
                revoked.retain(|serial, _| !is_same || !self.revoked().contains_key(serial));
                let revoke = |(serial, at)| Event::CertificateRevoked {
                    name: None,
                    serial,
                    at,
                };
                let founded = [Event::CaFounded(authority.clone())].into_iter();
                Ok(founded.chain(revoked.into_iter().map(revoke)).collect())
            }
            _ if self.authority().is_none() => Err(CaRefusal::NoCa),
            Action::Request {
                name,
                request,
                signed,
            } => self.request(name, request, signed.as_ref()),
            Action::Sign {
                name,
                request,
                certificate,
            } => match self.get(name) {
                Some((Holding::Request(held), _)) => match held.der.fingerprint() {
                    held if held == *request => Ok(vec![self.sign(name, certificate)?]),
                    held => Err(CaRefusal::RequestChanged(held)),
                },
                Some((_, state)) => Err(CaRefusal::Taken(state)),
                None => Err(CaRefusal::Unknown),
            },
            Action::Issue { name, certificate } => {
                let known = self.inventory.get(&certificate.issued.serial);
                match self.get(name) {
                    _ if known == Some(&(name.clone(), certificate.issued.clone())) => {
                        Ok(Vec::new())
                    }
                    Some((_, state)) => Err(CaRefusal::Taken(state)),
                    None => Ok(vec![self.sign(name, certificate)?]),
                }
            }
            Action::Revoke(name) => match self.get(name) {
                Some((Holding::Request(_), _)) => Err(CaRefusal::NotSigned),
                Some(_) => Ok(self.revoke(name, now)),
                None => Err(CaRefusal::Unknown),
            },
            Action::RevokeSerial(serial) if self.revoked().contains_key(serial) => Ok(Vec::new()),
            Action::RevokeSerial(serial) => Ok(vec![Event::CertificateRevoked {
                name: self.inventory.get(serial).map(|(name, _)| name.clone()),
                serial: serial.clone(),
                at: now,
            }]),
            Action::Clean(name) | Action::Withdraw(name) => match (action, self.get(name)) {
                (_, None) | (Action::Withdraw(_), Some((Holding::Certificate(_), _))) => {
                    Err(CaRefusal::Unknown)
                }
                _ => {
                    let revoked = self.revoke(name, now).into_iter();
                    Ok(revoked
                        .chain([Event::CertificateCleaned(name.clone())])
                        .collect())
                }
            },
            Action::RenewCrl(_) => Ok(Vec::new()),
            Action::Renew {
                name,
                from,
                certificate,
            } => match self.get(name) {
                _ if self.earlier.get(name).is_some_and(|all| {
                    all.iter().filter(|issued| issued.not_after > now).count() >= MAX_RENEWALS
                }) =>
                {
                    Err(CaRefusal::Unfit(format!(
                        "it was renewed {MAX_RENEWALS} times within its lifetime"
                    )))
                }
                Some((Holding::Certificate(held), CertState::Signed))
                    if held.issued.serial == *from =>
                {
                    self.sign(name, certificate)
                        .map(|_| vec![Event::CertificateRenewed(name.clone(), certificate.clone())])
                }
                Some((_, state)) => Err(CaRefusal::Taken(state)),
                None => Err(CaRefusal::Unknown),
            },
        }
    }

    /// An agent repeats its request while it waits, and once more after it is signed.
    pub fn request(
        &self,
        name: &Certname,
        request: &Request,
        signed: Option<&Certificate>,
    ) -> Decision {
        let mut events = Vec::new();
        match self.get(name) {
            Some((Holding::Certificate(held), CertState::Signed)) if held.key == request.key => {
                return Ok(events);
            }
            Some((Holding::Request(held), _)) if held.content == request.content => {}
            Some((_, state)) => return Err(CaRefusal::Taken(state)),
            None if signed.is_none() && self.requests >= MAX_REQUESTS => {
                return Err(CaRefusal::Full);
            }
            None => events.push(Event::CertificateRequested(name.clone(), request.clone())),
        }
        events.extend(signed.map(|signed| self.sign(name, signed)).transpose()?);
        Ok(events)
    }

    fn sign(&self, name: &Certname, certificate: &Certificate) -> Result<Event, CaRefusal> {
        if self
            .authority()
            .is_none_or(|own| own.id != certificate.issuer)
        {
            Err(CaRefusal::CaChanged)
        } else if self.inventory.contains_key(&certificate.issued.serial) {
            Err(CaRefusal::SerialTaken)
        } else {
            Ok(Event::CertificateSigned(name.clone(), certificate.clone()))
        }
    }

    fn revoke(&self, name: &Certname, at: Timestamp) -> Vec<Event> {
        let Some((Holding::Certificate(held), _)) = self.get(name) else {
            return Vec::new();
        };
        let all = self
            .earlier
            .get(name)
            .into_iter()
            .flatten()
            .chain([&held.issued]);
        let valid = all.filter(|issued| !self.revoked().contains_key(&issued.serial));
        valid
            .map(|issued| Event::CertificateRevoked {
                name: Some(name.clone()),
                serial: issued.serial.clone(),
                at,
            })
            .collect()
    }
}
