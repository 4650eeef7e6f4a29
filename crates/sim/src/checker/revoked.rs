//! Revoked: once a delete has returned, that minion can neither read nor run a later job, and gets
//! no newer AES key. This is judged on what masters put on the bus, whether or not it arrives.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use brine_jobflow::links::Link;
use brine_jobs::Job;
use brine_ledger::{Event, Record};
use brine_protocol::branch::Relayed;
use brine_protocol::login::Grant;
use brine_protocol::session::{Broadcast, Down, Session};
use brine_protocol::{Epoch, FleetPath, JobId, KdfSalt, Level, LogIndex, SessionId, VerifyingKey};

use super::{Promise, Truth, fail, with};
use crate::executor;
use crate::master::Node;
use crate::tier::Tier;
use crate::trace::{self, Seen, note};

#[derive(Default)]
pub(super) struct Keys {
    /// Every time that the key of each minion and branch was accepted, oldest first.
    acceptances: BTreeMap<FleetPath, Vec<Acceptance>>,
    /// Each session's minion and the index of its acceptance. This map is never iterated.
    sessions: HashMap<SessionId, (FleetPath, LogIndex, Session)>,
    /// The salt of each cluster's AES key in each epoch.
    salts: BTreeMap<(&'static str, Epoch), KdfSalt>,
    /// The key that signs each master's broadcasts.
    signers: BTreeMap<String, VerifyingKey>,
}

struct Acceptance {
    tier: &'static str,
    since: LogIndex,
    committed: Duration,
    epoch: Epoch,
    deletion: Option<Deletion>,
}

struct Deletion {
    index: LogIndex,
    /// The first epoch whose key the minion must not have.
    epoch: Epoch,
    returned: Option<Duration>,
}

impl Keys {
    fn of(&self, path: &FleetPath) -> impl Iterator<Item = &Acceptance> {
        self.acceptances.get(path).into_iter().flatten()
    }

    fn deletion(&self, path: &FleetPath, since: LogIndex) -> Option<&Deletion> {
        self.of(path)
            .find(|held| held.since == since)?
            .deletion
            .as_ref()
    }

    pub(super) fn is_deleted(&self, path: &FleetPath, since: LogIndex) -> bool {
        self.deletion(path, since).is_some()
    }

    /// Whether the key that the job was meant for is gone, or that of the branch on the way.
    pub(super) fn is_revoked(&self, job: &Job, minion: &FleetPath) -> bool {
        let is_cut_off = minion.first_branch().is_some_and(|branch| {
            !(self.of(&branch))
                .any(|held| held.since <= job.ledger_index && held.deletion.is_none())
        });
        is_cut_off
            || job
                .since(minion)
                .is_some_and(|since| self.is_deleted(minion, since))
    }

    /// The minions that have been accepted without a break since before `then`.
    pub(super) fn accepted_before(&self, then: Duration) -> impl Iterator<Item = &FleetPath> {
        let stands = move |held: &Acceptance| held.committed < then && held.deletion.is_none();
        let all = self.acceptances.iter();
        all.filter(move |(path, held)| !path.is_branch() && held.iter().any(stands))
            .map(|(path, _)| path)
    }
}

impl Truth {
    /// Whether the job was submitted after this delete had returned.
    fn is_later(&self, job: JobId, deletion: &Deletion) -> bool {
        let job = &self.jobs[&job];
        !job.publish.allow_stale && deletion.returned.is_some_and(|then| then < job.submitted)
    }

    fn check_recipient(&self, job: JobId, path: &FleetPath, since: LogIndex) {
        if (self.keys.deletion(path, since)).is_some_and(|deletion| self.is_later(job, deletion)) {
            fail(
                Promise::Revoked,
                format!("job {} is sent to {path} after its delete", job.0[0]),
            );
        }
    }

    fn check_direct(&self, session: SessionId, sealed: &[u8]) -> Option<()> {
        let (path, since, session) = self.keys.sessions.get(&session)?;
        let deletion = self.keys.deletion(path, *since)?;
        match session.open_down(sealed).ok()? {
            Down::Job(order) => self.check_recipient(order.job, path, *since),
            Down::AesKey(key) if key.epoch >= deletion.epoch => {
                fail(
                    Promise::Revoked,
                    format!("{path} is sent the key of epoch {}", key.epoch),
                );
            }
            _ => {}
        }
        Some(())
    }

