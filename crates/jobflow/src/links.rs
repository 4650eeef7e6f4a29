//! The links that syndics have made to this master, and the jobs that go down them.
//!
//! Every link of a branch carries every job for it, and the lower cluster runs each job once. So
//! no link is special, and nothing has to be handed over when one ends.

mod clock;
mod link;
mod outlet;
mod relay;

use std::ops::Deref;
use std::sync::Arc;

use brine_jobs::Fact;
use brine_protocol::access::FROM_ABOVE;
use brine_protocol::{FleetPath, JobId, Timestamp};
use parking_lot::Mutex;

pub use self::link::{Answers, AskError, Link, Queues};
pub use self::outlet::{LinkEnded, Outgoing, Outlet};
pub use self::relay::relay_all;
use crate::Cluster;
use crate::feeds::Subscriber;
use crate::jobs::Work;

/// The most links of one branch at one master.
const MAX_LINKS: usize = 32;

#[derive(Default)]
pub struct Links(Mutex<Vec<Arc<Link>>>);

/// A link on the master's list. Dropping this takes it off, and fails its open questions.
pub struct Listed<'a> {
    links: &'a Links,
    link: Arc<Link>,
}

impl Deref for Listed<'_> {
    type Target = Arc<Link>;

    fn deref(&self) -> &Arc<Link> {
        &self.link
    }
}

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        self.links
            .0
            .lock()
            .retain(|link| !Arc::ptr_eq(link, &self.link));
        self.link.close();
    }
}

impl Links {
    /// `None` if the branch has too many links here already.
    pub fn add(&self, link: Link) -> Option<Listed<'_>> {
        let mut links = self.0.lock();
        let siblings = links.iter().filter(|other| other.branch == link.branch);
        (siblings.count() < MAX_LINKS).then(|| {
            let link = Arc::new(link);
            links.push(link.clone());
            Listed { links: self, link }
        })
    }

    pub fn live(&self, now: Timestamp) -> Vec<Arc<Link>> {
        let links = self.0.lock();
        links
            .iter()
            .filter(|link| link.is_live(now))
            .cloned()
            .collect()
    }

    pub(crate) fn work_on(&self, job: JobId, now: Timestamp) -> Work {
        let mut work = Work::default();
        for link in self.live(now) {
            if let Some(running) = link.followed.lock().get(&job) {
                work.followed.push(link.branch.clone());
                work.running.extend(running.iter().cloned());
            }
        }
        work
    }

    pub(crate) fn followed_jobs(&self, now: Timestamp) -> Vec<JobId> {
        let mut jobs = Vec::new();
        for link in self.live(now) {
            jobs.extend(link.followed.lock().keys());
        }
        jobs
    }

    /// Each live link's branch and lower master.
    pub fn ends(&self, now: Timestamp) -> Vec<(FleetPath, String)> {
        let links = self.live(now).into_iter();
        links
            .map(|link| (link.branch.clone(), link.lower_master.clone()))
            .collect()
    }
}

impl Subscriber for Links {
    fn stored(&self, _: JobId, fact: &Fact, appended_at: Timestamp) {
        let Fact::Published(job) = fact else { return };
        if job.plan.is_some() {
            return;
        }
        for link in self.0.lock().iter() {
            if !job.targets_in(&link.branch).is_empty() {
                // If the queue is full, the link finds the job at its next look at the history.
                let _ = link.jobs.try_send((job.clone(), appended_at));
            }
        }
    }
}

/// An operator's name, as the tiers below record it.
pub fn name_for_branches(cluster: &dyn Cluster, who: &str) -> String {
    match who.strip_suffix(FROM_ABOVE) {
        Some(named_above) => named_above.to_owned(),
        None => format!("{who}@{}", cluster.cluster_name()),
    }
}
