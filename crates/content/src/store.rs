//! A folder of blobs, each named by its digest. A blob appears only when it is whole and durable.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use brine_os::files::{self, About, UNFINISHED_PREFIX};
use brine_protocol::files::{Piece, Wanted};
use brine_protocol::revision::Digest;
use nix::sys::statvfs::statvfs;
use sha2::{Digest as _, Sha256};
use tempfile::{NamedTempFile, TempPath};

use crate::Error;

const BUFFER_BYTES: usize = 64 << 10;

/// A store leaves this much of its disk to others, such as the ledger. It looks after so many bytes.
const RESERVE_BYTES: u64 = 256 << 20;
const CHECK_BYTES: usize = 32 << 20;

/// What a piece takes in a message, besides its bytes.
const PIECE_OVERHEAD: usize = 64;

/// An unfinished file that is older was left by a process that died.
const ABANDONED_AFTER: Duration = Duration::from_hours(24);

#[derive(Clone)]
pub struct Store {
    folder: PathBuf,
    /// The bytes that were written since the free space was last looked at.
    unchecked: Arc<AtomicUsize>,
}

impl Store {
    pub fn open(folder: PathBuf) -> Result<Self, Error> {
        files::closed_folder(&folder)?;
        Ok(Self {
            folder,
            unchecked: Arc::default(),
        })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Where the blob is, if it is here. It is only to be read.
    pub fn path(&self, blob: Digest) -> PathBuf {
        self.folder.join(blob.to_string())
    }

    pub fn has(&self, blob: Digest) -> bool {
        self.path(blob).exists()
    }

    /// A second path to the blob that ends in `name`, for a program that goes by a file's ending.
    pub fn named(&self, blob: Digest, name: &str) -> Result<PathBuf, Error> {
        let name = &name[name.ceil_char_boundary(name.len().saturating_sub(128))..];
        let path = self.folder.join(format!("{blob}-{name}"));
        match fs::hard_link(self.path(blob), &path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            linked => linked.about("make", &path)?,
        }
        Ok(path)
    }

    /// `None` if it is not here. A damaged one is dropped, so that it is fetched again.
    pub fn read(&self, blob: Digest) -> Result<Option<Vec<u8>>, Error> {
        match files::read(&self.path(blob))? {
            Some(bytes) if Digest::of(&bytes) != blob => self.remove(blob).map(|()| None),
            bytes => Ok(bytes),
        }
    }

    /// Whether it is here and whole. A damaged one is dropped.
    pub fn check(&self, blob: Digest) -> Result<bool, Error> {
        if !self.has(blob) {
            return Ok(false);
        } else if digest_of(&self.path(blob))? == blob {
            return Ok(true);
        }
        self.remove(blob).map(|()| false)
    }

    fn remove(&self, blob: Digest) -> Result<(), Error> {
        let path = self.path(blob);
        Ok(fs::remove_file(&path).about("remove", &path)?)
    }

    /// The next pieces, of about `budget` bytes together. It stops at a blob that is not here.
    pub fn pieces(&self, wanted: &mut Wanted, mut budget: usize) -> Result<Vec<Piece>, Error> {
        let mut pieces = Vec::new();
        while let Some(&blob) = wanted.blobs.front().filter(|_| budget > 0) {
            let path = self.path(blob);
            let file = match File::open(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => break,
                file => file.about("read", &path)?,
            };
            let left = file
                .metadata()
                .about("read", &path)?
                .len()
                .saturating_sub(wanted.offset);
            let mut bytes = vec![0; left.min(budget as u64) as usize];
            file.read_exact_at(&mut bytes, wanted.offset)
                .about("read", &path)?;
            budget = budget.saturating_sub(bytes.len() + PIECE_OVERHEAD);
            let is_last = bytes.len() as u64 == left;
            let piece = Piece {
                blob,
                bytes: bytes.into(),
                is_last,
            };
            wanted.pass(&piece);
            pieces.push(piece);
        }
        Ok(pieces)
    }

    fn make_room_for(&self, bytes: usize) -> Result<(), Error> {
        if self.unchecked.fetch_add(bytes, Ordering::Relaxed) + bytes < CHECK_BYTES {
            return Ok(());
        }
        self.unchecked.store(0, Ordering::Relaxed);
        let disk = statvfs(&self.folder)
            .map_err(io::Error::from)
            .about("inspect", &self.folder)?;
        match u128::from(disk.blocks_available()) * u128::from(disk.fragment_size())
            < RESERVE_BYTES.into()
        {
            true => Err(Error::Refused(format!(
                "the disk of {} has under {RESERVE_BYTES} bytes left",
                self.folder.display()
            ))),
            false => Ok(()),
        }
    }

    pub fn intake(&self) -> Intake {
        Intake {
            store: self.clone(),
            partial: None,
            whole: Vec::new(),
        }
    }

    /// Removes every other blob.
    pub fn retain(&self, kept: &HashSet<Digest>) -> Result<(), Error> {
        for child in fs::read_dir(&self.folder)
            .about("list", &self.folder)?
            .flatten()
        {
            let (name, Ok(found)) = (child.file_name(), child.metadata()) else {
                continue;
            };
            let name = name.to_string_lossy();
            let age = found.modified().ok().and_then(|then| then.elapsed().ok());
            let goes = match name.get(..64).and_then(Digest::from_hex) {
                Some(blob) => !kept.contains(&blob),
                None => name.starts_with(UNFINISHED_PREFIX) && age > Some(ABANDONED_AFTER),
            };
            if goes {
                fs::remove_file(child.path()).about("remove", &child.path())?;
            }
        }
        Ok(())
    }
}

/// Blobs on their way into a store. Whatever is not committed is removed when this is dropped.
pub struct Intake {
    store: Store,
    partial: Option<Partial>,
    whole: Vec<(Digest, TempPath)>,
}

struct Partial {
    blob: Digest,
    file: NamedTempFile,
    hash: Sha256,
}

impl Intake {
    /// Takes the next piece. After a failure, the blob must start over.
    pub fn take(&mut self, piece: &Piece) -> Result<(), Error> {
        self.write(piece.blob, &piece.bytes)?;
        if piece.is_last { self.end() } else { Ok(()) }
    }

