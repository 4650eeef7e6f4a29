//! Seals what the master sends into a file.

use std::io::BufWriter;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Context;
use brine_backup::{SealedUnder, Writer};
use brine_client::{Connection, Error};
use brine_config::MasterConfig;
use brine_os::files::{self, About, Readers};
use brine_protocol::operator::{Request, Response};
use serde_json::json;

use crate::output::Style;
use crate::passphrase;

/// A backup holds the root key, and whoever steals one can guess its passphrase offline.
const MIN_PASSPHRASE_CHARS: usize = 12;

pub(super) async fn run(
    master: &Connection,
    file: &Path,
    passphrase_file: Option<&Path>,
    allow_stale: bool,
    style: Style,
) -> anyhow::Result<ExitCode> {
    let passphrase = passphrase::read(passphrase_file)?;
    let cluster = MasterConfig::load(master.config_dir())?.config.cluster;
    let (under, password) = match (&passphrase, &cluster) {
        (Some(passphrase), _) => (SealedUnder::Passphrase, passphrase.as_str()),
        (None, cluster) => (SealedUnder::ClusterSecret, cluster.as_ref().context("this master has no cluster_secret to seal a backup under; give --passphrase-file")?.secret.expose()),
    };
    anyhow::ensure!(
        password.chars().count() >= MIN_PASSPHRASE_CHARS,
        "a passphrase needs at least {MIN_PASSPHRASE_CHARS} characters"
    );
    // An earlier backup at this path stays until the new one is whole.
    let staged = files::Staged::new(file, Readers::Owner)?;

    let mut responses = master.ask(&Request::Backup { allow_stale }).await?;
    let Some(Response::Backup(heading)) = responses.next().await? else {
        return Err(Error::Unexpected.into());
    };
    let taken = heading.taken;
    let mut index = 0;
    let mut writer = Writer::new(BufWriter::new(staged.file()), under, password, heading)
        .about("write", file)?;
    while let Some(response) = responses.next().await? {
        let Response::Records(records) = response else {
            return Err(Error::Unexpected.into());
        };
        index = records.last().map_or(index, |record| record.index);
        writer.records(records).about("write", file)?;
    }
    writer
        .finish()
        .and_then(|out| Ok(out.into_inner()?))
        .about("write", file)?;
    staged.commit()?;

    let document = json!({ "file": file.to_string_lossy(), "index": index, "taken": taken.to_string(), "sealed_under": under.to_string() });
    super::show(
        style,
        &document,
        &format!(
            "Wrote the ledger up to entry {index} to {}, sealed under the {under}.\n",
            file.display()
        ),
    )
}
