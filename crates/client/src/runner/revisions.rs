//! The functions on revisions, pillar and the mine.

use brine_protocol::operator::{Request, Response, RevisionRequest};
use brine_protocol::{Call, Map, Value};

use super::Runner;
use crate::Error;
use crate::arguments::{bind, text};
use crate::target::read_target;

/// `None` if there is no such function.
pub(super) async fn run(runner: &Runner<'_>) -> Result<Option<Value>, Error> {
    let Some(request) = read(runner.call)? else {
        return Ok(None);
    };
    match runner.master.ask_one(&Request::Revisions(request)).await? {
        Some(Response::Document(value)) => Ok(Some(value)),
        _ => Err(Error::Unexpected),
    }
}

fn read(call: &Call) -> Result<Option<RevisionRequest>, Error> {
    let word = |value: Option<&Value>| value.map(text);
    let target = |tgt: Option<&Value>, kind| {
        read_target(
            &word(kind).unwrap_or("glob".into()),
            tgt.unwrap_or(&"*".into()),
        )
        .map_err(Error::Invalid)
    };
    Ok(Some(match call.function.as_str() {
        "fileserver.update" => {
            // A revision always holds every backend.
            let [_, activate] = bind(call, ["backend", "activate"])?;
            let activates = activate.map_or(Some(true), Value::as_bool);
            RevisionRequest::Update {
                activates: activates.ok_or(Error::Invalid("activate is True or False".into()))?,
            }
        }
        "fileserver.rollback" => RevisionRequest::Rollback {
            to: word(bind(call, ["revision"])?[0]),
        },
        "fileserver.drop_inherited" => bind(call, []).map(|[]| RevisionRequest::DropInherited)?,
        "fileserver.revisions" => bind(call, []).map(|[]| RevisionRequest::List)?,
        "fileserver.envs" => RevisionRequest::Environments {
            revision: word(bind(call, ["revision"])?[0]),
        },
        name @ ("fileserver.file_list" | "fileserver.dir_list") => {
            let [saltenv, revision] = bind(call, ["saltenv", "revision"])?.map(word);
            RevisionRequest::Paths {
                revision,
                environment: saltenv.unwrap_or("base".into()),
                wants_folders: name == "fileserver.dir_list",
            }
        }
        "fileserver.diff" => {
            let [from, to] = bind(call, ["from", "to"])?.map(word);
            RevisionRequest::Diff { from, to }
        }
        "state.drift" => {
            let [tgt, kind] = bind(call, ["tgt", "tgt_type"])?;
            RevisionRequest::Drift(target(tgt, kind)?)
        }
        "mine.get" => {
            let [tgt, function, kind] = bind(call, ["tgt", "fun", "tgt_type"])?;
            let function = word(function).ok_or(Error::Invalid(
                "mine.get takes a target and a function".into(),
            ))?;
            RevisionRequest::Mine {
                target: target(tgt, kind)?,
                function,
            }
        }
        "pillar.show_pillar" => {
            // Any other keyword is a grain, as in Salt.
            const NAMES: [&str; 4] = ["minion", "saltenv", "pillarenv", "revision"];
            let (kwargs, grains): (Map<_, _>, _) = call
                .kwargs
                .clone()
                .into_iter()
                .partition(|(name, _)| NAMES.contains(&name.as_str()));
            let call = Call {
                kwargs,
                ..call.clone()
            };
            let [minion, saltenv, pillarenv, revision] = bind(&call, NAMES)?.map(word);
            // Salt's `*` is an id that only a top file's `'*'` matches.
            let minion = minion.filter(|id| id != "*").unwrap_or("_".into());
            RevisionRequest::Pillar {
                revision,
                minion,
                saltenv,
                pillarenv,
                grains,
            }
        }
        _ => return Ok(None),
    }))
}
