//! The state of the host's time zone.

use super::{Outcome, Step};
use crate::function::{Module, functions};
use crate::reply::Answer;
use crate::timezone::{Zone, is_clock_utc, set_clock};

pub(super) const MODULE: Module = Module {
    name: "timezone",
    doc: "The host's time zone.",
    functions: &[],
    added: &[FUNCTIONS],
};

functions!(
    /// Sets the time zone. With `utc`, the hardware clock keeps UTC; without, it is left as it is.
    fn system(step: Step, name: Zone, #[default("True")] utc: bool) -> Answer<Outcome> {
        let (needs_zone, needs_utc) = (!name.is_set(), utc && !is_clock_utc());
        let zone = &name.0;
        if !needs_zone && !needs_utc {
            return Ok(Outcome::done(format!("Timezone {zone} already set")));
        }
        let work = [
            needs_zone.then(|| format!("timezone {zone}")),
            needs_utc.then(|| "the hardware clock to UTC".to_owned()),
        ];
        let work = Vec::from_iter(work.into_iter().flatten()).join(" and ");
        if step.is_test() {
            return Ok(Outcome::pending(format!("Would set {work}")));
        }
        let mut outcome = Outcome::done(format!("Set {work}"));
        if needs_zone {
            name.set()?;
            outcome = outcome.with("timezone", &**zone);
        }
        if needs_utc {
            set_clock(&step, true)?;
            outcome = outcome.with("utc", true);
        }
        Ok(outcome)
    }
);
