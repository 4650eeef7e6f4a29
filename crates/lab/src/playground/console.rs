//! The API and its console, beside each master of a playground's top cluster.

use std::fs;
use std::net::TcpListener;

use anyhow::Context;

use crate::daemon::write_private;
use crate::{Daemon, Fleet, wait_for};

/// One user, who has every grant.
pub(super) const USERS: &str = "\
external_auth:
  file:
    ^filename: users
    ^filetype: htpasswd
    admin:
      - '.*'
      - '@runner'
      - '@wheel'
      - '@audit'
      - '@ca'
      - '@cluster'
      - '@fileserver'
      - '@pillar'
      - {'@jobs': [cancel], '@key': [new_token], '@state': [orchestrate]}
";

/// The password is random, and too long to be guessed at any cost.
const HASH_COST: u32 = 4;

/// Returns the lines that say where it is, and how to log in. It speaks plain HTTP, as the lab stays on loopback.
pub(super) fn start(top: &Fleet, daemons: &mut Vec<Daemon>) -> anyhow::Result<String> {
    let password = hex::encode(rand::random::<[u8; 12]>());
    let users = format!("admin:{}\n", bcrypt::hash(&password, HASH_COST)?);
    // Another program may hold the usual port on every address.
    let listen = |port| TcpListener::bind((top.address(0), port));
    let port = listen(8000).or_else(|_| listen(0))?.local_addr()?.port();
    let mut text = "The console is on each master:\n\n".to_owned();
    for (index, master) in top.masters.iter().enumerate() {
        write_private(&master.dir.join("users"), &users)?;
        fs::write(
            master.dir.join("master.d/api.conf"),
            format!("rest_cherrypy: {{port: {port}, disable_ssl: True}}\n"),
        )?;
        let api = daemons.push_mut(master.api());
        api.start()?;
        let serves = wait_for("the console", || {
            api.exit_status().map(|_| None).or(api
                .console()
                .contains("serving the API")
                .then_some(Some(())))
        })?;
        serves.with_context(|| format!("brine-api has ended: {}", api.console().trim()))?;
        text += &format!("    http://{}:{port}/console\n", top.address(index));
    }
    Ok(format!(
        "{text}\nLog in as admin, with the password {password}\n"
    ))
}
