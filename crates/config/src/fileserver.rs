//! The options from which a master makes revisions of files and pillar, and for what else minions ask of it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use brine_yaml::Typing;

use crate::options::Options;
use crate::read::{self, Reading};
use crate::root_dir::RootDir;
use crate::salt::Role;
use crate::states::Lenient;
use crate::yaml::{Content, Node};
use crate::{GitRemote, StateConfig, git};

/// The options for all repositories. [`git::remotes`] reads them.
const GIT_OPTIONS: [&str; 22] = [
    "git_pillar_base",
    "git_pillar_branch",
    "git_pillar_env",
    "git_pillar_password",
    "git_pillar_privkey",
    "git_pillar_provider",
    "git_pillar_pubkey",
    "git_pillar_root",
    "git_pillar_update_interval",
    "git_pillar_user",
    "gitfs_base",
    "gitfs_mountpoint",
    "gitfs_password",
    "gitfs_privkey",
    "gitfs_provider",
    "gitfs_pubkey",
    "gitfs_ref_types",
    "gitfs_root",
    "gitfs_saltenv_blacklist",
    "gitfs_saltenv_whitelist",
    "gitfs_update_interval",
    "gitfs_user",
];

#[derive(Clone, Debug)]
pub struct FileserverConfig {
    /// The roots, and how they are rendered. Its `fault` covers all of this.
    pub states: Arc<StateConfig>,
    /// Of two that have a file, the first wins.
    pub backends: Vec<Backend>,
    pub git_remotes: Vec<GitRemote>,
    pub ignored_regexes: Vec<String>,
    pub ignored_globs: Vec<String>,
    /// How often the folders are looked at, and the repositories fetched.
    pub interval: Duration,
    /// Whether a change is published without `fileserver.update`.
    pub publishes_by_itself: bool,
    /// The most that a file of `cp.push` may take. `None` if none is taken.
    pub max_pushed_bytes: Option<u64>,
    /// Whether the minions of branches may read this cluster's mine.
    pub opens_mine_to_branches: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backend {
    Roots,
    Git,
}

impl FileserverConfig {
    pub(crate) fn read(options: &mut Options, root: &RootDir, dir: &Path) -> Self {
        let mut read = Lenient::new(options);
        let mut states = StateConfig::read_with(&mut read, root, dir, Role::Master);
        let mut intervals = Vec::new();
        for name in GIT_OPTIONS.into_iter().chain(["roots_update_interval"]) {
            let is_interval = name.ends_with("interval");
            let seconds = |node: &Node| {
                is_interval
                    .then(|| read::seconds(node, 0.1..=86_400.0))
                    .transpose()
            };
            intervals.extend(read.get(name, seconds).flatten());
        }
        read.refuse_unless_off("gitfs_saltenv");
        let backends = read
            .get("fileserver_backend", backends)
            .unwrap_or(vec![Backend::Roots]);
        let typed = read.texts();
        let remotes = |node: &Node| git::remotes(&node.to_value(Typing::Text), "gitfs", &typed);
        let mut git_remotes = read.get("gitfs_remotes", remotes).unwrap_or_default();
        if !backends.contains(&Backend::Git) && !std::mem::take(&mut git_remotes).is_empty() {
            read.warn(
                "gitfs_remotes",
                "this has no effect, as fileserver_backend lacks gitfs",
            );
        }
        let ignored_regexes = read.get("file_ignore_regex", texts).unwrap_or_default();
        let ignored_globs = read.get("file_ignore_glob", texts).unwrap_or_default();
        let publishes_by_itself = read
            .get("fileserver_auto_publish", read::boolean)
            .unwrap_or(true);
        let megabytes = read.get("file_recv_max_size", |node| {
            read::integer(node, 1..=1_000_000_u64)
        });
        let takes_files = read.get("file_recv", read::boolean).unwrap_or(false);
        let opens_mine_to_branches = read
            .get("mine_for_branches", read::boolean)
            .unwrap_or(false);
        states.fault = read.finish("this master publishes no files or pillar");
        // Templates of pillar can read the options.
        states
            .written
            .retain(|name, _| name != "cluster_secret" && !name.ends_with("_password"));
        Self {
            states: Arc::new(states),
            backends,
            git_remotes,
            ignored_regexes,
            ignored_globs,
            interval: intervals
                .into_iter()
                .min()
                .unwrap_or(Duration::from_secs(60)),
            publishes_by_itself,
            max_pushed_bytes: takes_files.then(|| megabytes.unwrap_or(100) << 20),
            opens_mine_to_branches,
        }
    }
}

pub(crate) fn texts(node: &Node) -> Reading<Vec<String>> {
    match &node.content {
        Content::List(items) => items.iter().map(read::string).collect(),
        _ => Ok(vec![read::string(node)?]),
    }
}

fn backends(node: &Node) -> Reading<Vec<Backend>> {
    let backend = |name: String| match &*name {
        "roots" => Ok(Backend::Roots),
        "git" | "gitfs" => Ok(Backend::Git),
        _ => Err(format!("Brine has roots and gitfs, and not {name:?}")),
    };
    texts(node)?.into_iter().map(backend).collect()
}
