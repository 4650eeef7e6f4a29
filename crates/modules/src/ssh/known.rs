//! The keys of other hosts.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use brine_edits::authorized_keys::full_type;
use brine_edits::known_hosts::{self, Entry};
use brine_protocol::Value;
use hmac::{Hmac, KeyInit, Mac};
use serde_json::json;

use super::{KeyFile, fingerprint};
use crate::arguments::{Parameter, parameters};
use crate::file::Algorithm;
use crate::function::wait;
use crate::job::Job;
use crate::reply::{Answer, invalid};
use crate::signature::Reading;
use crate::tool::Tool;

const USUAL_PORT: u32 = 22;

/// A host's name or address, which can be neither an option, a list nor a pattern.
pub(crate) struct Hostname(pub(crate) String);

impl Parameter for Hostname {
    const EXPECTED: &'static str = "the name or the address of one host";
    const READING: Reading = Reading::Text;

    fn from_value(value: Value) -> Option<Self> {
        let name = String::from_value(value)?;
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || ".-_:%[]".contains(c);
        (!name.is_empty() && !name.starts_with('-') && name.chars().all(is_allowed))
            .then_some(Self(name))
    }
}

/// A host as `known_hosts` names it.
pub(crate) struct Host(String);

impl Host {
    pub(crate) fn new(name: &Hostname, port: Option<u32>) -> Self {
        let name = name.0.to_ascii_lowercase();
        Self(match port {
            None | Some(USUAL_PORT) => name,
            Some(port) => format!("[{name}]:{port}"),
        })
    }

    fn hashed(&self, salt: &[u8]) -> Option<String> {
        let mac = Hmac::<sha1::Sha1>::new_from_slice(salt).ok()?;
        let digest = mac.chain_update(&self.0).finalize().into_bytes();
        let [salt, digest] = [salt, &digest].map(|bytes| BASE64_STANDARD.encode(bytes));
        Some(format!("|1|{salt}|{digest}"))
    }

    fn is_in(&self, entry: &Entry) -> bool {
        match entry
            .hosts
            .strip_prefix("|1|")
            .and_then(|rest| rest.split_once('|'))
        {
            Some((salt, _)) => (BASE64_STANDARD.decode(salt).ok())
                .and_then(|salt| self.hashed(&salt))
                .is_some_and(|hashed| hashed == entry.hosts),
            None => entry
                .hosts
                .split(',')
                .any(|name| name.eq_ignore_ascii_case(&self.0)),
        }
    }

    fn entry(&self, enc: String, key: String, is_hashed: bool) -> Entry {
        let hashed = is_hashed.then(|| self.hashed(&rand::random::<[u8; 20]>()));
        let hosts = hashed.flatten().unwrap_or_else(|| self.0.clone());
        Entry { hosts, enc, key }
    }

    pub(crate) fn entries(&self, content: &[u8]) -> Vec<Entry> {
        let entries = known_hosts::entries(content);
        entries.filter(|entry| self.is_in(entry)).collect()
    }

    /// Gives the entries that it had.
    pub(crate) fn forget(&self, file: &KeyFile, is_test: bool) -> Answer<Vec<Entry>> {
        file.edit(is_test, |content| {
            let old = self.entries(content);
            *content = known_hosts::replace(content, |entry| self.is_in(entry), &[])?;
            Ok(old)
        })
    }
}

/// The file of known hosts, and what to call it.
pub(crate) fn known_file<'a>(
    user: Option<&str>,
    config: Option<&'a str>,
) -> Answer<(KeyFile, &'a str)> {
    let user = user.filter(|user| !user.is_empty());
    let usual = user.map_or("/etc/ssh/ssh_known_hosts", |_| ".ssh/known_hosts");
    let config = config.unwrap_or(usual);
    let file = match user {
        Some(user) => KeyFile::of_user(user, config)?,
        None => KeyFile::at(config.into(), None)?,
    };
    Ok((file, config))
}

/// A list in Salt's shape, or `None` for an empty one.
pub(crate) fn describe(job: &Job, entries: &[Entry], algorithm: Option<Algorithm>) -> Value {
    let described = entries.iter().map(|Entry { hosts, enc, key }| {
        let fingerprint = fingerprint(job, key, algorithm);
        json!({"hostname": hosts, "key": key, "enc": enc, "fingerprint": fingerprint})
    });
    (!entries.is_empty())
        .then(|| Vec::from_iter(described))
        .into()
}

