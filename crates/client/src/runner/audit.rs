//! The functions on the audit log.

use brine_protocol::audit::{AuditRequest, Place, Query};
use brine_protocol::operator::{Request, Response};
use brine_protocol::{Timestamp, Value};

use super::Runner;
use crate::arguments::{bind, text};
use crate::{Connection, Error};

const USUAL_LIMIT: usize = 100;

pub(super) async fn run(Runner { master, call, .. }: &Runner<'_>) -> Result<Value, Error> {
    match call.function.as_str() {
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
                .map(Value::from)
        }
        "audit.export" => entries(
            master,
            AuditRequest::Read {
                after: read_place(bind(call, ["after"])?[0])?,
                seals: true,
            },
        )
        .await
        .map(Value::from),
        "audit.verify" => match master
            .ask_one(&bind(call, []).map(|[]| Request::Audit(AuditRequest::Verify))?)
            .await?
        {
            Some(Response::Document(verdicts)) => Ok(verdicts),
            _ => Err(Error::Unexpected),
        },
        _ => Err(Error::not_available(call)),
    }
}

pub fn read_place(given: Option<&Value>) -> Result<Option<Place>, Error> {
    given
        .map(|given| text(given).parse())
        .transpose()
        .map_err(|cause| Error::Invalid(format!("after: {cause}")))
}

pub async fn entries(master: &Connection, request: AuditRequest) -> Result<Vec<Value>, Error> {
    let (mut responses, mut all) = (master.ask(&Request::Audit(request)).await?, Vec::new());
    while let Some(response) = responses.next().await? {
        let Response::Document(Value::Array(page)) = response else {
            return Err(Error::Unexpected);
        };
        all.extend(page);
    }
    Ok(all)
}
