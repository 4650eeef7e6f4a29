//! Text that comes from outside: how its bytes are decoded, and how it is made safe to show.

use std::fmt::{self, Write};

use zeroize::Zeroizing;

/// [`decode`] removes the one that starts a text. Joining files leaves others further in.
pub const BYTE_ORDER_MARK: char = '\u{feff}';

pub struct Decoded {
    /// It may hold a secret, so it is wiped when dropped.
    pub text: Zeroizing<String>,
    /// False for UTF-16.
    pub is_utf8: bool,
    /// Whether some bytes did not decode. U+FFFD stands in their place.
    pub has_errors: bool,
}

/// Reads UTF-8, or the UTF-16 that a byte order mark announces. The text does not hold that mark.
pub fn decode(bytes: &[u8]) -> Decoded {
    let (text, encoding, has_errors) = encoding_rs::UTF_8.decode(bytes);
    Decoded {
        text: Zeroizing::new(text.into_owned()),
        is_utf8: encoding == encoding_rs::UTF_8,
        has_errors,
    }
}

impl Decoded {
    /// The text, if every byte decoded.
    pub fn exact(self) -> Option<Zeroizing<String>> {
        (!self.has_errors).then_some(self.text)
    }
}

/// Whether a terminal would do more with `c` than show it: a C0 or C1 control, a line separator,
/// or a change of writing direction.
pub fn is_active(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` on one line, with active characters other than tabs spelt out.
pub fn harmless(text: &str) -> String {
    fmt::from_fn(|out| write_harmless(out, text)).to_string()
}

/// Writes what [`harmless`] gives.
pub fn write_harmless(out: &mut impl Write, text: &str) -> fmt::Result {
    let mut start = 0;
    for (at, c) in text
        .char_indices()
        .filter(|&(_, c)| c != '\t' && is_active(c))
    {
        out.write_str(&text[start..at])?;
        write_code(out, c)?;
        start = at + c.len_utf8();
    }
    out.write_str(&text[start..])
}

/// Spells a character below U+10000 by its number, as in `\x1b` or `\u202e`.
pub fn write_code(out: &mut impl Write, c: char) -> fmt::Result {
    match u32::from(c) {
        code @ ..=0xff => write!(out, "\\x{code:02x}"),
        code => write!(out, "\\u{code:04x}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_order_mark_names_the_encoding_and_is_removed() {
        for (bytes, is_utf8) in [
            (&b"a\xc3\xa9"[..], true),
            (b"\xef\xbb\xbfa\xc3\xa9", true),
            (b"\xff\xfea\0\xe9\0", false),
            (b"\xfe\xff\0a\0\xe9", false),
        ] {
            let decoded = decode(bytes);
            assert_eq!(decoded.is_utf8, is_utf8);
            assert_eq!(decoded.exact().unwrap().as_str(), "aé");
        }
    }

    #[test]
    fn bytes_that_do_not_decode_are_replaced_and_reported() {
        let decoded = decode(b"caf\xe9");
        assert_eq!(decoded.text.as_str(), "caf\u{fffd}");
        assert!(decoded.exact().is_none());
    }

    #[test]
    fn controls_are_spelt_out() {
        assert_eq!(
            harmless("\x1b[2J\u{9b}\x7f\n\u{202e}"),
            r"\x1b[2J\x9b\x7f\x0a\u202e"
        );
        assert_eq!(harmless("é\t日本"), "é\t日本");
    }
}
