//! The daemon that offers Salt's HTTP API.
//!
//! It checks passwords, and nothing else. Each request goes to the master beside it with its user's
//! token, and that master decides what the user may do.

mod body;
mod clients;
mod login;
mod lowstate;
mod routes;
mod tls;

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, ensure};
use brine_cli::client::{self, Client};
use brine_config::{Loaded, LogLevel, MasterConfig};
use brine_http::{Fault, Security, StatusCode};
use brine_os::log;
use brine_os::process::{self, StopSignals};
use tokio::net::TcpListener;

use self::routes::Api;

/// Runs until it is told to stop.
pub fn run(config_dir: &Path, log_level: Option<LogLevel>) -> anyhow::Result<ExitCode> {
    let Loaded { config, warnings } = MasterConfig::load(config_dir)?;
    let (daemon, address) = (&config.daemon, config.api.listen);
    // Before root is given up, which the key and the port may need.
    let (log_file, configured) = (log::open(&config.api.log_file)?, tls::configured(&config)?);
    let listener = std::net::TcpListener::bind(address)
        .with_context(|| format!("cannot listen on {address} (rest_cherrypy)"))?;
    process::settle(daemon.user.as_deref(), &[&daemon.pki_dir])?;
    process::raise_open_file_limit().context("cannot raise the limit on open files")?;
    log::start(daemon, log_level, log_file, &warnings);
    ensure!(
        !config.access.external_auth.is_empty(),
        "nobody could log in: {} sets no `external_auth` with pam or file",
        config_dir.join("master").display()
    );
    let security = configured.map_or_else(|| tls::self_signed(&config), Ok)?;
    if matches!(security, Security::Plain) {
        tracing::warn!("disable_ssl is set, so passwords and tokens travel in clear");
    }

    let api = Arc::new(Api::new(Client::new(&config, config_dir), &config));
    let handle = move |peer, head, body| api.clone().respond(peer, head, body);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(async {
        let mut stop = StopSignals::listen()?;
        listener.set_nonblocking(true)?;
        let listener = TcpListener::from_std(listener)?;
        tracing::info!("serving the API on {address}");
        tokio::select! {
            never = brine_http::serve(listener, || Some(security.clone()), handle) => match never {},
            () = stop.received() => Ok(ExitCode::SUCCESS),
        }
    });
    // A PAM module that hangs must not hold up the end.
    runtime.shutdown_background();
    outcome
}

fn fault(error: client::Error) -> Fault {
    match error {
        // Salt's clients know no 403.
        client::Error::Denied(cause) => Fault::new(StatusCode::UNAUTHORIZED, cause),
        client::Error::Malformed(cause) => Fault::bad_request(cause),
        client::Error::NotFound(cause) => Fault::new(StatusCode::NOT_FOUND, cause),
        client::Error::Failed(cause) => Fault::new(StatusCode::SERVICE_UNAVAILABLE, cause),
    }
}

#[cfg(fuzzing)]
pub fn fuzz(bytes: &[u8]) {
    for kind in ["application/json", "application/x-www-form-urlencoded"] {
        for mut fields in body::decode(kind, bytes).unwrap_or_default() {
            drop(login::Proof::take(&mut fields));
            drop(lowstate::Lowstate::read(fields, &lowstate::CLIENTS));
        }
    }
    _ = login::htpasswd::find(&brine_protocol::text::decode(bytes).text, "ann");
}