    /// Takes pieces that should be the next of `wanted`, and moves that on. A blob that turns out to
    /// be damaged is wanted again from its start.
    pub fn take_wanted(&mut self, pieces: &[Piece], wanted: &mut Wanted) -> Result<(), Error> {
        for piece in pieces {
            let taken = match wanted.blobs.front() == Some(&piece.blob) {
                true => self.take(piece),
                false => Err(Error::Damaged(piece.blob)),
            };
            if taken.is_err() {
                (self.partial, wanted.offset) = (None, 0);
                return taken;
            }
            wanted.pass(piece);
        }
        Ok(())
    }

    pub fn put(&mut self, bytes: &[u8]) -> Result<(), Error> {
        let blob = Digest::of(bytes);
        if self.store.has(blob) {
            return Ok(());
        }
        self.write(blob, bytes).and_then(|()| self.end())
    }

    pub(crate) fn copy(&mut self, blob: Digest, from: &Path) -> Result<(), Error> {
        self.write(blob, &[])?;
        each_part(from, |part| self.write(blob, part))?;
        self.end().map_err(|_| Error::Changed(from.to_owned()))
    }

    fn write(&mut self, blob: Digest, bytes: &[u8]) -> Result<(), Error> {
        self.store.make_room_for(bytes.len())?;
        let folder = &self.store.folder;
        let mut partial = match self.partial.take().filter(|partial| partial.blob == blob) {
            Some(partial) => partial,
            None => Partial {
                blob,
                file: NamedTempFile::with_prefix_in(UNFINISHED_PREFIX, folder)
                    .about("write in", folder)?,
                hash: Sha256::new(),
            },
        };
        partial.file.write_all(bytes).about("write in", folder)?;
        partial.hash.update(bytes);
        self.partial = Some(partial);
        Ok(())
    }

    fn end(&mut self) -> Result<(), Error> {
        if let Some(Partial { blob, file, hash }) = self.partial.take() {
            if Digest(hash.finalize().into()) != blob {
                return Err(Error::Damaged(blob));
            }
            self.whole.push((blob, file.into_temp_path()));
        }
        Ok(())
    }

    /// Makes the blobs that are whole appear. They are synced only now, as a disk then takes many
    /// in one commit of its journal.
    pub fn commit(&mut self) -> Result<(), Error> {
        let folder = &self.store.folder;
        let sync = |path: &Path| File::open(path)?.sync_all();
        let whole = std::mem::take(&mut self.whole);
        if whole.is_empty() {
            return Ok(());
        }
        whole
            .iter()
            .try_for_each(|(_, file)| sync(file))
            .about("write in", folder)?;
        for (blob, file) in whole {
            let moved = file.persist(self.store.path(blob));
            moved.map_err(io::Error::from).about("write in", folder)?;
        }
        Ok(sync(folder).about("write in", folder)?)
    }
}

pub(crate) fn digest_of(path: &Path) -> Result<Digest, Error> {
    let mut hash = Sha256::new();
    each_part(path, |part| {
        hash.update(part);
        Ok(())
    })?;
    Ok(Digest(hash.finalize().into()))
}

fn each_part(path: &Path, mut take: impl FnMut(&[u8]) -> Result<(), Error>) -> Result<(), Error> {
    let (mut file, mut buffer) = (File::open(path).about("read", path)?, vec![0; BUFFER_BYTES]);
    loop {
        match file.read(&mut buffer).about("read", path)? {
            0 => return Ok(()),
            count => take(&buffer[..count])?,
        }
    }
}
