//! The state that the CA's events add up to.

use std::collections::BTreeMap;
use std::sync::Arc;

use brine_protocol::Timestamp;
use brine_protocol::ca::{CertState, Certname, InventoryLine, Issued, Serial};
use serde::Serialize;

use super::{Authority, Certificate, CrlTerms, Event, Request};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Ca {
    authority: Option<Arc<Authority>>,
    names: BTreeMap<Certname, Holding>,
    pub(super) requests: usize,
    pub(super) inventory: BTreeMap<Serial, (Certname, Issued)>,
    revoked: BTreeMap<Serial, Timestamp>,
    crl: Option<CrlTerms>,
    /// The certificates that renewals have replaced, and that had not ended then.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) earlier: BTreeMap<Certname, Vec<Issued>>,
}

/// What stands under a name.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Holding {
    Request(Request),
    Certificate(Certificate),
}

impl Ca {
    pub(crate) fn apply(&mut self, event: &Event) {
        match event {
            Event::CaFounded(authority) => {
                if !self.is_run_by(authority) {
                    self.revoked.clear();
                }
                self.authority = Some(authority.clone());
            }
            Event::CertificateRequested(name, request) => {
                self.hold(name, Some(Holding::Request(request.clone())));
            }
            Event::CertificateSigned(name, certificate) => {
                let issued = certificate.issued.clone();
                self.inventory
                    .insert(issued.serial.clone(), (name.clone(), issued));
                self.hold(name, Some(Holding::Certificate(certificate.clone())));
            }
            Event::CertificateRevoked { serial, at, .. } => {
                self.revoked.insert(serial.clone(), *at);
            }
            Event::CertificateRenewed(name, certificate) => {
                if let Some(Holding::Certificate(old)) = self.names.get(name) {
                    let earlier = self.earlier.entry(name.clone()).or_default();
                    earlier.retain(|issued| issued.not_after > certificate.issued.not_before);
                    earlier.push(old.issued.clone());
                }
                self.apply(&Event::CertificateSigned(name.clone(), certificate.clone()));
            }
            Event::CertificateCleaned(name) => {
                self.earlier.remove(name);
                self.hold(name, None)
            }
            Event::CrlIssued(terms) => self.crl = Some(*terms),
        }
    }

    fn hold(&mut self, name: &Certname, holding: Option<Holding>) {
        let count = |holding: &Option<_>| usize::from(matches!(holding, Some(Holding::Request(_))));
        self.requests += count(&holding);
        self.requests -= count(&match holding {
            Some(holding) => self.names.insert(name.clone(), holding),
            None => self.names.remove(name),
        });
    }

    pub(super) fn is_run_by(&self, other: &Authority) -> bool {
        self.authority().is_some_and(|own| own.id == other.id)
    }

    pub fn authority(&self) -> Option<&Arc<Authority>> {
        self.authority.as_ref()
    }

    pub fn crl(&self) -> Option<CrlTerms> {
        self.crl
    }

    pub fn revoked(&self) -> &BTreeMap<Serial, Timestamp> {
        &self.revoked
    }

    pub fn get(&self, name: &Certname) -> Option<(&Holding, CertState)> {
        let holding = self.names.get(name)?;
        Some((holding, self.state_of(holding)))
    }

    /// In the order of their names.
    pub fn holdings(&self) -> impl Iterator<Item = (&Certname, &Holding, CertState)> {
        (self.names.iter()).map(|(name, holding)| (name, holding, self.state_of(holding)))
    }

    /// Whether the ledger has ever held a certificate with this serial number.
    pub fn knows(&self, serial: &Serial) -> bool {
        self.inventory.contains_key(serial)
    }

    pub fn inventory(&self) -> impl Iterator<Item = InventoryLine> {
        self.inventory.values().map(|(name, issued)| InventoryLine {
            name: name.clone(),
            issued: issued.clone(),
            revoked: self.revoked.get(&issued.serial).copied(),
        })
    }

    fn state_of(&self, holding: &Holding) -> CertState {
        match holding {
            Holding::Request(_) => CertState::Requested,
            Holding::Certificate(one) if self.revoked.contains_key(&one.issued.serial) => {
                CertState::Revoked
            }
            Holding::Certificate(_) => CertState::Signed,
        }
    }
}
