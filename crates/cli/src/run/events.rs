//! `state.event`: prints the cluster's events as they happen.

use brine_client::arguments::{bind, text};
use brine_client::events::{Heard, Listener};
use brine_client::{Connection, Error};
use brine_protocol::{Call, Value};

use crate::console;
use crate::output::Style;
use crate::output::text::harmless;
use crate::program::UsageError;

pub(super) async fn follow(master: &Connection, call: &Call, style: Style) -> anyhow::Result<()> {
    let [tagmatch, count, quiet, pretty, cursor] =
        bind(call, ["tagmatch", "count", "quiet", "pretty", "cursor"]).map_err(Error::from)?;
    let is_wanted = matcher(&tagmatch.map_or("*".into(), text))?;
    let count = count.map_or(Some(-1), Value::as_i64);
    let mut left =
        count.ok_or_else(|| UsageError("count is a whole number, or -1 for no end".into()))?;
    let quiet = flag("quiet", quiet)?;
    let pretty = flag("pretty", pretty)?;
    let style = style.as_json(pretty);

    let mut listener = Listener::start(master, cursor.map(text).as_deref()).await?;
    tracing::info!("listening for events");
    while left != 0 && !console::is_unread() {
        let events = match listener.next().await? {
            Heard::Events(events) => events,
            Heard::Notice(sentence) => {
                console::note(&sentence);
                continue;
            }
        };
        let wanted = events.into_iter().filter(|event| is_wanted(event.tag()));
        for event in wanted.take(left.try_into().unwrap_or(usize::MAX)) {
            let (cursor, (tag, mut data)) = (event.cursor(), event.unpack());
            data.as_object_mut()
                .zip(cursor)
                .map(|(data, cursor)| data.insert("_cursor".into(), cursor.into()));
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

fn flag(name: &str, value: Option<&Value>) -> Result<bool, UsageError> {
    value
        .map_or(Some(false), Value::as_bool)
        .ok_or_else(|| UsageError(format!("{name} is True or False")))
}

/// As in Salt, a tag may match as a glob or as a whole regular expression.
fn matcher(pattern: &str) -> Result<impl Fn(&str) -> bool + use<>, UsageError> {
    let glob = glob::Pattern::new(pattern).ok();
    let regex = regex::Regex::new(&format!("^(?:{pattern})$")).ok();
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