    /// A deleted minion may overhear any broadcast, and still holds the keys of earlier epochs.
    fn check_broadcast(&self, node: &Node, bytes: &[u8]) -> Option<()> {
        let broadcast = Broadcast::decode(bytes).ok()?;
        let (tier, epoch) = (&node.tier, broadcast.epoch());
        let minions = self
            .keys
            .acceptances
            .iter()
            .filter(|(path, _)| !path.is_branch());
        for (path, held) in minions.flat_map(|(path, all)| all.iter().map(move |held| (path, held)))
        {
            if let Some(deletion) = &held.deletion
                && held.tier == tier.name
                && (held.epoch..deletion.epoch).contains(&epoch)
            {
                let key = tier
                    .root_key
                    .derive("aes", &self.keys.salts[&(tier.name, epoch)].0);
                let announcement = broadcast.open(&key, self.keys.signers.get(&node.machine.name)?);
                let job = announcement
                    .expect("a master signs and seals its broadcasts")
                    .order
                    .job;
                if self.is_later(job, deletion) {
                    fail(
                        Promise::Revoked,
                        format!("{path} can read the broadcast of job {}", job.0[0]),
                    );
                }
            }
        }
        Some(())
    }
}

/// A record is committed, after which the cluster is in `epoch`.
pub(crate) fn committed(tier: &Tier, index: LogIndex, record: &Record, epoch: Epoch) {
    with(|Truth { keys, .. }| {
        for event in &record.events {
            match event {
                Event::KeyAccepted { id, .. } => {
                    note!("{} accepts {id} at {index}", tier.name);
                    let all = keys.acceptances.entry(tier.path_of(id)).or_default();
                    if !all.is_empty() {
                        trace::count(Seen::KeyAcceptedAgain);
                    }
                    all.push(Acceptance {
                        tier: tier.name,
                        since: index,
                        committed: executor::now(),
                        epoch,
                        deletion: None,
                    });
                }
                Event::KeyDeleted { id, .. } => {
                    note!("{} deletes {id} at {index}", tier.name);
                    trace::count(Seen::KeyDeleted);
                    let all = keys.acceptances.entry(tier.path_of(id)).or_default();
                    if let Some(held) = all.last_mut() {
                        held.deletion.get_or_insert(Deletion {
                            index,
                            epoch,
                            returned: None,
                        });
                    }
                }
                Event::AesRotated { epoch, salt } => {
                    keys.salts.insert((tier.name, *epoch), *salt);
                }
                Event::LevelRaised { .. } => trace::count(Seen::LevelRaised),
                _ => {}
            }
        }
    });
}

pub(crate) fn delete_returned(path: &FleetPath, index: LogIndex) {
    with(|truth| {
        let all = truth.keys.acceptances.get_mut(path).into_iter().flatten();
        let deletions = all.filter_map(|held| held.deletion.as_mut());
        for deletion in deletions.filter(|deletion| deletion.index <= index) {
            deletion.returned.get_or_insert(executor::now());
        }
    });
}

/// A master has welcomed a minion. The epoch of its AES key tells under which acceptance.
pub(crate) fn granted(node: &Node, minion: &FleetPath, grant: &Grant) {
    let epoch = grant.aes_key.epoch;
    with(|Truth { keys, .. }| {
        keys.signers
            .insert(node.machine.name.clone(), grant.broadcast_signer);
        let covers = |held: &&Acceptance| {
            held.epoch <= epoch
                && held
                    .deletion
                    .as_ref()
                    .is_none_or(|deletion| epoch < deletion.epoch)
        };
        let since = keys.of(minion).find(covers).map(|held| held.since);
        match since {
            Some(since) => drop(
                keys.sessions
                    .insert(grant.session, (minion.clone(), since, grant.session())),
            ),
            None => fail(
                Promise::Revoked,
                format!("{minion} is welcomed with the key of epoch {epoch}"),
            ),
        }
    });
}

/// A master keeps a standby, under the acceptance at `since`.
pub(crate) fn stood_by(node: &Node, minion: &FleetPath, since: LogIndex, grant: &Grant) {
    with(|Truth { keys, .. }| {
        keys.signers
            .insert(node.machine.name.clone(), grant.broadcast_signer);
        keys.sessions
            .insert(grant.session, (minion.clone(), since, grant.session()));
    });
}

pub(crate) fn published_on_bus(node: &Node, to: Option<SessionId>, payload: &[u8]) {
    with(|truth| match to {
        Some(session) => truth.check_direct(session, payload),
        None => {
            trace::count(Seen::Broadcast);
            truth.check_broadcast(node, payload)
        }
    });
}

/// A job goes down a link.
pub(crate) fn relayed(relayed: &Relayed, link: &Link) {
    let number = relayed.job.0[0];
    note!(
        "job {number} goes down to {}, with slack {:?}",
        link.branch,
        relayed.slack
    );
    trace::count(Seen::JobRelayed);
    with(|truth| truth.check_recipient(relayed.job, &link.branch, link.since));
    if relayed.needs > link.level() {
        fail(
            Promise::Upgradable,
            format!("job {number} is sent to a branch of too low a level"),
        );
    }
}

/// A minion at `level` takes a job in hand.
pub(crate) fn received(job: JobId, session: SessionId, level: Level) {
    if !super::is_submitted(job) {
        return;
    }
    with(|truth| {
        let (minion, since, _) = truth.keys.sessions[&session].clone();
        truth.check_recipient(job, &minion, since);
        truth.check_held(job, &minion);
        let job = truth.job(job);
        let number = job.number();
        note!("{minion} gets job {number}");
        if !job
            .versions
            .iter()
            .any(|version| version.since(&minion) == Some(since))
        {
            fail(
                Promise::Revoked,
                format!("{minion} gets job {number}, which is not for the key that it has now"),
            );
        }
        if job.publish.needs > level {
            fail(
                Promise::Upgradable,
                format!("{minion} gets job {number}, and has too low a level"),
            );
        }
        match &mut job.on(&minion).received_under {
            Some(_) => trace::count(Seen::JobCameAgain),
            first => *first = Some(since),
        }
    });
}
