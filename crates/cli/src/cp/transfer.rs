//! Sends files, as a parcel or a chunk at a time, each as one job for all minions that have not failed.

use std::cell::Cell;
use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use brine_client::Error;
use brine_client::job::{Attendance, Labels, MinionResult, Sender};
use brine_protocol::Target;
use brine_protocol::{Call, Map, TargetRef, Value};
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::time::sleep;

use super::parcel::{self, Reader};
use super::plan::Item;
use crate::console;

/// The size of a chunk: at least, at first and at most. The first takes 6 s at 128 kbit/s.
const CHUNK_BYTES: (u64, u64, u64) = (16 << 10, 64 << 10, 1 << 20);

/// Each chunk is sized to take this part of the timeout, at the pace of the one before.
const PART_OF_TIMEOUT: u32 = 5;

const CANCEL_POLL: Duration = Duration::from_millis(50);

/// The value of `--mode` that stands for the mode of each source.
pub(super) const SOURCE: &str = "source";
const NEW_MODE: &str = "new_mode";

pub(super) struct Transfer<'a> {
    sender: Sender<'a>,
    labels: Labels,
    /// The minions that have taken everything so far.
    targets: Vec<TargetRef>,
    absent: Vec<MinionResult>,
    chunk_bytes: u64,
    mode: Option<String>,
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
            ..
        }: Attendance,
        mode: Option<String>,
    ) -> Self {
        Self {
            sender,
            labels,
            targets: present,
            absent,
            chunk_bytes: CHUNK_BYTES.1,
            mode,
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

    /// Returns the answers of those that have the file. A large one goes as a parcel, and then in
    /// chunks to any minion that could not fetch that.
    async fn copy(
        &mut self,
        source: &Path,
        item: &Item,
        which: &[Value],
        is_cancelled: &Cell<bool>,
    ) -> anyhow::Result<Vec<MinionResult>> {
        let is_large = source
            .metadata()
            .is_ok_and(|found| found.len() >= CHUNK_BYTES.1);
        let parcel = match is_large && !self.sender.allow_stale {
            true => parcel::leave(self.sender.master, source, is_cancelled).await?,
            false => None,
        };
        let (mut arrivals, mut done) = (Vec::new(), Vec::new());
        if let Some(parcel) = parcel {
            let mut call = self.call("cp.recv_parcel", item, which, true);
            call.args.push(parcel.to_string().into());
            let cancelled = async {
                while !is_cancelled.get() {
                    sleep(CANCEL_POLL).await;
                }
            };
            let mut answers = tokio::select! {
                answers = self.gather(call) => match answers {
                    Err(Error::Denied(_)) => Vec::new(),
                    answers => answers?,
                },
                () = cancelled => bail!("the copy was cancelled"),
            };
            // One that is silent may still be at work on it.
            answers.retain(|answer| answer.succeeded() || answer.retcode.is_err());
            let settled = HashSet::<_>::from_iter(answers.iter().map(|answer| &answer.minion));
            let (settled, rest) = std::mem::take(&mut self.targets)
                .into_iter()
                .partition(|target| settled.contains(&target.path));
            self.targets = settled;
            arrivals = self.sort_out(answers, &item.path());
            done = std::mem::replace(&mut self.targets, rest);
        }
        let more = match self.targets.is_empty() {
            true => Ok(Vec::new()),
            false => self.copy_in_chunks(source, item, which, is_cancelled).await,
        };
        self.targets.extend(done);
        self.targets.sort();
        arrivals.extend(more?);
        Ok(arrivals)
    }

    /// The call that `is_last` for a file also says what mode it gets.
    fn call(&self, function: &str, item: &Item, which: &[Value], is_last: bool) -> Call {
        let mut call = Call::from_list(function, which);
        call.kwargs
            .insert("makedirs".into(), item.dest.ends_with('/').into());
        let (name, mode) = match self.mode.as_deref() {
            None => (NEW_MODE, &*item.mode),
            Some(SOURCE) => ("mode", &*item.mode),
            Some(mode) => ("mode", mode),
        };
        call.kwargs
            .extend(is_last.then(|| (name.to_owned(), mode.into())));
        call
    }

    /// Returns the answers to the last chunk.
    async fn copy_in_chunks(
        &mut self,
        source: &Path,
        item: &Item,
        which: &[Value],
        is_cancelled: &Cell<bool>,
    ) -> anyhow::Result<Vec<MinionResult>> {
        let mut reader = Reader::open(source)?;
        let mut digest = Sha256::new();
        let mut offset = 0;
        loop {
            ensure!(!is_cancelled.get(), "the copy was cancelled");
            let bytes = reader.next(self.chunk_bytes)?;
            let length = bytes.len() as u64;
            let is_last = length < self.chunk_bytes;
            digest.update(&bytes);
            let mut call = self.call("cp.recv_chunk", item, which, is_last);
            call.args
                .extend([offset.into(), BASE64_STANDARD.encode(bytes).into()]);
            offset += length;
            if is_last {
                call.kwargs.insert("size".into(), offset.into());
                call.kwargs.insert(
                    "sha256".into(),
                    hex::encode(digest.clone().finalize()).into(),
                );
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
        let mut answers = self.gather(call.clone()).await?;
        // A minion of 0.1.0 cannot keep a file's mode, and gives it that of the source.
        let is_old = |answer: &mut MinionResult| {
            !answer.succeeded()
                && answer
                    .value
                    .as_str()
                    .is_some_and(|said| said.contains(NEW_MODE))
        };
        let old =
            HashSet::<_>::from_iter(answers.extract_if(.., is_old).map(|answer| answer.minion));
        if !old.is_empty() {
            let mut call = call;
            let mode = call.kwargs.shift_remove(NEW_MODE);
            call.kwargs
                .extend(mode.map(|mode| ("mode".to_owned(), mode)));
            let targets = self
                .targets
                .iter()
                .filter(|target| old.contains(&target.path));
            answers.extend(self.gather_from(targets.cloned().collect(), call).await?);
        }
        Ok(self.sort_out(answers, path))
    }

    async fn gather(&self, call: Call) -> Result<Vec<MinionResult>, Error> {
        self.gather_from(self.targets.clone(), call).await
    }

    async fn gather_from(
        &self,
        targets: Vec<TargetRef>,
        call: Call,
    ) -> Result<Vec<MinionResult>, Error> {
        let (same, mut answers) = self.sender.confirm(targets, &self.labels).await?;
        if !same.is_empty() {
            let target = Target::exactly(same.iter().map(|target| &target.path));
            answers.extend(self.sender.gather(target, call).await?);
        }
        Ok(answers)
    }

    /// Keeps the targets that have succeeded, and returns their answers.
    fn sort_out(&mut self, answers: Vec<MinionResult>, path: &str) -> Vec<MinionResult> {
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
        succeeded
    }

    /// Removes the partial file from the minions of `starters` that have dropped out. It waits for
    /// them only with `waits`, as a minion that is down would hold up the others.
    async fn abort(&self, mut starters: Vec<TargetRef>, which: &[Value], waits: bool) {
        starters.retain(|target| self.targets.binary_search(target).is_err());
        if starters.is_empty() {
            return;
        }
        let target = Target::exactly(starters.iter().map(|target| &target.path));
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
