//! One entry of the roster.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use brine_protocol::{Map, Value};
use brine_yaml::Location;

use crate::ConfigError;
use crate::error::ErrorAt;
use crate::read::{self, Reading};
use crate::yaml::{self, Content, Node};

/// Salt's fields that mean nothing without Python, or that Brine does not have.
const SALT_ONLY: &str = "cmd_umask keepalive keepalive_count_max keepalive_interval mine_functions \
    mods remote_port_forwards set_path ssh_pre_flight ssh_pre_flight_args ssh_pre_hook tty winrm";

const FIELDS: [&str; 13] = [
    "host",
    "user",
    "port",
    "priv",
    "sudo",
    "sudo_user",
    "timeout",
    "identities_only",
    "ssh_options",
    "thin_dir",
    "remote_program",
    "grains",
    "minion_opts",
];

/// Stands for any unknown field. No message quotes one, as a mangled line may hold a password.
const UNKNOWN: &str = "";

/// How to reach a host. What is unset is left to OpenSSH's config.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SshLogin {
    /// A name, an address or an alias, perhaps after `USER@`.
    pub host: Option<String>,
    pub user: Option<String>,
    pub port: Option<u16>,
    pub private_key: Option<String>,
    pub identities_only: Option<bool>,
    pub ssh_options: Option<Vec<String>>,
    pub timeout: Option<Duration>,
    pub sudo: Option<bool>,
    pub sudo_user: Option<String>,
    /// Where the folder for the copied program is made.
    pub thin_dir: Option<String>,
    /// The program to copy, if not the one beside `brine-ssh`.
    pub remote_program: Option<PathBuf>,
    pub grains: Option<Map<String, Value>>,
    pub minion_opts: Option<Map<String, Value>>,
}

/// Where each ignored field first stands, so that a long roster warns of it once.
#[derive(Default)]
pub(super) struct Ignored(BTreeMap<String, Location>);

impl Ignored {
    pub(super) fn into_warnings(self) -> Vec<String> {
        let warning = |(field, location): (String, Location)| match &*field {
            "passwd" | "priv_passwd" => {
                format!("{location}: `{field}` is ignored: brine-ssh logs in with keys or an agent")
            }
            UNKNOWN => format!("{location}: a roster has no such field, so it is ignored"),
            _ => format!("{location}: Salt's field `{field}` is ignored"),
        };
        self.0.into_iter().map(warning).collect()
    }
}

impl SshLogin {
    /// An unknown field is an error if it may be a slip for a known one, or if it may hold the
    /// entry's address. The job would then run elsewhere, or as someone else.
    pub(super) fn read(node: &Node, ignored: &mut Ignored) -> Result<Self, ConfigError> {
        let mut login = Self::default();
        let Content::Mapping(fields) = &node.content else {
            let set = match node.is_nothing() {
                true => Err("expected a host, or indented `name: value` lines".into()),
                false => login.set("host", node),
            };
            return set
                .map(|()| login)
                .map_err(|cause| node.location.error(cause));
        };
        for (field, value) in fields.iter().filter(|(_, value)| !value.is_nothing()) {
            let mut salts = SALT_ONLY
                .split_whitespace()
                .chain(["passwd", "priv_passwd"]);
            let is_salts = salts.any(|name| name == field);
            if is_salts || (fields.contains_key("host") && !resembles_a_field(field)) {
                let first = ignored
                    .0
                    .entry(if is_salts { field } else { UNKNOWN }.to_owned())
                    .or_insert(value.location.clone());
                *first = value.location.clone().min(first.clone());
            } else {
                login
                    .set(field, value)
                    .map_err(|cause| value.location.error(cause))?;
            }
        }
        Ok(login)
    }

