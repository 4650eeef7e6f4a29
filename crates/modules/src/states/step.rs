//! What a state knows of its run.

use std::any::{Any, TypeId};
use std::collections::{HashMap, HashSet};
use std::ops::Deref;
use std::sync::Arc;

use brine_protocol::Value;
use brine_render::Data;
use brine_states::{Plan, State, Task};
use indexmap::{IndexMap, IndexSet};
use parking_lot::Mutex;

use super::Outcome;
use crate::arguments::{ArgumentError, Arguments, Bind, Described, Mode, Parameter, Slot};
use crate::job::Job;
use crate::reply::Answer;
use crate::scope::{Scoped, Variables};

/// Texts, by the name of their accumulator.
type Accumulated = IndexMap<String, IndexSet<String>>;

/// What the states of one run share.
pub(crate) struct Memory {
    states: Vec<State>,
    /// What is known of the host, by its type.
    known: Mutex<HashMap<TypeId, Arc<dyn Any + Send + Sync>>>,
    done: Mutex<HashSet<&'static str>>,
    /// By what they guard.
    locks: Mutex<HashMap<String, Arc<Mutex<()>>>>,
    /// The texts of `file.accumulated`, by file.
    accumulated: Mutex<HashMap<String, Accumulated>>,
}

impl Memory {
    pub(crate) fn new(plan: &Plan) -> Self {
        Self {
            states: plan.states().cloned().collect(),
            known: Mutex::default(),
            done: Mutex::default(),
            locks: Mutex::default(),
            accumulated: Mutex::default(),
        }
    }
}

/// The part of a [`Step`] that its job carries.
pub(crate) struct Turn {
    pub(crate) task: Arc<Task>,
    memory: Arc<Memory>,
}

/// One state's turn. It is also its [`Job`].
#[derive(Clone)]
pub(crate) struct Step {
    pub(crate) scoped: Scoped,
    pub(crate) task: Arc<Task>,
    memory: Arc<Memory>,
}

impl Step {
    pub(crate) fn new(run: &Scoped, mut task: Task, memory: Arc<Memory>) -> Self {
        let argument = |name| task.state.argument(name).map(brine_render::to_json);
        let mut job = Job::clone(run);
        job.runas = argument("runas").and_then(String::from_value).or(job.runas);
        job.umask = argument("umask").and_then(Mode::from_value).or(job.umask);
        task.is_test |= argument("test").and_then(bool::from_value) == Some(true);
        let task = Arc::new(task);
        job.task = Some(Arc::new(Turn {
            task: task.clone(),
            memory: memory.clone(),
        }));
        Self {
            scoped: run.with_job(job),
            task,
            memory,
        }
    }

    /// Does the state's work while no parallel state edits the same file, which would lose one edit.
    pub(crate) fn alone<T>(&self, work: impl FnOnce() -> T) -> T {
        let state = &self.task.state;
        let guarded = match &*state.module {
            "cmd" | "module" | "test" => return work(),
            "archive" | "file" | "git" | "ini" | "pip" | "service" | "virtualenv" => &state.name,
            // All states of such a module share a file, such as `/etc/hosts`.
            _ => &state.module,
        };
        let lock = self
            .memory
            .locks
            .lock()
            .entry(guarded.clone())
            .or_default()
            .clone();
        let _held = lock.lock();
        work()
    }

    /// Whether it must change nothing.
    pub(crate) fn is_test(&self) -> bool {
        self.task.is_test
    }

    /// Whether a state that it watches or listens to has changed something.
    pub(crate) fn is_triggered(&self) -> bool {
        !self.task.changed.is_empty()
    }

    /// Does `work`, unless this is a dry run. Its outcome is `would` or `did`, and has no changes yet.
    pub(crate) fn change(
        &self,
        would: impl Into<String>,
        did: impl Into<String>,
        work: impl FnOnce() -> Answer<()>,
    ) -> Answer<Outcome> {
        if self.is_test() {
            return Ok(Outcome::pending(would));
        }
        work().map(|()| Outcome::done(did))
    }

