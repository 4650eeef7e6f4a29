use std::path::{Path, PathBuf};
use std::time::Duration;

use brine_protocol::access::{AclEntry, Backend};

use crate::error::ErrorAt;
use crate::options::Options;
use crate::read::{self, Unit};
use crate::yaml::{Mapping, Node};
use crate::{ConfigError, acl};

/// Salt's settings among the users of a backend. Any other name that begins with `^` is a pattern of
/// users: to drop it would leave those users to the entry `*`.
const FILE_SETTINGS: [&str; 7] = [
    "^filename",
    "^filetype",
    "^field_separator",
    "^username_field",
    "^password_field",
    "^hashtype",
    "^realm",
];

/// Who may do what, besides root and the master's user.
#[derive(Clone, Debug)]
pub struct AccessConfig {
    pub publisher_acl: Vec<AclEntry>,
    /// `None` leaves the operators of the tiers above unrestricted.
    pub syndic_acl: Option<Vec<AclEntry>>,
    /// Only the backends that can be used.
    pub external_auth: Vec<(Backend, Vec<AclEntry>)>,
    pub htpasswd: Option<PathBuf>,
    pub pam_service: String,
    pub token_expire: Duration,
}

impl AccessConfig {
    pub(crate) fn read(options: &mut Options, dir: &Path) -> Result<Self, ConfigError> {
        let token_expire = options.get("token_expire", |node| {
            read::time_limit(node, Unit::Seconds, 1.0)?.ok_or("a token must expire".to_owned())
        })?;
        let mut config = Self {
            publisher_acl: acl::option(options, "publisher_acl")?.unwrap_or_default(),
            // An empty `syndic_acl` grants nothing: commenting out its entries must not open the
            // branch to all.
            syndic_acl: acl::option(options, "syndic_acl")?
                .or(options.location("syndic_acl").map(|_| Vec::new())),
            external_auth: Vec::new(),
            htpasswd: None,
            pam_service: options
                .get("auth.pam.service", read::string)?
                .unwrap_or("login".into()),
            token_expire: token_expire.unwrap_or(Duration::from_hours(12)),
        };
        if let Some(backends) = options.get("external_auth", |node| Ok(node.clone()))? {
            for (name, node) in acl::mapping(&backends, "`pam:` or `file:`")? {
                if let Some(trouble) = config.add_backend(name, node, dir)? {
                    let warning = format!("{}: external_auth: {trouble}", node.location);
                    options.warnings.push(warning);
                }
            }
        }
        Ok(config)
    }

    /// Returns why nobody can log in with it, if that is so.
    fn add_backend(
        &mut self,
        name: &str,
        node: &Node,
        dir: &Path,
    ) -> Result<Option<&'static str>, ConfigError> {
        let Some(backend) = Backend::ALL.into_iter().find(|one| one.name() == name) else {
            return Ok(Some(
                "Brine has only pam and file, so nobody can log in with this",
            ));
        };
        if node.is_nothing() {
            return Ok(None);
        }
        let subjects = acl::mapping(node, "`user: [grants]` lines")?;
        if backend == Backend::File {
            if setting(subjects, "^filetype")?.is_none_or(|kind| kind != "htpasswd") {
                return Ok(Some(
                    "file needs `^filetype: htpasswd`, so nobody can log in with it",
                ));
            }
            let file = setting(subjects, "^filename")?;
            let file = file.ok_or_else(|| node.location.error("file needs `^filename: PATH`"))?;
            self.htpasswd = Some(dir.join(file));
        }
        let users = subjects
            .iter()
            .filter(|(name, _)| !FILE_SETTINGS.contains(&name.as_str()));
        self.external_auth.push((backend, acl::entries(users)?));
        Ok(None)
    }
}

fn setting<'a>(backend: &'a Mapping, name: &str) -> Result<Option<&'a str>, ConfigError> {
    let text = |node: &'a Node| {
        read::text(node).map_err(|cause| node.location.error(format_args!("{name}: {cause}")))
    };
    backend.get(name).map(text).transpose()
}
