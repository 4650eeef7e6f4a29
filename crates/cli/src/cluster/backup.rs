//! Seals what the master sends into a file.

use std::io::BufWriter;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Context;
use brine_backup::{SealedUnder, Writer};
use brine_client::{Connection, Error};
use brine_config::MasterConfig;
use brine_os::files::{self, About, Readers};
use brine_protocol::Level;
use brine_protocol::operator::{Exported, Request, Response, RevisionRequest};
use brine_protocol::revision::Digest;
use serde_json::json;

use crate::output::Style;
use crate::passphrase;

/// A backup holds the root key, and whoever steals one can guess its passphrase offline.
const MIN_PASSPHRASE_CHARS: usize = 12;

pub(super) async fn run(
    master: &Connection,
    file: &Path,
    passphrase_file: Option<&Path>,
    more_revisions: usize,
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
    anyhow::ensure!(
        !heading.is_secret_retired || under == SealedUnder::Passphrase,
        "a rotation of the root key has retired this cluster_secret; change it, or give --passphrase-file"
    );
    let taken = heading.taken;
    let (mut index, mut level) = (0, Level::ONE);
    let mut writer = Writer::new(BufWriter::new(staged.file()), under, password, heading)
        .about("write", file)?;
    while let Some(response) = responses.next().await? {
        let Response::Records(records) = response else {
            return Err(Error::Unexpected.into());
        };
        index = records.last().map_or(index, |record| record.index);
        level = level.max(Level(
            records
                .iter()
                .filter_map(|record| record.bytes.first().copied())
                .max()
                .unwrap_or(1),
        ));
        writer.records(records).about("write", file)?;
    }
    let mut revisions = Vec::new();
    // A cluster at level 1 has no revisions, and its masters may not know the request.
    if !level.is_one() {
        let export = RevisionRequest::Export {
            index,
            more: more_revisions,
        };
        let mut responses = master.ask(&Request::Revisions(export)).await?;
        while let Some(response) = responses.next().await? {
            match response {
                Response::Exported(Exported(all)) => {
                    revisions.extend(all.iter().map(Digest::short))
                }
                Response::Pieces(pieces) => writer.pieces(pieces).about("write", file)?,
                _ => return Err(Error::Unexpected.into()),
            }
        }
        let mut responses = master
            .ask(&Request::Audit(
                brine_protocol::audit::AuditRequest::Segments,
            ))
            .await?;
        while let Some(response) = responses.next().await? {
            let Response::AuditSegment(number, bytes) = response else {
                return Err(Error::Unexpected.into());
            };
            writer.audit_segment(number, bytes).about("write", file)?;
        }
    }
    writer
        .finish()
        .and_then(|out| Ok(out.into_inner()?))
        .about("write", file)?;
    staged.commit()?;

    let document = json!({ "file": file.to_string_lossy(), "index": index, "taken": taken.to_string(), "sealed_under": under.to_string(), "revisions": revisions });
    let also = match revisions.join(", ") {
        none if none.is_empty() => none,
        some => format!("It holds these revisions: {some}.\n"),
    };
    super::show(
        style,
        &document,
        &format!(
            "Wrote the ledger up to entry {index} to {}, sealed under the {under}.\n{also}",
            file.display()
        ),
    )
}
