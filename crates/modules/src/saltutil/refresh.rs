//! The calls with which scripts bring a Salt minion up to date.

use brine_protocol::Value;

use crate::function::functions;
use crate::job::Job;
use crate::reply::Answer;

functions!(
    /// Has the pillar compiled anew for the rest of a state run. Each job compiles its own anyway.
    fn refresh_pillar(
        job: Job,
        _wait: bool,
        _timeout: Option<Value>,
        _clean_cache: bool,
    ) -> Answer<bool> {
        job.scoped()?.forget_pillar();
        Ok(true)
    }
);
