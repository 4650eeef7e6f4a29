//! What a master says to one request.

use std::time::Duration;

use brine_protocol::operator::{
    KEEPALIVE, KeyRequest, MAX_MESSAGE_BYTES, Publish, Request, Response, RevisionRequest,
};
use brine_protocol::ticket::{self, Ticket};
use brine_protocol::work::WorkRequest;
use brine_protocol::{Address, Failure, FailureKind, Level, Leveled};
use brine_wire::tls::{self, TlsChannel};
use brine_wire::{Channel, WireError};
use tokio::net::UnixStream;

use crate::notice::NoticeHandler;
use crate::{Error, Notice};

/// A master that is silent for this long is hung.
pub(crate) const SILENCE_LIMIT: Duration = KEEPALIVE.saturating_mul(3);

const CONNECT_LIMIT: Duration = Duration::from_secs(3);

/// How release 0.1.0 begins its refusal of a request of a higher level.
const UNREADABLE_FORMAT: &str = "cannot read the peer's message: it is in format";

pub struct Responses {
    transport: Transport,
    /// The request's.
    level: Level,
    has_effects: bool,
    on_notice: NoticeHandler,
}

enum Transport {
    Local(Box<Channel<UnixStream>>),
    Remote(Box<TlsChannel>),
}

impl Responses {
    pub(crate) fn local(
        channel: Channel<UnixStream>,
        request: &Request,
        on_notice: NoticeHandler,
    ) -> Self {
        Self {
            transport: Transport::Local(Box::new(channel)),
            level: request.level(),
            has_effects: !is_read_only(request),
            on_notice,
        }
    }

    /// Asks another master of the cluster to carry on the job that these are the responses to.
    pub(crate) fn resume_at<'a>(
        &self,
        address: &'a Address,
        ticket: &'a Ticket,
        publish: &'a Publish,
    ) -> impl Future<Output = Result<Self, WireError>> + use<'a> {
        let on_notice = self.on_notice.clone();
        async move {
            let connecting = tls::connect_to_cluster(
                address,
                ticket::PROTOCOL,
                ticket.cluster_key,
                MAX_MESSAGE_BYTES,
            );
            let mut channel = WireError::within(CONNECT_LIMIT, connecting).await?;
            WireError::within(SILENCE_LIMIT, channel.send(&ticket.sealed)).await?;
            WireError::within(SILENCE_LIMIT, channel.send_request(publish, None)).await?;
            Ok(Self {
                transport: Transport::Remote(Box::new(channel)),
                level: publish.level(),
                has_effects: true,
                on_notice,
            })
        }
    }

    pub(crate) fn notify(&self, notice: Notice) {
        (self.on_notice)(notice);
    }

    /// The next response that has content, or `None` once the master is done.
    pub async fn next(&mut self) -> Result<Option<Response>, Error> {
        loop {
            match self.next_or_notice().await? {
                Some(Response::Notice(sentence)) => self.notify(Notice::FromMaster(sentence)),
                other => return Ok(other),
            }
        }
    }

    /// Every response that has content, for a request whose answer has an end.
    pub async fn all(mut self) -> Result<Vec<Response>, Error> {
        let mut all = Vec::new();
        while let Some(response) = self.next().await? {
            all.push(response);
        }
        Ok(all)
    }

    pub(crate) async fn next_or_notice(&mut self) -> Result<Option<Response>, Error> {
        loop {
            let received = match &mut self.transport {
                Transport::Local(channel) => {
                    WireError::within(SILENCE_LIMIT, channel.receive()).await
                }
                Transport::Remote(channel) => {
                    WireError::within(SILENCE_LIMIT, channel.receive()).await
                }
            };
            return match received {
                Ok(Response::Working) => continue,
                Ok(Response::Done) => Ok(None),
                Ok(Response::Error(failure)) => Err(Error::Failed(failure)),
                Ok(Response::Failed(message)) => Err(Error::Failed(classify(message, self.level))),
                Ok(Response::Denied(denial)) => Err(Error::Denied(denial)),
                Ok(response) => Ok(Some(response)),
                Err(error) if self.has_effects => Err(Error::OutcomeUnknown(error.into())),
                Err(error) => Err(Error::Unavailable(error.into())),
            };
        }
    }
}

/// A master of release 0.1.0 gives no kind. Two of its messages are known by their words.
fn classify(message: String, request_level: Level) -> Failure {
    if request_level > Level::ONE && message.starts_with(UNREADABLE_FORMAT) {
        FailureKind::NeedsUpgrade.because(format!(
            "this request needs level {request_level}, and the brine-master that runs here has \
             level 1. Nothing was changed or sent; upgrade brine-master and restart it"
        ))
    } else if message == Failure::no_quorum().message {
        Failure::no_quorum()
    } else {
        FailureKind::Other.because(message)
    }
}

