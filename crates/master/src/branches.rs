//! The tier below: the branches whose syndics have linked to this master.

mod offer;
mod session;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use brine_access::Shares;
use brine_jobflow::feeds::Scope;
use brine_jobflow::links::{AskError, Link};
use brine_jobflow::{FeedError, Feeds, Links};
use brine_protocol::branch::Question;
use brine_protocol::operator::Response;
use brine_protocol::roster::{BranchListing, Listing};
use brine_protocol::{FailureKind, FleetPath, codec};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::time::timeout;

pub(crate) use self::session::silence_limit;
use crate::cluster::peers::{self, Request};
use crate::cluster::{Cluster, ClusterView};

/// How long a branch has for a question that is no job.
const ANSWER_LIMIT: Duration = Duration::from_secs(30);

/// The most that such an answer may take.
const MAX_ANSWER_BYTES: usize = 100 << 20;

pub(crate) struct Branches {
    cluster: Arc<Cluster>,
    feeds: Arc<Feeds>,
    links: Arc<Links>,
    /// The memory that the links' rosters take.
    roster_bytes: Shares<FleetPath>,
    /// Why a branch was last refused here.
    refusals: Mutex<HashMap<FleetPath, String>>,
}

impl Branches {
    pub(crate) fn new(cluster: Arc<Cluster>, feeds: Arc<Feeds>, links: Arc<Links>) -> Self {
        Self {
            cluster,
            feeds,
            links,
            roster_bytes: Shares::new(offer::MAX_BYTES),
            refusals: Mutex::default(),
        }
    }

    /// Each live link's branch and lower master.
    pub(crate) fn live(&self) -> Vec<(FleetPath, String)> {
        self.links.ends(self.cluster.clock.now())
    }

    /// The branches that this master has refused and that still stand so, each with the reason.
    pub(crate) fn refusals(&self) -> Vec<(FleetPath, String)> {
        let mut refusals = self.refusals.lock();
        refusals.retain(|branch, _| {
            let since = self.cluster.read().accepted_since(branch.as_str());
            since.is_some_and(|since| {
                self.feeds.roster().read().get(branch.as_str(), since)
                    == Some(&Listing::Branch(BranchListing::Refused))
            })
        });
        refusals.clone().into_iter().collect()
    }

    /// Puts a question to a branch through any master. It may be put more than once.
    pub(crate) async fn ask(
        &self,
        branch: &FleetPath,
        question: &Question,
    ) -> Result<Result<Vec<Response>, AskError>, FeedError> {
        let mut error = match self.ask_own_links(branch, question).await {
            Err(error @ (AskError::NoLink | AskError::Lost)) => error,
            answer => return Ok(answer),
        };
        let others = self.cluster.others();
        let mut reports: FuturesUnordered<_> = others
            .iter()
            .map(async |member| (member, self.cluster.report_of(member).await))
            .collect();
        while let Some((member, report)) = reports.next().await {
            if !report.is_some_and(|report| report.links.iter().any(|(linked, _)| linked == branch))
            {
                continue;
            }
            let request = Request::Branch(branch.clone(), Box::new(question.clone()));
            match self.cluster.ask(member, request, ANSWER_LIMIT).await {
                Some(peers::Response::Branch(Err(AskError::NoLink))) => {}
                Some(peers::Response::Branch(answer)) if !matches!(answer, Err(AskError::Lost)) => {
                    // A key change reaches that master's roster before its answer does. The
                    // operator's next job must find it here too.
                    self.feeds
                        .pull_all_from(member, Scope::Roster, ANSWER_LIMIT)
                        .await?;
                    return Ok(answer);
                }
                _ => error = AskError::Lost,
            }
        }
        Ok(Err(error))
    }

    pub(crate) async fn ask_own_links(
        &self,
        branch: &FleetPath,
        question: &Question,
    ) -> Result<Vec<Response>, AskError> {
        let mut error = AskError::NoLink;
        let links = self.links.live(self.cluster.clock.now());
        for link in links.iter().filter(|link| link.branch == *branch) {
            match timeout(ANSWER_LIMIT, gather(link, question.clone())).await {
                Ok(Err(AskError::NoLink)) => {}
                Ok(Err(AskError::Lost)) | Err(_) => error = AskError::Lost,
                Ok(answer) => return answer,
            }
        }
        Err(error)
    }
}

async fn gather(link: &Link, question: Question) -> Result<Vec<Response>, AskError> {
    let mut answers = link.ask(question).await?;
    let mut responses = Vec::new();
    let mut bytes = 0;
    while let Some(response) = answers.next().await? {
        bytes += codec::encode(&response).len();
        if bytes > MAX_ANSWER_BYTES {
            return Err(AskError::Error(FailureKind::Limit.because(format!(
                "the answer takes over {MAX_ANSWER_BYTES} bytes; ask for less, or ask there"
            ))));
        }
        responses.push(response);
    }
    Ok(responses)
}
