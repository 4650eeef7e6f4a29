//! How an empty master finds its cluster: it joins one that a peer is in, or founds one with them.
//!
//! Both ends of these connections prove a key that comes from `cluster_id` and `cluster_secret`.

mod decide;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use brine_config::ClusterConfig;
use brine_os::log::{Chain, Repeats};
use brine_protocol::membership::Contact;
use brine_protocol::{Address, Fingerprint, KdfSalt, Level, Leveled, NodeId, Secret, SigningKey};
use brine_wire::WireError;
use brine_wire::tls::{HANDSHAKE_LIMIT, IncomingTls, PeerTls};
use futures_util::future::join_all;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::time::{Instant, sleep};

use self::decide::{Answer, Step};
use super::root_key::RootKey;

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
    /// The highest level that it supports.
    #[serde(default, skip_serializing_if = "Level::is_one")]
    level: Level,
    #[serde(skip)]
    pub(crate) waiting_for: String,
}

impl Leveled for Intent {
    fn level(&self) -> Level {
        Level::ONE
    }
}

pub(crate) enum Outcome {
    Join(RootKey),
    /// Each founder, with the highest level that it supports.
    Found(BTreeMap<NodeId, (Contact, Level)>),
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

    /// Asks the peers until it is clear what to do. `announce` is given what to tell the peers meanwhile.
    /// A master that has lost its ledger or its root key may only join, and `loss` says which.
    pub(crate) async fn run(
        &self,
        node: NodeId,
        contact: Contact,
        loss: Option<String>,
        announce: impl Fn(Intent),
    ) -> anyhow::Result<Outcome> {
        let waiting_for = "asking its peers".into();
        let mut intent = Intent {
            node,
            contact,
            peers: self.peers.clone(),
            founders: None,
            level: Level::HIGHEST,
            waiting_for,
        };
        let (started, mut repeats) = (Instant::now(), Repeats::default());
        loop {
            if loss.is_none() {
                announce(intent.clone());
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

    /// Answers for a master that is in a cluster. Hangs up on a caller that wants anything else.
    pub(crate) async fn give_root_key(
        &self,
        caller: IncomingTls,
        root: &RootKey,
    ) -> Result<(), WireError> {
        self.tell(caller, JOIN, root).await
    }

    /// Answers for a master that is in no cluster. Hangs up on a caller that wants anything else.
    pub(crate) async fn give_intent(
        &self,
        caller: IncomingTls,
        intent: &Intent,
    ) -> Result<(), WireError> {
        self.tell(caller, FORM, intent).await
    }

    async fn tell<T: Serialize + Leveled>(
        &self,
        mut caller: IncomingTls,
        protocol: &str,
        answer: &T,
    ) -> Result<(), WireError> {
        if !caller.choose(protocol) {
            return Ok(());
        }
        WireError::within(HANDSHAKE_LIMIT, async {
            self.peer_tls.accept(caller).await?.send(answer).await
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_keep_the_bytes_of_every_release() {
        brine_golden::check::<Intent>("formation-intent");
        brine_golden::check::<RootKey>("formation-root-key");
    }
}
