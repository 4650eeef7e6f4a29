//! Compares what the masters' replays gave.

use std::process::ExitCode;

use brine_client::{Connection, Error};
use brine_protocol::Value;
use brine_protocol::operator::{Replay, Request, Response};
use serde_json::json;

use crate::output::Style;
use crate::output::table::{self, optional};

type Replays = [(String, Result<Replay, String>)];

/// What is wrong with one master's replay, if anything.
fn fault(replay: &Result<Replay, String>, all: &Replays) -> Option<String> {
    let replays = || all.iter().filter_map(|(_, replay)| replay.as_ref().ok());
    match replay {
        Err(cause) => Some(format!("not verified: {cause}")),
        Ok(replay) if !replay.matches_memory => {
            Some("it serves from a state that its events do not give".into())
        }
        Ok(replay)
            if 2 * replays().filter(|other| other.hash == replay.hash).count()
                <= replays().count() =>
        {
            Some("its events differ from the others'".into())
        }
        Ok(_) => None,
    }
}

pub(super) async fn run(master: &Connection, style: Style) -> anyhow::Result<ExitCode> {
    let Some(Response::Verified(all)) = master.ask_one(&Request::Verify).await? else {
        return Err(Error::Unexpected.into());
    };
    let judged: Vec<_> = all
        .iter()
        .map(|(name, replay)| (name, replay.as_ref().ok(), fault(replay, &all)))
        .collect();
    let is_sound = judged.iter().all(|(.., fault)| fault.is_none());

    let masters = judged.iter().map(|(name, replay, fault)| {
        json!({ "address": name, "index": replay.map(|replay| replay.index), "events": replay.map(|replay| replay.events), "hash": replay.map(|replay| &replay.hash), "fault": fault })
    });
    let rows = judged.iter().map(|(name, replay, fault)| {
        let hash = replay.map(|replay| replay.hash.chars().take(16).collect::<String>());
        [
            name.to_string(),
            optional(replay.map(|replay| replay.index)),
            optional(replay.map(|replay| replay.events)),
            optional(hash),
            fault.clone().unwrap_or("ok".into()),
        ]
    });
    let verdict = if is_sound {
        "All masters agree."
    } else {
        "The cluster is NOT verified."
    };
    let layout = format!(
        "{}\n{verdict}\n",
        table::render(["MASTER", "INDEX", "EVENTS", "HASH", "RESULT"], rows)
    );
    super::show(
        style,
        &json!({ "verified": is_sound, "masters": masters.collect::<Value>() }),
        &layout,
    )?;
    Ok(if is_sound {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_odd_one_out_is_named_and_so_are_both_of_two() {
        let faults = |replays: &[(&str, bool)]| {
            let replay = |&(hash, matches_memory): &(&str, bool)| {
                (
                    String::new(),
                    Ok(Replay {
                        index: 1,
                        events: 1,
                        hash: hash.into(),
                        matches_memory,
                    }),
                )
            };
            let all: Vec<_> = replays.iter().map(replay).collect();
            all.iter()
                .map(|(_, replay)| fault(replay, &all).is_some())
                .collect::<Vec<_>>()
        };
        assert_eq!(
            faults(&[("a", true), ("b", true), ("a", true)]),
            [false, true, false]
        );
        assert_eq!(faults(&[("a", true), ("b", true)]), [true, true]);
        assert_eq!(faults(&[("a", true), ("a", false)]), [false, true]);
    }
}