    /// Calls a function with a mapping of arguments, and gives its value whatever its retcode.
    pub(crate) fn call(&self, function: &str, arguments: Value) -> Answer<Value> {
        let named = arguments.as_object().into_iter().flatten();
        let named = named
            .map(|(name, value)| (name.clone(), brine_render::from_json(value)))
            .collect();
        let arguments = brine_render::Arguments {
            positional: Vec::new(),
            named,
        };
        Ok(brine_render::to_json(
            &crate::dispatch::call_here(self, function, arguments)?.value,
        ))
    }

    pub(crate) fn accumulate(&self, file: &str, name: &str, texts: impl Iterator<Item = String>) {
        let mut files = self.memory.accumulated.lock();
        files
            .entry(file.to_owned())
            .or_default()
            .entry(name.to_owned())
            .or_default()
            .extend(texts);
    }

    pub(crate) fn accumulated(&self, file: &str) -> Accumulated {
        self.memory
            .accumulated
            .lock()
            .get(file)
            .cloned()
            .unwrap_or_default()
    }

    /// Copies of the arguments that mean nothing to the state. Trees pass variables to templates so.
    pub(crate) fn surplus(&self) -> Variables {
        let State {
            module,
            function,
            arguments,
            ..
        } = &*self.task.state;
        let state = format!("{module}.{function}");
        let is_surplus = |(name, _): &(&String, &Data)| {
            !State::is_for_planning(name) && !super::salt_takes(&state, name)
        };
        arguments
            .iter()
            .filter(is_surplus)
            .map(|(name, value)| (name.into(), brine_render::copy(value)))
            .collect()
    }

    /// Every state of the run that is of this one's module.
    pub(crate) fn siblings(&self) -> impl Iterator<Item = &State> {
        self.memory
            .states
            .iter()
            .filter(|state| state.module == self.task.state.module)
    }

    /// Asks the host only if no state has since the last change. There is one answer for each type.
    pub(crate) fn remember<T: Any + Send + Sync>(
        &self,
        ask: impl FnOnce() -> Answer<T>,
    ) -> Answer<Arc<T>> {
        let known = self.memory.known.lock().get(&TypeId::of::<T>()).cloned();
        if let Some(known) = known.and_then(|known| known.downcast().ok()) {
            return Ok(known);
        }
        let answer = Arc::new(ask()?);
        self.memory
            .known
            .lock()
            .insert(TypeId::of::<T>(), answer.clone());
        Ok(answer)
    }

    /// Drops all that was remembered. That happens after each state that changes something or fails.
    pub(crate) fn forget(&self) {
        self.memory.known.lock().clear();
    }

    pub(crate) fn forget_one<T: Any>(&self) {
        self.memory.known.lock().remove(&TypeId::of::<T>());
    }

    /// Notes that a chore is done, or is due again. Returns whether it was done before in this run.
    pub(crate) fn mark(&self, chore: &'static str, is_done: bool) -> bool {
        let mut done = self.memory.done.lock();
        if is_done {
            !done.insert(chore)
        } else {
            done.remove(chore)
        }
    }
}

impl Deref for Step {
    type Target = Job;

    fn deref(&self) -> &Job {
        &self.scoped
    }
}

impl Bind for Step {
    fn bind(_: Slot, arguments: &mut Arguments<'_>) -> Result<Self, ArgumentError> {
        let job = arguments.job();
        let parts = job.scoped().ok().zip(job.task.as_deref());
        let (scoped, Turn { task, memory }) = parts.ok_or(ArgumentError::Missing("state"))?;
        Ok(Self {
            scoped,
            task: task.clone(),
            memory: memory.clone(),
        })
    }

    fn describe(_: Slot) -> Vec<Described> {
        Vec::new()
    }
}
