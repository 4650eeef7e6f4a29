//! TLS 1.3 with ordinary certificates.

use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::{RootCertStore, ServerConfig};

use crate::Security;

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("it holds no certificate in PEM")]
    NoCertificate,
    #[error("it holds no private key in PEM, or an encrypted one")]
    NoKey,
    #[error(transparent)]
    Rustls(#[from] rustls::Error),
    #[error(transparent)]
    Verifier(#[from] rustls::server::VerifierBuilderError),
}

pub fn from_pem(chain: &[u8], key: &[u8]) -> Result<Security, TlsError> {
    let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<Vec<_>, _>>();
    let chain = chain.ok().filter(|chain| !chain.is_empty());
    let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| TlsError::NoKey);
    build(chain.ok_or(TlsError::NoCertificate)?, key?, None)
}

/// A client need show no certificate. One that it shows must come from `issuer`.
pub fn with_optional_clients(
    chain: &[&[u8]],
    pkcs8: &[u8],
    issuer: &[u8],
) -> Result<Security, TlsError> {
    let chain = chain.iter().map(|der| der.to_vec().into()).collect();
    build(
        chain,
        PrivateKeyDer::Pkcs8(pkcs8.to_vec().into()),
        Some(issuer),
    )
}

fn build(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
    issuer: Option<&[u8]>,
) -> Result<Security, TlsError> {
    #[expect(
        deprecated,
        reason = "ring lacks post-quantum key exchange; docs/security.md says so"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let clients = match issuer {
        Some(issuer) => {
            let mut roots = RootCertStore::empty();
            roots.add(issuer.into())?;
            let verifier =
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
            verifier.allow_unauthenticated().build()?
        }
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_client_cert_verifier(clients)
        .with_single_cert(chain, key)?;
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(Security::Tls(Arc::new(config)))
}
