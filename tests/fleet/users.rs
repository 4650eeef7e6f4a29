//! Acts as another user of this host, which only root can.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use brine_lab::{Daemon, Ran};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};
use nix::unistd::Uid;

use crate::Result;
use crate::lab::programs;

pub(crate) struct User(nix::unistd::User);

impl User {
    pub(crate) fn named(name: &str) -> Result<Self> {
        require_root()?;
        Ok(Self(
            nix::unistd::User::from_name(name)?.ok_or("no such user")?,
        ))
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.uid(self.0.uid.as_raw()).gid(self.0.gid.as_raw());
        command.current_dir("/");
        command
    }

    /// Runs a command beside a master whose secrets are in a file that this user cannot read.
    pub(crate) fn run(&self, master: &Daemon, program: &str, args: &[&str]) -> Result<Ran> {
        let (main, secrets) = (
            master.dir.join("master"),
            master.dir.join("master.d/0.conf"),
        );
        if !secrets.exists() {
            fs::rename(&main, &secrets)?;
            fs::write(&main, "root_dir: .\n")?;
        }
        let_through(master)?;
        // The build may be in root's home.
        let copy = master.dir.join(program);
        if !copy.exists() && fs::hard_link(programs().join(program), &copy).is_err() {
            // A copy that this process wrote could still be open in a child of another test.
            let from = programs().join(program);
            assert!(Command::new("cp").args([&from, &copy]).status()?.success());
        }
        let mut command = self.command(&copy);
        Ok(command
            .arg("-c")
            .arg(&master.dir)
            .args(args)
            .output()?
            .into())
    }

    /// A socket has the credentials of the process that connected it.
    pub(crate) fn connect(&self, master: &Daemon) -> Result<UnixStream> {
        let_through(master)?;
        let end = socket(
            AddressFamily::Unix,
            SockType::Stream,
            SockFlag::SOCK_CLOEXEC,
            None,
        )?;
        let script = "connect(STDIN, pack_sockaddr_un(shift)) or die $!";
        let mut perl = self.command(Path::new("/usr/bin/perl"));
        perl.args(["-MSocket", "-e", script])
            .arg(operator_socket(master));
        assert!(perl.stdin(end.try_clone()?).status()?.success());
        Ok(end.into())
    }
}

/// For tests whose names begin with `as_root_`, which `scripts/test` leaves out for other users.
pub(crate) fn require_root() -> Result {
    if Uid::effective().is_root() {
        return Ok(());
    }
    Err("only root can run this test; `-- --skip as_root_` leaves all such tests out".into())
}

pub(crate) fn operator_socket(master: &Daemon) -> PathBuf {
    master.dir.join("var/run/brine/master/operator.sock")
}

fn let_through(master: &Daemon) -> Result {
    let lab = master.dir.parent().ok_or("a master is in a lab")?;
    Ok(fs::set_permissions(lab, Permissions::from_mode(0o755))?)
}
