//! Carries out a plan, and writes its report.

use std::collections::HashMap;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Instant;

use brine_protocol::revision::Digest;
use brine_protocol::{Map, Value};
use brine_states::{Finished, Next, Outcome, Plan, Run, State};
use jiff::ZonedDateTime;

use super::turn;
use crate::reply::{Answer, Reply};
use crate::scope::Scoped;
use crate::states::{Memory, Step};
use crate::text;

/// When a state began, and how many milliseconds it took.
type Timing = (String, f64);

pub(super) fn run(job: &Scoped, plan: Plan, fails_hard: bool) -> Answer<Reply> {
    let memory = Arc::new(Memory::new(&plan));
    let mut run = Run::new(plan, job.scope.is_test, fails_hard);
    let mut timings = HashMap::new();
    let start = clock();
    let (finished, results) = mpsc::channel();
    thread::scope(|threads| -> Answer<()> {
        loop {
            job.check()?;
            let (number, outcome, timing) = match run.next() {
                Next::Done => return Ok(()),
                Next::Wait => results.recv()?,
                Next::Apply(task) => {
                    let step = Step::new(job, task, memory.clone());
                    if !step.task.is_parallel {
                        timed(&step)
                    } else {
                        let finished = finished.clone();
                        Scoped::spawn(threads, move || _ = finished.send(timed(&step)))?;
                        continue;
                    }
                }
            };
            timings.insert(number, timing);
            run.finish(number, outcome);
        }
    })?;
    let revisions = job.tree()?.served().map(|served| served.revisions());
    let revision = revisions.map(|layers| Digest::joined(&layers));
    Ok(report(
        run.into_report(),
        timings,
        start,
        revision,
        job.room,
    ))
}

fn clock() -> String {
    ZonedDateTime::now().strftime("%H:%M:%S.%6f").to_string()
}

fn timed(step: &Step) -> (usize, Outcome, Timing) {
    let (start, began) = (clock(), Instant::now());
    // Others may wait for this state, so even a fault of Brine's must end in an outcome.
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| turn::take(step)));
    let outcome =
        outcome.unwrap_or_else(|_| Outcome::failed("Brine failed inside; its log says where"));
    if outcome.has_changes() && !step.task.is_test {
        let State {
            id,
            module,
            function,
            ..
        } = &*step.task.state;
        step.note_progress(&format!("Changed until then: {id} ({module}.{function})"));
    }
    (
        step.task.number,
        outcome,
        (start, began.elapsed().as_micros() as f64 / 1000.0),
    )
}

/// Each state has an equal share of the return's room, once the whole is too large for it.
fn report(
    all: Vec<Finished>,
    mut timings: HashMap<usize, Timing>,
    mut last_start: String,
    revision: Option<String>,
    room: usize,
) -> Reply {
    let has_failed = all.iter().any(|finished| finished.outcome.has_failed());
    let mut states = Map::new();
    for (
        place,
        Finished {
            number,
            tag,
            state,
            outcome,
        },
    ) in all.into_iter().enumerate()
    {
        let (start, duration) = timings.remove(&number).unwrap_or((last_start, 0.0));
        last_start = start.clone();
        let mut entry = Value::from(outcome);
        entry["name"] = state.name.as_str().into();
        entry["__sls__"] = (!state.sls.is_empty()).then_some(&*state.sls).into();
        entry["__run_num__"] = place.into();
        entry["start_time"] = start.into();
        entry["duration"] = duration.into();
        entry["__id__"] = state.id.as_str().into();
        if let Some(revision) = &revision {
            entry["__revision__"] = revision.as_str().into();
        }
        states.insert(tag, entry);
    }
    let share = room / states.len().max(1);
    let mut states = Value::from(states);
    if text::size(&states) > room {
        let entries = states.as_object_mut().into_iter().flat_map(Map::values_mut);
        for changes in entries
            .map(|entry| &mut entry["changes"])
            .filter(|changes| text::size(changes) > share / 2)
        {
            *changes = serde_json::json!({"cut": "the changes do not fit in the return"});
        }
    }
    Reply::new(states, if has_failed { 2 } else { 0 })
}
