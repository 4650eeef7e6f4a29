//! The certificate authority, with Puppet's agent, curl and OpenSSL as its clients.

mod faults;
mod import;
mod renewal;
mod routes;

use std::fs;
use std::ops::{Deref, DerefMut};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use brine_lab::{Ran, wait_for, wait_until};
use serde_json::Value;

use crate::Result;
use crate::lab::{Lab, finish};
use crate::web::{Reply, curl, output, tool};

const PORT: &str = "ca_port: 8140\n";

/// A cluster that serves a CA. Its clients' files are in the lab's folder, each under its name.
struct Ca(Lab);

impl Deref for Ca {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.0
    }
}

impl DerefMut for Ca {
    fn deref_mut(&mut self) -> &mut Lab {
        &mut self.0
    }
}

impl Ca {
    fn start(masters: usize, options: &str) -> Result<Self> {
        let ca = Self(Lab::start_with(masters, &format!("{PORT}{options}"), &[])?);
        ca.fetch_bundle()?;
        Ok(ca)
    }

    fn fetch_bundle(&self) -> Result {
        for master in 0..self.masters.len() {
            let ask = || {
                self.run(master, "bundle")
                    .ok()
                    .filter(|ran| ran.code == Some(0))
            };
            fs::write(self.file("ca.pem"), wait_for("the CA", ask)?.stdout)?;
        }
        Ok(())
    }

    fn run(&self, master: usize, line: &str) -> Result<Ran> {
        let mut command =
            self.masters[master].command("brine-ca", &Vec::from_iter(line.split(' ')));
        output(command.current_dir(self.file("")))
    }

    #[track_caller]
    fn must(&self, master: usize, line: &str) -> Result<String> {
        let ran = self.run(master, line)?;
        assert_eq!(ran.code, Some(0), "{line}: {ran:?}");
        Ok(ran.stdout)
    }

    fn state(&self, master: usize, name: &str) -> Result<String> {
        let listed = self
            .run(master, &format!("list --certname {name} --out json"))?
            .json();
        Ok(listed
            .as_object()
            .into_iter()
            .flatten()
            .map(|(state, _)| state.as_str())
            .collect())
    }

    fn try_openssl(&self, line: &str) -> Result<Ran> {
        output(
            tool("openssl")
                .current_dir(self.file(""))
                .args(line.split(' ')),
        )
    }

    #[track_caller]
    fn openssl(&self, line: &str) -> Result<String> {
        let ran = self.try_openssl(line)?;
        assert_eq!(ran.code, Some(0), "{line}: {ran:?}");
        Ok(ran.stdout)
    }

    /// Makes `NAME.key` and `NAME.csr`.
    fn make_request(&self, name: &str, more: &str) -> Result {
        let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
        let line =
            format!("req -new {key} -keyout {name}.key -out {name}.csr -subj /CN={name} {more}");
        self.openssl(line.trim()).map(drop)
    }

    /// `client` names the certificate to show.
    fn call(
        &self,
        master: usize,
        client: Option<&str>,
        request: &str,
        body: Option<&str>,
    ) -> Result<Reply> {
        let (method, route) = request.split_once(' ').unwrap();
        let mut command = tool("curl");
        command
            .current_dir(self.file(""))
            .args(["--cacert", "ca.pem", "-X", method]);
        if let Some(name) = client {
            command.args([
                "--cert",
                &format!("{name}.crt"),
                "--key",
                &format!("{name}.key"),
            ]);
        }
        command.args(
            body.map(|body| ["--data-binary", body])
                .into_iter()
                .flatten(),
        );
        curl(command.arg(format!(
            "https://{}:8140/puppet-ca/v1/{route}",
            self.address(master)
        )))
    }

    fn submit(&self, master: usize, name: &str) -> Result<Reply> {
        self.call(
            master,
            None,
            &format!("PUT certificate_request/{name}"),
            Some(&format!("@{name}.csr")),
        )
    }

    fn request(&self, master: usize, name: &str, more: &str) -> Result<u16> {
        self.make_request(name, more)?;
        Ok(self.submit(master, name)?.status)
    }

    fn download(&self, master: usize, route: &str, file: &str) -> Result {
        let reply = self.call(master, None, &format!("GET {route}"), None)?;
        assert_eq!(reply.status, 200, "{route}: {reply:?}");
        Ok(fs::write(self.file(file), reply.body)?)
    }

    /// Leaves the certificate in `NAME.crt`.
    fn certify(&self, name: &str) -> Result {
        assert_eq!(self.request(0, name, "")?, 200);
        self.must(0, &format!("sign --certname {name}"))?;
        self.download(0, &format!("certificate/{name}"), &format!("{name}.crt"))
    }

