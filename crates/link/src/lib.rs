//! The upward connection: log in, fail over, receive jobs, deliver returns.

mod attachment;
mod backoff;
mod connection;
mod login;
mod master_clock;
mod masters;
mod outbox;
mod pin;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use brine_host::log::{Chain, Repeats};
use brine_protocol::login::Wait;
use brine_protocol::session::Dismissal;
use brine_protocol::{Address, Call, Fingerprint, Jid, JobId, MinionId, MinionKey};
use tokio::sync::mpsc;
use tokio::time::sleep;

use self::backoff::Backoff;
use self::connection::{Connection, Ended};
use self::login::{Conversation, LoginError, Turn};
use self::masters::Masters;
pub use self::outbox::Outbox;

pub struct Settings {
    pub id: MinionId,
    pub key: MinionKey,
    pub masters: Vec<Address>,
    /// Where the bus is found when a port forward hides the port that its master announces.
    pub publish_port: Option<u16>,
    pub trust: Trust,
    /// Where the addresses of the other masters are kept across restarts.
    pub masters_file: PathBuf,
    pub longest_pause: Duration,
    /// Whether to wait, and not give up, when the key is rejected.
    pub rejected_retry: bool,
}

/// Which cluster to believe.
pub enum Trust {
    /// The one pinned in `file`, else the first that is met. A `finger` overrules both.
    Pinned {
        file: PathBuf,
        finger: Option<Fingerprint>,
    },
    Anyone,
}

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
    /// The last moment at which it may start, on [`brine_host::process::uptime`].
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
    id: MinionId,
}

pub struct Link {
    settings: Settings,
    outbox: Arc<Outbox>,
    events: mpsc::Sender<Event>,
    masters: Masters,
    backoff: Backoff,
    troubles: Repeats,
}

impl Link {
    pub fn new(settings: Settings, outbox: Arc<Outbox>, events: mpsc::Sender<Event>) -> Self {
        Self {
            masters: Masters::load(settings.masters.clone(), settings.masters_file.clone()),
            backoff: Backoff::new(settings.longest_pause),
            troubles: Repeats::default(),
            settings,
            outbox,
            events,
        }
    }

    /// Stays attached to some master for as long as the key is not rejected.
    pub async fn run(mut self) -> Rejected {
        let mut next = None;
        loop {
            let conversation = match next.take() {
                Some(conversation) => conversation,
                None => self.reach_a_master().await,
            };
            let at = conversation.address();
            match self.attend(conversation).await {
                Ok(Ended::Moved(to)) => {
                    tracing::warn!(
                        "the master at {at} has no quorum; moving to {}",
                        to.address()
                    );
                    next = Some(*to);
                    continue;
                }
                Ok(ended) => {
                    tracing::warn!("left the master at {at}: {}", Chain(&ended));
                    if matches!(ended, Ended::Dismissed(Dismissal::Superseded)) {
                        sleep(self.settings.longest_pause).await;
                    }
                    if !matches!(ended, Ended::Dismissed(_)) {
                        self.masters.avoid(at);
                    }
                }
                Err(LoginError::Rejected) => {
                    return Rejected {
                        id: self.settings.id,
                    };
                }
                Err(error) => {
                    self.report(format!("cannot log in at {at}: {}", Chain(&error)));
                    self.masters.avoid(at);
                }
            }
            sleep(self.backoff.next_pause()).await;
        }
    }

    async fn reach_a_master(&mut self) -> Conversation {
        loop {
            match self.try_masters(None).await {
                Ok(conversation) => return conversation,
                Err(causes) => self.report(format!("cannot log in; trying again. {causes}")),
            }
            sleep(self.backoff.next_pause()).await;
        }
    }

    /// One round of all masters. To replace `instead_of`, a master must have a quorum.
    async fn try_masters(&self, instead_of: Option<SocketAddr>) -> Result<Conversation, String> {
        let (addresses, mut causes) = self.masters.resolve().await;
        for address in addresses
            .into_iter()
            .filter(|address| Some(*address) != instead_of)
        {
            match Conversation::open(address, &self.settings, instead_of.is_some()).await {
                Ok(conversation) => return Ok(conversation),
                Err(error) => causes.push(format!("{address}: {}", Chain(&error))),
            }
        }
        causes.sort();
        Err(causes.join("; "))
    }

    /// Waits until the key is accepted, and then serves the master.
    async fn attend(&mut self, mut conversation: Conversation) -> Result<Ended, LoginError> {
        let at = conversation.address();
        let (session, grant) = loop {
            match conversation.next(&self.settings.key).await? {
                Turn::Wait(Wait::Rejected) if !self.settings.rejected_retry => {
                    return Err(LoginError::Rejected);
                }
                Turn::Wait(wait) => self.report(login::explain(&wait, &self.settings)),
                Turn::Admitted(admitted) => break *admitted,
            }
        };
        drop(conversation);
        self.masters.learn(&grant.masters);
        let connection = Connection::open(at, self.settings.publish_port, session, &grant).await?;
        tracing::info!("logged in at {at}, in epoch {}", grant.aes_key.epoch);
        self.backoff.reset();
        self.troubles.clear();

        let find_quorum = async || loop {
            sleep(backoff::around(grant.heartbeat)).await;
            if let Ok(conversation) = self.try_masters(Some(at)).await {
                break conversation;
            }
        };
        let Err(ended) = connection.serve(self, find_quorum).await;
        Ok(ended)
    }

    fn report(&mut self, trouble: String) {
        if self.troubles.is_new(&trouble) {
            tracing::warn!("{trouble}");
        }
    }
}
