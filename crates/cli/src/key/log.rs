//! The ledger's events: what happened, when, by whom, on which master.

use brine_client::{Connection, keys};
use brine_protocol::Value;
use brine_protocol::operator::{KeyRequest, LogLine};
use serde_json::json;

use super::globs::Globs;
use super::options::Options;
use crate::console;
use crate::output::table::{self, optional};

pub(super) async fn show(
    master: &Connection,
    globs: Option<&Globs>,
    options: &Options,
) -> anyhow::Result<()> {
    let request = KeyRequest::Log {
        globs: globs.map(Globs::to_vec),
        allow_stale: options.allow_stale,
    };
    let lines = keys::log(master, &options.address(request)).await?;
    let style = options.shared.style;
    console::print(&if style.is_chosen() {
        style.render(&document(&lines))
    } else {
        layout(&lines)
    })
}

/// Scripts rely on this shape, so it is spelt out and does not follow the protocol's types.
fn document(lines: &[LogLine]) -> Value {
    let events = lines.iter().map(|line| {
        let mut event = json!({
            "index": line.index,
            "at": line.at.to_string(),
            "event": line.event,
            "minion": line.minion,
            "fingerprint": line.fingerprint.map(|fingerprint| fingerprint.to_string()),
            "epoch": line.epoch.map(|epoch| epoch.0),
            "who": line.who,
            "master": line.master,
        });
        if let Some(name) = &line.certname {
            event["certname"] = json!(name);
        }
        if let Some(level) = line.level {
            event["level"] = json!(level);
        }
        event
    });
    events.collect()
}

/// What an event is about, unless that is a master or the whole cluster.
fn subject(line: &LogLine) -> Option<String> {
    let minion = line.minion.as_ref().map(|id| id.as_str());
    let name = minion.or(line.certname.as_ref().map(|name| name.as_str()));
    let level = line.level.map(|level| format!("level={level}"));
    name.map(str::to_owned).or(level)
}

fn layout(lines: &[LogLine]) -> String {
    let rows = lines.iter().map(|line| {
        [
            line.at.to_string(),
            line.event.clone(),
            optional(subject(line)),
            optional(line.epoch),
            line.who.clone(),
            line.master.clone(),
            optional(line.fingerprint),
        ]
    });
    table::render(
        [
            "TIME",
            "EVENT",
            "MINION",
            "EPOCH",
            "WHO",
            "MASTER",
            "FINGERPRINT",
        ],
        rows,
    )
}

#[cfg(test)]
mod tests {
    use brine_protocol::{Epoch, Level, Timestamp};

    use super::*;

    #[test]
    fn an_event_says_what_when_who_and_where() {
        let lines = [LogLine {
            level: None,
            index: 7,
            at: Timestamp::from_micros(1_769_860_800_000_000),
            event: "AesRotated".into(),
            minion: None,
            certname: None,
            fingerprint: None,
            epoch: Some(Epoch(2)),
            who: "ann\x1b".into(),
            master: "10.0.0.1".into(),
        }];
        let expected = "\
TIME                  EVENT       MINION  EPOCH  WHO      MASTER    FINGERPRINT
2026-01-31T12:00:00Z  AesRotated  -       2      ann\\x1b  10.0.0.1  -
";
        assert_eq!(layout(&lines), expected);
        let expected = json!([{
            "index": 7, "at": "2026-01-31T12:00:00Z", "event": "AesRotated", "minion": null,
            "fingerprint": null, "epoch": 2, "who": "ann\x1b", "master": "10.0.0.1",
        }]);
        assert_eq!(document(&lines), expected);

        let raised = lines.map(|line| LogLine {
            event: "LevelRaised".into(),
            level: Some(Level::TWO),
            ..line
        });
        assert!(layout(&raised).contains("LevelRaised  level=2  "));
        assert_eq!(document(&raised)[0]["level"], 2);
    }
}
