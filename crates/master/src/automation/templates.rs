//! Gives the templates of reactors and orchestrations their files, pillar and lookups.

use std::sync::Arc;

use brine_client::runner::Runner;
use brine_config::MinionConfig;
use brine_modules::{Context, Masters, Relay, Templates, TemplatesFor};
use brine_protocol::access::Identity;
use brine_protocol::files::{Answer, Ask, PillarQuery};
use brine_protocol::revision::Layers;
use brine_protocol::roster::Grains;
use brine_protocol::{Call, Value};
use serde_json::json;
use tokio::runtime::Handle;

use super::Automation;

const PIECES_BYTES: usize = 4 << 20;

/// The functions of `brine-run` that a template may call. At most they ping.
pub(super) const LOOKUPS: [&str; 23] = [
    "cache.grains",
    "fileserver.dir_list",
    "fileserver.envs",
    "fileserver.file_list",
    "fileserver.revisions",
    "jobs.active",
    "jobs.exit_success",
    "jobs.last_run",
    "jobs.list_job",
    "jobs.list_jobs",
    "jobs.lookup_jid",
    "manage.alived",
    "manage.down",
    "manage.last_seen",
    "manage.not_alived",
    "manage.not_present",
    "manage.present",
    "manage.status",
    "manage.up",
    "manage.versions",
    "mine.get",
    "pillar.show_pillar",
    "state.drift",
];

struct Host {
    automation: Arc<Automation>,
    starter: Identity,
    runtime: Handle,
}

impl Relay for Host {
    fn ask(&self, ask: &Ask) -> std::io::Result<Answer> {
        let Ask::Blobs(_, wanted) = ask else {
            return Ok(Answer::Refused("only a minion can ask that".into()));
        };
        let pieces = self
            .automation
            .revisions
            .holdings
            .store
            .pieces(&mut wanted.clone(), PIECES_BYTES);
        pieces.map(Answer::Pieces).map_err(std::io::Error::other)
    }
}

impl Masters for Host {
    fn look_up(&self, call: &Call) -> Result<Value, String> {
        if !LOOKUPS.contains(&call.function.as_str()) {
            return Err(format!(
                "a template cannot call the runner {}; make that a step",
                call.function
            ));
        }
        let master = &self.automation.connection(&self.starter);
        let runner = Runner {
            master,
            call,
            timeout: None,
            allow_stale: false,
        };
        let output = self
            .runtime
            .block_on(runner.run())
            .map_err(|error| error.full_message())?;
        Ok(output.map(|output| output.value).unwrap_or_default())
    }
}

impl Automation {
    /// With no pillar. It fails if this master lacks a part of the revisions.
    pub(super) async fn templates_for(
        self: &Arc<Self>,
        starter: &Identity,
        layers: Layers,
    ) -> anyhow::Result<TemplatesFor> {
        for revision in &layers {
            self.revisions.holdings.require_whole(*revision).await?;
        }
        let config =
            MinionConfig::on_master(&self.cluster.config, &self.config_dir, self.masters_id());
        let grains = self
            .grains
            .get_or_init(async || Context::new(&config).grains().await)
            .await
            .clone();
        let host = Host {
            automation: self.clone(),
            starter: starter.clone(),
            runtime: Handle::current(),
        };
        Ok(TemplatesFor {
            config,
            grains,
            masters: Arc::new(host),
            layers,
            saltenv: None,
            pillar: json!({}),
            overlay: None,
            is_test: false,
            is_guarded: true,
        })
    }

    /// What this cluster's own revision gives to the masters' id.
    pub(super) async fn own_pillar(
        &self,
        given: &TemplatesFor,
        pillarenv: Option<String>,
    ) -> anyhow::Result<Value> {
        let is_own = |revision: &_| self.cluster.read().revisions().get(*revision).is_some();
        let own = Vec::from_iter(given.layers.iter().copied().filter(is_own));
        let query = PillarQuery {
            minion: self.masters_id().into(),
            grains: Grains::new(&given.grains),
            saltenv: None,
            pillarenv,
        };
        match own.is_empty() {
            true => Ok(json!({})),
            false => self.revisions.pillars.merged(&own, query, false).await,
        }
    }
}

/// For a thread that may block.
pub(super) fn open(given: TemplatesFor) -> anyhow::Result<Templates> {
    Templates::open(given).map_err(anyhow::Error::msg)
}
