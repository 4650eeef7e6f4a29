//! The outcomes of one job, from whichever master lives.

use std::time::{Duration, Instant};

use brine_protocol::operator::{JobSummary, Publish, Request, Response};
use brine_protocol::ticket::Ticket;
use brine_protocol::{FleetPath, Jid, MAX_RETURN_BYTES, Outcome};
use tokio::time::sleep;

use super::target::Malformed;
use super::{Shown, Tally};
use crate::console;
use crate::master::{Master, MasterError, Responses};

/// For how long other masters are tried, once one is lost. It outlasts an election and a restart.
const RESUME_LIMIT: Duration = Duration::from_secs(15);
const RESUME_PAUSE: Duration = Duration::from_millis(100);

/// What a master says of a job before its outcomes.
#[derive(Clone, Debug)]
pub(crate) struct Heading {
    pub(crate) jid: Jid,
    pub(crate) targets: usize,
    pub(crate) labels: Labels,
}

/// Names a minion by its id, or by its path if the id stands in more than one cluster.
#[derive(Clone, Debug, Default)]
pub(crate) struct Labels(pub(crate) Vec<String>);

impl Labels {
    /// Accounts for a minion of which no job says anything.
    pub(crate) fn missing(&self, minion: &FleetPath, word: &'static str, meaning: &str) -> Shown {
        Shown {
            minion: minion.clone(),
            label: self.of(minion).to_owned(),
            value: format!("Minion did not return. [{word}: {meaning}]").into(),
            retcode: Err(word),
        }
    }

    pub(crate) fn of<'a>(&self, path: &'a FleetPath) -> &'a str {
        let is_shared = self
            .0
            .binary_search_by(|id| id.as_str().cmp(path.name()))
            .is_ok();
        if is_shared || path.is_branch() {
            path.as_str()
        } else {
            path.name()
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("there is no job {0}; jobs are kept for keep_jobs_seconds")]
pub(crate) struct NoSuchJob(Jid);

pub(crate) struct Feed {
    responses: Responses,
    /// The job, when it was first sent, and the means to carry it on.
    resumption: Option<(Publish, Instant, Ticket)>,
    /// Of the return that is on its way.
    chunks: Option<(FleetPath, Vec<u8>)>,
}

impl Feed {
    fn new(responses: Responses) -> Self {
        Self {
            responses,
            resumption: None,
            chunks: None,
        }
    }

    /// `None` if the target matches nothing.
    pub(crate) async fn publish(
        master: &Master,
        publish: Publish,
    ) -> anyhow::Result<Option<(Heading, Self)>> {
        let sent = Instant::now();
        let mut feed = Self::new(master.ask(&Request::Publish(publish.clone())).await?);
        loop {
            let error = match feed.receive().await {
                Ok(Some(Response::Ticket(ticket))) => {
                    feed.resumption = Some((publish.clone(), sent, ticket));
                    continue;
                }
                Ok(Some(Response::Job {
                    jid,
                    targets,
                    shared_ids,
                })) => {
                    return Ok(Some((
                        Heading {
                            jid,
                            targets,
                            labels: Labels(shared_ids),
                        },
                        feed,
                    )));
                }
                Ok(Some(Response::NoMatch)) => return Ok(None),
                Ok(Some(Response::BadTarget(fault))) => return Err(Malformed(fault).into()),
                Ok(_) => MasterError::Unexpected,
                Err(error @ (MasterError::Failed(_) | MasterError::Refused(_))) => {
                    return Err(error.into());
                }
                Err(error) => error,
            };
            return Err(error.and("The job may have been published, and may run."));
        }
    }

    pub(crate) async fn look_up(
        master: &Master,
        jid: Jid,
        allow_stale: bool,
    ) -> anyhow::Result<(JobSummary, Heading, Self)> {
        let mut responses = master.ask(&Request::LookupJob { jid, allow_stale }).await?;
        let summary = match responses.next().await? {
            Some(Response::Jobs(mut jobs)) => jobs.pop(),
            _ => None,
        };
        let summary = summary.ok_or(NoSuchJob(jid))?;
        match responses.next().await? {
            Some(Response::Job {
                jid,
                targets,
                shared_ids,
            }) => Ok((
                summary,
                Heading {
                    jid,
                    targets,
                    labels: Labels(shared_ids),
                },
                Self::new(responses),
            )),
            _ => Err(MasterError::Unexpected.into()),
        }
    }

    /// Every target's last outcome.
    pub(crate) async fn gather(mut self, heading: Heading) -> Result<Vec<Shown>, MasterError> {
        let (mut tally, mut results) = (Tally::new(heading), Vec::new());
        while let Some(outcomes) = self.next().await? {
            results.extend(tally.record(outcomes).results);
        }
        results.extend(tally.unsettled());
        Ok(results)
    }

    /// `None` once every target is accounted for. After a change of masters, outcomes come again.
    pub(crate) async fn next(&mut self) -> Result<Option<Vec<(FleetPath, Outcome)>>, MasterError> {
        loop {
            match self.receive().await? {
                None => return Ok(None),
                Some(Response::Job { .. }) => self.chunks = None,
                Some(Response::Chunk(minion, chunk)) => match &mut self.chunks {
                    Some((_, bytes)) if chunk.index > 0 && bytes.len() < MAX_RETURN_BYTES => {
                        bytes.extend(chunk.bytes)
                    }
                    _ => self.chunks = Some((minion, chunk.bytes)),
                },
                Some(Response::Outcomes(mut outcomes)) => {
                    if let Some((owner, bytes)) = self.chunks.take()
                        && let Some((_, Outcome::Returned(returned))) =
                            outcomes.iter_mut().find(|(minion, _)| *minion == owner)
                    {
                        returned.join(bytes);
                    }
                    return Ok(Some(outcomes));
                }
                Some(_) => return Err(MasterError::Unexpected),
            }
        }
    }

    async fn receive(&mut self) -> Result<Option<Response>, MasterError> {
        match (self.responses.next().await, &self.resumption) {
            (
                Err(lost @ (MasterError::Lost(_) | MasterError::Hung)),
                Some((publish, sent, ticket)),
            ) => {
                console::note("Lost the master; looking for another.");
                let (responses, first) = resume(publish, *sent, ticket).await.ok_or(lost)?;
                self.responses = responses;
                Ok(Some(first))
            }
            (response, _) => response,
        }
    }
}

async fn resume(
    publish: &Publish,
    sent: Instant,
    ticket: &Ticket,
) -> Option<(Responses, Response)> {
    let give_up = Instant::now() + RESUME_LIMIT;
    for address in ticket
        .masters
        .iter()
        .cycle()
        .take_while(|_| Instant::now() < give_up)
    {
        // Should the job be unknown there, its deadline must not move.
        let publish = Publish {
            ttl: publish.ttl.saturating_sub(sent.elapsed()),
            ..publish.clone()
        };
        if let Ok(mut responses) = Master::resume(address, ticket, &publish).await
            && let Ok(Some(first)) = responses.next().await
        {
            console::note(&format!("Carrying on at {address}."));
            return Some((responses, first));
        }
        sleep(RESUME_PAUSE).await;
    }
    None
}
