//! `brine-key --export`: the way back to Salt.

use std::path::Path;

use brine_client::{Connection, Error};
use brine_protocol::keys::ImportedKey;
use brine_protocol::operator::KeyEntry;

use super::globs::Globs;
use super::options::Options;
use crate::output::text::harmless;
use crate::{console, salt_pki};

pub(super) async fn run(
    master: &Connection,
    folder: &Path,
    options: &Options,
) -> anyhow::Result<()> {
    let (_, entries) = super::fetch(master, &Globs::all(), true, options).await?;
    let mut keys = Vec::new();
    for KeyEntry { key, public_key } in entries {
        // A branch's answer could name any path, and only a plain id may become a file's name.
        if key.id.is_branch() || !key.id.is_local() {
            console::note(&format!(
                "The branch {} is left out, as no Salt syndic has its key.",
                key.id.name()
            ));
            continue;
        }
        keys.push(ImportedKey {
            id: key.id,
            key: public_key.ok_or(Error::Unexpected)?,
            state: key.state,
        });
    }
    salt_pki::write(folder, &keys)?;
    let style = options.shared.style;
    console::print(&if style.is_chosen() {
        style.render_under("exported", keys.len().into())
    } else {
        let folder = harmless(&folder.to_string_lossy());
        format!("Keys written to {folder}: {}.\n", keys.len())
    })
}
