//! The keys that apt checks a repository with. They are written as files, as `apt-key` is being retired.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use brine_edits::apt::Entry;

use crate::arguments::{Mode, parameters};
use crate::file::{Owner, make_folders, read_whole};
use crate::function::wait;
use crate::reply::{Answer, invalid, lacking};
use crate::source::{Source, Verification};
use crate::states::Step;
use crate::tool::Tool;
use crate::{http, staged};

const TRUSTED: &str = "/etc/apt/trusted.gpg.d";
const ARMOR: &str = "-----BEGIN PGP PUBLIC KEY BLOCK-----";

/// The first byte of a public key, in OpenPGP's old and new framing.
const KEY_TAGS: [u8; 4] = [0x98, 0x99, 0x9a, 0xc6];

parameters!(
    pub(super) struct Key {
        #[keyword]
        key_url: Option<Source>,
        #[keyword]
        key_text: Option<String>,
        #[keyword]
        keyid: Vec<String>,
        #[keyword]
        keyserver: Option<String>,
        #[keyword]
        #[default("True")]
        aptkey: bool,
        #[keyword]
        #[default("True")]
        allow_insecure_key: bool,
    }
);

impl Key {
    /// Where the key of this source belongs, if one is given.
    pub(super) fn file(&self, entry: &Entry) -> Answer<Option<PathBuf>> {
        let ways = [
            self.key_url.is_some(),
            self.key_text.is_some(),
            !self.keyid.is_empty(),
        ];
        let is_insecure = self
            .key_url
            .as_ref()
            .is_some_and(|key| key.url.starts_with("http:"));
        match (
            ways.into_iter().filter(|way| *way).count(),
            entry.option("signed-by"),
        ) {
            (0, _) => Ok(None),
            (2.., _) => Err(invalid("give only one of key_url, key_text and keyid")),
            _ if is_insecure && !self.allow_insecure_key => Err(invalid(
                "key_url is plain HTTP, and allow_insecure_key is False",
            )),
            (_, Some(path)) if path.starts_with('/') && !path.contains(',') => {
                Ok(Some(path.into()))
            }
            (_, Some(_)) => Err(invalid("to install a key, signed-by must be one path")),
            (_, None) if !self.aptkey => {
                Err(invalid("with aptkey: False, the source needs signed-by"))
            }
            (_, None) => Ok(Some(place(entry).into())),
        }
    }

    /// Apt reads a file that ends in `.asc` as text, and any other as binary.
    pub(super) fn install(&self, step: &Step, path: &Path) -> Answer<()> {
        let given = match (&self.key_url, &self.key_text) {
            (Some(source), _) => read_whole(&source.fetch(&step.scoped, &Verification::none())?)?,
            (_, Some(text)) => text.clone().into_bytes(),
            _ => self.receive(step)?.into_bytes(),
        };
        let binary = dearmor(&given).ok_or("the repository's key is not an OpenPGP public key")?;
        let content = match path.extension() == Some("asc".as_ref()) {
            true if binary == given => return Err("a binary key cannot go in an .asc file".into()),
            true => given,
            false => binary,
        };
        make_folders(
            staged::folder_of(path),
            &Owner::default(),
            Some(Mode(0o755)),
        )?;
        staged::replace(path, &content, Some(0o644))
    }

    /// Exports only the keys that were asked for, whatever else the server sends.
    fn receive(&self, step: &Step) -> Answer<String> {
        let server = self.keyserver.as_ref();
        let server = server.ok_or_else(|| invalid("keyid needs a keyserver"))?;
        let home = tempfile::tempdir()?;
        let gpg = Tool::new(step, "gpg")?
            .args(["--batch", "--homedir"])
            .args([home.path()]);
        let receive = gpg
            .clone()
            .args(["--keyserver", server, "--recv-keys", "--"]);
        wait(receive.args(&self.keyid).output())?;
        wait(
            gpg.args(["--armor", "--export", "--"])
                .args(&self.keyid)
                .output(),
        )
    }
}

/// A source's `signed-by`, or else a file that is named after the source.
pub(super) fn place(entry: &Entry) -> String {
    if let Some(path) = entry.option("signed-by") {
        return path.into();
    }
    let uri = http::shown(&entry.uri);
    let words = uri.split(|c: char| !c.is_ascii_alphanumeric()).skip(1);
    let words = words.chain(entry.suite.split(|c: char| !c.is_ascii_alphanumeric()));
    let name = Vec::from_iter(words.filter(|word| !word.is_empty())).join("-");
    format!("{TRUSTED}/{name}.gpg")
}

/// Whether a file has keys, and each is named by one of `ids`: by the end of its fingerprint, or of
/// that of a subkey.
pub(super) fn holds_only(step: &Step, path: &Path, ids: &[String]) -> Answer<bool> {
    /// The digits of a short key ID.
    const SHORTEST: usize = 8;
    if !path.is_absolute() || !path.is_file() {
        return Ok(false);
    }
    let gpg = Tool::new(step, "gpg").map_err(|_| lacking("the removal of a key without gpg"))?;
    let home = tempfile::tempdir()?;
    let gpg = gpg.args(["--batch", "--with-colons", "--show-keys", "--homedir"]);
    let listing = format!("\n{}", wait(gpg.args([home.path(), path]).output())?);
    let ids = ids
        .iter()
        .map(|id| id.trim_start_matches("0x").replace(' ', "").to_uppercase());
    let ids = Vec::from_iter(ids.filter(|id| id.len() >= SHORTEST));
    let is_named = |key: &str| {
        let mut fingerprints = key.lines().filter_map(|line| line.strip_prefix("fpr:"));
        fingerprints.any(|found| {
            ids.iter()
                .any(|id| found.trim_end_matches(':').ends_with(id))
        })
    };
    let mut keys = listing.split("\npub:").skip(1).peekable();
    Ok(keys.peek().is_some() && keys.all(is_named))
}

/// The binary form of one or more public keys.
fn dearmor(key: &[u8]) -> Option<Vec<u8>> {
    if KEY_TAGS.contains(key.first()?) {
        return Some(key.to_vec());
    }
    let mut binary = Vec::new();
    for block in String::from_utf8_lossy(key).split(ARMOR).skip(1) {
        let lines = block
            .lines()
            .map(str::trim)
            .filter(|line| !line.contains(':'));
        let body: String = lines
            .take_while(|line| !line.starts_with(['=', '-']))
            .collect();
        binary.extend(STANDARD.decode(body).ok()?);
    }
    KEY_TAGS.contains(binary.first()?).then_some(binary)
}
