use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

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
