//! Gets each minion here a standby at another master.

use std::convert::Infallible;
use std::sync::atomic::Ordering;
use std::time::Duration;

use brine_jobflow::dispatch::Standbys;
use brine_protocol::membership::Member;
use brine_protocol::standby::Wish;
use futures_util::future::join_all;
use tokio::time::sleep;

use super::Minions;
use crate::cluster::ClusterView;
use crate::cluster::peers::{Request, Response};

/// The pause between two rounds, and that after one which has brought standbys.
const ROUND: Duration = Duration::from_secs(1);
const BUSY_ROUND: Duration = Duration::from_millis(100);

/// How many are asked of one master at once. It signs a token for each, and serves no minion meanwhile.
const BATCH: usize = 200;

/// With more new minions than this since the last round, standbys wait for the logins to end.
const STORM: usize = 50;

const ANSWER_LIMIT: Duration = Duration::from_secs(2);

impl Minions {
    pub(crate) async fn provide_standbys(&self) -> Infallible {
        let (mut pause, mut before) = (ROUND, 0);
        loop {
            sleep(pause).await;
            let attached = self.dispatch.attached();
            let is_calm = attached <= std::mem::replace(&mut before, attached) + STORM;
            pause = ROUND;
            if attached == 0 {
                self.with_standby.store(0, Ordering::Relaxed);
            } else if is_calm && !self.cluster.level().is_one() && self.pass_standbys().await > 0 {
                pause = BUSY_ROUND;
            }
        }
    }

    /// Returns how many wishes were answered.
    async fn pass_standbys(&self) -> usize {
        let mut others = self.cluster.others();
        others.retain(|member| member.votes && self.feeds.is_in_touch(member.id));
        let offer = async |member| {
            Some((
                member,
                self.ask_for_standbys(member, Vec::new()).await?.series,
            ))
        };
        let offers = join_all(others.iter().map(offer)).await;
        let (members, series): (Vec<_>, Vec<_>) = offers.into_iter().flatten().unzip();
        let now = self.cluster.clock.now();
        let wants = self
            .dispatch
            .with_state(move |state| state.want_standbys(&series, BATCH, now));
        let Some(wants) = wants.await else { return 0 };
        self.with_standby.store(wants.holders, Ordering::Relaxed);

        let offers = members.len();
        let pass = async |(member, wishes): (&Member, Vec<_>)| {
            let (sessions, wishes): (Vec<_>, _) = wishes.into_iter().unzip();
            let Standbys { series, grants } = self.ask_for_standbys(member, wishes).await?;
            let grants = Vec::from_iter(sessions.into_iter().zip(grants));
            let (count, master) = (grants.len(), member.contact.login_address());
            let passed = self.dispatch.with_state(move |state| {
                state.pass_standbys((master, series), offers, grants, now)
            });
            passed.await.map(|()| count)
        };
        let wanted = members
            .into_iter()
            .zip(wants.wishes)
            .filter(|(_, wishes)| !wishes.is_empty());
        join_all(wanted.map(pass)).await.into_iter().flatten().sum()
    }

    async fn ask_for_standbys(&self, member: &Member, wishes: Vec<Wish>) -> Option<Standbys> {
        match self
            .cluster
            .ask(member, Request::Standbys(wishes), ANSWER_LIMIT)
            .await?
        {
            Response::Standbys(standbys) => Some(standbys),
            _ => None,
        }
    }

    /// `None` unless this master would take those minions now.
    pub(crate) async fn keep_standbys(&self, wishes: Vec<Wish>) -> Option<Standbys> {
        let is_open = self.cluster.is_fit() && !self.cluster.read().holds_logins();
        is_open.then_some(())?;
        self.dispatch.keep_standbys(wishes).await.ok()
    }
}
