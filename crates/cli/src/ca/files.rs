//! The commands that read or write Puppet's files.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use brine_client::Connection;
use brine_os::files::{self, About, Readers};
use brine_protocol::MinionKey;
use brine_protocol::ca::{CaKey, CaRefusal, CaRequest, Certname, parse_ttl};
use clap::Args;

use super::{ask, change, pem};
use crate::console;

const MAX_FILE_BYTES: u64 = 16 << 20;

#[derive(Debug, Args)]
pub(super) struct Generate {
    /// The names to certify
    #[arg(long, required = true, value_name = "NAME,...", value_delimiter = ',')]
    certname: Vec<Certname>,
    /// Further names and addresses for the certificates
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    subject_alt_names: Vec<String>,
    /// How long the certificates last, such as 90d [default: the master's `ca_ttl`]
    #[arg(long, value_parser = parse_ttl)]
    ttl: Option<Duration>,
    /// The folder that gets private_keys, public_keys and certs
    #[arg(long, value_name = "DIR", default_value = ".")]
    ssldir: PathBuf,
    /// The size of a new RSA key
    #[arg(long, value_name = "BITS", default_value_t = 4096)]
    keylength: usize,
}

impl Generate {
    pub(super) async fn run(self, master: &Connection) -> anyhow::Result<ExitCode> {
        let bundle = pem(master, CaRequest::Bundle).await?;
        for name in &self.certname {
            let made = self.one(master, name).await;
            made.with_context(|| format!("cannot generate {name}"))?;
        }
        files::create(
            &self.ssldir.join("certs/ca.pem"),
            bundle.as_bytes(),
            Readers::Everyone,
        )?;
        Ok(ExitCode::SUCCESS)
    }

    async fn one(&self, master: &Connection, name: &Certname) -> anyhow::Result<()> {
        let folders =
            ["private_keys", "public_keys", "certs"].map(|folder| self.ssldir.join(folder));
        files::private_folder(&folders[0])?;
        for folder in &folders[1..] {
            fs::create_dir_all(folder).about("create the folder", folder)?;
        }
        let [private, public, certificate] =
            folders.map(|folder| folder.join(format!("{name}.pem")));
        ensure!(
            !certificate.exists(),
            "{} exists; delete it to make another",
            certificate.display()
        );

        // Save the key first: if the outcome is unknown, a second try can then fetch the
        // certificate.
        let is_new = !private.exists();
        if is_new {
            let made = MinionKey::generate(self.keylength)?.to_pem()?;
            files::create(&private, made.as_bytes(), Readers::Owner)?;
        }
        let key = MinionKey::from_pem(&zeroize::Zeroizing::new(read(&private)?))
            .with_context(|| format!("cannot use {} as an RSA key", private.display()))?;
        let request = CaRequest::Generate {
            name: name.clone(),
            key: key.public().clone(),
            alt_names: self
                .subject_alt_names
                .iter()
                .map(|name| name.trim().to_owned())
                .collect(),
            ttl: self.ttl,
        };
        let signed = pem(master, request).await.inspect_err(|error| {
            if is_new && error.is::<CaRefusal>() {
                drop(fs::remove_file(&private));
            }
        })?;
        files::replace(&public, key.public().to_pem().as_bytes(), Readers::Everyone)?;
        files::replace(&certificate, signed.as_bytes(), Readers::Everyone)?;
        let saved = [
            ("private key", private),
            ("public key", public),
            ("certificate", certificate),
        ];
        let line = |(what, path): (_, PathBuf)| {
            format!(
                "Successfully saved {what} for {name} to {}\n",
                path.display()
            )
        };
        console::print(&saved.map(line).concat())
    }
}

#[derive(Debug, Args)]
pub(super) struct Import {
    /// Puppet's cadir, with ca_key.pem, ca_crt.pem, ca_crl.pem and the certificates in signed/
    #[arg(long, value_name = "DIR", required_unless_present_all = ["private_key", "cert_bundle", "crl_chain"])]
    cadir: Option<PathBuf>,
    /// The CA's key
    #[arg(long, value_name = "FILE")]
    private_key: Option<PathBuf>,
    /// The CA's certificate, and then each one above it
    #[arg(long, value_name = "FILE")]
    cert_bundle: Option<PathBuf>,
    /// A CRL of each of those
    #[arg(long, value_name = "FILE")]
    crl_chain: Option<PathBuf>,
}

impl Import {
    pub(super) async fn run(self, master: &Connection) -> anyhow::Result<ExitCode> {
        let cadir = self.cadir.clone().unwrap_or_default();
        let load =
            |given: Option<PathBuf>, usual| read(&given.unwrap_or_else(|| cadir.join(usual)));
        let import = CaRequest::Import {
            key: CaKey(load(self.private_key, "ca_key.pem")?.into()),
            bundle: load(self.cert_bundle, "ca_crt.pem")?,
            crls: load(self.crl_chain, "ca_crl.pem")?,
        };
        let mut signed = Vec::new();
        if let Some(folder) = self.cadir.map(|cadir| cadir.join("signed")) {
            for entry in fs::read_dir(&folder).about("list", &folder)? {
                let path = entry.about("list", &folder)?.path();
                if path.extension().is_some_and(|ending| ending == "pem") {
                    signed.push((path.display().to_string(), CaRequest::Adopt(read(&path)?)));
                }
            }
        }
        ask(master, import).await?.context("nothing was imported")?;
        console::print(&format!(
            "Imported the CA. Certificates to import from signed/: {}\n",
            signed.len()
        ))?;
        change::each(master, "import", signed.into_iter(), |_| String::new()).await
    }
}

fn read(path: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    let read =
        File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    let size = read.about("read", path)?;
    ensure!(
        size as u64 <= MAX_FILE_BYTES,
        "{} has over 16 MiB",
        path.display()
    );
    String::from_utf8(bytes)
        .ok()
        .with_context(|| format!("{} is not PEM text in UTF-8", path.display()))
}
