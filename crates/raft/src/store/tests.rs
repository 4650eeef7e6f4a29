use std::io::{BufRead, BufReader};
use std::process::{self, Stdio};
use std::time::Duration;

use brine_protocol::{Address, Secret, SigningKey};
use brine_wire::tls::PeerTls;
use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::time::Instant;

use super::*;
use crate::types::Types;
use crate::{Contact, Decision, Machine, MachineError, Node, Settings};

/// Keeps every command as its record.
#[derive(Default)]
struct Diary(Mutex<Vec<u64>>);

impl Machine for Diary {
    fn level(&self) -> crate::Level {
        crate::Level::ONE
    }

    fn execute(&self, index: u64, command: &[u8]) -> Result<Decision, MachineError> {
        self.replay(index, command)?;
        Ok(Decision {
            record: Some(command.to_vec()),
            reply: Vec::new(),
        })
    }

    fn replay(&self, _: u64, record: &[u8]) -> Result<(), MachineError> {
        self.0.lock().push(codec::decode(record)?);
        Ok(())
    }
}

struct Fresh;

impl StoreBuilder<Types, LogStore, StateMachine, TempDir> for Fresh {
    async fn build(&self) -> Result<(TempDir, LogStore, StateMachine), StorageError<Types>> {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path()).unwrap();
        let state = StateMachine::open(store.clone(), Arc::new(Diary::default()))
            .await
            .unwrap();
        Ok((folder, LogStore::new(store), state))
    }
}

#[tokio::test]
async fn passes_the_storage_suite_of_openraft() {
    Suite::test_all(Fresh).await.unwrap();
}

#[test]
fn a_newer_format_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    Store::open(folder.path())
        .unwrap()
        .put_durably(key::FORMAT, &(FORMAT + 1))
        .unwrap();
    assert!(matches!(
        Store::open(folder.path()),
        Err(StoreError::Format(_, 2))
    ));
}

fn soon() -> Instant {
    Instant::now() + Duration::from_secs(60)
}

/// A cluster of one that compacts its log often, and all that it has committed.
async fn start_alone(path: &Path) -> (Node, Vec<u64>) {
    let (store, diary) = (Store::open(path).unwrap(), Arc::new(Diary::default()));
    let is_new = store.is_empty().unwrap();
    let peer_tls = PeerTls::new(&SigningKey::from_seed(&Secret::random()));
    let settings = Settings {
        snapshot_every: 16,
        seeds: Vec::new(),
    };
    let node = Node::start(store, diary.clone(), peer_tls, settings)
        .await
        .unwrap();
    if is_new {
        let contact = Contact {
            address: Address::parse("localhost", 1).unwrap(),
            client_port: 1,
        };
        node.found([(node.id(), (contact, crate::Level::ONE))].into())
            .await
            .unwrap();
    }
    node.barrier(soon()).await.unwrap();
    let committed = diary.0.lock().clone();
    (node, committed)
}

/// Runs itself as a child that counts upward through Raft, and kills that child mid-write.
#[tokio::test]
async fn every_acknowledged_command_survives_a_kill() {
    const STORE: &str = "BRINE_TEST_WRITER_STORE";
    if let Some(path) = std::env::var_os(STORE) {
        let (node, committed) = start_alone(path.as_ref()).await;
        for number in committed.len() as u64.. {
            node.propose(codec::encode(&number), soon()).await.unwrap();
            println!("acknowledged {number} by {}", node.id());
        }
    }

    let folder = tempfile::tempdir().unwrap();
    let mut last = String::new();
    for acknowledgements in [1, 15, 16, 17, 90] {
        let mut writer = process::Command::new(std::env::current_exe().unwrap())
            .args(["every_acknowledged_command_survives_a_kill", "--nocapture"])
            .env(STORE, folder.path())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(writer.stdout.take().unwrap())
            .lines()
            .map(Result::unwrap);
        let mut lines = lines.filter(|line| line.starts_with("acknowledged"));
        last = lines.nth(acknowledgements - 1).unwrap();
        writer.kill().unwrap();
        last = lines.last().unwrap_or(last);
        writer.wait().unwrap();
    }

    let (node, committed) = start_alone(folder.path()).await;
    assert!(
        committed.iter().copied().eq(0..committed.len() as u64),
        "{committed:?}"
    );
    let survivors = committed
        .iter()
        .map(|n| format!("acknowledged {n} by {}", node.id()));
    assert!(
        survivors.rev().take(2).any(|line| line == last),
        "{last}: {committed:?}"
    );
    assert!(
        node.store()
            .get::<format::LogId>(key::PURGED)
            .unwrap()
            .is_some()
    );
}

#[tokio::test]
async fn a_lost_record_is_noticed_at_start() {
    let folder = tempfile::tempdir().unwrap();
    let (node, _) = start_alone(folder.path()).await;
    node.propose(codec::encode(&0), soon()).await.unwrap();
    node.shut_down().await;
    let store = node.store().clone();
    let index = store.records(0..=u64::MAX).unwrap()[0].index;
    store.db.delete(key::numbered(key::RECORD, index)).unwrap();

    let error = StateMachine::open(store, Arc::new(Diary::default()))
        .await
        .err()
        .unwrap();
    assert_eq!(
        error.to_string(),
        "the store holds 0 records where it should hold 1"
    );
}
