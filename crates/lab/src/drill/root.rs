//! The steps of a rotation of the root key, in a fleet that is whole.

use anyhow::Context;
use serde_json::Value;

use super::testbed::Testbed;
use crate::{Ran, wait_until};

pub(super) const PREPARE: &[&str] = &["prepare", "--keep-cluster-secret"];
pub(super) const SWITCH: &[&str] = &["switch"];
/// A minion whose key is deleted at that moment learns nothing, and is stranded.
pub(super) const FINISH: &[&str] = &["finish", "--force"];
pub(super) const ROLL_BACK: &[&str] = &["rollback"];

fn run(testbed: &Testbed, step: &[&str]) -> Ran {
    let args = [&["--out=json", "rotate-root"], step].concat();
    testbed.operator.run(0, "brine-cluster", &args)
}

pub(super) fn identity(testbed: &Testbed) -> Value {
    run(testbed, &["status"]).json()["identity"].take()
}

/// It first waits until every steady minion knows all identities that count.
pub(super) fn take_step(testbed: &Testbed, step: &[&str]) -> anyhow::Result<()> {
    let churned = testbed.daemons.churned();
    let is_churned = |id: &Value| churned.iter().any(|one| id == one);
    wait_until("the new identity to be learnt", || {
        let status = run(testbed, &["status"]).json();
        status["not_learnt"]
            .as_array()
            .is_some_and(|behind| behind.iter().all(is_churned))
    })?;
    testbed.narrate(&format!("rotate-root {}", step[0]))?;
    let take = || {
        let mut first_error = None;
        let taken = wait_until("the step to be taken", || {
            let ran = run(testbed, step);
            first_error.get_or_insert(ran.stderr.trim().to_owned());
            ran.json().is_object()
        });
        taken.with_context(|| first_error.unwrap_or_default())
    };
    match &testbed.tokens {
        Some(tokens) if step == FINISH => tokens.end_all_by(take),
        _ => take(),
    }
}
