//! The certificate authority: the steps that operators and Puppet's routes share.
//!
//! An error is a [`CaRefusal`], or says that this master cannot answer.

mod autosign;
mod operator;
pub(crate) mod routes;
pub(crate) mod upkeep;

use std::sync::Arc;

use brine_ca::{Csr, Signer, text};
use brine_ledger::ca::{Action, Authority, CrlTerms, Holding, Order};
use brine_protocol::ca::{CaRefusal, CertState, CertStatus, Certname, Der, SigningTerms};
use brine_protocol::{FailureKind, RequestId, Timestamp};
use brine_raft::ProposeError;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

pub(crate) use self::operator::answer;
use crate::access::Access;
use crate::access::policy::Policy;
use crate::cluster::root::Use;
use crate::cluster::{Cluster, ClusterView, CommitError};

const NO_QUORUM: &str =
    "no quorum: this master cannot reach a majority of its cluster. Nothing was changed";

pub(crate) struct Ca {
    cluster: Arc<Cluster>,
    access: Arc<Access>,
    policy: Arc<Policy>,
    /// The signer and the CRL that were last made from the ledger. A CA that is not used has none.
    signer: Mutex<Option<(Arc<Authority>, Arc<Signer>)>>,
    crl: tokio::sync::Mutex<Option<(CrlTerms, Bytes)>>,
}

fn der(holding: &Holding) -> &Der {
    match holding {
        Holding::Request(request) => &request.der,
        Holding::Certificate(certificate) => &certificate.der,
    }
}

/// Whether a certificate for this name would let its holder run the CA, or pass for it. Any host can
/// ask for any name, so such a request is signed only by name.
fn is_reserved(ca: &Ca, name: &Certname) -> bool {
    let others = ca.cluster.others().into_iter();
    let others = others.map(|member| member.contact.address.host);
    let mut names = upkeep::server_names(ca).into_iter().chain(others);
    ca.access.lists().ca_status_allow.contains(name)
        || names.any(|own| own.eq_ignore_ascii_case(name.as_str().trim_end_matches('.')))
}

/// Proof that this master's ledger held every change at some moment after the request came.
struct Current<'a>(&'a Arc<Ca>);

impl Ca {
    pub(crate) fn new(cluster: Arc<Cluster>, access: Arc<Access>, policy: Arc<Policy>) -> Self {
        Self {
            cluster,
            access,
            policy,
            signer: Mutex::default(),
            crl: tokio::sync::Mutex::default(),
        }
    }

    fn authority(&self) -> Result<Arc<Authority>, CaRefusal> {
        self.cluster
            .read()
            .ca()
            .authority()
            .cloned()
            .ok_or(CaRefusal::NoCa)
    }

    fn signer_of(&self, authority: Arc<Authority>) -> anyhow::Result<Arc<Signer>> {
        let mut cached = self.signer.lock();
        if let Some((_, signer)) = cached
            .as_ref()
            .filter(|(of, _)| Arc::ptr_eq(of, &authority))
        {
            return Ok(signer.clone());
        }
        let signer = Signer::new(
            &authority,
            &self
                .cluster
                .root
                .open(Use::Ledger, |key| authority.key.open(key))?,
        )?;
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
        let crl_ttl = self.cluster.config.ca.crl_ttl;
        let action = brine_ledger::Action::Ca(Order { action, crl_ttl }.into());
        match self.cluster.submit(RequestId::random(), who, action).await {
            Ok((_, None)) => Ok(()),
            Ok((_, Some(refusal))) => Err(refusal.into()),
            Err(CommitError::Raft(ProposeError::NoQuorum)) => Err(FailureKind::NoQuorum.because(NO_QUORUM).into()),
            Err(CommitError::Raft(ProposeError::Unknown)) => Err(FailureKind::OutcomeUnknown.because(
                "the quorum was lost while the change was under way, and it may still take effect"
            ).into()),
            Err(CommitError::AboveLevel(failure)) => Err(failure.into()),
        }
    }
}

impl<'a> Current<'a> {
    async fn of(ca: &'a Arc<Ca>) -> anyhow::Result<Self> {
        anyhow::ensure!(
            ca.cluster.confirm_current().await,
            FailureKind::NoQuorum.because(NO_QUORUM)
        );
        ca.authority()?;
        Ok(Self(ca))
    }

    fn get(&self, name: &Certname) -> Result<(Holding, CertState), CaRefusal> {
        let ledger = self.0.cluster.read();
        let (holding, state) = ledger.ca().get(name).ok_or(CaRefusal::Unknown)?;
        Ok((holding.clone(), state))
    }

    async fn statuses(&self, only: Option<CertState>) -> anyhow::Result<Vec<CertStatus>> {
        let chosen: Vec<_> = (self.0.cluster.read().ca().holdings())
            .filter(|(.., state)| only.is_none_or(|only| only == *state))
            .map(|(name, holding, state)| (name.clone(), der(holding).clone(), state))
            .collect();
        let describe = |(name, der, state)| brine_ca::status(&name, &der, state);
        Ok(spawn_blocking(move || chosen.into_iter().map(describe).collect()).await?)
    }

    /// Signed once for each number, and shared by all who fetch it.
    async fn crl(&self) -> anyhow::Result<Bytes> {
        let mut cached = self.0.crl.lock().await;
        let (authority, terms, revoked) = {
            let ledger = self.0.cluster.read();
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
        let (request, ttl) = (held.fingerprint(), self.0.cluster.config.ca.ttl);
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
