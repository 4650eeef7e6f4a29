//! `--restore` and `--recover`. Each leaves a cluster of one in a new incarnation, which empty
//! masters then join in the usual way.

use std::fs::{self, File};
use std::io::BufReader;
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use brine_backup::{Content, Reader, SealedUnder};
use brine_config::MasterConfig;
use brine_ledger::{Action, Command, Origin};
use brine_os::files::About;
use brine_protocol::membership::Contact;
use brine_protocol::{Address, KdfSalt, RequestId, Timestamp, codec};
use brine_raft::Store;

use crate::cluster::formation::Formation;
use crate::cluster::replica::Replica;
use crate::cluster::root_key::RootKey;
use crate::cluster::{contact, storage};
use crate::revisions;

/// Returns a report for the operator.
pub(crate) async fn restore(
    config: &MasterConfig,
    file: &Path,
    backup: File,
    passphrase: Option<&str>,
    holds_logins: bool,
) -> anyhow::Result<String> {
    let unusable = || format!("cannot restore from {}", file.display());
    let password = match brine_backup::check(BufReader::new(&backup)).with_context(unusable)? {
        SealedUnder::Passphrase => passphrase.context("this backup is sealed under a passphrase; give it with --passphrase-file")?,
        SealedUnder::ClusterSecret => passphrase.or(config.cluster.as_ref().map(|cluster| cluster.secret.expose())).context("this backup is sealed under a cluster_secret; set it in the config, or give it with --passphrase-file")?,
    };
    std::io::Seek::rewind(&mut &backup).with_context(unusable)?;
    let (mut reader, heading) =
        Reader::open(BufReader::new(&backup), password).with_context(unusable)?;

    let folder = storage::ledger_folder(config);
    ensure!(
        storage::open_ledger(config)?.is_empty()?,
        "this master is not empty, and a restore overwrites nothing; move {} away first",
        config.data_dir.display()
    );
    require_silent_peers(config, Vec::new()).await?;

    // Built beside its place, so that a restore which is cut short leaves the master empty.
    let staging = folder.with_extension("restoring");
    drop(fs::remove_dir_all(&staging));
    brine_os::files::closed_folder(&staging)?;
    let store = Store::open(&staging)?;
    let mut blobs = revisions::open_store(config)?.intake();
    while let Some(content) = reader.content().with_context(unusable)? {
        match content {
            Content::Records(records) => store.import(records)?,
            Content::AuditSegment(number, bytes) => {
                _ = crate::audit::Shelf::of(config).put(number, &bytes)?
            }
            Content::Pieces(pieces) => pieces.iter().try_for_each(|piece| blobs.take(piece))?,
        }
    }
    blobs.commit()?;
    let summary = start_anew(
        &store,
        "brine-master --restore",
        if holds_logins {
            Action::RestoreHolding
        } else {
            Action::Restore
        },
        contact::wait_for(config).await,
    )?;
    let (last, mut root) = (store.applied_index()?, RootKey::new(heading.root_key));
    drop(store);
    root.generations = *heading.generations;
    root.restored(RootKey::load(&config.daemon.pki_dir)?, last)
        .next_incarnation()
        .keep(&config.daemon.pki_dir)?;
    let moved = fs::remove_dir_all(&folder)
        .and_then(|()| fs::rename(&staging, &folder))
        .and_then(|()| File::open(&config.data_dir)?.sync_all());
    moved.about("put the restored ledger at", &folder)?;
    Ok(format!(
        "Restored the backup of {}: {summary}.\nStart this master, and the others with an empty data_dir. Keys and join tokens that were deleted, revoked or used since the backup are back.\n{}",
        heading.taken,
        if holds_logins {
            "No minion logs in until `brine-cluster release-logins`. The cluster is at level 2.\n"
        } else {
            ""
        }
    ))
}

/// Returns a report for the operator. `confirm` is shown a warning, and may refuse.
pub(crate) async fn recover(
    config: &MasterConfig,
    confirm: impl FnOnce(&str) -> anyhow::Result<()>,
) -> anyhow::Result<String> {
    let (store, root) = (
        storage::open_ledger(config)?,
        RootKey::load(&config.daemon.pki_dir)?,
    );
    let (Some(root), true) = (root, store.has_caught_up()?) else {
        bail!("this master has never served in a cluster, so there is nothing to recover from");
    };
    let others: Vec<_> = store
        .other_members()?
        .into_iter()
        .map(|contact| contact.address)
        .collect();
    require_silent_peers(config, others.clone()).await?;
    confirm(&format!(
        "WARNING: this makes this master a cluster of one, from its ledger up to entry {}.\n\
         Key changes that it never received are lost, so a deleted minion may be accepted again.\n\
         The other masters ({}) can then return only with an empty data_dir.\n\
         If they are merely cut off and still have a quorum, the fleet will have two clusters.\n",
        store.applied_index()?,
        others
            .iter()
            .map(Address::to_string)
            .collect::<Vec<_>>()
            .join(", "),
    ))?;
    // The new incarnation is stored first. If the old peers could still talk to this master once it
    // is a cluster of one, there would be two leaders.
    root.next_incarnation().keep(&config.daemon.pki_dir)?;
    let summary = start_anew(
        &store,
        "brine-master --recover",
        Action::Restore,
        contact::wait_for(config).await,
    )?;
    Ok(format!(
        "Recovered: {summary}.\nStart this master, and then the others with an empty data_dir.\n"
    ))
}

async fn require_silent_peers(config: &MasterConfig, members: Vec<Address>) -> anyhow::Result<()> {
    let Some(cluster) = &config.cluster else {
        return Ok(());
    };
    match Formation::new(cluster)
        .peers_in_clusters(members)
        .await
        .first()
    {
        Some((peer, _)) => bail!(
            "refused: {peer} is running and has a ledger, and the fleet would have two clusters. Stop every master first"
        ),
        None => Ok(()),
    }
}

fn start_anew(
    store: &Store,
    who: &str,
    action: Action,
    contact: Contact,
) -> anyhow::Result<String> {
    let origin = Origin {
        request: RequestId::random(),
        at: Timestamp::now(),
        who: who.into(),
        master: contact.address.host.clone(),
    };
    let command = Command {
        origin,
        salt: KdfSalt::random(),
        action,
    };
    let replica = Replica::default();
    let rebuilt = store.start_anew(&replica, &codec::encode_leveled(&command), contact);
    rebuilt.map_err(|cause| storage::explain(anyhow!(cause), &replica))?;
    let ledger = replica.ledger().read();
    Ok(format!(
        "{} keys, {} of them accepted, and the new epoch is {}",
        ledger.keys().count(),
        ledger.accepted().count(),
        ledger.epoch()
    ))
}
