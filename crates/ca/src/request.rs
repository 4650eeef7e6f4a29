//! A certificate request, checked.

use brine_ledger::ca::Request;
use brine_protocol::ca::{Certname, Der, Digest, SigningTerms};
use x509_parser::certification_request::X509CertificationRequest;
use x509_parser::cri_attributes::ParsedCriAttribute;
use x509_parser::error::X509Error;
use x509_parser::oid_registry::{
    OID_PKCS1_SHA1WITHRSA, OID_PKCS9_EXTENSION_REQUEST, OID_SHA1_WITH_RSA,
};

use crate::claims::{Claims, certname};
use crate::{Result, parse, require, text, unfit};

const MAX_BYTES: usize = 8 << 10;
/// `pp_auth_auto_renew`, which Puppet 8 adds to every request. It is no secret.
const AUTO_RENEW: &str = "1.3.6.1.4.1.34380.1.3.2";

/// A request that its own key has signed, for the name that it was sent under, and that asks for
/// nothing which an operator could not grant.
#[derive(Debug)]
pub struct Csr {
    pub(crate) claims: Claims,
    record: Request,
    has_attributes: bool,
}

impl Csr {
    pub fn from_pem(name: &Certname, pem: &[u8]) -> Result<Self> {
        Self::from_der(name, text::decode_one(text::REQUEST, pem)?)
    }

    pub fn from_der(name: &Certname, der: Der) -> Result<Self> {
        require(
            der.bytes().len() <= MAX_BYTES,
            "a request has at most 8 KiB",
        )?;
        let parsed: X509CertificationRequest = parse(der.bytes(), "certificate request")?;
        let info = &parsed.certification_request_info;
        let named = certname(&info.subject)?;
        if named != *name {
            return Err(unfit(format_args!(
                "the request is for {named}, and was sent as {name}"
            )));
        }
        let mut claims = Claims::new(name, &info.subject_pki)?;
        let (asked, others): (Vec<_>, Vec<_>) =
            (info.iter_attributes()).partition(|one| one.oid == OID_PKCS9_EXTENSION_REQUEST);
        // Otherwise a policy program could judge one list of extensions while another is signed.
        match asked
            .iter()
            .map(|one| one.parsed_attribute())
            .collect::<Vec<_>>()[..]
        {
            [] => {}
            [ParsedCriAttribute::ExtensionRequest(list)] => {
                claims.add_requested(&list.extensions)?
            }
            _ => return Err(unfit("its extensions are not one well-formed list")),
        }
        let weak = [OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA];
        require(
            !weak.contains(&parsed.signature_algorithm.algorithm),
            "it is signed with SHA-1",
        )?;
        parsed.verify_signature().map_err(|error| match error {
            X509Error::SignatureUnsupportedAlgorithm => unfit(
                "its signature is of a kind that Brine cannot check; sign it with SHA-256 or SHA-384",
            ),
            _ => unfit("its signature was not made with its key"),
        })?;
        Ok(Self {
            claims,
            has_attributes: others
                .iter()
                .any(|one| one.oid.to_id_string() != AUTO_RENEW),
            record: Request {
                key: Digest::of(&info.subject_pki.subject_public_key.data),
                content: Digest::of(info.raw),
                der: der.clone(),
            },
        })
    }

    pub fn record(&self) -> &Request {
        &self.record
    }

    pub fn to_pem(&self) -> String {
        text::encode(text::REQUEST, [&self.record.der])
    }

    /// Whether it holds what no certificate will show, such as a password for a policy program.
    pub fn may_hold_secrets(&self) -> bool {
        self.has_attributes
    }

    /// Fails if the request asks for something that needs a flag which `terms` do not set.
    pub fn check(&self, terms: &SigningTerms) -> Result<()> {
        if !self.claims.alt_names.is_empty() && !terms.allow_alt_names {
            let names: Vec<_> = self
                .claims
                .alt_names
                .iter()
                .map(ToString::to_string)
                .collect();
            return Err(unfit(format_args!(
                "it asks for the alternative names {}, which takes --allow-alt-names",
                names.join(", ")
            )));
        }
        require(
            !self.claims.wants_authorization() || terms.allow_authorization_extensions,
            "it asks for authorization extensions, which takes --allow-authorization-extensions",
        )
    }
}
