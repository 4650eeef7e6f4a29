//! Tells the masters how a state run went, for `state.drift`.

use brine_os::log::Chain;
use brine_protocol::files::Ask;
use brine_protocol::notes::{Counts, LastRun, Post};
use brine_protocol::{Timestamp, Value};

use crate::reply::Reply;
use crate::scope::Scoped;

/// The run stands whether or not a master hears of it.
pub(super) fn post(job: &Scoped, reply: &Reply, is_highstate: bool) {
    let (Ok(tree), Ok(Some(line))) = (job.tree(), job.line()) else {
        return;
    };
    let Some(served) = tree.served() else {
        return;
    };
    let counts = reply.value.as_object().map(|states| {
        let count =
            |holds: fn(&Value) -> bool| states.values().filter(|state| holds(state)).count() as u32;
        Counts {
            states: count(|_| true),
            failed: count(|state| state["result"] == false),
            changed: count(|state| {
                state["changes"]
                    .as_object()
                    .is_some_and(|changes| !changes.is_empty())
            }),
        }
    });
    let run = LastRun {
        revisions: served.revisions(),
        at: Timestamp::now(),
        is_highstate,
        counts,
    };
    if let Err(failure) = line.ask_briefly(&Ask::Post(Post::Run(run))) {
        tracing::warn!("`state.drift` will not show this run: {}", Chain(&*failure));
    }
}
