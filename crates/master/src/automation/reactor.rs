//! Starts what the reactor's files ask for.
//!
//! The leader stores its cursor from time to time, and only once a majority holds all that the events
//! before it have started. The next leader reads on from there. Each action's identity is derived from
//! its event, its file and its name, so one that is begun again is found, and not started twice.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use brine_access::Throttle;
use brine_config::AutomationConfig;
use brine_jobflow::JobError;
use brine_jobflow::feeds::Scope;
use brine_jobflow::jobs::Step;
use brine_jobs::Lineage;
use brine_modules::Templates;
use brine_pattern::Wildcard;
use brine_protocol::event::Cursor;
use brine_protocol::revision::{Digest, Layers};
use brine_protocol::{FailureKind, Map, Timestamp, Value, codec};
use serde_json::json;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, sleep_until};

use super::action::Action;
use super::{Automation, RETRY_PAUSE, from_config, templates};
use crate::cluster::ClusterView;
use crate::events::Happening;

const REGISTER: &str = "reactor";
const CHECKPOINT_EVERY: Duration = Duration::from_secs(1);

/// How many reactions may follow from each other.
const MAX_DEPTH: u8 = 8;

/// Of the events that reactions have caused, so many are reacted to at once, and then one in each period.
const OF_CHAINS: (u32, Duration) = (50_000, Duration::from_millis(5));

/// A loop through a shell or a beacon leaves no trace of its cause. So it is reported if one sender has one tag more often than this.
const OF_REPEATS: (u32, Duration) = (100, Duration::from_secs(1));
/// For how long an action waits for room among the jobs and records that are under way.
const ROOM_LIMIT: Duration = Duration::from_secs(120);

const MAX_ACTIONS: usize = 1_000;
const MAX_CAUSE_CHARS: usize = 2_000;

type Actions = Result<Vec<(String, Action)>, String>;

/// The files of every rule that matches, each once.
fn files_for<'a>(config: &'a AutomationConfig, tag: &str) -> Vec<&'a str> {
    let mut files = Vec::new();
    for (_, more) in config
        .reactor
        .iter()
        .filter(|(tags, _)| Wildcard::new(tags).matches(tag))
    {
        let new = Vec::from_iter(
            more.iter()
                .map(String::as_str)
                .filter(|file| !files.contains(file)),
        );
        files.extend(new);
    }
    files
}

/// One file, for one event.
struct Reaction {
    event: Digest,
    file: String,
    variables: Arc<Map<String, Value>>,
    depth: u8,
}

struct Reactor {
    automation: Arc<Automation>,
    /// Kept for as long as the revisions stay the same.
    templates: Option<(Layers, Arc<Templates>)>,
    chains: Throttle<()>,
    /// For each tag and sender: its events, and the reports that they are too many.
    repeats: [Throttle<String>; 2],
    since: Timestamp,
}

impl Automation {
    pub(super) async fn react(self: Arc<Self>, mut start: Cursor) -> anyhow::Result<Infallible> {
        self.jobs.catch_up(Scope::Roster).await?;
        let (mut configs, mut reactor) = (self.config.subscribe(), Reactor::new(self.clone()));
        loop {
            let stored = self
                .feeds
                .register::<Option<Cursor>>(REGISTER)
                .await?
                .flatten();
            if !self.config().reactor.is_empty() {
                reactor.follow(stored, &start).await?;
                continue;
            } else if stored.is_some() && self.config().fault.is_none() {
                // A rule that is added later must not fire for what has happened meanwhile.
                self.feeds.set_register(REGISTER, &None::<Cursor>).await?;
            }
            configs.changed().await?;
            start = self.events.now();
        }
    }

    pub(crate) fn list_reactors(&self) -> Value {
        self.config()
            .reactor
            .iter()
            .map(|(tags, files)| json!({ tags: files }))
            .collect()
    }

