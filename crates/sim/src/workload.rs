//! The jobs that operators publish, and what their functions return.

use std::time::Duration;

use brine_protocol::operator::Publish;
use brine_protocol::session::BULK_BYTES;
use brine_protocol::{CHUNK_BYTES, Call, FleetPath, JobId, Level, Target, TargetKind, Value};

use crate::dice;
use crate::trace::{self, Seen};
use crate::world::World;

/// A job with this ttl can still start long after the faults have ended.
pub(crate) const LONG_TTL: Duration = Duration::from_secs(300);

/// What a simulated function does. It is all in the call's arguments.
pub(crate) struct Task {
    pub(crate) job: JobId,
    pub(crate) duration: Duration,
    result_bytes: usize,
}

impl Task {
    pub(crate) fn of(call: &Call) -> Self {
        let number = |index: usize| {
            call.args[index]
                .as_u64()
                .expect("the simulation made this call")
        };
        Self {
            job: job_id(number(0) as u8),
            duration: Duration::from_millis(number(1)),
            result_bytes: number(2) as usize,
        }
    }

    /// No two jobs or minions have the same result, and no two chunks of one are alike.
    pub(crate) fn result(&self, minion: &FleetPath) -> Value {
        let line = format!("{} on {minion};", self.job);
        let mut text = line.repeat(self.result_bytes / line.len() + 1);
        for (chunk, at) in (0..text.len() - 1).step_by(CHUNK_BYTES).enumerate() {
            text.replace_range(at..=at, &(chunk % 10).to_string());
        }
        text.into()
    }
}

/// The first byte of a job's id is its number, by which the trace names it.
pub(crate) fn job_id(number: u8) -> JobId {
    JobId([number; 16])
}

pub(crate) fn call(
    function: &str,
    number: u8,
    millis: u64,
    result_bytes: usize,
    padding: usize,
) -> Call {
    let args = [
        number.into(),
        millis.into(),
        result_bytes.into(),
        "x".repeat(padding).into(),
    ];
    Call::from_list(function, &args)
}

/// A job with side effects for every minion.
pub(crate) fn plain_job(number: u8) -> Publish {
    Publish {
        job: job_id(number),
        target: Target::new(TargetKind::Glob, "*"),
        call: call("cmd.run", number, 10, 0, 0),
        ttl: LONG_TTL,
        timeout: Some(Duration::from_secs(5)),
        allow_stale: false,
        needs: Level::ONE,
        revision: None,
        metadata: None,
        wave_of: None,
    }
}

pub(crate) fn any_job(world: &World, number: u8) -> Publish {
    // `file.stats` is read-only only where the master marks it so.
    let function = *dice::pick(&[
        "cmd.run",
        "cmd.run",
        "cmd.run",
        "cmd.run",
        "test.ping",
        "file.stats",
    ]);
    let result_bytes = match dice::number(1..=100) {
        1..=2 => CHUNK_BYTES * dice::number(1..=2) as usize,
        3..=8 => BULK_BYTES,
        _ => 0,
    };
    let padding = if dice::percent(6) {
        trace::count(Seen::LargeArguments);
        BULK_BYTES
    } else {
        // With the second, a job for all is broadcast.
        *dice::pick(&[0, 600])
    };
    let needs = if dice::percent(15) {
        Level::TWO
    } else {
        Level::ONE
    };
    let is_patient = function == "cmd.run" && needs == Level::ONE && dice::percent(30);
    let millis = dice::number(0..=*dice::pick(&[20, 500, 4_000]));
    Publish {
        job: job_id(number),
        target: any_target(world),
        call: call(function, number, millis, result_bytes, padding),
        ttl: if is_patient {
            LONG_TTL
        } else {
            dice::millis(200..=6_000)
        },
        timeout: dice::percent(85).then(|| dice::millis(200..=5_000)),
        allow_stale: dice::percent(8),
        needs,
        revision: None,
        metadata: None,
        wave_of: None,
    }
}

fn any_target(world: &World) -> Target {
    if dice::percent(55) {
        return Target::new(TargetKind::Glob, "*");
    }
    let paths = world.minions.iter().map(|minion| minion.path.as_str());
    let mut list: Vec<_> = paths.filter(|_| dice::percent(60)).collect();
    if list.is_empty() || dice::percent(10) {
        list.push("stranger");
    }
    Target::new(TargetKind::List, list.join(","))
}

pub(crate) fn matches(target: &Target, minion: &FleetPath) -> bool {
    target.expression == "*"
        || target
            .expression
            .split(',')
            .any(|entry| entry == minion.as_str())
}
