//! How an empty master finds its cluster: it joins one that a peer is in, or founds one with them.
//!
//! Both ends of these connections prove a key that comes from `cluster_id` and `cluster_secret`.

mod decide;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use brine_config::ClusterConfig;
use brine_os::log::{Chain, Repeats};
use brine_protocol::{Address, Fingerprint, KdfSalt, Secret, SigningKey};
use brine_raft::{Contact, NodeId};
use brine_wire::WireError;
use brine_wire::tls::{HANDSHAKE_LIMIT, IncomingTls, PeerTls};
use futures_util::future::join_all;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use self::decide::{Answer, Step};
use crate::master::Stage;
use crate::root_key::RootKey;

/// Served only by a master that is in a cluster. The answer is the root key.
const JOIN: &str = "brine-join/1";

/// Served only by a master that is in none. The answer is its [`Intent`].
const FORM: &str = "brine-form/1";

const PROBE_LIMIT: Duration = Duration::from_secs(3);
const SURVEY_LIMIT: Duration = Duration::from_millis(1500);
const ROUND_PAUSE: Duration = Duration::from_millis(100);

/// Masters that are started together find each other within this time, and say nothing of it.
const QUIET_START: Duration = Duration::from_secs(3);

/// The most addresses that one round asks.
const MAX_ADDRESSES: usize = 128;

/// What an empty master tells the others.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Intent {
    node: NodeId,
    contact: Contact,
    peers: Vec<Address>,
    /// With whom it would found a cluster, once all of them have answered.
    founders: Option<BTreeSet<NodeId>>,
    #[serde(skip)]
    pub(crate) waiting_for: String,
}

pub(crate) enum Outcome {
    Join(RootKey),
    Found(BTreeMap<NodeId, Contact>),
}

pub(crate) struct Formation {
    peers: Vec<Address>,
    peer_tls: PeerTls,
    /// Tells whether two masters have the same secret, and reveals no more than a handshake does.
    pub(crate) secret_fingerprint: Fingerprint,
}

impl Formation {
    pub(crate) fn new(cluster: &ClusterConfig) -> Self {
        // Whoever reaches the port sees the public key, and can test guesses against it.
        let salt = KdfSalt(Sha256::digest(format!("brine cluster {}", cluster.id)).into());
        let key = SigningKey::from_seed(&Secret::from_password(
            cluster.secret.expose().as_bytes(),
            &salt,
        ));
        Self {
            peers: cluster.peers.clone(),
            secret_fingerprint: key.public().fingerprint(),
            peer_tls: PeerTls::new(&key),
        }
    }

    /// Asks the peers until it is clear what to do. A master that has lost its ledger
    /// or its root key may only join, and `loss` says which.
    pub(crate) async fn run(
        &self,
        node: NodeId,
        contact: Contact,
        loss: Option<String>,
        stage: &watch::Sender<Stage>,
    ) -> anyhow::Result<Outcome> {
        let waiting_for = "asking its peers".into();
        let mut intent = Intent {
            node,
            contact,
            peers: self.peers.clone(),
            founders: None,
            waiting_for,
        };
        let (started, mut repeats) = (Instant::now(), Repeats::default());
        loop {
            if loss.is_none() {
                stage.send_replace(Stage::Forming(intent.clone()));
            }
            (intent.founders, intent.waiting_for) = match decide::next_step(
                &intent,
                self.ask_all(&intent).await,
            ) {
                Step::Join(root) => return Ok(Outcome::Join(root)),
                Step::Found(founders) => {
                    return loss.map_or(Ok(Outcome::Found(founders)), |loss| {
                        Err(anyhow::Error::msg(loss))
                    });
                }
                Step::Wait { .. } if let Some(loss) = &loss => (
                    None,
                    format!("waiting for a peer that is in one, as {loss}"),
                ),
                Step::Wait { founders, cause } => (founders, cause),
                Step::Refused(by) => anyhow::bail!(
                    "the cluster_secret or cluster_id here differs from that of {by}; every master \
                     needs the same two"
                ),
            };
            if started.elapsed() > QUIET_START && repeats.is_new(&intent.waiting_for) {
                tracing::warn!("this master has no cluster yet: {}", intent.waiting_for);
            }
            sleep(ROUND_PAUSE).await;
        }
    }

    /// Asks the listed peers, and those that the empty ones list in turn.
    async fn ask_all(&self, own: &Intent) -> BTreeMap<Address, Answer> {
        let mut answers = BTreeMap::new();
        let mut next: BTreeSet<_> = own.peers.iter().cloned().collect();
        loop {
            next.retain(|address| {
                *address != own.contact.address && !answers.contains_key(address)
            });
            if next.is_empty() {
                return answers;
            }
            let is_too_many = answers.len() + next.len() > MAX_ADDRESSES;
            let round = join_all(std::mem::take(&mut next).into_iter().map(async |address| {
                let answer = if is_too_many {
                    Answer::Silent("too many peers".into())
                } else {
                    self.ask(&address).await
                };
                (address, answer)
            }));
            for (address, answer) in round.await {
                if let Answer::Empty(intent) = &answer {
                    next.extend(intent.peers.iter().cloned());
                }
                answers.insert(address, answer);
            }
        }
    }

    async fn ask(&self, address: &Address) -> Answer {
        match self.hear(address, JOIN, PROBE_LIMIT).await {
            Ok(root) => return Answer::InCluster(root),
            Err(WireError::Stranger(_)) => return Answer::OtherSecret { in_cluster: true },
            Err(_) => {}
        }
        match self.hear(address, FORM, PROBE_LIMIT).await {
            Ok(intent) => Answer::Empty(intent),
            Err(WireError::Stranger(_)) => Answer::OtherSecret { in_cluster: false },
            Err(error) => Answer::Silent(Chain(&error).to_string()),
        }
    }

    async fn hear<T: DeserializeOwned>(
        &self,
        from: &Address,
        protocol: &str,
        limit: Duration,
    ) -> Result<T, WireError> {
        WireError::within(limit, async {
            self.peer_tls.connect(from, protocol).await?.receive().await
        })
        .await
    }

    /// Those of the listed peers and of `more` that share the secret and are in a cluster, each
    /// with its root key.
    pub(crate) async fn peers_in_clusters(&self, more: Vec<Address>) -> Vec<(Address, RootKey)> {
        let addresses: BTreeSet<_> = self.peers.iter().cloned().chain(more).collect();
        let asked = addresses.into_iter().map(async |address| {
            Some((
                address.clone(),
                self.hear(&address, JOIN, SURVEY_LIMIT).await.ok()?,
            ))
        });
        join_all(asked).await.into_iter().flatten().collect()
    }

    /// Hangs up on a caller whose protocol is not the one for this stage.
    pub(crate) async fn answer(&self, caller: IncomingTls, stage: Stage) -> Result<(), WireError> {
        match (stage.master(), stage) {
            (Some(master), _) if caller.wants(JOIN) => self.tell(caller, &master.root).await,
            (_, Stage::Forming(intent)) if caller.wants(FORM) => self.tell(caller, &intent).await,
            _ => Ok(()),
        }
    }

    async fn tell<T: Serialize>(&self, caller: IncomingTls, answer: &T) -> Result<(), WireError> {
        WireError::within(HANDSHAKE_LIMIT, async {
            self.peer_tls
                .accept(caller)
                .await?
                .send_encoded(brine_protocol::codec::encode(answer))
                .await
        })
        .await
    }
}