    /// For each file that the event would render: its actions, or why it has none.
    pub(crate) async fn try_reactors(
        self: &Arc<Self>,
        tag: String,
        data: Value,
    ) -> anyhow::Result<Value> {
        self.revisions.folders.look().await;
        let (config, variables) = (self.config(), Arc::new(variables(&tag, data)));
        let reaction = |file: &str| Reaction {
            event: Digest::of(&[]),
            file: file.to_owned(),
            variables: variables.clone(),
            depth: 0,
        };
        let reactions = files_for(&config, &tag).into_iter().map(reaction).collect();
        let _turn = self.renders.acquire().await?;
        let shown = |(reaction, actions): (Reaction, Actions)| match actions {
            Ok(actions) => (
                reaction.file,
                actions
                    .iter()
                    .map(|(name, action)| (name, action.describe()))
                    .collect(),
            ),
            Err(cause) => (reaction.file, Value::from(format!("ERROR: {cause}"))),
        };
        Ok(Reactor::new(self.clone())
            .render(reactions)
            .await?
            .into_iter()
            .map(shown)
            .collect())
    }
}

fn variables(tag: &str, data: Value) -> Map<String, Value> {
    Map::from_iter([("tag".to_owned(), tag.into()), ("data".to_owned(), data)])
}

impl Reactor {
    fn new(automation: Arc<Automation>) -> Self {
        let since = automation.cluster.clock.now();
        Self {
            automation,
            templates: None,
            chains: Throttle::new(OF_CHAINS.0, OF_CHAINS.1),
            repeats: [OF_REPEATS, (1, Duration::from_secs(600))]
                .map(|(burst, period)| Throttle::new(burst, period)),
            since,
        }
    }

    /// Returns once the config has no rule.
    async fn follow(&mut self, mut stored: Option<Cursor>, start: &Cursor) -> anyhow::Result<()> {
        let automation = self.automation.clone();
        let mut reader = automation
            .events
            .reader(stored.clone().unwrap_or_else(|| start.clone()));
        let mut due = tokio::time::Instant::now();
        loop {
            let config = automation.config();
            if config.reactor.is_empty() {
                return Ok(());
            } else if tokio::time::Instant::now() >= due {
                due = tokio::time::Instant::now() + CHECKPOINT_EVERY;
                let checkpoint = Some(reader.checkpoint());
                if std::mem::replace(&mut stored, checkpoint.clone()) != checkpoint {
                    automation.feeds.set_register(REGISTER, &checkpoint).await?;
                }
            }
            tokio::select! {
                () = reader.wait() => {}
                () = sleep_until(due) => continue,
            }
            let config = automation.config();
            let globs = Vec::from_iter(config.reactor.iter().map(|(tags, _)| Wildcard::new(tags)));
            let events = reader
                .read(&|tag| globs.iter().any(|glob| glob.matches(tag)))
                .await?;
            self.react_to(&config, events).await?;
        }
    }

    async fn react_to(
        &mut self,
        config: &AutomationConfig,
        events: Vec<Happening>,
    ) -> anyhow::Result<()> {
        let mut reactions = Vec::new();
        for Happening {
            id,
            event,
            depth,
            stored_at,
        } in events
        {
            let (tag, data) = brine_client::events::Event::from(event).unpack();
            let source = format!("{tag} {}", data["id"]);
            let [events, reports] = &mut self.repeats;
            let is_suspect = events.take(source.clone(), Instant::now()).is_err()
                && reports.take(source, Instant::now()).is_ok();
            let variables = Arc::new(variables(&tag, data));
            let hindrance = self.hindrance(depth, stored_at).await?;
            for file in files_for(config, &tag) {
                let reaction = Reaction {
                    event: id,
                    file: file.to_owned(),
                    variables: variables.clone(),
                    depth,
                };
                if is_suspect {
                    self.report(&reaction, "this event keeps coming from one sender, which may be a loop; its reactions still start").await?;
                }
                match &hindrance {
                    // The report is an event too, and must end the chain.
                    Some(_) if depth > MAX_DEPTH => {}
                    Some(cause) => self.report(&reaction, cause).await?,
                    None => reactions.push(reaction),
                }
            }
        }
        let (mut steps, starter) = (Vec::new(), from_config("reactor"));
        let rendered = self.render(reactions).await?;
        let (reactions, actions): (Vec<_>, Vec<_>) = rendered.into_iter().unzip();
        for (reaction, actions) in reactions.iter().zip(actions) {
            match actions {
                Ok(actions) => steps.extend(actions.into_iter().map(|(name, action)| {
                    let id = self.automation.cluster.derive_id(&codec::encode(&(
                        "reaction",
                        reaction.event,
                        &reaction.file,
                        name,
                    )));
                    let lineage = Lineage {
                        depth: reaction.depth + 1,
                        ..Lineage::default()
                    };
                    let mut step = self.automation.step(id, &starter, action, lineage, true);
                    step.metadata.get_or_insert_with(
                        || json!({"reactor": reaction.file, "tag": reaction.variables["tag"]}),
                    );
                    (reaction, step)
                })),
                Err(cause) => self.report(reaction, &cause).await?,
            }
        }
        self.begin(steps).await
    }

