//! Passes a branch's stored events to the tier above, which knows one that comes twice by its identity.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use brine_jobflow::feeds::Scope;
use brine_protocol::event::{Cursor, SentEvent, Source};
use brine_protocol::files::{Ask, MAX_ASK_BYTES};
use brine_protocol::{JobId, Timestamp, Value, codec};
use tokio::time::{Instant, sleep, timeout};

use super::Automation;
use crate::events::Happening;
use crate::revisions::Unserved;

const REGISTER: &str = "upward";

/// Between two tries, two looks for `syndic_master`, and two writes of the cursor.
const PAUSE: Duration = Duration::from_secs(1);

impl Automation {
    pub(super) async fn pass_up(self: Arc<Self>, mut start: Cursor) -> anyhow::Result<Infallible> {
        while self.revisions.above.options().is_none() {
            start = self.events.now();
            sleep(PAUSE).await;
        }
        self.jobs.catch_up(Scope::Roster).await?;
        let mut stored = self.feeds.register::<Cursor>(REGISTER).await?;
        let mut reader = self.events.reader(stored.clone().unwrap_or(start));
        reader.only_stored = true;
        let mut due = Instant::now();
        loop {
            // Jobs move the cursor too. It is stored then as well, so that no leader has much to read again.
            if Instant::now() >= due && stored.as_ref() != Some(&reader.checkpoint()) {
                self.feeds
                    .set_register(REGISTER, stored.insert(reader.checkpoint()))
                    .await?;
                due = Instant::now() + PAUSE;
            }
            if timeout(PAUSE, reader.wait()).await.is_err() {
                continue;
            }
            let (mut events, mut bytes) = (Vec::new(), 0);
            for event in reader.read(&|_| true).await?.into_iter().map(to_send) {
                bytes += codec::encode(&event).len();
                events.push(event);
                if bytes > MAX_ASK_BYTES / 2 {
                    self.send_up(std::mem::take(&mut events)).await;
                    bytes = 0;
                }
            }
            self.send_up(events).await;
        }
    }

    /// A tier above that refuses them, as it does at level 1, is not offered them again.
    async fn send_up(&self, events: Vec<SentEvent>) {
        if !events.is_empty() {
            let ask = Ask::Events(events);
            while let Err(Unserved::Unavailable(_)) = self.revisions.above.ask(&ask).await {
                sleep(PAUSE).await;
            }
        }
    }
}

fn to_send(
    Happening {
        id, event, depth, ..
    }: Happening,
) -> SentEvent {
    let mut data = match event.data {
        Value::Object(data) => data,
        _ => Default::default(),
    };
    let stamp = data.shift_remove("_stamp");
    let at = stamp.and_then(|stamp| brine_client::moment::parse(stamp.as_str()?).ok());
    let at = at.map_or_else(Timestamp::now, |at| {
        Timestamp::from_micros(at.as_microsecond())
    });
    let id = JobId(id.0.first_chunk().copied().unwrap_or_default());
    SentEvent {
        id,
        tag: event.tag,
        data,
        source: Source::Branch { at, depth },
    }
}