/// Whether the request can safely be sent twice. One that is not listed counts as a change.
fn is_read_only(request: &Request) -> bool {
    request.is_lookup()
        || matches!(
            request,
            Request::Keys {
                request: KeyRequest::List { .. }
                    | KeyRequest::Log { .. }
                    | KeyRequest::LatestLog { .. }
                    | KeyRequest::PreviewImport { .. },
                ..
            } | Request::Status
                | Request::Tree { .. }
                | Request::Resolve { .. }
                | Request::Work(
                    WorkRequest::Attach(_)
                        | WorkRequest::Events { .. }
                        | WorkRequest::TryReactors { .. }
                )
                | Request::Verify
                | Request::Revisions(
                    RevisionRequest::Find { .. }
                        | RevisionRequest::List
                        | RevisionRequest::Drift(_)
                        | RevisionRequest::Mine { .. }
                        | RevisionRequest::Relay(_)
                        | RevisionRequest::Environments { .. }
                        | RevisionRequest::Paths { .. }
                        | RevisionRequest::Diff { .. }
                        | RevisionRequest::Pillar { .. }
                        | RevisionRequest::Export { .. }
                )
                | Request::Backup { .. }
                | Request::Events
                | Request::LogIn { .. }
                | Request::CheckToken(_)
        )
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use brine_protocol::access::Denial;
    use tokio::time::{Instant, sleep};

    use super::*;
    use crate::{ConnectionError, ErrorKind};

    const UPGRADE: Request = Request::Upgrade { to: Level::TWO };

    fn connected(request: &Request) -> (Responses, Channel<UnixStream>) {
        let (near, far) = UnixStream::pair().unwrap();
        let on_notice = Arc::new(|notice: Notice| panic!("{notice}"));
        let responses = Responses::local(Channel::new(near, 1024), request, on_notice);
        (responses, Channel::new(far, 1024))
    }

    async fn error_of(request: &Request, last: Response) -> Error {
        let (mut responses, mut master) = connected(request);
        master.send(&last).await.unwrap();
        responses.next().await.unwrap_err()
    }

    #[tokio::test(start_paused = true)]
    async fn a_master_is_hung_only_once_its_keepalives_stop() {
        let (mut responses, mut master) = connected(&Request::Status);
        let start = Instant::now();
        let keepalives = async {
            for _ in 0..10 {
                sleep(KEEPALIVE).await;
                master.send(&Response::Working).await.unwrap();
            }
        };
        let (next, ()) = tokio::join!(responses.next(), keepalives);
        assert!(matches!(
            next,
            Err(Error::Unavailable(ConnectionError::Hung))
        ));
        assert!(start.elapsed() >= 10 * KEEPALIVE + SILENCE_LIMIT);
    }

    #[tokio::test]
    async fn a_hang_up_is_not_taken_for_done_and_leaves_a_change_unknown() {
        for (request, kind) in [
            (Request::Status, ErrorKind::Unavailable),
            (UPGRADE, ErrorKind::OutcomeUnknown),
        ] {
            let (mut responses, master) = connected(&request);
            drop(master);
            let error = responses.next().await.unwrap_err().and("Try again.");
            assert_eq!(error.kind(), kind);
            assert_eq!(
                error.to_string(),
                "the connection to brine-master was lost: the connection was closed. Try again."
            );
        }
    }

    #[tokio::test]
    async fn a_masters_failure_keeps_its_kind_and_its_message() {
        let no_quorum = Failure::no_quorum().message;
        let typed = |kind: FailureKind| Response::Error(kind.because("why"));
        for (last, kind, message) in [
            (typed(FailureKind::NoQuorum), "no_quorum", "why"),
            (typed(FailureKind::OutcomeUnknown), "outcome_unknown", "why"),
            (typed(FailureKind::Limit), "limit", "why"),
            (typed(FailureKind::NeedsUpgrade), "needs_upgrade", "why"),
            (typed(FailureKind::Other), "failed", "why"),
            (
                Response::Denied(Denial("why".into())),
                "denied",
                "permission denied: why",
            ),
            (Response::Failed("why".into()), "failed", "why"),
            (Response::Failed(no_quorum.clone()), "no_quorum", &no_quorum),
        ] {
            let error = error_of(&Request::Status, last).await;
            assert_eq!(error.kind().name(), kind);
            assert_eq!(error.full_message(), message);
        }
    }

    #[tokio::test]
    async fn a_master_of_the_first_release_is_named_as_what_to_upgrade() {
        let said = "cannot read the peer's message: it is in format 2, and this release reads \
                    format 1; upgrade this program";
        let error = error_of(&UPGRADE, Response::Failed(said.into())).await;
        assert_eq!(error.kind(), ErrorKind::NeedsUpgrade);
        assert!(
            error
                .to_string()
                .ends_with("upgrade brine-master and restart it")
        );
    }
}
