//! The options for states, pillar and templates.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use brine_protocol::{Map, Value};

use crate::options::Options;
use crate::read::{self, Reading};
use crate::root_dir::RootDir;
use crate::yaml::{self, Content, Node};
use crate::{ConfigError, master};

/// Each environment with its folders, in the order of the config.
pub type Roots = Vec<(String, Vec<PathBuf>)>;

#[derive(Clone)]
pub struct StateConfig {
    /// Why the options cannot be used. Release 0.1.0 ignored them, so a minion still starts.
    pub fault: Option<String>,
    /// Whether Brine applies states although `salt_call_fallback` is set.
    pub is_native: bool,
    pub file_roots: Roots,
    pub pillar_roots: Roots,
    pub top_file: String,
    /// Whether each environment's top file speaks only for itself.
    pub keeps_tops_apart: bool,
    pub saltenv: Option<String>,
    pub pillarenv: Option<String>,
    pub pillarenv_from_saltenv: bool,
    pub renderer: String,
    pub is_test: bool,
    pub fails_hard: bool,
    pub queues: bool,
    /// Whether `file.managed` keeps a copy of what it replaces.
    pub backs_up: bool,
    pub merge_strategy: String,
    pub merges_lists: bool,
    pub includes_override: bool,
    pub masks_pillar: bool,
    pub raises_on_missing: bool,
    /// Jinja's options for other templates, and for SLS files.
    pub jinja: [Map<String, Value>; 2],
    pub allows_undefined: bool,
    pub nodegroups: BTreeMap<String, Vec<String>>,
    pub gpg_keydir: PathBuf,
    /// Holds the user's own states.
    pub states_dir: PathBuf,
    /// Every option as it is written, for `config.get` and a template's `opts`.
    pub written: Map<String, Value>,
}

/// It shows nothing, as `written` may hold secrets.
impl std::fmt::Debug for StateConfig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("StateConfig(..)")
    }
}

/// Reads options, and keeps the first error for later.
struct Lenient<'a> {
    options: &'a mut Options,
    fault: Option<ConfigError>,
}

impl Lenient<'_> {
    fn get<T>(&mut self, name: &'static str, read: impl FnOnce(&Node) -> Reading<T>) -> Option<T> {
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
        let written = options.to_map();
        let mut read = Lenient {
            options,
            fault: None,
        };
        let mut roots = |name, usual: &str| {
            let roots = read.get(name, |node| roots(node, dir));
            roots.unwrap_or_else(|| vec![("base".to_owned(), vec![root.resolve(usual)])])
        };
        let (file_roots, pillar_roots) = (
            roots("file_roots", "/srv/salt"),
            roots("pillar_roots", "/srv/pillar"),
        );
        let mut config = Self {
            fault: None,
            is_native: read.flag("native_states"),
            file_roots,
            pillar_roots,
            top_file: read.text("state_top", "top.sls").replace("salt://", ""),
            keeps_tops_apart: read.choice("top_file_merging_strategy", &["merge", "same"])
                == "same",
            saltenv: read
                .get("saltenv", read::string)
                .or(read.get("environment", read::string)),
            pillarenv: read.get("pillarenv", read::string),
            pillarenv_from_saltenv: read.flag("pillarenv_from_saltenv"),
            renderer: read.text("renderer", "jinja|yaml"),
            is_test: read.flag("test"),
            fails_hard: read.flag("failhard"),
            queues: read.flag("state_queue"),
            backs_up: matches!(&*read.text("backup_mode", ""), "minion" | "both"),
            merge_strategy: read.choice(
                "pillar_source_merging_strategy",
                &["smart", "recurse", "overwrite", "none"],
            ),
            merges_lists: read.flag("pillar_merge_lists"),
            includes_override: read.flag("pillar_includes_override_sls"),
            masks_pillar: read
                .get("pillar_mask_output", read::boolean)
                .unwrap_or(true),
            raises_on_missing: read.flag("pillar_raise_on_missing"),
            jinja: [read.jinja("jinja_env"), read.jinja("jinja_sls_env")],
            allows_undefined: read.flag("allow_undefined"),
            nodegroups: read
                .get("nodegroups", master::nodegroups)
                .unwrap_or_default(),
            gpg_keydir: dir.join(read.text("gpg_keydir", "gpgkeys")),
            states_dir: dir.join(read.text("executable_states_dir", "states")),
            written,
        };
        // Without these, states would run on a part of their pillar, or from other files.
        for name in [
            "ext_pillar",
            "gitfs_remotes",
            "master_tops",
            "decrypt_pillar",
        ] {
            read.get(name, |node| match crate::salt::is_off(node) {
                true => Ok(()),
                false => Err("Brine does not have this".to_owned()),
            });
        }
        config.fault = read.fault.map(|error| error.to_string());
        let warning =
            |fault: &String| format!("{fault}; Brine applies no states until that is mended");
        options.warnings.extend(config.fault.iter().map(warning));
        config
    }
}

fn mapping(node: &Node) -> Reading<Map<String, Value>> {
    match &node.content {
        Content::Mapping(mapping) => Ok(yaml::to_map(mapping)),
        _ => Err("expected indented `name: value` lines".into()),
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
        nodes
            .iter()
            .map(|node| Ok(dir.join(read::string(node)?)))
            .collect()
    };
    let mut environments = Vec::from_iter(environments);
    environments.sort_by_key(|(_, node)| &node.location);
    let environment = |(name, node): (&String, &Node)| Ok((name.clone(), folders(node)?));
    environments.into_iter().map(environment).collect()
}
