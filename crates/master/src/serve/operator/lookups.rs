//! Questions that change nothing, for this cluster or for a branch.

use anyhow::{Context, anyhow, bail};
use brine_jobflow::feeds::Scope;
use brine_jobflow::jobs::Publisher;
use brine_jobflow::links::{AskError, name_for_branches};
use brine_jobs::{Glob, Matcher};
use brine_protocol::branch::Question;
use brine_protocol::operator::{Request, Response};
use brine_protocol::roster::Listing;
use brine_protocol::work::WorkRequest;
use brine_protocol::{FailureKind, FleetPath, Map, Target, Value};
use futures_util::future::join_all;
use serde_json::json;
use tokio::task::block_in_place;

use super::{Operator, jobs};
use crate::cluster::ClusterView;
use crate::serve::Master;

pub(crate) async fn answer(
    master: &Master,
    operator: &Operator,
    request: Request,
) -> anyhow::Result<()> {
    let document = match request {
        Request::LookupJob { jid, allow_stale } => {
            return jobs::look_up(master, operator, jid, allow_stale, false).await;
        }
        Request::ListJobs { allow_stale } => {
            return jobs::list(master, operator, allow_stale).await;
        }
        Request::ActiveJobs { allow_stale } => {
            return jobs::active(master, operator, allow_stale).await;
        }
        Request::InBranch { branch, request } => {
            for response in ask_branch(master, operator, &branch, request).await? {
                operator.tell(response).await?;
            }
            return Ok(());
        }
        Request::View(request) => return super::views::answer(master, operator, request).await,
        Request::Audit(request) => return super::audit::answer(master, operator, request).await,
        Request::Work(WorkRequest::Outcomes(jids)) => jobs::outcomes(master, jids).await?,
        Request::Work(WorkRequest::JobsOf(globs)) => jobs_of(master, &globs).await?,
        Request::Work(WorkRequest::Presence) => presence(master, operator).await?,
        Request::Work(WorkRequest::Grains(target)) => grains(master, &target).await?,
        Request::Work(WorkRequest::Reactors) => master.automation.list_reactors(),
        Request::Work(WorkRequest::Schedule) => master.automation.list_schedule().await?,
        _ => bail!("this request is no lookup"),
    };
    operator.tell(Response::Document(document)).await
}

pub(super) async fn ask_branch(
    master: &Master,
    operator: &Operator,
    path: &FleetPath,
    request: Box<Request>,
) -> anyhow::Result<Vec<Response>> {
    let first = path.first_branch().filter(|first| {
        master
            .cluster
            .read()
            .accepted_since(first.as_str())
            .is_some()
    });
    let first = first
        .with_context(|| format!("there is no branch {path}; `brine-cluster tree` shows them"))?;
    let request = match path.within(&first) {
        Some(branch) => Box::new(Request::InBranch { branch, request }),
        None => request,
    };
    let (who, name) = (
        name_for_branches(&*master.cluster, &operator.principal.name()),
        first.name(),
    );
    master
        .branches
        .ask(&first, &Question::Lookup { who, request })
        .await?
        .map_err(|error| match error {
            AskError::Error(failure) => failure
                .kind
                .because(format!("in the branch {name}: {failure}"))
                .into(),
            AskError::Failed(cause) => anyhow!("in the branch {name}: {cause}"),
            AskError::Lost | AskError::NoLink => FailureKind::NoQuorum
                .because(format!("the branch {name} is unreachable"))
                .into(),
        })
}

async fn jobs_of(master: &Master, globs: &[String]) -> anyhow::Result<Value> {
    let globs = globs
        .iter()
        .map(|glob| Glob::new(glob))
        .collect::<Result<Vec<_>, _>>()?;
    let found = master.feeds.with_history(move |history| {
        let is_meant = |path: &FleetPath| {
            globs
                .iter()
                .any(|glob| glob.matches(path.name()) || glob.matches(path.as_str()))
        };
        let mut jids = Vec::new();
        for id in history.all_jobs()? {
            let job = history.job(id)?.filter(|(job, _)| {
                job.matched
                    .targets
                    .iter()
                    .any(|target| is_meant(&target.path))
            });
            jids.extend(job.map(|(job, _)| job.jid.to_string()));
        }
        Ok(jids)
    });
    Ok(found.await?.into())
}

/// By path. Of a branch that does not answer, `connected` is unknown.
async fn presence(master: &Master, operator: &Operator) -> anyhow::Result<Value> {
    master.cluster.require_current(false).await?;
    brine_protocol::Failure::unless_cluster_has(
        brine_protocol::Level::TWO,
        master.cluster.level(),
    )?;
    let mut all = master.automation.presence().await?;
    let roster = master.feeds.whole_roster().listings;
    let branches = Vec::from_iter(
        roster
            .iter()
            .map(|(path, _)| path)
            .filter(|path| path.is_branch() && path.is_local()),
    );
    let ask = |branch: &&FleetPath| {
        let branch = (*branch).clone();
        async move {
            ask_branch(
                master,
                operator,
                &branch,
                Request::Work(WorkRequest::Presence).into(),
            )
            .await
        }
    };
    for (branch, answer) in branches
        .iter()
        .zip(join_all(branches.iter().map(ask)).await)
    {
        let mut below = Map::new();
        for response in answer.unwrap_or_else(|cause| {
            vec![Response::Notice(format!(
                "It is unknown who is connected: {cause}."
            ))]
        }) {
            match response {
                Response::Document(Value::Object(rows)) => below = rows,
                notice @ Response::Notice(_) => operator.tell(notice).await?,
                _ => {}
            }
        }
        for (path, within) in roster.iter().filter_map(|(path, _)| {
            Some((path, path.within(branch).filter(|path| !path.is_branch())?))
        }) {
            let row = below.get(within.as_str()).unwrap_or(&Value::Null);
            all.insert(path.to_string(), json!({"connected": row["connected"].as_bool(), "last_seen": row["last_seen"].as_str()}));
        }
    }
    Ok(all.into_iter().collect())
}

/// As the masters last had them, by path.
async fn grains(master: &Master, target: &Target) -> anyhow::Result<Value> {
    master.cluster.require_current(false).await?;
    master.jobs.catch_up(Scope::Roster).await?;
    block_in_place(|| {
        let matcher = Matcher::new(target, &master.jobs.nodegroups())?;
        let rows =
            master
                .feeds
                .whole_roster()
                .listings
                .into_iter()
                .filter_map(|(path, listing)| match listing {
                    Listing::Minion {
                        grains: Some(grains),
                        ..
                    } if matcher.matches(&path, Some(&grains)) => {
                        Some((path.to_string(), grains.decode()))
                    }
                    _ => None,
                });
        Ok(rows.collect())
    })
}
