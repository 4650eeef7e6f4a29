//! User data with which cloud-init installs, configures and enrols a minion.

use brine_protocol::Address;
use brine_protocol::enrol::JoinToken;
use clap::Args;
use serde_json::{Value, json};

use super::globs::Globs;

const TOKEN_FILE: &str = "/etc/brine/join-token";

/// Its arguments are the package's address and its SHA-256. They are never a part of its text.
const INSTALL: &str = r#"set -eu
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
if command -v dpkg >/dev/null; then file=$folder/brine.deb; else file=$folder/brine.rpm; fi
if command -v curl >/dev/null; then curl -fsSL --retry 10 --retry-connrefused -o "$file" -- "$1"; else wget -q -O "$file" -- "$1"; fi
echo "$2  $file" | sha256sum -c -
if command -v dpkg >/dev/null; then dpkg -i "$file"; else rpm -U "$file"; fi
"#;

#[derive(Debug, Args)]
pub(super) struct UserData {
    /// For --cloud-init: a master, as the new host reaches it. Give it once for each
    #[arg(long, value_name = "ADDRESS", requires = "cloud_init")]
    master: Vec<String>,
    /// For --cloud-init: where the host gets the package [default: brine-minion, from its own repositories]
    #[arg(long, value_name = "URL", requires_all = ["cloud_init", "package_sha256"])]
    package_url: Option<String>,
    /// The SHA-256 of that package
    #[arg(long, value_name = "HEX", requires = "package_url", value_parser = sha256)]
    package_sha256: Option<String>,
}

fn sha256(text: &str) -> Result<String, &'static str> {
    let is_one = text.len() == 64 && text.chars().all(|c| c.is_ascii_hexdigit());
    is_one
        .then(|| text.to_lowercase())
        .ok_or("expected the 64 digits that sha256sum prints")
}

impl UserData {
    /// The minion's options. A token for exactly one id also names the host.
    pub(super) fn config(&self, globs: &Globs) -> anyhow::Result<Value> {
        for master in &self.master {
            Address::parse(master, 4506)?;
        }
        let mut config = json!({"master": self.master, "join_token_file": TOKEN_FILE});
        if let [glob] = &globs.to_vec()[..]
            && let Some(id) = brine_jobs::Glob::new(glob)?.literal()
        {
            config["id"] = id.into();
        }
        Ok(config)
    }

    pub(super) fn render(&self, config: Value, token: &JoinToken) -> String {
        let yaml = |value: &Value| {
            format!(
                "{}\n",
                brine_yaml::Emitter::for_people(Some(2)).display(value)
            )
        };
        let mut data = json!({"write_files": [
            {"path": "/etc/brine/minion.d/join.conf", "permissions": "0644", "content": yaml(&config)},
            {"path": TOKEN_FILE, "permissions": "0600", "content": format!("{}\n", *token.reveal())},
        ]});
        let start = json!(["systemctl", "enable", "--now", "brine-minion"]);
        match self.package_url.as_ref().zip(self.package_sha256.as_ref()) {
            Some((url, sha256)) => {
                data["runcmd"] = json!([["sh", "-c", INSTALL, "install-brine", url, sha256], start])
            }
            None => (data["packages"], data["runcmd"]) = (json!(["brine-minion"]), json!([start])),
        }
        format!("#cloud-config\n{}", yaml(&data))
    }
}
