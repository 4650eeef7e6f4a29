use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use brine_protocol::{Map, Value};

use crate::error::ErrorAt;
use crate::options::Options;
use crate::read::{self, Reading};
use crate::root_dir::RootDir;
use crate::yaml::{Mapping, Node};
use crate::{ConfigError, acl, master, salt};

/// Salt's `rest_cherrypy`, and the options that go with it.
#[derive(Clone, Debug)]
pub struct ApiConfig {
    pub listen: SocketAddr,
    pub tls: ApiTls,
    pub max_body_bytes: usize,
    /// `None` for all.
    pub clients: Option<Vec<String>>,
    pub log_file: PathBuf,
    pub has_console: bool,
    /// The pages of other sites that may call with a browser's cookie. With `None` all may call, and none with the cookie.
    pub origins: Option<Vec<String>>,
    pub app: Option<Served>,
    pub static_files: Option<Served>,
    /// What the wheel's `config.values` gives.
    pub shown_options: Map<String, Value>,
}

/// A file or a folder of a browser's app, which anyone can fetch.
#[derive(Clone, Debug)]
pub struct Served {
    /// Starts with a slash, and does not end with one.
    pub route: String,
    pub path: PathBuf,
}

/// These hold no secret. Those of SaltGUI start with [`SALTGUI`].
const SHOWN: [&str; 12] = [
    "cluster_id",
    "cluster_peers",
    "id",
    "keep_jobs_seconds",
    "nodegroups",
    "order_masters",
    "state_compress_ids",
    "state_output",
    "state_output_pct",
    "state_verbose",
    "syndic_master",
    "timeout",
];
const SALTGUI: &str = "saltgui_";

/// One name, such as `/static`, or several.
fn route(node: &Node) -> Reading<String> {
    let text = read::text(node)?.trim_matches('/');
    let is_name = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    match text.is_empty() || text.split('/').all(is_name) {
        true => Ok(format!("/{text}")),
        false => Err("expected a path such as /static".into()),
    }
}

fn origins(node: &Node) -> Reading<Option<Vec<String>>> {
    let listed = acl::items(node)
        .iter()
        .map(read::string)
        .collect::<Reading<Vec<_>>>()?;
    let origin = |text: &String| {
        let text = text.trim_end_matches('/').to_ascii_lowercase();
        let host = text
            .strip_prefix("https://")
            .or(text.strip_prefix("http://"));
        let is_host = |host: &str| {
            !host.is_empty()
                && host
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "-_.:[]".contains(c))
        };
        match host.is_some_and(is_host) {
            true => Ok(text),
            false => Err("expected '*', or origins such as https://tools.example.com".to_owned()),
        }
    };
    (listed != ["*"])
        .then(|| listed.iter().map(origin).collect())
        .transpose()
}

#[derive(Clone, Debug, PartialEq)]
pub enum ApiTls {
    SelfSigned,
    Files { certificate: PathBuf, key: PathBuf },
    Off,
}

/// The settings that nothing has asked for yet.
struct Section(Mapping);

impl Section {
    fn take<T>(
        &mut self,
        name: &str,
        read: impl FnOnce(&Node) -> Reading<T>,
    ) -> Result<Option<T>, ConfigError> {
        let read = |node: Node| {
            read(&node).map_err(|cause| {
                node.location
                    .error(format_args!("rest_cherrypy: {name}: {cause}"))
            })
        };
        self.0
            .shift_remove(name)
            .filter(|node| !node.is_nothing())
            .map(read)
            .transpose()
    }

    /// For a setting that release 0.1.0 ignored, so that a bad one must not stop a master. It gives `safe` then, with a warning.
    fn take_or<T>(
        &mut self,
        name: &str,
        safe: T,
        warnings: &mut Vec<String>,
        read: impl FnOnce(&Node) -> Reading<T>,
    ) -> Option<T> {
        self.take(name, read).unwrap_or_else(|error| {
            warnings.push(format!("{error}; it is not used"));
            Some(safe)
        })
    }
}

impl ApiConfig {
    pub(crate) fn read(
        options: &mut Options,
        root: &RootDir,
        dir: &Path,
        interface: IpAddr,
    ) -> Result<Self, ConfigError> {
        let node = options.get("rest_cherrypy", |node| Ok(node.clone()))?;
        let settings = node
            .as_ref()
            .map(|node| acl::mapping(node, "`name: value` lines"));
        let mut section = Section(settings.transpose()?.cloned().unwrap_or_default());
        let path = |node: &Node| Ok(dir.join(read::text(node)?));
        let host = |node: &Node| match read::text(node)? {
            "localhost" => Ok([127, 0, 0, 1].into()),
            _ => master::ip(node),
        };
        let files = (
            section.take("ssl_crt", path)?,
            section.take("ssl_key", path)?,
        );
        let tls = match (files, section.take("disable_ssl", read::boolean)?, &node) {
            (_, Some(true), _) => ApiTls::Off,
            ((Some(certificate), Some(key)), ..) => ApiTls::Files { certificate, key },
            ((None, None), ..) | (.., None) => ApiTls::SelfSigned,
            (.., Some(node)) => {
                return Err(node
                    .location
                    .error("rest_cherrypy: set both ssl_crt and ssl_key"));
            }
        };
        let warnings = &mut options.warnings;
        let mut served = |name, route_name, usual: &str| {
            let path = section
                .take_or(name, None, warnings, |node| path(node).map(Some))
                .flatten()?;
            let route = section
                .take_or(route_name, usual.into(), warnings, route)
                .unwrap_or(usual.into());
            Some(Served { route, path })
        };
        let (app, static_files) = (
            served("app", "app_path", "/app"),
            served("static", "static_path", "/static"),
        );
        let has_console = section
            .take_or("console", false, warnings, read::boolean)
            .unwrap_or(true);
        // Commenting out its entries must not let every site call.
        let none_listed = section.0.contains_key("cors_origin").then(Vec::new);
        let origins = section
            .take_or("cors_origin", Some(Vec::new()), warnings, origins)
            .unwrap_or(none_listed);
        let mut shown_options = options.claim(|name| name.starts_with(SALTGUI));
        shown_options.extend(
            options
                .to_map()
                .into_iter()
                .filter(|(name, _)| SHOWN.contains(&name.as_str())),
        );
        let body_limit = |node: &Node| read::integer(node, 1024..=8 << 20);
        let config = Self {
            listen: SocketAddr::new(
                section.take("host", host)?.unwrap_or(interface),
                section.take("port", read::port)?.unwrap_or(8000),
            ),
            tls,
            max_body_bytes: section
                .take("max_request_body_size", body_limit)?
                .unwrap_or(1 << 20),
            // Commenting out its entries must not enable all clients.
            clients: options
                .get("netapi_enable_clients", |node| {
                    acl::items(node).iter().map(read::string).collect()
                })?
                .or(options
                    .location("netapi_enable_clients")
                    .map(|_| Vec::new())),
            log_file: root.path(options, "api_logfile", "/var/log/brine/api")?,
            has_console,
            origins,
            app,
            static_files,
            shown_options,
        };
        for (name, node) in section.0 {
            if name == "api_acl" && !salt::is_off(&node) {
                return Err(node.location.error(
                    "rest_cherrypy: api_acl: this protection is not supported: Brine would let users \
                     log in from any address. Remove the option to run without it",
                ));
            }
            let warning = format!(
                "{}: this setting of rest_cherrypy is ignored",
                node.location
            );
            options.warnings.push(warning);
        }
        Ok(config)
    }
}
