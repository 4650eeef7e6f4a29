//! The certificate that the API serves with.

use std::path::Path;

use anyhow::Context;
use brine_config::{ApiTls, MasterConfig};
use brine_http::Security;
use brine_os::files::{self, About, Readers};
use zeroize::Zeroizing;

/// `None` if the config leaves it to [`self_signed`].
pub(crate) fn configured(config: &MasterConfig) -> anyhow::Result<Option<Security>> {
    match &config.api.tls {
        ApiTls::SelfSigned => Ok(None),
        ApiTls::Files { certificate, key } => load(certificate, key).map(Some),
        ApiTls::Off => Ok(Some(Security::Plain)),
    }
}

/// Made once, so that clients can pin it.
pub(crate) fn self_signed(config: &MasterConfig) -> anyhow::Result<Security> {
    let [certificate, key] = ["api.crt", "api.key"].map(|name| config.daemon.pki_dir.join(name));
    if !certificate.exists() {
        let mut names = config.ca.dns_alt_names.clone();
        names.extend(["localhost", "127.0.0.1", "::1"].map(str::to_owned));
        names.extend(
            nix::unistd::gethostname()
                .ok()
                .and_then(|name| name.into_string().ok()),
        );
        names.extend(
            config
                .cluster
                .as_ref()
                .and_then(|cluster| cluster.address.clone()),
        );
        let address = config.api.listen.ip();
        names.extend((!address.is_unspecified()).then(|| address.to_string()));
        let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let mut params = rcgen::CertificateParams::new(names)?;
        params
            .distinguished_name
            .push(rcgen::DnType::CommonName, "brine-api");
        files::replace(
            &key,
            Zeroizing::new(pair.serialize_pem()).as_bytes(),
            Readers::Owner,
        )?;
        files::replace(
            &certificate,
            params.self_signed(&pair)?.pem().as_bytes(),
            Readers::Everyone,
        )?;
        tracing::warn!(
            "made the self-signed certificate {}; give it to the clients",
            certificate.display()
        );
    }
    load(&certificate, &key)
}

fn load(certificate: &Path, key: &Path) -> anyhow::Result<Security> {
    let read = |path| std::fs::read(path).map(Zeroizing::new).about("read", path);
    brine_http::tls::from_pem(&read(certificate)?, &read(key)?).with_context(|| {
        format!(
            "cannot serve with {} and {}",
            certificate.display(),
            key.display()
        )
    })
}
