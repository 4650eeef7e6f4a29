//! Whether the steps of one key fit one order that respects real time.
//!
//! The search walks through the history once and keeps every world that is still possible (Lowe's
//! just-in-time linearization). Keys are judged one by one, as linearizability is compositional.

use std::collections::BTreeMap;
use std::fmt;

use crate::model::{States, Step};
use crate::{KeyState, Time};

pub(crate) struct Misfit {
    pub(crate) at: Time,
    why: String,
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.why)
    }
}

/// The first step that no order explains.
pub(crate) fn first_misfit(initial: KeyState, steps: &[Step]) -> Option<Misfit> {
    // At equal times a start comes first, so that the two commands count as concurrent.
    let mut moments = Vec::new();
    for (index, step) in steps.iter().enumerate() {
        moments.push((step.command.start, false, index));
        moments.extend(step.end.map(|end| (end, true, index)));
    }
    moments.sort_unstable();

    let mut search = Search {
        steps,
        doubts: Vec::new(),
    };
    let mut worlds = vec![World {
        state: initial,
        open: Vec::new(),
        spare: Vec::new(),
    }];
    for (at, is_end, index) in moments {
        if !is_end {
            search.begin(index, &mut worlds);
            continue;
        }
        worlds = search.explore(worlds);
        let possible: Vec<_> = worlds.iter().map(|world| world.state).collect();
        worlds.retain(|world| !world.open.contains(&index));
        if worlds.is_empty() {
            let Step { command, needs, .. } = steps[index];
            let why = format!(
                "{command} needs the key to be {needs}, but in every order of the commands so far \
                 it is {}",
                States::of(&possible)
            );
            return Some(Misfit { at, why });
        }
    }
    None
}

#[derive(Clone)]
struct World {
    state: KeyState,
    /// Steps that have begun, and have not happened in this world.
    open: Vec<usize>,
    /// For each of [`Search::doubts`], how many may yet happen.
    spare: Vec<u32>,
}

struct Search<'a> {
    steps: &'a [Step<'a>],
    /// The kinds of change whose outcome is unknown. They never end, so those of one kind are
    /// interchangeable, and counting them keeps a long history from blowing up.
    doubts: Vec<(States, KeyState)>,
}

impl Search<'_> {
    fn begin(&mut self, index: usize, worlds: &mut [World]) {
        let step = &self.steps[index];
        let (None, Some(leaves)) = (step.end, step.leaves) else {
            return worlds.iter_mut().for_each(|world| world.open.push(index));
        };
        let doubt = (step.needs, leaves);
        let known = self.doubts.iter().position(|kind| *kind == doubt);
        let kind = known.unwrap_or_else(|| {
            self.doubts.push(doubt);
            self.doubts.len() - 1
        });
        for world in worlds {
            world.spare.resize(self.doubts.len(), 0);
            world.spare[kind] += 1;
        }
    }

    /// Every world that these lead to, without those whose continuations another world includes.
    fn explore(&self, mut todo: Vec<World>) -> Vec<World> {
        let covers = |more: &[u32], less: &[u32]| more.iter().zip(less).all(|(a, b)| a >= b);
        let mut found: BTreeMap<_, Vec<Vec<u32>>> = BTreeMap::new();
        while let Some(mut world) = todo.pop() {
            self.read_all(&mut world);
            let rivals = found.entry((world.state, world.open.clone())).or_default();
            if !rivals.iter().any(|rival| covers(rival, &world.spare)) {
                rivals.retain(|rival| !covers(&world.spare, rival));
                rivals.push(world.spare.clone());
                self.successors(&world, &mut todo);
            }
        }
        let worlds = found.into_iter().flat_map(|((state, open), spares)| {
            spares.into_iter().map(move |spare| World {
                state,
                open: open.clone(),
                spare,
            })
        });
        worlds.collect()
    }

    fn is_ready(&self, index: usize, world: &World) -> bool {
        let step = &self.steps[index];
        step.needs.has(world.state) && !(step.is_second && world.open.contains(&(index - 1)))
    }

    /// A read changes nothing, so nothing is gained by putting it off.
    fn read_all(&self, world: &mut World) {
        while let Some(position) = (world.open.iter())
            .position(|&index| self.steps[index].leaves.is_none() && self.is_ready(index, world))
        {
            world.open.remove(position);
        }
    }

    fn successors(&self, world: &World, into: &mut Vec<World>) {
        let with = |state| World {
            state,
            ..world.clone()
        };
        into.extend(world.state.unprompted().map(with));
        for (position, &index) in world.open.iter().enumerate() {
            if let Some(state) = self.steps[index].leaves
                && self.is_ready(index, world)
            {
                into.push_mut(with(state)).open.remove(position);
            }
        }
        for (kind, &(needs, state)) in self.doubts.iter().enumerate() {
            if world.spare[kind] > 0 && needs.has(world.state) {
                into.push_mut(with(state)).spare[kind] -= 1;
            }
        }
    }
}
