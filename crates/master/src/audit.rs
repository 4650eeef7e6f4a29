//! The audit log: who did what, kept long after the job history has let it go.
//!
//! Its entries are made from the ledger and the job history, which are on a majority already, so no job waits for it. From
//! time to time a master puts the new ones into a **segment**, has a majority store that, and commits its digest to the ledger.
//! The ledger takes only the next number, so any master may do so, and no entry is left out or made twice.

mod entries;
mod findings;
mod search;
mod shelf;

use std::convert::Infallible;
use std::io::{Read, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use brine_jobflow::Feeds;
use brine_jobflow::feeds::{MAJORITY_LIMIT, Scope};
use brine_ledger::Action;
use brine_protocol::event::Cursor;
use brine_protocol::revision::Digest;
use brine_protocol::seal::{self, Purpose};
use brine_protocol::{Failure, JobId, Level, Leveled, RequestId, Timestamp};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use tokio::task::block_in_place;
use tokio::time::sleep;

pub(crate) use self::entries::Entry;
pub(crate) use self::shelf::Shelf;
use crate::access::Access;
use crate::cluster::peers::{Request, Response};
use crate::cluster::replica::Anchor;
use crate::cluster::root::Use;
use crate::cluster::{Cluster, ClusterView};
use crate::events::Events;

/// Each segment is a record in the ledger for good, so they are not made more often, unless the history fills up or someone searches.
const SEAL_EVERY: Duration = Duration::from_secs(60);
const TICK: Duration = Duration::from_secs(1);
/// A segment is closed once its entries take this much.
const SEGMENT_BYTES: usize = 16 << 20;
const PEER_LIMIT: Duration = Duration::from_secs(10);
/// How often a master makes sure that it has every file.
const SWEEP_EVERY: Duration = Duration::from_hours(1);
const MAX_FAULTS: usize = 20;

/// Names are permanent.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Segment {
    number: u64,
    /// The digest of the file before it.
    previous: Option<Digest>,
    /// How far the ledger and the history are on record with it.
    end: Cursor,
    /// Its entries, as lines of JSON, deflated.
    lines: ByteBuf,
}

impl Leveled for Segment {
    fn level(&self) -> Level {
        Level::TWO
    }
}

impl Segment {
    fn entries(&self) -> anyhow::Result<Vec<Entry>> {
        let mut text = String::new();
        flate2::read::DeflateDecoder::new(&self.lines[..]).read_to_string(&mut text)?;
        Ok(text
            .lines()
            .map(serde_json::from_str)
            .collect::<Result<_, _>>()?)
    }
}

pub(crate) struct Audit {
    cluster: Arc<Cluster>,
    feeds: Arc<Feeds>,
    pub(crate) shelf: Shelf,
    /// Held while sealing. It has the last segment's number, and how far it is known that nothing after that is worth an entry.
    sealing: tokio::sync::Mutex<Option<(u64, Cursor)>>,
    complete_until: Mutex<Option<Timestamp>>,
    /// This master has fetched the segments up to this number.
    copied: tokio::sync::Mutex<u64>,
    /// Why it cannot seal, and why it cannot copy.
    troubles: Mutex<[Option<String>; 2]>,
}

impl Audit {
    pub(crate) fn new(cluster: Arc<Cluster>, feeds: Arc<Feeds>) -> Self {
        Self {
            shelf: Shelf::of(&cluster.config),
            cluster,
            feeds,
            sealing: Default::default(),
            complete_until: Mutex::default(),
            copied: Default::default(),
            troubles: Mutex::default(),
        }
    }

    /// All that this master's history held at this time of its steady clock is on record.
    pub(crate) fn complete_until(&self) -> Option<Timestamp> {
        if self.cluster.level().is_one() {
            Some(self.cluster.clock.now())
        } else {
            *self.complete_until.lock()
        }
    }

    pub(crate) fn trouble(&self) -> Vec<String> {
        self.troubles.lock().iter().flatten().cloned().collect()
    }

    pub(crate) fn anchors(&self, after: u64) -> Vec<Anchor> {
        let anchors = self.cluster.replica.anchors.lock();
        anchors
            .range(anchors.partition_point(|anchor| anchor.number <= after)..)
            .copied()
            .collect()
    }

    pub(crate) async fn run(
        &self,
        access: &Access,
        events: &Arc<Events>,
    ) -> anyhow::Result<Infallible> {
        let store_notes = async {
            loop {
                let event = |(kind, mut data): (&str, serde_json::Value)| {
                    data["master"] = self.cluster.name().into();
                    events.own(JobId::random(), format!("{}{kind}", entries::TAG), data)
                };
                // Without a quorum they stay in this master's history, and are copied later.
                drop(
                    events
                        .store(access.notes.take().await.into_iter().map(event).collect())
                        .await,
                );
            }
        };
        Ok(
            tokio::select! { never = store_notes => never, never = self.keep_sealing() => never, never = self.keep_copying() => never },
        )
    }

