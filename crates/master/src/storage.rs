//! Opens the two stores, and notices one that has lost what it once held.

use std::convert::Infallible;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use brine_config::MasterConfig;
use brine_history::History;
use brine_os::files::{self, Readers};
use brine_protocol::codec;
use brine_raft::Store;
use tokio::time::sleep;

use crate::master::Master;

pub(crate) const STOPPED: &str = "this master stops, as it can no longer use its disk (if that is full, make room and start it again)";

pub(crate) const DAMAGED_LEDGER: &str = "the ledger is unusable (if it is damaged, move data_dir away; in a cluster this master then rejoins, and alone it needs --restore)";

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

pub(crate) fn open_history(config: &MasterConfig) -> anyhow::Result<History> {
    let advice = "the job history is unusable (if it is damaged, move its folder away; the other masters hold the same)";
    History::open(&history_folder(config)).map_err(|error| unusable(error.into(), advice))
}

/// A store on a full disk is whole, and must not be moved away. RocksDB names that cause only in words.
pub(crate) fn unusable(error: anyhow::Error, advice: &'static str) -> anyhow::Error {
    let words = format!("{error:#}");
    let is_full = ["No space left", "quota exceeded", "File too large"]
        .iter()
        .any(|cause| words.contains(cause));
    error.context(if is_full { STOPPED } else { advice })
}

pub(crate) async fn keep_mark(master: &Master) -> anyhow::Result<Infallible> {
    let (mut changes, mut marked) = (master.keys.watch(), 0);
    loop {
        // An entry that leaves a record is synced before it counts as applied.
        let index = master.keys.read().index();
        if index > marked && master.node.applied(index).await {
            let path = mark_file(&master.config);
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

/// Says what to do about a failure of either store, whichever part met it first.
pub(crate) fn explain(failure: anyhow::Error) -> anyhow::Error {
    if failure.is::<brine_history::HistoryError>() || failure.is::<brine_raft::NodeError>() {
        failure.context(STOPPED)
    } else {
        failure
    }
}