/// Asks a host for its keys.
pub(super) fn scan(
    job: &Job,
    name: &Hostname,
    port: Option<u32>,
    enc: Option<&str>,
    is_hashed: bool,
    timeout: u32,
) -> Answer<Vec<Entry>> {
    let mut tool = Tool::new(job, "ssh-keyscan")?.args(["-T", &timeout.to_string()]);
    if let Some(port) = port {
        tool = tool.args(["-p", &port.to_string()]);
    }
    if let Some(enc) = enc {
        tool = tool.args(["-t", enc]);
    }
    let printed = wait(tool.args(["--", &name.0]).run())?.stdout;
    let host = Host::new(name, port);
    let entries = known_hosts::entries(printed.as_bytes());
    Ok(entries
        .map(|entry| host.entry(entry.enc, entry.key, is_hashed))
        .collect())
}

parameters!(
    /// The key that a host is to be known by.
    pub(crate) struct Trust {
        fingerprint: Option<String>,
        key: Option<String>,
        pub(crate) port: Option<u32>,
        enc: Option<String>,
        pub(crate) config: Option<String>,
        #[default("True")]
        hash_known_hosts: bool,
        #[default("5")]
        timeout: u32,
        pub(crate) fingerprint_hash_type: Option<Algorithm>,
    }
);

impl Trust {
    fn full_enc(&self) -> Answer<Option<&str>> {
        let full = |enc| {
            full_type(enc).ok_or_else(|| invalid(format!("Incorrect encryption key type '{enc}'.")))
        };
        self.enc.as_deref().map(full).transpose()
    }

    fn accepts(&self, job: &Job, entry: &Entry) -> bool {
        let has_fingerprint = |given: &str| match given.strip_prefix("SHA256:") {
            Some(digits) => BASE64_STANDARD.decode(&entry.key).is_ok_and(|key| {
                let digest = <sha2::Sha256 as sha2::Digest>::digest(key);
                BASE64_STANDARD.encode(digest).trim_end_matches('=') == digits.trim_end_matches('=')
            }),
            None => fingerprint(job, &entry.key, self.fingerprint_hash_type)
                .is_some_and(|found| found.eq_ignore_ascii_case(given)),
        };
        let has_type = |enc: &str| match enc {
            "ecdsa" => entry.enc.starts_with("ecdsa-"),
            _ => full_type(enc) == Some(&entry.enc),
        };
        self.enc.as_deref().is_none_or(has_type)
            && match &self.key {
                // A fingerprint vouches for what a host answers, and a given key needs none.
                Some(key) => key.trim() == entry.key,
                None => self.fingerprint.as_deref().is_none_or(has_fingerprint),
            }
    }

    /// The host's entries, and whether one of them is as wanted.
    pub(crate) fn look(
        &self,
        job: &Job,
        name: &Hostname,
        file: &KeyFile,
    ) -> Answer<(Vec<Entry>, bool)> {
        if self.full_enc()?.is_none() && self.key.is_some() {
            return Err(invalid("`key` needs `enc`, the type of the key"));
        }
        let entries = Host::new(name, self.port).entries(&file.read()?);
        let is_known = entries.iter().any(|entry| self.accepts(job, entry));
        Ok((entries, is_known))
    }

    /// Stores the wanted keys in the place of the host's others of their types, and gives them.
    pub(crate) fn store(&self, job: &Job, name: &Hostname, file: &KeyFile) -> Answer<Vec<Entry>> {
        let (host, is_hashed) = (Host::new(name, self.port), self.hash_known_hosts);
        let mut new = match self.key.as_ref().zip(self.full_enc()?) {
            Some((key, enc)) => vec![host.entry(enc.into(), key.trim().into(), is_hashed)],
            None => scan(
                job,
                name,
                self.port,
                self.enc.as_deref(),
                is_hashed,
                self.timeout,
            )?,
        };
        if new.is_empty() {
            return Err("Unable to receive remote host keys".into());
        }
        // A fingerprint vouches for one key. Any other that came with it could be an impostor's.
        new.retain(|entry| self.accepts(job, entry));
        if new.is_empty() {
            return Err(format!("no key of {} has the given type and fingerprint", name.0).into());
        }
        let is_stale = |old: &Entry| host.is_in(old) && new.iter().any(|new| new.enc == old.enc);
        file.edit(false, |content| {
            *content = known_hosts::replace(content, is_stale, &new)?;
            Ok(())
        })?;
        Ok(new)
    }
}
