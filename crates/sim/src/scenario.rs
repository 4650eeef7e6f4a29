//! The course of one run: work under faults, then calm, in which all that is owed must come about.

use std::sync::Arc;
use std::time::Duration;

use brine_jobflow::Cluster;
use brine_ledger::Action;
use brine_protocol::Level;
use brine_protocol::operator::Response;
use brine_protocol::roster::Listing;

use crate::checker::{self, Answer, Promise};
use crate::executor::{self, Process, sleep};
use crate::master::KEEP_JOBS;
use crate::minion::Minion;
use crate::operator::{self, Command};
use crate::trace::{self, Seen, note};
use crate::world::World;
use crate::{dice, faults, live, workload};

/// How long after the last fault everything may take. An operator may wait until a job's deadline.
pub(crate) const CALM_LIMIT: Duration = workload::LONG_TTL.saturating_add(Duration::from_secs(60));

/// A master tells a ticket's age by its wall clock, so two clocks must be within a minute.
const TICKET_CLOCK_ERROR: Duration = Duration::from_secs(25);

/// Longer than a minion remembers a job, even one with the longest ttl here.
pub(crate) const LONG_OUTAGE: Duration = Duration::from_secs(17 * 60);

pub(crate) async fn play(world: &Arc<World>, script: Process) {
    world.start_all();
    sleep(dice::millis(0..=1_500)).await;
    let nemesis = Process::new();
    nemesis.spawn(faults::strike(world.clone(), nemesis));
    let commands = work(world, script).await;

    nemesis.kill();
    faults::heal(world);
    sleep(Duration::from_secs(1)).await;
    world.start_all();
    settle(world, &commands).await;

    note!("the last job is published");
    let last = workload::plain_job(u8::MAX);
    checker::submitted(&last, world, true);
    if !matches!(
        Command::new(&world.upper, last).run(false).await,
        Some(Response::Done)
    ) {
        checker::fail(
            Promise::Accounted,
            "a job failed after all faults had ended".into(),
        );
    }
    settle(world, &commands).await;
    if world.upper.masters.len() > 1 && dice::percent(30) {
        live::outlast_a_minority(world).await;
        settle(world, &commands).await;
    }
    read_from_a_majority(world).await;
    let mut masters = world.upper.masters.iter();
    if masters.all(|master| master.machine.worst_wall_error() < TICKET_CLOCK_ERROR)
        && dice::percent(5)
    {
        replay_old_tickets(world, &commands).await;
    }
}

/// Operators work for some seconds. A command is shared for as long as its operator waits for it.
async fn work(world: &Arc<World>, script: Process) -> Vec<Arc<Command>> {
    let mut commands = Vec::new();
    let key_changes = *dice::pick(&[0, 10, 30]);
    for _ in 0..dice::number(4..=14) {
        sleep(dice::millis(0..=1_600)).await;
        let world = world.clone();
        if dice::percent(key_changes) {
            script.spawn(change_key(world));
        } else if dice::percent(5) {
            script.spawn(raise_level(world));
        } else {
            let publish = workload::any_job(&world, commands.len() as u8);
            checker::submitted(&publish, &world, false);
            let job = publish.job;
            let look_after = dice::percent(40).then(|| dice::millis(0..=*dice::pick(&[50, 5_000])));
            let command = Arc::new(Command::new(&world.upper, publish));
            commands.push(command.clone());
            script.spawn(async move { drop(command.run(dice::percent(15)).await) });
            let cancels = dice::percent(35);
            script.spawn(async move {
                let Some(pause) = look_after else { return };
                sleep(pause).await;
                if cancels && let Some(master) = world.upper.any_running() {
                    checker::called_off(job);
                    operator::cancel(&master, job).await;
                }
                if let Some(master) = world.upper.any_running() {
                    operator::look_up(master, job, Answer::to_lookup(job, false)).await;
                }
            });
        }
    }
    sleep(dice::millis(0..=3_000)).await;
    commands
}

async fn change_key(world: Arc<World>) {
    let (tier, id) = *dice::pick(&world.keys());
    operator::delete_key(tier, id).await;
    if dice::percent(60) {
        sleep(dice::millis(0..=2_000)).await;
        operator::accept_key(tier, id).await;
    }
}

