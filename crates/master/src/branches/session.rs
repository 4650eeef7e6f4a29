//! Runs one link: reads what the branch says, and keeps its roster and its pulse.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use brine_config::MasterConfig;
use brine_jobflow::FeedError;
use brine_jobflow::links::{Link, Outgoing, relay_all};
use brine_os::log::Chain;
use brine_protocol::branch::{Down, PULSE, Up};
use brine_protocol::operator::MAX_MESSAGE_BYTES;
use brine_protocol::parts::Assembly;
use brine_protocol::roster::{BranchListing, Listing};
use brine_protocol::session::MISSED_HEARTBEATS;
use brine_protocol::{Fingerprint, FleetPath, LogIndex};
use brine_wire::tls::{HANDSHAKE_LIMIT, TlsChannel, TlsStream};
use brine_wire::{Receiving, Sending, WireError};
use tokio::time::{Instant, sleep};

use super::Branches;
use super::offer::{MAX_PATHS, Offer, Unfit};
use crate::cluster::ClusterView;

/// How often the whole roster is compared with the offer, in case another link wrote it wrong.
const COMPARE_EVERY: Duration = Duration::from_secs(5);

const ENTRIES_PER_WRITE: usize = 500;

/// For how long after its last message a link counts as live.
fn live_limit(config: &MasterConfig) -> Duration {
    config.heartbeat_interval.clamp(3 * PULSE, 10 * PULSE)
}

/// For how long either end keeps a silent link.
pub(crate) fn silence_limit(config: &MasterConfig) -> Duration {
    (config.heartbeat_interval * MISSED_HEARTBEATS).clamp(4 * PULSE, 30 * PULSE)
}

