//! The daemon that offers Salt's HTTP API, and the console.
//!
//! It checks passwords, and nothing else. Each request goes to the master beside it with its user's
//! token, and that master decides what the user may do.

mod body;
mod clients;
mod console;
mod error;
mod exchange;
mod login;
mod lowstate;
mod routes;
mod server;
mod tls;

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, ensure};
use brine_client::Connection;
use brine_config::{Loaded, LogLevel, MasterConfig};
use brine_http::Security;
use brine_os::log;
use brine_os::process::{self, StopSignals};
use brine_protocol::text::harmless;
use tokio::net::TcpListener;

use self::server::Api;

/// Runs until it is told to stop.
pub fn run(config_dir: &Path, log_level: Option<LogLevel>) -> anyhow::Result<ExitCode> {
    let Loaded { config, warnings } = MasterConfig::load(config_dir)?;
    let daemon = &config.daemon;
    let address = config.api.listen;
    // Open the log, the key and the port before giving up root, which they may need.
    let log_file = log::open(&config.api.log_file)?;
    let configured = tls::configured(&config)?;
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

    let master = Connection::new(&config, config_dir, |notice| {
        tracing::info!("{}", harmless(&notice.to_string()))
    });
    let api = Arc::new(Api::new(master, &config));
    let (reloaded, dir) = (api.clone(), config_dir.to_owned());
    let reload = move || match MasterConfig::load(&dir) {
        Ok(loaded) => {
            reloaded.logins.reload(loaded.config.access);
            tracing::warn!("read external_auth again");
        }
        Err(error) => tracing::error!("external_auth stays as it was: {}", log::Chain(&error)),
    };
    let (router, serving) = (api.router(), api.clone());
    let handle = move |peer, head, body| serving.clone().respond(router.clone(), peer, head, body);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(async {
        log::on_hang_up(reload)?;
        let mut stop = StopSignals::listen()?;
        listener.set_nonblocking(true)?;
        let listener = TcpListener::from_std(listener)?;
        tracing::info!("serving the API on {address}");
        tokio::select! {
            never = brine_http::serve(listener, || Some(security.clone()), handle) => match never {},
            () = stop.received() => {}
        }
        api.console.put_back().await;
        Ok(ExitCode::SUCCESS)
    });
    // A PAM module that hangs must not hold up the end.
    runtime.shutdown_background();
    outcome
}

#[cfg(fuzzing)]
pub fn fuzz(bytes: &[u8]) {
    for kind in [
        "application/json",
        "application/x-www-form-urlencoded",
        "application/x-yaml",
    ] {
        for mut fields in body::decode(kind, bytes).unwrap_or_default() {
            drop(login::Proof::take(&mut fields));
            drop(lowstate::Lowstate::read(fields, &lowstate::CLIENTS));
        }
    }
    _ = login::htpasswd::find(&brine_protocol::text::decode(bytes).text, "ann");
}
