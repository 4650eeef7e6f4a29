//! The faults that strike processes, machines and the network as a whole.

use std::sync::Arc;
use std::time::Duration;

use brine_protocol::NodeId;

use crate::dice;
use crate::executor::{self, Process};
use crate::machine::Machine;
use crate::network::{self, Weather};
use crate::tier::Tier;
use crate::trace::{self, Seen, note};
use crate::world::World;

/// Brine counts on no host rebooting in less time than this, in milliseconds.
const SHORTEST_REBOOT: u64 = 1_000;

/// Strikes until its process is killed. Each run draws its own mix of faults, since a few kinds
/// that strike often reach states which all kinds together would not.
pub(crate) async fn strike(world: Arc<World>, process: Process) {
    let all = Seen::MACHINE_FAULTS.iter().copied();
    let mut kinds: Vec<_> = all.filter(|_| dice::percent(45)).collect();
    kinds.push(*dice::pick(Seen::MACHINE_FAULTS));
    let longest_pause = *dice::pick(&[400, 1_000, 2_500]);
    loop {
        if dice::percent(25) {
            change_weather();
        }
        executor::sleep(dice::millis(0..=longest_pause)).await;
        process.spawn(inflict(world.clone(), *dice::pick(&kinds)));
    }
}

/// Ends every fault that is still in force.
pub(crate) fn heal(world: &World) {
    note!("all faults end");
    network::calm();
    world.machines().iter().for_each(|one| one.reconnect());
    let masters = world.tiers().into_iter().flat_map(|tier| &tier.masters);
    let masters = masters.filter_map(|master| Some(master.running()?.node.process));
    let minions = world.minions.iter().filter_map(|minion| minion.process());
    masters.chain(minions).for_each(Process::thaw);
}

fn change_weather() {
    let chance = || *dice::pick(&[0, 0, 3, 10, 30]);
    let weather = Weather {
        loss: chance(),
        delay: chance(),
        duplicate: chance(),
        reordering: chance(),
        slow_disk: chance() / 3,
    };
    note!("{weather:?}");
    network::set_weather(weather);
}

async fn lasts(shortest: u64) {
    let longest = shortest + *dice::pick(&[300, 2_000, 7_000]);
    executor::sleep(dice::millis(shortest..=longest)).await;
}

fn record(kind: Seen, victim: &str) {
    trace::count(kind);
    note!("FAULT {kind:?} {victim}");
}

/// Inflicts one fault, and ends it after a while. One whose victim is down is not counted.
async fn inflict(world: Arc<World>, kind: Seen) {
    let tier = world.any_tier();
    match kind {
        Seen::MasterCrash | Seen::MasterFreeze | Seen::MasterPowerCut | Seen::BusCrash => {
            strike_master(&world, tier, victim(tier).await, kind).await;
        }
        Seen::LinkCut => {
            strike_master(
                &world,
                &world.lower,
                dice::number(0..=world.syndics - 1),
                kind,
            )
            .await;
        }
        Seen::MinionCrash | Seen::MinionFreeze | Seen::MinionPowerCut => {
            strike_minion(&world, kind).await;
        }
        Seen::ClusterPowerCut => {
            record(kind, tier.name);
            let up: Vec<_> = (0..)
                .zip(&tier.masters)
                .filter(|(_, master)| master.running().is_some())
                .collect();
            up.iter().for_each(|(_, master)| master.cut_power());
            lasts(SHORTEST_REBOOT).await;
            for (id, _) in up {
                world.start_master(tier, id);
                executor::sleep(dice::millis(0..=500)).await;
            }
        }
        _ if dice::percent(50) => {
            let master = tier.master(victim(tier).await);
            strike_machines(&world, &master.machine, kind).await;
        }
        _ => {
            let machines = world.machines();
            strike_machines(&world, machines[dice::index(machines.len())], kind).await;
        }
    }
}

/// Any master, or the next that stores a fact: it has work in hand that a fault can cut in two.
async fn victim(tier: &Tier) -> NodeId {
    if dice::percent(50) {
        return tier.any_id();
    }
    let mut writers = tier.last_writer.subscribe();
    let _ = writers.changed().await;
    let writer = *writers.borrow();
    executor::sleep(dice::micros(0..=5_000)).await;
    writer
}

async fn strike_master(world: &World, tier: &Arc<Tier>, id: NodeId, kind: Seen) {
    let master = tier.master(id);
    let Some(running) = master.running() else {
        return;
    };
    record(kind, &master.machine.name);
    match kind {
        Seen::LinkCut => running.cut_link.notify_waiters(),
        Seen::BusCrash => running.bus.lock().iter().for_each(|bus| bus.stop()),
        Seen::MasterFreeze => freeze(running.node.process).await,
        Seen::MasterPowerCut => {
            master.cut_power();
            lasts(SHORTEST_REBOOT).await;
            world.start_master(tier, id);
        }
        _ => {
            master.crash();
            lasts(0).await;
            world.start_master(tier, id);
        }
    }
}

async fn strike_minion(world: &World, kind: Seen) {
    let minion = dice::pick(&world.minions);
    let Some(process) = minion.process() else {
        return;
    };
    record(kind, minion.path.as_str());
    match kind {
        Seen::MinionFreeze => return freeze(process).await,
        Seen::MinionPowerCut => {
            minion.cut_power();
            lasts(SHORTEST_REBOOT).await;
        }
        _ => {
            minion.crash();
            lasts(0).await;
        }
    }
    if dice::percent(30) {
        minion.upgrade();
    }
    minion.start();
}

async fn freeze(process: Process) {
    process.freeze();
    lasts(0).await;
    process.thaw();
}

async fn strike_machines(world: &World, one: &Arc<Machine>, kind: Seen) {
    let machines = world.machines();
    match kind {
        Seen::ClockDrift => {
            record(kind, &one.name);
            one.change_drift();
        }
        Seen::ClockStep => {
            let most = *dice::pick(&[1, 10, 3_600]) * Duration::from_secs(1).as_micros() as u64;
            let step = dice::number(0..=2 * most) as i64 - most as i64;
            record(kind, &format!("{} by {step} microseconds", one.name));
            one.step_wall_clock(step);
        }
        Seen::OneWayCut => {
            record(kind, &one.name);
            one.set_deaf(true);
            lasts(0).await;
            one.set_deaf(false);
        }
        _ => {
            let (share, side) = (*dice::pick(&[0, 25, 50]), dice::number(1..=u64::MAX));
            let mut apart: Vec<_> = machines.iter().filter(|_| dice::percent(share)).collect();
            apart.push(&one);
            let names: Vec<_> = apart.iter().map(|machine| machine.name.as_str()).collect();
            record(kind, &names.join(","));
            apart.iter().for_each(|machine| machine.set_side(side));
            lasts(0).await;
            note!("the partition of {} ends", names.join(","));
            apart.iter().for_each(|machine| machine.set_side(0));
        }
    }
}
