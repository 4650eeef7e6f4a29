//! Looks up a grain, and picks data by one.

use brine_protocol::Value;
use brine_render::{Data, from_json, merge};

use super::tree::Key;
use crate::function::functions;
use crate::job::Job;
use crate::reply::{Answer, Live, Reply};

functions!(
    /// The same as `grains.get`.
    fn fetch(
        job: Job,
        key: String,
        #[default("")] default: Value,
        #[default(":")] delimiter: String,
    ) -> Answer<Reply> {
        super::get(job, key, default, delimiter, true)
    }

    /// Returns the entry of `lookup_dict` whose key, as a glob, matches a grain, or else the entry
    /// `default`. It is laid over the entry `base`, and the mapping `merge` over both.
    fn filter_by(
        job: Job,
        lookup_dict: Data,
        #[default("os_family")] grain: String,
        merge: Option<Data>,
        #[default("default")] default: Data,
        base: Option<Data>,
    ) -> Answer<Live> {
        let grains = job.visible_grains();
        let wanted = Key::new(&grain, ":")?.get(&grains).map(from_json);
        Ok(Live(merge::filter_by(
            &lookup_dict,
            wanted,
            &merge.into(),
            &default,
            &base.into(),
        )?))
    }
);