async fn raise_level(world: Arc<World>) {
    let raise = Action::RaiseLevel {
        to: Level::HIGHEST,
        masters: Default::default(),
    };
    operator::propose(world.any_tier(), raise).await;
}

/// Accepts every key again, and waits until nothing is owed.
async fn settle(world: &World, commands: &[Arc<Command>]) {
    let give_up = executor::now() + CALM_LIMIT;
    loop {
        for (tier, id) in world.keys() {
            if tier.ledger.lock().accepted_since(id.as_str()).is_none() {
                operator::accept_key(tier, id).await;
            }
        }
        let Some((promise, debt)) = debt(world, commands) else {
            return;
        };
        if executor::now() > give_up {
            return checker::fail(
                promise,
                format!("{CALM_LIMIT:?} after the last fault, {debt}"),
            );
        }
        sleep(Duration::from_millis(500)).await;
    }
}

/// Something that has yet to happen, and the promise that calls for it.
fn debt(world: &World, commands: &[Arc<Command>]) -> Option<(Promise, String)> {
    if let Some(number) = commands
        .iter()
        .position(|command| Arc::strong_count(command) > 1)
    {
        return Some((
            Promise::Accounted,
            format!("the operator of job {number} still waits"),
        ));
    }
    for minion in &world.minions {
        if let Some(job) = minion.undelivered_job() {
            return Some((
                Promise::Kept,
                format!("{} still holds its return of job {}", minion.path, job.0[0]),
            ));
        }
    }
    for master in world
        .upper
        .masters
        .iter()
        .filter_map(|master| master.running())
    {
        let roster = master.feeds.whole_roster().listings;
        let is_listed = |minion: &&Arc<Minion>| {
            let since = minion.tier.ledger.lock().accepted_since(minion.id.as_str());
            roster.iter().any(|(path, listing)| {
                matches!(listing, Listing::Minion { since: listed, .. }
                    if *path == minion.path && Some(*listed) == since)
            })
        };
        let is_current = master.node.ledger().read().index() == world.upper.ledger.lock().index();
        if !is_current || world.minions.iter().filter(is_listed).count() < world.minions.len() {
            let name = &master.node.machine.name;
            return Some((
                Promise::Accounted,
                format!("the roster of {name} lacks a minion"),
            ));
        }
    }
    checker::debt()
}

/// Cuts the power of every master and minion, and looks each job up at a bare majority.
async fn read_from_a_majority(world: &World) {
    note!("all machines lose power, and a majority of the upper masters come back");
    world.minions.iter().for_each(|minion| minion.cut_power());
    let masters = world.tiers().into_iter().flat_map(|tier| &tier.masters);
    masters.for_each(|master| master.cut_power());
    sleep(Duration::from_secs(4)).await;
    let (upper, first) = (&world.upper, world.upper.any_id());
    let size = upper.masters.len() as u64;
    (0..=size / 2).for_each(|offset| world.start_master(upper, (first + offset) % size));
    let master = upper.master(first).running().expect("it has just started");
    let lookups = checker::kept_jobs().into_iter().map(async |job| {
        if !operator::look_up(master.clone(), job, Answer::to_lookup(job, true)).await {
            checker::fail(
                Promise::Kept,
                format!("a majority cannot find job {}", job.0[0]),
            );
        }
    });
    futures_util::future::join_all(lookups).await;
}

/// Lets masters and minions forget every job, and then shows the old tickets.
async fn replay_old_tickets(world: &World, commands: &[Arc<Command>]) {
    note!("the job histories overflow");
    trace::count(Seen::HistoryExpired);
    checker::history_expired();
    world.start_all();
    sleep(Duration::from_secs(2)).await;
    for master in world.tiers().into_iter().flat_map(|tier| &tier.masters) {
        let running = master.running().expect("every master has started");
        let now = running.tasks.now();
        let expiry = running.feeds.with_history(move |history| {
            history.expire(now, KEEP_JOBS, 0, |_, _, _| brine_history::Activity::Ended)
        });
        expiry.await.expect("the disk does not fail");
    }
    world.stop();
    sleep(LONG_OUTAGE).await;
    world.start_all();
    sleep(Duration::from_secs(4)).await;
    for command in commands.iter().filter(|command| command.has_ticket()) {
        if let Some(Response::Error(failure)) = command.attempt().await
            && failure.message.contains("has expired")
        {
            trace::count(Seen::TicketRefused);
        }
    }
}
