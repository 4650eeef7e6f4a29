//! Digests and base64 of text.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::file::Algorithm;
use crate::function::{Module, functions};
use crate::job::Job;
use crate::reply::Answer;

pub(crate) const MODULE: Module = Module {
    name: "hashutil",
    doc: "Digests and base64 of text.",
    functions: &[],
    added: &[FUNCTIONS],
};

functions!(
    /// Returns the digest of a text, in hex.
    fn digest(job: Job, instr: String, #[default("md5")] checksum: Algorithm) -> Answer<String> {
        Ok(checksum.of_file(&job, instr.as_bytes())?)
    }

    /// `hashutil.digest` with `sha256`.
    fn sha256_digest(job: Job, instr: String) -> Answer<String> {
        digest(job, instr, Algorithm::SHA256)
    }

    /// Returns a text in base64, on one line.
    fn base64_b64encode(instr: String) -> Answer<String> {
        Ok(BASE64_STANDARD.encode(instr))
    }

    /// Returns the text that base64 stands for.
    fn base64_b64decode(instr: String) -> Answer<String> {
        Ok(String::from_utf8(
            BASE64_STANDARD.decode(instr.replace(char::is_whitespace, ""))?,
        )?)
    }
);
