//! Finds a master that will hear a login, and waits there until the key is accepted.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use brine_config::MinionConfig;
use brine_os::log::{Chain, Repeats};
use brine_os::minion_key;
use brine_protocol::KeyError;
use brine_protocol::enrol::{JoinToken, Succession};
use brine_protocol::login::{ChannelBinding, Hello};
use brine_protocol::login::{Instance, Wait};
use brine_protocol::root::Pins;
use brine_protocol::{Address, Fingerprint, FleetPath, MinionKey, VerifyingKey};
use brine_wire::WireError;
use brine_wire::tls::{HANDSHAKE_LIMIT, QUEUE_LIMIT};
use tokio::time::sleep;

use crate::backoff::{self, Backoff};
use crate::login::{self, Admission, Conversation, LoginError, Purpose, Turn};
use crate::masters::Masters;
use crate::race;

pub type Renewed = Arc<dyn Fn() -> Option<(MinionKey, Succession)> + Send + Sync>;

#[derive(Clone)]
pub struct Settings {
    /// A minion, or a branch.
    pub id: FleetPath,
    pub key: Arc<MinionKey>,
    /// Is asked before each login. What it gives takes the place of `key`.
    pub renewed: Renewed,
    pub join_token: Option<JoinToken>,
    pub masters: Vec<Address>,
    /// Where the bus is found when a port forward hides the port that its master announces.
    pub publish_port: Option<u16>,
    pub trust: Trust,
    /// Where the addresses of the other masters are kept across restarts.
    pub masters_file: Option<PathBuf>,
    pub longest_pause: Duration,
    /// Whether to wait, and not give up, when the key is rejected.
    pub rejected_retry: bool,
}

impl Settings {
    pub fn of_minion(config: &MinionConfig, key: MinionKey) -> Self {
        let (token, own) = (
            join_token(config),
            config
                .key_file
                .is_none()
                .then(|| config.daemon.pki_dir.clone()),
        );
        let pinned = Trust::Pinned {
            first: token.clone().map(|token| token.map(|token| token.cluster)),
            file: config.daemon.pki_dir.join(minion_key::PIN_FILE),
            finger: config.master_finger,
        };
        Self {
            id: config.id.clone().into(),
            key: key.into(),
            renewed: Arc::new(move || minion_key::renewed(own.as_ref()?)),
            join_token: token.ok().flatten(),
            masters: config.masters.clone(),
            publish_port: config.publish_port,
            trust: if config.open_mode {
                Trust::Anyone
            } else {
                pinned
            },
            masters_file: Some(config.daemon.cachedir.join("masters")),
            longest_pause: config.acceptance_wait_time,
            rejected_retry: config.rejected_retry,
        }
    }

    pub(crate) fn hello(
        &self,
        binding: &ChannelBinding,
        needs_fit_master: bool,
        instance: Instance,
    ) -> Result<Hello, KeyError> {
        let (key, succession) = (self.renewed)().unzip();
        let mut hello = Hello::new(
            self.id.clone(),
            key.as_ref().unwrap_or(&self.key),
            binding,
            needs_fit_master,
            instance,
        )?;
        hello.succession = succession;
        Ok(hello)
    }
}

fn join_token(config: &MinionConfig) -> Result<Option<JoinToken>, String> {
    let Some(path) = config
        .join_token_file
        .as_ref()
        .filter(|_| config.join_token.is_none())
    else {
        return Ok(config.join_token.clone());
    };
    let token = std::fs::read_to_string(path)
        .map_err(|error| error.to_string())
        .and_then(|text| Ok(text.parse()?));
    token
        .map(Some)
        .map_err(|cause| format!("{}: {cause}", path.display()))
}

/// Which cluster to believe. A `finger` overrules a pin; with neither, it is the first that is met.
#[derive(Clone)]
pub enum Trust {
    Pinned {
        file: PathBuf,
        finger: Option<Fingerprint>,
        /// The cluster that a join token names, which counts until one is pinned. An error lets none be pinned.
        first: Result<Option<Fingerprint>, String>,
    },
    /// For a branch, whose pin is in its ledger.
    Given {
        pin: Option<VerifyingKey>,
        pins: Pins,
        finger: Option<Fingerprint>,
    },
    Anyone,
}

