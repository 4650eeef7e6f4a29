//! The running jobs, and how one is ended.

use std::collections::{BTreeMap, VecDeque};
use std::pin::pin;
use std::process;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use brine_protocol::session::MAX_OPEN_JOBS;
use brine_protocol::{Call, Jid, Value};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::arguments::Mode;
use crate::reply::{Answer, Reply};
use crate::scope::{JobTree, Scope};
use crate::{Context, text};

/// How long the processes of an ended job have to tidy up, before they are killed.
const GRACE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(20);

/// How long an ended job waits for the rest of its command's output.
const DRAIN_LIMIT: Duration = Duration::from_secs(1);

/// The most that a listing shows of one job's arguments.
const MAX_LISTED_BYTES: usize = 4096;

const MAX_PROGRESS_BYTES: usize = 16 << 10;

/// What a function knows of the job that called it.
#[derive(Clone)]
pub(crate) struct Job {
    pub(crate) context: Context,
    pub(crate) jid: Option<Jid>,
    /// The most bytes of text that its result may hold.
    pub(crate) room: usize,
    pub(crate) tree: Arc<JobTree>,
    /// The tree and the pillar, once a template or a state run has settled them.
    pub(crate) scope: Option<Arc<Scope>>,
    /// The state that it is applying.
    pub(crate) task: Option<Arc<crate::states::Turn>>,
    /// Whether it is part of a state run, and so under that run's lock.
    pub(crate) is_in_run: bool,
    /// How many templates and state runs it is inside of.
    pub(crate) depth: usize,
    /// The user and the umask of its commands, unless they name their own.
    pub(crate) runas: Option<String>,
    pub(crate) umask: Option<Mode>,
    control: watch::Sender<Control>,
    /// What its command had printed when the job was ended.
    last_output: Arc<Mutex<String>>,
    /// What else it has to say if it is ended.
    progress: Arc<Mutex<String>>,
}

#[derive(Clone, Default)]
struct Control {
    /// The process groups of the commands that it runs now. Only parallel states make several.
    groups: Vec<Pid>,
    ended_by: Option<Signal>,
    /// Nobody waits for its result any more.
    is_dropped: bool,
}

impl Job {
    pub(crate) fn start(
        context: &Context,
        call: &Call,
        jid: Option<Jid>,
        tree: Arc<JobTree>,
    ) -> (Self, Listed) {
        let job = Self {
            context: context.clone(),
            jid,
            room: context.config.max_return_bytes.saturating_sub(text::MARGIN),
            tree,
            scope: None,
            task: None,
            is_in_run: false,
            depth: 0,
            runas: None,
            umask: None,
            control: watch::Sender::default(),
            last_output: Arc::default(),
            progress: Arc::default(),
        };
        let call = &call.for_listing();
        let values = call.args.iter().chain(call.kwargs.values());
        let size = values
            .map(text::size)
            .chain(call.kwargs.keys().map(String::len))
            .sum();
        let arguments = match size {
            0..=MAX_LISTED_BYTES => call.to_list(),
            _ => vec![format!("[about {size} bytes of arguments]").into()],
        };
        let entry = Entry {
            jid,
            function: call.function.clone(),
            arguments,
            control: job.control.clone(),
        };
        let registry = context.jobs.clone();
        let key = registry.started.fetch_add(1, Ordering::Relaxed);
        registry.entries.lock().insert(key, Arc::new(entry));
        (job, Listed { registry, key })
    }

    /// Fails once the job has been ended. Long work asks between its steps.
    pub(crate) fn check(&self) -> Answer<()> {
        let control = self.control.borrow();
        match control.ended_by {
            Some(signal) => Err(ended(signal).into()),
            None if control.is_dropped => Err("the minion is stopping".into()),
            None => Ok(()),
        }
    }

    /// Waits on a thread that may block, unless the job is ended first.
    pub(crate) fn pause(&self, time: Duration) -> Answer<()> {
        _ = self.patience().wait(async { sleep(time).await });
        self.check()
    }

    pub(crate) fn patience(&self) -> Patience {
        Patience(self.control.clone())
    }

    /// Names a process group that signals go to.
    pub(crate) fn add_group(&self, group: Pid) {
        self.control.send_modify(|control| {
            control.groups.push(group);
            if let Some(signal) = control.ended_by {
                let _ = killpg(group, signal);
            }
        });
    }

    /// An ended job keeps its groups, to see that they go.
    pub(crate) fn remove_group(&self, group: Pid) {
        self.control.send_modify(|control| {
            if control.ended_by.is_none() {
                control.groups.retain(|known| *known != group);
            }
        });
    }

    pub(crate) fn keep_if_ended(&self, streams: [&str; 2]) {
        if self.control.borrow().ended_by.is_some() {
            let streams = streams
                .map(str::trim_end)
                .into_iter()
                .filter(|text| !text.is_empty());
            *self.last_output.lock() = streams.flat_map(|text| ["\n", text]).collect();
        }
    }

    /// Keeps a line for the job's return, in case the job is ended.
    pub(crate) fn note_progress(&self, line: &str) {
        let mut progress = self.progress.lock();
        if progress.len() + line.len() < MAX_PROGRESS_BYTES {
            progress.extend(["\n", line]);
        }
    }

