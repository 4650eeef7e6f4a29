//! Publishes the jobs of one command, which may be many.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use brine_protocol::Matched;
use brine_protocol::operator::{MAX_TTL, Publish, Request, Response};
use brine_protocol::{Call, FleetPath, JobId, Target};

use super::target::{Malformed, exactly};
use super::{Feed, Heading, Labels, Shown};
use crate::master::{Master, MasterError};

/// A minion, and the index at which its key was accepted.
pub(crate) type Member = brine_protocol::TargetRef;

#[derive(Clone, Copy)]
pub(crate) struct Sender<'a> {
    pub(crate) master: &'a Master,
    pub(crate) timeout: Duration,
    pub(crate) ttl: Duration,
    pub(crate) allow_stale: bool,
}

/// The minions that a target means, by whether they answer.
pub(crate) struct RollCall {
    pub(crate) labels: Labels,
    pub(crate) present: Vec<Member>,
    pub(crate) absent: Vec<Shown>,
}

impl<'a> Sender<'a> {
    /// No timeout, or one of zero, means the master's.
    pub(crate) fn new(master: &'a Master, timeout: Option<Duration>, allow_stale: bool) -> Self {
        let timeout = timeout
            .filter(|timeout| !timeout.is_zero())
            .unwrap_or(master.timeout);
        Self {
            master,
            timeout,
            ttl: timeout.min(MAX_TTL),
            allow_stale,
        }
    }

    pub(crate) async fn resolve(self, target: &Target) -> anyhow::Result<Matched> {
        let request = Request::Resolve {
            target: target.clone(),
            allow_stale: self.allow_stale,
        };
        match self.master.ask(&request).await?.next().await? {
            Some(Response::Matched(matched)) => Ok(matched),
            Some(Response::BadTarget(fault)) => Err(Malformed(fault).into()),
            _ => Err(MasterError::Unexpected.into()),
        }
    }

    /// `None` if the target matches nothing. Without `waits`, the feed has no outcomes.
    pub(crate) async fn publish(
        self,
        target: Target,
        call: Call,
        waits: bool,
    ) -> anyhow::Result<Option<(Heading, Feed)>> {
        let publish = Publish {
            job: JobId::random(),
            target,
            call,
            ttl: self.ttl,
            timeout: waits.then_some(self.timeout),
            allow_stale: self.allow_stale,
            needs: brine_protocol::Level::ONE,
        };
        Feed::publish(self.master, publish).await
    }

    /// Runs a job to its end, and gives every target's outcome.
    pub(crate) async fn gather(self, target: Target, call: Call) -> anyhow::Result<Vec<Shown>> {
        let Some((heading, feed)) = self.publish(target, call, true).await? else {
            return Ok(Vec::new());
        };
        Ok(feed.gather(heading).await?)
    }

    /// Pings what a target means. `None` if that is nothing.
    pub(crate) async fn call_roll(self, target: &Target) -> anyhow::Result<Option<RollCall>> {
        let Matched {
            targets,
            unknown,
            shared_ids,
        } = self.resolve(target).await?;
        if targets.is_empty() && unknown.is_empty() {
            return Ok(None);
        }
        // A long ttl is meant for the job, and must not keep everyone waiting for the absent.
        let pinger = Self::new(self.master, Some(self.timeout), self.allow_stale);
        let answers = pinger
            .gather(target.clone(), Call::from_list("test.ping", &[]))
            .await?;
        let mut answers: BTreeMap<_, _> = answers
            .into_iter()
            .map(|shown| (shown.minion.clone(), shown))
            .collect();
        let labels = Labels(shared_ids);
        let (present, silent): (Vec<_>, Vec<_>) =
            targets
                .into_iter()
                .partition(|brine_protocol::TargetRef { path: minion, .. }| {
                    answers
                        .get(minion)
                        .is_some_and(|shown| shown.retcode.is_ok())
                });
        let offline = |minion: &FleetPath| {
            labels.missing(
                minion,
                "offline",
                "it did not answer a ping, so the job was not sent to it",
            )
        };
        let mut absent: Vec<_> = silent
            .iter()
            .map(|brine_protocol::TargetRef { path: minion, .. }| offline(minion))
            .collect();
        absent.extend(unknown.iter().map(|minion| {
            answers
                .remove(minion)
                .filter(|shown| shown.retcode.is_err())
                .unwrap_or_else(|| offline(minion))
        }));
        Ok(Some(RollCall {
            labels,
            present,
            absent,
        }))
    }

    /// Parts those that still have the key that they were chosen with from the others. A host
    /// that has taken over an id since then is not meant.
    pub(crate) async fn confirm(
        self,
        members: Vec<Member>,
        labels: &Labels,
    ) -> anyhow::Result<(Vec<Member>, Vec<Shown>)> {
        let now: HashSet<_> = self
            .resolve(&exactly(&members))
            .await?
            .targets
            .into_iter()
            .collect();
        let (same, changed): (Vec<_>, Vec<_>) =
            members.into_iter().partition(|member| now.contains(member));
        let revoked = |Member { path: minion, .. }: &Member| {
            labels.missing(
                minion,
                "revoked",
                "its key changed before its turn, so the job was not sent to it",
            )
        };
        Ok((same, changed.iter().map(revoked).collect()))
    }
}
