//! Runs one link: reads what the branch says, and keeps its roster and its pulse.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use brine_os::log::Chain;
use brine_protocol::branch::{Down, PULSE, Up};
use brine_protocol::operator::MAX_MESSAGE_BYTES;
use brine_protocol::roster::{BranchListing, Listing};
use brine_protocol::{Fingerprint, FleetPath};
use brine_wire::tls::{HANDSHAKE_LIMIT, TlsChannel, TlsStream};
use brine_wire::{Receiving, Sending, WireError};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::clock::LowerClock;
use super::link::Link;
use super::offer::{Offer, Unfit};
use super::relay;
use crate::master::Master;
use crate::uplink::{live_limit, silence_limit};

/// The most links of one branch at one master.
const MAX_LINKS: usize = 32;

/// How often the whole roster is compared with the offer, in case another link wrote it wrong.
const COMPARE_EVERY: Duration = Duration::from_secs(5);

const NOTES_PER_WRITE: usize = 500;

#[derive(Debug, thiserror::Error)]
enum Ended {
    #[error(transparent)]
    Wire(#[from] WireError),
    #[error("its key was deleted or rejected")]
    Revoked,
    #[error(transparent)]
    Unfit(#[from] Unfit),
    #[error("{0:#}")]
    History(#[from] anyhow::Error),
}

/// Takes the link off the master's list, also if its task is aborted.
struct Listed<'a>(&'a Master, Arc<Link>);

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        self.0
            .branches
            .links
            .lock()
            .retain(|link| !Arc::ptr_eq(link, &self.1));
        self.1.close();
    }
}

/// Serves a syndic whose branch has been accepted since the index `since`.
pub(crate) async fn serve(
    master: Arc<Master>,
    branch: FleetPath,
    since: u64,
    mut channel: TlsChannel,
) -> Result<(), WireError> {
    let Up::Open {
        identity,
        master: lower,
        ..
    } = WireError::within(HANDSHAKE_LIMIT, channel.receive()).await?
    else {
        return Err(WireError::Protocol);
    };
    channel.set_limit(MAX_MESSAGE_BYTES);
    let (mut sending, mut receiving) = channel.split();
    let lower: String = lower.escape_debug().take(300).collect();
    let (link, queues) = Link::new(branch.clone(), since, lower.clone());
    let listed = Listed(&master, Arc::new(link));
    let link = &listed.1;
    {
        let mut links = master.branches.links.lock();
        if links.iter().filter(|other| other.branch == branch).count() >= MAX_LINKS {
            return Err(WireError::Closed);
        }
        links.push(link.clone());
    }
    tracing::debug!("the branch {} links from {lower}", branch.name());

    let Err(ended) = tokio::select! {
        biased;
        ended = watch_key(&master, link) => ended,
        ended = read(&master, link, identity, &mut receiving) => ended,
        ended = write(queues.outgoing, &mut sending) => ended,
        ended = relay::all(&master, link, queues.jobs) => ended.map_err(Ended::from),
        never = pulse(&master, link) => Ok(never),
    };
    drop(listed);
    let refusal = match ended {
        Ended::Unfit(unfit) => refuse(&master, &branch, since, unfit).await,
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
        // To hang up with messages unread would reset the connection, and the refusal with it.
        loop {
            receiving.receive_encoded().await?;
        }
    })
    .await
}

async fn watch_key(master: &Master, link: &Link) -> Result<Infallible, Ended> {
    let mut changes = master.keys.watch_minion(&link.branch);
    while master.keys.read().accepted_since(link.branch.as_str()) == Some(link.since) {
        changes.woken().await;
    }
    Err(Ended::Revoked)
}

async fn pulse(master: &Master, link: &Link) -> Infallible {
    loop {
        drop(link.outgoing.try_send(Down::Pulse {
            clock: master.clock.now(),
            is_fit: master.is_fit(),
            masters: master.masters_to_announce(),
            level: brine_protocol::Level::ONE,
        }));
        sleep(PULSE).await;
    }
}

async fn write(
    mut outgoing: mpsc::Receiver<Down>,
    sending: &mut Sending<TlsStream>,
) -> Result<Infallible, Ended> {
    loop {
        sending
            .send(&outgoing.recv().await.ok_or(WireError::Closed)?)
            .await?;
    }
}

async fn read(
    master: &Arc<Master>,
    link: &Link,
    identity: Fingerprint,
    receiving: &mut Receiving<TlsStream>,
) -> Result<Infallible, Ended> {
    let mut offer = Offer::new(link.branch.clone(), identity);
    let (mut is_whole, mut compared) = (false, None::<Instant>);
    loop {
        let message = WireError::within(silence_limit(master), receiving.receive()).await?;
        link.heard(master.clock.now(), live_limit(master));
        let (mut paths, mut is_current) = (BTreeSet::new(), false);
        match message {
            Up::Open { .. } => return Err(WireError::Protocol.into()),
            Up::Answer(id, response) => link.deliver(id, response).await,
            Up::Pulse {
                echo,
                clock,
                has_quorum,
                ..
            } => {
                let now = master.clock.now();
                link.clock.send_modify(|known| {
                    *known = Some(LowerClock::observe(*known, echo, clock, now))
                });
                is_current = has_quorum;
            }
            Up::Roster { changes, is_last } => {
                offer.change(changes)?;
                (is_whole, is_current) = (is_last, true);
                if is_last {
                    paths = offer.take_changed(master.identity())?;
                }
            }
        }
        if is_whole && is_current && compared.is_none_or(|then| then.elapsed() > COMPARE_EVERY) {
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
                    .chain(noted(master, &link.branch, link.since)),
            );
        }
        revise(master, link.since, paths, |path| offer.get(path).cloned()).await?;
    }
}

fn noted(master: &Master, branch: &FleetPath, since: u64) -> Vec<FleetPath> {
    master
        .roster
        .read()
        .under(branch, since)
        .map(|(path, _)| path.clone())
        .collect()
}

/// Goes backwards, so that a branch counts as heard only once all that is in it is noted.
async fn revise(
    master: &Arc<Master>,
    since: u64,
    paths: BTreeSet<FleetPath>,
    listing: impl Fn(&FleetPath) -> Option<Listing>,
) -> anyhow::Result<()> {
    let mut paths = paths.into_iter().rev();
    loop {
        let notes = paths
            .by_ref()
            .filter_map(|path| master.revision(&path, listing(&path).as_ref(), since));
        let notes: Vec<_> = notes.take(NOTES_PER_WRITE).collect();
        if notes.is_empty() {
            return Ok(());
        }
        master.append(notes, true).await?;
    }
}

/// Returns the reason, for the syndic.
async fn refuse(master: &Arc<Master>, branch: &FleetPath, since: u64, unfit: Unfit) -> String {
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
    // It counts as empty, so that no job goes round, and none waits for its roster.
    let paths = noted(master, branch, since)
        .into_iter()
        .chain([branch.clone()])
        .collect();
    if let Err(error) = revise(master, since, paths, |path| {
        (path == branch).then_some(Listing::Branch(BranchListing::Refused))
    })
    .await
    {
        tracing::error!("{error:#}");
    }
    if master
        .branches
        .refusals
        .lock()
        .insert(branch.clone(), refusal.clone())
        .as_ref()
        != Some(&refusal)
    {
        tracing::error!("{refusal}");
    }
    refusal
}
