//! The keys of OpenSSH.

mod file;
pub(crate) mod known;
mod place;

use std::path::PathBuf;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use brine_edits::authorized_keys::{self, Key, full_type};
use brine_os::files::About;
use brine_protocol::{Map, Value};
use serde_json::json;

pub(crate) use self::file::KeyFile;
use self::known::{Host, Hostname, Trust, known_file};
pub(crate) use self::place::make_home;
use crate::arguments::parameters;
use crate::file::Algorithm;
use crate::function::{Module, functions};
use crate::job::Job;
use crate::reply::{Answer, invalid};
use crate::{text, user};

pub(crate) const MODULE: Module = Module {
    name: "ssh",
    doc: "Authorized keys and known hosts. `config` names the file, relative to the user's home; `%h` and\n\
          `%u` in it stand for the home and the user. A symbolic link that a user could have made is\n\
          followed only to that user's own files. A fingerprint is in hex with colons, and by `sha256`\n\
          unless `fingerprint_hash_type` says otherwise.",
    functions: &[],
    added: &[FUNCTIONS],
};

parameters!(
    /// What stands beside a key on its line.
    pub(crate) struct Details {
        #[default("ssh-rsa")]
        enc: String,
        #[default("")]
        comment: String,
        pub(crate) options: Vec<String>,
    }
);

functions!(
    /// Returns a user's authorized keys, each with its `enc`, `comment`, `options` and `fingerprint`.
    /// For a list of users, or without `user` for all, returns that by name for those who have keys.
    fn auth_keys(
        job: Job,
        user: Option<Value>,
        #[default(".ssh/authorized_keys")] config: String,
        fingerprint_hash_type: Option<Algorithm>,
    ) -> Answer<Map<String, Value>> {
        let of = |user: &str| {
            list(
                &job,
                &KeyFile::of_user(user, &config)?,
                fingerprint_hash_type,
            )
        };
        let users = match user {
            Some(Value::Array(users)) => {
                Vec::from_iter(users.iter().map(|user| text::plain(user).into_owned()))
            }
            Some(user) => return of(&text::plain(&user)),
            None => {
                let users = user::all(&job)?.into_iter();
                users
                    .filter(|user| user.dir.is_dir())
                    .map(|user| user.name)
                    .collect()
            }
        };
        let mut all = Map::new();
        for user in users {
            let keys = of(&user)?;
            if !keys.is_empty() {
                all.insert(user, keys.into());
            }
        }
        Ok(all)
    }

    /// Returns what `ssh.set_auth_key` would have to do: `add`, `update`, or nothing, as it `exists`.
    fn check_key(
        user: String,
        key: String,
        details: Details,
        #[default(".ssh/authorized_keys")] config: String,
    ) -> Answer<&'static str> {
        let mut content = KeyFile::of_user(&user, &config)?.read()?;
        Ok(match authorize(&mut content, &details.around(&key)?)? {
            Some(Authorized::New) => "add",
            Some(Authorized::Updated) => "update",
            None => "exists",
        })
    }

    /// Authorizes a key, which is given in Base64. Returns `new`, `replace` or `no change`.
    fn set_auth_key(
        user: String,
        key: String,
        details: Details,
        #[default(".ssh/authorized_keys")] config: String,
    ) -> Answer<&'static str> {
        let (file, key) = (KeyFile::of_user(&user, &config)?, details.around(&key)?);
        Ok(
            match file.edit(false, |content| authorize(content, &key))? {
                Some(Authorized::New) => "new",
                Some(Authorized::Updated) => "replace",
                None => "no change",
            },
        )
    }

    /// Removes an authorized key. Returns `Key removed` or `Key not present`.
    fn rm_auth_key(
        user: String,
        key: String,
        #[default(".ssh/authorized_keys")] config: String,
    ) -> Answer<&'static str> {
        let file = KeyFile::of_user(&user, &config)?;
        Ok(
            match file.edit(false, |content| Ok(revoke(content, &key)))? {
                true => "Key removed",
                false => "Key not present",
            },
        )
    }

    /// Returns this host's keys, by names such as `rsa.pub`. The private ones are among them unless
    /// `private` is false.
    fn host_keys(
        #[default("/etc/ssh")] keydir: PathBuf,
        #[default("True")] private: bool,
        #[default("True")] certs: bool,
    ) -> Answer<Map<String, Value>> {
        let mut keys = Map::new();
        for entry in keydir.read_dir().about("read", &keydir)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            let parts = name
                .strip_prefix("ssh_host_")
                .and_then(|rest| rest.rsplit_once("_key"));
            if let Some((kind, end)) = parts
                && (end == ".pub" || (end.is_empty() && private) || (end == "-cert.pub" && certs))
            {
                let key = text::read(entry.path()).unwrap_or_default();
                keys.insert(format!("{kind}{end}"), key.into());
            }
        }
        keys.sort_keys();
        Ok(keys)
    }

    /// Returns the entries that name a host, or `None`. Without `user`, the file is the whole host's.
    fn get_known_host_entries(
        job: Job,
        user: Option<String>,
        hostname: Hostname,
        config: Option<String>,
        port: Option<u32>,
        fingerprint_hash_type: Option<Algorithm>,
    ) -> Answer<Value> {
        let (file, _) = known_file(user.as_deref(), config.as_deref())?;
        let entries = Host::new(&hostname, port).entries(&file.read()?);
        Ok(known::describe(&job, &entries, fingerprint_hash_type))
    }

    /// Asks a host for its keys with `ssh-keyscan`. Returns them, or `None`.
    fn recv_known_host_entries(
        job: Job,
        hostname: Hostname,
        enc: Option<String>,
        port: Option<u32>,
        #[default("True")] hash_known_hosts: bool,
        #[default("5")] timeout: u32,
        fingerprint_hash_type: Option<Algorithm>,
    ) -> Answer<Value> {
        let entries = known::scan(
            &job,
            &hostname,
            port,
            enc.as_deref(),
            hash_known_hosts,
            timeout,
        )?;
        Ok(known::describe(&job, &entries, fingerprint_hash_type))
    }

    /// Makes a host known, as the state `ssh_known_hosts.present` does. The `status` that it returns
    /// is `exists` or `updated`.
    fn set_known_host(
        job: Job,
        user: Option<String>,
        hostname: Hostname,
        trust: Trust,
    ) -> Answer<Value> {
        let (file, _) = known_file(user.as_deref(), trust.config.as_deref())?;
        let (old, is_known) = trust.look(&job, &hostname, &file)?;
        if is_known {
            let keys = Vec::from_iter(old.into_iter().map(|entry| entry.key));
            return Ok(json!({"status": "exists", "keys": keys}));
        }
        let new = trust.store(&job, &hostname, &file)?;
        let [old, new] =
            [old, new].map(|entries| known::describe(&job, &entries, trust.fingerprint_hash_type));
        Ok(json!({"status": "updated", "old": old, "new": new}))
    }

    /// Removes every entry that names a host.
    fn rm_known_host(
        user: Option<String>,
        hostname: Hostname,
        config: Option<String>,
        port: Option<u32>,
    ) -> Answer<Value> {
        let (file, config) = known_file(user.as_deref(), config.as_deref())?;
        let count = Host::new(&hostname, port).forget(&file, false)?.len();
        Ok(json!({"status": "removed", "comment": format!("Removed {count} key(s) from {config}")}))
    }
);

