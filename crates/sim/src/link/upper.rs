//! The upper master's end of a link.

use std::collections::BTreeMap;
use std::sync::Arc;

use brine_jobflow::Cluster;
use brine_jobflow::links::{Link, relay_all};
use brine_protocol::branch::{Down, PULSE, Question, Up};
use brine_protocol::parts::Assembly;
use brine_protocol::roster::{BranchListing, Listing};
use brine_protocol::{Fingerprint, FleetPath, Level, LogIndex};
use tokio::sync::mpsc;

use super::{live_limit, silence_limit};
use crate::checker;
use crate::master::Running;
use crate::network::Pipe;

pub(super) struct Ends {
    pub(super) branch: FleetPath,
    pub(super) since: LogIndex,
    pub(super) identity: Fingerprint,
    pub(super) level: Level,
    pub(super) down: Pipe<Down>,
    pub(super) from_below: mpsc::UnboundedReceiver<Up>,
}

pub(super) async fn serve(master: Arc<Running>, ends: Ends) {
    let Ends {
        branch,
        since,
        identity,
        level,
        down,
        from_below,
    } = ends;
    let (link, mut queues) = Link::new(branch, since, String::new(), level);
    let Some(link) = master.links.add(link) else {
        return;
    };
    let watch_key = async {
        let ledger = master.node.ledger();
        let mut changes = ledger.watch_minion(&link.branch);
        while ledger.read().accepted_since(link.branch.as_str()) == Some(since) {
            changes.woken().await;
        }
    };
    let write = async {
        let mut assembly = Assembly::default();
        while let Some(message) = queues.outgoing.next().await {
            let Some(message) = assembly
                .take(message, usize::MAX)
                .expect("the link made these parts")
            else {
                continue;
            };
            if let Down::Ask(_, Question::Follow(relayed)) = &message {
                checker::relayed(relayed, &link);
            }
            down.send(message);
        }
    };
    let pulse = async {
        loop {
            link.send_pulse(&*master.node, master.tasks.now());
            master.tasks.sleep(PULSE).await;
        }
    };
    tokio::select! {
        biased;
        () = watch_key => {}
        _ = read(&master, &link, identity, from_below) => {}
        () = write => {}
        Err(error) = relay_all(&master.feeds, &link, queues.jobs) => panic!("a relay failed: {error}"),
        () = pulse => {}
    }
}

async fn read(
    master: &Running,
    link: &Link,
    identity: Fingerprint,
    mut from_below: mpsc::UnboundedReceiver<Up>,
) -> Option<()> {
    let (tier, tasks) = (&master.node.tier, &master.tasks);
    let mut offer = None;
    loop {
        let message = tasks
            .timeout(silence_limit(tier), from_below.recv())
            .await??;
        link.heard(tasks.now(), live_limit(tier));
        let mut is_current = false;
        match message {
            Up::Open { .. } | Up::Part(_) => return None,
            Up::Answer(id, response) => link.deliver(id, response).await,
            Up::Pulse {
                echo,
                clock,
                has_quorum,
                level,
            } => {
                link.pulse_answered(echo, clock, level, tasks.now());
                is_current = has_quorum;
            }
            Up::Roster { changes, .. } => {
                let listed = changes.into_iter();
                let mut whole: BTreeMap<_, _> = listed
                    .filter_map(|(path, listing)| path.under(&link.branch).ok().zip(listing))
                    .collect();
                whole.insert(
                    link.branch.clone(),
                    Listing::Branch(BranchListing::Cluster(identity)),
                );
                offer = Some(whole);
                is_current = true;
            }
        }
        if let Some(offer) = offer.as_ref().filter(|_| is_current) {
            revise(master, link, offer).await;
        }
    }
}

/// Makes the roster say of the branch what it has offered.
async fn revise(master: &Running, link: &Link, offer: &BTreeMap<FleetPath, Listing>) {
    let feeds = &master.feeds;
    let entries: Vec<_> = {
        let roster = feeds.roster().read();
        let listed = roster.under(&link.branch, link.since).map(|(path, _)| path);
        let gone = listed.filter(|path| !offer.contains_key(*path));
        let paths = gone.chain(offer.keys().rev());
        paths
            .filter_map(|path| feeds.revision(path, offer.get(path), link.since))
            .collect()
    };
    if !entries.is_empty() {
        feeds
            .append(entries, true)
            .await
            .expect("the disk does not fail");
    }
}