    pub(super) fn set(&mut self, field: &str, node: &Node) -> Reading<()> {
        let user = || read::text(node).and_then(Self::user_name);
        let set = match field {
            "host" => read::text(node)
                .and_then(host)
                .map(|host| self.host = Some(host)),
            "user" => user().map(|user| self.user = Some(user)),
            "port" => read::port(node).map(|port| self.port = Some(port)),
            "priv" => read::string(node).map(|path| self.private_key = Some(path)),
            "identities_only" => read::boolean(node).map(|only| self.identities_only = Some(only)),
            "ssh_options" => strings(node).map(|options| self.ssh_options = Some(options)),
            "timeout" => read::seconds(node, 1.0..=86_400.0).map(|span| self.timeout = Some(span)),
            "sudo" => read::boolean(node).map(|sudo| self.sudo = Some(sudo)),
            "sudo_user" => user().map(|user| self.sudo_user = Some(user)),
            "thin_dir" => read::string(node).map(|path| self.thin_dir = Some(path)),
            "remote_program" => {
                read::text(node).map(|path| self.remote_program = Some(path.into()))
            }
            "grains" => mapping(node).map(|grains| self.grains = Some(grains)),
            "minion_opts" => mapping(node).map(|options| self.minion_opts = Some(options)),
            _ => {
                let expected = FIELDS.join(", ");
                return Err(format!(
                    "a roster has no such field; expected one of {expected}"
                ));
            }
        };
        set.map_err(|cause| format!("{field}: {cause}"))
    }

    /// OpenSSH may hand a user's or host's name to the shell of a `ProxyCommand`.
    pub fn user_name(text: &str) -> Result<String, String> {
        word(text, "._-@\\")
            .ok_or_else(|| "expected a user's name: letters, digits and `._-@\\`".into())
    }

    pub(super) fn or(self, lower: &Self) -> Self {
        let lower = lower.clone();
        Self {
            host: self.host.or(lower.host),
            user: self.user.or(lower.user),
            port: self.port.or(lower.port),
            private_key: self.private_key.or(lower.private_key),
            identities_only: self.identities_only.or(lower.identities_only),
            ssh_options: self.ssh_options.or(lower.ssh_options),
            timeout: self.timeout.or(lower.timeout),
            sudo: self.sudo.or(lower.sudo),
            sudo_user: self.sudo_user.or(lower.sudo_user),
            thin_dir: self.thin_dir.or(lower.thin_dir),
            remote_program: self.remote_program.or(lower.remote_program),
            grains: self.grains.or(lower.grains),
            minion_opts: self.minion_opts.or(lower.minion_opts),
        }
    }
}

/// As `prot`, `Port`, `username` and `ssh_user` do.
fn resembles_a_field(name: &str) -> bool {
    let name = name.to_lowercase();
    let resembles = |field: &&str| name.contains(field) || strsim::osa_distance(&name, field) <= 2;
    FIELDS.iter().any(resembles)
}

pub(super) fn host(text: &str) -> Reading<String> {
    let text = text.trim();
    let bare = text
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'));
    let has_port = text.matches(':').count() == 1;
    word(bare.unwrap_or(text), "._-:%@")
        .filter(|host| !has_port && !host.contains("@-"))
        .ok_or_else(|| "expected a host's name or address; a port goes under `port`".into())
}

fn word(text: &str, punctuation: &str) -> Option<String> {
    let text = text.trim();
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || punctuation.contains(c);
    (!text.is_empty() && !text.starts_with('-') && text.chars().all(is_allowed))
        .then(|| text.to_owned())
}

/// One text or a list of them.
pub(super) fn strings(node: &Node) -> Reading<Vec<String>> {
    match &node.content {
        Content::List(items) => items.iter().map(read::string).collect(),
        _ => Ok(vec![read::string(node)?]),
    }
}

fn mapping(node: &Node) -> Reading<Map<String, Value>> {
    match &node.content {
        Content::Mapping(mapping) => Ok(yaml::to_map(mapping)),
        _ => Err("expected indented `name: value` lines".into()),
    }
}
