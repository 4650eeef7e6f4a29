//! Faults that last, and spare a majority of the upper masters. Each of those must go on serving.

use std::sync::Arc;
use std::time::Duration;

use brine_protocol::NodeId;
use brine_protocol::operator::{Publish, Response};
use futures_util::future::{join, join_all};

use crate::checker::{self, Promise};
use crate::executor::{self, sleep};
use crate::machine::Machine;
use crate::operator::Command;
use crate::trace::{self, Seen, note};
use crate::world::World;
use crate::{dice, faults, workload};

const JOB_BOUND: Duration = Duration::from_secs(10);
const MINION_BOUND: Duration = Duration::from_secs(30);

const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// The jobs of the other phases have lower numbers.
const FIRST_JOB: u8 = 200;

/// It begins and ends with a world that is whole.
pub(crate) async fn outlast_a_minority(world: &World) {
    let upper = &world.upper;
    let (size, first) = (upper.masters.len() as u64, upper.any_id());
    let ids = Vec::from_iter((0..size).map(|offset| (first + offset) % size));
    let (majority, minority) = ids.split_at(ids.len() / 2 + 1);
    note!("FAULT only the upper masters {majority:?} are spared from now on");
    trace::count(Seen::MinorityLost);
    minority.iter().for_each(|id| strike(world, *id));

    let below = world.lower.masters.iter().map(|master| &master.machine);
    let own = world.minions.iter().filter(|one| one.tier.branch.is_none());
    for machine in own.map(|minion| &minion.machine).chain(below) {
        let way_in = *dice::pick(majority);
        let others = ids.iter().filter(|id| **id != way_in && dice::percent(30));
        others.for_each(|id| cut(machine, &upper.master(*id).machine));
    }
    join_all(majority.iter().map(|id| require_service(world, *id))).await;
    faults::heal(world);
    world.start_all();
}

fn strike(world: &World, id: NodeId) {
    let master = world.upper.master(id);
    match dice::number(0..=5) {
        0 => master.crash(),
        1 => master
            .running()
            .iter()
            .for_each(|one| one.node.process.freeze()),
        2 => master.machine.set_deaf(true),
        _ => {
            let share = *dice::pick(&[50, 100]);
            let peers = world.upper.masters.iter().map(|peer| &peer.machine);
            let peers = peers.filter(|peer| !Arc::ptr_eq(peer, &master.machine));
            (peers.filter(|_| dice::percent(share))).for_each(|peer| cut(&master.machine, peer));
        }
    }
}

/// In one direction, in the other, or in both.
fn cut(a: &Machine, b: &Machine) {
    let (there, back) = *dice::pick(&[(true, false), (false, true), (true, true)]);
    note!("{} to {} is cut: {there}, and back: {back}", a.name, b.name);
    if there {
        a.lose_packets_to(b);
    }
    if back {
        b.lose_packets_to(a);
    }
}

/// One job is asked for at any time in the first seconds, and one that every minion must answer at once.
async fn require_service(world: &World, id: NodeId) {
    let (name, number) = (
        &world.upper.master(id).machine.name,
        FIRST_JOB + 2 * id as u8,
    );
    let job = |number, timeout| Publish {
        timeout,
        ..workload::plain_job(number)
    };
    let publishes = async {
        sleep(dice::millis(0..=8_000)).await;
        if !is_done_within(JOB_BOUND, world, id, job(number, None)).await {
            checker::fail(
                Promise::Live,
                format!("{name} published no job for {JOB_BOUND:?}"),
            );
        }
    };
    // Before its timeout, a command ends only with the last return.
    let returns = async {
        if !is_done_within(
            MINION_BOUND,
            world,
            id,
            job(number + 1, Some(2 * MINION_BOUND)),
        )
        .await
        {
            checker::fail(
                Promise::Live,
                format!(
                    "after {MINION_BOUND:?}, {name} lacks a return of job {}",
                    number + 1
                ),
            );
        }
    };
    join(publishes, returns).await;
}

async fn is_done_within(bound: Duration, world: &World, id: NodeId, publish: Publish) -> bool {
    checker::submitted(&publish, world, false);
    let command = Command::new(&world.upper, publish);
    let attempts = async {
        while !matches!(command.attempt_at(id).await, Some(Response::Done)) {
            sleep(RETRY_PAUSE).await;
        }
    };
    executor::within(bound, attempts).await.is_some()
}
