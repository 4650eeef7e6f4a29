//! The command line of `ssh`.

use std::env;
use std::ffi::OsString;
use std::fs::DirBuilder;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;
use std::time::Duration;

use brine_config::SshLogin;
use brine_protocol::MinionId;
use nix::unistd::Uid;
use sha2::{Digest, Sha256};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// A socket's path has at most 107 bytes, of which its name and OpenSSH's suffix take 42.
const MAX_FOLDER_BYTES: usize = 65;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HostKeys {
    /// A host must be in a `known_hosts` file.
    #[default]
    Check,
    /// Any key will do, and a new one is recorded.
    Ignore,
    /// Any key will do, and none is recorded.
    Forget,
}

/// What holds for every host.
#[derive(Debug, Default)]
pub struct OpenSsh {
    pub host_keys: HostKeys,
    /// In place of `~/.ssh/config`.
    pub config_file: Option<PathBuf>,
    /// Each `NAME=VALUE`.
    pub options: Vec<String>,
    /// The folder for the sockets of connections that stay open, and for how many seconds.
    pub persist: Option<(PathBuf, u32)>,
}

impl OpenSsh {
    /// All arguments before the command. Of two values for one option, `ssh` takes the first.
    pub(crate) fn arguments(&self, id: &MinionId, login: &SshLogin) -> Vec<OsString> {
        let mut words: Vec<OsString> = vec!["-T".into()];
        let mut add = |flag: &str, value: Option<OsString>| {
            words.extend(value.into_iter().flat_map(|value| [flag.into(), value]));
        };
        let key = login
            .private_key
            .as_ref()
            .filter(|key| *key != "agent-forwarding");
        add("-F", self.config_file.clone().map(Into::into));
        add("-p", login.port.map(|port| port.to_string().into()));
        add("-i", key.map(Into::into));
        let host = login.host.as_deref().unwrap_or_default();
        add(
            "-l",
            login
                .user
                .as_ref()
                .filter(|_| !host.contains('@'))
                .map(Into::into),
        );

        let first: &[&str] = match self.host_keys {
            HostKeys::Check => &[],
            HostKeys::Ignore => &["StrictHostKeyChecking=no"],
            HostKeys::Forget => &["StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null"],
        };
        let chosen = login.ssh_options.iter().flatten().chain(&self.options);
        let connect = format!("ConnectTimeout={}", timeout(login).as_secs().max(1));
        let last = [
            "StrictHostKeyChecking=yes",
            "BatchMode=yes",
            "ClearAllForwardings=yes",
            "RemoteCommand=none",
            "LogLevel=ERROR",
            "ServerAliveInterval=20",
            "ServerAliveCountMax=3",
            &connect,
        ];
        let only = (login.identities_only == Some(true)).then_some("IdentitiesOnly=yes");
        first
            .iter()
            .for_each(|option| add("-o", Some(option.into())));
        chosen.for_each(|option| add("-o", Some(unquote(option).into())));
        last.into_iter()
            .chain(only)
            .for_each(|option| add("-o", Some(option.into())));

        if let Some((folder, seconds)) = &self.persist {
            // A connection is used again only on the same terms, so one that was made with an
            // unchecked host key or another identity never serves this command.
            let mut terms = Sha256::new_with_prefix(id.as_str());
            let setting = [
                host.into(),
                env::var_os("SSH_AUTH_SOCK").unwrap_or_default(),
                env::current_dir().unwrap_or_default().into(),
            ];
            for word in words.iter().chain(&setting) {
                terms.update([b"\0", word.as_bytes()].concat());
            }
            let socket = folder.join(hex::encode(&terms.finalize()[..12]));
            for option in [
                "ControlMaster=auto".to_owned(),
                format!("ControlPersist={seconds}"),
                format!("ControlPath={}", socket.display()),
            ] {
                words.extend(["-o".into(), option.into()]);
            }
        }
        words.extend(["--".into(), host.into()]);
        words
    }
}

/// Salt passes an option through a shell, so rosters have `ProxyCommand="ssh -W %h:%p gate"`.
fn unquote(option: &str) -> String {
    match shlex::split(option).as_deref() {
        Some([word]) => word.clone(),
        _ => option.to_owned(),
    }
}

pub(crate) fn timeout(login: &SshLogin) -> Duration {
    login.timeout.unwrap_or(DEFAULT_TIMEOUT)
}

/// What stands before a command that is to run through `sudo`.
pub(crate) fn sudo(login: &SshLogin) -> Option<String> {
    let user = login.sudo_user.as_deref().unwrap_or("root");
    (login.sudo == Some(true)).then(|| format!("sudo -n -H -u {} -- ", quote(user)))
}

/// One word for a shell. Backslashes stay outside the quotes, where all shells read them alike.
pub(crate) fn quote(text: &str) -> String {
    let mut word = String::from("'");
    for c in text.chars() {
        match c {
            '\'' | '\\' | '!' => word.extend(['\'', '\\', c, '\'']),
            _ => word.push(c),
        }
    }
    word + "'"
}

/// A folder for sockets that only this user can enter: anyone who reaches such a socket is logged
/// in to its host.
pub fn socket_folder() -> Result<PathBuf, String> {
    let uid = Uid::effective();
    let runtime = env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from);
    let is_own = |path: &PathBuf| {
        path.metadata()
            .is_ok_and(|found| found.uid() == uid.as_raw())
    };
    let parent = runtime.filter(is_own).unwrap_or_else(env::temp_dir);
    let folder = parent.join(format!("brine-ssh-sockets-{uid}"));
    // OpenSSH would expand or split at any other character.
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._-".contains(byte);
    let bytes = folder.as_os_str().as_bytes();
    if !folder.is_absolute() || bytes.len() > MAX_FOLDER_BYTES || !bytes.iter().all(is_plain) {
        return Err(format!(
            "{} is too long or odd a path for sockets",
            folder.display()
        ));
    }
    drop(DirBuilder::new().mode(0o700).create(&folder));
    let found = folder.symlink_metadata().ok();
    if found.is_some_and(|found| {
        found.is_dir() && found.uid() == uid.as_raw() && found.mode() & 0o077 == 0
    }) {
        Ok(folder)
    } else {
        Err(format!(
            "{} is not a private folder of this user",
            folder.display()
        ))
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_quoted_word_reaches_a_program_as_it_was() {
        let text = "a 'b' \"c\" $(d) `e` \\' !f\n*";
        let script = format!("printf %s {}", quote(text));
        let ran = Command::new("sh").args(["-c", &script]).output().unwrap();
        assert_eq!(ran.stdout, text.as_bytes());
    }

    #[test]
    fn quotes_that_were_meant_for_a_shell_are_taken_off() {
        for option in [
            "ProxyCommand=\"ssh -W %h:%p gate\"",
            "ProxyCommand=ssh -W %h:%p gate",
        ] {
            assert_eq!(unquote(option), "ProxyCommand=ssh -W %h:%p gate");
        }
    }
}
