//! Answers the lookups that give a page.

mod jobs;
mod minions;

use brine_access::Power;
use brine_protocol::Value;
use brine_protocol::operator::Response;
use brine_protocol::view::ViewRequest;
use serde_json::json;

use super::{Operator, status};
use crate::serve::Master;

pub(super) async fn answer(
    master: &Master,
    operator: &Operator,
    request: ViewRequest,
) -> anyhow::Result<()> {
    let response = match request {
        ViewRequest::Rights => {
            let rights = &operator.principal.rights;
            let held = Power::all().filter(|(power, _)| rights.has(*power));
            Response::Document(
                json!({"grants": Value::from_iter(held.map(|(_, name)| name)), "runs_jobs": rights.may_publish()}),
            )
        }
        ViewRequest::Options => {
            Response::Document(master.cluster.config.api.shown_options.clone().into())
        }
        ViewRequest::Cluster => Response::Status(status::gather(master).await),
        ViewRequest::Minions(query) => minions::page(master, operator, *query).await?,
        ViewRequest::Absent => Response::Document(json!(minions::absent(master, operator).await?)),
        ViewRequest::Jobs(query) => Response::Document(jobs::page(master, operator, *query).await?),
    };
    operator.tell(response).await
}