    /// Why an event starts nothing, if it does not.
    async fn hindrance(
        &mut self,
        depth: u8,
        stored_at: Timestamp,
    ) -> anyhow::Result<Option<String>> {
        Ok(if depth >= MAX_DEPTH {
            Some(format!(
                "{MAX_DEPTH} reactions in a row have led to this event, which looks like a loop"
            ))
        } else if depth > 0 && self.chains.take((), Instant::now()).is_err() {
            Some(
                "reactions cause too many events that start reactions, which looks like a loop"
                    .into(),
            )
        } else if stored_at < self.since && self.automation.jobs.may_be_forgotten(stored_at).await?
        {
            Some("an earlier leader may have reacted to this event, and the job history no longer tells".into())
        } else {
            None
        })
    }

    async fn render(
        &mut self,
        reactions: Vec<Reaction>,
    ) -> anyhow::Result<Vec<(Reaction, Actions)>> {
        if reactions.is_empty() {
            return Ok(Vec::new());
        }
        let layers = self.automation.cluster.read().revisions().layers();
        let templates = match self.templates.take().filter(|(known, _)| *known == layers) {
            Some((_, templates)) => templates,
            None => {
                let given = self
                    .automation
                    .templates_for(&from_config("reactor"), layers.clone())
                    .await?;
                Arc::new(spawn_blocking(|| templates::open(given)).await??)
            }
        };
        self.templates = Some((layers, templates.clone()));
        let work = spawn_blocking(move || {
            let files = Vec::from_iter(
                reactions
                    .iter()
                    .map(|one| (one.file.as_str(), &*one.variables)),
            );
            let read = |data| match Action::all_of(data)? {
                actions if actions.len() > MAX_ACTIONS => {
                    Err(format!("a file starts at most {MAX_ACTIONS} actions"))
                }
                actions => Ok(actions),
            };
            let actions = Vec::from_iter(
                templates
                    .render_each(&files)
                    .into_iter()
                    .map(|one| one.and_then(read)),
            );
            reactions.into_iter().zip(actions).collect()
        });
        Ok(work.await?)
    }

    /// The events behind these wait in the history meanwhile.
    async fn begin(&self, mut steps: Vec<(&Reaction, Step)>) -> anyhow::Result<()> {
        let (automation, give_up) = (&self.automation, Instant::now() + ROOM_LIMIT);
        while !steps.is_empty() {
            let all = steps.iter().map(|(_, step)| step.clone()).collect();
            let begun = automation.jobs.begin(all, Timestamp::now()).await?;
            let mut backlog = None;
            for ((reaction, step), outcome) in std::mem::take(&mut steps).into_iter().zip(begun) {
                match outcome {
                    Ok(_) => {}
                    Err(failure @ JobError::Feeds(_)) => return Err(failure.into()),
                    Err(cause)
                        if cause.kind() == FailureKind::Limit && Instant::now() < give_up =>
                    {
                        backlog = Some(format!("its reactor is held back: {cause}"));
                        steps.push((reaction, step));
                    }
                    Err(cause) => {
                        self.report(reaction, &format!("{}: {cause}", step.call.function))
                            .await?
                    }
                }
            }
            *automation.backlog.lock() = backlog;
            if !steps.is_empty() {
                sleep(RETRY_PAUSE).await;
            }
        }
        Ok(())
    }

    async fn report(&self, reaction: &Reaction, cause: &str) -> Result<(), JobError> {
        let cause = String::from_iter(cause.chars().take(MAX_CAUSE_CHARS));
        let data =
            json!({"event": reaction.variables["tag"], "file": reaction.file, "cause": cause});
        let names = (reaction.event, &reaction.file, &cause);
        self.automation
            .report("brine/reactor/error", names, reaction.depth + 1, data)
            .await
    }
}
