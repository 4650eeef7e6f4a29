//! Taking over a CA that OpenSSL made in the shape of puppetserver's: RSA, and below a root.

use std::fs;

use super::Ca;
use crate::Result;
use crate::web::output;

const CONFIG: &str = "[ca]\ndefault_ca=own\n[own]\ndatabase=index\ncrlnumber=number\ndefault_md=sha256\ndefault_crl_days=30\n\
    crl_extensions=crl\n[crl]\nauthorityKeyIdentifier=keyid\n[leaf]\nsubjectKeyIdentifier=hash\nauthorityKeyIdentifier=keyid\n";

fn make_cadir(ca: &Ca) -> Result {
    fs::create_dir_all(ca.file("cadir/signed"))?;
    for (file, text) in [("ca.cnf", CONFIG), ("index", ""), ("number", "29\n")] {
        fs::write(ca.file(file), text)?;
    }
    let as_ca = "-x509 -days 99 -addext keyUsage=critical,keyCertSign,cRLSign";
    let signer = "-config ca.cnf -cert int.crt -keyfile cadir/ca_key.pem";
    ca.openssl(&format!(
        "req {as_ca} -newkey rsa:2048 -nodes -keyout root.key -subj /CN=Root -out root.crt"
    ))?;
    ca.openssl("genrsa -traditional -out cadir/ca_key.pem 2048")?;
    ca.openssl(&format!("req {as_ca} -key cadir/ca_key.pem -CA root.crt -CAkey root.key -subj /C=DE/O=Lab/CN=Old -out int.crt"))?;
    ca.openssl("ca -gencrl -config ca.cnf -cert root.crt -keyfile root.key -out root.crl")?;
    for (name, serial) in [("kept", 2), ("gone", 200)] {
        ca.make_request(name, "")?;
        let issuer = "-CA int.crt -CAkey cadir/ca_key.pem -extfile ca.cnf -extensions leaf";
        ca.openssl(&format!(
            "x509 -req -in {name}.csr {issuer} -set_serial {serial} -out cadir/signed/{name}.pem"
        ))?;
    }
    ca.openssl(&format!("ca {signer} -revoke cadir/signed/gone.pem"))?;
    ca.openssl(&format!("ca {signer} -gencrl -out int.crl"))?;
    for ending in ["crt", "crl"] {
        let [own, root] =
            ["int", "root"].map(|name| fs::read_to_string(ca.file(&format!("{name}.{ending}"))));
        fs::write(ca.file(&format!("cadir/ca_{ending}.pem")), own? + &root?)?;
    }
    Ok(())
}

#[test]
fn an_imported_ca_keeps_its_certificates_and_revocations_and_serves_new_agents() -> Result {
    let ca = Ca::start(2, "")?;
    make_cadir(&ca)?;
    for (flag, cause) in [
        ("--private-key root.key", "private key is not that"),
        ("--cert-bundle int.crt", "not followed by its issuer"),
        ("--crl-chain int.crl", "has no CRL"),
    ] {
        let ran = ca.run(0, &format!("import --cadir cadir {flag}"))?;
        assert!(ran.code == Some(1) && ran.stderr.contains(cause), "{ran:?}");
    }
    ca.must(0, "import --cadir cadir")?;
    ca.fetch_bundle()?;
    assert_eq!(
        fs::read(ca.file("ca.pem"))?,
        fs::read(ca.file("cadir/ca_crt.pem"))?
    );
    assert_eq!(
        [ca.state(1, "kept")?, ca.state(1, "gone")?],
        ["signed", "revoked"]
    );
    assert!(ca.crl(1)?.contains(" 43\n"));
    assert!(
        !ca.is_revoked(1, "cadir/signed/kept.pem")? && ca.is_revoked(1, "cadir/signed/gone.pem")?
    );
    assert_eq!(ca.submit(1, "kept")?.status, 200);

    assert_eq!(
        output(&mut ca.puppet(1, "new", "submit_request"))?.code,
        Some(0)
    );
    ca.must(0, "sign --certname new")?;
    let ran = output(&mut ca.puppet(0, "new", "bootstrap"))?;
    assert_eq!(ran.code, Some(0), "{ran:?}");

    // A second import, as for a new CRL of the root, undoes nothing.
    ca.must(1, "clean --certname kept")?;
    ca.must(1, "import --cadir cadir")?;
    assert!(ca.state(0, "kept")? == "missing" && ca.is_revoked(0, "cadir/signed/kept.pem")?);
    let other = ca.run(
        0,
        "import --private-key root.key --cert-bundle root.crt --crl-chain root.crl",
    )?;
    assert!(other.stderr.contains("has another CA"), "{other:?}");
    Ok(())
}

#[test]
fn the_roots_crl_is_watched_for_its_end_and_for_the_ca_itself() -> Result {
    let ca = Ca::start(1, "")?;
    make_cadir(&ca)?;
    ca.must(0, "import --cadir cadir")?;
    let status = ca.masters[0].run("brine-cluster", &["status"])?;
    assert!(
        format!("{status:?}").contains("the CRL of CN=Root ends at"),
        "{status:?}"
    );

    let root = "ca -config ca.cnf -cert root.crt -keyfile root.key";
    let import_new_crl = || {
        let crls =
            fs::read_to_string(ca.file("int.crl"))? + &ca.openssl(&format!("{root} -gencrl"))?;
        fs::write(ca.file("new.crl"), crls)?;
        ca.run(0, "import --cadir cadir --crl-chain new.crl")
    };
    assert_eq!(import_new_crl()?.code, Some(0));
    let ran = ca.run(0, "import --cadir cadir")?;
    assert!(ran.stderr.contains("is older than"), "{ran:?}");

    ca.openssl(&format!("{root} -revoke int.crt"))?;
    let ran = import_new_crl()?;
    assert!(ran.stderr.contains("is revoked by its issuer"), "{ran:?}");
    Ok(())
}