    /// That master's CRL, as OpenSSL reads it.
    fn crl(&self, master: usize) -> Result<String> {
        self.download(master, "certificate_revocation_list/ca", "crl.pem")?;
        self.openssl("crl -in crl.pem -noout -text")
    }

    /// OpenSSL's verdict, with that master's CRL.
    fn is_revoked(&self, master: usize, file: &str) -> Result<bool> {
        self.crl(master)?;
        let ran = self.try_openssl(&format!(
            "verify -x509_strict -crl_check_all -CAfile ca.pem -CRLfile crl.pem {file}"
        ))?;
        assert!(
            ran.code == Some(0) || ran.stderr.contains("certificate revoked"),
            "{ran:?}"
        );
        Ok(ran.code != Some(0))
    }

    fn puppet(&self, master: usize, name: &str, action: &str) -> Command {
        let (mut command, home) = (tool("puppet"), self.file(&format!("puppet-{name}")));
        command
            .env("HOME", &home)
            .args(["ssl", action, "--certname", name, "--keylength", "2048"]);
        command.args([
            "--ca_server",
            &self.address(master).to_string(),
            "--waitforcert",
            "1",
            "--maxwaitforcert",
            "300",
        ]);
        for folder in [
            "confdir",
            "codedir",
            "vardir",
            "logdir",
            "rundir",
            "publicdir",
            "ssldir",
        ] {
            command.arg(format!("--{folder}")).arg(home.join(folder));
        }
        drop(fs::create_dir_all(home));
        command
    }
}

#[test]
fn puppets_agent_waits_and_gets_its_certificate_after_the_leader_is_killed() -> Result {
    let mut ca = Ca::start(3, "")?;
    let leader = ca.leader(0)?;
    let [first, second] = [1, 2].map(|step| (leader + step) % 3);
    let pin = ca.must(first, "fingerprint")?;
    let mut waiting = ca.puppet(first, "web1", "bootstrap");
    let waiting = waiting
        .args(["--ca_fingerprint", pin.trim()])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let waiting = waiting
        .spawn()
        .map_err(|error| format!("puppet, which scripts/test installs: {error}"))?;
    let submit = |ca: &Ca, master| output(&mut ca.puppet(master, "db1", "submit_request"));
    assert_eq!(submit(&ca, leader)?.code, Some(0));
    wait_until("the request", || {
        ca.state(second, "web1")
            .is_ok_and(|state| state == "requested")
    })?;
    let listed = ca.run(second, "list --certname web1 --format json")?.json();

    ca.masters[leader].kill();
    ca.wait_for_keys(second, "minions", 0)?;
    // Unlike `bootstrap`, this fails on any answer but 200.
    assert_eq!(submit(&ca, second)?.code, Some(0));
    let signed = "Successfully signed certificate request for";
    assert_eq!(
        ca.must(second, "sign --all")?,
        format!("{signed} db1\n{signed} web1\n")
    );
    let ran = finish(waiting)?;
    assert!(
        ran.code == Some(0) && ran.stdout.contains("Completed SSL initialization"),
        "{ran:?}"
    );
    assert!(
        ran.stdout
            .contains(listed["requested"][0]["fingerprint"].as_str().unwrap()),
        "{ran:?}"
    );
    let ran = submit(&ca, first)?;
    assert!(
        ran.code == Some(0) && ran.stdout.contains("Downloaded certificate"),
        "{ran:?}"
    );

    let file = "puppet-web1/ssldir/certs/web1.pem";
    assert!(!ca.is_revoked(second, file)?);
    assert_eq!(
        ca.must(first, "revoke --certname web1")?,
        "Certificate for web1 has been revoked\n"
    );
    assert!(ca.is_revoked(second, file)? && ca.is_revoked(first, file)?);
    Ok(())
}