    /// Does the work, unless the job is ended first.
    pub(crate) async fn supervise(&self, work: impl Future<Output = Reply>) -> Reply {
        let (mut work, mut ending) = (pin!(work), pin!(self.ending()));
        // The work goes on meanwhile, to drain and reap its command.
        let signal = tokio::select! {
            biased;
            signal = &mut ending => {
                if !self.control.borrow().groups.is_empty() {
                    let _ = timeout(DRAIN_LIMIT, work).await;
                }
                signal
            }
            reply = &mut work => match self.check() {
                Ok(()) => return reply,
                Err(_) => ending.await,
            },
        };
        let output = std::mem::take(&mut *self.last_output.lock()) + &self.progress.lock();
        Reply::new(
            format!("ERROR: {}{output}", ended(signal)),
            -(signal as i32),
        )
    }

    /// Returns the signal that has ended the job, once its command is gone.
    async fn ending(&self) -> Signal {
        let mut changes = self.control.subscribe();
        let (signal, groups) = loop {
            let Control {
                groups, ended_by, ..
            } = changes.borrow_and_update().clone();
            if let Some(signal) = ended_by {
                break (signal, groups);
            }
            // This job holds a sender, so the channel stays open.
            let _ = changes.changed().await;
        };
        let gone = async {
            while groups.iter().copied().any(is_alive) {
                sleep(POLL).await;
            }
        };
        if timeout(GRACE, gone).await.is_err() {
            for group in &groups {
                let _ = killpg(*group, Signal::SIGKILL);
            }
        }
        signal
    }
}

/// Lets a thread that may block wait for as long as its job lasts.
pub(crate) struct Patience(watch::Sender<Control>);

impl Patience {
    pub(crate) fn wait<T>(&self, work: impl Future<Output = T>) -> Answer<T> {
        let mut changes = self.0.subscribe();
        crate::function::wait(async {
            tokio::select! {
                done = work => Ok(done),
                _ = changes.wait_for(|control| control.ended_by.is_some() || control.is_dropped) => Err("the job was ended".into()),
            }
        })
    }
}

fn ended(signal: Signal) -> String {
    format!("the job was ended by {signal}")
}

fn is_alive(group: Pid) -> bool {
    killpg(group, None).is_ok()
}

#[derive(Default)]
pub(crate) struct Registry {
    started: AtomicU64,
    entries: Mutex<BTreeMap<u64, Arc<Entry>>>,
    /// The last jobs that were cancelled.
    barred: Mutex<VecDeque<Jid>>,
}

impl Registry {
    /// Every job but the one that asks, oldest first.
    pub(crate) fn others(&self, asking: &Job) -> Vec<Arc<Entry>> {
        let entries = self.entries.lock();
        let is_other = |entry: &&Arc<Entry>| entry.jid.is_some() && entry.jid != asking.jid;
        entries.values().filter(is_other).cloned().collect()
    }

    /// The job does not start, if it comes later or waits for its turn.
    pub(crate) fn bar(&self, jid: Jid) {
        let mut barred = self.barred.lock();
        barred.push_front(jid);
        barred.truncate(MAX_OPEN_JOBS);
    }

    pub(crate) fn is_barred(&self, jid: Jid) -> bool {
        self.barred.lock().contains(&jid)
    }

    pub(crate) fn signal_all(&self, signal: Signal) {
        for entry in self.entries.lock().values() {
            // A command that has just exited needs no signal.
            let _ = entry.signal(signal);
        }
    }
}

/// Keeps a job in the registry until it is dropped.
pub(crate) struct Listed {
    registry: Arc<Registry>,
    key: u64,
}

impl Drop for Listed {
    /// A runtime that shuts down waits for its threads, so their work has to stop.
    fn drop(&mut self) {
        if let Some(entry) = self.registry.entries.lock().remove(&self.key) {
            entry
                .control
                .send_modify(|control| control.is_dropped = true);
        }
    }
}

pub(crate) struct Entry {
    pub(crate) jid: Option<Jid>,
    pub(crate) function: String,
    pub(crate) arguments: Vec<Value>,
    control: watch::Sender<Control>,
}

impl Entry {
    /// The pid of the job's command, or the minion's while the job runs none.
    pub(crate) fn pid(&self) -> u32 {
        let group = self.control.borrow().groups.last().copied();
        group.map_or_else(process::id, |group| group.as_raw().cast_unsigned())
    }

    pub(crate) fn signal(&self, signal: Signal) -> Answer<()> {
        use Signal::{SIGCONT, SIGINT, SIGKILL, SIGQUIT, SIGTERM};
        let ends = matches!(signal, SIGINT | SIGQUIT | SIGKILL | SIGTERM);
        if ends {
            self.control
                .send_modify(|control| control.ended_by = Some(signal));
        }
        let groups = self.control.borrow().groups.clone();
        if groups.is_empty() && !ends {
            return Err(format!("the job runs no command that could take {signal}").into());
        }
        for group in groups {
            if ends {
                // Continue a stopped process so that it gets the signal. Errors mean that it is
                // gone.
                let _ = killpg(group, signal).and_then(|()| killpg(group, SIGCONT));
            } else {
                killpg(group, signal)?;
            }
        }
        Ok(())
    }
}
