//! Puts states in the order of the run.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashSet};
use std::sync::Arc;

use brine_render::{Data, items, list};

use crate::declarations::describe;
use crate::requisite::{Index, Kind, Reference, split_name};
use crate::{Declarations, Faults, State};

/// The most states in one run, and the most requisites between them.
const MAX_STATES: usize = 100_000;
const MAX_REQUISITES: usize = 5_000_000;

/// An `order` of `last` is this far beyond the highest number.
const LAST: i64 = 1_000_000;

pub struct Plan {
    pub(crate) steps: Vec<Step>,
    /// The places of the steps to take. Each comes after all that it waits for.
    pub(crate) order: Vec<usize>,
}

#[derive(Clone)]
pub(crate) struct Step {
    pub(crate) state: Arc<State>,
    /// Whether it is only a dry run, which tells a `prereq` whether the state would change anything.
    pub(crate) is_probe: bool,
    pub(crate) waits_for: Vec<(Kind, usize)>,
    pub(crate) listens_to: Vec<usize>,
    /// Its `order`, and then its place among the `names` of its declaration.
    pub(crate) rank: (i64, usize),
}

impl Plan {
    pub fn new(declarations: Declarations) -> Result<Self, Faults> {
        let (states, name_places): (Vec<_>, Vec<_>) = (declarations.states.into_iter())
            .flat_map(each_name)
            .take(MAX_STATES + 1)
            .unzip();
        if states.len() > MAX_STATES {
            return Err(vec![format!("A run has at most {MAX_STATES} states")]);
        }
        let index = Index::new(&states);
        let orders = states
            .iter()
            .filter_map(|state| state.argument("order")?.as_i64());
        let highest = orders.max().unwrap_or(0).clamp(0, i64::MAX / 2) + 100;
        let step = |(state, name_place): (State, usize)| Step {
            rank: (rank(state.argument("order"), highest), name_place),
            state: Arc::new(state),
            is_probe: false,
            waits_for: Vec::new(),
            listens_to: Vec::new(),
        };
        let steps = states.into_iter().zip(name_places).map(step).collect();
        let mut plan = Self {
            steps,
            order: Vec::new(),
        };
        plan.link(&index, &declarations.files)?;
        plan.add_probes();
        plan.sort()?;
        Ok(plan)
    }

    pub fn states(&self) -> impl Iterator<Item = &State> {
        let steps = self.order.iter().map(|place| &self.steps[*place]);
        steps.filter(|step| !step.is_probe).map(|step| &*step.state)
    }

    /// As `state.show_lowstate` prints it.
    pub fn to_data(&self) -> Data {
        list(self.states().map(State::to_data))
    }

    /// Keeps only the states of one ID, and those that they wait for. Returns whether there are any.
    pub fn narrow(&mut self, id: &str) -> bool {
        let mut open = self.order.clone();
        open.retain(|place| self.steps[*place].state.id == id);
        let mut kept = HashSet::new();
        while let Some(place) = open.pop() {
            if kept.insert(place) {
                open.extend(self.steps[place].waits_for.iter().map(|(_, other)| other));
            }
        }
        self.order.retain(|place| kept.contains(place));
        !self.order.is_empty()
    }

    fn link(&mut self, index: &Index, files: &[String]) -> Result<(), Faults> {
        let (mut faults, mut count) = (Vec::new(), 0);
        for (place, step) in self.steps.iter_mut().enumerate() {
            let state = &step.state;
            for (name, kind) in Kind::ALL {
                let references = state.argument(name).map_or(Ok(Vec::new()), Reference::all);
                let references = references
                    .map_err(|cause| vec![format!("`{name}` in {} {cause}", describe(state))])?;
                for reference in references {
                    let mut found = index.find(&reference);
                    let Reference { scope, target } = &reference;
                    if found.is_empty() && !(scope == "sls" && files.contains(target)) {
                        faults.push(format!(
                            "Referenced state does not exist for requisite [{name}: ({scope}: \
                             {target})] in state [{}] in SLS [{}]",
                            state.name, state.sls
                        ));
                    }
                    // A glob or a file may take in the state itself. Only by name is that a cycle.
                    if found.len() > 1 || scope == "sls" {
                        found.retain(|other| *other != place);
                    }
                    count += found.len();
                    match kind {
                        _ if count > MAX_REQUISITES => {
                            return Err(vec![format!(
                                "A run has at most {MAX_REQUISITES} requisites"
                            )]);
                        }
                        Kind::Listen => step.listens_to.extend(found),
                        _ => step
                            .waits_for
                            .extend(found.iter().map(|other| (kind, *other))),
                    }
                }
            }
        }
        faults.is_empty().then_some(()).ok_or(faults)
    }

