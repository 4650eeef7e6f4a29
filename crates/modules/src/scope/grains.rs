//! The grains as templates and states see them.

use std::sync::Arc;

use brine_protocol::{Map, Value};
use brine_render::{Data, dict, from_json};

use super::Scope;
use crate::job::Job;

/// The release of Salt whose behaviour Brine has. Formulas choose their syntax by it.
const SALT_VERSION: [u32; 2] = [3008, 4];

type Grains = Arc<Map<String, Value>>;

#[derive(Clone)]
pub(super) struct View {
    /// The minion's own, of which this was made.
    own: Grains,
    all: Grains,
    pub(super) data: Data,
}

impl Scope {
    pub(super) fn grains(&self, job: &Job) -> View {
        let own = job.context.grains.current();
        let mut known = self.grains.lock();
        known.take_if(|view| !Arc::ptr_eq(&view.own, &own));
        let view = known.get_or_insert_with(|| {
            let mut all = Map::clone(&own);
            let [major, minor] = SALT_VERSION;
            all.entry("saltversion")
                .or_insert(format!("{major}.{minor}").into());
            all.entry("saltversioninfo").or_insert(SALT_VERSION.into());
            let data = dict(all.iter().map(|(name, value)| (name, from_json(value))));
            View {
                own,
                all: all.into(),
                data,
            }
        });
        view.clone()
    }
}

impl Job {
    /// The minion's grains. A template or a state also has those of Salt's version.
    pub(crate) fn visible_grains(&self) -> Grains {
        match &self.scope {
            Some(scope) => scope.grains(self).all,
            None => self.context.grains.current(),
        }
    }
}
