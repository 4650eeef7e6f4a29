//! Every cluster of the hierarchy, as it is now.

mod attention;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use brine_client::{Connection, Error, ErrorKind};
use brine_protocol::operator::{
    BranchState, ClusterStatus, Headcount, LinkState, Request, Response, Role, SyndicState,
};
use brine_protocol::revision::Digest;
use brine_protocol::view::ViewRequest;
use brine_protocol::{FleetPath, Value};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::timeout;

use super::{Answer, User};

const BRANCHES_AT_ONCE: usize = 16;
const BRANCH_LIMIT: Duration = Duration::from_secs(4);

/// A branch logs each refusal, so one that has refused a user is not asked for them again so soon.
const REFUSAL_PAUSE: Duration = Duration::from_mins(10);

#[derive(Default)]
pub(super) struct Refusals(Mutex<HashMap<(String, FleetPath), (Instant, String)>>);

struct Cluster {
    /// Empty for the top, and otherwise with a slash at its end.
    path: String,
    name: String,
    link: LinkState,
    syndics: Vec<SyndicState>,
    minions: Headcount,
    /// `None` behind a link that is not up. The error is a whole sentence.
    status: Option<Result<ClusterStatus, String>>,
}

pub(super) async fn show(user: User) -> Answer {
    let (master, request) = (user.master("runner")?, Request::Tree { allow_stale: true });
    let (status, tree) = tokio::join!(master.status(), master.ask_one(&request));
    let (status, Some(Response::Tree(tree))) = (status?, tree?) else {
        return Err(Error::Unexpected.into());
    };
    let mut clusters = vec![Cluster {
        path: String::new(),
        name: tree.name,
        link: LinkState::Up,
        syndics: Vec::new(),
        minions: tree.minions,
        status: Some(Ok(status)),
    }];
    let asked = Vec::from_iter(
        tree.branches
            .into_iter()
            .map(|branch| look_at(&user, master, branch)),
    );
    clusters.extend(
        stream::iter(asked)
            .buffered(BRANCHES_AT_ONCE)
            .collect::<Vec<_>>()
            .await,
    );
    Ok(json!({"attention": attention::of(&clusters), "clusters": Value::from_iter(clusters.iter().map(describe))}).into())
}

async fn look_at(
    user: &User,
    master: &Connection,
    BranchState {
        path,
        link,
        syndics,
        minions,
    }: BranchState,
) -> Cluster {
    let status = match link {
        LinkState::Up => Some(ask(user, master, &path).await),
        _ => None,
    };
    Cluster {
        name: path.name().into(),
        path: path.to_string(),
        link,
        syndics,
        minions,
        status,
    }
}

async fn ask(
    user: &User,
    master: &Connection,
    branch: &FleetPath,
) -> Result<ClusterStatus, String> {
    let (Refusals(refusals), key) = (
        &user.api().console.refusals,
        (user.0.user.clone(), branch.clone()),
    );
    if let Some((_, cause)) = refusals
        .lock()
        .get(&key)
        .filter(|(then, _)| then.elapsed() < REFUSAL_PAUSE)
    {
        return Err(cause.clone());
    }
    let (master, request) = (
        master.in_branch(branch.clone()),
        Request::View(ViewRequest::Cluster),
    );
    match timeout(BRANCH_LIMIT, master.ask_one(&request)).await {
        Ok(Ok(Some(Response::Status(status)))) => Ok(status),
        Ok(Err(error)) => {
            let cause = error.full_message();
            if error.kind() == ErrorKind::Denied {
                let mut refusals = refusals.lock();
                refusals.retain(|_, (then, _)| then.elapsed() < REFUSAL_PAUSE);
                refusals.insert(key, (Instant::now(), cause.clone()));
            }
            Err(cause)
        }
        Ok(Ok(_)) | Err(_) => Err("it does not answer".into()),
    }
}

fn describe(cluster: &Cluster) -> Value {
    let status = |status: &ClusterStatus| {
        let masters = status.masters.iter().map(|master| {
            json!({
                "address": master.address,
                "role": match master.role { Role::Leader => "leader", Role::Follower => "follower", Role::Learner => "learner" },
                "drained": master.is_drained,
                "asked": master.asked,
                "minions": master.report.as_ref().map(|report| report.minions_connected),
                "version": master.report.as_ref().map(|report| &report.version),
            })
        });
        json!({
            "leader": status.leader,
            "term": status.term,
            "epoch": status.aes_epoch.0,
            "level": status.level,
            "revision": Digest::joined(&status.revisions),
            "pending_keys": status.pending_keys.unwrap_or(0),
            "masters": Value::from_iter(masters),
        })
    };
    json!({
        "path": cluster.path,
        "name": cluster.name,
        "link": match cluster.link { LinkState::Up => "up", LinkState::Down => "down", LinkState::Unknown => "unknown", LinkState::Refused(_) => "refused" },
        "links": Value::from_iter(cluster.syndics.iter().map(|syndic| json!({"from": syndic.address, "to": syndic.upper_master}))),
        "up": cluster.minions.up,
        "total": cluster.minions.total,
        "status": cluster.status.as_ref().and_then(|asked| asked.as_ref().ok()).map(status),
        "silence": cluster.status.as_ref().and_then(|asked| asked.as_ref().err()),
    })
}
