//! The cluster's events. They are read from what every master stores anyway: the ledger's records and
//! the job history's facts. So a reader loses none by being slow, and can go on at another master.

mod reader;
mod shape;
pub(crate) mod tags;

use std::sync::Arc;

use brine_jobflow::feeds::{MAJORITY_LIMIT, Scope};
use brine_jobflow::jobs::Responder;
use brine_jobflow::{Feeds, JobError};
use brine_jobs::{Body, Cursors, Fact};
use brine_protocol::event::{Cursor, StoredEvent};
use brine_protocol::operator::Response;
use brine_protocol::{Failure, FailureKind, JobId, Level, Timestamp, Value, codec};
use parking_lot::Mutex;

pub(crate) use self::reader::{Happening, Reader};
use crate::cluster::{Cluster, ClusterView};

/// For the master's owner, for all other users together, and for each of those.
const MAX_LISTENERS: usize = 64;
const MAX_LISTENERS_OF_ONE: usize = 16;

pub(crate) struct Events {
    cluster: Arc<Cluster>,
    feeds: Arc<Feeds>,
    /// `None` for the owner.
    listeners: Mutex<Vec<Option<String>>>,
    /// Events that arrive during a write share the next.
    unwritten: Mutex<Vec<Body>>,
    written: tokio::sync::Mutex<Cursors>,
}

struct Listening<'a>(&'a Events, Option<String>);

impl Drop for Listening<'_> {
    fn drop(&mut self) {
        let mut listeners = self.0.listeners.lock();
        let place = listeners.iter().position(|other| *other == self.1);
        place.map(|place| listeners.swap_remove(place));
    }
}

impl Events {
    pub(crate) fn new(cluster: Arc<Cluster>, feeds: Arc<Feeds>) -> Self {
        Self {
            cluster,
            feeds,
            listeners: Mutex::default(),
            unwritten: Mutex::default(),
            written: Default::default(),
        }
    }

    /// After all that this master holds.
    pub(crate) fn now(&self) -> Cursor {
        Cursor {
            feeds: self.feeds.end_of_facts(),
            ledger: self.cluster.read().index(),
            ..Cursor::default()
        }
    }

    pub(crate) fn reader(&self, after: Cursor) -> Reader {
        Reader::new(self.cluster.clone(), self.feeds.clone(), after)
    }

    /// An event of the cluster's own. Two that are given equal `names` are one.
    pub(crate) fn own(
        &self,
        names: impl serde::Serialize,
        tag: String,
        data: Value,
    ) -> (JobId, StoredEvent) {
        let id = self
            .cluster
            .derive_id(&codec::encode(&("event", &tag, names)));
        let data = data.as_object().cloned().unwrap_or_default();
        (
            id,
            StoredEvent {
                tag,
                data,
                at: Timestamp::now(),
                depth: 0,
            },
        )
    }

    /// Returns once a majority holds them.
    pub(crate) async fn store(
        self: &Arc<Self>,
        events: Vec<(JobId, StoredEvent)>,
    ) -> Result<(), JobError> {
        Failure::unless_cluster_has(Level::TWO, self.cluster.level())?;
        if events.is_empty() {
            return Ok(());
        }
        let bodies = events
            .into_iter()
            .map(|(id, event)| Body::Fact(id, Fact::Event(event.into())));
        self.unwritten.lock().extend(bodies);
        // The write holds the events of others too, so it must not end with this caller.
        let this = self.clone();
        let write = tokio::spawn(async move {
            let mut written = this.written.lock().await;
            let bodies = std::mem::take(&mut *this.unwritten.lock());
            if !bodies.is_empty() {
                written.extend(this.feeds.append(bodies, true).await?);
            }
            Ok::<_, JobError>(written.clone())
        });
        let end = write.await.map_err(|_| brine_jobflow::TaskLost)??;
        Ok(self.feeds.require_stored(&end).await?)
    }

    fn listen(&self, guest: Option<String>) -> Result<Listening<'_>, Failure> {
        let mut listeners = self.listeners.lock();
        let alike = listeners
            .iter()
            .filter(|other| other.is_some() == guest.is_some());
        if guest.is_some()
            && alike.clone().filter(|other| **other == guest).count() >= MAX_LISTENERS_OF_ONE
        {
            return Err(FailureKind::Limit.because(format!(
                "{MAX_LISTENERS_OF_ONE} commands of this user listen for events at this master, which is the limit"
            )));
        } else if alike.count() >= MAX_LISTENERS {
            return Err(FailureKind::Limit.because(format!(
                "{MAX_LISTENERS} commands listen for events at this master, which is the limit"
            )));
        }
        listeners.push(guest.clone());
        Ok(Listening(self, guest))
    }

    /// Ends only when the operator hangs up. `guest` is their name, unless they are the master's owner.
    pub(crate) async fn stream(
        &self,
        guest: Option<String>,
        after: Option<Cursor>,
        with_cursors: bool,
        responder: &Responder,
    ) -> anyhow::Result<()> {
        let _listening = self.listen(guest)?;
        if after.is_some() {
            self.feeds.catch_up(Scope::All, MAJORITY_LIMIT).await?;
        }
        let mut reader = self.reader(after.unwrap_or_else(|| self.now()));
        reader.gives_cursors = with_cursors;
        responder.tell(Response::Events(Vec::new())).await?;
        loop {
            reader.wait().await;
            let events = Vec::from_iter(
                reader
                    .read(&|_| true)
                    .await?
                    .into_iter()
                    .map(|one| one.event),
            );
            if reader.take_gap() {
                let notice =
                    "Some events have left the job history, and this listener misses them.";
                responder.tell(Response::Notice(notice.into())).await?;
            }
            if !events.is_empty() {
                responder.tell(Response::Events(events)).await?;
            }
        }
    }
}
