//! `brine-cluster import-salt`: takes over the keys of Salt masters.

mod findings;
mod merge;

use std::collections::HashSet;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;
use brine_client::{Connection, Error};
use brine_protocol::keys::ImportedKey;
use brine_protocol::operator::{ImportEffect, KeyRequest, MAX_KEYS_PER_IMPORT, Request, Response};
use clap::Args;

use self::findings::Findings;
use crate::console::{self, Answer};
use crate::output::Style;
use crate::program::UsageError;
use crate::{key, salt_pki};

#[derive(Debug, Args)]
pub(super) struct Options {
    /// A Salt master's pki_dir, or a copy of its four minions* folders
    #[arg(value_name = "PKI_DIR", required = true)]
    folders: Vec<PathBuf>,
    /// Say what would be imported, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub(super) async fn run(
    master: &Connection,
    Options { folders, dry_run }: Options,
    yes: bool,
    style: Style,
) -> anyhow::Result<ExitCode> {
    ensure!(
        yes || dry_run || !style.is_chosen(),
        UsageError("--out leaves no room for a question; add -y or --dry-run".into())
    );
    let salts: Vec<_> = folders
        .iter()
        .map(|folder| salt_pki::read(folder))
        .collect::<Result<_, _>>()?;
    let merged = merge::merge(&salts);
    let mut findings = Findings {
        new: Vec::new(),
        unchanged: 0,
        refused: Vec::new(),
        disagreements: merged.disagreements,
        unreadable: salts.iter().flat_map(|salt| &salt.unreadable).collect(),
    };
    for keys in merged.keys.chunks(MAX_KEYS_PER_IMPORT) {
        for (key, effect) in keys.iter().zip(preview(master, keys).await?) {
            match effect {
                ImportEffect::Recorded => findings.new.push(key.clone()),
                ImportEffect::Nothing => findings.unchanged += 1,
                ImportEffect::Refused(cause) => findings.refused.push((key.to_ref(), cause)),
            }
        }
    }

    let say = |text: &str| match style.is_chosen() {
        true => Ok(()),
        false => console::print(text),
    };
    say(&findings.layout())?;
    if dry_run || findings.new.is_empty() {
        say("Nothing was changed.\n")?;
    } else if yes || console::confirm(Answer::No)? == Answer::Yes {
        apply(master, &mut findings).await?;
        say(&format!("Imported: {}.\n", findings.new.len()))?;
    }
    if style.is_chosen() {
        style.print(&findings.document())?;
    }
    Ok(u8::from(!findings.is_complete()).into())
}

async fn preview(master: &Connection, keys: &[ImportedKey]) -> Result<Vec<ImportEffect>, Error> {
    let request = Request::Keys {
        branch: None,
        request: KeyRequest::PreviewImport {
            keys: keys.to_vec(),
        },
    };
    match master.ask_one(&request).await? {
        Some(Response::ImportPreview(effects)) if effects.len() == keys.len() => Ok(effects),
        _ => Err(Error::Unexpected),
    }
}

/// The ledger judges each key again, as it may have changed since the preview.
async fn apply(master: &Connection, findings: &mut Findings<'_>) -> anyhow::Result<()> {
    let mut refused = Vec::new();
    for keys in findings.new.chunks(MAX_KEYS_PER_IMPORT) {
        let outcome = key::import(master, keys.to_vec()).await;
        refused.extend(outcome.inspect_err(|_| {
            console::note("The import is not complete. Running it again is safe.");
        })?);
    }
    for refusal in &refused {
        console::note(&format!("Not imported: {}", findings::refusal(refusal)));
    }
    let left_out: HashSet<_> = refused
        .iter()
        .map(|(key, _)| (&key.id, key.state))
        .collect();
    findings
        .new
        .retain(|key| !left_out.contains(&(&key.id, key.state)));
    findings.refused.extend(refused);
    Ok(())
}
