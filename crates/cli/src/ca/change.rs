//! Signs, revokes and cleans, with the words and exit codes of `puppetserver ca`.

use std::process::ExitCode;
use std::time::Duration;

use brine_client::{Connection, Error};
use brine_protocol::ca::{
    CaRefusal, CaRequest, CertState, Certname, Digest, Serial, SigningTerms, parse_ttl,
};
use clap::Args;
use futures_util::{StreamExt, stream};

use super::{ask, listing};
use crate::console;

/// The exit code when there was nothing to sign, or when what was to be revoked is only a request.
const NOTHING_TO_DO: u8 = 24;

/// How many changes are sent at once, so that the master can write them to disk together.
const AT_ONCE: usize = 32;

#[derive(Debug, Args)]
pub(super) struct Sign {
    /// The requests to sign
    #[arg(
        long,
        required_unless_present = "all",
        value_name = "NAME,...",
        value_delimiter = ','
    )]
    certname: Vec<Certname>,
    /// Sign every request that waits, but for the names of the masters and of `ca_status_allow`
    #[arg(long, conflicts_with = "certname")]
    all: bool,
    /// Sign only a request with this fingerprint
    #[arg(long, conflicts_with = "all")]
    fingerprint: Option<Digest>,
    /// How long the certificates last, such as 90d [default: the master's `ca_ttl`]
    #[arg(long, value_parser = parse_ttl)]
    ttl: Option<Duration>,
    /// Sign also a request that asks for other names than its own
    #[arg(long, alias = "allow-dns-alt-names")]
    allow_alt_names: bool,
    /// Sign also a request that asks for authorization extensions, such as pp_cli_auth
    #[arg(long)]
    allow_authorization_extensions: bool,
}

impl Sign {
    pub(super) async fn run(self, master: &Connection) -> anyhow::Result<ExitCode> {
        let mut chosen: Vec<_> = self
            .certname
            .into_iter()
            .map(|name| (name, self.fingerprint))
            .collect();
        if self.all {
            let waiting = listing::fetch(master, Some(CertState::Requested)).await?;
            chosen.extend(
                waiting
                    .into_iter()
                    .map(|one| (one.name, Some(one.fingerprint))),
            );
        }
        if chosen.is_empty() {
            console::note("No waiting certificate requests to sign");
            return Ok(NOTHING_TO_DO.into());
        }
        let requests = chosen.into_iter().map(|(name, fingerprint)| {
            let terms = SigningTerms {
                fingerprint,
                ttl: self.ttl,
                allow_alt_names: self.allow_alt_names,
                allow_authorization_extensions: self.allow_authorization_extensions,
                is_one_of_all: self.all,
            };
            (name.to_string(), CaRequest::Sign { name, terms })
        });
        let done = |name: &str| format!("Successfully signed certificate request for {name}\n");
        each(master, "sign", requests, done).await
    }
}

#[derive(Debug, Args)]
#[group(required = true)]
pub(super) struct Revoke {
    /// The names whose certificates to revoke
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    certname: Vec<Certname>,
    /// Serial numbers in hex, also of certificates that the inventory lacks
    #[arg(long, value_name = "HEX,...", value_delimiter = ',')]
    serial: Vec<Serial>,
}

impl Revoke {
    pub(super) async fn run(self, master: &Connection) -> anyhow::Result<ExitCode> {
        if !self.serial.is_empty() {
            let known = listing::fetch_inventory(master).await?;
            let is_known = |serial: &Serial| known.iter().any(|line| line.issued.serial == *serial);
            for serial in self.serial.iter().filter(|serial| !is_known(serial)) {
                console::note(&format!(
                    "warning: the inventory has no certificate with the serial {serial}"
                ));
            }
        }
        let named =
            (self.certname.into_iter()).map(|name| (name.to_string(), CaRequest::Revoke(name)));
        let numbered = (self.serial.into_iter())
            .map(|serial| (serial.to_string(), CaRequest::RevokeSerial(serial)));
        let done = |name: &str| format!("Certificate for {name} has been revoked\n");
        each(master, "revoke", named.chain(numbered), done).await
    }
}

#[derive(Debug, Args)]
#[group(required = true, multiple = false)]
pub(super) struct Clean {
    /// The names to free
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    certname: Vec<Certname>,
    /// Drop every request that waits; agents that still wait send theirs again
    #[arg(long)]
    requests: bool,
}

impl Clean {
    pub(super) async fn run(self, master: &Connection) -> anyhow::Result<ExitCode> {
        let waiting = match self.requests {
            true => listing::fetch(master, Some(CertState::Requested)).await?,
            false => Vec::new(),
        };
        if self.requests && waiting.is_empty() {
            console::note("No waiting certificate requests to drop");
        }
        let waiting =
            (waiting.into_iter()).map(|one| (one.name.to_string(), CaRequest::Withdraw(one.name)));
        let named =
            (self.certname.into_iter()).map(|name| (name.to_string(), CaRequest::Clean(name)));
        let done = |name: &str| format!("Cleaned files related to {name}\n");
        each(master, "clean", named.chain(waiting), done).await
    }
}

/// A refusal holds up no other change. After a failure of the master none is begun, and each one
/// that was under way is reported.
pub(super) async fn each(
    master: &Connection,
    verb: &str,
    requests: impl Iterator<Item = (String, CaRequest)>,
    done: impl Fn(&str) -> String,
) -> anyhow::Result<ExitCode> {
    let has_failed = &std::cell::Cell::new(false);
    let mut code = 0;
    let mut unsent = 0;
    let send = |(name, request)| async move {
        match has_failed.get() {
            true => None,
            false => Some((name, ask(master, request).await)),
        }
    };
    let mut outcomes = stream::iter(requests).map(send).buffered(AT_ONCE);
    while let Some(outcome) = outcomes.next().await {
        match outcome {
            None => unsent += 1,
            Some((name, Ok(Ok(_)))) => console::print(&done(&name))?,
            Some((name, Ok(Err(refusal)))) => {
                console::note(&format!("Could not {verb} {name}: {refusal}"));
                code = if refusal == CaRefusal::NotSigned && code != 1 {
                    NOTHING_TO_DO
                } else {
                    1
                };
            }
            Some((name, Err(error))) => {
                let error = match error {
                    Error::OutcomeUnknown(_) => error.and("It may still take effect."),
                    other => other,
                };
                console::note(&format!(
                    "Could not {verb} {name}: {}",
                    error.full_message()
                ));
                has_failed.set(true);
                code = 1;
            }
        }
    }
    if unsent > 0 {
        console::note(&format!(
            "The last {unsent} were not sent, and stay as they are."
        ));
    }
    Ok(code.into())
}
