//! Which tags a sender may use, and what the master adds to an event. No I/O.

use brine_protocol::event::{SentEvent, Source, StoredEvent, check};
use brine_protocol::{FleetPath, Map, Timestamp, Value};
use serde_json::json;

/// Only a master makes events whose tags start so.
const RESERVED: [&str; 15] = [
    "brine/",
    "salt/auth",
    "salt/beacon/",
    "salt/cloud/",
    "salt/engines/",
    "salt/job/",
    "salt/key",
    "salt/minion/",
    "salt/netapi/",
    "salt/presence/",
    "salt/run/",
    "salt/state_result/",
    "salt/syndic/",
    "salt/wheel/",
    "syndic/",
];

pub(crate) fn check_free(tag: &str) -> Result<(), String> {
    match RESERVED.iter().find(|start| tag.starts_with(**start)) {
        Some(start) => Err(format!(
            "only a master sends events whose tags start with {start}"
        )),
        None => Ok(()),
    }
}

/// The event to store for one that `sender` has sent. Whatever it says, `id` names the sender.
pub(crate) fn of_sent(
    sender: &FleetPath,
    sent: SentEvent,
    now: Timestamp,
    depth: u8,
) -> Result<StoredEvent, String> {
    let SentEvent {
        tag,
        mut data,
        source,
        ..
    } = sent;
    let (tag, data, at, depth) = match (source, sender.is_branch()) {
        (Source::Branch { at, depth }, true) => {
            let below = |data: &Map<String, Value>, name| {
                Some(format!("{sender}{}", data.get(name)?.as_str()?))
            };
            let branch = below(&data, "branch").unwrap_or_else(|| sender.name().to_owned());
            data.extend(below(&data, "id").map(|id| ("id".to_owned(), id.into())));
            data.retain(|name, value| name != "id" || value.is_string());
            data.insert("branch".into(), branch.into());
            (
                format!(
                    "syndic/{sender}{}",
                    tag.strip_prefix("syndic/").unwrap_or(&tag)
                ),
                data,
                at,
                depth,
            )
        }
        (Source::Beacon, false) => {
            data.insert("id".into(), sender.as_str().into());
            data.retain(|name, _| name != "branch" && name != "user");
            (format!("salt/beacon/{sender}/{tag}"), data, now, depth)
        }
        (Source::Function(_), false) => {
            if !is_own_state_result(&tag, sender) {
                check_free(&tag)?;
            }
            check(&tag, &data)?;
            let fields = [
                ("id", json!(sender)),
                ("tag", json!(tag)),
                ("data", data.into()),
                ("cmd", json!("_minion_event")),
            ];
            let data = fields
                .into_iter()
                .map(|(name, value)| (name.to_owned(), value))
                .collect();
            return Ok(StoredEvent {
                tag,
                data,
                at: now,
                depth,
            });
        }
        _ => return Err("only a branch passes events on, and it sends none of its own".into()),
    };
    check_stored(&tag, &data).map(|()| StoredEvent {
        tag,
        data,
        at,
        depth,
    })
}

/// What a master adds must not push an event that was taken over the limit in the tier above.
fn check_stored(tag: &str, data: &Map<String, Value>) -> Result<(), String> {
    let (mut rest, inner) = (data.clone(), data.get("data").and_then(Value::as_object));
    inner.map_or(Ok(()), |inner| {
        check(tag, inner).inspect(|()| drop(rest.shift_remove("data")))
    })?;
    check(tag, &rest)
}

fn is_own_state_result(tag: &str, sender: &FleetPath) -> bool {
    matches!(Vec::from_iter(tag.splitn(5, '/'))[..], ["salt", "state_result", _, id, _] if id == sender.as_str())
}

/// The tag that an event had in its own tier.
pub(crate) fn in_own_tier<'a>(tag: &'a str, data: &Value) -> &'a str {
    let below = || {
        tag.strip_prefix("syndic/")?
            .strip_prefix(data["branch"].as_str()?)?
            .strip_prefix('/')
    };
    below().unwrap_or(tag)
}

#[cfg(test)]
mod tests {
    use brine_protocol::JobId;

    use super::*;

    const NOW: Timestamp = Timestamp::from_micros(0);

    fn stored(
        sender: &str,
        source: Source,
        tag: &str,
        data: Value,
    ) -> Result<(String, Value), String> {
        let sent = SentEvent {
            id: JobId([0; 16]),
            tag: tag.into(),
            data: data.as_object().unwrap().clone(),
            source,
        };
        of_sent(&sender.parse().unwrap(), sent, NOW, 0).map(|event| (event.tag, event.data.into()))
    }

    #[test]
    fn a_minion_can_use_no_tag_of_a_master_or_of_another_minion() {
        let send = |tag| stored("web1", Source::Function(None), tag, json!({"id": "db1"}));
        for tag in [
            "salt/auth",
            "salt/minion/db1/start",
            "salt/beacon/db1/load/",
            "syndic/eu/x",
            "salt/state_result/1/db1/x",
            "a\nb",
            "",
        ] {
            assert!(send(tag).is_err(), "{tag}");
        }
        for tag in ["salt/custom/x", "salt/state_result/1/web1/x"] {
            assert_eq!(send(tag).unwrap().1["id"], "web1");
        }
        let beacon = stored(
            "web1",
            Source::Beacon,
            "load/",
            json!({"id": "db1", "branch": "eu"}),
        );
        assert_eq!(
            beacon.unwrap(),
            ("salt/beacon/web1/load/".into(), json!({"id": "web1"}))
        );
        assert!(
            stored(
                "web1",
                Source::Branch { at: NOW, depth: 0 },
                "salt/auth",
                json!({})
            )
            .is_err()
        );
    }

    #[test]
    fn the_events_of_a_branch_stand_under_its_path() {
        let source = Source::Branch { at: NOW, depth: 0 };
        let (tag, data) = stored(
            "rack7/",
            source,
            "salt/minion/web1/start",
            json!({"id": "web1"}),
        )
        .unwrap();
        let (tag, data) = stored("eu/", source, &tag, data).unwrap();
        assert_eq!(tag, "syndic/eu/rack7/salt/minion/web1/start");
        assert_eq!(data, json!({"id": "eu/rack7/web1", "branch": "eu/rack7"}));
        assert_eq!(in_own_tier(&tag, &data), "salt/minion/web1/start");
        assert_eq!(
            stored("eu/", source, "x", json!({"id": ["db1"]}))
                .unwrap()
                .1,
            json!({"branch": "eu"})
        );
    }
}
