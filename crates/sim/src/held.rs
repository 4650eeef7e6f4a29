//! The course of a run in which the cluster holds the work: rollouts, their cancels, and actions that
//! several masters begin, as the leaders before and after a failover do for one event or one moment.

use std::sync::Arc;
use std::time::Duration;

use brine_jobflow::feeds::Scope;
use brine_jobflow::jobs::{Kind, SURVEY_LIMIT, Step};
use brine_jobflow::{Cluster, JobError};
use brine_jobs::Lineage;
use brine_ledger::Action;
use brine_protocol::access::Realm;
use brine_protocol::operator::Response;
use brine_protocol::work::{Gates, Size};
use brine_protocol::{Level, Target, TargetKind};

use crate::checker::{self, Promise, held};
use crate::executor::{self, Process, sleep};
use crate::operator::{self, Operator};
use crate::scenario::{CALM_LIMIT, LONG_OUTAGE};
use crate::trace::{self, Seen, note};
use crate::workload::{self, LONG_TTL};
use crate::world::World;
use crate::{dice, faults};

/// That of every health check. Rollouts and actions have lower numbers.
pub(crate) const CHECK: u8 = 99;

pub(crate) async fn play(world: &Arc<World>, script: Process) {
    for tier in world.tiers() {
        tier.commit(Action::RaiseLevel {
            to: Level::HIGHEST,
            masters: Default::default(),
        });
    }
    *world.upper.leader.lock() = Some(world.upper.any_id());
    world.start_all();
    sleep(dice::millis(500..=2_000)).await;
    let nemesis = Process::new();
    nemesis.spawn(faults::strike(world.clone(), nemesis));
    let mut all = Vec::new();
    for number in 0..dice::number(2..=5) as u8 {
        let gates = dice::percent(65).then(any_gates);
        held::planned(number, gates.as_ref());
        let work = Arc::new(Work {
            number,
            millis: dice::number(0..=*dice::pick(&[20, 1_500])),
            ttl: gates
                .as_ref()
                .map_or(LONG_TTL, |_| dice::millis(500..=6_000)),
            gates,
        });
        all.push(work.clone());
        script.spawn(operate(world.clone(), work, script));
        sleep(dice::millis(0..=2_500)).await;
    }
    sleep(dice::millis(1_000..=6_000)).await;
    nemesis.kill();
    faults::heal(world);
    sleep(Duration::from_secs(1)).await;
    world.start_all();

    let give_up = executor::now() + CALM_LIMIT;
    for work in &all {
        while Arc::strong_count(work) > 1 || !work.is_settled(world).await {
            if executor::now() > give_up {
                let promise = if work.gates.is_some() {
                    Promise::Live
                } else {
                    Promise::FiresOnce
                };
                return checker::fail(
                    promise,
                    format!(
                        "{CALM_LIMIT:?} after the last fault, work {} is not done",
                        work.number
                    ),
                );
            }
            sleep(Duration::from_millis(500)).await;
        }
    }
    if dice::percent(10) {
        note!("the minions forget every job, and a leader begins each action again");
        world.stop();
        sleep(LONG_OUTAGE).await;
        world.start_all();
        sleep(Duration::from_secs(4)).await;
        for work in &all {
            work.begin(world).await;
        }
    }
    sleep(Duration::from_secs(3)).await;
}

fn any_gates() -> Gates {
    let is_grouped = dice::percent(25);
    Gates {
        rest: dice::millis(0..=*dice::pick(&[0, 0, 500])),
        canaries: dice::percent(20).into(),
        check: dice::percent(30).then(|| workload::call("test.ping", CHECK, 5, 0, 0)),
        check_timeout: Duration::from_secs(8),
        max_failures: dice::percent(20).then_some(1),
        group_by: is_grouped.then(|| "branch".into()),
        per_group: is_grouped.then_some(1),
        away_timeout: dice::millis(1_000..=15_000),
        ..Gates::of_size(Size::Count(dice::number(1..=3) as usize))
    }
}

/// A rollout if it has gates, and otherwise an action.
struct Work {
    number: u8,
    millis: u64,
    ttl: Duration,
    gates: Option<Gates>,
}

async fn operate(world: Arc<World>, work: Arc<Work>, script: Process) {
    for _ in 0..dice::number(0..=2) {
        let (world, work) = (world.clone(), work.clone());
        script.spawn(async move {
            sleep(dice::millis(0..=*dice::pick(&[5, 4_000]))).await;
            if work.begin(&world).await {
                trace::count(Seen::FiredAgain);
            }
        });
    }
    while !work.begin(&world).await {
        sleep(dice::millis(100..=1_000)).await;
    }
    if work.gates.is_some() && dice::percent(40) {
        sleep(dice::millis(0..=*dice::pick(&[100, 4_000]))).await;
        if let Some(master) = world.upper.any_running()
            && operator::cancel(&master, workload::job_id(work.number)).await
        {
            held::cancel_returned(work.number);
            work.look_up(&world).await;
        }
    }
}

impl Work {
    /// Asks some master. Returns whether a majority holds it now.
    async fn begin(&self, world: &World) -> bool {
        let Some(master) = world.upper.any_running() else {
            return false;
        };
        note!(
            "{} is asked to begin work {}",
            master.node.machine.name,
            self.number
        );
        let step = Step {
            id: match self.gates {
                Some(_) => workload::job_id(self.number),
                None => master.node.derive_id(&[self.number]),
            },
            publisher: Arc::new(Operator::new(Realm::Owner, "root")),
            kind: self
                .gates
                .clone()
                .map_or(Kind::Job, |gates| Kind::Rollout(gates.into())),
            target: Target::new(TargetKind::Glob, "*"),
            subset: None,
            call: workload::call("cmd.run", self.number, self.millis, 0, 0),
            ttl: self.ttl,
            revision: None,
            metadata: None,
            lineage: Lineage::default(),
        };
        let wall = master.node.machine.wall();
        operator::request(
            &master,
            async move |master, _| master.jobs.begin_one(step, wall).await.map(drop),
            drop,
        )
        .await
    }

    async fn is_settled(&self, world: &World) -> bool {
        match self.gates {
            Some(_) => self.look_up(world).await,
            None => held::has_fired(self.number),
        }
    }

    /// Judges what some master reports of a rollout. Returns whether that has ended, and names every target.
    async fn look_up(&self, world: &World) -> bool {
        let Some(master) = world.upper.any_running() else {
            return false;
        };
        let (id, mut named) = (workload::job_id(self.number), Vec::new());
        let take = |response| {
            if let Response::Outcomes(outcomes) = response {
                for (minion, outcome) in outcomes {
                    held::reported(self.number, &minion, &outcome);
                    named.push(minion);
                }
            }
        };
        let report = operator::request(
            &master,
            async move |master, responder| {
                master
                    .jobs
                    .require_majority(Scope::Job(id), SURVEY_LIMIT, false)
                    .await?;
                let (job, published_at) = master.feeds.job(id).await?.ok_or(JobError::NoMatch)?;
                let is_open = master
                    .feeds
                    .with_history(move |history| history.is_open(id))
                    .await?;
                master
                    .jobs
                    .report(&job, published_at, false, responder)
                    .await?;
                if is_open {
                    Err(JobError::NoMatch)
                } else {
                    Ok(())
                }
            },
            take,
        );
        report.await && held::is_accounted_for(self.number, &named)
    }
}
