//! Follows one job, and sends its state whenever that has changed, as lines of JSON.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use brine_client::arguments::to_line;
use brine_client::job::{OutcomeStream, Tally};
use brine_client::{Connection, Error, work};
use brine_http::Response;
use brine_protocol::operator::JobSummary;
use brine_protocol::view::ViewRequest;
use brine_protocol::{FleetPath, Value};
use futures_util::stream;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};

use super::read_jid;
use super::returns::Returns;
use crate::console::{Answer, ROWS, Refusal, User, clip};

/// How often it looks for news, and how often it sends a line anyway and makes sure that the login holds.
const TICK: Duration = Duration::from_millis(150);
const BEAT: Duration = Duration::from_secs(1);

const MAX_GROUPS: usize = 1000;
const MAX_NAMED: usize = 1000;
const MAX_LINE_BYTES: usize = 4 << 10;

#[derive(Deserialize)]
struct Wanted {
    jid: String,
    /// Only the minions whose paths hold this.
    #[serde(default)]
    find: String,
    groups: Option<usize>,
}

struct Watch {
    wanted: Wanted,
    summary: JobSummary,
    tally: Tally,
    returns: Returns,
    has_news: bool,
}

pub(in crate::console) async fn watch(user: User) -> Answer<Response> {
    let (wanted, master) = (user.query::<Wanted>()?, user.master("runner")?.clone());
    let share = user.api().take_share(user.0.user.clone())?;
    let (summary, heading, outcomes) =
        OutcomeStream::attach(&master, read_jid(&wanted.jid)?).await?;
    let watch = Mutex::new(Watch {
        wanted,
        summary,
        tally: Tally::new(heading),
        returns: Returns::default(),
        has_news: true,
    });
    let (sender, mut lines) = mpsc::channel(1);
    tokio::spawn(async move {
        let _share = share;
        tokio::select! {
            () = sender.closed() => {}
            ended = follow(&master, outcomes, &watch, &sender) => {
                let last = ended.unwrap_or_else(|error| Refusal::from(error).0.document(Vec::new()));
                drop(sender.send(format!("{last}\n")).await);
            }
        }
    });
    Ok(brine_http::stream(
        "application/x-ndjson",
        stream::poll_fn(move |context| lines.poll_recv(context)),
    ))
}

/// Returns the last line.
async fn follow(
    master: &Connection,
    mut outcomes: OutcomeStream,
    watch: &Mutex<Watch>,
    lines: &mpsc::Sender<String>,
) -> Result<Value, Error> {
    let mut reading = pin!(async {
        while let Some(outcomes) = outcomes.next().await? {
            tokio::task::block_in_place(|| watch.lock().record(outcomes));
        }
        Ok::<_, Error>(())
    });
    let mut checked = Instant::now();
    loop {
        let is_done = timeout(TICK, &mut reading)
            .await
            .ok()
            .transpose()?
            .is_some();
        let (jid, is_record) = {
            let summary = &watch.lock().summary;
            (summary.jid, summary.progress.is_some())
        };
        let is_due = checked.elapsed() >= BEAT;
        if is_record && (is_due || is_done) {
            let progress = OutcomeStream::look_up(master, jid, false).await?.0.progress;
            watch.lock().summary.progress = progress;
        } else if is_due {
            master.view(ViewRequest::Rights).await?;
        }
        let state = {
            let mut watch = watch.lock();
            (std::mem::take(&mut watch.has_news) || is_due || is_done).then(|| watch.show(is_done))
        };
        match state {
            Some(last) if is_done => return Ok(last),
            Some(state) => drop(lines.send(format!("{state}\n")).await),
            None => {}
        }
        if is_due {
            checked = Instant::now();
        }
    }
}

impl Watch {
    fn record(&mut self, outcomes: Vec<(FleetPath, brine_protocol::Outcome)>) {
        let results = self.tally.record(outcomes).results.into_iter();
        results
            .filter(|result| result.minion.as_str().contains(&self.wanted.find))
            .for_each(|result| self.returns.add(result));
        self.has_news = true;
    }

    fn show(&mut self, is_done: bool) -> Value {
        let JobSummary {
            jid,
            call,
            target,
            who,
            minions,
            metadata,
            progress,
        } = &self.summary;
        progress
            .iter()
            .for_each(|progress| self.returns.excuse(&work::rebooted(progress)));
        let mut state = self
            .returns
            .show(self.wanted.groups.unwrap_or(ROWS).min(MAX_GROUPS));
        let is_meant = |path: &FleetPath| path.as_str().contains(&self.wanted.find);
        let mut open = BTreeMap::<_, Vec<_>>::new();
        for result in self
            .tally
            .unsettled()
            .filter(|result| is_meant(&result.minion))
        {
            open.entry(result.retcode.err())
                .or_default()
                .push(result.minion);
        }
        let open = open.into_iter().map(|(cause, minions)| json!({"cause": cause, "count": minions.len(), "minions": minions[..minions.len().min(MAX_NAMED)]}));
        let more = [
            ("jid", json!(jid.to_string())),
            ("at", json!(jid.time().to_string())),
            ("function", json!(call.function)),
            (
                "arguments",
                json!(clip(&to_line(&call.to_list()), MAX_LINE_BYTES)),
            ),
            ("target", json!(clip(&target.expression, MAX_LINE_BYTES))),
            ("user", json!(who)),
            ("metadata", json!(metadata.as_ref().map(Value::to_string))),
            (
                "targets",
                json!(minions.iter().filter(|path| is_meant(path)).count()),
            ),
            ("open", Value::from_iter(open)),
            ("progress", json!(progress.as_ref().map(describe_progress))),
            ("is_done", json!(is_done)),
        ];
        more.into_iter()
            .for_each(|(name, value)| state[name] = value);
        state
    }
}

fn describe_progress(progress: &Value) -> Value {
    let pairs = |all: &Value| match all {
        Value::Object(all) => Value::from_iter(all.iter().take(MAX_NAMED).map(|(name, what)| {
            json!([
                name,
                clip(&brine_client::arguments::text(what), MAX_LINE_BYTES)
            ])
        })),
        other => Value::from_iter(
            other
                .as_array()
                .into_iter()
                .flatten()
                .take(MAX_NAMED)
                .map(|step| json!([step, ""])),
        ),
    };
    let mut counted = work::count_progress(progress);
    (counted["failures"], counted["working"]) =
        (pairs(&progress["failed"]), pairs(&progress["at_work"]));
    counted["steps"] = progress["jobs"].clone();
    // A batch run is driven by its command, so the cluster has no counts of it.
    counted["is_held"] = progress.get("passed").is_some().into();
    counted
}
