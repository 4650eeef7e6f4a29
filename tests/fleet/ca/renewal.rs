//! Certificates and a CA that are about to end, and the routes for many certificates.

use std::fs;

use serde_json::json;

use super::Ca;
use crate::Result;

#[test]
fn an_agent_renews_until_it_is_revoked_and_the_ca_is_extended_under_it() -> Result {
    let ca = Ca::start(1, "ca_status_allow: [admin]\n")?;
    ["admin", "web1"]
        .into_iter()
        .try_for_each(|name| ca.certify(name))?;
    let renew = |client| ca.call(0, client, "POST certificate_renewal", None);
    assert_eq!(renew(None)?.status, 403);
    let renewed = renew(Some("web1"))?;
    assert!(
        renewed.status == 200 && renewed.body != fs::read_to_string(ca.file("web1.crt"))?,
        "{renewed:?}"
    );
    assert_eq!(renew(Some("web1"))?.body, renewed.body);
    fs::write(ca.file("renewed.crt"), renewed.body)?;

    let end = || ca.openssl("x509 -in ca.pem -noout -enddate");
    let before = end()?;
    ca.must(0, "extend --ttl 20y")?;
    ca.fetch_bundle()?;
    assert!(end()? != before && !ca.is_revoked(0, "renewed.crt")?);

    assert_eq!(ca.request(0, "web2", "")?, 200);
    let (sign, clean) = (
        Some(r#"{"certnames": ["web2", "none"]}"#),
        Some(r#"{"certnames": ["web1"]}"#),
    );
    for (request, body) in [
        ("POST sign", sign),
        ("POST sign/all", None),
        ("PUT clean", clean),
    ] {
        assert_eq!(ca.call(0, Some("web1"), request, body)?.status, 403);
    }
    assert_eq!(
        ca.call(0, Some("admin"), "POST sign", sign)?.json(),
        json!({"signed": ["web2"], "no-csr": ["none"], "signing-errors": []})
    );
    assert_eq!(ca.call(0, Some("admin"), "PUT clean", clean)?.status, 200);
    assert!(ca.is_revoked(0, "web1.crt")? && ca.is_revoked(0, "renewed.crt")?);
    assert_eq!(renew(Some("web1"))?.status, 403);
    Ok(())
}
