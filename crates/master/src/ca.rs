//! The certificate authority: the steps that operators and Puppet's routes share.
//!
//! An error is a [`CaRefusal`], or says that this master cannot answer.

mod autosign;
pub(crate) mod operator;
pub(crate) mod routes;
pub(crate) mod upkeep;

use std::sync::Arc;

use brine_ca::{Csr, Signer, text};
use brine_ledger::ca::{Action, Authority, CrlTerms, Holding, Order};
use brine_protocol::ca::{CaRefusal, CertState, CertStatus, Certname, Der, SigningTerms};
use brine_protocol::{RequestId, Timestamp};
use brine_raft::ProposeError;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use crate::master::Master;

const NO_QUORUM: &str =
    "no quorum: this master cannot reach a majority of its cluster. Nothing was changed";

/// What was last made from the ledger. Empty on a master whose CA is not used.
#[derive(Default)]
pub(crate) struct Cache {
    signer: Mutex<Option<(Arc<Authority>, Arc<Signer>)>>,
    crl: tokio::sync::Mutex<Option<(CrlTerms, Bytes)>>,
}

fn der(holding: &Holding) -> &Der {
    match holding {
        Holding::Request(request) => &request.der,
        Holding::Certificate(certificate) => &certificate.der,
    }
}

/// Any host can claim a name, and these would let it run the CA, or pass for it.
fn is_reserved(master: &Master, name: &Certname) -> bool {
    let others = master.others().into_iter();
    let others = others.map(|member| member.contact.address.host);
    let mut names = upkeep::server_names(master).into_iter().chain(others);
    master.config.ca.status_allow.contains(name)
        || names.any(|own| own.eq_ignore_ascii_case(name.as_str().trim_end_matches('.')))
}

/// The CA of one master, whose ledger held every change at some time after it was asked.
struct Current<'a>(&'a Arc<Master>);

impl Master {
    fn authority(&self) -> Result<Arc<Authority>, CaRefusal> {
        self.keys
            .read()
            .ca()
            .authority()
            .cloned()
            .ok_or(CaRefusal::NoCa)
    }

    fn signer_of(&self, authority: Arc<Authority>) -> anyhow::Result<Arc<Signer>> {
        let mut cached = self.ca.signer.lock();
        if let Some((_, signer)) = cached
            .as_ref()
            .filter(|(of, _)| Arc::ptr_eq(of, &authority))
        {
            return Ok(signer.clone());
        }
        let signer = Signer::new(&authority, &authority.key.open(&self.root.ledger_key())?)?;
        Ok(cached.insert((authority, Arc::new(signer))).1.clone())
    }

    /// An RSA signature takes milliseconds, and must not hold up Raft.
    async fn with_signer<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Signer) -> Result<T, CaRefusal> + Send + 'static,
    ) -> anyhow::Result<T> {
        let signer = self.signer_of(self.authority()?)?;
        Ok(spawn_blocking(move || work(&signer)).await??)
    }

    fn bundle(&self) -> Result<String, CaRefusal> {
        Ok(text::encode(text::CERTIFICATE, &self.authority()?.chain))
    }

    async fn order(&self, who: &str, action: Action) -> anyhow::Result<()> {
        let crl_ttl = self.config.ca.crl_ttl;
        let action = brine_ledger::Action::Ca(Order { action, crl_ttl }.into());
        match self.submit(RequestId::random(), who, action).await {
            Ok((_, None)) => Ok(()),
            Ok((_, Some(refusal))) => Err(refusal.into()),
            Err(ProposeError::NoQuorum) => anyhow::bail!(NO_QUORUM),
            Err(ProposeError::Unknown) => anyhow::bail!(
                "the quorum was lost while the change was under way, and it may still take effect"
            ),
        }
    }
}

impl<'a> Current<'a> {
    async fn of(master: &'a Arc<Master>) -> anyhow::Result<Self> {
        anyhow::ensure!(master.confirm_current().await.is_ok(), NO_QUORUM);
        master.authority()?;
        Ok(Self(master))
    }

    fn get(&self, name: &Certname) -> Result<(Holding, CertState), CaRefusal> {
        let ledger = self.0.keys.read();
        let (holding, state) = ledger.ca().get(name).ok_or(CaRefusal::Unknown)?;
        Ok((holding.clone(), state))
    }

    async fn statuses(&self, only: Option<CertState>) -> anyhow::Result<Vec<CertStatus>> {
        let chosen: Vec<_> = (self.0.keys.read().ca().holdings())
            .filter(|(.., state)| only.is_none_or(|only| only == *state))
            .map(|(name, holding, state)| (name.clone(), der(holding).clone(), state))
            .collect();
        let describe = |(name, der, state)| brine_ca::status(&name, &der, state);
        Ok(spawn_blocking(move || chosen.into_iter().map(describe).collect()).await?)
    }

    /// Signed once for each number, and shared by all who fetch it.
    async fn crl(&self) -> anyhow::Result<Bytes> {
        let mut cached = self.0.ca.crl.lock().await;
        let (authority, terms, revoked) = {
            let ledger = self.0.keys.read();
            let ca = ledger.ca();
            let (authority, terms) = ca.authority().zip(ca.crl()).ok_or(CaRefusal::NoCa)?;
            if let Some((_, pem)) = cached.as_ref().filter(|(of, _)| *of == terms) {
                return Ok(pem.clone());
            }
            (authority.clone(), terms, ca.revoked().clone())
        };
        let signer = self.0.signer_of(authority.clone())?;
        let own = spawn_blocking(move || signer.crl(terms, &revoked)).await??;
        let pem = text::encode(text::CRL, [&own].into_iter().chain(&authority.upper_crls));
        Ok(cached.insert((terms, pem.into())).1.clone())
    }

    async fn sign(&self, who: &str, name: Certname, terms: SigningTerms) -> anyhow::Result<()> {
        let held = match self.get(&name)? {
            (Holding::Request(held), _) => held.der,
            (_, state) => return Err(CaRefusal::Taken(state).into()),
        };
        if terms.is_one_of_all && is_reserved(self.0, &name) {
            let cause = "its holder could run the CA, or pass for it; sign it with --certname";
            return Err(CaRefusal::Unfit(cause.into()).into());
        }
        let (request, ttl) = (held.fingerprint(), self.0.config.ca.ttl);
        if terms.fingerprint.is_some_and(|seen| seen != request) {
            return Err(CaRefusal::RequestChanged(request).into());
        }
        let action = self.0.with_signer(move |signer| {
            let certificate =
                signer.sign(&Csr::from_der(&name, held)?, &terms, ttl, Timestamp::now())?;
            Ok(Action::Sign {
                name,
                request,
                certificate,
            })
        });
        self.0.order(who, action.await?).await
    }
}
