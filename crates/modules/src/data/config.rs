//! Looks a key up in the options, the grains and the pillar.

use brine_render::merge::Strategy;
use brine_render::{Data, Dict, copy, dict};

use super::Key;
use crate::arguments::parameters;
use crate::function::{Module, functions};
use crate::job::Job;
use crate::reply::{Answer, Live, lacking};

pub(crate) const MODULE: Module = Module {
    name: "config",
    doc: "Looks a key up in the minion's options, then in its grains, and then in its pillar.",
    functions: &[],
    added: &[FUNCTIONS],
};

parameters!(
    struct Omitted {
        #[keyword]
        omit_opts: bool,
        #[keyword]
        omit_grains: bool,
        #[keyword]
        omit_pillar: bool,
        #[keyword]
        _omit_master: bool,
    }
);

impl Omitted {
    /// The places to look in, the first to count first.
    fn places(&self, job: &Job) -> Answer<Vec<Data>> {
        let job = job.scoped()?;
        let places = [
            (!self.omit_opts).then(|| job.options().clone()),
            (!self.omit_grains).then(|| job.grains()),
            (!self.omit_pillar).then(|| job.pillar()).transpose()?,
        ];
        Ok(places.into_iter().flatten().collect())
    }
}

functions!(
    /// Returns the first value of a key such as `app:port`. With `merge`, which is `recurse` or
    /// `overwrite`, the mappings of all three places are merged.
    fn get(
        job: Job,
        key: Key,
        #[default("")] default: Data,
        #[default(":")] delimiter: String,
        merge: Option<String>,
        omitted: Omitted,
    ) -> Answer<Live> {
        let mut places = omitted.places(&job)?;
        if let Some(name) = merge {
            let strategy = if name == "overwrite" {
                Strategy::Overwrite
            } else {
                Strategy::Recurse
            };
            let over = |all, place| strategy.merge(&all, &copy(place), false);
            places = vec![places.iter().rev().try_fold(dict::<Data, Data>([]), over)?];
        }
        found_or(
            places
                .iter()
                .find_map(|place| key.look_up(place, &delimiter)),
            default,
        )
    }

    /// As `config.get`, for a key that is not nested.
    fn option(
        job: Job,
        value: String,
        #[default("")] default: Data,
        omitted: Omitted,
    ) -> Answer<Live> {
        let places = omitted.places(&job)?;
        found_or(
            places.iter().find_map(|place| Dict::of(place)?.get(&value)),
            default,
        )
    }

    /// Returns all of the minion's options.
    fn items(job: Job) -> Answer<Live> {
        Ok(Live(job.scoped()?.options().clone()))
    }
);

fn found_or(found: Option<Data>, default: Data) -> Answer<Live> {
    match found {
        // Taken as text, the reference to a secret would become the secret.
        Some(value)
            if value
                .as_str()
                .is_some_and(|text| text.starts_with("sdb://")) =>
        {
            Err(lacking("sdb://"))
        }
        found => Ok(Live(found.unwrap_or(default))),
    }
}
