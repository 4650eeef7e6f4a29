//! The functions on the work that the cluster holds, on events, and on what the masters remember of minions.

use brine_protocol::work::WorkRequest;
use brine_protocol::{Call, FleetPath, Map, Value};
use serde_json::json;

use super::Runner;
use super::jobs::read_jid;
use crate::arguments::{bind, flag, text};
use crate::job::OutcomeStream;
use crate::target::read_target;
use crate::{Error, work};

/// Each is rendered anew, one after the other.
const MAX_PILLARS: usize = 1000;

/// Its tag and its data.
pub fn read_event(call: &Call) -> Result<(String, Value), Error> {
    match bind(call, ["tag", "data"])? {
        [Some(tag), data] => Ok((text(tag), data.cloned().unwrap_or_else(|| json!({})))),
        _ => Err(Error::Invalid(format!("{} needs a tag", call.function))),
    }
}

/// `None` if there is no such function.
pub(super) async fn run(runner: &Runner<'_>) -> Result<Option<Value>, Error> {
    let Runner { master, call, .. } = runner;

    Ok(Some(match call.function.as_str() {
        "state.orchestrate" | "state.orch" | "state.sls" => {
            let jid = work::start_orchestration(master, call, None).await?;
            let advice = format!("The orchestration goes on as job {jid}.");
            let ended = async {
                let (_, heading, stream) = OutcomeStream::attach(master, jid).await?;
                stream.gather(heading).await?.pop().ok_or(Error::Unexpected)
            };
            ended
                .await
                .map_err(|error| error.with_unknown_outcome(&advice))?
                .value
        }
        "jobs.attach" => {
            let (_, heading, stream) =
                OutcomeStream::attach(master, read_jid(call, bind(call, ["jid"])?[0])?).await?;
            stream
                .gather(heading)
                .await?
                .into_iter()
                .map(|result| (result.label, result.value))
                .collect()
        }
        name @ ("jobs.pause" | "jobs.resume") => {
            let jid = read_jid(call, bind(call, ["jid"])?[0])?;
            work::control(
                master,
                jid,
                WorkRequest::Pause {
                    jid,
                    is_paused: name == "jobs.pause",
                },
            )
            .await?;
            true.into()
        }
        "jobs.cancel" => {
            let [jid, kill] = bind(call, ["jid", "kill"])?;
            json!(
                work::cancel(
                    master,
                    read_jid(call, jid)?,
                    flag("kill", kill).map_err(Error::Invalid)?
                )
                .await?
            )
        }
        "event.send" => {
            let (tag, data) = read_event(call)?;
            master
                .ask_one(&brine_protocol::operator::Request::Work(
                    WorkRequest::Fire { tag, data },
                ))
                .await?;
            true.into()
        }
        "reactor.test" => {
            let (tag, data) = read_event(call)?;
            master
                .document(WorkRequest::TryReactors { tag, data })
                .await?
        }
        "reactor.list" => {
            master
                .document(bind(call, []).map(|[]| WorkRequest::Reactors)?)
                .await?
        }
        "schedule.list" => {
            master
                .document(bind(call, []).map(|[]| WorkRequest::Schedule)?)
                .await?
        }
        name @ ("cache.grains" | "cache.pillar") => {
            let [tgt, kind] = bind(call, ["tgt", "tgt_type"])?;
            let target = read_target(
                &kind.map_or("glob".into(), text),
                tgt.unwrap_or(&"*".into()),
            )
            .map_err(Error::Invalid)?;
            let mut by_path = master.document(WorkRequest::Grains(target)).await?;
            if name == "cache.pillar"
                && let Value::Object(all) = &mut by_path
            {
                if all.len() > MAX_PILLARS {
                    return Err(Error::Invalid(format!(
                        "cache.pillar is for at most {MAX_PILLARS} minions, and {} match",
                        all.len()
                    )));
                }
                for (path, value) in all {
                    let call = &Call::from_list("pillar.show_pillar", &[format!("/{path}").into()]);
                    *value = super::revisions::run(&Runner { call, ..*runner })
                        .await?
                        .unwrap_or_default();
                }
            }
            by_label(by_path).into()
        }
        name @ ("manage.alived" | "manage.present" | "manage.not_alived" | "manage.not_present"
        | "manage.last_seen") => {
            let mut all = by_label(
                master
                    .document(bind(call, []).map(|[]| WorkRequest::Presence)?)
                    .await?,
            );
            all.retain(|_, row| match name {
                "manage.last_seen" => row["connected"] != true,
                // A minion behind a link that is down is in neither list.
                _ => row["connected"] == !name.contains("not_"),
            });
            match name {
                "manage.last_seen" => all
                    .into_iter()
                    .map(|(label, row)| (label, last_seen(&row)))
                    .collect(),
                _ => all.keys().cloned().collect(),
            }
        }
        _ => return Ok(None),
    }))
}

fn last_seen(row: &Value) -> Value {
    match (&row["connected"], &row["last_seen"]) {
        (Value::Null, _) => "unknown".into(),
        (_, Value::Null) => "never".into(),
        (_, time) => time.clone(),
    }
}

/// A minion goes by its id, or by its path if several have that id.
fn by_label(by_path: Value) -> Map<String, Value> {
    let Value::Object(by_path) = by_path else {
        return Map::new();
    };
    let id = |path: &str| {
        path.parse::<FleetPath>()
            .map_or_else(|_| path.to_owned(), |path| path.name().to_owned())
    };
    let mut counts = std::collections::HashMap::<_, usize>::new();
    by_path
        .keys()
        .for_each(|path| *counts.entry(id(path)).or_default() += 1);
    let label = |path: String| Some(id(&path)).filter(|id| counts[id] == 1).unwrap_or(path);
    let mut all = Map::from_iter(
        by_path
            .into_iter()
            .map(|(path, value)| (label(path), value)),
    );
    all.sort_keys();
    all
}
