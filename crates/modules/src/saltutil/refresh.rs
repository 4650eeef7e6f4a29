//! The calls with which scripts bring a Salt minion up to date.

use brine_protocol::Value;

use crate::function::functions;
use crate::job::Job;
use crate::reply::Answer;

functions!(
    /// Has the pillar compiled anew: for the minion's schedule and beacons, and for the rest of a state
    /// run. Each job compiles its own anyway.
    fn refresh_pillar(
        job: Job,
        _wait: bool,
        _timeout: Option<Value>,
        _clean_cache: bool,
    ) -> Answer<bool> {
        let job = job.scoped()?;
        job.forget_pillar();
        // As in Salt, a pillar that fails is reported by whatever reads it. A template of pillar has none to refresh.
        if !job.is_on_master() {
            drop(job.pillar());
        }
        Ok(true)
    }
);
