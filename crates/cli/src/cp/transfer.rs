//! Sends files a chunk at a time, each as one job for all minions that have not failed.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use brine_client::job::{Attendance, Labels, MinionResult, Sender};
use brine_client::target::exactly;
use brine_protocol::{Call, Map, TargetRef, Value};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::plan::Item;
use crate::console;

/// The size of a chunk: at least, at first and at most. The first takes 6 s at 128 kbit/s.
const CHUNK_BYTES: (u64, u64, u64) = (16 << 10, 64 << 10, 1 << 20);

/// Each chunk is sized to take this part of the timeout, at the pace of the one before.
const PART_OF_TIMEOUT: u32 = 5;

pub(super) struct Transfer<'a> {
    sender: Sender<'a>,
    labels: Labels,
    /// The minions that have taken everything so far.
    targets: Vec<TargetRef>,
    absent: Vec<MinionResult>,
    chunk_bytes: u64,
    /// For each minion and path, true or what went wrong.
    results: BTreeMap<String, Map<String, Value>>,
}

impl<'a> Transfer<'a> {
    pub(super) fn new(
        sender: Sender<'a>,
        Attendance {
            labels,
            present,
            absent,
        }: Attendance,
    ) -> Self {
        Self {
            sender,
            labels,
            targets: present,
            absent,
            chunk_bytes: CHUNK_BYTES.1,
            results: BTreeMap::new(),
        }
    }

    pub(super) async fn copy_all(
        &mut self,
        items: &[Item],
        is_cancelled: &Cell<bool>,
    ) -> anyhow::Result<()> {
        for item in items {
            if self.targets.is_empty() {
                break;
            }
            let path = item.path();
            let id = hex::encode(rand::random::<[u8; 16]>());
            let which = [json!(item.dest), json!(item.name), json!(id)];
            let starters = self.targets.clone();
            let copied = match &item.file {
                Some(source) => self.copy(source, item, &which, is_cancelled).await,
                None => {
                    self.send(
                        Call::from_list("cp.recv_folder", &[json!(path), json!(item.mode)]),
                        &path,
                    )
                    .await
                }
            };
            match &copied {
                Ok(arrivals) => arrivals.iter().for_each(|result| {
                    self.note(
                        &result.label,
                        result.value.as_str().unwrap_or(&path),
                        true.into(),
                    )
                }),
                Err(error) => {
                    for TargetRef { path: minion, .. } in std::mem::take(&mut self.targets) {
                        let label = self.labels.of(&minion).to_owned();
                        self.note(&label, &path, format!("ERROR: {error:#}").into());
                    }
                }
            }
            if item.file.is_some() {
                self.abort(starters, &which, copied.is_err()).await;
            }
            copied?;
        }
        Ok(())
    }

    /// Returns the answers to the last chunk.
    async fn copy(
        &mut self,
        source: &Path,
        item: &Item,
        which: &[Value],
        is_cancelled: &Cell<bool>,
    ) -> anyhow::Result<Vec<MinionResult>> {
        let unreadable = || format!("cannot read {}", source.display());
        let file = File::open(source).with_context(unreadable)?;
        let version = || {
            file.metadata()
                .and_then(|found| Ok((found.len(), found.modified()?)))
        };
        let first_version = version()?;
        let mut digest = Sha256::new();
        let mut offset = 0;
        loop {
            ensure!(!is_cancelled.get(), "the copy was cancelled");
            let mut bytes = Vec::new();
            let length = (&file)
                .take(self.chunk_bytes)
                .read_to_end(&mut bytes)
                .with_context(unreadable)? as u64;
            ensure!(
                version()? == first_version,
                "{} changed while it was copied",
                source.display()
            );
            digest.update(&bytes);
            let mut call = Call::from_list("cp.recv_chunk", which);
            call.args
                .extend([offset.into(), BASE64_STANDARD.encode(bytes).into()]);
            call.kwargs
                .insert("makedirs".into(), item.dest.ends_with('/').into());
            offset += length;
            let is_last = length < self.chunk_bytes;
            if is_last {
                call.kwargs.insert("size".into(), offset.into());
                call.kwargs.insert(
                    "sha256".into(),
                    hex::encode(digest.clone().finalize()).into(),
                );
                call.kwargs.insert("mode".into(), item.mode.as_str().into());
            }
            let started = Instant::now();
            let answers = self.send(call, &item.path()).await?;
            if is_last || self.targets.is_empty() {
                return Ok(answers);
            }
            let room = (self.sender.timeout / PART_OF_TIMEOUT).div_duration_f64(started.elapsed());
            self.chunk_bytes = ((length as f64 * room) as u64).clamp(CHUNK_BYTES.0, CHUNK_BYTES.2);
        }
    }

    /// Returns the answers of those that succeeded. The others get nothing more.
    async fn send(&mut self, call: Call, path: &str) -> anyhow::Result<Vec<MinionResult>> {
        let (same, mut answers) = self
            .sender
            .confirm(self.targets.clone(), &self.labels)
            .await?;
        if !same.is_empty() {
            answers.extend(
                self.sender
                    .gather(exactly(same.iter().map(|target| &target.path)), call)
                    .await?,
            );
        }
        let mut answers: BTreeMap<_, _> = answers
            .into_iter()
            .map(|result| (result.minion.clone(), result))
            .collect();
        let mut succeeded = Vec::new();
        for target in std::mem::take(&mut self.targets) {
            let label = self.labels.of(&target.path).to_owned();
            match answers.remove(&target.path) {
                Some(result) if result.succeeded() => {
                    succeeded.push(MinionResult { label, ..result });
                    self.targets.push(target);
                }
                failed => self.note(
                    &label,
                    path,
                    failed.map_or("ERROR: no outcome is known".into(), |result| result.value),
                ),
            }
        }
        Ok(succeeded)
    }

    /// Removes the partial file from the minions of `starters` that have dropped out. It waits for
    /// them only with `waits`, as a minion that is down would hold up the others.
    async fn abort(&self, mut starters: Vec<TargetRef>, which: &[Value], waits: bool) {
        starters.retain(|target| self.targets.binary_search(target).is_err());
        if starters.is_empty() {
            return;
        }
        let target = exactly(starters.iter().map(|target| &target.path));
        let call = Call::from_list("cp.abort", which);
        let sent = if waits {
            self.sender.gather(target, call).await.map(drop)
        } else {
            self.sender.publish(target, call, false).await.map(drop)
        };
        if let Err(error) = sent {
            console::note(&format!(
                "A partial file may be left on the minions, for a later copy to remove: {}",
                error.full_message()
            ));
        }
    }

    fn note(&mut self, label: &str, path: &str, result: Value) {
        self.results
            .entry(label.to_owned())
            .or_default()
            .insert(path.to_owned(), result);
    }

    /// The results by minion, and whether every minion got everything.
    pub(super) fn finish(self) -> (Value, bool) {
        let all_succeeded = self.absent.is_empty()
            && self
                .results
                .values()
                .flat_map(Map::values)
                .all(|result| *result == true);
        let mut results: BTreeMap<_, Value> = self
            .results
            .into_iter()
            .map(|(label, paths)| (label, paths.into()))
            .collect();
        results.extend(
            self.absent
                .into_iter()
                .map(|result| (result.label, result.value)),
        );
        (results.into_iter().collect(), all_succeeded)
    }
}
