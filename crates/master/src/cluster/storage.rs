//! Opens the two stores, and notices one that has lost what it once held.

use std::convert::Infallible;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use brine_config::MasterConfig;
use brine_history::{History, HistoryError};
use brine_jobflow::FeedError;
use brine_os::files::{self, About, Readers};
use brine_os::log::Chain;
use brine_protocol::codec::DecodeError;
use brine_protocol::{Timestamp, codec};
use brine_raft::{NodeError, Store, StoreError};
use tokio::time::sleep;

use super::replica::Replica;
use super::{Cluster, ClusterView, clock};

pub(crate) const STOPPED: &str = "this master stops, as it can no longer use its disk (if that is full, make room and start it again)";

const NEWER: &str = "a later release of Brine has written this master's data. The data is whole, so leave it in place and upgrade this master";

const DAMAGED_LEDGER: &str = "the ledger is unusable (if it is damaged, move data_dir away; in a cluster this master then rejoins, and alone it needs --restore)";

const SET_ASIDE: &str = "jobs.damaged-";

const MARK_EVERY: Duration = Duration::from_millis(200);

pub(crate) fn ledger_folder(config: &MasterConfig) -> PathBuf {
    config.data_dir.join("ledger")
}

pub(crate) fn history_folder(config: &MasterConfig) -> PathBuf {
    config.data_dir.join("jobs")
}

/// Holds an index that the ledger has reached. RocksDB cannot tell a log that was cut short from
/// one that ends there, and a voter that has forgotten entries can undo acknowledged changes.
fn mark_file(config: &MasterConfig) -> PathBuf {
    ledger_folder(config).join("reached")
}

pub(crate) fn open_ledger(config: &MasterConfig) -> anyhow::Result<Store> {
    let open = || {
        files::closed_folder(&ledger_folder(config))?;
        let store = Store::open(&ledger_folder(config))?;
        let reached =
            files::read(&mark_file(config))?.map_or(Ok(0), |bytes| codec::decode(&bytes))?;
        let applied = store.applied_index()?;
        ensure!(
            applied >= reached,
            "{} ends at entry {applied}, and once held entry {reached}",
            ledger_folder(config).display()
        );
        Ok(store)
    };
    open().map_err(|error| unusable(error, DAMAGED_LEDGER))
}

/// Is there if the history proved damaged while it was in use.
fn damage_marker(config: &MasterConfig) -> PathBuf {
    history_folder(config).join("damaged")
}

fn read_history(
    config: &MasterConfig,
    root: &std::sync::Arc<super::root::Root>,
) -> Result<History, HistoryError> {
    let history = History::open_sealed(&history_folder(config), root.clone())?;
    history.last_published()?;
    history.roster_entries()?;
    Ok(history)
}

/// The inner error says why it looks damaged. It does under a wrong root key too, so check that before [`replace_history`].
pub(crate) fn open_history(
    config: &MasterConfig,
    root: &std::sync::Arc<super::root::Root>,
) -> anyhow::Result<Result<History, String>> {
    files::closed_folder(&history_folder(config))?;
    if damage_marker(config).exists() {
        return Ok(Err("it could not be read before the last stop".to_owned()));
    }
    match read_history(config, root) {
        Err(failure) if failure.is_damage() => Ok(Err(Chain(&failure).to_string())),
        outcome => outcome.map(Ok).map_err(explain_history),
    }
}

/// Sets a damaged history aside, and opens a new one, which the other masters then fill.
pub(crate) fn replace_history(
    config: &MasterConfig,
    root: &std::sync::Arc<super::root::Root>,
    cause: &str,
) -> anyhow::Result<History> {
    let folder = history_folder(config);
    let aside = config
        .data_dir
        .join(format!("{SET_ASIDE}{}", Timestamp::now().micros()));
    let clock_mark = files::read(&clock::mark_file(config))?;
    fs::rename(&folder, &aside).about("set aside", &folder)?;
    files::closed_folder(&folder)?;
    // The steady clock must not go back.
    if let Some(mark) = clock_mark {
        files::replace(&clock::mark_file(config), &mark, Readers::Owner)?;
    }
    tracing::error!(
        "the job history is damaged, and is now in {}. This master starts a new one, and fetches what other masters hold. The cause: {cause}",
        aside.display()
    );
    read_history(config, root).map_err(explain_history)
}

/// Has the next start set the history aside, if that is the cure for this failure.
pub(crate) fn note_damage(config: &MasterConfig, failure: &anyhow::Error) {
    if matches!(failure.downcast_ref(), Some(FeedError::History(cause)) if cause.is_damage())
        && files::create(&damage_marker(config), &[], Readers::Owner).is_ok()
    {
        tracing::error!(
            "the job history is damaged; start this master again, and it sets that aside"
        );
    }
}

