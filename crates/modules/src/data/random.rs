//! Random values.

use rand::seq::IndexedRandom;

use crate::file::Algorithm;
use crate::function::{Module, functions};
use crate::job::Job;
use crate::reply::{Answer, invalid};

pub(crate) const MODULE: Module = Module {
    name: "random",
    doc: "Random values, from a generator that is fit for secrets.",
    functions: &[],
    added: &[FUNCTIONS],
};

const MAX_LENGTH: u64 = 1 << 20;

functions!(
    /// Returns a text of the characters in `chars`, or else of the ASCII classes that are on.
    fn get_str(
        #[default("20")] length: u64,
        chars: Option<String>,
        #[default("True")] lowercase: bool,
        #[default("True")] uppercase: bool,
        #[default("True")] digits: bool,
        #[default("True")] punctuation: bool,
    ) -> Answer<String> {
        let is_wanted = |c: &char| match c {
            'a'..='z' => lowercase,
            'A'..='Z' => uppercase,
            '0'..='9' => digits,
            _ => punctuation,
        };
        let choices: Vec<_> = match chars {
            Some(chars) => chars.chars().collect(),
            None => ('!'..='~').filter(is_wanted).collect(),
        };
        let text = (length <= MAX_LENGTH).then(|| {
            (0..length)
                .map(|_| choices.choose(&mut rand::rng()))
                .collect()
        });
        text.flatten().ok_or_else(|| {
            invalid(format!(
                "give some characters, and a length of at most {MAX_LENGTH}"
            ))
        })
    }

    /// Returns a whole number from `start` to `end`.
    fn rand_int(#[default("1")] start: i64, #[default("10")] end: i64) -> Answer<i64> {
        (start <= end)
            .then(|| rand::random_range(start..=end))
            .ok_or_else(|| invalid("start is past end"))
    }

    /// Returns the digest of a random number.
    fn rand_str(
        job: Job,
        _size: Option<u64>,
        #[default("sha256")] hash_type: Algorithm,
    ) -> Answer<String> {
        Ok(hash_type.of_file(&job, &rand::random::<[u8; 32]>()[..])?)
    }

    /// Returns the digest of a text, in hex.
    fn hash(job: Job, value: String, #[default("sha512")] algorithm: Algorithm) -> Answer<String> {
        Ok(algorithm.of_file(&job, value.as_bytes())?)
    }
);
