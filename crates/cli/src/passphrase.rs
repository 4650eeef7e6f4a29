//! A passphrase comes from a file, never from an argument, where every user could read it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::Context;
use zeroize::Zeroizing;

const MAX_BYTES: u64 = 4096;

/// The first line of the file, or of standard input for `-`.
pub(crate) fn read(file: Option<&Path>) -> anyhow::Result<Option<Zeroizing<String>>> {
    let read = |path: &Path| {
        first_line(path)
            .with_context(|| format!("cannot read a passphrase from {}", path.display()))
    };
    file.map(read).transpose()
}

fn first_line(path: &Path) -> io::Result<Zeroizing<String>> {
    let source: Box<dyn Read> = if path == Path::new("-") {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path)?)
    };
    let mut text = Zeroizing::new(String::new());
    BufReader::new(source.take(MAX_BYTES)).read_line(&mut text)?;
    match text
        .trim_start_matches('\u{feff}')
        .trim_end_matches(['\r', '\n'])
    {
        "" => Err(io::Error::other("its first line is empty")),
        line => Ok(Zeroizing::new(line.to_owned())),
    }
}