#[test]
fn clean_works_in_every_state_and_the_old_certificate_stays_revoked() -> Result {
    let mut ca = Ca::start(2, "")?;
    ca.enrol("signed", 0, "minions_pre")?;
    ca.key(0, &["-A"])?;
    assert_eq!(ca.request(0, "pending", "")?, 200);
    ["signed", "revoked"]
        .into_iter()
        .try_for_each(|name| ca.certify(name))?;
    ca.must(0, "revoke --certname revoked,revoked")?;
    assert_eq!(ca.run(0, "revoke --certname pending")?.code, Some(24));
    let listing = ca.must(1, "list --all")?;
    let fingerprint = ca.openssl("x509 -in signed.crt -noout -fingerprint -sha256")?;
    let line = format!(
        "Signed Certificates:\n    signed       (SHA256)  {}",
        fingerprint.split_once('=').unwrap().1.trim()
    );
    assert!(
        listing.contains(&line) && listing.starts_with("Requested"),
        "{listing}"
    );

    for name in ["pending", "signed", "revoked"] {
        assert_eq!(
            ca.request(1, name, "")?,
            400,
            "another key took over {name}"
        );
        assert_eq!(
            ca.must(1, &format!("clean --certname {name}"))?,
            format!("Cleaned files related to {name}\n")
        );
        assert_eq!(ca.state(0, name)?, "missing");
    }
    let unknown = ca.run(0, "clean --certname unknown")?;
    assert!(
        unknown.code == Some(1) && unknown.stderr.contains("no request or certificate"),
        "{unknown:?}"
    );
    for name in ["signed", "revoked"] {
        fs::rename(
            ca.file(&format!("{name}.crt")),
            ca.file(&format!("{name}.old")),
        )?;
    }
    for name in ["pending", "signed", "revoked", "unknown"] {
        ca.certify(name)?;
        assert!(!ca.is_revoked(1, &format!("{name}.crt"))?);
    }
    assert!(ca.is_revoked(1, "signed.old")? && ca.is_revoked(1, "revoked.old")?);
    assert_eq!(ca.must(0, "inventory")?.lines().count(), 6);
    let serial = ca.openssl("x509 -in unknown.crt -noout -serial")?;
    ca.must(
        0,
        &format!(
            "revoke --serial 0xABC,{}",
            serial.trim().trim_start_matches("serial=")
        ),
    )?;
    assert!(ca.is_revoked(1, "unknown.crt")? && ca.crl(1)?.contains("Serial Number: 0ABC"));
    assert_eq!(ca.run(0, "sign --all")?.code, Some(24));
    // The minion of the same name is untouched.
    ca.ping(1, &["signed"])
}

#[test]
fn a_request_is_checked_and_gets_no_more_than_a_flag_allows() -> Result {
    let ca = Ca::start(1, "")?;
    assert_eq!(
        ca.request(0, "boss", "-addext basicConstraints=critical,CA:TRUE")?,
        400
    );
    ca.openssl("req -new -newkey rsa:1024 -nodes -keyout weak.key -out weak.csr -subj /CN=weak")?;
    assert!(ca.submit(0, "weak")?.body.contains("2048 to 8192 bits"));
    assert_eq!(ca.request(0, "odd", "-sha512")?, 400);
    assert!(ca.submit(0, "odd")?.body.contains("sign it with SHA-256"));
    ca.make_request("forged", "-outform DER")?;
    let mut der = fs::read(ca.file("forged.csr"))?;
    *der.last_mut().unwrap() ^= 1;
    fs::write(ca.file("forged.der"), der)?;
    ca.openssl("req -inform DER -in forged.der -out forged.csr")?;
    assert!(ca.submit(0, "forged")?.body.contains("signature"));
    assert_eq!(
        ca.call(0, None, "PUT certificate_request/other", Some("@boss.csr"))?
            .status,
        400
    );
    assert_eq!(
        ca.call(0, None, "PUT certificate_request/..%2Fx", Some("x"))?
            .status,
        400
    );
    assert_eq!(
        ca.call(
            0,
            None,
            "PUT certificate_request/x",
            Some(&"x".repeat(20_000))
        )?
        .status,
        413
    );
    assert_eq!(ca.must(0, "list --all")?, "No certificates to list\n");

    let greedy = "-addext subjectAltName=DNS:puppet,IP:10.0.0.1 -addext 1.3.6.1.4.1.34380.1.3.39=ASN1:UTF8String:true";
    assert_eq!(ca.request(0, "greedy", greedy)?, 200);
    assert!(ca.must(0, "list")?.ends_with(
        "[\"DNS:puppet\", \"IP:10.0.0.1\"]\tauthorization extensions: [pp_cli_auth: true]\n"
    ));
    let both = "--allow-alt-names --allow-authorization-extensions";
    let wrong = format!("--certname greedy {both} --fingerprint {}", "00".repeat(32));
    for flags in [
        "--all",
        "--all --allow-alt-names",
        "--all --allow-authorization-extensions",
        &wrong,
    ] {
        assert_eq!(
            ca.run(0, &format!("sign {flags}"))?.code,
            Some(1),
            "{flags}"
        );
    }
    ca.must(0, &format!("sign --all {both} --ttl 2d"))?;
    ca.download(0, "certificate/greedy", "greedy.crt")?;
    let text = ca.openssl("x509 -in greedy.crt -noout -text")?;
    assert!(
        ["CA:FALSE", "DNS:greedy, DNS:puppet", "34380.1.3.39"]
            .iter()
            .all(|part| text.contains(part)),
        "{text}"
    );
    let lasts = |days| {
        ca.try_openssl(&format!(
            "x509 -in greedy.crt -noout -checkend {}",
            days * 86_400
        ))
    };
    assert_eq!((lasts(1)?.code, lasts(3)?.code), (Some(0), Some(1)));

    ca.must(
        0,
        "generate --certname made --subject-alt-names made.example,IP:10.0.0.2 --keylength 2048",
    )?;
    assert!(!ca.is_revoked(0, "certs/made.pem")?);
    assert_eq!(
        ca.openssl("x509 -in certs/made.pem -noout -pubkey")?,
        ca.openssl("pkey -in private_keys/made.pem -pubout")?
    );
    assert_eq!(
        ca.file("private_keys/made.pem")
            .metadata()?
            .permissions()
            .mode()
            & 0o777,
        0o600
    );
    // A second try fetches what the first one made, but does not pass it off as something else.
    fs::remove_file(ca.file("certs/made.pem"))?;
    let again = |names| {
        ca.run(
            0,
            &format!("generate --certname made --subject-alt-names {names}"),
        )
    };
    assert_eq!(again("other.example")?.code, Some(1));
    assert_eq!(again("made.example,IP:10.0.0.2")?.code, Some(0));
    assert_eq!(
        ca.run(0, "generate --certname greedy --keylength 2048")?
            .code,
        Some(1)
    );
    assert!(!ca.file("private_keys/greedy.pem").exists());
    Ok(())
}

