//! The digests of files.

use std::io;
use std::path::{Path, PathBuf};

use brine_os::files::About;
use brine_protocol::Value;

use super::{each_piece, open_to_read};
use crate::arguments::Parameter;
use crate::function::functions;
use crate::job::Job;
use crate::reply::{Answer, invalid};

#[derive(Clone, Copy)]
pub(crate) struct Algorithm {
    pub(crate) name: &'static str,
    hex_digits: usize,
    digest: fn(&Job, &mut dyn io::Read) -> io::Result<String>,
}

const ALGORITHMS: [Algorithm; 6] = [
    Algorithm::MD5,
    Algorithm::new::<sha1::Sha1>("sha1", 40),
    Algorithm::new::<sha2::Sha224>("sha224", 56),
    Algorithm::SHA256,
    Algorithm::new::<sha2::Sha384>("sha384", 96),
    Algorithm::new::<sha2::Sha512>("sha512", 128),
];

impl Algorithm {
    pub(super) const MD5: Self = Self::new::<md5::Md5>("md5", 32);
    pub(crate) const SHA256: Self = Self::new::<sha2::Sha256>("sha256", 64);

    const fn new<D: sha2::Digest>(name: &'static str, hex_digits: usize) -> Self {
        Self {
            name,
            hex_digits,
            digest: digest::<D>,
        }
    }

    /// The digest of the file from its current position on, in hex.
    pub(crate) fn of_file(self, job: &Job, mut file: impl io::Read) -> io::Result<String> {
        (self.digest)(job, &mut file)
    }

    pub(crate) fn of_path(self, job: &Job, path: &Path) -> Answer<String> {
        Ok(self
            .of_file(job, &open_to_read(path)?)
            .about("read", path)?)
    }
}

fn digest<D: sha2::Digest>(job: &Job, file: &mut dyn io::Read) -> io::Result<String> {
    let mut digest = D::new();
    each_piece(job, file, |piece| {
        digest.update(piece);
        Ok(())
    })?;
    Ok(hex::encode(digest.finalize()))
}

impl Parameter for Algorithm {
    const EXPECTED: &'static str = "md5, sha1, sha224, sha256, sha384 or sha512";

    fn from_value(value: Value) -> Option<Self> {
        ALGORITHMS
            .into_iter()
            .find(|algorithm| value == algorithm.name)
    }
}

functions!(
    /// Returns a file's digest in hex: `md5`, `sha1`, `sha224`, `sha256`, `sha384` or `sha512`.
    fn get_hash(
        job: Job,
        path: PathBuf,
        #[default("sha256")] form: Algorithm,
        _chunk_size: Option<u64>,
    ) -> Answer<String> {
        form.of_path(&job, &path)
    }

    /// The same as `file.get_hash`.
    fn get_sum(job: Job, path: PathBuf, #[default("sha256")] form: Algorithm) -> Answer<String> {
        form.of_path(&job, &path)
    }

    /// Returns whether a file has a digest, given in hex alone or as `sha256:HEX`.
    fn check_hash(job: Job, path: PathBuf, file_hash: String) -> Answer<bool> {
        let unknown = || {
            invalid(format!(
                "file_hash must be a whole digest of {}",
                Algorithm::EXPECTED
            ))
        };
        Digest::parse(&file_hash)
            .ok_or_else(unknown)?
            .is_of(&job, &path)
    }
);

/// What a file is expected to hash to.
#[derive(Clone)]
pub(crate) struct Digest {
    pub(crate) algorithm: Algorithm,
    /// In lower case.
    pub(crate) hex: String,
}

impl Digest {
    /// Reads `HEX`, `sha256=HEX` or `sha256:HEX`.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (name, hex) = text.split_once([':', '=']).unwrap_or(("", text));
        let fits = |algorithm: &Algorithm| {
            algorithm.hex_digits == hex.len() && (name.is_empty() || name == algorithm.name)
        };
        let algorithm = ALGORITHMS.into_iter().find(fits)?;
        let hex = hex.to_ascii_lowercase();
        Some(Self { algorithm, hex })
    }

    pub(crate) fn is_of(&self, job: &Job, path: &Path) -> Answer<bool> {
        Ok(self.algorithm.of_path(job, path)? == self.hex)
    }
}
