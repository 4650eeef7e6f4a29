//! Files that pass between a minion and its masters, apart from the tree.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use brine_content::Store;
use brine_os::files::About;
use brine_protocol::files::{Ask, PUSH_BYTES, Push};
use brine_protocol::revision::{self, Digest, PARCEL, PARCEL_PART_BYTES};

use super::leftovers::Leftovers;
use super::{Modes, Transfer, install, open_partial};
use crate::file::{Absolute, open_to_read};
use crate::function::functions;
use crate::job::Job;
use crate::reply::{Answer, invalid, lacking};
use crate::scope::Line;
use crate::staged::folder_of;

/// How many parts of a parcel are fetched at once.
const WINDOW: usize = 8;

functions!(
    /// Sends a file to the masters, which need `file_recv: True`. Each that can be reached keeps it in
    /// `CACHEDIR/minions/ID/files`, under `upload_path` or else its own path. `remove_source` then removes it here.
    fn push(
        job: Job,
        path: Absolute,
        keep_symlinks: bool,
        upload_path: Option<String>,
        remove_source: bool,
    ) -> Answer<bool> {
        if job.context.leaves_states_to_salt() {
            return Err(lacking("cp.push of its own until `native_states` is set"));
        }
        let (line, path) = (to_masters(&job)?, path.checked()?);
        let real = if keep_symlinks {
            path.clone()
        } else {
            path.canonicalize().about("read", &path)?
        };
        let (file, name) = (
            open_to_read(&real)?,
            upload_path.unwrap_or(real.to_string_lossy().into_owned()),
        );
        // A log that grows meanwhile is sent as far as it went at the start.
        let (mut rest, mut offset) = ((&file).take(file.metadata()?.len()), 0);
        loop {
            let mut bytes = Vec::new();
            let length = rest
                .by_ref()
                .take(PUSH_BYTES)
                .read_to_end(&mut bytes)
                .about("read", &real)? as u64;
            line.ask(&Ask::Push(Push {
                path: name.clone(),
                offset,
                bytes: bytes.into(),
                is_last: length < PUSH_BYTES,
            }))?;
            offset += length;
            if length < PUSH_BYTES {
                break;
            }
        }
        if remove_source {
            fs::remove_file(&real).about("remove", &real)?;
        }
        Ok(true)
    }

    /// Fetches a file that `brine-cp` has left with the masters, and returns its path. The parts that the
    /// destination has already are not fetched.
    fn recv_parcel(
        job: Job,
        transfer: Transfer,
        parcel: String,
        modes: Modes,
        #[keyword] makedirs: bool,
    ) -> Answer<String> {
        let parcel =
            Digest::from_hex(&parcel).ok_or_else(|| invalid("parcel must be a SHA-256"))?;
        let (line, (target, partial)) = (to_masters(&job)?, transfer.paths()?);
        if makedirs {
            fs::create_dir_all(folder_of(&target)).about("create", folder_of(&target))?;
        }
        let leftovers = Leftovers::of(&job);
        leftovers.sweep();
        let file = open_partial(&partial, true).about("write in", folder_of(&target))?;
        leftovers.note(&partial);
        let outcome = assemble(&job, &line, parcel, (&file, &partial), &target)
            .and_then(|()| Ok(install(&file, &partial, &target, modes).about("write", &target)?));
        leftovers.remove(&partial)?;
        outcome.map(|()| target.to_string_lossy().into())
    }
);

fn to_masters(job: &Job) -> Answer<Arc<Line>> {
    Ok(job
        .line()?
        .ok_or("this needs a master, and `file_client: local` or --local is set")?)
}

fn assemble(
    job: &Job,
    line: &Line,
    parcel: Digest,
    (mut file, partial): (&File, &Path),
    target: &Path,
) -> Answer<()> {
    let cachedir = &job.context.config.daemon.cachedir;
    let scratch = tempfile::tempdir_in(cachedir).about("write in", cachedir)?;
    let store = Store::open(scratch.path().to_owned())?;
    let (tree, _) = line.tree(parcel, &store)?;
    let parts = Vec::from_iter(tree.entries(PARCEL).iter().filter_map(|entry| entry.file));
    let (old, mut offset) = (open_to_read(target).ok(), 0);
    let mut in_old = |part: &revision::File| {
        let (mut bytes, start) = (vec![0; part.size.min(PARCEL_PART_BYTES) as usize], offset);
        offset += part.size;
        old.as_ref()?.read_exact_at(&mut bytes, start).ok()?;
        (Digest::of(&bytes) == part.digest).then_some(bytes)
    };
    for window in parts.chunks(WINDOW) {
        job.check()?;
        partial
            .symlink_metadata()
            .map_err(|_| "the transfer was ended")?;
        let known = Vec::from_iter(window.iter().map(&mut in_old));
        let needed = HashSet::from_iter(
            window
                .iter()
                .zip(&known)
                .filter(|(_, known)| known.is_none())
                .map(|(part, _)| part.digest),
        );
        store.retain(&needed)?;
        line.fetch(
            parcel,
            &Vec::from_iter(needed.into_iter().filter(|blob| !store.has(*blob))),
            &store,
        )?;
        for (part, known) in window.iter().zip(known) {
            let bytes = known.map_or_else(|| fs::read(store.path(part.digest)), Ok)?;
            file.write_all(&bytes).about("write", target)?;
        }
    }
    Ok(())
}
