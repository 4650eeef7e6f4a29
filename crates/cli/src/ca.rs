//! `brine-ca`: the certificate authority for Puppet agents.

mod change;
mod files;
mod listing;

use std::process::ExitCode;

use brine_client::ca::ask;
use brine_client::{Connection, Error};
use brine_protocol::ca::{CaRequest, CaResponse, Digest};
use clap::{Parser, Subcommand};

use crate::console;
use crate::program::{self, Shared};

/// Signs and revokes the certificates of Puppet agents
#[derive(Debug, Parser)]
#[command(name = "brine-ca")]
struct Options {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    shared: Shared,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Lists the requests that wait, with their fingerprints
    List(listing::List),
    /// Signs requests
    Sign(change::Sign),
    /// Revokes certificates; their names stay taken
    Revoke(change::Revoke),
    /// Revokes certificates or drops requests, and frees their names
    Clean(change::Clean),
    /// Makes a key here, and has it certified
    Generate(files::Generate),
    /// Lists every certificate that was ever signed
    Inventory,
    /// Takes over an existing CA
    Import(files::Import),
    /// Gives the CA a certificate that lasts longer, with the same name and key
    Extend {
        /// How long it lasts from now
        #[arg(long, value_name = "TIME", default_value = "15y", value_parser = brine_protocol::ca::parse_ttl)]
        ttl: std::time::Duration,
        /// Let an intermediate CA sign its own certificate, and so become a root
        #[arg(long)]
        as_root: bool,
    },
    /// Prints the CA's certificate, and those above it
    Bundle,
    /// Prints the CRL, and those above it
    Crl,
    /// Prints the bundle's fingerprint, for an agent's ca_fingerprint
    Fingerprint,
}

pub fn main() -> ExitCode {
    program::command(async |Options { command, shared }| {
        let master = &program::connect(&shared.config_dir.path)?;
        let style = shared.style;
        let printed = match command {
            Command::List(list) => return list.run(master, style).await,
            Command::Sign(sign) => return sign.run(master).await,
            Command::Revoke(revoke) => return revoke.run(master).await,
            Command::Clean(clean) => return clean.run(master).await,
            Command::Generate(generate) => return generate.run(master).await,
            Command::Import(import) => return import.run(master).await,
            Command::Extend { ttl, as_root } => {
                ask(master, CaRequest::Extend { ttl, as_root }).await??;
                "The CA has a new certificate. Agents of Puppet 8 fetch it within a day; give older ones `brine-ca bundle`.\nNew agents need the new `brine-ca fingerprint`.\n".into()
            }
            Command::Inventory => listing::inventory(master, style).await?,
            Command::Bundle => pem(master, CaRequest::Bundle).await?,
            Command::Crl => pem(master, CaRequest::Crl).await?,
            Command::Fingerprint => {
                let digest = Digest::of(pem(master, CaRequest::Bundle).await?.as_bytes());
                digest.to_string().replace(':', "") + "\n"
            }
        };
        console::print(&printed).map(|()| ExitCode::SUCCESS)
    })
}

async fn pem(master: &Connection, request: CaRequest) -> anyhow::Result<String> {
    match ask(master, request).await??.pop() {
        Some(CaResponse::Pem(pem)) => Ok(pem),
        _ => Err(Error::Unexpected.into()),
    }
}
