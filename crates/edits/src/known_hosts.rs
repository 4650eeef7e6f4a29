//! The `known_hosts` file of OpenSSH. Lines with a marker such as `@revoked` are left alone.

use crate::authorized_keys::append;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Names separated by commas, or the hash of one.
    pub hosts: String,
    pub enc: String,
    pub key: String,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a host's name, the type of its key and the key must each be one word")]
pub struct EntryError;

impl Entry {
    fn parse(line: &[u8]) -> Option<Self> {
        let line = String::from_utf8_lossy(line);
        let mut words = line.split_ascii_whitespace().map(str::to_owned);
        let (hosts, enc, key) = (words.next()?, words.next()?, words.next()?);
        (!hosts.starts_with(['#', '@'])).then_some(Self { hosts, enc, key })
    }
}

fn lines(file: &[u8]) -> impl Iterator<Item = &[u8]> {
    file.split_inclusive(|byte| *byte == b'\n')
}

pub fn entries(file: &[u8]) -> impl Iterator<Item = Entry> {
    lines(file).filter_map(Entry::parse)
}

/// Drops the entries that are `unwanted`, and puts `new` at the end.
pub fn replace(
    file: &[u8],
    unwanted: impl Fn(&Entry) -> bool,
    new: &[Entry],
) -> Result<Vec<u8>, EntryError> {
    let kept = lines(file).filter(|line| !Entry::parse(line).is_some_and(|entry| unwanted(&entry)));
    let mut edited = kept.flatten().copied().collect();
    for entry in new {
        let line = format!("{} {} {}\n", entry.hosts, entry.enc, entry.key);
        if Entry::parse(line.as_bytes()).as_ref() != Some(entry) {
            return Err(EntryError);
        }
        append(&mut edited, &line);
    }
    Ok(edited)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn markers_and_comments_stay() {
        let file = b"@revoked a QUJD QUJD\n#a ssh-rsa QUJD\na ssh-rsa QUJD note\r\n\xff";
        assert_eq!(
            replace(file, |_| true, &[]).unwrap(),
            b"@revoked a QUJD QUJD\n#a ssh-rsa QUJD\n\xff"
        );
    }

    #[test]
    fn a_key_is_any_one_word_as_in_salt() {
        let entry = |key: &str| Entry {
            hosts: "a".into(),
            enc: "ssh-rsa".into(),
            key: key.into(),
        };
        let added = |key| replace(b"", |_| false, &[entry(key)]);
        assert_eq!(added("PUBLICKEY").unwrap(), b"a ssh-rsa PUBLICKEY\n");
        assert_eq!(added("QUJD\nb ssh-rsa QUJD"), Err(EntryError));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn an_entry_is_added_as_it_is_or_refused(file in "(a |QUJD|[ #@\n\r]){0,20}", hosts in "[ab #@\n]{0,3}") {
            let new = [Entry { hosts, enc: "ssh-rsa".into(), key: "QUJD".into() }];
            match replace(file.as_bytes(), |_| false, &new) {
                Ok(edited) => prop_assert!(entries(&edited).eq(entries(file.as_bytes()).chain(new))),
                Err(EntryError) => prop_assert!(!matches!(&*new[0].hosts, "a" | "b" | "ab")),
            }
        }
    }
}
