//! Asks `brine-ssh` for files and pillar, on standard output and input.

use std::io::{self, Read, Write};

use brine_modules::Relay;
use brine_protocol::codec;
use brine_protocol::files::{Answer, Ask};

use crate::message::{ASKS, MAX_REQUEST_BYTES};

pub(crate) struct Stdio;

impl Relay for Stdio {
    fn ask(&self, ask: &Ask) -> io::Result<Answer> {
        // The lock keeps parallel states from taking each other's answers.
        let (mut output, ask) = (io::stdout().lock(), codec::encode_leveled(ask));
        output.write_all(&(ASKS | ask.len() as u32).to_be_bytes())?;
        output.write_all(&ask)?;
        output.flush()?;
        codec::decode(&read_frame()?).map_err(io::Error::other)
    }
}

/// What follows four bytes that give its length.
pub(crate) fn read_frame() -> io::Result<Vec<u8>> {
    let (mut length, mut bytes) = ([0; 4], Vec::new());
    io::stdin().read_exact(&mut length)?;
    let length = u64::from(u32::from_be_bytes(length)).min(MAX_REQUEST_BYTES as u64);
    io::stdin().take(length).read_to_end(&mut bytes)?;
    Ok(bytes)
}
