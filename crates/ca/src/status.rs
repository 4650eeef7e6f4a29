//! What an operator is shown of a request or a certificate.

use brine_protocol::ca::{CertState, CertStatus, Certname, Der, colon_hex};
use sha2::Digest;
use x509_parser::asn1_rs::{Any, FromDer};
use x509_parser::certification_request::X509CertificationRequest;
use x509_parser::cri_attributes::ParsedCriAttribute;
use x509_parser::extensions::{ParsedExtension, X509Extension};

use crate::claims::{AUTHORIZATION, AltName, arcs, puppet_branch};
use crate::{parse, parse_certificate, signer};

/// Describes a request or a certificate from the ledger. Its bytes were checked when it was recorded.
pub fn status(name: &Certname, der: &Der, state: CertState) -> CertStatus {
    let mut status = CertStatus {
        name: name.clone(),
        state,
        fingerprint: der.fingerprint(),
        sha1: colon_hex(&sha1::Sha1::digest(der.bytes())),
        sha512: colon_hex(&sha2::Sha512::digest(der.bytes())),
        alt_names: Vec::new(),
        authorization_extensions: Vec::new(),
        issued: None,
    };
    if state != CertState::Requested {
        if let Ok(certificate) = parse_certificate(der.bytes()) {
            status.issued = Some(signer::issued(&certificate));
            describe(certificate.extensions(), &mut status);
        }
    } else if let Ok(request) = parse::<X509CertificationRequest>(der.bytes(), "request") {
        for attribute in request.certification_request_info.attributes() {
            if let ParsedCriAttribute::ExtensionRequest(list) = attribute.parsed_attribute() {
                describe(&list.extensions, &mut status);
            }
        }
    }
    status
}

fn describe(extensions: &[X509Extension], status: &mut CertStatus) {
    for extension in extensions {
        let oid = arcs(extension);
        if let ParsedExtension::SubjectAlternativeName(names) = extension.parsed_extension() {
            let names = names.general_names.iter().filter_map(AltName::read);
            status.alt_names.extend(names.map(|name| name.to_string()));
        } else if puppet_branch(&oid) == Some(AUTHORIZATION) {
            let name = match oid[..] {
                [_, _, _, _, _, _, _, _, _, 1] => "pp_authorization".into(),
                [_, _, _, _, _, _, _, _, _, 13] => "pp_auth_role".into(),
                [_, _, _, _, _, _, _, _, _, 39] => "pp_cli_auth".into(),
                _ => extension.oid.to_id_string(),
            };
            // Old agents send the bare text, and others a string in DER.
            let value = match Any::from_der(extension.value) {
                Ok(([], string)) => string.data,
                _ => extension.value,
            };
            let value = String::from_utf8_lossy(value).into_owned();
            status.authorization_extensions.push((name, value));
        }
    }
}

/// The common name of each CA in the chain, with the end of its certificate; and then the same for the CRLs of those above.
pub fn endings(
    authority: &brine_ledger::ca::Authority,
) -> [Vec<(String, brine_protocol::Timestamp)>; 2] {
    use x509_parser::prelude::{CertificateRevocationList, X509Name};
    let name = |name: &X509Name| {
        name.iter_common_name()
            .find_map(|one| one.as_str().ok())
            .map_or_else(|| name.to_string(), str::to_owned)
    };
    let certificates = authority
        .chain
        .iter()
        .filter_map(|der| crate::parse_certificate(der.bytes()).ok());
    let crls = authority
        .upper_crls
        .iter()
        .filter_map(|der| crate::parse::<CertificateRevocationList>(der.bytes(), "CRL").ok());
    [
        certificates
            .map(|one| {
                (
                    name(one.subject()),
                    crate::timestamp(one.validity().not_after),
                )
            })
            .collect(),
        crls.filter_map(|one| Some((name(one.issuer()), crate::timestamp(one.next_update()?))))
            .collect(),
    ]
}
