//! Apache's password files. One is read at each login, so a change needs no restart.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use brine_os::files::About;
use brine_os::trust::{self, Writers};
use brine_protocol::text::{self, BYTE_ORDER_MARK};
use md5::{Digest, Md5};
use sha_crypt::{PasswordVerifier, ShaCrypt};
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

const MAX_BYTES: u64 = 4 << 20;

pub(super) fn verify(path: &Path, name: &str, password: &str) -> anyhow::Result<bool> {
    let about = path.metadata().about("read", path)?;
    let file = path.display();
    ensure!(
        about.is_file() && about.len() <= MAX_BYTES,
        "{file} is not a file of at most 4 MiB"
    );
    trust::check(path, Writers::Owner).with_context(|| format!("others can write {file}"))?;
    let mut bytes = Zeroizing::new(Vec::new());
    (File::open(path).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes)))
        .about("read", path)?;
    let text = text::decode(&bytes)
        .exact()
        .filter(|text| !text.contains('\0'));
    let text = text.with_context(|| format!("{file}: it is not UTF-8 text; save it as UTF-8"))?;
    match find(&text, name) {
        Ok(own) => matches(own, password).with_context(|| format!("{file}, at this user")),
        // The same work, so that the time does not tell which users there are.
        Err(other) => Ok(matches(other, password).is_ok_and(|_| false)),
    }
}

/// The user's first hash, or else another user's.
pub(crate) fn find<'a>(text: &'a str, name: &str) -> Result<&'a str, &'a str> {
    let lines = text
        .split(['\n', '\r'])
        .map(|line| line.trim_start_matches(BYTE_ORDER_MARK).trim());
    let entries = lines
        .filter(|line| !line.starts_with('#'))
        .filter_map(|line| {
            let mut fields = line.split(':').map(str::trim);
            fields.next().zip(fields.next())
        });
    let other = entries.clone().next().map_or("", |(_, hash)| hash);
    entries
        .into_iter()
        .find(|(user, _)| *user == name)
        .map(|(_, hash)| hash)
        .ok_or(other)
}

fn matches(hash: &str, password: &str) -> anyhow::Result<bool> {
    let is = |made: String| Ok(made.as_bytes().ct_eq(hash.as_bytes()).into());
    match hash.splitn(4, '$').collect::<Vec<_>>()[..] {
        ["", "2a" | "2b" | "2y", ..] => bcrypt::verify(password, hash)
            .ok()
            .context("the bcrypt hash is malformed"),
        ["", "5" | "6", ..] => Ok(ShaCrypt::SHA512
            .verify_password(password.as_bytes(), hash)
            .is_ok()),
        ["", "apr1", salt, _] => is(format!(
            "$apr1${salt}${}",
            apr1(password.as_bytes(), salt.as_bytes())
        )),
        _ if hash.starts_with("{SHA}") => is(format!(
            "{{SHA}}{}",
            STANDARD.encode(sha1::Sha1::digest(password))
        )),
        _ => bail!(
            "the hash is not bcrypt, SHA-2, apr1 or SHA-1; set the password with `htpasswd -B`"
        ),
    }
}

/// Apache's variant of MD5-crypt, which is what `htpasswd` writes by default.
fn apr1(password: &[u8], salt: &[u8]) -> String {
    const DIGITS: &[u8] = b"./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    const GROUPS: [&[usize]; 6] = [
        &[0, 6, 12],
        &[1, 7, 13],
        &[2, 8, 14],
        &[3, 9, 15],
        &[4, 10, 5],
        &[11],
    ];
    let md5 = |parts: &[&[u8]]| parts.iter().fold(Md5::new(), Md5::chain_update).finalize();

    let filler = md5(&[password, salt, password]);
    let filler: Vec<_> = filler.into_iter().cycle().take(password.len()).collect();
    let length_bits = std::iter::successors(Some(password.len()), |rest| Some(rest >> 1))
        .take_while(|rest| *rest > 0);
    let marks = length_bits.map(|rest| if rest & 1 == 1 { 0 } else { password[0] });
    let mut digest = md5(&[
        password,
        b"$apr1$",
        salt,
        &filler,
        &Zeroizing::new(Vec::from_iter(marks)),
    ]);
    for round in 0..1000 {
        let (first, last) = if round % 2 == 1 {
            (password, &digest[..])
        } else {
            (&digest[..], password)
        };
        let unless = |every: i32, part| if round % every == 0 { &[][..] } else { part };
        digest = md5(&[first, unless(3, salt), unless(7, password), last]);
    }
    let encode = |group: &[usize]| {
        let bits = group
            .iter()
            .fold(0, |bits, at| bits << 8 | usize::from(digest[*at]));
        (0..=group.len()).map(move |digit| char::from(DIGITS[bits >> (6 * digit) & 63]))
    };
    GROUPS.into_iter().flat_map(encode).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const PASSWORD: &str = "correct horse battery stäple";

    /// From `openssl passwd`, `openssl sha1` and the system's `crypt`.
    const HASHES: [&str; 5] = [
        "$apr1$nyNhjT8/$SimPjhTTmnzo5W.KVZIQp.",
        "$5$7Gt4wTQKR6syKzK1$LebA5e4duMy5OCNE98W1NChAHTAX0z9/w4GHzjxJ2m3",
        "$6$8WF5xyOBAlUBH4pT$QDV.zBXyKBSbAqVREoXsIFySESd.0NUFvQEDWiRWIZDS.qE083dFPr89AvPCjRw1fb/rRMtCFgrtzdKIFNBsV1",
        "$2y$04$abcdefghijklmnopqrstuuUmjNXq1XyawyZ/BlKYVX3Rw7vQMuTEm",
        "{SHA}GLBXRGQCN/CYMJGDzcknWgTdrN0=",
    ];

    #[test]
    fn each_kind_of_hash_takes_only_its_password() {
        for hash in HASHES {
            assert!(matches(hash, PASSWORD).unwrap(), "{hash}");
            assert!(!matches(hash, "correct horse").unwrap(), "{hash}");
        }
        for unusable in [PASSWORD, "", "!", "abJnggxhB/yWI", "$2y$"] {
            assert!(matches(unusable, PASSWORD).is_err(), "{unusable}");
        }
    }

    #[test]
    fn a_user_gets_their_first_line_and_never_anothers_password() {
        let text = format!("\u{feff}ann:{}:Ann\r\n\r\n#bob:{0}\r\nann:!\r\n", HASHES[0]);
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let passes =
            ["ann", "bob", "#bob", "ANN"].map(|name| verify(file.path(), name, PASSWORD).unwrap());
        assert_eq!(passes, [true, false, false, false]);
    }
}
