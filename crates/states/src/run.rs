//! Decides which state is applied next, and which are skipped for their requisites.

use std::collections::VecDeque;
use std::sync::Arc;

use brine_render::Data;

use crate::plan::Step;
use crate::requisite::Kind;
use crate::{Outcome, Plan, State};

/// The most states with `parallel` that run at once.
const MAX_PARALLEL: usize = 64;

/// A plan that is being carried out. Call [`Run::next`], and [`Run::finish`] for each task.
pub struct Run {
    steps: Vec<Step>,
    is_test: bool,
    fails_hard: bool,
    /// The steps that have not begun.
    queue: VecDeque<usize>,
    /// The steps that have begun, in that order.
    begun: Vec<usize>,
    running: usize,
    outcomes: Vec<Option<Outcome>>,
    /// The places of the listeners' reactions start here, once they have been added.
    first_reaction: Option<usize>,
}

pub enum Next {
    Apply(Task),
    /// Nothing can begin until a task has finished.
    Wait,
    Done,
}

pub struct Task {
    /// Names the task to [`Run::finish`].
    pub number: usize,
    pub state: Arc<State>,
    /// It must change nothing.
    pub is_test: bool,
    /// The run may go on while it works.
    pub is_parallel: bool,
    /// The states that it watches or listens to, and that have changed something.
    pub changed: Vec<Arc<State>>,
    /// Only its reaction to those is wanted. The state itself has had its turn.
    pub is_reaction: bool,
    /// The states that it requires or watches.
    pub required: Vec<Arc<State>>,
}

pub struct Finished {
    pub number: usize,
    pub tag: String,
    pub state: Arc<State>,
    pub outcome: Outcome,
}

impl Run {
    /// With `fails_hard`, the first failure ends the run, unless that state says otherwise.
    pub fn new(plan: Plan, is_test: bool, fails_hard: bool) -> Self {
        Self {
            outcomes: vec![None; plan.steps.len()],
            steps: plan.steps,
            is_test,
            fails_hard,
            queue: plan.order.into(),
            begun: Vec::new(),
            running: 0,
            first_reaction: None,
        }
    }

    #[allow(clippy::should_implement_trait, reason = "it also says when to wait")]
    pub fn next(&mut self) -> Next {
        loop {
            let Some(place) = self.take_ready() else {
                match (self.running, self.first_reaction) {
                    (0, None) => self.add_reactions(),
                    (0, Some(_)) => return Next::Done,
                    _ => return Next::Wait,
                }
                continue;
            };
            self.begun.push(place);
            self.running += 1;
            match self.reason_to_skip(&self.steps[place]) {
                Some(outcome) => self.finish(place, outcome),
                None => return Next::Apply(self.task(place)),
            }
        }
    }

    pub fn finish(&mut self, number: usize, outcome: Outcome) {
        let step = &self.steps[number];
        let fails_hard = step
            .state
            .argument("failhard")
            .map_or(self.fails_hard, Data::is_true);
        if outcome.has_failed() && fails_hard && !self.is_test && !step.is_probe {
            self.queue.clear();
        }
        self.outcomes[number] = Some(outcome);
        self.running -= 1;
    }

    /// Every state that has finished, in the order in which they began.
    pub fn into_report(mut self) -> Vec<Finished> {
        let finished = |number: usize| {
            let step = Some(&self.steps[number]).filter(|step| !step.is_probe)?;
            let mut shown = State::clone(&step.state);
            if self.first_reaction.is_some_and(|first| number >= first) {
                shown.id.insert_str(0, "listener_");
                shown.function = "mod_watch".into();
            }
            let outcome = self.outcomes[number].take()?;
            Some(Finished {
                number,
                tag: shown.tag(),
                state: shown.into(),
                outcome,
            })
        };
        self.begun.iter().copied().filter_map(finished).collect()
    }

    fn is_parallel(&self, step: &Step) -> bool {
        !step.is_probe && step.state.argument("parallel").is_some_and(Data::is_true)
    }