    /// The others wait longer than the leader, and then find that it has done their work.
    async fn keep_sealing(&self) -> Infallible {
        let (cluster, feeds) = (&self.cluster, &self.feeds);
        loop {
            let (marked_at, mark, start) =
                (cluster.clock.now(), feeds.end_of_facts(), Instant::now());
            let (mut bytes, mut growth) = (feeds.bytes(), 0);
            let every = SEAL_EVERY.min(cluster.config.keep_jobs / 4);
            while start.elapsed() < every.mul_f64(if cluster.leads() { 1.0 } else { 1.5 })
                && growth < cluster.config.job_history_bytes / 16
            {
                sleep(TICK).await;
                growth += feeds
                    .bytes()
                    .saturating_sub(std::mem::replace(&mut bytes, feeds.bytes()));
            }
            if cluster.level().is_one() || !cluster.has_quorum() {
                continue;
            }
            let covers = |(_, end): (_, Cursor)| {
                mark.iter()
                    .all(|(feed, number)| end.feeds.get(feed) >= Some(number))
            };
            let done = match !cluster.leads() && self.head().await.is_ok_and(covers) {
                true => Ok(marked_at),
                false => {
                    let now = cluster.clock.now();
                    self.seal().await.map(|()| now)
                }
            };
            self.troubles.lock()[0] = done.as_ref().err().map(|cause| {
                format!("it cannot add to the audit log, so it keeps all newer jobs: {cause:#}")
            });
            done.into_iter()
                .for_each(|until| *self.complete_until.lock() = Some(until));
        }
    }

    /// The last segment, and how far it reaches.
    async fn head(&self) -> anyhow::Result<(Option<Anchor>, Cursor)> {
        let last = self.cluster.replica.anchors.lock().back().copied();
        Ok((
            last,
            match last {
                Some(last) => self.read(last).await?.end,
                None => Cursor::default(),
            },
        ))
    }

    /// Puts on record all that a majority holds now.
    pub(crate) async fn seal(&self) -> anyhow::Result<()> {
        let (cluster, mut skipped) = (&self.cluster, self.sealing.lock().await);
        cluster.require_current(false).await?;
        Failure::unless_cluster_has(Level::TWO, cluster.level())?;
        ensure!(
            self.feeds.catch_up(Scope::All, MAJORITY_LIMIT).await?,
            Failure::no_quorum()
        );
        loop {
            let (last, start) = match self.head().await {
                Ok(head) => head,
                // All that is still in the history goes on record again, so that a lost file does not end the log.
                Err(_) if self.is_lost_everywhere().await => (
                    cluster.replica.anchors.lock().back().copied(),
                    Cursor::default(),
                ),
                Err(cause) => return Err(cause),
            };
            let number = last.map_or(0, |last| last.number);
            let mut end = skipped
                .clone()
                .filter(|(of, _)| *of == number)
                .map_or(start, |(_, end)| end);
            let (lines, is_all) =
                entries::gather(cluster, &self.feeds, &mut end, SEGMENT_BYTES).await?;
            if lines.is_empty() {
                *skipped = Some((number, end));
                return Ok(());
            }
            let (number, held) = (number + 1, self.feeds.end_of_facts());
            end.feeds.retain(|feed, _| held.contains_key(feed));
            let (digest, bytes) = block_in_place(|| {
                let mut deflated =
                    flate2::write::DeflateEncoder::new(Vec::new(), flate2::Compression::fast());
                deflated.write_all(&lines)?;
                let segment = Segment {
                    number,
                    previous: last.map(|last| last.digest),
                    end,
                    lines: deflated.finish()?.into(),
                };
                let bytes =
                    seal::seal_leveled(&cluster.root.key(Use::Audit), Purpose::Audit, &segment);
                anyhow::Ok((self.shelf.put(number, &bytes)?, bytes))
            })?;
            self.spread(number, bytes).await?;
            let request = RequestId::random();
            cluster
                .propose(request, "audit", Action::SealAudit { number, digest })
                .await?;
            if is_all && cluster.read().receipt(request).is_some() {
                return Ok(());
            }
        }
    }

    /// Whether every master answers, although the last segment could be had from none.
    async fn is_lost_everywhere(&self) -> bool {
        let others = self.cluster.others();
        futures_util::future::join_all(others.iter().map(|member| self.cluster.report_of(member)))
            .await
            .iter()
            .all(Option::is_some)
            && self.head().await.is_err()
    }

