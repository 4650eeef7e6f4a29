//! The format of a backup: the root key, every record of the ledger, the blobs of some revisions, and the audit log.
//!
//! After [`MAGIC`] come frames, each behind its length as four bytes: a [`Preface`] in clear, and
//! then [`Part`]s, each sealed with its index. A length of zero ends them, and the SHA-256 of all
//! before it follows. The seals are what protects the file. The checksum tells damage from a wrong
//! passphrase, and lets it be checked without one.

use std::io::{self, Read, Write};

use brine_protocol::codec::{self, DecodeError};
use brine_protocol::files::Piece;
use brine_protocol::operator::{BackupHeading, StoredRecord};
use brine_protocol::seal::{self, Purpose};
use brine_protocol::{KdfSalt, Secret};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use sha2::{Digest, Sha256};

const MAGIC: &[u8; 13] = b"brine backup\n";
const MAX_FRAME_BYTES: u64 = 128 << 20;

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error("it is not a backup of Brine")]
    NoBackup,
    #[error("it is damaged or cut short")]
    Damaged,
    #[error("it was not sealed under this {0}")]
    WrongKey(SealedUnder),
    #[error(transparent)]
    Format(#[from] DecodeError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum SealedUnder {
    #[error("cluster_secret")]
    ClusterSecret,
    #[error("passphrase")]
    Passphrase,
}

#[derive(Serialize, Deserialize)]
struct Preface {
    under: SealedUnder,
    salt: KdfSalt,
}

/// Names are permanent.
#[derive(Serialize, Deserialize)]
enum Part {
    Heading(BackupHeading),
    Records(Vec<StoredRecord>),
    End,
    Pieces(Vec<Piece>),
    AuditSegment(u64, ByteBuf),
}

/// What follows a backup's heading.
#[derive(Debug)]
pub enum Content {
    Records(Vec<StoredRecord>),
    Pieces(Vec<Piece>),
    /// With its number.
    AuditSegment(u64, ByteBuf),
}

pub struct Writer<W> {
    out: W,
    checksum: Sha256,
    key: Secret,
    parts: u64,
}

impl<W: Write> Writer<W> {
    pub fn new(
        out: W,
        under: SealedUnder,
        password: &str,
        heading: BackupHeading,
    ) -> io::Result<Self> {
        let salt = KdfSalt::random();
        let mut writer = Self {
            out,
            checksum: Sha256::new(),
            key: Secret::from_password(password.as_bytes(), &salt),
            parts: 0,
        };
        writer.write(MAGIC)?;
        writer.frame(&codec::encode(&Preface { under, salt }))?;
        writer.part(&Part::Heading(heading))?;
        Ok(writer)
    }

    pub fn records(&mut self, records: Vec<StoredRecord>) -> io::Result<()> {
        self.part(&Part::Records(records))
    }

    pub fn pieces(&mut self, pieces: Vec<Piece>) -> io::Result<()> {
        self.part(&Part::Pieces(pieces))
    }

    pub fn audit_segment(&mut self, number: u64, bytes: ByteBuf) -> io::Result<()> {
        self.part(&Part::AuditSegment(number, bytes))
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.part(&Part::End)?;
        self.frame(&[])?;
        self.out.write_all(&self.checksum.finalize())?;
        Ok(self.out)
    }

    fn part(&mut self, part: &Part) -> io::Result<()> {
        self.parts += 1;
        self.frame(&seal::seal(&self.key, Purpose::Backup(self.parts), part))
    }

    fn frame(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.write(
            &u32::try_from(bytes.len())
                .map_err(io::Error::other)?
                .to_be_bytes(),
        )?;
        self.write(bytes)
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.checksum.update(bytes);
        self.out.write_all(bytes)
    }
}

struct Frames<R> {
    input: R,
    checksum: Sha256,
}

impl<R: Read> Frames<R> {
    fn open(input: R) -> Result<Self, BackupError> {
        let mut frames = Self {
            input,
            checksum: Sha256::new(),
        };
        match frames.read(MAGIC.len() as u64) {
            Ok(start) if start == MAGIC => Ok(frames),
            Err(error @ BackupError::Io(_)) => Err(error),
            _ => Err(BackupError::NoBackup),
        }
    }

    /// The next frame, which is empty after the last one.
    fn next(&mut self) -> Result<Vec<u8>, BackupError> {
        let length = self
            .read(4)?
            .iter()
            .fold(0, |length, byte| length << 8 | u64::from(*byte));
        if length > MAX_FRAME_BYTES {
            return Err(BackupError::Damaged);
        }
        self.read(length)
    }