impl Details {
    fn around(&self, key: &str) -> Answer<Key> {
        self.completing(Key {
            key: key.to_owned(),
            ..Key::default()
        })
    }

    /// Fills in what a key lacks.
    pub(crate) fn completing(&self, key: Key) -> Answer<Key> {
        let or = |own: String, given: &str| {
            if own.is_empty() {
                given.trim().to_owned()
            } else {
                own
            }
        };
        let enc = or(key.enc, &self.enc);
        let full = full_type(&enc)
            .ok_or_else(|| invalid(format!("Incorrect encryption key type '{enc}'.")))?;
        Ok(Key {
            options: or(key.options, &self.options.join(",")),
            enc: full.to_owned(),
            key: key.key,
            comment: or(key.comment, &self.comment),
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Authorized {
    New,
    Updated,
}

/// `None` if the file had the key as it is.
pub(crate) fn authorize(content: &mut Vec<u8>, key: &Key) -> Answer<Option<Authorized>> {
    let old = std::mem::take(content);
    *content = authorized_keys::set(&old, key)?;
    Ok((*content != old).then(|| {
        match authorized_keys::keys(&old).any(|found| found.key == key.key) {
            true => Authorized::Updated,
            false => Authorized::New,
        }
    }))
}

/// Whether the file had the key.
pub(crate) fn revoke(content: &mut Vec<u8>, key: &str) -> bool {
    let length = content.len();
    *content = authorized_keys::remove(content, key);
    content.len() < length
}

fn list(job: &Job, file: &KeyFile, algorithm: Option<Algorithm>) -> Answer<Map<String, Value>> {
    let content = file.read()?;
    let described = authorized_keys::keys(&content).filter_map(|key| {
        let facts = json!({
            "enc": key.enc,
            "comment": key.comment,
            "options": key.option_list(),
            "fingerprint": fingerprint(job, &key.key, algorithm)?,
        });
        Some((key.key, facts))
    });
    Ok(described.collect())
}

/// `None` if the key is not Base64.
fn fingerprint(job: &Job, key: &str, algorithm: Option<Algorithm>) -> Option<String> {
    let key = BASE64_STANDARD.decode(key).ok()?;
    let digits = algorithm
        .unwrap_or(Algorithm::SHA256)
        .of_file(job, &key[..])
        .ok()?;
    let pairs = (0..digits.len()).step_by(2).map(|at| &digits[at..at + 2]);
    Some(Vec::from_iter(pairs).join(":"))
}
