//! What states there are, and what they do.

use brine_protocol::{Map, Value};
use glob::Pattern;

use crate::function::functions;
use crate::job::Job;
use crate::reply::Answer;
use crate::states::STATES;

functions!(
    /// As `sys.doc`, for states.
    fn state_doc(job: Job, #[rest] names: Vec<Pattern>) -> Answer<Map<String, Value>> {
        super::manuals(STATES, &job.scoped()?.config().states_dir, &names)
    }

    /// As `sys.list_functions`, for states.
    fn list_state_functions(job: Job, #[rest] names: Vec<Pattern>) -> Answer<Vec<String>> {
        super::listing(STATES, &job.scoped()?.config().states_dir, &names)
    }

    /// As `sys.list_modules`, for states.
    fn list_state_modules(job: Job, #[rest] names: Vec<Pattern>) -> Answer<Vec<String>> {
        list_state_functions(job, names).map(|functions| super::modules_of(&functions))
    }
);
