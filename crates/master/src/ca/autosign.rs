//! Whether a request is signed without an operator.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::Context;
use brine_ca::Csr;
use brine_protocol::ca::{Certname, SigningTerms};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::{Ca, is_reserved};

/// How long a request waits for its turn, and again how long the program may run.
const PROGRAM_LIMIT: Duration = Duration::from_secs(10);

static PROGRAMS: Semaphore = Semaphore::const_new(8);

/// The option that signs it, if one does.
pub(super) async fn judge(ca: &Ca, name: &Certname, csr: &Csr) -> Option<&'static str> {
    csr.check(&SigningTerms::default()).ok()?;
    if is_reserved(ca, name) {
        return None;
    }
    if ca.policy.autosigns_certificate(name) {
        return Some("ca_autosign_file");
    }
    match ask(
        ca,
        ca.policy.options().ca_autosign_program.as_deref()?,
        name,
        csr,
    )
    .await
    {
        Ok(agrees) => agrees.then_some("ca_autosign_program"),
        Err(error) => {
            tracing::error!("ca_autosign_program leaves {name} waiting: {error:#}");
            None
        }
    }
}

/// As in Puppet: the name is the argument, the request is on stdin, and 0 means yes.
async fn ask(ca: &Ca, program: &Path, name: &Certname, csr: &Csr) -> anyhow::Result<bool> {
    let cannot_run = || format!("cannot run {}", program.display());
    ca.policy
        .check_writers(program)
        .map_err(anyhow::Error::msg)?;
    let _turn =
        (timeout(PROGRAM_LIMIT, PROGRAMS.acquire()).await).context("it is busy with others")?;
    let mut child = Command::new(program)
        .arg(name.as_str())
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .with_context(cannot_run)?;
    let run = async {
        if let Some(mut input) = child.stdin.take() {
            // A program that judges by the name alone reads nothing.
            drop(input.write_all(csr.to_pem().as_bytes()).await);
        }
        child.wait().await
    };
    let ended = timeout(PROGRAM_LIMIT, run).await;
    Ok(ended
        .with_context(|| format!("it did not end within {PROGRAM_LIMIT:?}"))??
        .success())
}