/// A sentence on each history that was set aside, and is still there.
pub(crate) fn damaged_histories(config: &MasterConfig) -> Vec<String> {
    let folders = fs::read_dir(&config.data_dir)
        .into_iter()
        .flatten()
        .flatten();
    folders
        .filter(|folder| folder.file_name().to_string_lossy().starts_with(SET_ASIDE))
        .map(|folder| {
            format!(
                "its job history was damaged; check the disk, and remove {}",
                folder.path().display()
            )
        })
        .collect()
}

fn backup_marker(config: &MasterConfig) -> PathBuf {
    config.data_dir.join("last_backup")
}

pub(crate) fn note_backup(config: &MasterConfig, taken: Timestamp) {
    if let Err(error) = files::replace(
        &backup_marker(config),
        &codec::encode(&taken),
        Readers::Owner,
    ) {
        tracing::warn!("{}", Chain(&error));
    }
}

/// When this master last sent a whole backup.
pub(crate) fn last_backup(config: &MasterConfig) -> Option<Timestamp> {
    codec::decode(&files::read(&backup_marker(config)).ok()??).ok()
}

/// Says what to do about a job history that cannot be read at the start.
pub(crate) fn explain_history(failure: HistoryError) -> anyhow::Error {
    let advice = "the job history is unusable (if it is damaged, move its folder away; the other masters hold the same)";
    unusable(failure.into(), advice)
}

/// Adds what to do about a store that cannot be opened. `advice` is for one that may be damaged.
/// A store of a later release or on a full disk is whole, and must not be moved away.
fn unusable(error: anyhow::Error, advice: &'static str) -> anyhow::Error {
    if is_newer(&error) {
        return error.context(NEWER);
    }
    // RocksDB names this cause only in words.
    let words = format!("{error:#}");
    let is_full = ["No space left", "quota exceeded", "File too large"]
        .iter()
        .any(|cause| words.contains(cause));
    error.context(if is_full { STOPPED } else { advice })
}

pub(crate) async fn keep_mark(cluster: &Cluster) -> anyhow::Result<Infallible> {
    let mut changes = cluster.ledger().watch();
    let mut marked = 0;
    loop {
        // An entry that leaves a record is synced before it counts as applied.
        let index = cluster.read().index();
        if index > marked && cluster.node.applied(index).await {
            let path = mark_file(&cluster.config);
            tokio::task::spawn_blocking(move || {
                files::replace(&path, &codec::encode(&index), Readers::Owner)
            })
            .await?
            .context(STOPPED)?;
            marked = index;
        }
        sleep(MARK_EVERY).await;
        changes.changed().await?;
    }
}

/// Says what to do about a ledger that Raft could not load into `replica`.
pub(crate) fn explain_load(failure: NodeError, replica: &Replica) -> anyhow::Error {
    let failure = anyhow::Error::new(failure);
    if replica.has_met_newer() {
        failure.context(NEWER)
    } else {
        unusable(failure, DAMAGED_LEDGER)
    }
}

/// Says what to do about a failure of either store, whichever part met it first.
pub(crate) fn explain(failure: anyhow::Error, replica: &Replica) -> anyhow::Error {
    let is_history = matches!(failure.downcast_ref(), Some(FeedError::History(_)));
    if replica.has_met_newer() || is_newer(&failure) {
        failure.context(NEWER)
    } else if is_history || failure.is::<NodeError>() {
        failure.context(STOPPED)
    } else {
        failure
    }
}

fn is_newer(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| {
        cause.downcast_ref().is_some_and(DecodeError::is_newer)
            || cause.downcast_ref().is_some_and(StoreError::is_newer)
            || cause.downcast_ref().is_some_and(HistoryError::is_newer)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_of_a_later_release_is_never_called_damaged() {
        let path = PathBuf::new;
        let newer: [anyhow::Error; 4] = [
            StoreError::Format(path(), 9).into(),
            StoreError::Value(path(), DecodeError::Version(9)).into(),
            HistoryError::Format(path(), 9).into(),
            DecodeError::Version(9).into(),
        ];
        for error in newer {
            assert_eq!(unusable(error, DAMAGED_LEDGER).to_string(), NEWER);
        }
        let damaged = StoreError::Value(path(), DecodeError::Empty);
        assert_eq!(
            unusable(damaged.into(), DAMAGED_LEDGER).to_string(),
            DAMAGED_LEDGER
        );
    }
}
