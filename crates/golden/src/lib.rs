//! Tests that messages keep the bytes that each release gave them. Only tests use this crate.
//!
//! `tests/wire/RELEASE/NAME.txt` holds samples of one type, made by that release's own code. Each
//! line has the variants in the sample, and its bytes in hex. Those files never change. To freeze a
//! new release, run the tests with `BRINE_FREEZE=1`.

mod samples;

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use brine_protocol::{Leveled, codec};
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::samples::samples;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/wire");

const FIRST: &str = "0.1.0";

/// Panics unless every frozen sample of `name` reads as a `T` and is written again byte for byte,
/// and unless every variant that 0.1.0 lacks has a higher level.
pub fn check<T: Serialize + DeserializeOwned + Leveled>(name: &str) {
    check_encoded(name, codec::encode_leveled::<T>);
}

/// As [`check`], for a type that is always written in format 1.
pub fn check_plain<T: Serialize + DeserializeOwned>(name: &str) {
    check_encoded(name, codec::encode::<T>);
}

/// As [`check`], for a type that 0.1.0 lacks.
pub fn check_later<T: Serialize + DeserializeOwned + Leveled>(name: &str) {
    check_releases(name, codec::encode_leveled::<T>, |release| release != FIRST);
}

/// The lines of one frozen file, each with its label and its bytes.
pub fn frozen(release: &str, name: &str) -> Vec<(String, Vec<u8>)> {
    let path = file(release, name);
    let text =
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    let parse = |line: &str| {
        let (label, bytes) = line.rsplit_once(' ').expect("a line has a label and bytes");
        (
            label.to_owned(),
            hex::decode(bytes).expect("the bytes are hex"),
        )
    };
    let lines: Vec<_> = text.lines().map(parse).collect();
    assert!(!lines.is_empty(), "{} is empty", path.display());
    lines
}

fn file(release: &str, name: &str) -> PathBuf {
    [FOLDER, release, &format!("{name}.txt")].iter().collect()
}

fn check_encoded<T: DeserializeOwned>(name: &str, encode: fn(&T) -> Vec<u8>) {
    check_releases(name, encode, |_| true);
    assert_new_variants_have_a_level(name, encode);
}

fn check_releases<T: DeserializeOwned>(
    name: &str,
    encode: fn(&T) -> Vec<u8>,
    has_it: fn(&str) -> bool,
) {
    if std::env::var_os("BRINE_FREEZE").is_some() {
        freeze(name, &samples(), encode);
    }
    for folder in fs::read_dir(FOLDER).expect("tests/wire is there") {
        let release = folder.expect("tests/wire can be listed").file_name();
        let release = release.to_string_lossy();
        if !has_it(&release) {
            continue;
        }
        for (label, bytes) in frozen(&release, name) {
            let value = codec::decode(&bytes)
                .unwrap_or_else(|error| panic!("{name} {label} of {release}: {error}"));
            assert_eq!(
                hex::encode(encode(&value)),
                hex::encode(bytes),
                "{name} {label} of {release}"
            );
        }
    }
}

fn assert_new_variants_have_a_level<T: DeserializeOwned>(name: &str, encode: fn(&T) -> Vec<u8>) {
    let first = frozen(FIRST, name);
    let known: BTreeSet<_> = first
        .iter()
        .flat_map(|(label, _)| label.split('/'))
        .collect();
    for (variants, value) in &samples() {
        let bytes = encode(value);
        // A field's default variant may be left out of the message.
        let is_written = |name: &str| bytes.windows(name.len()).any(|at| at == name.as_bytes());
        let new =
            (variants.iter()).find(|variant| !known.contains(*variant) && is_written(variant));
        assert!(
            new.is_none() || bytes[0] > 1,
            "0.1.0 cannot read {new:?} in {name}, which has level 1"
        );
    }
}

fn freeze<T>(name: &str, samples: &[(Vec<&str>, T)], encode: fn(&T) -> Vec<u8>) {
    let line = |(variants, value): &(Vec<&str>, T)| {
        format!("/{} {}\n", variants.join("/"), hex::encode(encode(value)))
    };
    let path = file(env!("CARGO_PKG_VERSION"), name);
    fs::create_dir_all(path.with_file_name("")).expect("tests/wire can be written");
    fs::write(path, samples.iter().map(line).collect::<String>())
        .expect("tests/wire can be written");
}

#[cfg(test)]
mod tests;
