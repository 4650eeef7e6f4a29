//! Makes and revokes join tokens at any master while the faults strike, and checks that what was
//! reported as done holds.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use brine_checker::Promise;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Map, Value};

use super::operator::Operator;
use super::workload::Workers;
use crate::wait_for;

/// The pause between two tokens, in milliseconds.
const PAUSE: Range<u64> = 700..2000;

pub(super) struct Tokens {
    operator: Arc<Operator>,
    /// Whether the token for each minion is in force, where the commands have left no doubt.
    expected: Mutex<BTreeMap<String, bool>>,
    /// Held while a token is made and revoked.
    turn: Mutex<()>,
}

/// The id of the token for that minion.
fn find<'a>(listing: &'a Map<String, Value>, minion: &str) -> Option<&'a str> {
    let found = listing.iter().find(|(_, token)| token["ids"] == minion);
    found.map(|(id, _)| id.as_str())
}

impl Tokens {
    pub(super) fn start(
        workers: &mut Workers,
        operator: &Arc<Operator>,
        rng: &mut StdRng,
    ) -> Arc<Self> {
        let this = Arc::new(Self {
            operator: operator.clone(),
            expected: Mutex::default(),
            turn: Mutex::default(),
        });
        let (worker, mut rng, mut count) = (this.clone(), StdRng::from_rng(rng), 0);
        workers.repeat(move || {
            count += 1;
            worker.step(&format!("new{count}"), &mut rng);
            Duration::from_millis(rng.random_range(PAUSE))
        });
        this
    }

    fn step(&self, minion: &str, rng: &mut StdRng) -> Option<()> {
        let _turn = self.turn.lock();
        let [maker, lister, revoker] =
            [(); 3].map(|()| rng.random_range(0..self.operator.desks.len()));
        self.key(maker, &["--new-token", minion, "--valid=30d"])?;
        self.expected.lock().insert(minion.to_owned(), true);
        let listing = self.listing(lister)?;
        let (id, what) = (
            find(&listing, minion),
            format!("the tokens after one was made for {minion}"),
        );
        drop(self.operator.probe(Promise::Linearizable, &what, || {
            ensure!(id.is_some(), "it is not listed");
            Ok(())
        }));
        if rng.random() {
            self.expected.lock().remove(minion);
            self.key(revoker, &["-y", "--revoke-token", id?])?;
            self.expected.lock().insert(minion.to_owned(), false);
        }
        Some(())
    }

    /// What the command printed, if it succeeded.
    fn key(&self, master: usize, args: &[&str]) -> Option<String> {
        let _in_use = self.operator.desks[master].in_use.try_read()?;
        let ran = self.operator.run(master, "brine-key", args);
        (ran.code == Some(0)).then_some(ran.stdout)
    }

    fn listing(&self, master: usize) -> Option<Map<String, Value>> {
        serde_json::from_str(&self.key(master, &["--list-tokens", "--out=json"])?).ok()
    }

    /// For a healed fleet, and a step that ends every token.
    pub(super) fn end_all_by(
        &self,
        step: impl FnOnce() -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let _turn = self.turn.lock();
        self.check();
        step()?;
        self.expected
            .lock()
            .values_mut()
            .for_each(|is_in_force| *is_in_force = false);
        Ok(())
    }

    /// For a healed fleet.
    pub(super) fn check(&self) {
        let expected = self.expected.lock();
        for (master, desk) in self.operator.desks.iter().enumerate() {
            let what = format!("{} join tokens at {}", expected.len(), desk.shell.name);
            drop(self.operator.probe(Promise::Durable, &what, || {
                let listing = wait_for("the tokens", || self.listing(master))?;
                for (minion, is_in_force) in expected.iter() {
                    let fault = if *is_in_force {
                        "lost"
                    } else {
                        "back after its revocation"
                    };
                    ensure!(
                        find(&listing, minion).is_some() == *is_in_force,
                        "the token for {minion} is {fault}"
                    );
                }
                Ok(())
            }));
        }
    }
}
