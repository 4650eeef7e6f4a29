//! The `authorized_keys` file of OpenSSH. It is edited as bytes: its user must not be able to keep a
//! key from being removed by writing something that is not UTF-8.

use std::fmt;

const BLANKS: [char; 2] = [' ', '\t'];

/// One line of the file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Key {
    /// Separated by commas, as in the file.
    pub options: String,
    /// Its type, such as `ssh-ed25519`.
    pub enc: String,
    /// In Base64.
    pub key: String,
    pub comment: String,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeyError {
    #[error("Invalid public ssh key, most likely has spaces or invalid syntax")]
    NotBase64,
    #[error(
        "the key's options, type and comment do not make one line of authorized_keys; look for a \
         line break, an open quote, or a space outside quotes"
    )]
    NotOneLine,
}

impl Key {
    /// `None` for a comment, and for a line that holds no key.
    pub fn parse(line: &str) -> Option<Self> {
        let line = line.trim_matches([' ', '\t', '\r', '\n']);
        if line.starts_with('#') {
            return None;
        }
        let (options, rest) = match is_type(first_word(line).0) {
            true => ("", line),
            false => line.split_at(unquoted(line, &BLANKS).next()?),
        };
        let (enc, rest) = first_word(rest);
        let (key, comment) = first_word(rest);
        (is_type(enc) && !key.is_empty()).then(|| Self {
            options: options.to_owned(),
            enc: enc.to_owned(),
            // sshd skips these inside Base64, so they must not hide a key.
            key: key.replace(['\r', '\x0b', '\x0c'], ""),
            comment: comment.to_owned(),
        })
    }

    /// Its options, one by one.
    pub fn option_list(&self) -> Vec<&str> {
        let mut start = 0;
        let ends = unquoted(&self.options, &[',']).chain([self.options.len()]);
        ends.map(|end| &self.options[std::mem::replace(&mut start, end + 1)..end])
            .filter(|option| !option.is_empty())
            .collect()
    }

    /// Fails unless it can be written as one line that reads back the same.
    pub fn check(&self) -> Result<(), KeyError> {
        let line = self.to_string();
        if !is_base64(&self.key) {
            Err(KeyError::NotBase64)
        } else if line.contains(['\n', '\r', '\0']) || Self::parse(&line).as_ref() != Some(self) {
            Err(KeyError::NotOneLine)
        } else {
            Ok(())
        }
    }
}

/// As Salt writes it, with a space even before an empty comment.
impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.options.is_empty() {
            write!(f, "{} ", self.options)?;
        }
        write!(f, "{} {} {}", self.enc, self.key, self.comment)
    }
}

/// The full name of a type of key, which may be given by a short one such as `rsa`.
pub fn full_type(name: &str) -> Option<&str> {
    match name {
        "r" | "rsa" => Some("ssh-rsa"),
        "d" | "dsa" | "dss" => Some("ssh-dss"),
        "e" | "ecdsa" => Some("ecdsa-sha2-nistp256"),
        "ed25519" => Some("ssh-ed25519"),
        _ => is_type(name).then_some(name),
    }
}

fn is_type(word: &str) -> bool {
    let families = ["ssh-", "ecdsa-", "sk-", "rsa-sha2-", "webauthn-sk-"];
    families.iter().any(|family| word.starts_with(family))
        && word
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "@.-".contains(c))
}

fn is_base64(text: &str) -> bool {
    let digits = text.trim_end_matches('=');
    !digits.is_empty()
        && text.len().is_multiple_of(4)
        && text.len() - digits.len() <= 2
        && digits
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "+/".contains(c))
}

fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim_start_matches(BLANKS);
    let (word, rest) = text.split_once(BLANKS).unwrap_or((text, ""));
    (word, rest.trim_start_matches(BLANKS))
}