    /// A parallel step that has to wait lets those behind it pass. No other does.
    fn take_ready(&mut self) -> Option<usize> {
        for (position, place) in self.queue.iter().enumerate() {
            let step = &self.steps[*place];
            let has_ended = |(_, other): &(Kind, usize)| self.outcomes[*other].is_some();
            if self.running >= MAX_PARALLEL {
                break;
            } else if step.waits_for.iter().all(has_ended) {
                return self.queue.remove(position);
            } else if !self.is_parallel(step) {
                break;
            }
        }
        None
    }

    /// The steps that this one waits for in one of these ways, with their outcomes.
    fn awaited(&self, step: &Step, kinds: &[Kind]) -> Vec<(&Arc<State>, &Outcome)> {
        let chosen = step
            .waits_for
            .iter()
            .filter(|(kind, _)| kinds.contains(kind));
        let ended = |(_, other): &(Kind, usize)| {
            Some((&self.steps[*other].state, self.outcomes[*other].as_ref()?))
        };
        chosen.filter_map(ended).collect()
    }

    fn reason_to_skip(&self, step: &Step) -> Option<Outcome> {
        use Kind::*;
        let mut failed = self.awaited(step, &[Require, Watch, Prereq]);
        failed.retain(|(_, outcome)| outcome.has_failed());
        for kind in [RequireAny, WatchAny] {
            let choices = self.awaited(step, &[kind]);
            if choices.iter().all(|(_, outcome)| outcome.has_failed()) {
                failed.extend(choices);
            }
        }
        if !failed.is_empty() {
            let name = |(state, _): &(&Arc<State>, _)| format!("{}.{}", state.sls, state.id);
            let mut names: Vec<_> = failed.iter().map(name).collect();
            names.dedup();
            let names = names.join(", ");
            return Some(Outcome::failed(format!(
                "One or more requisite failed: {names}"
            )));
        }
        let is_unmet = |kinds: &[Kind], meets: fn(&Outcome) -> bool| {
            let awaited = self.awaited(step, kinds);
            !awaited.is_empty() && !awaited.iter().any(|(_, outcome)| meets(outcome))
        };
        // In a dry run, a state that would do something might fail at it.
        let may_have_failed = |outcome: &Outcome| outcome.result != Some(true);
        let all = self.awaited(step, &[OnfailAll]);
        let comment = if is_unmet(&[Prereq], |outcome| outcome.result.is_none()) {
            "No changes detected"
        } else if is_unmet(&[Onfail, OnfailAny], may_have_failed)
            || !all.iter().all(|(_, outcome)| may_have_failed(outcome))
        {
            "State was not run because onfail req did not change"
        } else if is_unmet(&[Onchanges, OnchangesAny], has_changed) {
            "State was not run because none of the onchanges reqs changed"
        } else {
            return None;
        };
        Some(Outcome::done(comment))
    }

    fn task(&self, number: usize) -> Task {
        use Kind::*;
        let step = &self.steps[number];
        let states = |kinds, test: fn(&Outcome) -> bool| {
            let awaited = self.awaited(step, kinds).into_iter();
            let chosen = awaited.filter(|(_, outcome)| test(outcome));
            chosen.map(|(state, _)| state.clone()).collect()
        };
        Task {
            number,
            state: step.state.clone(),
            is_test: self.is_test || step.is_probe,
            is_parallel: self.is_parallel(step),
            changed: states(&[Watch, WatchAny], has_changed),
            is_reaction: self.first_reaction.is_some(),
            required: states(&[Require, RequireAny, Watch, WatchAny], |_| true),
        }
    }

    /// Adds a last step for each state that has had its turn and listens to one that has changed.
    /// That holds after a hard failure too: the files that it listens to have changed all the same.
    fn add_reactions(&mut self) {
        self.first_reaction = Some(self.steps.len());
        for place in self.begun.clone() {
            let step = &self.steps[place];
            let has_news =
                |other: &&usize| self.outcomes[**other].as_ref().is_some_and(has_changed);
            let news = step.listens_to.iter().filter(has_news);
            let waits_for: Vec<_> = news.map(|other| (Kind::Watch, *other)).collect();
            if !waits_for.is_empty() {
                let reaction = Step {
                    waits_for,
                    ..step.clone()
                };
                self.queue.push_back(self.steps.len());
                self.steps.push(reaction);
                self.outcomes.push(None);
            }
        }
    }
}

fn has_changed(outcome: &Outcome) -> bool {
    outcome.has_changes() && !outcome.has_failed()
}
