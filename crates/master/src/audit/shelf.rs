//! The files of the audit log: `data_dir/audit/THOUSAND/NUMBER-DIGEST`.

use std::fs;
use std::path::PathBuf;

use brine_config::MasterConfig;
use brine_os::files::{self, FileError, Readers};
use brine_protocol::revision::Digest;

const IN_A_FOLDER: u64 = 1000;

pub(crate) struct Shelf(PathBuf);

impl Shelf {
    pub(crate) fn of(config: &MasterConfig) -> Self {
        Self(config.data_dir.join("audit"))
    }

    /// Two masters can each make a segment of one number. The ledger names the one that counts.
    fn path(&self, number: u64, digest: Digest) -> PathBuf {
        self.0
            .join((number / IN_A_FOLDER).to_string())
            .join(format!("{number}-{}", digest.short()))
    }

    pub(super) fn has(&self, number: u64, digest: Digest) -> bool {
        self.path(number, digest).exists()
    }

    /// It is synced on return.
    pub(crate) fn put(&self, number: u64, bytes: &[u8]) -> Result<Digest, FileError> {
        let digest = Digest::of(bytes);
        let path = self.path(number, digest);
        files::private_folder(&path.with_file_name(""))?;
        files::create(&path, bytes, Readers::Owner).map(|_| digest)
    }

    /// An error is a sentence on the fault.
    pub(crate) fn get(&self, number: u64, digest: Digest) -> Result<Vec<u8>, String> {
        let path = self.path(number, digest);
        match files::read(&path) {
            Ok(Some(bytes)) if Digest::of(&bytes) == digest => Ok(bytes),
            Ok(Some(_)) => Err(format!(
                "segment {number} was changed, in {}",
                path.display()
            )),
            Ok(None) => Err(format!("segment {number} is missing")),
            Err(error) => Err(error.to_string()),
        }
    }

    pub(super) fn remove_before(&self, first: u64) {
        let number = |entry: &fs::DirEntry| {
            entry
                .file_name()
                .to_str()?
                .split('-')
                .next()?
                .parse::<u64>()
                .ok()
        };
        let folders = fs::read_dir(&self.0).into_iter().flatten().flatten();
        for folder in folders
            .filter(|folder| number(folder).is_some_and(|thousand| thousand <= first / IN_A_FOLDER))
        {
            let files = fs::read_dir(folder.path()).into_iter().flatten().flatten();
            files
                .filter(|file| number(file).is_some_and(|number| number < first))
                .for_each(|file| drop(fs::remove_file(file.path())));
            drop(fs::remove_dir(folder.path()));
        }
    }
}
