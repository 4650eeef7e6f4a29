//! `brine-ssh --install-minion`. The cluster's fingerprint goes to the host over SSH, and the
//! minion's key comes back that way, so neither side trusts on first use.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use brine_client::job::{MinionResult, Sender};
use brine_client::{Connection, Error};
use brine_config::MasterConfig;
use brine_os::files::About;
use brine_protocol::Target;
use brine_protocol::keys::{ImportedKey, KeyState};
use brine_protocol::operator::{KeyRequest, Request, Response};
use brine_protocol::{Address, Call, Fingerprint, Value};
use brine_remote::message::{self, Task};
use brine_ssh::{Program, Remote};
use serde_json::json;

use super::options::Options;
use super::targets::minion_options;
use crate::{key, program};

/// How long a new minion has to log in and answer.
const PING_WAIT: Duration = Duration::from_secs(30);

pub(super) struct Installer {
    master: Connection,
    cluster: Fingerprint,
    addresses: Vec<String>,
    root: PathBuf,
    wipe: bool,
}

impl Installer {
    /// Fails before any host is touched if the master cannot be asked.
    pub(super) async fn new(options: &Options) -> anyhow::Result<Self> {
        let dir = &options.shared.config_dir.path;
        let master = program::connect(dir)?;
        Ok(Self {
            cluster: cluster_finger(&master).await?,
            addresses: match options.minion_master.as_slice() {
                [] => addresses(&master, dir).await?,
                given => given.to_vec(),
            },
            root: options.install_root.clone().unwrap_or_else(|| "/".into()),
            wipe: options.wipe,
            master,
        })
    }

    pub(super) async fn run(
        &self,
        remote: &Remote<'_>,
        program: &Program,
    ) -> anyhow::Result<Value> {
        let mut response = remote.ask(program, &self.request(remote, None)).await?;
        if let message::Response::NeedsMinion = response {
            let path = program.path().with_file_name("brine-minion");
            let minion = fs::read(&path).about("read the minion for the host,", &path)?;
            response = remote
                .ask(program, &self.request(remote, Some(minion)))
                .await?;
        }
        let (key, service) = match response {
            message::Response::Installed { key, service } => (key, service),
            message::Response::Failed(cause) => bail!(cause),
            _ => bail!("the host's answer does not fit the request"),
        };

        let imported = ImportedKey {
            id: remote.id().clone().into(),
            key,
            state: KeyState::Accepted,
        };
        let id = imported.id.clone();
        let finger = imported.key.fingerprint();
        let state = format!("the minion is installed ({service}) with the key {finger}");
        let refused = key::import(&self.master, vec![imported])
            .await
            .context(state.clone())?;
        if let Some((_, cause)) = refused.first() {
            bail!(
                "{state}, which is not accepted: {cause}. Compare `brine-key -f {}`",
                id.as_shell_word()
            );
        }
        let sender = Sender::new(&self.master, Some(PING_WAIT), false);
        let answers = sender.gather(Target::exactly([&id]), Call::from_list("test.ping", &[]));
        ensure!(
            answers
                .await
                .context(state.clone())?
                .iter()
                .any(MinionResult::succeeded),
            "{state} and accepted, but does not answer. Can it reach {}? --minion-master names other addresses",
            self.addresses.join(" or ")
        );
        Ok(
            json!({"finger": finger.to_string(), "master_finger": self.cluster.to_string(), "service": service}),
        )
    }

    fn request(&self, remote: &Remote<'_>, minion: Option<Vec<u8>>) -> message::Request {
        let mut options = minion_options(remote.login());
        options.insert("master".into(), json!(self.addresses));
        options.insert("master_finger".into(), self.cluster.to_string().into());
        message::Request {
            id: remote.id().clone(),
            options,
            wipe: self.wipe,
            task: Task::Install {
                root: self.root.clone(),
                minion: minion.map(Into::into),
            },
        }
    }
}

async fn cluster_finger(master: &Connection) -> Result<Fingerprint, Error> {
    let request = Request::Keys {
        branch: None,
        request: KeyRequest::List {
            globs: Vec::new(),
            with_public_keys: false,
            allow_stale: false,
            at: None,
        },
    };
    match master.ask_one(&request).await? {
        Some(Response::ClusterKey(key)) => Ok(key.fingerprint()),
        _ => Err(Error::Unexpected),
    }
}

/// The masters' addresses, all with this master's port. A minion learns the true ports from the
/// first master that it reaches.
async fn addresses(master: &Connection, dir: &Path) -> anyhow::Result<Vec<String>> {
    let port = MasterConfig::load(dir)?.config.ret_port;
    let masters = master.status().await?.masters;
    let addresses = masters
        .iter()
        .map(|master| Address::parse(&master.address, port));
    addresses
        .map(|address| Ok(address?.with_port(port).to_string()))
        .collect()
}
