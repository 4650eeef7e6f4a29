//! Sends events to the masters.

use brine_protocol::event::{SentEvent, Source, check};
use brine_protocol::files::Ask;
use brine_protocol::{JobId, Map, Value};
use brine_render::{Data, to_json};

use crate::function::{Module, functions};
use crate::job::Job;
use crate::reply::{Answer, invalid};

pub(crate) const MODULE: Module = Module {
    name: "event",
    doc: "Sends [events](events.md) to the masters. Each function returns `True` once a majority of them has stored\n\
          the event, and fails if none answers within 30 seconds.",
    functions: &[],
    added: &[FUNCTIONS],
};

functions!(
    /// Sends an event. Further arguments are added to its data. `with_grains`, `with_pillar` and `with_env` add all
    /// of those, or the ones that are listed. Whoever may watch events can read them.
    fn send(
        job: Job,
        tag: String,
        data: Option<Map<String, Value>>,
        #[keyword] with_env: Option<Value>,
        #[keyword] with_grains: Option<Value>,
        #[keyword] with_pillar: Option<Value>,
        #[keywords] more: Data,
    ) -> Answer<bool> {
        let mut all = Map::new();
        let wanted = |given: Option<Value>| given.filter(|given| *given != false);
        if let Some(names) = wanted(with_env) {
            let variables = std::env::vars_os()
                .map(|(name, value)| (name.display().to_string(), value.display().to_string()));
            all.insert("environ".into(), pick(variables.collect(), &names));
        }
        if let Some(names) = wanted(with_grains) {
            all.insert(
                "grains".into(),
                pick(Map::clone(&job.context.grains.current()).into(), &names),
            );
        }
        if let Some(names) = wanted(with_pillar) {
            all.insert(
                "pillar".into(),
                pick(to_json(&job.scoped()?.pillar()?), &names),
            );
        }
        if let Value::Object(more) = to_json(&more) {
            all.extend(more);
        }
        all.extend(data.unwrap_or_default());
        post(&job, tag, all).map(|()| true)
    }

    /// As `event.send`, with the data first.
    fn fire_master(job: Job, data: Map<String, Value>, tag: String) -> Answer<bool> {
        post(&job, tag, data).map(|()| true)
    }
);

fn pick(mut all: Value, names: &Value) -> Value {
    if let (Some(all), Some(names)) = (all.as_object_mut(), names.as_array()) {
        all.retain(|name, _| names.iter().any(|wanted| wanted == name));
    }
    all
}

/// For a thread that may block.
pub(crate) fn post(job: &Job, tag: String, data: Map<String, Value>) -> Answer<()> {
    check(&tag, &data).map_err(invalid)?;
    let line = job
        .line()?
        .ok_or("this call has no master to send an event to")?;
    let event = SentEvent {
        id: JobId::random(),
        tag,
        data,
        source: Source::Function(job.jid),
    };
    line.ask(&Ask::Events(vec![event])).map(drop)
}
