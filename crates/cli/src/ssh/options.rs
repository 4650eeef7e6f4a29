//! The command line of `brine-ssh`.

use std::path::PathBuf;
use std::time::Duration;

use brine_config::SshLogin;
use brine_protocol::Address;
use brine_ssh::{HostKeys, OpenSsh};
use clap::{Parser, value_parser};

use crate::arguments::{WordsOrCommand, needed_unless};
use crate::console;
use crate::job::{Display, Targeting};
use crate::program::Shared;

/// Each connection that stays open is a process here, so a larger run leaves none.
const MAX_PERSISTENT: usize = 256;

/// Runs a function over SSH on the hosts of a roster that match a target
#[derive(Debug, Parser)]
#[command(name = "brine-ssh", mut_args = needed_unless(&["preview_target", "install_minion"]))]
pub(super) struct Options {
    #[command(flatten)]
    pub(super) target: Targeting,
    #[command(flatten)]
    pub(super) words: WordsOrCommand,
    /// Make each host an accepted minion of the master that runs here
    #[arg(long, conflicts_with = "function")]
    pub(super) install_minion: bool,
    /// An address at which those minions reach a master [default: those of the cluster]
    #[arg(long, value_name = "ADDRESS", requires = "install_minion", value_parser = address)]
    pub(super) minion_master: Vec<String>,
    /// Install everything under this folder of the host
    #[arg(long, value_name = "DIR", requires = "install_minion", value_parser = root)]
    pub(super) install_root: Option<PathBuf>,
    /// Print the hosts that the target matches, and run nothing
    #[arg(long)]
    pub(super) preview_target: bool,
    /// [default: `roster` in the config folder]
    #[arg(long, value_name = "FILE")]
    pub(super) roster_file: Option<PathBuf>,
    /// How many hosts to work on at once
    #[arg(long, value_name = "N", default_value_t = 25, value_parser = value_parser!(u16).range(1..=1000))]
    pub(super) max_procs: u16,
    /// Remove the copied program from each host afterwards
    #[arg(short, long)]
    pub(super) wipe: bool,
    /// The user to log in as, where the roster names none
    #[arg(long, value_name = "NAME", value_parser = SshLogin::user_name)]
    user: Option<String>,
    /// The private key, where the roster names none
    #[arg(long = "priv", value_name = "FILE")]
    private_key: Option<String>,
    /// Offer only that key, and none of the agent's
    #[arg(long)]
    identities_only: bool,
    /// Run through sudo, which must not ask for a password
    #[arg(long)]
    sudo: bool,
    /// How long to wait for a host to answer a login [default: 60]
    #[arg(short, long, value_name = "SECONDS", value_parser = value_parser!(u32).range(1..=86_400))]
    timeout: Option<u32>,
    /// Take any host key, and record a new one
    #[arg(short, long)]
    ignore_host_keys: bool,
    /// Take any host key, and record none
    #[arg(long)]
    no_host_keys: bool,
    /// An option for ssh, such as ProxyJump=gate
    #[arg(long, value_name = "NAME=VALUE")]
    ssh_option: Vec<String>,
    /// A file to use in place of ~/.ssh/config
    #[arg(short = 'F', long, value_name = "FILE")]
    ssh_config: Option<PathBuf>,
    /// How long connections stay open for the next command; 0 leaves that to ssh's config
    #[arg(long, value_name = "SECONDS", default_value_t = 60, value_parser = value_parser!(u32).range(..=86_400))]
    control_persist: u32,
    #[command(flatten)]
    pub(super) display: Display,
    #[command(flatten)]
    pub(super) shared: Shared,
}

impl Options {
    pub(super) fn login(&self) -> SshLogin {
        SshLogin {
            user: self.user.clone(),
            private_key: self.private_key.clone(),
            identities_only: self.identities_only.then_some(true),
            sudo: self.sudo.then_some(true),
            timeout: self
                .timeout
                .map(|seconds| Duration::from_secs(seconds.into())),
            ..SshLogin::default()
        }
    }

    pub(super) fn openssh(&self, hosts: usize) -> OpenSsh {
        let persists = self.control_persist > 0 && hosts <= MAX_PERSISTENT;
        let folder = persists.then(brine_ssh::socket_folder).and_then(|folder| {
            let warn =
                |cause| console::note(&format!("warning: no connection stays open: {cause}"));
            folder.map_err(warn).ok()
        });
        OpenSsh {
            host_keys: match (self.no_host_keys, self.ignore_host_keys) {
                (true, _) => HostKeys::Forget,
                (false, true) => HostKeys::Ignore,
                (false, false) => HostKeys::Check,
            },
            config_file: self.ssh_config.clone(),
            options: self.ssh_option.clone(),
            persist: folder.map(|folder| (folder, self.control_persist)),
        }
    }
}

fn address(text: &str) -> Result<String, brine_protocol::AddressError> {
    Address::parse(text, 1).map(|_| text.to_owned())
}

/// It goes into a systemd unit as it is.
fn root(path: &str) -> Result<PathBuf, &'static str> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-".contains(c);
    (path.starts_with('/') && path.chars().all(is_plain))
        .then(|| path.into())
        .ok_or("expected an absolute path of letters, digits and `/._-`")
}
