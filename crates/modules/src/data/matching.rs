//! Whether a target means this minion.

use crate::function::{Module, functions};
use crate::job::Job;
use crate::reply::Answer;

pub(crate) const MODULE: Module = Module {
    name: "match",
    doc: "Each function returns whether a target means this minion. `minion_id` stands in for its id.",
    functions: &[],
    added: &[FUNCTIONS],
};

functions!(
    /// For a compound target, which may hold `I@` and `J@`.
    fn compound(job: Job, tgt: String, minion_id: Option<String>) -> Answer<bool> {
        job.scoped()?
            .is_meant(minion_id.as_deref(), "compound", &tgt, ":")
    }

    /// For a glob of ids.
    fn glob(job: Job, tgt: String, minion_id: Option<String>) -> Answer<bool> {
        job.scoped()?
            .is_meant(minion_id.as_deref(), "glob", &tgt, ":")
    }

    /// For a regular expression of ids.
    fn pcre(job: Job, tgt: String, minion_id: Option<String>) -> Answer<bool> {
        job.scoped()?
            .is_meant(minion_id.as_deref(), "pcre", &tgt, ":")
    }

    /// For a list of ids.
    fn list(job: Job, tgt: Vec<String>, minion_id: Option<String>) -> Answer<bool> {
        job.scoped()?
            .is_meant(minion_id.as_deref(), "list", &tgt.join(","), ":")
    }

    /// For an address or a subnet.
    fn ipcidr(job: Job, tgt: String) -> Answer<bool> {
        job.scoped()?.is_meant(None, "ipcidr", &tgt, ":")
    }

    /// For `GRAIN:GLOB`.
    fn grain(job: Job, tgt: String, #[default(":")] delimiter: String) -> Answer<bool> {
        job.scoped()?.is_meant(None, "grain", &tgt, &delimiter)
    }

    /// For `GRAIN:REGEX`.
    fn grain_pcre(job: Job, tgt: String, #[default(":")] delimiter: String) -> Answer<bool> {
        job.scoped()?.is_meant(None, "grain_pcre", &tgt, &delimiter)
    }

    /// For `KEY:GLOB` in the pillar.
    fn pillar(job: Job, tgt: String, #[default(":")] delimiter: String) -> Answer<bool> {
        job.scoped()?.is_meant(None, "pillar", &tgt, &delimiter)
    }

    /// For `KEY:REGEX` in the pillar.
    fn pillar_pcre(job: Job, tgt: String, #[default(":")] delimiter: String) -> Answer<bool> {
        job.scoped()?
            .is_meant(None, "pillar_pcre", &tgt, &delimiter)
    }
);
