//! The routes that only listed certificates may call.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use brine_lab::wait_until;
use serde_json::json;

use super::Ca;
use crate::Result;
use crate::lab::finish;
use crate::web::tool;

const SIGN: Option<&str> = Some(r#"{"desired_state": "signed", "cert_ttl": 3600}"#);
const REVOKE: Option<&str> = Some(r#"{"desired_state": "revoked"}"#);

/// In an order in which each succeeds for a caller who may.
const GUARDED: [(&str, Option<&str>, u16); 8] = [
    ("GET certificate_statuses/any", None, 200),
    ("GET certificate_status/web1", None, 200),
    ("GET certificate_request/secretive", None, 200),
    ("DELETE certificate_request/secretive", None, 204),
    ("PUT certificate_status/web1", SIGN, 204),
    ("PUT certificate_status/web1", REVOKE, 204),
    ("DELETE certificate_status/web1", None, 204),
    ("GET certificate_status/web1", None, 404),
];

#[test]
fn every_status_route_refuses_all_but_a_listed_and_valid_certificate() -> Result {
    let ca = Ca::start(2, "ca_status_allow: [admin, revoked, replaced]\n")?;
    ["admin", "unlisted", "revoked", "replaced"]
        .into_iter()
        .try_for_each(|name| ca.certify(name))?;
    for ending in ["crt", "key"] {
        fs::rename(
            ca.file(&format!("replaced.{ending}")),
            ca.file(&format!("former.{ending}")),
        )?;
    }
    ca.must(0, "revoke --certname revoked")?;
    ca.must(0, "clean --certname replaced")?;
    ca.certify("replaced")?;
    let password = "[req]\nprompt=no\ndistinguished_name=dn\nattributes=more\n[dn]\nCN=secretive\n[more]\nchallengePassword=sesame\n";
    fs::write(ca.file("password.cnf"), password)?;
    ca.openssl("req -new -config password.cnf -key admin.key -out secretive.csr")?;
    assert_eq!(
        (
            ca.request(0, "web1", "")?,
            ca.submit(0, "secretive")?.status
        ),
        (200, 200)
    );
    ca.openssl("req -x509 -key admin.key -subj /CN=admin -out forged.crt")?;
    fs::copy(ca.file("admin.key"), ca.file("forged.key"))?;

    let before = ca.must(0, "list --all")?;
    for (request, body, _) in GUARDED {
        for client in [None, Some("unlisted"), Some("revoked"), Some("former")] {
            assert_eq!(
                ca.call(1, client, request, body)?.status,
                403,
                "{client:?}: {request}"
            );
        }
        assert_eq!(
            ca.call(1, Some("forged"), request, body)?.status,
            0,
            "{request}"
        );
    }
    assert_eq!(ca.must(0, "list --all")?, before);
    assert_eq!(
        ca.masters[1]
            .console()
            .matches("refused the client at")
            .count(),
        4 * GUARDED.len()
    );

    assert_eq!(
        ca.call(1, None, "GET certificate_request/web1", None)?
            .status,
        200
    );
    let revoked = ca
        .call(
            1,
            Some("admin"),
            "GET certificate_statuses/any?state=revoked",
            None,
        )?
        .json();
    assert_eq!(
        json!([revoked[0]["name"], revoked[0]["dns_alt_names"], revoked[1]]),
        json!(["revoked", ["DNS:revoked"], null])
    );
    assert_eq!(
        ca.call(1, Some("admin"), "PUT certificate_status/web1", REVOKE)?
            .status,
        409
    );
    for (request, body, status) in GUARDED {
        assert_eq!(
            ca.call(1, Some("admin"), request, body)?.status,
            status,
            "{request}"
        );
    }
    let log = ca.masters[0].query("brine-key", &["--log"]);
    assert_eq!(
        log.as_array().unwrap().last().unwrap()["who"],
        "admin (certificate)"
    );
    Ok(())
}

#[test]
fn a_certificate_that_is_revoked_while_its_body_is_awaited_signs_nothing() -> Result {
    let ca = Ca::start(1, "ca_status_allow: admin\n")?;
    ca.certify("admin")?;
    assert_eq!(ca.request(0, "web1", "")?, 200);
    let url = format!(
        "https://{}:8140/puppet-ca/v1/certificate_status/web1",
        ca.address(0)
    );
    let options = "-sv --cacert ca.pem --cert admin.crt --key admin.key -T - -w %{http_code} \
        --expect100-timeout 80 --max-time 80";
    let mut slow = tool("curl")
        .current_dir(ca.file(""))
        .args(options.split(' '))
        .arg(url)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(fs::File::create(ca.file("trace"))?)
        .spawn()?;
    wait_until("the master to ask for the body", || {
        fs::read_to_string(ca.file("trace")).is_ok_and(|trace| trace.contains("< HTTP/1.1 100"))
    })?;
    ca.must(0, "revoke --certname admin")?;
    (slow.stdin.take().unwrap()).write_all(SIGN.unwrap().as_bytes())?;
    let ran = finish(slow)?;
    assert!(ran.stdout.ends_with("403"), "{ran:?}");
    assert_eq!(ca.state(0, "web1")?, "requested");
    Ok(())
}

#[test]
fn by_default_nobody_may_call_them_and_without_a_quorum_no_crl_is_served() -> Result {
    let mut ca = Ca::start(2, "")?;
    ca.certify("admin")?;
    assert_eq!(ca.call(0, Some("admin"), GUARDED[0].0, None)?.status, 403);
    ca.masters[1].kill();
    let reply = ca.call(0, None, "GET certificate_revocation_list/ca", None)?;
    assert!(
        reply.status == 503 && reply.body.contains("no quorum"),
        "{reply:?}"
    );
    assert_eq!(ca.call(0, None, "GET certificate/ca", None)?.status, 200);
    Ok(())
}
