//! Whether a target means this minion.

use brine_protocol::{Map, Value};
use brine_render::{Data, Dict, copy, merge};

use crate::arguments::Parameter;
use crate::function::{Module, functions};
use crate::job::Job;
use crate::reply::{Answer, Live, Reply, invalid};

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

    /// Returns the first entry of `lookup` whose key, as a target, means this minion, with the mapping
    /// `merge` laid over it. Without one, it returns the entry `default`.
    fn filter_by(
        job: Job,
        lookup: Data,
        #[default("compound")] tgt_type: Kind,
        minion_id: Option<String>,
        merge: Option<Data>,
        merge_lists: bool,
        #[default("default")] default: Data,
    ) -> Answer<Live> {
        let job = job.scoped()?;
        let lookup = Dict::of(&lookup).ok_or_else(|| invalid("lookup must be a mapping"))?;
        for (target, entry) in lookup.entries() {
            if job.is_meant(minion_id.as_deref(), tgt_type.0, &target.to_string(), ":")? {
                return Ok(Live(match merge.filter(Data::is_true) {
                    None => entry,
                    Some(overlay) if entry.is_none() => overlay,
                    Some(overlay) => {
                        merge::update(&entry, &copy(&overlay), merge_lists).map(|()| entry)?
                    }
                }));
            }
        }
        Ok(Live(lookup.get(default).into()))
    }

    /// Returns each key of `lookup` whose list holds a target that means this minion, or `None` if there is none.
    fn search_by(
        job: Job,
        lookup: Map<String, Value>,
        #[default("compound")] tgt_type: Kind,
        minion_id: Option<String>,
    ) -> Answer<Reply> {
        let job = job.scoped()?;
        let mut keys = Vec::new();
        for (key, targets) in lookup {
            let targets = Vec::<String>::from_value(targets);
            for target in targets.ok_or_else(|| invalid("lookup must hold lists of targets"))? {
                if job.is_meant(minion_id.as_deref(), tgt_type.0, &target, ":")? {
                    keys.push(key.clone());
                }
            }
        }
        Ok(Reply::data((!keys.is_empty()).then_some(keys)))
    }
);

/// A kind of target.
struct Kind(&'static str);

impl Parameter for Kind {
    const EXPECTED: &'static str =
        "compound, glob, pcre, list, ipcidr, grain, grain_pcre, pillar or pillar_pcre";

    fn from_value(value: Value) -> Option<Self> {
        let mut kinds =
            "compound glob pcre list ipcidr grain grain_pcre pillar pillar_pcre".split(' ');
        kinds.find(|kind| value == *kind).map(Self)
    }
}
