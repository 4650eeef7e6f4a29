//! The tier below: the links that syndics have made to this master.
//!
//! Every link of a branch carries every job for it, and the lower cluster runs each job once. So
//! no link is special, and nothing has to be handed over when one ends.

mod clock;
mod link;
mod offer;
mod relay;
mod session;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use brine_jobs::Job;
use brine_protocol::access::FROM_ABOVE;
use brine_protocol::branch::Question;
use brine_protocol::operator::Response;
use brine_protocol::roster::{BranchListing, Listing};
use brine_protocol::{FleetPath, JobId, Timestamp};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use self::link::Link;
pub(crate) use self::session::serve;
use crate::master::Master;
use crate::peers::{self, Request, Work};

/// How long a branch has for a question that is no job.
const ANSWER_LIMIT: Duration = Duration::from_secs(30);

/// The most that such an answer may take.
const MAX_ANSWER_BYTES: usize = 100 << 20;

#[derive(Default)]
pub(crate) struct Branches {
    links: Mutex<Vec<Arc<Link>>>,
    /// Why a branch was last refused here.
    refusals: Mutex<HashMap<FleetPath, String>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum AskError {
    /// The question was not put.
    NoLink,
    /// It may have been.
    Lost,
    /// The branch's own last word.
    Failed(String),
}

impl Branches {
    fn live_links(&self, now: Timestamp) -> Vec<Arc<Link>> {
        self.links
            .lock()
            .iter()
            .filter(|link| link.is_live(now))
            .cloned()
            .collect()
    }

    /// Each live link's branch and lower master.
    pub(crate) fn live(&self, now: Timestamp) -> Vec<(FleetPath, String)> {
        self.live_links(now)
            .iter()
            .map(|link| (link.branch.clone(), link.lower_master.clone()))
            .collect()
    }

    pub(crate) fn announce(&self, job: &Arc<Job>, published_at: Timestamp) {
        for link in self
            .links
            .lock()
            .iter()
            .filter(|link| !job.targets_in(&link.branch).is_empty())
        {
            // A job for which there is no room is found by the link's next look at the history.
            drop(link.jobs.try_send((job.clone(), published_at)));
        }
    }

    pub(crate) fn work_on(&self, job: JobId, now: Timestamp) -> Work {
        let mut work = Work::default();
        for link in self.live_links(now) {
            if let Some(running) = link.followed.lock().get(&job) {
                work.followed.push(link.branch.clone());
                work.running.extend(running.iter().cloned());
            }
        }
        work
    }

    pub(crate) fn followed_jobs(&self, now: Timestamp) -> Vec<JobId> {
        self.live_links(now)
            .iter()
            .flat_map(|link| link.followed.lock().keys().copied().collect::<Vec<_>>())
            .collect()
    }
}

impl Master {
    /// The branches that this master has refused and that still stand so, each with the reason.
    pub(crate) fn refusals(&self) -> Vec<(FleetPath, String)> {
        let mut refusals = self.branches.refusals.lock();
        refusals.retain(|branch, _| {
            let since = self.keys.read().accepted_since(branch.as_str());
            since.is_some_and(|since| {
                self.roster.read().get(branch.as_str(), since)
                    == Some(&Listing::Branch(BranchListing::Refused))
            })
        });
        refusals.clone().into_iter().collect()
    }

    /// An operator's name, as the tiers below record it.
    pub(crate) fn name_for_branches(&self, who: &str) -> String {
        who.strip_suffix(FROM_ABOVE)
            .map_or_else(|| format!("{who}@{}", self.cluster_name()), str::to_owned)
    }

    /// Puts a question to a branch through any master. It may be put more than once.
    pub(crate) async fn ask_branch(
        self: &Arc<Self>,
        branch: &FleetPath,
        question: &Question,
    ) -> anyhow::Result<Result<Vec<Response>, AskError>> {
        let mut error = match self.ask_own_links(branch, question).await {
            Err(error @ (AskError::NoLink | AskError::Lost)) => error,
            answer => return Ok(answer),
        };
        let others = self.others();
        let mut reports: FuturesUnordered<_> = others
            .iter()
            .map(async |member| (member, self.report_of(member).await))
            .collect();
        while let Some((member, report)) = reports.next().await {
            if !report.is_some_and(|report| report.links.iter().any(|(linked, _)| linked == branch))
            {
                continue;
            }
            let request = Request::Branch(branch.clone(), Box::new(question.clone()));
            match self.peers.ask(member, request, ANSWER_LIMIT).await {
                Some(peers::Response::Branch(Err(AskError::NoLink))) => {}
                Some(peers::Response::Branch(answer @ (Ok(_) | Err(AskError::Failed(_))))) => {
                    // What a key change did to the roster came ahead of the answer.
                    self.drain(member, ANSWER_LIMIT).await?;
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
        for link in self
            .branches
            .live_links(self.clock.now())
            .iter()
            .filter(|link| link.branch == *branch)
        {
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
    let (mut answers, mut responses, mut bytes) = (link.ask(question).await?, Vec::new(), 0);
    while let Some(response) = answers.next().await? {
        bytes += brine_protocol::codec::encode(&response).len();
        if bytes > MAX_ANSWER_BYTES {
            return Err(AskError::Failed(format!(
                "the answer takes over {MAX_ANSWER_BYTES} bytes; ask for less, or ask there"
            )));
        }
        responses.push(response);
    }
    Ok(responses)
}
