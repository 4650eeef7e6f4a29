//! The options for states, pillar and templates.

use std::path::{Path, PathBuf};
use std::time::Duration;

use brine_protocol::revision::{PillarCommand, PillarOptions, TreeOptions};
use brine_protocol::{Map, Value};
use brine_yaml::Typing;

use crate::options::Options;
use crate::read::{self, Reading};
use crate::root_dir::RootDir;
use crate::salt::Role;
use crate::yaml::{self, Content, Node};
use crate::{ConfigError, GitRemote, git, master};

/// Each environment with its folders, in the order of the config.
pub type Roots = Vec<(String, Vec<PathBuf>)>;

#[derive(Clone)]
pub struct StateConfig {
    /// Why the options cannot be used. Release 0.1.0 ignored them, so a minion still starts.
    pub fault: Option<String>,
    /// Whether Brine applies states although `salt_call_fallback` is set.
    pub is_native: bool,
    /// Whether the minion reads its own roots although its masters have a revision.
    pub is_local: bool,
    pub file_roots: Roots,
    pub pillar_roots: Roots,
    /// Each is merged into those before it.
    pub pillar_sources: Vec<PillarSource>,
    pub tree: TreeOptions,
    pub pillar: PillarOptions,
    pub saltenv: Option<String>,
    pub pillarenv: Option<String>,
    pub pillarenv_from_saltenv: bool,
    pub is_test: bool,
    pub queues: bool,
    /// Whether `file.managed` keeps a copy of what it replaces.
    pub backs_up: bool,
    pub masks_pillar: bool,
    pub raises_on_missing: bool,
    /// How often the minion updates the mine. `None` for never.
    pub mine_interval: Option<Duration>,
    /// The SLS files that the minion applies when it starts. Empty for all that the top file gives.
    pub startup_states: Option<Vec<String>>,
    pub gpg_keydir: PathBuf,
    /// Holds the user's own states.
    pub states_dir: PathBuf,
    /// Every option as it is written, for `config.get` and a template's `opts`.
    pub written: Map<String, Value>,
}

#[derive(Clone)]
pub enum PillarSource {
    /// `pillar_roots`.
    Roots,
    Command(PillarCommand),
    Git(Vec<GitRemote>),
}

/// It shows nothing, as `written` may hold secrets.
impl std::fmt::Debug for StateConfig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("StateConfig(..)")
    }
}

/// Reads options, and keeps the first error for later.
pub(crate) struct Lenient<'a> {
    options: &'a mut Options,
    fault: Option<ConfigError>,
}

impl<'a> Lenient<'a> {
    pub(crate) fn new(options: &'a mut Options) -> Self {
        Self {
            options,
            fault: None,
        }
    }

    /// Gives the first error, and warns of it and of its `consequence`.
    pub(crate) fn finish(self, consequence: &str) -> Option<String> {
        let fault = self.fault?.to_string();
        self.options
            .warnings
            .push(format!("{fault}; {consequence} until that is mended"));
        Some(fault)
    }

    /// Every option, with each value as it was typed.
    pub(crate) fn texts(&self) -> Map<String, Value> {
        self.options.to_texts()
    }

    pub(crate) fn warn(&mut self, name: &str, warning: &str) {
        self.options.warn(name, warning);
    }

    pub(crate) fn refuse_unless_off(&mut self, name: &'static str) {
        self.get(name, |node| match crate::salt::is_off(node) {
            true => Ok(()),
            false => Err("Brine does not have this".to_owned()),
        });
    }

    pub(crate) fn get<T>(
        &mut self,
        name: &'static str,
        read: impl FnOnce(&Node) -> Reading<T>,
    ) -> Option<T> {
        self.options.get(name, read).unwrap_or_else(|error| {
            self.fault.get_or_insert(error);
            None
        })
    }

    fn flag(&mut self, name: &'static str) -> bool {
        self.get(name, read::boolean).unwrap_or(false)
    }

    fn text(&mut self, name: &'static str, default: &str) -> String {
        self.get(name, read::string)
            .unwrap_or_else(|| default.to_owned())
    }