    /// Turns `a` with a `prereq` on `b` into three steps: a probe of `b`, then `a`, then `b`.
    fn add_probes(&mut self) {
        let declared: Vec<_> = self
            .steps
            .iter()
            .map(|step| step.waits_for.clone())
            .collect();
        let mut probes = vec![None; declared.len()];
        for (place, waits_for) in declared.iter().enumerate() {
            self.steps[place]
                .waits_for
                .retain(|(kind, _)| *kind != Kind::Prereq);
            for (_, target) in waits_for.iter().filter(|(kind, _)| *kind == Kind::Prereq) {
                let probe = *probes[*target].get_or_insert_with(|| {
                    let mut waits_for = declared[*target].clone();
                    waits_for.retain(|(kind, other)| *kind != Kind::Prereq && *other != place);
                    self.steps.push(Step {
                        state: self.steps[*target].state.clone(),
                        is_probe: true,
                        waits_for,
                        listens_to: Vec::new(),
                        rank: self.steps[*target].rank,
                    });
                    self.steps.len() - 1
                });
                self.steps[*target].waits_for.push((Kind::Require, place));
                // As in Salt, a state's probe heeds its own prereq only if an earlier state asked
                // for that probe.
                for waiting in [place].into_iter().chain(probes[place]) {
                    self.steps[waiting].waits_for.push((Kind::Prereq, probe));
                }
            }
        }
    }

    /// Of the steps that wait for nothing any more, the most urgent comes next.
    fn sort(&mut self) -> Result<(), Faults> {
        let mut followers = vec![Vec::new(); self.steps.len()];
        for (place, step) in self.steps.iter().enumerate() {
            for (kind, other) in &step.waits_for {
                followers[*other].push((*kind, place));
            }
        }
        let key = |place: usize| {
            let Step { state, rank, .. } = &self.steps[place];
            let label = format!("{}{}{}", state.module, state.name, state.function);
            Reverse((self.urgency(place, &followers[place]), *rank, label, place))
        };
        let mut awaited: Vec<_> = self.steps.iter().map(|step| step.waits_for.len()).collect();
        let free = (0..self.steps.len()).filter(|place| awaited[*place] == 0);
        let mut ready: BinaryHeap<_> = free.map(key).collect();
        let mut order = Vec::new();
        while let Some(Reverse((.., place))) = ready.pop() {
            order.push(place);
            for (_, follower) in &followers[place] {
                awaited[*follower] -= 1;
                ready.extend((awaited[*follower] == 0).then(|| key(*follower)));
            }
        }
        self.order = order;
        match awaited.iter().position(|count| *count > 0) {
            Some(stuck) => Err(vec![self.cycle(stuck, &awaited)]),
            None => Ok(()),
        }
    }

    /// A step is as urgent as the most urgent that waits for it directly. As in Salt, a follower
    /// does not count if an earlier one waits in a weightier way.
    fn urgency(&self, place: usize, followers: &[(Kind, usize)]) -> (i64, usize) {
        let mut urgency = self.steps[place].rank;
        let mut weightiest = Kind::Onfail;
        for (kind, follower) in followers {
            if *kind >= weightiest {
                weightiest = *kind;
                urgency = urgency.min((self.steps[*follower].rank.0, 0));
            }
        }
        urgency
    }

    fn cycle(&self, stuck: usize, awaited: &[usize]) -> String {
        let (mut path, mut seen, mut at) = (Vec::new(), HashSet::new(), stuck);
        while seen.insert(at) {
            path.push(at);
            let mut others = self.steps[at].waits_for.iter().map(|(_, other)| *other);
            at = others.find(|other| awaited[*other] > 0).unwrap_or(at);
        }
        let ring = path.iter().skip_while(|place| **place != at).chain([&at]);
        let names: Vec<_> = ring
            .map(|place| describe(&self.steps[*place].state))
            .collect();
        format!(
            "Recursive requisites were found: {}",
            names.join(" waits for ")
        )
    }
}

fn rank(order: Option<&Data>, highest: i64) -> i64 {
    let number = order.and_then(|order| f64::try_from(order.clone()).ok());
    match (
        order.and_then(Data::as_str),
        number.map(|number| number as i64),
    ) {
        (Some("first"), _) => 0,
        (Some("last"), _) => highest + LAST,
        (_, Some(from_end @ ..0)) => highest + LAST + from_end,
        (_, number) => number.unwrap_or(highest),
    }
}

/// One state for each of its `names`, with its place among them.
fn each_name(mut state: State) -> Vec<(State, usize)> {
    let names = state.arguments.shift_remove("names");
    let names = names.as_ref().and_then(items).unwrap_or_default();
    if names.is_empty() {
        return vec![(state, 0)];
    }
    let mut seen = HashSet::new();
    let names = names
        .iter()
        .map(split_name)
        .filter(|(name, _)| seen.insert(name.clone()));
    let one = |(name, arguments): (String, Vec<(Data, Data)>)| {
        let mut state = State {
            name,
            ..state.clone()
        };
        for (argument, value) in arguments {
            match argument.as_str() {
                Some("name") => state.name = value.to_string(),
                _ => _ = state.arguments.insert(argument.to_string(), value),
            }
        }
        state
    };
    names.map(one).zip(1..).collect()
}
