use super::super::fanout::{AHEAD, STRIDE};
use super::*;

/// How many orders of a job for all have to wait.
const REST: usize = 100;

/// A job for all has filled the bus. It gives the minions whose orders wait, in their order.
fn filled() -> (Bench, JobId, Vec<&'static str>) {
    let names = (0..AHEAD as usize + REST).map(|number| &*format!("m{number:04}").leak());
    let mut names = Vec::from_iter(names);
    let mut bench = Bench::with(&names);
    let job = bench.publish("m*", "cmd.run");
    bench.store();
    let (marks, orders): (Vec<_>, Vec<_>) = bench
        .effects()
        .into_iter()
        .partition(|effect| effect.starts_with("mark"));
    assert_eq!(marks, [1, 2, 3, 4].map(|n| format!("mark {}", n * STRIDE)));
    let waiting = names.split_off(AHEAD as usize);
    assert_eq!(orders, jobs_to(&names));
    (bench, job, waiting)
}

fn jobs_to(names: &[&str]) -> Vec<String> {
    names.iter().map(|name| format!("job to {name}")).collect()
}

#[test]
fn orders_wait_for_a_mark_in_their_order_and_pulses_pass_them() {
    let (mut bench, _, mut waiting) = filled();
    bench.publish("m0000", "test.ping");
    bench.beat(waiting[0], bench.ledger.epoch());
    let pulse = bench.state.next_effect();
    assert!(matches!(pulse, Some(Effect::Send(_, Down::Pulse(_)))));
    assert_eq!(bench.effects(), NOTHING);

    bench.state.marked(STRIDE, bench.now);
    waiting.push("m0000");
    assert_eq!(bench.effects(), jobs_to(&waiting));
}

#[test]
fn users_take_turns() {
    let (mut bench, _, mut waiting) = filled();
    bench.publish_with("m0000", "test.ping", |job| job.who = "another".into());
    bench.state.marked(STRIDE, bench.now);
    waiting.insert(1, "m0000");
    assert_eq!(bench.effects(), jobs_to(&waiting));
}

#[test]
fn lost_marks_are_repeated_and_no_job_is_sent_again_meanwhile() {
    let (mut bench, _, waiting) = filled();
    for _ in 0..8 {
        bench.pass(1);
        assert_eq!(bench.effects(), [format!("mark {AHEAD}")]);
    }
    bench.state.marked(AHEAD, bench.now);
    assert_eq!(bench.effects(), jobs_to(&waiting));
}

#[test]
fn an_order_that_waits_goes_to_no_minion_that_is_revoked_meanwhile() {
    let (mut bench, _, waiting) = filled();
    bench.delete(waiting[0]);
    bench.accept(waiting[0]);
    bench.follow_ledger();
    bench.attach(waiting[0]);
    bench.effects();
    bench.state.marked(STRIDE, bench.now);
    assert_eq!(bench.effects(), jobs_to(&waiting[1..]));
}

#[test]
fn an_order_that_waits_ends_with_a_cancel() {
    let (mut bench, job, _) = filled();
    bench.state.cancel(job, bench.now);
    bench.state.marked(STRIDE, bench.now);
    assert_eq!(bench.effects(), NOTHING);
}

#[test]
fn a_new_bus_has_room_at_once() {
    let (mut bench, _, waiting) = filled();
    bench.state.drop_sessions();
    bench.attach(waiting[0]);
    assert_eq!(bench.effects(), jobs_to(&waiting[..1]));
}
