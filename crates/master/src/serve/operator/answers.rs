//! How an answer reaches the operator who asked, and how a failure is told.

use std::sync::Arc;

use brine_jobflow::jobs::Responder;
use brine_jobflow::{FeedError, JobError};
use brine_protocol::access::Denial;
use brine_protocol::operator::{KEEPALIVE, Response};
use brine_protocol::{Failure, FailureKind, Level};
use brine_wire::{Channel, WireError};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::UnderWay;
use crate::access::Principal;
use crate::cluster::CommitError;

/// The operator who asked, and the way back to them.
#[derive(Clone)]
pub(crate) struct Operator {
    /// As the ledger and the log record it.
    pub(crate) name: String,
    pub(crate) principal: Arc<Principal>,
    pub(crate) responder: Responder,
}

impl Operator {
    pub(super) fn new(principal: Principal, responder: Responder) -> Self {
        Self {
            name: principal.shown_name(),
            principal: Arc::new(principal),
            responder,
        }
    }

    /// Starts answering an operator who understands `level`. The work has a task of its own, so that
    /// a slow reader cannot stall it under a lock. It is aborted when the [`Answers`] are dropped.
    pub(crate) fn answer<F>(
        principal: Principal,
        level: Level,
        work: impl FnOnce(Self) -> F,
    ) -> Answers
    where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        let (responder, outgoing) = Responder::new();
        let work = work(Self::new(principal, responder.clone()));
        let mut task = JoinSet::new();
        task.spawn(async move {
            let last = work
                .await
                .map_or_else(|error| last_response(&error), |()| Response::Done);
            let _ = responder.tell(last).await;
        });
        Answers {
            outgoing,
            level,
            has_ended: false,
            _task: task,
        }
    }

    pub(crate) async fn tell(&self, response: Response) -> anyhow::Result<()> {
        Ok(self.responder.tell(response).await?)
    }

    pub(crate) async fn tell_in_pages<T>(
        &self,
        items: Vec<T>,
        page: impl Fn(Vec<T>) -> Response,
    ) -> anyhow::Result<()> {
        Ok(self.responder.tell_in_pages(items, page).await?)
    }
}

/// The message is the whole chain of causes. The kind is that of the typed error among them.
fn last_response(error: &anyhow::Error) -> Response {
    let job_error = error.downcast_ref::<JobError>();
    let denial = match job_error {
        Some(JobError::Denied(denial)) => Some(denial),
        _ => error.downcast_ref::<Denial>(),
    };
    if let Some(denial) = denial {
        return Response::Denied(denial.clone());
    }
    let kind = if let Some(error) = job_error {
        error.kind()
    } else if let Some(error) = error.downcast_ref::<CommitError>() {
        error.kind()
    } else if let Some(failure) = error.downcast_ref::<Failure>() {
        failure.kind
    } else if let Some(FeedError::AboveLevel(failure)) = error.downcast_ref() {
        failure.kind
    } else {
        FailureKind::Other
    };
    Response::Error(kind.because(format!("{error:#}")))
}

pub(crate) struct Answers {
    outgoing: mpsc::Receiver<Response>,
    level: Level,
    has_ended: bool,
    _task: JoinSet<()>,
}

impl Answers {
    /// The next response, in a form that the operator understands. Loses nothing when cancelled.
    pub(crate) async fn next(&mut self) -> Option<Response> {
        if self.has_ended {
            return None;
        }
        let response = self.outgoing.recv().await?.for_level(self.level);
        self.has_ended = response.is_last();
        Some(response)
    }

    pub(super) async fn send_over<S: AsyncRead + AsyncWrite + Unpin>(
        mut self,
        mut channel: Channel<S>,
        mut under_way: Option<UnderWay>,
    ) -> Result<(), WireError> {
        loop {
            let response = tokio::select! {
                response = self.next() => response,
                () = sleep(KEEPALIVE) => Some(Response::Working),
                () = channel.closed() => None,
            };
            let Some(response) = response else {
                return Ok(());
            };
            channel.send(&response).await?;
            // A master that stops need not wait for these two. A recorded job's command can move to
            // another master, and a stream of events has no end.
            under_way.take_if(|_| matches!(response, Response::Job { .. } | Response::Events(_)));
        }
    }
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;
    use brine_raft::ProposeError;

    use super::*;

    #[test]
    fn a_failure_keeps_its_kind_under_any_wrapper_and_its_whole_message() {
        let limit = || FailureKind::Limit.because("too large");
        for (error, kind, message) in [
            (
                anyhow!(limit()).context("in eu"),
                FailureKind::Limit,
                "in eu: too large",
            ),
            (
                JobError::Failed(limit()).into(),
                FailureKind::Limit,
                "too large",
            ),
            (
                CommitError::Raft(ProposeError::NoQuorum).into(),
                FailureKind::NoQuorum,
                "there is no quorum",
            ),
            (anyhow!("odd"), FailureKind::Other, "odd"),
        ] {
            let told = last_response(&error);
            assert!(
                matches!(&told, Response::Error(failure) if *failure == kind.because(message)),
                "{told:?}"
            );
        }
        let denied = JobError::Denied(Denial("no".into())).into();
        assert!(matches!(last_response(&denied), Response::Denied(_)));
    }
}
