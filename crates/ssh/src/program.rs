//! The program that is copied to hosts.

use std::cell::OnceCell;
use std::fs;
use std::path::{Path, PathBuf};

use brine_os::files::{About, FileError};
use brine_remote::message::TAKES_SERVED;
use sha2::{Digest, Sha256};

/// ELF's numbers for machines, and how `uname -m` starts on each.
const MACHINES: [(u16, &str); 8] = [
    (3, "i"),
    (21, "ppc64"),
    (22, "s390"),
    (40, "arm"),
    (62, "x86_64"),
    (183, "aarch64"),
    (243, "riscv"),
    (258, "loongarch"),
];

pub struct Program {
    pub(crate) path: PathBuf,
    pub(crate) bytes: Vec<u8>,
    /// Its SHA-256, in hex.
    pub(crate) sum: String,
    takes_tree: OnceCell<bool>,
}

impl Program {
    pub fn load(path: &Path) -> Result<Self, FileError> {
        let bytes = fs::read(path).about("read the program for hosts,", path)?;
        Ok(Self {
            path: path.to_owned(),
            sum: hex::encode(Sha256::digest(&bytes)),
            bytes,
            takes_tree: OnceCell::new(),
        })
    }

    /// Whether it can ask for files and pillar.
    pub fn takes_tree(&self) -> bool {
        *self
            .takes_tree
            .get_or_init(|| String::from_utf8_lossy(&self.bytes).contains(TAKES_SERVED))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether it is for the system that `uname -sm` names. A shell would take a program for any
    /// other system to be a script, and run its bytes.
    pub(crate) fn suits(&self, system: &str) -> bool {
        let machine = match *self.bytes.as_slice() {
            [0x7f, b'E', b'L', b'F', _, order, ..] => {
                self.bytes.get(18..20).map(|pair| match order {
                    1 => u16::from_le_bytes([pair[0], pair[1]]),
                    _ => u16::from_be_bytes([pair[0], pair[1]]),
                })
            }
            _ => None,
        };
        let name = MACHINES.iter().find(|(number, _)| Some(*number) == machine);
        let host = system.strip_prefix("Linux ");
        name.zip(host)
            .is_some_and(|((_, name), host)| host.starts_with(name))
    }
}