    fn read(&mut self, length: u64) -> Result<Vec<u8>, BackupError> {
        let mut bytes = Vec::new();
        self.input.by_ref().take(length).read_to_end(&mut bytes)?;
        self.checksum.update(&bytes);
        (bytes.len() as u64 == length)
            .then_some(bytes)
            .ok_or(BackupError::Damaged)
    }
}

/// Checks the checksum of a whole backup, and returns what it is sealed under.
pub fn check(input: impl Read) -> Result<SealedUnder, BackupError> {
    let mut frames = Frames::open(input)?;
    let preface = frames.next()?;
    while !frames.next()?.is_empty() {}
    let expected = frames.checksum.clone().finalize();
    if frames.read(32)? != expected[..] || frames.read(1).is_ok() {
        return Err(BackupError::Damaged);
    }
    Ok(codec::decode::<Preface>(&preface)?.under)
}

pub struct Reader<R> {
    frames: Frames<R>,
    key: Secret,
    parts: u64,
}

impl<R: Read> Reader<R> {
    pub fn open(input: R, password: &str) -> Result<(Self, BackupHeading), BackupError> {
        let mut frames = Frames::open(input)?;
        let Preface { under, salt } = codec::decode(&frames.next()?)?;
        let mut reader = Self {
            frames,
            key: Secret::from_password(password.as_bytes(), &salt),
            parts: 0,
        };
        match reader.part() {
            Ok(Part::Heading(heading)) => Ok((reader, heading)),
            Ok(_) | Err(BackupError::Damaged) => Err(BackupError::WrongKey(under)),
            Err(other) => Err(other),
        }
    }

    /// `None` after the last.
    pub fn content(&mut self) -> Result<Option<Content>, BackupError> {
        match self.part()? {
            Part::Records(records) => Ok(Some(Content::Records(records))),
            Part::Pieces(pieces) => Ok(Some(Content::Pieces(pieces))),
            Part::AuditSegment(number, bytes) => Ok(Some(Content::AuditSegment(number, bytes))),
            Part::End => Ok(None),
            Part::Heading(_) => Err(BackupError::Damaged),
        }
    }

    fn part(&mut self) -> Result<Part, BackupError> {
        self.parts += 1;
        seal::open(&self.key, Purpose::Backup(self.parts), &self.frames.next()?).map_err(|error| {
            match error {
                seal::OpenError::Forged => BackupError::Damaged,
                seal::OpenError::Decode(error) => error.into(),
            }
        })
    }
}

#[cfg(fuzzing)]
pub fn fuzz(bytes: &[u8]) {
    codec::fuzz::<Preface>(bytes);
    codec::fuzz::<Part>(bytes);
}

#[cfg(test)]
mod tests {
    use brine_protocol::Timestamp;

    use super::*;

    fn record(index: u64) -> Vec<StoredRecord> {
        vec![StoredRecord {
            index,
            bytes: b"in clear".to_vec(),
        }]
    }

    fn backup() -> Vec<u8> {
        let heading = BackupHeading {
            generations: Default::default(),
            is_secret_retired: false,
            root_key: [7; 32].into(),
            taken: Timestamp::from_micros(1),
        };
        let mut writer =
            Writer::new(Vec::new(), SealedUnder::Passphrase, "right", heading).unwrap();
        [1, 2]
            .into_iter()
            .try_for_each(|index| writer.records(record(index)))
            .unwrap();
        writer.finish().unwrap()
    }

    #[test]
    fn it_opens_only_with_its_password_and_shows_nothing_without() {
        let bytes = backup();
        assert_eq!(check(&bytes[..]).unwrap(), SealedUnder::Passphrase);
        assert!(matches!(
            Reader::open(&bytes[..], "wrong"),
            Err(BackupError::WrongKey(_))
        ));
        assert!(
            !bytes
                .windows(8)
                .any(|window| window == b"in clear" || window == [7; 8])
        );

        let (mut reader, heading) = Reader::open(&bytes[..], "right").unwrap();
        assert_eq!(heading.root_key.expose(), &[7; 32]);
        assert_eq!(
            [(); 3].map(|()| reader.content().unwrap().map(|content| match content {
                Content::Records(records) => records,
                other => panic!("{other:?}"),
            })),
            [Some(record(1)), Some(record(2)), None]
        );
    }

    #[test]
    fn any_flipped_bit_and_any_cut_is_noticed() {
        let bytes = backup();
        for at in 0..bytes.len() {
            let mut damaged = bytes.clone();
            damaged[at] ^= 1;
            assert!(
                check(&damaged[..]).is_err() && check(&bytes[..at]).is_err(),
                "{at}"
            );
        }
    }
}