/// Where the characters `wanted` stand outside double quotes.
fn unquoted<'a>(text: &'a str, wanted: &'a [char]) -> impl Iterator<Item = usize> + 'a {
    let mut is_quoted = false;
    text.char_indices().filter_map(move |(at, c)| {
        is_quoted ^= c == '"' && !text[..at].ends_with('\\');
        (!is_quoted && wanted.contains(&c)).then_some(at)
    })
}

fn lines(file: &[u8]) -> impl Iterator<Item = (&[u8], Option<Key>)> {
    file.split_inclusive(|byte| *byte == b'\n').map(|line| {
        // sshd reads a line only as far as its first NUL.
        let read = line.split(|byte| *byte == 0).next().unwrap_or(line);
        (line, Key::parse(&String::from_utf8_lossy(read)))
    })
}

pub fn keys(file: &[u8]) -> impl Iterator<Item = Key> {
    lines(file).filter_map(|(_, key)| key)
}

/// Puts `wanted` in the place of each line that has the same key, or else at the end.
pub fn set(file: &[u8], wanted: &Key) -> Result<Vec<u8>, KeyError> {
    wanted.check()?;
    let written = format!("{wanted}\n");
    let mut edited = Vec::new();
    let mut is_found = false;
    for (line, key) in lines(file) {
        let same = key.filter(|key| key.key == wanted.key);
        is_found |= same.is_some();
        edited.extend(match same {
            Some(key) if key != *wanted => written.as_bytes(),
            _ => line,
        });
    }
    if !is_found {
        append(&mut edited, &written);
    }
    Ok(edited)
}

pub(crate) fn append(file: &mut Vec<u8>, line: &str) {
    if file.last().is_some_and(|last| *last != b'\n') {
        file.push(b'\n');
    }
    file.extend(line.as_bytes());
}

/// Drops each line that has this key.
pub fn remove(file: &[u8], key: &str) -> Vec<u8> {
    let kept = lines(file).filter(|(_, found)| found.as_ref().is_none_or(|found| found.key != key));
    kept.flat_map(|(line, _)| line).copied().collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn key() -> Key {
        Key::parse("ssh-ed25519 QUJD me").unwrap()
    }

    #[test]
    fn a_key_inside_quoted_options_is_not_the_key() {
        let line = r#"from="a,b",command="echo \" ssh-rsa AAAA x" ssh-ed25519 QUJD two  words"#;
        let key = Key::parse(line).unwrap();
        assert_eq!((&*key.key, &*key.comment), ("QUJD", "two  words"));
        assert_eq!(
            key.option_list(),
            [r#"from="a,b""#, r#"command="echo \" ssh-rsa AAAA x""#]
        );
        assert_eq!(key.to_string(), line);
    }

    #[test]
    fn removal_finds_every_spelling_that_sshd_accepts() {
        let file =
            b"# ssh-rsa QUJD\n\tssh-rsa\tQUJD \xff\nno-pty ssh-rsa QU\rJD\r\nssh-rsa QUJD\0x\n\xfe";
        assert_eq!(remove(file, "QUJD"), b"# ssh-rsa QUJD\n\xfe");
    }

    #[test]
    fn nothing_becomes_a_second_line_or_another_field() {
        for (options, comment) in [("", "a\nssh-rsa AAAA"), ("ssh-rsa AAAA", ""), ("a=\"", "")] {
            let key = Key {
                options: options.into(),
                comment: comment.into(),
                ..key()
            };
            assert_eq!(set(b"", &key), Err(KeyError::NotOneLine));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn setting_a_key_settles_and_keeps_the_others(
            file in proptest::string::bytes_regex(r#"(ssh-rsa |QUJD|AAAA|[ #",\\\n\r]|(?-u:\xff)){0,30}"#).unwrap()
        ) {
            let edited = set(&file, &key()).unwrap();
            prop_assert_eq!(&set(&edited, &key()).unwrap(), &edited);
            prop_assert!(keys(&edited).any(|found| found == key()));
            let others = keys(&file).filter(|found| found.key != "QUJD");
            prop_assert!(keys(&remove(&edited, "QUJD")).eq(others));
        }
    }
}
