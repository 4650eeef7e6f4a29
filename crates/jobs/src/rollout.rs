//! Decides which minions of a rollout start when, and what each is asked next.
//!
//! The state is made of [`Decision`]s alone, so the next driver replays them. Only the timers are
//! not: they start again with each driver, which can make a wait longer but never shorter.

mod queue;
mod stage;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use brine_protocol::work::Gates;
use brine_protocol::{FleetPath, Outcome, TargetRef, Timestamp};
use serde::{Deserialize, Serialize};

use self::queue::Queue;
use self::stage::Next;
pub use self::stage::Stage;
use crate::RolloutPlan;

/// Between two tries of a health check, and two looks at a host that reboots.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Each open wave is followed by itself. Past this many, free slots add up to a larger wave.
const MAX_WAVES: usize = 256;

/// Names are permanent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Decision {
    /// One job for these minions. Waves count from 0.
    Wave(Stage, Vec<FleetPath>),
    /// The minion is due for this stage. The text is the id of its boot, once that is known, or why its job has failed.
    Next(FleetPath, Stage, Option<String>),
    Finished(FleetPath, Verdict),
    /// No other minion starts, for this reason.
    Halted(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Verdict {
    Passed,
    /// It never got the job.
    Absent,
    Failed(String),
    /// It has failed, and may be at work or unwell, so it keeps its slot.
    Stuck(String),
}

pub struct Rollout {
    gates: Gates,
    is_read_only: bool,
    slots: usize,
    queue: Queue,
    active: BTreeMap<FleetPath, Turn>,
    /// The waves that are waited for, each with its stage and all that it was sent to.
    waves: BTreeMap<u32, Wave>,
    next_wave: u32,
    /// When each slot that was given back may be used again.
    resting: VecDeque<Timestamp>,
    stuck: usize,
    pub passed: usize,
    pub absent: usize,
    /// Those that have passed after a reboot that the job itself has caused. That may have cut the job off.
    pub rebooted: Vec<FleetPath>,
    /// Each with the reason.
    pub failed: BTreeMap<FleetPath, String>,
    pub halt: Option<String>,
}

pub struct Wave {
    pub stage: Stage,
    pub minions: Vec<FleetPath>,
    awaited: usize,
}

struct Turn {
    stage: Stage,
    boot: Option<String>,
    /// `None` while it is due.
    wave: Option<u32>,
    stage_began: Timestamp,
    not_before: Timestamp,
    unreachable_since: Option<Timestamp>,
    /// How the last try of its health check has failed.
    last_try: Option<String>,
}

impl Rollout {
    pub fn new(plan: &RolloutPlan, targets: &[TargetRef], is_read_only: bool) -> Self {
        Self {
            gates: plan.gates.clone(),
            is_read_only,
            slots: plan.gates.size.of(targets.len()),
            queue: Queue::new(targets, &plan.groups),
            active: BTreeMap::new(),
            waves: BTreeMap::new(),
            next_wave: 0,
            resting: VecDeque::new(),
            stuck: 0,
            passed: 0,
            absent: 0,
            rebooted: Vec::new(),
            failed: BTreeMap::new(),
            halt: None,
        }
    }

    pub fn waves(&self) -> &BTreeMap<u32, Wave> {
        &self.waves
    }

    /// The minions that hold a slot and have no verdict.
    pub fn at_work(&self) -> impl Iterator<Item = (&FleetPath, Stage)> {
        self.active
            .iter()
            .map(|(minion, turn)| (minion, turn.stage))
    }

    pub fn waiting(&self) -> usize {
        self.queue.len()
    }

    pub fn is_over(&self) -> bool {
        self.active.is_empty() && (self.halt.is_some() || self.waiting() == 0)
    }

    pub fn apply(&mut self, decision: &Decision, now: Timestamp) {
        match decision {
            Decision::Wave(stage, minions) => {
                for minion in minions {
                    self.queue.take(minion);
                    let turn = self.active.entry(minion.clone()).or_insert(Turn {
                        stage: *stage,
                        boot: None,
                        wave: None,
                        stage_began: now,
                        not_before: now,
                        unreachable_since: None,
                        last_try: None,
                    });
                    turn.wave = Some(self.next_wave);
                }
                let wave = Wave {
                    stage: *stage,
                    minions: minions.clone(),
                    awaited: minions.len(),
                };
                self.waves.insert(self.next_wave, wave);
                self.next_wave += 1;
            }
            Decision::Next(minion, stage, boot) => {
                self.leave_wave(minion);
                if let Some(turn) = self.active.get_mut(minion) {
                    if turn.stage == *stage {
                        turn.not_before = now.plus(RETRY_PAUSE);
                    } else {
                        (turn.stage, turn.stage_began) = (*stage, now);
                    }
                    (turn.boot, turn.unreachable_since) = (boot.clone(), None);
                    self.failed.extend(
                        boot.clone()
                            .filter(|_| *stage == Stage::Aftermath)
                            .map(|cause| (minion.clone(), cause)),
                    );
                }
            }
            Decision::Finished(minion, verdict) => self.finish(minion, verdict, now),
            Decision::Halted(reason) => drop(self.halt.get_or_insert(reason.clone())),
        }
    }

    /// Takes what has come of a wave on one minion. The decision is applied already.
    pub fn heard(
        &mut self,
        wave: u32,
        minion: &FleetPath,
        outcome: &Outcome,
        now: Timestamp,
    ) -> Option<Decision> {
        let turn = self
            .active
            .get_mut(minion)
            .filter(|turn| turn.wave == Some(wave))?;
        if let (Stage::Check | Stage::Aftermath, Outcome::Returned(returned)) =
            (turn.stage, outcome)
        {
            turn.last_try = Some(match returned.retcode {
                0 => "returned False".into(),
                _ if outcome.size() < stage::SMALL_BYTES
                    && returned.value().is_ok_and(|said| {
                        said.as_str()
                            .is_some_and(|said| said.ends_with("is not available."))
                    }) =>
                {
                    "found no such function".into()
                }
                retcode => format!("ended with retcode {retcode}"),
            });
        }
        let decision = match turn.stage.after(
            outcome,
            turn.boot.as_deref(),
            &self.gates,
            self.is_read_only,
        ) {
            Next::Wait => {
                let is_away = matches!(outcome, Outcome::Unreachable(_));
                turn.unreachable_since = is_away.then(|| turn.unreachable_since.unwrap_or(now));
                return None;
            }
            Next::Stage(stage, boot) => Decision::Next(minion.clone(), stage, boot),
            Next::Verdict(verdict) => Decision::Finished(minion.clone(), verdict),
        };
        self.apply(&decision, now);
        Some(decision)
    }

    /// Takes no further step, for this reason. The waves that are under way are still waited for.
    pub fn stop(&mut self, reason: &str, now: Timestamp) -> Vec<Decision> {
        let halt = self
            .halt
            .is_none()
            .then(|| Decision::Halted(reason.to_owned()));
        let due = self.active.iter().filter(|(_, turn)| turn.wave.is_none());
        let cut = due.map(|(minion, turn)| {
            let cause = format!("it was still due for {}", turn.stage.name());
            Decision::Finished(minion.clone(), Verdict::Failed(cause))
        });
        let decisions = halt.into_iter().chain(cut).collect();
        let mut decisions = self.applied(decisions, now);
        decisions.extend(self.give_up_on_the_late(now));
        decisions
    }

    /// The wave could not be published, and never will be.
    pub fn refuse(&mut self, wave: u32, reason: &str, now: Timestamp) -> Vec<Decision> {
        let members = self
            .active
            .iter()
            .filter(|(_, turn)| turn.wave == Some(wave));
        let failed = members.map(|(minion, _)| {
            Decision::Finished(minion.clone(), Verdict::Failed(reason.to_owned()))
        });
        let decisions = failed
            .chain([Decision::Halted(reason.to_owned())])
            .collect();
        self.applied(decisions, now)
    }

    /// All that follows from the state now. The decisions are applied already.
    pub fn advance(&mut self, is_paused: bool, now: Timestamp) -> Vec<Decision> {
        let mut decisions = self.give_up_on_the_late(now);
        let halt = self
            .reason_to_halt()
            .filter(|_| self.halt.is_none() && self.waiting() > 0);
        decisions.extend(self.applied(Vec::from_iter(halt.map(Decision::Halted)), now));
        while self.resting.pop_front_if(|until| *until <= now).is_some() {}
        if self.waves.len() >= MAX_WAVES {
            return decisions;
        }

        let mut due = BTreeMap::<_, Vec<_>>::new();
        for (minion, turn) in &self.active {
            if turn.wave.is_none() && turn.not_before <= now {
                due.entry(turn.stage).or_default().push(minion.clone());
            }
        }
        let admits = self.halt.is_none() && !is_paused;
        let newcomers = self
            .queue
            .choose(if admits { self.room() } else { 0 }, &self.gates);
        let is_blocked = newcomers.is_empty() && self.active.is_empty() && self.resting.is_empty();
        if !newcomers.is_empty() {
            due.entry(Stage::first(&self.gates))
                .or_default()
                .extend(newcomers);
        }
        let waves = due
            .into_iter()
            .map(|(stage, minions)| Decision::Wave(stage, minions));
        let halt = (admits && is_blocked && self.waiting() > 0).then(|| {
            let held = if self.stuck < self.slots {
                "each group that is begun"
            } else {
                "every slot"
            };
            Decision::Halted(format!(
                "{held} is held by a minion that is away or has failed its health check"
            ))
        });
        decisions.extend(self.applied(waves.chain(halt).collect(), now));
        decisions
    }

    /// When time alone will free a slot.
    pub fn next_opening(&self) -> Option<Timestamp> {
        self.resting.front().copied()
    }

    fn applied(&mut self, decisions: Vec<Decision>, now: Timestamp) -> Vec<Decision> {
        decisions
            .iter()
            .for_each(|decision| self.apply(decision, now));
        decisions
    }

    fn room(&self) -> usize {
        let free = self
            .slots
            .saturating_sub(self.active.len() + self.stuck + self.resting.len());
        match self.gates.canaries.saturating_sub(self.passed) {
            0 => free,
            canaries => free.min(canaries.saturating_sub(self.active.len())),
        }
    }

    fn reason_to_halt(&self) -> Option<String> {
        let (first, _) = self.failed.first_key_value()?;
        match self.gates.max_failures {
            _ if self.passed < self.gates.canaries => {
                Some(format!("the canary {first} has failed"))
            }
            Some(most) if self.failed.len() >= most => {
                Some(format!("the limit on failures, {most}, is reached"))
            }
            _ => None,
        }
    }

    fn give_up_on_the_late(&mut self, now: Timestamp) -> Vec<Decision> {
        let late = self.active.iter().filter_map(|(minion, turn)| {
            let (since, limit, what) = match turn.stage {
                Stage::Check | Stage::Aftermath => (
                    turn.stage_began,
                    self.gates.check_timeout,
                    "its health check did not pass within",
                ),
                Stage::Return => (
                    turn.stage_began,
                    self.gates.away_timeout,
                    "it was not back from a reboot within",
                ),
                _ => (
                    turn.unreachable_since?,
                    self.gates.away_timeout,
                    "it may be at work, and was unreachable for",
                ),
            };
            let verdict = || {
                let last = turn
                    .last_try
                    .as_ref()
                    .map(|how| format!("; the last try {how}"));
                Verdict::Stuck(format!(
                    "{what} {} s{}",
                    limit.as_secs_f64(),
                    last.unwrap_or_default()
                ))
            };
            (now > since.plus(limit)).then(|| Decision::Finished(minion.clone(), verdict()))
        });
        self.applied(late.collect(), now)
    }

    fn leave_wave(&mut self, minion: &FleetPath) {
        if let Some(number) = self
            .active
            .get_mut(minion)
            .and_then(|turn| turn.wave.take())
            && let Some(wave) = self.waves.get_mut(&number)
        {
            wave.awaited -= 1;
            if wave.awaited == 0 {
                self.waves.remove(&number);
            }
        }
    }

    fn finish(&mut self, minion: &FleetPath, verdict: &Verdict, now: Timestamp) {
        self.leave_wave(minion);
        self.active.remove(minion);
        let is_stuck = matches!(verdict, Verdict::Stuck(_));
        self.queue.finish(minion, is_stuck, &self.gates);
        match verdict {
            Verdict::Passed => {
                self.passed += 1;
                self.rebooted.extend(
                    (self.gates.reboot == Some(brine_protocol::work::Reboot::Expected))
                        .then(|| minion.clone()),
                );
            }
            Verdict::Absent => self.absent += 1,
            Verdict::Failed(cause) | Verdict::Stuck(cause) => {
                drop(self.failed.insert(minion.clone(), cause.clone()))
            }
        }
        self.stuck += usize::from(is_stuck);
        if !is_stuck && *verdict != Verdict::Absent && !self.gates.rest.is_zero() {
            self.resting.push_back(now.plus(self.gates.rest));
            // A driver that replays the log must not rest once for each minion in it.
            if self.resting.len() > self.slots {
                self.resting.pop_front();
            }
        }
    }
}
