use std::process::Command as Program;

use super::*;
use crate::executor::sleep;
use crate::operator::Command;

const SEEDS: u64 = 2_000;

fn planting(plant: Plant) -> Options {
    Options {
        trace: false,
        plant: Some(plant),
    }
}

#[test]
fn every_promise_holds_under_every_kind_of_fault() {
    let sweep = sweep(0..SEEDS, Options::default());
    let failures: Vec<_> = sweep.failures.iter().map(Run::to_string).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    for kind in [Seen::MACHINE_FAULTS, Seen::MESSAGE_FAULTS, Seen::OTHERS].concat() {
        assert!(sweep.counts.of(&[kind]) > 0, "{kind:?} never happened");
    }
}

#[test]
fn a_seed_replays_exactly_in_this_process_and_in_another() {
    const IS_CHILD: &str = "BRINE_SIM_PRINT_DIGESTS";
    let runs = || (0..20).map(|seed| run(seed, Options::default()));
    let first: Vec<_> = runs().collect();
    let digests: Vec<_> = first.iter().map(|run| run.digest).collect();
    if std::env::var_os(IS_CHILD).is_some() {
        return println!("{digests:?}");
    }
    assert!(digests.windows(2).all(|pair| pair[0] != pair[1]));
    assert_eq!(runs().collect::<Vec<_>>(), first);

    let child = Program::new(std::env::current_exe().unwrap())
        .args(["a_seed_replays_exactly", "--nocapture"])
        .env(IS_CHILD, "1")
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&child.stdout);
    assert!(printed.contains(&format!("{digests:?}")), "{printed}");
}

fn is_caught(plant: Plant, promise: Promise) -> bool {
    let mut violations = (0..SEEDS).filter_map(|seed| run(seed, planting(plant)).violation);
    violations.any(|violation| violation.promise == promise)
}

#[test]
fn a_journal_that_does_not_sync_breaks_once() {
    assert!(is_caught(Plant::JournalDoesNotSync, Promise::Once));
}

#[test]
fn peers_that_hide_a_delivery_break_accounted() {
    assert!(is_caught(Plant::PeersHideDeliveries, Promise::Accounted));
}

#[test]
fn acknowledgements_ahead_of_the_disk_break_kept() {
    assert!(is_caught(Plant::AcknowledgesAheadOfDisk, Promise::Kept));
}

#[test]
fn a_master_that_does_not_give_way_breaks_live() {
    assert!(is_caught(Plant::NoMasterGivesWay, Promise::Live));
}

#[test]
fn peers_that_hide_a_delivery_break_cancelled() {
    assert!(is_caught(Plant::PeersHideDeliveries, Promise::Cancelled));
}

#[test]
fn returns_that_come_early_break_the_window() {
    assert!(is_caught(Plant::ReturnsComeEarly, Promise::Window));
}

#[test]
fn masters_that_disagree_on_an_identity_break_fires_once() {
    assert!(is_caught(Plant::IdsAreNotShared, Promise::FiresOnce));
}

/// A master reboots with its clock behind, and is back well before a job's deadline. A minion comes
/// up just after that deadline.
async fn reboot_with_a_slow_clock(world: &Arc<World>, script: Process) {
    let second = Duration::from_secs(1);
    world.start_all();
    sleep(second).await;
    let minion = &world.minions[0];
    minion.crash();
    let mut publish = workload::plain_job(0);
    publish.ttl = 8 * second;
    checker::submitted(&publish, world, false);
    let command = Command::new(&world.upper, publish);
    script.spawn(async move { drop(command.run(false).await) });
    sleep(second).await;
    let master = world.upper.master(0);
    master.cut_power();
    master.machine.step_wall_clock(-3_600_000_000);
    sleep(4 * second).await;
    world.start_all_masters();
    sleep(3 * second + second / 4).await;
    minion.start();
    sleep(6 * second).await;
}

#[test]
fn no_minion_is_reported_as_offline_while_another_master_may_still_send_it_the_job() {
    let mut counts = Counts::default();
    for seed in 0..30 {
        let run = run_script(
            seed,
            planting(Plant::ClockBehindAtReboot),
            reboot_with_a_slow_clock,
        );
        assert_eq!(run.violation, None, "seed {seed}");
        counts.add(&run.counts);
    }
    assert!(counts.of(&[Seen::Offline]) > 0);
}

/// The branch gets a read-only job, which the upper masters then lose to a power cut. When the
/// operator's ticket has it published again, the branch has one more minion.
async fn publish_again_to_more(world: &Arc<World>, _: Process) {
    let second = Duration::from_secs(1);
    let newcomer = world.minions.last().unwrap();
    world.start_all();
    sleep(second).await;
    operator::delete_key(&newcomer.tier, &newcomer.id).await;
    sleep(3 * second).await;
    let mut publish = workload::plain_job(0);
    publish.call.function = "test.ping".into();
    publish.ttl = 10 * second;
    checker::submitted(&publish, world, false);
    let command = Command::new(&world.upper, publish);
    executor::within(second / 10, command.attempt()).await;
    (world.upper.masters.iter()).for_each(|master| master.cut_power());
    operator::accept_key(&newcomer.tier, &newcomer.id).await;
    world.start_all_masters();
    sleep(5 * second).await;
    command.run(false).await;
}

#[test]
fn a_minion_that_only_a_retry_names_is_not_reported_as_revoked() {
    let mut counts = Counts::default();
    for seed in 0..100 {
        let run = run_script(seed, Options::default(), publish_again_to_more);
        assert_eq!(run.violation, None, "seed {seed}");
        counts.add(&run.counts);
    }
    assert!(counts.of(&[Seen::JobPublishedTwice]) > 0);
}
