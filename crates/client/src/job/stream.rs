//! The outcomes of one job, from whichever master lives.

use std::time::{Duration, Instant};

use brine_protocol::operator::{JobSummary, Publish, Request, Response};
use brine_protocol::ticket::Ticket;
use brine_protocol::work::WorkRequest;
use brine_protocol::{FleetPath, Jid, MAX_RETURN_BYTES, Outcome};
use tokio::time::sleep;

use super::{Labels, MinionResult, Tally};
use crate::ErrorKind;
use crate::{Connection, Error, Notice, Responses};

/// For how long other masters are tried once one is lost: longer than an election or a restart.
const RESUME_LIMIT: Duration = Duration::from_secs(15);

/// For how long its own master is waited for, which the job may be upgrading.
const REATTACH_LIMIT: Duration = Duration::from_secs(120);

const RESUME_PAUSE: Duration = Duration::from_millis(100);

/// What a master says of a job before its outcomes.
#[derive(Clone, Debug)]
pub struct Heading {
    pub jid: Jid,
    pub targets: usize,
    pub labels: Labels,
}

/// What it takes to have another master carry a job on.
struct Resumption {
    publish: Publish,
    ticket: Ticket,
    /// When the ticket came, and so the ttl began. Its master may first have waited for a quorum.
    since: Instant,
}

pub struct OutcomeStream {
    responses: Responses,
    resumption: Option<Resumption>,
    /// The job that it is attached to.
    attached: Option<(Connection, Jid)>,
    /// The bytes so far of a return that comes in chunks.
    chunks: Option<(FleetPath, Vec<u8>)>,
}

impl OutcomeStream {
    fn new(responses: Responses) -> Self {
        Self {
            responses,
            resumption: None,
            attached: None,
            chunks: None,
        }
    }

    /// `None` if the target matches nothing.
    pub async fn publish(
        master: &Connection,
        publish: Publish,
    ) -> Result<Option<(Heading, Self)>, Error> {
        let mut stream = Self::new(master.ask(&Request::Publish(publish.clone())).await?);
        loop {
            let error = match stream.receive().await {
                Ok(Some(Response::Ticket(ticket))) => {
                    stream.resumption = Some(Resumption {
                        publish: publish.clone(),
                        ticket,
                        since: Instant::now(),
                    });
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
                            labels: Labels::new(shared_ids),
                        },
                        stream,
                    )));
                }
                Ok(Some(Response::NoMatch)) => return Ok(None),
                Ok(Some(Response::BadTarget(fault))) => return Err(Error::BadTarget(fault)),
                Ok(_) => Error::Unexpected,

                Err(error) => error,
            };
            return Err(error.if_unanswered("The job may have been published, and may run."));
        }
    }

    /// A job of the history, with the outcomes that are known now.
    pub async fn look_up(
        master: &Connection,
        jid: Jid,
        allow_stale: bool,
    ) -> Result<(JobSummary, Heading, Self), Error> {
        Self::read_lookup(
            master.ask(&Request::LookupJob { jid, allow_stale }).await?,
            jid,
        )
        .await
    }

    /// As [`Self::look_up`], but the outcomes go on until the job has ended, also if the master restarts.
    pub async fn attach(
        master: &Connection,
        jid: Jid,
    ) -> Result<(JobSummary, Heading, Self), Error> {
        let (summary, heading, stream) = Self::attach_once(master, jid).await?;
        Ok((
            summary,
            heading,
            Self {
                attached: Some((master.clone(), jid)),
                ..stream
            },
        ))
    }

    async fn attach_once(
        master: &Connection,
        jid: Jid,
    ) -> Result<(JobSummary, Heading, Self), Error> {
        Self::read_lookup(
            master.ask(&Request::Work(WorkRequest::Attach(jid))).await?,
            jid,
        )
        .await
    }

    async fn attach_again(&mut self, master: &Connection, jid: Jid) -> Result<(), Error> {
        master.notify(Notice::FromMaster(format!(
            "Lost the master; job {jid} goes on. Waiting for the master to be back."
        )));
        let give_up = Instant::now() + REATTACH_LIMIT;
        loop {
            match Self::attach_once(master, jid).await {
                Err(error) if is_passing(&error) && Instant::now() < give_up => {
                    sleep(RESUME_PAUSE).await
                }
                attached => {
                    (self.responses, self.chunks) = (attached?.2.responses, None);
                    return Ok(());
                }
            }
        }
    }

    async fn read_lookup(
        mut responses: Responses,
        jid: Jid,
    ) -> Result<(JobSummary, Heading, Self), Error> {
        let summary = match responses.next().await? {
            Some(Response::Jobs(mut jobs)) => jobs.pop(),
            _ => None,
        };
        let summary = summary.ok_or(Error::NoSuchJob(jid))?;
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
                    labels: Labels::new(shared_ids),
                },
                Self::new(responses),
            )),
            _ => Err(Error::Unexpected),
        }
    }

    /// Every target's last outcome.
    pub async fn gather(mut self, heading: Heading) -> Result<Vec<MinionResult>, Error> {
        let mut tally = Tally::new(heading);
        let mut results = Vec::new();
        while let Some(outcomes) = self.next().await? {
            results.extend(tally.record(outcomes).results);
        }
        results.extend(tally.unsettled());
        Ok(results)
    }

    /// `None` once every target is accounted for. After a change of masters, outcomes come again.
    pub async fn next(&mut self) -> Result<Option<Vec<(FleetPath, Outcome)>>, Error> {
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
                Some(_) => return Err(Error::Unexpected),
            }
        }
    }

    async fn receive(&mut self) -> Result<Option<Response>, Error> {
        let mut next = self.responses.next().await;
        while next.as_ref().is_err_and(is_passing)
            && let Some((master, jid)) = self.attached.clone()
        {
            self.attach_again(&master, jid).await?;
            next = self.responses.next().await;
        }
        match (next, &self.resumption) {
            (Err(lost @ Error::OutcomeUnknown(_)), Some(resumption)) => {
                self.responses.notify(Notice::LookingForMaster);
                let first = resumption.resume(&mut self.responses).await;
                first.map(Some).ok_or(lost)
            }
            (response, _) => response,
        }
    }
}

fn is_passing(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::NoQuorum)
}

impl Resumption {
    /// Replaces `responses` with those of a master that answers, and returns the first of them.
    async fn resume(&self, responses: &mut Responses) -> Option<Response> {
        let give_up = Instant::now() + RESUME_LIMIT;
        let addresses = self.ticket.masters.iter().cycle();
        for address in addresses.take_while(|_| Instant::now() < give_up) {
            // That master publishes the job if it has not heard of it. The deadline must not move.
            let publish = Publish {
                ttl: self.publish.ttl.saturating_sub(self.since.elapsed()),
                ..self.publish.clone()
            };
            if let Ok(mut resumed) = responses.resume_at(address, &self.ticket, &publish).await
                && let Ok(Some(first)) = resumed.next().await
            {
                responses.notify(Notice::ResumedAt(address.clone()));
                *responses = resumed;
                return Some(first);
            }
            sleep(RESUME_PAUSE).await;
        }
        None
    }
}
