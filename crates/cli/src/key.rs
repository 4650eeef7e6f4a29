//! `brine-key`: shows and changes the keys in the ledger.

mod change;
mod cloud_init;
mod elsewhere;
mod enrol;
mod export;
mod globs;
mod listing;
mod log;
mod options;
mod selection;

use std::path::Path;
use std::process::ExitCode;

use brine_client::keys::{self, Listed};
use brine_client::{Connection, Error};
use brine_os::{files, minion_key};
use brine_protocol::keys::KeyState;
use brine_protocol::operator::{KeyEntry, KeyRequest};
use brine_protocol::{FleetPath, VerifyingKey};

pub(crate) use self::change::import;
use self::globs::Globs;
use self::listing::{CLUSTER_KEY_NAME, Detail, Listing};
use self::options::{Action, Options};
pub(crate) use self::selection::state_name;
use crate::{console, program};

pub fn main() -> ExitCode {
    program::command(run)
}

async fn run(options: Options) -> anyhow::Result<ExitCode> {
    let master = || program::connect(&options.shared.config_dir.path);
    match options.action() {
        Action::List(states) => list(&master()?, states, &options).await?,
        Action::Show(detail, globs) => show(&master()?, detail, &globs, &options).await?,
        Action::Log(globs) => log::show(&master()?, globs, &options).await?,
        Action::Export(folder) => export::run(&master()?, folder, &options).await?,
        Action::Enrol(action) => enrol::run(&master()?, action, &options).await?,
        Action::Rotate => change::rotate(&master()?, &options).await?,
        Action::Generate { name, folder, bits } => generate(name, folder, bits)?,
        Action::Change(selection) => return change::run(&master()?, &selection, &options).await,
    }
    Ok(ExitCode::SUCCESS)
}

async fn list(master: &Connection, states: &[KeyState], options: &Options) -> anyhow::Result<()> {
    let (_, entries) = fetch(master, &Globs::all(), false, options).await?;
    let waiting = entries
        .iter()
        .map(|entry| &entry.key)
        .filter(|key| key.state == KeyState::Pending && states.contains(&key.state));
    waiting
        .filter(|key| key.id.is_branch())
        .for_each(|key| console::note(&branch_hint(&key.id)));
    let listing = Listing::of_ids(states, entries.iter().map(|entry| &entry.key));
    console::print(&listing.render(options.shared.style))
}

async fn show(
    master: &Connection,
    detail: Detail,
    globs: &Globs,
    options: &Options,
) -> anyhow::Result<()> {
    let with_public_keys = detail == Detail::PublicKey;
    let (cluster_key, entries) = fetch(master, globs, with_public_keys, options).await?;
    let shows_cluster_key = detail == Detail::Fingerprint && globs.matches(CLUSTER_KEY_NAME);
    let local = shows_cluster_key.then(|| cluster_key.fingerprint());
    if entries.is_empty() && local.is_none() {
        console::note(&globs.no_match(""));
    }
    console::print(&Listing::of_details(detail, &entries, local).render(options.shared.style))
}

/// The cluster's key, and the minions' keys that match.
async fn fetch(
    master: &Connection,
    globs: &Globs,
    with_public_keys: bool,
    options: &Options,
) -> Result<(VerifyingKey, Vec<KeyEntry>), Error> {
    let request = KeyRequest::List {
        globs: globs.to_vec(),
        with_public_keys,
        allow_stale: options.allow_stale,
        at: options.at,
    };
    let Listed {
        cluster_key,
        mut entries,
    } = keys::list(master, &options.address(request)).await?;
    entries.retain(|entry| entry.key.id.is_branch() || !options.as_syndic);
    Ok((cluster_key, entries))
}

fn branch_hint(branch: &FleetPath) -> String {
    format!(
        "{} is a branch, which only `{}` accepts.",
        branch.name(),
        branch.accept_command()
    )
}

fn generate(name: &str, folder: &Path, bits: usize) -> anyhow::Result<()> {
    files::private_folder(folder)?;
    minion_key::generate(&folder.join(format!("{name}.pem")), bits)?;
    Ok(())
}
