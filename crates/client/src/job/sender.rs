//! Publishes the jobs of one command, which may be many.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use brine_protocol::Value;
use brine_protocol::operator::{MAX_TTL, Publish, Request, Response, RevisionRequest};
use brine_protocol::revision::RevisionId;
use brine_protocol::{Call, FleetPath, JobId, Level, Matched, Target, TargetRef};

use rand::seq::SliceRandom;

use super::{Heading, Labels, MinionResult, OutcomeStream};
use crate::{Connection, Error};
use crate::{ErrorKind, Notice};

/// The usual ttl of a job that nobody waits for.
pub const ASYNC_TTL: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub struct Sender<'a> {
    pub master: &'a Connection,
    pub timeout: Duration,
    pub ttl: Duration,
    pub allow_stale: bool,
    /// In place of the current one.
    pub revision: Option<RevisionId>,
    pub metadata: Option<&'a Value>,
    /// The batch run that its jobs are waves of.
    pub wave_of: Option<JobId>,
}

/// The minions that a target means, split by whether they answer a ping.
pub struct Attendance {
    pub target: Target,
    pub labels: Labels,
    pub present: Vec<TargetRef>,
    pub absent: Vec<MinionResult>,
}

impl Attendance {
    /// Keeps so many of those that have answered, by chance, and makes them the target.
    pub fn keep_some(&mut self, count: usize) -> Result<(), Error> {
        if self.present.is_empty() {
            return Err(Error::other(format!(
                "none of the {} minions that match answered a ping, so no job was sent",
                self.absent.len()
            )));
        }
        self.present.shuffle(&mut rand::rng());
        self.present.truncate(count);
        self.absent.clear();
        self.target = Target::exactly(self.present.iter().map(|target| &target.path));
        Ok(())
    }
}

impl<'a> Sender<'a> {
    /// No timeout, or one of zero, means the master's.
    pub fn new(master: &'a Connection, timeout: Option<Duration>, allow_stale: bool) -> Self {
        let timeout = timeout
            .filter(|timeout| !timeout.is_zero())
            .unwrap_or(master.timeout());
        Self {
            master,
            timeout,
            ttl: timeout.min(MAX_TTL),
            allow_stale,
            revision: None,
            metadata: None,
            wave_of: None,
        }
    }

    /// Has its jobs read the revision whose digest starts with `name`.
    pub async fn on_revision(self, name: String) -> Result<Self, Error> {
        match self
            .master
            .ask_one(&Request::Revisions(RevisionRequest::Find { name }))
            .await?
        {
            Some(Response::Revision(revision)) => Ok(Self {
                revision: Some(revision),
                ..self
            }),
            _ => Err(Error::Unexpected),
        }
    }

    pub async fn resolve(self, target: &Target) -> Result<Matched, Error> {
        let request = Request::Resolve {
            target: target.clone(),
            allow_stale: self.allow_stale,
        };
        match self.master.ask_one(&request).await? {
            Some(Response::Matched(matched)) => Ok(matched),
            Some(Response::BadTarget(fault)) => Err(Error::BadTarget(fault)),
            _ => Err(Error::Unexpected),
        }
    }

    /// `None` if the target matches nothing. Without `waits`, the stream has no outcomes.
    pub async fn publish(
        self,
        target: Target,
        call: Call,
        waits: bool,
    ) -> Result<Option<(Heading, OutcomeStream)>, Error> {
        let publish = self.describe(target, call, waits);
        match OutcomeStream::publish(self.master, publish.clone()).await {
            Err(error) if error.kind() == ErrorKind::NeedsUpgrade && self.metadata.is_some() => {
                self.master.notify(Notice::FromMaster(
                    "This cluster's level is too low to store metadata.".into(),
                ));
                OutcomeStream::publish(
                    self.master,
                    Publish {
                        metadata: None,
                        ..publish
                    },
                )
                .await
            }
            published => published,
        }
    }

    pub(crate) fn describe(self, target: Target, call: Call, waits: bool) -> Publish {
        Publish {
            job: JobId::random(),
            target,
            call,
            ttl: self.ttl,
            timeout: waits.then_some(self.timeout),
            allow_stale: self.allow_stale,
            needs: self.revision.map_or(Level::ONE, |_| Level::TWO),
            revision: self.revision,
            metadata: self.metadata.cloned(),
            wave_of: self.wave_of,
        }
    }

    /// Runs a job to its end, and gives every target's outcome.
    pub async fn gather(self, target: Target, call: Call) -> Result<Vec<MinionResult>, Error> {
        let Some((heading, stream)) = self.publish(target, call, true).await? else {
            return Ok(Vec::new());
        };
        stream.gather(heading).await
    }

    /// Pings what a target means. `None` if that is nothing.
    pub async fn ping_targets(self, target: &Target) -> Result<Option<Attendance>, Error> {
        let Matched {
            targets,
            unknown,
            shared_ids,
        } = self.resolve(target).await?;
        if targets.is_empty() && unknown.is_empty() {
            return Ok(None);
        }
        // The ping does not take the job's ttl: a long one would keep the run waiting for absent minions.
        let pinger = Self::new(self.master, Some(self.timeout), self.allow_stale);
        let answers = pinger
            .gather(target.clone(), Call::from_list("test.ping", &[]))
            .await?;
        let mut answers: BTreeMap<_, _> = answers
            .into_iter()
            .map(|result| (result.minion.clone(), result))
            .collect();
        let labels = Labels::new(shared_ids);
        let (present, silent): (Vec<_>, Vec<_>) = targets.into_iter().partition(|target| {
            answers
                .get(&target.path)
                .is_some_and(|result| result.retcode.is_ok())
        });
        let offline = |minion: &FleetPath| {
            labels.missing(
                minion,
                "offline",
                "it did not answer a ping, so the job was not sent to it",
            )
        };
        let mut absent: Vec<_> = silent.iter().map(|target| offline(&target.path)).collect();
        absent.extend(unknown.iter().map(|minion| {
            answers
                .remove(minion)
                .filter(|result| result.retcode.is_err())
                .unwrap_or_else(|| offline(minion))
        }));
        Ok(Some(Attendance {
            target: target.clone(),
            labels,
            present,
            absent,
        }))
    }

    /// Keeps the minions that still have the key that they were chosen with, and gives a result for
    /// each of the others. A host that has taken over an id since then must not get the job.
    pub async fn confirm(
        self,
        targets: Vec<TargetRef>,
        labels: &Labels,
    ) -> Result<(Vec<TargetRef>, Vec<MinionResult>), Error> {
        let now: HashSet<_> = self
            .resolve(&Target::exactly(targets.iter().map(|target| &target.path)))
            .await?
            .targets
            .into_iter()
            .collect();
        let (same, changed): (Vec<_>, Vec<_>) =
            targets.into_iter().partition(|target| now.contains(target));
        let revoked = |target: &TargetRef| {
            labels.missing(
                &target.path,
                "revoked",
                "its key changed before its turn, so the job was not sent to it",
            )
        };
        Ok((same, changed.iter().map(revoked).collect()))
    }
}
