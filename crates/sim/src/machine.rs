//! One simulated host: its clocks, its power and its place in the network.

use std::sync::Arc;
use std::time::Duration;

use brine_protocol::Timestamp;
use parking_lot::Mutex;

use crate::{dice, executor};

/// The most that one clock drifts, in parts per million. Brine allows 200 between two clocks.
const MAX_DRIFT: u64 = 95;

/// The true wall time at which every run begins.
const START: Timestamp = Timestamp::from_micros(1_800_000_000_000_000);

pub(crate) struct Machine {
    pub(crate) name: String,
    state: Mutex<State>,
}

struct State {
    /// How often it has lost power.
    boot: u64,
    has_power: bool,
    /// The true time at which `uptime` was read.
    read_at: Duration,
    uptime: Duration,
    /// Microseconds of uptime for each true second.
    rate: u64,
    /// How far the wall clock is ahead of true time, in microseconds.
    wall_error: i64,
    /// `wall_error` at the last boot.
    boot_error: i64,
    /// The furthest that the wall clock has been from true time, in microseconds.
    worst_error: u64,
    /// Machines reach each other only if they are on the same side.
    side: u64,
    /// It sends, and receives nothing.
    is_deaf: bool,
    /// The machines that get nothing of what it sends.
    lost_on: Vec<String>,
}

impl State {
    fn uptime(&self, now: Duration) -> Duration {
        let elapsed = (now - self.read_at).as_micros() as u64;
        self.uptime + Duration::from_micros(elapsed * self.rate / 1_000_000)
    }
}

fn any_rate() -> u64 {
    dice::number(1_000_000 - MAX_DRIFT..=1_000_000 + MAX_DRIFT)
}

impl Machine {
    pub(crate) fn new(name: String) -> Arc<Self> {
        let state = State {
            boot: 0,
            has_power: true,
            read_at: executor::now(),
            uptime: dice::millis(1_000..=5_000_000),
            rate: any_rate(),
            wall_error: 0,
            boot_error: 0,
            worst_error: 0,
            side: 0,
            is_deaf: false,
            lost_on: Vec::new(),
        };
        Arc::new(Self {
            name,
            state: Mutex::new(state),
        })
    }

    /// The monotonic clock, which starts again at each boot.
    pub(crate) fn uptime(&self) -> Duration {
        self.state.lock().uptime(executor::now())
    }

    pub(crate) fn wall(&self) -> Timestamp {
        let now = START.plus(executor::now());
        Timestamp::from_micros(now.micros() + self.state.lock().wall_error)
    }

    /// Waits until the monotonic clock reads `until`.
    pub(crate) async fn sleep_until(&self, until: Duration) {
        while let Some(left) = until
            .checked_sub(self.uptime())
            .filter(|left| !left.is_zero())
        {
            let rate = self.state.lock().rate;
            let left = left.min(Duration::from_secs(3600)).as_micros() as u64;
            executor::sleep(Duration::from_micros(left * 1_000_000 / rate + 2)).await;
        }
    }

    pub(crate) async fn sleep(&self, span: Duration) {
        self.sleep_until(self.uptime().saturating_add(span)).await;
    }

    pub(crate) fn step_wall_clock(&self, micros: i64) {
        let mut state = self.state.lock();
        state.wall_error += micros;
        state.worst_error = state.worst_error.max(state.wall_error.unsigned_abs());
    }

    pub(crate) fn worst_wall_error(&self) -> Duration {
        Duration::from_micros(self.state.lock().worst_error)
    }

    /// If the machine is off, its wall clock loses any step back since the last boot.
    pub(crate) fn undo_steps_back(&self) {
        let mut state = self.state.lock();
        if !state.has_power {
            state.wall_error = state.wall_error.max(state.boot_error);
            state.boot_error = state.wall_error;
        }
    }

    pub(crate) fn change_drift(&self) {
        let (mut state, now) = (self.state.lock(), executor::now());
        state.uptime = state.uptime(now);
        state.read_at = now;
        state.rate = any_rate();
    }

    pub(crate) fn boot(&self) -> u64 {
        self.state.lock().boot
    }

    pub(crate) fn cut_power(&self) {
        let mut state = self.state.lock();
        state.has_power = false;
        state.boot += 1;
        state.read_at = executor::now();
        state.uptime = Duration::ZERO;
    }

    /// The boot took a part of the time for which the machine was off.
    pub(crate) fn restore_power(&self) {
        let (mut state, now) = (self.state.lock(), executor::now());
        if !std::mem::replace(&mut state.has_power, true) {
            state.uptime = dice::micros(0..=(now - state.read_at).as_micros() as u64);
            state.read_at = now;
        }
    }

    pub(crate) fn set_side(&self, side: u64) {
        self.state.lock().side = side;
    }

    pub(crate) fn set_deaf(&self, is_deaf: bool) {
        self.state.lock().is_deaf = is_deaf;
    }

    pub(crate) fn lose_packets_to(&self, other: &Self) {
        self.state.lock().lost_on.push(other.name.clone());
    }

    /// Ends every cut that was set at this machine.
    pub(crate) fn reconnect(&self) {
        let mut state = self.state.lock();
        (state.side, state.is_deaf) = (0, false);
        state.lost_on.clear();
    }

    /// Whether a packet from this machine would arrive at `other` now.
    pub(crate) fn reaches(&self, other: &Self) -> bool {
        let (sends, side) = {
            let state = self.state.lock();
            (
                state.has_power && !state.lost_on.contains(&other.name),
                state.side,
            )
        };
        let other = other.state.lock();
        sends && other.has_power && !other.is_deaf && side == other.side
    }

    pub(crate) fn is_connected_to(&self, other: &Self) -> bool {
        self.reaches(other) && other.reaches(self)
    }
}
