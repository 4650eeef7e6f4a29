//! What the minion remembers of an archive that it has extracted, so that it need not read it again.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use brine_os::files;

use crate::archive::{Kind, Member};
use crate::file::Algorithm;
use crate::job::Job;
use crate::reply::Answer;
use crate::staged;

const LETTERS: [(u8, Kind); 3] = [(b'd', Kind::Folder), (b'f', Kind::File), (b'l', Kind::Link)];

pub(super) struct Record {
    /// The archive's SHA-256.
    pub(super) digest: String,
    /// The `source_hash` that it had, if any.
    pub(super) expected: String,
    pub(super) members: Vec<Member>,
}

impl Record {
    /// `key` is all that decides which paths the members have.
    pub(super) fn path(job: &Job, key: &str) -> Answer<PathBuf> {
        let folder = job.context.config.daemon.cachedir.join("archives");
        Ok(folder.join(Algorithm::SHA256.of_file(job, key.as_bytes())?))
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let mut fields = bytes.split(|byte| *byte == 0);
        let mut text = || String::from_utf8(fields.next()?.to_vec()).ok();
        let (digest, expected) = (text()?, text()?);
        let member = |field: &[u8]| {
            let (letter, name) = field.split_first()?;
            Some(Member {
                name: OsString::from_vec(name.to_vec()).into(),
                kind: LETTERS.iter().find(|(known, _)| known == letter)?.1,
            })
        };
        Some(Self {
            digest,
            expected,
            members: fields.map(member).collect::<Option<_>>()?,
        })
    }

    pub(super) fn save(&self, path: &Path) -> Answer<()> {
        let mut bytes = format!("{}\0{}", self.digest, self.expected).into_bytes();
        for member in &self.members {
            let letters = LETTERS.iter().filter(|(_, kind)| *kind == member.kind);
            bytes.push(0);
            bytes.extend(letters.map(|(letter, _)| letter));
            bytes.extend(member.name.as_os_str().as_bytes());
        }
        files::private_folder(staged::folder_of(path))?;
        staged::replace(path, &bytes, Some(0o600))
    }
}
