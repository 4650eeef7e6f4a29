//! The rehearsal for a production cluster: drains each master in turn, and puts everything back.

pub mod membership;
mod prober;

use std::time::Duration;

use anyhow::{Context, ensure};
use brine_checker::{Promise, Report};
use brine_client::Connection;
use brine_protocol::Value;
use brine_protocol::operator::{ClusterStatus, Operation, Role};
use tokio::sync::watch;
use tokio::time::sleep;

use self::membership::{operate, wait_until_drained};
use self::prober::Prober;

/// With fewer masters, the others are no quorum while one is drained.
const LEAST_MASTERS: usize = 3;

/// These attempts and pauses together last longer than an election.
const UNDO_ATTEMPTS: usize = 5;
const UNDO_PAUSE: Duration = Duration::from_secs(1);

/// The masters of a cluster that is fit for a rehearsal.
pub struct Plan {
    pub masters: Vec<String>,
    leader: String,
}

impl Plan {
    pub fn of(status: &ClusterStatus) -> anyhow::Result<Self> {
        let leader = fit_leader(status).context("the cluster is not fit for a drill")?;
        Ok(Self {
            masters: status
                .masters
                .iter()
                .map(|row| row.address.clone())
                .collect(),
            leader: leader.into(),
        })
    }
}

/// What the names of its reports start with.
pub fn report_stem() -> String {
    jiff::Timestamp::now()
        .strftime("drill-rehearsal-%Y%m%dT%H%M%S%.3fZ")
        .to_string()
}

fn fit_leader(status: &ClusterStatus) -> anyhow::Result<&str> {
    ensure!(
        status.masters.len() >= LEAST_MASTERS,
        "it takes {LEAST_MASTERS} masters to do without one"
    );
    for row in &status.masters {
        let name = &row.address;
        ensure!(row.report.is_some(), "{name} does not answer");
        ensure!(!row.is_drained, "{name} is drained");
        ensure!(row.role != Role::Learner, "{name} does not vote yet");
    }
    status.leader.as_deref().context("there is no quorum")
}

/// Reports both errors if a step and its undoing failed, as the second says what to put back by
/// hand.
fn both(step: anyhow::Result<()>, undone: anyhow::Result<()>) -> anyhow::Result<()> {
    match (step, undone) {
        (Err(failure), Err(undoing)) => Err(anyhow::anyhow!("{failure:#}; {undoing:#}")),
        (step, undone) => step.and(undone),
    }
}

pub struct Rehearsal {
    /// For how long each master has to hand its minions over.
    pub drain_limit: Duration,
    /// Puts back what the operator no longer can, as after their login has ended.
    pub owner: Option<Connection>,
    /// Is told of each master, before it is drained.
    pub on_drain: Box<dyn Fn(&str) + Send + Sync>,
    master: Connection,
    plan: Plan,
    prober: Prober,
    stop: watch::Sender<bool>,
}

impl Rehearsal {
    pub const DRAIN_LIMIT: Duration = Duration::from_secs(120);

    /// Finds out which minions answer. It changes nothing.
    pub async fn prepare(master: &Connection, plan: Plan) -> anyhow::Result<Self> {
        Ok(Self {
            drain_limit: Self::DRAIN_LIMIT,
            owner: None,
            on_drain: Box::new(|_| {}),
            master: master.clone(),
            prober: Prober::calibrate(master, plan.masters.clone()).await?,
            plan,
            stop: watch::Sender::new(false),
        })
    }

    /// It must not be dropped before its end, or a master may stay drained. [`Self::stop`] ends it early.
    pub async fn play(&self) -> Report {
        let outcome = tokio::select! {
            outcome = self.take_turns() => outcome,
            never = self.prober.keep_measuring() => match never {},
        };
        Report::judge(
            self.prober
                .finish(outcome.err().map(|error| format!("{error:#}"))),
        )
    }

    pub fn stop(&self) {
        self.stop.send_replace(true);
    }

    pub fn is_stopped(&self) -> bool {
        *self.stop.borrow()
    }

    /// What it has seen so far, with the times in seconds since it began.
    pub fn timeline(&self) -> Value {
        self.prober.timeline()
    }

    async fn take_turns(&self) -> anyhow::Result<()> {
        let drained = async {
            for name in &self.plan.masters {
                self.do_without(name).await?;
            }
            anyhow::Ok(())
        };
        let drained = drained.await;
        let returned = self
            .undo(Operation::TransferLeader, &self.plan.leader)
            .await;
        both(drained, returned)?;
        let everyone = self.prober.wait_for_everyone();
        let probe = self.prober.probe(
            Promise::Recovers,
            "pinging every minion at the end",
            everyone,
        );
        self.unless_stopped(probe).await
    }

    async fn do_without(&self, name: &str) -> anyhow::Result<()> {
        ensure!(!self.is_stopped(), "it was stopped");
        // Check again: the drill must not undo a drain that someone else has made since it began.
        let status = self.master.status().await?;
        fit_leader(&status).context("the cluster is no longer fit for a drill")?;
        (self.on_drain)(name);
        let prober = &self.prober;
        let start = self.prober.now();
        let measured = async {
            // A stop never interrupts this request, or the drain could take effect after the
            // undrain.
            operate(&self.master, Operation::Drain, Some(name.into())).await?;
            let moved = async {
                wait_until_drained(&self.master, name, self.drain_limit).await?;
                prober.wait_for_sample().await
            };
            let what = format!("doing without {name}");
            self.unless_stopped(prober.probe(Promise::Recovers, &what, moved))
                .await
        };
        let measured = measured.await;
        let undone = self.undo(Operation::Undrain, name).await;
        prober.note_drain(name, start);
        both(measured, undone)?;
        let what = format!("taking {name} back");
        self.unless_stopped(prober.probe(Promise::Recovers, &what, prober.wait_for_sample()))
            .await
    }

    async fn undo(&self, operation: Operation, name: &str) -> anyhow::Result<()> {
        let attempt = async || match operate(&self.master, operation, Some(name.into())).await {
            Err(_) if let Some(owner) = &self.owner => {
                operate(owner, operation, Some(name.into())).await
            }
            outcome => outcome,
        };
        for _ in 1..UNDO_ATTEMPTS {
            if attempt().await.is_ok() {
                return Ok(());
            }
            sleep(UNDO_PAUSE).await;
        }
        let verb = match operation {
            Operation::Undrain => "undrain",
            _ => "transfer-leader",
        };
        let advice = || format!("not all is put back; run `brine-cluster {verb} {name}`");
        attempt().await.map(drop).with_context(advice)
    }

    async fn unless_stopped(
        &self,
        work: impl Future<Output = anyhow::Result<()>>,
    ) -> anyhow::Result<()> {
        let mut stop = self.stop.subscribe();
        tokio::select! {
            outcome = work => outcome,
            _ = stop.wait_for(|stop| *stop) => anyhow::bail!("it was stopped"),
        }
    }
}
