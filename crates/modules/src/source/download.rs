//! Downloads into the minion's cache, and checks what arrives.

use std::io::Write;
use std::path::PathBuf;

use brine_os::files::{self, About};

use crate::file::{Algorithm, Digest, each_piece};
use crate::job::Job;
use crate::reply::Answer;
use crate::{http, staged};

/// One file is kept for each URL. It is used again only if it has the digest that is expected.
pub(super) fn fetch(
    job: &Job,
    url: &str,
    digest: Option<&Digest>,
    verifies_tls: bool,
) -> Answer<PathBuf> {
    let folder = job.context.config.daemon.cachedir.join("downloads");
    let path = folder.join(Algorithm::SHA256.of_file(job, url.as_bytes())?);
    if digest.is_some_and(|digest| digest.is_of(job, &path).unwrap_or(false)) {
        return Ok(path);
    }
    files::private_folder(&folder)?;
    let shown = http::shown(url);
    let response = http::get(url, verifies_tls)
        .map_err(|error| format!("cannot download {shown}: {error}"))?;
    let mut file = staged::beside(&path).about("write", &path)?;
    each_piece(job, response.into_body().into_reader(), |piece| {
        file.write_all(piece)
    })
    .map_err(|error| format!("cannot download {shown}: {error}"))?;
    if let Some(Digest { algorithm, hex }) = digest {
        let (name, found) = (algorithm.name, algorithm.of_path(job, file.path())?);
        if found != *hex {
            return Err(
                format!("the {name} of {shown} is {found}, but source_hash is {hex}").into(),
            );
        }
    }
    file.persist(&path)?;
    Ok(path)
}

/// Reads a list as `sha256sum` or BSD's `sha256` write it. A digest alone on its line is of any file.
pub(super) fn digest_in(list: &str, name: &str) -> Option<Digest> {
    let is_digest = |digest: &Digest| digest.hex.chars().all(|c| c.is_ascii_hexdigit());
    let entries = list.lines().filter_map(|line| {
        let words = line.split(|c: char| c.is_whitespace() || "()*".contains(c));
        let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
        let digest = words
            .iter()
            .find_map(|word| Digest::parse(word).filter(is_digest))?;
        Some((digest, words))
    });
    let entries: Vec<_> = entries.collect();
    let names_it = |word: &&str| *word == name || word.rsplit('/').next() == Some(name);
    let named = entries.iter().find(|(_, words)| words.iter().any(names_it));
    let lone = || {
        entries
            .first()
            .filter(|(_, words)| words.len() == 1 || entries.len() == 1)
    };
    named.or_else(lone).map(|(digest, _)| digest.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digest_of_another_file_is_never_taken_from_a_list() {
        let [a, b] = ["a", "b"].map(|digit| digit.repeat(64));
        let list = format!("{a}  old.tgz\r\nSHA256 (./new.tgz) = {b}\n");
        let found = |list, name| digest_in(list, name).map(|digest| digest.hex);
        assert_eq!(found(&list, "new.tgz"), Some(b));
        assert_eq!(found(&list, "other.tgz"), None);
        assert_eq!(found(&a, "other.tgz"), Some(a.clone()));
    }
}