pub struct Dialer {
    pub settings: Settings,
    instance: Instance,
    masters: Masters,
    backoff: Backoff,
    troubles: Repeats,
    /// Whether the last login timed out. The next one then waits longer: two silent masters are more
    /// likely busy than hung, and a login that starts over adds to their load.
    has_timed_out: AtomicBool,
}

impl Dialer {
    pub fn new(settings: Settings) -> Self {
        Self {
            masters: Masters::load(settings.masters.clone(), settings.masters_file.clone()),
            backoff: Backoff::new(settings.longest_pause),
            troubles: Repeats::default(),
            has_timed_out: false.into(),
            instance: rand::random(),
            settings,
        }
    }

    /// Tries each master once, and pauses if none answers.
    pub async fn reach(&mut self) -> Option<Conversation> {
        match self.try_masters(Purpose::Return, None).await {
            Ok(conversation) => return Some(conversation),
            Err(causes) => self.report(format!("cannot log in; trying again. {causes}")),
        }
        self.pause().await;
        None
    }

    /// Looks for a master that has a quorum and is not draining, about once in `every`, until there is one.
    pub async fn find_fit_master(&self, instead_of: SocketAddr, every: Duration) -> Conversation {
        loop {
            sleep(backoff::around(every)).await;
            if let Ok(conversation) = self.try_masters(Purpose::Leave, Some(instead_of)).await {
                return conversation;
            }
        }
    }

    /// Asks each configured master once whether it has less than its share of the minions.
    pub(crate) async fn find_less_crowded_master(
        &self,
        instead_of: SocketAddr,
    ) -> Option<Conversation> {
        self.try_masters(Purpose::Spread, Some(instead_of))
            .await
            .ok()
    }

    /// See [`Masters::first_choice`].
    pub(crate) async fn first_choice(
        &self,
        master: &Address,
        lost: SocketAddr,
    ) -> Option<SocketAddr> {
        self.masters.first_choice(master, lost).await
    }

    async fn try_masters(
        &self,
        purpose: Purpose,
        current: Option<SocketAddr>,
    ) -> Result<Conversation, String> {
        let (mut addresses, mut causes) = self.masters.resolve(purpose, current).await;
        while let Some((address, stream)) =
            Box::pin(race::connect(&mut addresses, &mut causes)).await
        {
            let patience = match self.has_timed_out.load(Ordering::Relaxed) {
                true => QUEUE_LIMIT,
                false => HANDSHAKE_LIMIT,
            };
            // This future is large and short-lived. The box keeps it out of every minion's task.
            let open = Conversation::open(
                (address, stream),
                &self.settings,
                purpose,
                self.instance,
                patience,
            );
            let opened = Box::pin(open).await;
            let timed_out = matches!(opened, Err(LoginError::Wire(WireError::Timeout(_))));
            self.has_timed_out.store(timed_out, Ordering::Relaxed);
            match opened {
                Ok(conversation) => return Ok(conversation),
                Err(error) => causes.push(format!("{address}: {}", Chain(&error))),
            }
        }
        causes.sort();
        Err(causes.join("; "))
    }

    pub async fn wait_for_admission(
        &mut self,
        mut conversation: Conversation,
    ) -> Result<Admission, LoginError> {
        loop {
            match conversation.next().await? {
                Turn::Wait(Wait::Rejected) if !self.settings.rejected_retry => {
                    return Err(LoginError::Rejected);
                }
                Turn::Wait(wait) => self.report(login::explain(
                    &wait,
                    &self.settings,
                    conversation.cluster_key().fingerprint(),
                )),
                Turn::Welcomed(grant) => return Ok(Admission::Session(grant)),
                Turn::Linked => return Ok(Admission::Link(Box::new(conversation.into_channel()))),
            }
        }
    }

    pub fn learn(&self, masters: &[Address]) {
        self.masters.learn(masters);
    }

    /// Tries this master last, until [`Dialer::succeeded`].
    pub fn avoid(&self, master: SocketAddr) {
        self.masters.avoid(master);
    }

    /// Each pause is longer than the one before, until [`Dialer::succeeded`].
    pub async fn pause(&mut self) {
        sleep(self.backoff.next_pause()).await;
    }

    pub fn succeeded(&mut self) {
        self.backoff.reset();
        self.masters.avoid_none();
        self.troubles.clear();
    }

    /// Logs a trouble, unless it is the one before.
    pub fn report(&mut self, trouble: String) {
        if self.troubles.is_new(&trouble) {
            tracing::warn!("{trouble}");
        }
    }
}
