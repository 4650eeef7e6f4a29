//! `state.event`: prints the cluster's events as they happen.

use brine_protocol::Value;
use brine_protocol::operator::{Event, Request, Response};

use super::{Runner, bind, text};
use crate::console;
use crate::master::MasterError;
use crate::output::text::harmless;
use crate::program::UsageError;

pub(super) async fn follow(runner: &Runner) -> anyhow::Result<()> {
    let [tagmatch, count, quiet, pretty] =
        bind(&runner.call, ["tagmatch", "count", "quiet", "pretty"])?;
    let is_wanted = matcher(&tagmatch.map_or("*".into(), text))?;
    let count = count.map_or(Some(-1), Value::as_i64);
    let mut left =
        count.ok_or_else(|| UsageError("count is a whole number, or -1 for no end".into()))?;
    let (quiet, pretty) = (flag("quiet", quiet)?, flag("pretty", pretty)?);
    let style = runner.style.as_json(pretty);

    let mut responses = runner.master.ask(&Request::Events).await?;
    responses.next().await?;
    tracing::info!("listening for events");
    while left != 0 && !console::is_unread() {
        let Some(Response::Events(events)) = responses.next().await? else {
            return Err(MasterError::Unexpected.into());
        };
        let wanted = events.into_iter().filter(|event| is_wanted(&event.tag));
        for (tag, mut data) in wanted
            .take(left.try_into().unwrap_or(usize::MAX))
            .map(unpack)
        {
            if pretty {
                data.sort_all_objects();
            }
            if !quiet {
                console::print(&format!("{}\t{}", harmless(&tag), style.render(&data)))?;
            }
            left -= i64::from(left > 0);
        }
    }
    Ok(())
}

/// Its tag, and its data with the return in place.
pub(crate) fn unpack(
    Event {
        tag,
        mut data,
        returned,
    }: Event,
) -> (String, Value) {
    if let (Some(returned), Some(place)) = (returned, data.get_mut("return")) {
        *place = returned
            .value()
            .unwrap_or_else(|error| format!("ERROR: cannot read the return: {error}").into());
    }
    (tag, data)
}

fn flag(name: &str, value: Option<&Value>) -> Result<bool, UsageError> {
    value
        .map_or(Some(false), Value::as_bool)
        .ok_or_else(|| UsageError(format!("{name} is True or False")))
}

/// As in Salt, a tag may match as a glob or as a whole regular expression.
fn matcher(pattern: &str) -> Result<impl Fn(&str) -> bool + use<>, UsageError> {
    let (glob, regex) = (
        glob::Pattern::new(pattern).ok(),
        regex::Regex::new(&format!("^(?:{pattern})$")).ok(),
    );
    if glob.is_none() && regex.is_none() {
        return Err(UsageError(format!(
            "{pattern:?} is neither a glob nor a regular expression"
        )));
    }
    Ok(move |tag: &str| {
        glob.as_ref().is_some_and(|glob| glob.matches(tag))
            || regex.as_ref().is_some_and(|regex| regex.is_match(tag))
    })
}
