//! A passphrase comes from a file, never from an argument, where every user could read it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::Context;
use brine_protocol::text::{self, BYTE_ORDER_MARK};
use zeroize::Zeroizing;

const MAX_BYTES: u64 = 4096;

/// The first line of the file, or of standard input for `-`.
pub fn read(file: Option<&Path>) -> anyhow::Result<Option<Zeroizing<String>>> {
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
    let mut line = Zeroizing::new(Vec::new());
    BufReader::new(source.take(MAX_BYTES)).read_until(b'\n', &mut line)?;
    let decoded = text::decode(&line);
    // In UTF-16 the byte of a line feed can be part of any character, so the line may be cut short.
    if decoded.has_errors || !decoded.is_utf8 {
        return Err(io::Error::other("stream did not contain valid UTF-8"));
    }
    match decoded
        .text
        .trim_start_matches(BYTE_ORDER_MARK)
        .trim_end_matches(['\r', '\n'])
    {
        "" => Err(io::Error::other("its first line is empty")),
        line => Ok(Zeroizing::new(line.to_owned())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Option<String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        first_line(file.path()).ok().map(|line| line.to_string())
    }

    #[test]
    fn only_marks_and_line_ends_are_taken_off_the_first_line() {
        for saved in [
            " é\rx ",
            " é\rx \r\nmore",
            "\u{feff} é\rx \n",
            "\u{feff}\u{feff} é\rx ",
        ] {
            assert_eq!(
                read(saved.as_bytes()).as_deref(),
                Some(" é\rx "),
                "{saved:?}"
            );
        }
        assert_eq!(read(b"word\n\xff").as_deref(), Some("word"));
    }

    #[test]
    fn a_line_that_is_empty_or_not_utf8_is_refused() {
        for saved in [&b"\nword"[..], b"caf\xe9", b"\xfe\xff\0a\0\n"] {
            assert_eq!(read(saved), None, "{saved:?}");
        }
    }
}
