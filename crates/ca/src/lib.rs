//! X.509 as Puppet uses it: checks requests, signs certificates and CRLs, and reads an existing CA.
//!
//! No I/O and no clock. Every error is a [`CaRefusal::Unfit`] that names the cause.

mod claims;
mod import;
mod request;
mod signer;
mod status;
pub mod text;

use brine_protocol::Timestamp;
use brine_protocol::ca::CaRefusal;
use x509_parser::certificate::X509Certificate;
use x509_parser::time::ASN1Time;

pub use import::{check_renewal, first_end_above, import};
pub use request::Csr;
pub use signer::{BACKDATING, Signer};
pub use status::{endings, status};

type Result<T> = std::result::Result<T, CaRefusal>;

fn unfit(cause: impl ToString) -> CaRefusal {
    CaRefusal::Unfit(cause.to_string())
}

fn require(holds: bool, cause: &str) -> Result<()> {
    holds.then_some(()).ok_or_else(|| unfit(cause))
}

/// Parses all of `der`.
fn parse<'a, T: x509_parser::prelude::FromDer<'a, x509_parser::error::X509Error>>(
    der: &'a [u8],
    what: &str,
) -> Result<T> {
    match T::from_der(der) {
        Ok(([], parsed)) => Ok(parsed),
        _ => Err(unfit(format_args!("this is not a well-formed {what}"))),
    }
}

fn parse_certificate(der: &[u8]) -> Result<X509Certificate<'_>> {
    parse(der, "certificate")
}

fn timestamp(time: ASN1Time) -> Timestamp {
    Timestamp::from_micros(time.timestamp().saturating_mul(1_000_000))
}

#[cfg(fuzzing)]
pub fn fuzz(bytes: &[u8]) {
    use brine_protocol::ca::{CertState, Der};
    let (name, der) = ("web1".parse().unwrap(), Der::new(bytes));
    drop(Csr::from_pem(&name, bytes));
    drop(Csr::from_der(&name, der.clone()));
    for state in CertState::ALL {
        status(&name, &der, state);
    }
    let (key, authority) = Signer::found("fuzz", &[0; 32].into(), Timestamp::now()).unwrap();
    let signer = Signer::new(&authority, &key).unwrap();
    let [own, other] =
        [&authority.chain[0], &der].map(|der| text::encode(text::CERTIFICATE, [der]));
    let crl = text::encode(text::CRL, [&der]);
    drop(signer.adopt(&other));
    for bundle in [own, other] {
        drop(import(
            &key,
            &bundle,
            &crl,
            &[0; 32].into(),
            Timestamp::now(),
        ));
    }
}

#[cfg(test)]
mod tests;
