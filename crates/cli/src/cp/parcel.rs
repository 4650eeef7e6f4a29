//! Leaves a file with the masters, from which minions then fetch it.

use std::cell::Cell;
use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};
use brine_client::Connection;
use brine_protocol::operator::{Request, Response, RevisionRequest};
use brine_protocol::revision::{Digest, PARCEL_PART_BYTES};

/// Gives its name, or `None` if the masters do not take it, as those of 0.1.0 do not.
pub(super) async fn leave(
    master: &Connection,
    source: &Path,
    is_cancelled: &Cell<bool>,
) -> anyhow::Result<Option<Digest>> {
    let ask = async |request| master.ask_one(&Request::Revisions(request)).await;
    let mut reader = Reader::open(source)?;
    let (mut parts, mut sent) = (Vec::new(), HashSet::new());
    loop {
        ensure!(!is_cancelled.get(), "the copy was cancelled");
        let bytes = reader.next(PARCEL_PART_BYTES)?;
        if bytes.is_empty() {
            break;
        } else if sent.insert(*parts.push_mut(Digest::of(&bytes)))
            && ask(RevisionRequest::LeavePart(bytes.into())).await.is_err()
        {
            return Ok(None);
        }
        // A signal is noticed only while this task waits.
        tokio::task::yield_now().await;
    }
    match ask(RevisionRequest::MakeParcel(parts)).await {
        Ok(Some(Response::Revision(parcel))) => Ok(Some(parcel)),
        _ => Ok(None),
    }
}

/// Reads a file that must not change meanwhile.
pub(super) struct Reader<'a> {
    source: &'a Path,
    file: File,
    first_version: (u64, std::time::SystemTime),
}

impl<'a> Reader<'a> {
    pub(super) fn open(source: &'a Path) -> anyhow::Result<Self> {
        let file =
            File::open(source).with_context(|| format!("cannot read {}", source.display()))?;
        Ok(Self {
            source,
            first_version: version(&file)?,
            file,
        })
    }

    /// Fewer bytes than `most` mean the end.
    pub(super) fn next(&mut self, most: u64) -> anyhow::Result<Vec<u8>> {
        let (mut bytes, shown) = (Vec::new(), self.source.display());
        (&self.file)
            .take(most)
            .read_to_end(&mut bytes)
            .with_context(|| format!("cannot read {shown}"))?;
        ensure!(
            version(&self.file)? == self.first_version,
            "{shown} changed while it was copied"
        );
        Ok(bytes)
    }
}

fn version(file: &File) -> std::io::Result<(u64, std::time::SystemTime)> {
    let found = file.metadata()?;
    Ok((found.len(), found.modified()?))
}
