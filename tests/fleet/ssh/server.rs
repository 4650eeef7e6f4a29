//! A real sshd on a loopback address of its own, and the files of a client that knows it.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use brine_lab::{Fleet, Ran, wait_until};
use nix::unistd::Uid;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::Result;
use crate::lab::programs;

pub(super) const PORT: u16 = 2222;

pub(super) struct Sshd {
    pub(super) address: Ipv4Addr,
    folder: TempDir,
    process: Child,
}

impl Sshd {
    pub(super) fn start() -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let (path, address) = (
            folder.path(),
            Fleet::new(programs(), folder.path()).address(0),
        );
        fs::set_permissions(path, fs::Permissions::from_mode(0o755))?;
        for name in ["host_key", "key", "other_key"] {
            let mut keygen = Command::new("ssh-keygen");
            keygen
                .args(["-q", "-t", "ed25519", "-N", "", "-f"])
                .arg(path.join(name));
            assert!(keygen.status()?.success());
        }
        for name in ["home", "bin", "thin"] {
            fs::create_dir(path.join(name))?;
        }
        if Uid::effective().is_root() {
            fs::create_dir_all("/run/sshd")?;
        }
        let dir = path.display();
        let server = format!(
            "ListenAddress {address}:{PORT}\nHostKey {dir}/host_key\nAuthorizedKeysFile {dir}/key.pub\n\
             PidFile none\nStrictModes no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n\
             MaxStartups 100\nSetEnv HOME={dir}/home PATH={dir}/bin:/usr/bin:/bin\n"
        );
        fs::write(path.join("sshd_config"), server)?;
        let client = format!(
            "Host alias\n  HostName {address}\n  Port {PORT}\n  IdentityFile {dir}/key\n\
             Host *\n  UserKnownHostsFile {dir}/known_hosts\n  IdentitiesOnly yes\n  IdentityAgent none\n"
        );
        fs::write(path.join("ssh_config"), client)?;
        let process = Command::new("/usr/sbin/sshd")
            .args(["-D", "-e", "-f"])
            .arg(path.join("sshd_config"))
            .stderr(File::create(path.join("sshd.log"))?)
            .spawn()?;
        let sshd = Self {
            address,
            folder,
            process,
        };
        sshd.know_as("host_key")?;
        wait_until("sshd", || TcpStream::connect((address, PORT)).is_ok())?;
        Ok(sshd)
    }

    pub(super) fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Makes the client expect this key of the host.
    pub(super) fn know_as(&self, key: &str) -> Result {
        let key = fs::read_to_string(self.file(key).with_extension("pub"))?;
        Ok(fs::write(
            self.file("known_hosts"),
            format!("[{}]:{PORT} {key}", self.address),
        )?)
    }

    /// Puts a script before the host's program of that name.
    pub(super) fn stand_in(&self, program: &str, script: &str) -> Result {
        let path = self.file("bin").join(program);
        // Another thread's fork could hold a file open that was written here, and make it busy.
        let mut install = Command::new("sh");
        install.args([
            "-c",
            "printf '#!/bin/sh\\n%s\\n' \"$1\" >\"$0\" && chmod +x \"$0\"",
        ]);
        assert!(install.arg(path).arg(script).status()?.success());
        Ok(())
    }

    /// Each entry gets what it lacks to reach this server.
    pub(super) fn roster(&self, mut entries: Value) -> Result {
        let usual = json!({"host": self.address, "port": PORT, "priv": self.file("key"), "thin_dir": self.file("thin")});
        for entry in entries.as_object_mut().unwrap().values_mut() {
            for (field, value) in usual.as_object().unwrap() {
                entry
                    .as_object_mut()
                    .unwrap()
                    .entry(field)
                    .or_insert(value.clone());
            }
        }
        Ok(fs::write(self.file("roster"), entries.to_string())?)
    }

    pub(super) fn command(&self, config_dir: &Path, args: &[&str]) -> Command {
        let mut command = Command::new(programs().join("brine-ssh"));
        command
            .args(["--static", "--out=json", "--control-persist=0", "-c"])
            .arg(config_dir)
            .arg("--roster-file")
            .arg(self.file("roster"))
            .arg("-F")
            .arg(self.file("ssh_config"))
            .args(args)
            .env("XDG_RUNTIME_DIR", self.folder.path())
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    pub(super) fn run(&self, args: &[&str]) -> Result<Ran> {
        Ok(self.command(self.folder.path(), args).output()?.into())
    }

    pub(super) fn logins(&self) -> Result<usize> {
        Ok(fs::read_to_string(self.file("sshd.log"))?
            .matches("Accepted publickey")
            .count())
    }

    pub(super) fn cache(&self) -> PathBuf {
        self.file("thin")
            .join(format!("brine-ssh-{}", Uid::effective()))
    }

    pub(super) fn cached_programs(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.cache()).into_iter().flatten().flatten();
        entries
            .map(|entry| entry.path())
            .filter(|path| path.is_file())
            .collect()
    }
}

impl Drop for Sshd {
    fn drop(&mut self) {
        let sockets = fs::read_dir(self.file(&format!("brine-ssh-sockets-{}", Uid::effective())));
        for socket in sockets.into_iter().flatten().flatten() {
            let mut close = Command::new("ssh");
            close
                .args(["-F", "none", "-O", "exit", "-S"])
                .arg(socket.path());
            drop(close.arg(self.address.to_string()).output());
        }
        drop(self.process.kill());
        drop(self.process.wait());
        println!(
            "{}",
            fs::read_to_string(self.file("sshd.log")).unwrap_or_default()
        );
    }
}