#[derive(Debug, thiserror::Error)]
enum Ended {
    #[error(transparent)]
    Wire(#[from] WireError),
    #[error("its key was deleted or rejected")]
    Revoked,
    #[error(transparent)]
    Unfit(#[from] Unfit),
    #[error(transparent)]
    History(#[from] FeedError),
}

impl Branches {
    /// Serves a syndic whose branch has been accepted since the index `since`.
    pub(crate) async fn serve(
        &self,
        branch: FleetPath,
        since: LogIndex,
        key: Fingerprint,
        mut channel: TlsChannel,
    ) -> Result<(), WireError> {
        let Up::Open {
            identity,
            master: lower,
            level,
        } = WireError::within(HANDSHAKE_LIMIT, channel.receive()).await?
        else {
            return Err(WireError::Protocol);
        };
        channel.set_limit(MAX_MESSAGE_BYTES);
        let (mut sending, mut receiving) = channel.split();
        let lower: String = lower.escape_debug().take(300).collect();
        let (link, queues) = Link::new(branch.clone(), since, lower.clone(), level);
        let link = self.links.add(link).ok_or(WireError::Closed)?;
        tracing::debug!("the branch {} links from {lower}", branch.name());

        let Err(ended) = tokio::select! {
            biased;
            ended = self.watch_key(&link, key) => ended,
            ended = self.read(&link, identity, &mut receiving) => ended,
            ended = write(queues.outgoing, &mut sending) => ended,
            ended = relay_all(&self.feeds, &link, queues.jobs) => ended.map_err(Ended::from),
            never = self.pulse(&link) => Ok(never),
        };
        drop(link);
        let refusal = match ended {
            Ended::Unfit(unfit) => self.refuse(&branch, since, unfit).await,
            Ended::Revoked => format!(
                "the key of the branch {} was deleted or rejected",
                branch.name()
            ),
            other => {
                tracing::warn!(
                    "the link of the branch {} from {lower} has ended: {}",
                    branch.name(),
                    Chain(&other).to_string().escape_debug()
                );
                return Ok(());
            }
        };
        WireError::within(HANDSHAKE_LIMIT, async {
            sending.send(&Down::Refused(refusal)).await?;
            // To hang up with messages unread would reset the connection, and lose the refusal.
            loop {
                receiving.receive_encoded().await?;
            }
        })
        .await
    }

    async fn watch_key(&self, link: &Link, key: Fingerprint) -> Result<Infallible, Ended> {
        let mut changes = self.cluster.ledger().watch_minion(&link.branch);
        while self.cluster.read().accepted_since(link.branch.as_str()) == Some(link.since) {
            // The branch has replaced its key. Its syndics link anew, and a thief of the old one cannot.
            if self.cluster.read().was_deleted(&link.branch, key) {
                return Err(WireError::Closed.into());
            }
            changes.woken().await;
        }
        Err(Ended::Revoked)
    }

    async fn pulse(&self, link: &Link) -> Infallible {
        loop {
            link.send_pulse(&*self.cluster, self.cluster.clock.now());
            sleep(PULSE).await;
        }
    }

    async fn read(
        &self,
        link: &Link,
        identity: Fingerprint,
        receiving: &mut Receiving<TlsStream>,
    ) -> Result<Infallible, Ended> {
        let (config, clock) = (&self.cluster.config, self.cluster.clock);
        let mut offer = Offer::new(link.branch.clone(), identity);
        let mut memory = self
            .roster_bytes
            .take(link.branch.clone())
            .ok_or(Unfit::TooLarge)?;
        let mut assembly = Assembly::default();
        let mut is_whole = false;
        let mut compared = None::<Instant>;
        loop {
            let message = receiving
                .receive_unless_stalled(silence_limit(config))
                .await?;
            link.heard(clock.now(), live_limit(config));
            let Some(message) = assembly
                .take(message, MAX_MESSAGE_BYTES)
                .map_err(WireError::from)?
            else {
                continue;
            };
            let mut paths = BTreeSet::new();
            let mut is_current = false;
            match message {
                Up::Open { .. } | Up::Part(_) => return Err(WireError::Protocol.into()),
                Up::Answer(id, response) => link.deliver(id, response).await,
                Up::Pulse {
                    echo,
                    clock: lower_clock,
                    has_quorum,
                    level,
                } => {
                    link.pulse_answered(echo, lower_clock, level, clock.now());
                    is_current = has_quorum;
                }
                Up::Roster { changes, is_last } => {
                    offer.change(changes)?;
                    if !memory.resize(offer.bytes()) {
                        return Err(Unfit::TooLarge.into());
                    }
                    is_whole = is_last;
                    is_current = true;
                    if is_last {
                        paths = offer.take_changed(self.cluster.identity())?;
                    }
                }
            }
            if is_whole && is_current && compared.is_none_or(|then| then.elapsed() > COMPARE_EVERY)
            {
                if self.feeds.roster().read().count_under(&link.branch) > MAX_PATHS {
                    return Err(Unfit::TooLarge.into());
                }
                if compared.replace(Instant::now()).is_none() {
                    tracing::info!(
                        "the branch {} is linked from {}",
                        link.branch.name(),
                        link.lower_master
                    );
                }
                paths.extend(
                    offer
                        .paths()
                        .cloned()
                        .chain(self.listed(&link.branch, link.since)),
                );
            }
            self.revise(link.since, paths, |path| offer.get(path).cloned())
                .await?;
        }
    }

    /// The paths that the roster holds in a branch.
    fn listed(&self, branch: &FleetPath, since: LogIndex) -> Vec<FleetPath> {
        let roster = self.feeds.roster().read();
        roster
            .under(branch, since)
            .map(|(path, _)| path.clone())
            .collect()
    }

    /// Writes the paths in reverse order. A branch's own entry, which marks it as heard from, thus
    /// comes after those of all that is in it.
    async fn revise(
        &self,
        since: LogIndex,
        paths: BTreeSet<FleetPath>,
        listing: impl Fn(&FleetPath) -> Option<Listing>,
    ) -> Result<(), FeedError> {
        let mut paths = paths.into_iter().rev();
        loop {
            let entries = paths
                .by_ref()
                .filter_map(|path| self.feeds.revision(&path, listing(&path).as_ref(), since));
            let entries: Vec<_> = entries.take(ENTRIES_PER_WRITE).collect();
            if entries.is_empty() {
                return Ok(());
            }
            self.feeds.append(entries, true).await?;
        }
    }

    /// Returns the reason, for the syndic.
    async fn refuse(&self, branch: &FleetPath, since: LogIndex, unfit: Unfit) -> String {
        let name = branch.name();
        let Unfit::Loop(own) = unfit else {
            let refusal = format!("refused the branch {name}: {unfit}");
            tracing::error!("{refusal}");
            return refusal;
        };
        let refusal = format!(
            "refused the branch {name}, which would close a loop: {} -> {}. Take `syndic_master` out of one of these clusters, and delete its key above",
            own.name(),
            own.as_str().trim_end_matches('/').replace('/', " -> "),
        );
        // The branch counts as empty, so that no job goes round the loop or waits for its roster.
        let paths = self
            .listed(branch, since)
            .into_iter()
            .chain([branch.clone()])
            .collect();
        let listing =
            |path: &FleetPath| (path == branch).then_some(Listing::Branch(BranchListing::Refused));
        if let Err(error) = self.revise(since, paths, listing).await {
            tracing::error!("{}", Chain(&error));
        }
        let before = self.refusals.lock().insert(branch.clone(), refusal.clone());
        if before.as_ref() != Some(&refusal) {
            tracing::error!("{refusal}");
        }
        refusal
    }
}

async fn write(
    mut outgoing: Outgoing<Down>,
    sending: &mut Sending<TlsStream>,
) -> Result<Infallible, Ended> {
    loop {
        sending
            .send(&outgoing.next().await.ok_or(WireError::Closed)?)
            .await?;
    }
}
