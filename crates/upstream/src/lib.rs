//! The upward connection: log in, fail over, receive jobs, deliver returns.

mod attachment;
mod backoff;
mod connection;
mod dialer;
mod login;
mod master_clock;
mod masters;
mod outbox;
mod pin;
mod room;

use std::sync::Arc;
use std::time::Duration;

use brine_os::log::Chain;
use brine_protocol::session::Dismissal;
use brine_protocol::{Call, FleetPath, Jid, JobId};
use brine_wire::WireError;
use tokio::sync::mpsc;
use tokio::time::sleep;

use self::connection::{Connection, Ended};
pub use self::dialer::{Dialer, Settings, Trust};
pub use self::login::{Admission, Conversation, LoginError};
pub use self::outbox::Outbox;

#[derive(Debug, PartialEq)]
pub enum Event {
    /// The same job may come more than once.
    Job(Assignment),
    /// The masters hold the job's completion, or will never want it.
    Stored(JobId),
}

#[derive(Debug, PartialEq)]
pub struct Assignment {
    pub job: JobId,
    pub jid: Jid,
    pub call: Arc<Call>,
    /// The last moment at which it may start, on [`brine_os::process::uptime`].
    pub start_by: Duration,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the masters have rejected the id {id}. To let it in, run `brine-key -a {word} \
     --include-rejected` or `brine-key -d {word}` on a master, and start this minion again. With \
     `rejected_retry: True` it waits for that",
    word = id.as_shell_word()
)]
pub struct Rejected {
    id: FleetPath,
}

/// A minion's link.
pub struct Link {
    dialer: Dialer,
    outbox: Arc<Outbox>,
    events: mpsc::Sender<Event>,
}

impl Link {
    pub fn new(settings: Settings, outbox: Arc<Outbox>, events: mpsc::Sender<Event>) -> Self {
        Self {
            dialer: Dialer::new(settings),
            outbox,
            events,
        }
    }

    /// Stays attached to some master for as long as the key is not rejected.
    pub async fn run(mut self) -> Rejected {
        let mut next = None;
        loop {
            let Some(conversation) = next.take() else {
                next = self.dialer.reach().await;
                continue;
            };
            let at = conversation.address();
            match self.attend(conversation).await {
                Ok(Ended::Moved(to)) => {
                    tracing::warn!(
                        "the master at {at} has no quorum or is draining; moving to {}",
                        to.address()
                    );
                    next = Some(*to);
                    continue;
                }
                Ok(ended) => {
                    tracing::warn!("left the master at {at}: {}", Chain(&ended));
                    if matches!(ended, Ended::Dismissed(Dismissal::Superseded)) {
                        sleep(self.dialer.settings.longest_pause).await;
                    }
                    if !matches!(ended, Ended::Dismissed(_)) {
                        self.dialer.avoid(at);
                    }
                }
                Err(LoginError::Rejected) => {
                    return Rejected {
                        id: self.dialer.settings.id,
                    };
                }
                Err(error) => {
                    self.dialer
                        .report(format!("cannot log in at {at}: {}", Chain(&error)));
                    self.dialer.avoid(at);
                }
            }
            self.dialer.pause().await;
        }
    }

    /// Waits until the key is accepted, and then serves the master.
    async fn attend(&mut self, conversation: Conversation) -> Result<Ended, LoginError> {
        let at = conversation.address();
        let Admission::Session(grant) = self.dialer.wait_for_admission(conversation).await? else {
            return Err(WireError::Protocol.into());
        };
        self.dialer.learn(&grant.masters);
        let connection = Connection::open(at, self.dialer.settings.publish_port, &grant).await?;
        tracing::info!("logged in at {at}, in epoch {}", grant.aes_key.epoch);
        self.dialer.succeeded();

        let Err(ended) = connection
            .serve(self, || self.dialer.find_fit_master(at, grant.heartbeat))
            .await;
        Ok(ended)
    }
}
