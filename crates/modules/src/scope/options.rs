//! The minion's options, as a template's `opts` and `config.get` have them.

use brine_config::Roots;
use brine_protocol::Value;
use brine_render::{Data, from_json};
use serde_json::json;

use crate::job::Job;

/// What is written in the config, over the defaults that trees read. The last few are the run's own.
pub(super) fn gather(
    job: &Job,
    saltenv: Option<&str>,
    pillarenv: Option<&str>,
    is_test: bool,
) -> Data {
    let config = &job.context.config;
    let roots = |roots: &Roots| {
        Value::from_iter(roots.iter().map(|(name, folders)| (name, json!(folders))))
    };
    let mut options = json!({
        "cachedir": config.daemon.cachedir.to_string_lossy(),
        "conf_file": config.config_dir.join("minion").to_string_lossy(),
        "config_dir": config.config_dir.to_string_lossy(),
        "failhard": false,
        "file_client": if job.may_be_served() { "remote" } else { "local" },
        "file_roots": roots(&config.states.file_roots),
        "hash_type": "sha256",
        "master": "salt",
        "pillar_roots": roots(&config.states.pillar_roots),
        "pki_dir": config.daemon.pki_dir.to_string_lossy(),
        "renderer": config.states.tree.renderer,
        "root_dir": "/",
        "user": "root",
    });
    for (name, value) in &config.states.written {
        options[name] = value.clone();
    }
    // Formulas tell by this name how they are run.
    options["__cli"] = if job.jid.is_some() {
        "salt-minion"
    } else {
        "salt-call"
    }
    .into();
    options["__role"] = if job.is_on_master() {
        "master"
    } else {
        "minion"
    }
    .into();
    options["id"] = config.id.as_str().into();
    options["saltenv"] = saltenv.into();
    options["pillarenv"] = pillarenv.into();
    options["test"] = is_test.into();
    from_json(&options)
}
