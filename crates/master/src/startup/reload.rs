//! Reads grants, nodegroups, key policies, automation and the options of revisions again, at SIGHUP. All
//! other options need a restart.

use std::convert::Infallible;
use std::path::Path;

use brine_config::{Loaded, MasterConfig};
use tokio::sync::Notify;
use tokio::task::block_in_place;

use crate::access::Lists;
use crate::serve::{Master, operator};

pub(super) async fn when_asked(master: &Master, config_dir: &Path, asked: &Notify) -> Infallible {
    loop {
        asked.notified().await;
        let failure = block_in_place(|| reload(master, config_dir)).err();
        let failure = failure.map(|cause| {
            format!("the config was not reloaded, and the one before still holds: {cause:#}")
        });
        match &failure {
            Some(failure) => tracing::error!("{failure}"),
            None => tracing::warn!(
                "reloaded the grants, nodegroups, key policies, the reactor, the schedule and the options of files and pillar; other options need a restart"
            ),
        }
        *master.reload_failure.lock() = failure;
    }
}

/// Changes all or nothing.
fn reload(master: &Master, config_dir: &Path) -> anyhow::Result<()> {
    let Loaded { config, warnings } = MasterConfig::reload(config_dir)?;
    let lists = Lists::new(&config)?;
    operator::set_modes(
        &master.cluster.config,
        !config.access.publisher_acl.is_empty(),
    )?;
    for warning in warnings.iter().chain(lists.warnings()) {
        tracing::warn!("{warning}");
    }
    master.access.replace(lists);
    master.jobs.set_nodegroups(config.nodegroups);
    master.revisions.folders.reconfigure(config.fileserver);
    master.revisions.above.reconfigure(config.syndic);
    master.policy.replace(config.policy);
    master.automation.reconfigure(config.automation);
    Ok(())
}
