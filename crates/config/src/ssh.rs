//! Salt's roster file, and the master's options for `brine-ssh`.

mod login;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use brine_protocol::MinionId;
use brine_yaml::{Document, Repeat};

pub use self::login::SshLogin;
use crate::error::ErrorAt;
use crate::options::Options;
use crate::read::{self, Reading};
use crate::salt::Role;
use crate::yaml::{self, Content, Node};
use crate::{ConfigError, Loaded, files, master};

/// The options that give a field to every host, and that field.
const DEFAULTS: [(&str, &str); 8] = [
    ("ssh_identities_only", "identities_only"),
    ("ssh_options", "ssh_options"),
    ("ssh_port", "port"),
    ("ssh_priv", "priv"),
    ("ssh_sudo", "sudo"),
    ("ssh_sudo_user", "sudo_user"),
    ("ssh_timeout", "timeout"),
    ("ssh_user", "user"),
];

/// What `brine-ssh` knows of its hosts.
#[derive(Debug)]
pub struct SshRoster {
    pub hosts: BTreeMap<MinionId, SshLogin>,
    pub nodegroups: BTreeMap<String, Vec<String>>,
}

impl SshRoster {
    /// As in Salt, a host's own fields come first, then `roster_defaults`, then the command
    /// line's, which are `given`, and then the master's `ssh_*` options.
    ///
    /// If `target` is `USER@HOST` and no entry's id, the roster is that one host under that id.
    pub fn load(
        dir: &Path,
        file: Option<&Path>,
        given: &SshLogin,
        target: Option<&str>,
    ) -> Result<Loaded<Self>, ConfigError> {
        let dir = files::config_dir(dir)?;
        let mut warnings = Vec::new();
        let mut options = match Options::load(&dir, Role::Master) {
            // The master's file may be private, as it holds `cluster_secret`. Any user can still
            // use a roster.
            Err(error) if error.is_forbidden() => {
                warnings.push(format!("{error}, so the master's options are not used"));
                Options::load_readable(&dir, Role::Master)?
            }
            options => options?,
        };
        let mut lowest = SshLogin::default();
        for (option, field) in DEFAULTS {
            options.get(option, |node| lowest.set(field, node))?;
        }
        let mut ignored = login::Ignored::default();
        let defaults = options.get("roster_defaults", |node| Ok(node.clone()))?;
        let defaults = defaults.map(|node| SshLogin::read(&node, &mut ignored));
        let defaults = defaults
            .transpose()?
            .unwrap_or_default()
            .or(given)
            .or(&lowest);
        let mut nodegroups = options
            .get("nodegroups", master::nodegroups)?
            .unwrap_or_default();
        nodegroups.extend(
            options
                .get("ssh_list_nodegroups", lists)?
                .unwrap_or_default(),
        );

        let configured = options.get("roster_file", read::string)?;
        let path = file.map_or_else(
            || dir.join(configured.as_deref().unwrap_or("roster")),
            PathBuf::from,
        );
        let direct = target.and_then(direct_target);
        let entries = match direct.is_some() && file.is_none() && !path.exists() {
            true => yaml::Mapping::default(),
            false => entries(&path)?,
        };
        let mut hosts = BTreeMap::new();
        for (id, node) in entries {
            let id: MinionId = id.parse().map_err(|error| node.location.error(error))?;
            let mut login = SshLogin::read(&node, &mut ignored)?.or(&defaults);
            if login.host.is_none() {
                let unfit = |_| {
                    node.location
                        .error("this entry needs a `host`, as its id is no host name")
                };
                login.host = Some(login::host(id.as_str()).map_err(unfit)?);
            }
            hosts.insert(id, login);
        }
        if let Some((id, user, host)) = direct.filter(|(id, ..)| !hosts.contains_key(id)) {
            let entry = host
                .parse::<MinionId>()
                .ok()
                .and_then(|id| hosts.remove(&id));
            let mut login = entry.unwrap_or(SshLogin {
                host: Some(host),
                ..defaults
            });
            // A user in the entry's `host` would win over the one that was asked for.
            login.host = login
                .host
                .and_then(|host| host.rsplit('@').next().map(str::to_owned));
            login.user = Some(user);
            hosts = BTreeMap::from([(id, login)]);
        }
        warnings.extend(ignored.into_warnings());
        Ok(Loaded {
            config: Self { hosts, nodegroups },
            warnings,
        })
    }
}

/// `USER@HOST` as an id, a user and a host.
fn direct_target(target: &str) -> Option<(MinionId, String, String)> {
    let (user, host) = target.rsplit_once('@')?;
    Some((
        target.parse().ok()?,
        SshLogin::user_name(user).ok()?,
        login::host(host).ok()?,
    ))
}

/// Keeps a daemon, which reads the same files, from calling these options unknown.
pub(crate) fn pass_over(options: &mut Options) -> Result<(), ConfigError> {
    let others = ["roster_defaults", "roster_file", "ssh_list_nodegroups"];
    let mut names = DEFAULTS.map(|(option, _)| option).into_iter().chain(others);
    names.try_for_each(|name| options.get(name, |_| Ok(())).map(drop))
}

fn entries(path: &Path) -> Result<yaml::Mapping, ConfigError> {
    let refuse = |cause: &str| ConfigError::read(path, io::Error::other(cause.to_owned()));
    fs::metadata(path).map_err(|error| ConfigError::read(path, error))?;
    let mut text = files::text(path)?.to_string();
    // A roster without tags is not rendered, so its comments may hold anything.
    let has_tag = |line: &str| {
        !line.trim_start().starts_with('#') && (line.contains("{%") || line.contains("{{"))
    };
    if text.lines().any(has_tag) {
        let rendered = brine_render::Jinja::render_alone("the roster", &text);
        text = rendered.map_err(|error| refuse(&error.without_source().to_string()))?;
    }
    let Document { mapping, repeats } = yaml::read_text(path, &text)?;
    match repeats.first() {
        Some(Repeat {
            location,
            earlier_line,
        }) => Err(refuse(&format!(
            "{location}: this repeats line {earlier_line}, which has the same name"
        ))),
        None => Ok(mapping),
    }
}

/// Each group as a compound expression of one list.
fn lists(node: &Node) -> Reading<BTreeMap<String, Vec<String>>> {
    let Content::Mapping(groups) = &node.content else {
        return Err("expected indented `name: id,id` lines".into());
    };
    let group = |(name, node): (&String, &Node)| {
        let ids = login::strings(node)?.join(",");
        let ids: Vec<_> = ids.split(',').map(str::trim).collect();
        Ok((name.clone(), vec![format!("L@{},", ids.join(","))]))
    };
    groups.iter().map(group).collect()
}