    fn choice(&mut self, name: &'static str, choices: &[&str]) -> String {
        let read = |node: &Node| match read::string(node)? {
            choice if choices.contains(&&*choice) => Ok(choice),
            _ => Err(format!("expected one of {}", choices.join(", "))),
        };
        self.get(name, read)
            .unwrap_or_else(|| choices[0].to_owned())
    }

    fn jinja(&mut self, name: &'static str) -> Map<String, Value> {
        let mut all = self.get(name, mapping).unwrap_or_default();
        for (old, new) in [
            ("jinja_trim_blocks", "trim_blocks"),
            ("jinja_lstrip_blocks", "lstrip_blocks"),
        ] {
            all.extend(self.flag(old).then(|| (new.to_owned(), true.into())));
        }
        all
    }
}

impl StateConfig {
    pub(crate) fn read(options: &mut Options, root: &RootDir, dir: &Path) -> Self {
        let mut read = Lenient::new(options);
        let mut config = Self::read_with(&mut read, root, dir, Role::Minion);
        read.refuse_unless_off("gitfs_remotes");
        let interval = read.get("mine_interval", |node| {
            read::time_limit(node, read::Unit::Minutes, 0.01)
        });
        let has_mine = read.get("mine_enabled", read::boolean).unwrap_or(true);
        config.mine_interval = interval
            .unwrap_or(Some(Duration::from_hours(1)))
            .filter(|_| has_mine);
        for name in ["mine_functions", "schedule", "beacons"] {
            read.get(name, |_| Ok(()));
        }
        let names = read
            .get("sls_list", crate::fileserver::texts)
            .filter(|names| !names.is_empty());
        let startup = |node: &Node| match read::text(node)?.trim() {
            "highstate" => Ok(Some(Vec::new())),
            "sls" => names.map(Some).ok_or("`sls` needs an sls_list".into()),
            _ if crate::salt::is_off(node) => Ok(None),
            _ => Err("expected highstate or sls".into()),
        };
        config.startup_states = read.get("startup_states", startup).flatten();
        config.fault = read.finish("Brine applies no states");
        config
    }

    pub(crate) fn read_with(
        read: &mut Lenient<'_>,
        root: &RootDir,
        dir: &Path,
        role: Role,
    ) -> Self {
        let (written, texts) = (read.options.to_map(), read.texts());
        let mut roots = |name, usual: &str| {
            let roots = read.get(name, |node| roots(node, dir));
            roots.unwrap_or_else(|| vec![("base".to_owned(), vec![root.resolve(usual)])])
        };
        let (file_roots, pillar_roots) = (
            roots("file_roots", "/srv/salt"),
            roots("pillar_roots", "/srv/pillar"),
        );
        let mut pillar_sources = read
            .get("ext_pillar", |node| ext_pillar(node, role, &texts))
            .unwrap_or_default();
        let place = if read.flag("ext_pillar_first") {
            pillar_sources.len()
        } else {
            0
        };
        pillar_sources.insert(place, PillarSource::Roots);
        // Without these, states would run on a part of their pillar, or from other files.
        read.refuse_unless_off("master_tops");
        read.refuse_unless_off("decrypt_pillar");
        Self {
            fault: None,
            mine_interval: None,
            startup_states: None,
            is_native: read.flag("native_states"),
            is_local: read.choice("file_client", &["remote", "local"]) == "local",
            file_roots,
            pillar_roots,
            pillar_sources,
            tree: TreeOptions {
                top_file: read.text("state_top", "top.sls").replace("salt://", ""),
                keeps_tops_apart: read.choice("top_file_merging_strategy", &["merge", "same"])
                    == "same",
                renderer: read.text("renderer", "jinja|yaml"),
                fails_hard: read.flag("failhard"),
                jinja: [read.jinja("jinja_env"), read.jinja("jinja_sls_env")],
                allows_undefined: read.flag("allow_undefined"),
                nodegroups: read
                    .get("nodegroups", master::nodegroups)
                    .unwrap_or_default(),
            },
            pillar: PillarOptions {
                merge_strategy: read.choice(
                    "pillar_source_merging_strategy",
                    &["smart", "recurse", "overwrite", "none"],
                ),
                merges_lists: read.flag("pillar_merge_lists"),
                includes_override: read.flag("pillar_includes_override_sls"),
                hides_causes: read
                    .get("pillar_safe_render_error", read::boolean)
                    .unwrap_or(true),
            },
            saltenv: read
                .get("saltenv", read::string)
                .or(read.get("environment", read::string)),
            pillarenv: read.get("pillarenv", read::string),
            pillarenv_from_saltenv: read.flag("pillarenv_from_saltenv"),
            is_test: read.flag("test"),
            queues: read.flag("state_queue"),
            backs_up: matches!(&*read.text("backup_mode", ""), "minion" | "both"),
            masks_pillar: read
                .get("pillar_mask_output", read::boolean)
                .unwrap_or(true),
            raises_on_missing: read.flag("pillar_raise_on_missing"),
            gpg_keydir: dir.join(read.text("gpg_keydir", "gpgkeys")),
            states_dir: dir.join(read.text("executable_states_dir", "states")),
            written,
        }
    }
}