    async fn spread(&self, number: u64, bytes: Vec<u8>) -> anyhow::Result<()> {
        let (cluster, view, others) = (&self.cluster, self.cluster.view(), self.cluster.others());
        let mut asked = FuturesUnordered::from_iter(others.iter().map(|member| {
            let request = Request::KeepAudit(number, bytes.clone().into());
            async move {
                cluster
                    .ask(member, request, PEER_LIMIT)
                    .await
                    .map(|_| member.id)
            }
        }));
        let mut holders = vec![cluster.id()];
        while !view.is_majority(|id| holders.contains(&id)) {
            holders.extend(asked.next().await.ok_or_else(Failure::no_quorum)?);
        }
        Ok(())
    }

    /// The file as the ledger has it: this master's, or else another's.
    pub(crate) async fn fetch(
        &self,
        Anchor { number, digest, .. }: Anchor,
    ) -> anyhow::Result<Vec<u8>> {
        let fault = match block_in_place(|| self.shelf.get(number, digest)) {
            Ok(bytes) => return Ok(bytes),
            Err(fault) => fault,
        };
        for member in self.cluster.others() {
            if let Some(Response::AuditSegment(bytes)) = self
                .cluster
                .ask(&member, Request::FetchAudit(number, digest), PEER_LIMIT)
                .await
                && Digest::of(&bytes) == digest
            {
                return Ok(bytes.into_vec());
            }
        }
        anyhow::bail!("{fault}, and no other master that answers has it")
    }

    fn open(&self, bytes: &[u8]) -> anyhow::Result<Segment> {
        self.cluster
            .root
            .open(Use::Audit, |key| seal::open(key, Purpose::Audit, bytes))
            .context("cannot open a segment of the audit log")
    }

    async fn read(&self, anchor: Anchor) -> anyhow::Result<Segment> {
        self.open(&self.fetch(anchor).await?)
    }

    async fn keep_copying(&self) -> Infallible {
        let (mut changes, mut swept) = (self.cluster.ledger().watch(), None::<Instant>);
        loop {
            if swept.is_none_or(|then| then.elapsed() > SWEEP_EVERY) {
                self.expire();
                (*self.copied.lock().await, swept) = (0, Some(Instant::now()));
            }
            self.copy().await;
            sleep(TICK).await;
            drop(tokio::time::timeout(SEAL_EVERY, changes.changed()).await);
        }
    }

    /// Fetches the files that it has never had, or has lost. One that was changed stays, as evidence.
    async fn copy(&self) {
        let (mut copied, mut failure) = (self.copied.lock().await, None);
        for anchor in self.anchors(*copied) {
            if !self.shelf.has(anchor.number, anchor.digest) {
                let stored = self.fetch(anchor).await.and_then(|bytes| {
                    Ok(block_in_place(|| self.shelf.put(anchor.number, &bytes))?)
                });
                failure = failure.or(stored.err());
            }
            *copied = if failure.is_none() {
                anchor.number
            } else {
                *copied
            };
            tokio::task::yield_now().await;
        }
        self.troubles.lock()[1] =
            failure.map(|cause| format!("its audit log has a gap: {cause:#}"));
    }

    /// Ages count back from the last segment, so a clock that leaps ahead deletes nothing by itself.
    fn expire(&self) {
        let mut anchors = self.cluster.replica.anchors.lock();
        let Some(last) = anchors.back().copied() else {
            return;
        };
        let limit = last
            .at
            .min(Timestamp::now())
            .minus(self.cluster.config.keep_audit);
        while anchors.pop_front_if(|first| first.at < limit).is_some() {}
        let first = anchors.front().map_or(last.number, |first| first.number);
        drop(anchors);
        block_in_place(|| self.shelf.remove_before(first));
    }

    /// How many segments this master should have, and a sentence on each that is missing or changed.
    pub(crate) async fn verify(&self) -> (usize, Vec<String>) {
        self.cluster.confirm_current().await;
        self.copy().await;
        let anchors = self.anchors(0);
        let before = [None]
            .into_iter()
            .chain(anchors.iter().map(|anchor| Some(anchor.digest)));
        let check = |(anchor, previous): (&Anchor, Option<Digest>)| {
            let segment = self
                .shelf
                .get(anchor.number, anchor.digest)
                .and_then(|bytes| self.open(&bytes).map_err(|cause| format!("{cause:#}")));
            let is_linked = |segment: Segment| {
                segment.number == anchor.number
                    && (previous.is_none() || segment.previous == previous)
            };
            segment
                .and_then(|segment| {
                    is_linked(segment).then_some(()).ok_or(format!(
                        "segment {} does not follow from the one before",
                        anchor.number
                    ))
                })
                .err()
        };
        (
            anchors.len(),
            block_in_place(|| {
                anchors
                    .iter()
                    .zip(before)
                    .filter_map(check)
                    .take(MAX_FAULTS)
                    .collect()
            }),
        )
    }
}

#[cfg(fuzzing)]
pub(crate) fn fuzz(bytes: &[u8]) {
    brine_protocol::codec::fuzz::<Segment>(bytes).map(|segment| segment.entries());
}
