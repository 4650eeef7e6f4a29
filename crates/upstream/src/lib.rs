//! The upward connection: log in, fail over, receive jobs, deliver returns.

mod approach;
mod backoff;
mod connection;
mod dialer;
mod files;
mod login;
mod masters;
mod pin;
mod race;

use std::sync::Arc;

use brine_delivery::minion::{Event, Outbox};
use brine_os::log::Chain;
use brine_protocol::session::Dismissal;
use brine_protocol::{FleetPath, Level};
use brine_wire::WireError;
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use self::approach::{Approach, open_bus};
use self::connection::{Connection, Ended};
pub use self::dialer::{Dialer, Renewed, Settings, Trust};
pub use self::files::{FileClient, FileMasters, FilesError};
pub use self::login::{Admission, Conversation, LoginError};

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

/// What a master has said of itself at a login.
#[derive(Clone, Copy)]
pub struct Welcome {
    pub level: Level,
    pub has_revision: bool,
}

/// A minion's connection to whichever master serves it.
pub struct Upstream {
    dialer: Dialer,
    files: Arc<FileMasters>,
    welcomes: watch::Sender<Option<Welcome>>,
    outbox: Arc<Outbox>,
    events: mpsc::Sender<Event>,
}

impl Upstream {
    pub fn new(settings: Settings, outbox: Arc<Outbox>, events: mpsc::Sender<Event>) -> Self {
        Self {
            welcomes: watch::Sender::default(),
            files: FileMasters::new(settings.clone()),
            dialer: Dialer::new(settings),
            outbox,
            events,
        }
    }

    /// For the minion's jobs, which ask the master that it is attached to first.
    pub fn files(&self) -> Arc<FileMasters> {
        self.files.clone()
    }

    /// Gives the last login, once there has been one.
    pub fn welcomes(&self) -> watch::Receiver<Option<Welcome>> {
        self.welcomes.subscribe()
    }

    /// Stays attached to some master for as long as the key is not rejected.
    pub async fn run(mut self) -> Rejected {
        let mut next: Option<Approach> = None;
        loop {
            let Some(approach) = next.take() else {
                next = self
                    .dialer
                    .reach()
                    .await
                    .map(|found| Approach::Heard(found.into()));
                continue;
            };
            let at = approach.address();
            match self.attend(approach).await {
                Ok(Ended::Moved(to)) => {
                    tracing::warn!(
                        "the master at {at} has no quorum or is draining; moving to {}",
                        to.address()
                    );
                    next = Some(*to);
                    continue;
                }
                Ok(Ended::Spread(to)) => {
                    tracing::info!("the master at {at} is crowded; moving to {}", to.address());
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
                    if let Ended::Broken(Some(standby)) = ended {
                        next = Box::pin(Approach::by_standby(standby, at, &self.dialer)).await;
                        continue;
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
    async fn attend(&mut self, approach: Approach) -> Result<Ended, LoginError> {
        let at = approach.address();
        let (grant, bus, patience) = match approach {
            Approach::Connected {
                grant,
                bus,
                patience,
                ..
            } => (grant, Ok(*bus), patience),
            Approach::Heard(conversation) => {
                let Admission::Session(grant) =
                    self.dialer.wait_for_admission(*conversation).await?
                else {
                    return Err(WireError::Protocol.into());
                };
                let bus = open_bus(at, self.dialer.settings.publish_port, &grant).await;
                (grant, bus, None)
            }
        };
        self.dialer.learn(&grant.masters);
        let (connection, heartbeat) = (
            Connection::new(bus?, &grant, &self.outbox, patience),
            grant.heartbeat,
        );
        tracing::info!("logged in at {at}");
        self.dialer.succeeded();
        self.files.prefer(at);
        self.welcomes.send_replace(Some(Welcome {
            level: grant.level,
            has_revision: grant.has_revision,
        }));
        drop(grant);
        Ok(connection.serve(self, at, heartbeat).await)
    }
}