#[test]
fn a_list_or_a_program_signs_only_what_is_harmless() -> Result {
    let options = "ca_autosign_file: names\nca_autosign_program: policy\nca_status_allow: admin.lab\ndns_alt_names: ca.lab, other.lab\n";
    let ca = Ca::start(1, options)?;
    let (names, policy) = (
        ca.masters[0].dir.join("names"),
        ca.masters[0].dir.join("policy"),
    );
    fs::write(&names, "*.lab\n")?;
    fs::write(
        &policy,
        "#!/bin/sh\n[ \"$1\" != barred ] && openssl req -noout -text | grep -q sesame\n",
    )?;
    fs::set_permissions(&names, PermissionsExt::from_mode(0o644))?;
    fs::set_permissions(&policy, PermissionsExt::from_mode(0o755))?;
    let secret = "-addext 1.3.6.1.4.1.34380.1.1.4=ASN1:UTF8String:sesame";
    for (name, more, state) in [
        ("web.lab", "", "signed"),
        ("web.example", "", "requested"),
        ("knows", secret, "signed"),
        ("barred", secret, "requested"),
        ("alt.lab", "-addext subjectAltName=DNS:x.lab", "requested"),
        (
            "auth.lab",
            "-addext 1.3.6.1.4.1.34380.1.3.13=ASN1:UTF8String:x",
            "requested",
        ),
        ("admin.lab", "", "requested"),
        ("ca.lab", "", "requested"),
        ("puppet", secret, "requested"),
    ] {
        assert_eq!(
            (ca.request(0, name, more)?, &*ca.state(0, name)?),
            (200, state),
            "{name}"
        );
    }
    fs::set_permissions(&policy, PermissionsExt::from_mode(0o777))?;
    assert_eq!(
        (ca.request(0, "late", secret)?, &*ca.state(0, "late")?),
        (200, "requested")
    );
    let log = ca.masters[0].query("brine-key", &["--log"]);
    let is_signing =
        |line: &&Value| line["event"] == "CertificateSigned" && line["certname"] == "knows";
    let who = &log.as_array().unwrap().iter().find(is_signing).unwrap()["who"];
    assert!(
        who.as_str()
            .unwrap()
            .starts_with("ca_autosign_program, for the agent at 127."),
        "{who}"
    );

    let ran = ca.run(0, "sign --all")?;
    assert_eq!(
        ran.stderr.matches("sign it with --certname").count(),
        3,
        "{ran:?}"
    );
    ca.must(0, "sign --certname puppet")?;
    assert_eq!(ca.must(0, "clean --requests")?.lines().count(), 4);
    assert_eq!(
        [ca.state(0, "ca.lab")?, ca.state(0, "late")?],
        ["missing", "signed"]
    );

    // The master answers to its other names.
    let mut named = tool("curl");
    named
        .arg("--cacert")
        .arg(ca.file("ca.pem"))
        .args(["--resolve", &format!("other.lab:8140:{}", ca.address(0))]);
    assert_eq!(
        curl(named.arg("https://other.lab:8140/puppet-ca/v1/certificate/ca"))?.status,
        200
    );
    Ok(())
}
