//! Renders one minion's pillar on a master.

mod templates;

use std::sync::Arc;
use std::time::Duration;

use brine_config::MinionConfig;
use brine_os::log::Chain;
use brine_protocol::files::{MAX_PILLAR_BYTES, Pillar, PillarQuery};
use brine_protocol::revision::{PillarTree, TreeOptions};
use brine_protocol::{Call, Value, codec};
use brine_render::{Data, portable, to_json};

use crate::Context;
use crate::function::blocking;
use crate::job::Job;
use crate::scope::{Choices, OnMaster, PillarFaults, merge_layers};
use crate::scope::{JobTree, Origin};

pub use self::templates::{Masters, Templates, TemplatesFor};
pub(crate) use self::templates::{call_on_master, may_call};

/// How long one minion's pillar may take.
const TIME_LIMIT: Duration = Duration::from_secs(120);

pub struct PillarJob {
    /// From [`MinionConfig::on_master`].
    pub config: MinionConfig,
    pub query: PillarQuery,
    pub pillar: Arc<PillarTree>,
    pub options: TreeOptions,
    /// Whether the result is for an operator, who may be told any cause.
    pub is_for_operator: bool,
}

pub struct RenderedPillar(Data);

impl PillarJob {
    /// The work is done on threads of its own. An error lists what kept the pillar from rendering.
    pub async fn render(self) -> Result<RenderedPillar, Vec<String>> {
        let PillarQuery {
            minion,
            grains,
            saltenv,
            pillarenv,
        } = self.query;
        let mut grains = grains.decode();
        // A minion's own word does not count for these.
        grains.insert("id".into(), minion.name().into());
        grains.insert("branch".into(), minion.parent().into());
        let hides_causes = self.pillar.options.hides_causes && !self.is_for_operator;
        let master = OnMaster {
            minion,
            pillar: self.pillar,
            options: self.options,
            hides_causes,
        };
        let context = Context::on_master(self.config, grains, Origin::Master(master.into()));
        let (job, _listed) = Job::start(&context, &Call::default(), None, JobTree::of(None));
        let choices = Choices {
            saltenv,
            pillarenv,
            ..Choices::default()
        };
        let work = blocking(move || job.in_new_scope(choices)?.pillar());
        match tokio::time::timeout(TIME_LIMIT, work).await {
            Ok(Ok(pillar)) => Ok(RenderedPillar(pillar)),
            Ok(Err(failure)) => Err(match failure.downcast::<PillarFaults>() {
                Ok(faults) => faults.0,
                Err(failure) => vec![Chain(&*failure).to_string()],
            }),
            Err(_) => {
                context.end_all();
                Err(vec![format!("It took over {} s", TIME_LIMIT.as_secs())])
            }
        }
    }
}

impl RenderedPillar {
    /// Merges those of several tiers, as a minion does.
    pub fn merge(layers: Vec<Pillar>) -> Result<Self, String> {
        merge_layers(layers)
            .map(Self)
            .map_err(|failure| failure.to_string())
    }

    pub fn to_json(&self) -> Value {
        to_json(&self.0)
    }

    pub fn encode(&self) -> Result<Pillar, Vec<String>> {
        match codec::encode(&portable::flatten(&self.0)) {
            bytes if bytes.len() <= MAX_PILLAR_BYTES => Ok(Pillar(bytes.into())),
            _ => Err(vec![format!("It takes over {MAX_PILLAR_BYTES} bytes")]),
        }
    }
}
