//! The functions on the audit log.

use brine_protocol::audit::{AuditRequest, Place, Query};
use brine_protocol::operator::{Request, Response};
use brine_protocol::{Timestamp, Value};

use super::{Runner, RunnerOutput};
use crate::arguments::{bind, text};
use crate::{Connection, Error, Notice};

const USUAL_LIMIT: usize = 100;

pub(super) async fn run(Runner { master, call, .. }: &Runner<'_>) -> Result<RunnerOutput, Error> {
    let of_entries = |(entries, is_whole): (Vec<_>, _)| (entries.into(), is_whole);
    let (value, is_whole) = match call.function.as_str() {
        "audit.search" => {
            let [minion, user, action, kind, jid, since, until, limit] = bind(
                call,
                [
                    "minion", "user", "action", "kind", "jid", "since", "until", "limit",
                ],
            )?;
            let [minions, users, actions, kinds, jids] =
                [minion, user, action, kind, jid].map(|given| {
                    given
                        .map(|_| super::search::globs(given))
                        .unwrap_or_default()
                });
            [&minions, &users, &actions, &kinds, &jids]
                .into_iter()
                .try_for_each(|globs| crate::wheel::check_globs(globs))?;
            let [since, until] = [since, until].map(|given| {
                given
                    .map(super::search::moment)
                    .transpose()
                    .map(|time| time.map(|time| Timestamp::from_micros(time.as_microsecond())))
            });
            let limit = limit
                .map_or(Ok(USUAL_LIMIT), |limit| text(limit).parse())
                .map_err(|_| Error::Invalid("limit is a number of entries".into()))?;
            let query = Query {
                minions,
                users,
                actions,
                kinds,
                jids,
                since: since?,
                until: until?,
                limit,
                within: String::new(),
            };
            entries(master, AuditRequest::Search(query.into()))
                .await
                .map(of_entries)
        }
        "audit.export" => entries(
            master,
            AuditRequest::Read {
                after: read_place(bind(call, ["after"])?[0])?,
                seals: true,
            },
        )
        .await
        .map(of_entries),
        "audit.verify" => match master
            .ask_one(&bind(call, []).map(|[]| Request::Audit(AuditRequest::Verify))?)
            .await?
        {
            Some(Response::Document(Value::Object(verdicts))) => {
                let is_whole = verdicts
                    .values()
                    .all(|verdict| verdict["faults"].as_array().is_some_and(Vec::is_empty));
                Ok((verdicts.into(), is_whole))
            }
            _ => Err(Error::Unexpected),
        },
        _ => Err(Error::not_available(call)),
    }?;
    Ok(RunnerOutput {
        value,
        job_function: None,
        has_failed: !is_whole,
    })
}

pub fn read_place(given: Option<&Value>) -> Result<Option<Place>, Error> {
    given
        .map(|given| text(given).parse())
        .transpose()
        .map_err(|cause| Error::Invalid(format!("after: {cause}")))
}

/// With whether nothing is left out. A notice says what is.
pub async fn entries(
    master: &Connection,
    request: AuditRequest,
) -> Result<(Vec<Value>, bool), Error> {
    let (mut responses, mut all, mut is_whole) = (
        master.ask(&Request::Audit(request)).await?,
        Vec::new(),
        true,
    );
    while let Some(response) = responses.next().await? {
        match response {
            Response::Document(Value::Array(page)) => all.extend(page),
            Response::Document(Value::String(gap)) => {
                master.notify(Notice::FromMaster(gap));
                is_whole = false;
            }
            _ => return Err(Error::Unexpected),
        }
    }
    Ok((all, is_whole))
}
