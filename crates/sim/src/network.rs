//! The network between machines: connections, and the weather that troubles their messages.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::machine::Machine;
use crate::trace::{self, Seen};
use crate::{dice, executor};

/// How often a connection tries to get through a cut.
const RETRANSMIT: Duration = Duration::from_millis(200);

/// The chance of each fault, in percent.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Weather {
    pub(crate) loss: u64,
    pub(crate) delay: u64,
    pub(crate) duplicate: u64,
    pub(crate) reordering: u64,
    pub(crate) slow_disk: u64,
}

thread_local! {
    static WEATHER: Cell<Weather> = Cell::default();
}

pub(crate) fn set_weather(weather: Weather) {
    WEATHER.set(weather);
}

pub(crate) fn calm() {
    WEATHER.take();
}

fn strikes(kind: Seen, chance: impl FnOnce(Weather) -> u64) -> bool {
    let strikes = dice::percent(chance(WEATHER.get()));
    if strikes {
        trace::count(kind);
    }
    strikes
}

pub(crate) fn loses() -> bool {
    strikes(Seen::Loss, |weather| weather.loss)
}

pub(crate) fn duplicates() -> bool {
    strikes(Seen::Duplicate, |weather| weather.duplicate)
}

/// A hold-up of up to three seconds, with short ones the most likely.
fn hold_up() -> Duration {
    dice::millis(5..=*dice::pick(&[50, 400, 3_000]))
}

/// How long the next message takes.
pub(crate) fn latency() -> Duration {
    match strikes(Seen::Delay, |weather| weather.delay) {
        true => hold_up(),
        false => dice::micros(100..=2_000),
    }
}

/// How long the next use of a disk takes. Most are served from a cache.
pub(crate) fn disk_latency() -> Duration {
    if strikes(Seen::SlowDisk, |weather| weather.slow_disk) {
        hold_up()
    } else if dice::percent(20) {
        dice::micros(50..=5_000)
    } else {
        Duration::ZERO
    }
}

/// One direction of a TCP connection. Messages arrive in order, and wait while the network is cut.
/// Dropping it closes the connection.
pub(crate) struct Pipe<T: 'static>(Arc<Line<T>>);

struct Line<T> {
    /// Each end, with the boot in which it was connected.
    ends: [(Arc<Machine>, u64); 2],
    state: Mutex<LineState<T>>,
}

/// It is given `None` when the connection closes.
type Sink<T> = Box<dyn FnMut(Option<T>) + Send>;

struct LineState<T> {
    /// Each message with the time before which it cannot arrive.
    queue: VecDeque<(Duration, Option<T>)>,
    sink: Option<Sink<T>>,
}

pub(crate) fn channel<T: Send>(
    from: &Arc<Machine>,
    to: &Arc<Machine>,
) -> (Pipe<T>, mpsc::UnboundedReceiver<T>) {
    let (sender, receiver) = mpsc::unbounded_channel();
    let sink = move |message: Option<T>| drop(message.map(|message| sender.send(message)));
    (Pipe::new(from, to, sink), receiver)
}

impl<T> Pipe<T> {
    pub(crate) fn new(
        from: &Arc<Machine>,
        to: &Arc<Machine>,
        sink: impl FnMut(Option<T>) + Send + 'static,
    ) -> Self {
        let state = LineState {
            queue: VecDeque::new(),
            sink: Some(Box::new(sink)),
        };
        Self(Arc::new(Line {
            ends: [from, to].map(|machine| (machine.clone(), machine.boot())),
            state: Mutex::new(state),
        }))
    }

    pub(crate) fn send(&self, message: T) {
        self.0.push(Some(message));
    }

    /// Sends as the bus does, which may drop a message. This one also repeats and reorders them.
    pub(crate) fn send_unreliably(&self, message: T)
    where
        T: Clone,
    {
        if loses() {
            return;
        }
        if duplicates() {
            self.send_late(message.clone());
        }
        if strikes(Seen::Reordering, |weather| weather.reordering) {
            self.send_late(message);
        } else {
            self.send(message);
        }
    }

    fn send_late(&self, message: T) {
        let line = self.0.clone();
        executor::after(hold_up(), move || line.push(Some(message)));
    }
}

impl<T> Drop for Pipe<T> {
    fn drop(&mut self) {
        self.0.push(None);
    }
}

impl<T: 'static> Line<T> {
    fn push(self: &Arc<Self>, message: Option<T>) {
        let mut state = self.state.lock();
        if state.sink.is_some() {
            let latency = latency();
            state.queue.push_back((executor::now() + latency, message));
            if state.queue.len() == 1 {
                self.deliver_after(latency);
            }
        }
    }

    fn deliver_after(self: &Arc<Self>, delay: Duration) {
        let line = self.clone();
        executor::after(delay, move || line.deliver());
    }

    fn deliver(self: Arc<Self>) {
        let [(from, _), (to, _)] = &self.ends;
        if !from.reaches(to) {
            return self.deliver_after(RETRANSMIT);
        }
        // A machine that has rebooted resets the connection, and what was on its way is lost.
        let is_reset = self.ends.iter().any(|(end, boot)| end.boot() != *boot);
        let (state, now) = (&mut *self.state.lock(), executor::now());
        while let Some(sink) = &mut state.sink
            && let Some((_, message)) = state.queue.pop_front_if(|(due, _)| *due <= now)
        {
            let message = message.filter(|_| !is_reset);
            let is_closed = message.is_none();
            sink(message);
            if is_closed {
                state.sink = None;
                state.queue.clear();
            }
        }
        if let Some((due, _)) = state.queue.front() {
            self.deliver_after(*due - now);
        }
    }
}
