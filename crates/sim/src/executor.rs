//! Runs the tasks of all simulated processes on one thread, on virtual time.
//!
//! The ready tasks are a sorted set, from which the seed picks one for each step. So the order in
//! which wakers are called does not matter, and tokio's channels can be used as they are.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use crate::{dice, trace};

/// Each step takes this long, so that a loop which waits for a clock to move comes to an end.
const STEP: Duration = Duration::from_micros(1);

type TaskId = usize;
type TimerId = (Duration, u64);

thread_local! {
    static EXECUTOR: RefCell<Executor> = RefCell::default();
}

#[derive(Default)]
struct Executor {
    now: Duration,
    /// `None` for a task that has ended, or is being polled.
    tasks: Vec<Option<Task>>,
    ready: Vec<TaskId>,
    processes: Vec<ProcessState>,
    timers: BTreeMap<TimerId, Timer>,
    last_timer: u64,
}

struct Task {
    future: Pin<Box<dyn Future<Output = ()>>>,
    waker: Waker,
    process: Process,
}

#[derive(Default)]
struct ProcessState {
    tasks: BTreeSet<TaskId>,
    is_dead: bool,
    /// `Some` while the process is frozen: the tasks that were picked meanwhile.
    held: Option<Vec<TaskId>>,
}

enum Timer {
    Wake(Waker),
    Call(Box<dyn FnOnce()>),
}

impl Executor {
    fn make_ready(&mut self, task: TaskId) {
        if let Err(index) = self.ready.binary_search(&task) {
            self.ready.insert(index, task);
        }
    }

    fn add_timer(&mut self, at: Duration, timer: Timer) -> TimerId {
        self.last_timer += 1;
        self.timers.insert((at, self.last_timer), timer);
        (at, self.last_timer)
    }

    /// Moves time to the next timer if no task is ready, and takes a timer that is due.
    fn due_timer(&mut self) -> Option<Timer> {
        let first = self.timers.first_entry()?;
        if self.ready.is_empty() {
            self.now = self.now.max(first.key().0);
        }
        (first.key().0 <= self.now).then(|| first.remove())
    }

    fn pick_task(&mut self) -> Option<(TaskId, Task)> {
        let id = self.ready.remove(dice::index(self.ready.len()));
        let process = self.tasks[id].as_ref()?.process;
        if let Some(held) = &mut self.processes[process.0].held {
            held.push(id);
            return None;
        }
        self.now += STEP;
        trace::step(self.now, id);
        Some((id, self.tasks[id].take()?))
    }
}

struct TaskWaker(TaskId);

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        EXECUTOR.with_borrow_mut(|executor| executor.make_ready(self.0));
    }
}

/// True time since the run began. No simulated program can read it.
pub(crate) fn now() -> Duration {
    EXECUTOR.with_borrow(|executor| executor.now)
}

/// Fires one timer or polls one task. Returns false if nothing can ever happen again.
pub(crate) fn step() -> bool {
    match EXECUTOR.with_borrow_mut(Executor::due_timer) {
        Some(Timer::Wake(waker)) => waker.wake(),
        Some(Timer::Call(call)) => call(),
        None if EXECUTOR.with_borrow(|executor| executor.ready.is_empty()) => return false,
        None => {
            if let Some((id, task)) = EXECUTOR.with_borrow_mut(Executor::pick_task) {
                poll(id, task);
            }
        }
    }
    true
}

fn poll(id: TaskId, mut task: Task) {
    let mut context = Context::from_waker(&task.waker);
    let is_pending = task.future.as_mut().poll(&mut context).is_pending();
    let ended = EXECUTOR.with_borrow_mut(|executor| {
        let process = &mut executor.processes[task.process.0];
        if is_pending && !process.is_dead {
            return executor.tasks[id].replace(task);
        }
        process.tasks.remove(&id);
        Some(task)
    });
    // Dropping a task can wake others, so it must not happen while the executor is borrowed.
    drop(ended);
}

/// Ends every task and timer, so that the thread can do another run.
pub(crate) fn reset() {
    let processes = EXECUTOR.with_borrow(|executor| executor.processes.len());
    (0..processes).for_each(|index| Process(index).kill());
    loop {
        let timers = EXECUTOR.with_borrow_mut(|executor| std::mem::take(&mut executor.timers));
        if timers.is_empty() {
            break;
        }
    }
    EXECUTOR.set(Executor::default());
}

/// Calls `call` outside any process, once `delay` of true time has passed.
pub(crate) fn after(delay: Duration, call: impl FnOnce() + 'static) {
    let timer = Timer::Call(Box::new(call));
    EXECUTOR.with_borrow_mut(|executor| executor.add_timer(executor.now + delay, timer));
}

/// A group of tasks that are killed or frozen together.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Process(usize);

impl Process {
    pub(crate) fn new() -> Self {
        EXECUTOR.with_borrow_mut(|executor| {
            executor.processes.push(ProcessState::default());
            Self(executor.processes.len() - 1)
        })
    }

    pub(crate) fn spawn(self, future: impl Future<Output = ()> + 'static) {
        if !self.is_alive() {
            return;
        }
        EXECUTOR.with_borrow_mut(|executor| {
            let id = executor.tasks.len();
            executor.tasks.push(Some(Task {
                future: Box::pin(future),
                waker: Arc::new(TaskWaker(id)).into(),
                process: self,
            }));
            executor.processes[self.0].tasks.insert(id);
            executor.make_ready(id);
        });
    }

    pub(crate) fn is_alive(self) -> bool {
        EXECUTOR.with_borrow(|executor| !executor.processes[self.0].is_dead)
    }

    pub(crate) fn is_running(self) -> bool {
        self.is_alive()
            && EXECUTOR.with_borrow(|executor| executor.processes[self.0].held.is_none())
    }

    pub(crate) fn kill(self) {
        let tasks: Vec<_> = EXECUTOR.with_borrow_mut(|executor| {
            let process = &mut executor.processes[self.0];
            process.is_dead = true;
            let ids = std::mem::take(&mut process.tasks).into_iter();
            ids.map(|id| executor.tasks[id].take()).collect()
        });
        drop(tasks);
    }

    /// Stops the process as SIGSTOP does. Its clock goes on.
    pub(crate) fn freeze(self) {
        EXECUTOR.with_borrow_mut(|executor| {
            executor.processes[self.0].held.get_or_insert_default();
        });
    }

    pub(crate) fn thaw(self) {
        EXECUTOR.with_borrow_mut(|executor| {
            for task in executor.processes[self.0].held.take().unwrap_or_default() {
                executor.make_ready(task);
            }
        });
    }
}

/// Waits for a span of true time.
pub(crate) fn sleep(span: Duration) -> Sleep {
    Sleep {
        until: now().saturating_add(span),
        timer: None,
    }
}

/// `None` if `limit` of true time passes first.
pub(crate) async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        done = work => Some(done),
        () = sleep(limit) => None,
    }
}

pub(crate) struct Sleep {
    until: Duration,
    timer: Option<TimerId>,
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        EXECUTOR.with_borrow_mut(|executor| {
            if self.until <= executor.now {
                return Poll::Ready(());
            }
            match self.timer.and_then(|id| executor.timers.get_mut(&id)) {
                Some(Timer::Wake(waker)) => waker.clone_from(context.waker()),
                _ => {
                    let timer = Timer::Wake(context.waker().clone());
                    self.timer = Some(executor.add_timer(self.until, timer));
                }
            }
            Poll::Pending
        })
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        if let Some(id) = self.timer {
            EXECUTOR.with_borrow_mut(|executor| executor.timers.remove(&id));
        }
    }
}