fn ext_pillar(node: &Node, role: Role, written: &Map<String, Value>) -> Reading<Vec<PillarSource>> {
    const SHAPE: &str = "expected a list such as `- cmd_yaml: COMMAND`";
    let items = match node.to_value(Typing::Text) {
        Value::Array(items) => items,
        _ if crate::salt::is_off(node) => Vec::new(),
        _ => return Err(SHAPE.into()),
    };
    let source = |item: &Value| {
        let pair = item.as_object().filter(|pair| pair.len() == 1);
        let (kind, value) = pair.and_then(|pair| pair.iter().next()).ok_or(SHAPE)?;
        let command = || value.as_str().map(str::to_owned).ok_or(SHAPE);
        match (kind.as_str(), role) {
            ("cmd_yaml", _) => Ok(PillarSource::Command(PillarCommand::Yaml(command()?))),
            ("cmd_json", _) => Ok(PillarSource::Command(PillarCommand::Json(command()?))),
            ("git", Role::Master) => {
                git::remotes(value, "git_pillar", written).map(PillarSource::Git)
            }
            _ => Err(format!(
                "Brine has cmd_yaml, cmd_json and on a master git, and not {kind:?}"
            )),
        }
    };
    items.iter().map(source).collect()
}

pub(crate) fn mapping(node: &Node) -> Reading<Map<String, Value>> {
    match &node.content {
        Content::Mapping(mapping) => Ok(yaml::to_map(mapping)),
        _ => Err("expected indented `name: value` lines".into()),
    }
}

/// As in Salt, a glob stands for the folders that match it when the config is read.
fn expand(dir: &Path, path: &str) -> Vec<PathBuf> {
    let pattern = Path::new(&glob::Pattern::escape(&dir.to_string_lossy())).join(path);
    let found = glob::glob(&pattern.to_string_lossy())
        .into_iter()
        .flatten()
        .flatten();
    match Vec::from_iter(found.filter(|found| found.is_dir())) {
        found if found.is_empty() || dir.join(path).exists() => vec![dir.join(path)],
        found => found,
    }
}

fn roots(node: &Node, dir: &Path) -> Reading<Roots> {
    let Content::Mapping(environments) = &node.content else {
        return Err("expected an environment, such as `base:`, with a list of folders".into());
    };
    let folders = |node: &Node| -> Reading<Vec<PathBuf>> {
        let nodes = match &node.content {
            Content::List(nodes) => &nodes[..],
            _ => std::slice::from_ref(node),
        };
        let all = nodes
            .iter()
            .map(|node| Ok(expand(dir, &read::string(node)?)));
        Ok(all.collect::<Reading<Vec<_>>>()?.concat())
    };
    let mut environments = Vec::from_iter(environments);
    environments.sort_by_key(|(_, node)| &node.location);
    let environment = |(name, node): (&String, &Node)| Ok((name.clone(), folders(node)?));
    environments.into_iter().map(environment).collect()
}
