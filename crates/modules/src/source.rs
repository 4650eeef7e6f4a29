//! Where the content of a file comes from: the tree, this host, or a web server.

mod download;
mod lend;

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use brine_protocol::Value;

use crate::arguments::{Parameter, parameters};
use crate::file::Digest;
use crate::http;
use crate::reply::{Answer, invalid, lacking};
use crate::scope::{Scoped, Variables, text_of};
use crate::signature::Reading;

/// A `salt://`, `file://`, `http://` or `https://` URL, or an absolute path.
#[derive(Clone)]
pub(crate) struct Source {
    pub(crate) url: String,
    /// The `source_hash` that stood beside it in a list of sources.
    hash: Option<String>,
}

enum Place<'a> {
    Tree {
        path: &'a str,
        environment: Option<&'a str>,
    },
    Local(&'a Path),
    Web,
}

parameters!(
    /// How a download is checked.
    #[derive(Clone, Default)]
    pub(crate) struct Verification {
        #[keyword]
        pub(crate) source_hash: Option<String>,
        #[keyword]
        source_hash_name: Option<String>,
        #[keyword]
        pub(crate) skip_verify: bool,
        #[keyword]
        verify_ssl: Option<bool>,
    }
);

impl Verification {
    /// Takes whatever the server sends.
    pub(crate) fn none() -> Self {
        Self {
            skip_verify: true,
            ..Self::default()
        }
    }

    /// Takes the download as it comes, if it has no hash.
    pub(crate) fn optional_for(mut self, source: &Source) -> Self {
        self.skip_verify |= self.source_hash.is_none() && source.hash.is_none();
        self
    }
}

impl Parameter for Source {
    const EXPECTED: &'static str = "a salt://, http:// or https:// URL, or an absolute path";
    const READING: Reading = Reading::Text;

    fn from_value(value: Value) -> Option<Self> {
        let (url, hash) = match value {
            Value::Object(pair) if pair.len() == 1 => pair.into_iter().next()?,
            Value::String(url) => (url, Value::Null),
            _ => return None,
        };
        Some(Self {
            url,
            hash: Option::from_value(hash)?,
        })
    }
}

impl Source {
    pub(crate) fn new(url: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            hash: None,
        }
    }

    /// The first that exists. If the last is on the web, it is taken to exist.
    pub(crate) fn first<'a>(job: &Scoped, sources: &'a [Self]) -> Answer<&'a Self> {
        for (source, place) in sources.iter().zip(1..) {
            let is_online = || place == sources.len() || !http::is_missing(&source.url);
            if (source.is_remote() && is_online()) || source.mode(job)?.is_some() {
                return Ok(source);
            }
        }
        Err(match sources {
            [only] => only.not_found(job),
            _ => "none of the specified sources were found".to_owned(),
        }
        .into())
    }

    fn place(&self) -> Answer<Place<'_>> {
        match self.url.split_once("://") {
            Some(("salt", rest)) => {
                let parts = rest.split_once("?saltenv=");
                let (path, environment) =
                    parts.map_or((rest, None), |(path, name)| (path, Some(name)));
                Ok(Place::Tree { path, environment })
            }
            Some(("http" | "https", _)) => Ok(Place::Web),
            Some(("file", path)) => Ok(Place::Local(path.as_ref())),
            _ if self.url.starts_with('/') => Ok(Place::Local(self.url.as_ref())),
            Some((scheme, _)) => Err(lacking(format!("{scheme}:// sources"))),
            None => Err(invalid(format!(
                "the source '{}' must be {}",
                self.url,
                Self::EXPECTED
            ))),
        }
    }

    pub(crate) fn is_remote(&self) -> bool {
        matches!(self.place(), Ok(Place::Web))
    }

    /// Its environment and its path, if it is in the tree.
    pub(crate) fn in_tree<'a>(&'a self, job: &'a Scoped) -> Option<(&'a str, &'a str)> {
        match self.place() {
            Ok(Place::Tree { path, environment }) => Some((job.environment(environment), path)),
            _ => None,
        }
    }

    /// The same in another environment, unless it names its own.
    pub(crate) fn within(mut self, environment: Option<String>) -> Self {
        if let (
            Ok(Place::Tree {
                environment: None, ..
            }),
            Some(name),
        ) = (self.place(), environment)
        {
            self.url += &format!("?saltenv={name}");
        }
        self
    }

    /// The last part of its path.
    pub(crate) fn file_name(&self) -> &str {
        let path = self.url.split('?').next().unwrap_or_default();
        path.rsplit('/').next().unwrap_or(path)
    }

    /// The file, if it is in the tree or on this host and exists.
    pub(crate) fn local(&self, job: &Scoped) -> Answer<Option<PathBuf>> {
        Ok(match self.place()? {
            Place::Tree { path, environment } => {
                job.files()?.find(job.environment(environment), path)?
            }
            Place::Local(path) => path.is_file().then(|| path.to_owned()),
            Place::Web => None,
        })
    }

    /// Its mode, if it is in the tree or on this host and exists. Nothing is fetched for that.
    pub(crate) fn mode(&self, job: &Scoped) -> Answer<Option<u32>> {
        Ok(match self.place()? {
            Place::Tree { path, environment } => {
                job.files()?.mode(job.environment(environment), path)
            }
            Place::Local(path) => path
                .metadata()
                .ok()
                .filter(Metadata::is_file)
                .map(|found| found.mode() & 0o7777),
            Place::Web => None,
        })
    }

    fn not_found(&self, job: &Scoped) -> String {
        match self.in_tree(job) {
            Some((environment, _)) => format!(
                "Source file {} not found in saltenv '{environment}'",
                self.url
            ),
            None => format!("Local file source {} does not exist", self.url),
        }
    }

    /// What a download must hash to. `None` if it is not to be checked, or is no download.
    pub(crate) fn digest(&self, job: &Scoped, check: &Verification) -> Answer<Option<Digest>> {
        if !self.is_remote() || check.skip_verify {
            return Ok(None);
        }
        self.given_digest(job, check)
    }

    /// What `source_hash` says that it hashes to, wherever it is.
    pub(crate) fn given_digest(
        &self,
        job: &Scoped,
        check: &Verification,
    ) -> Answer<Option<Digest>> {
        let given = self
            .hash
            .as_ref()
            .or(check.source_hash.as_ref())
            .filter(|hash| !hash.is_empty());
        let given = given.ok_or_else(|| {
            format!(
                "Unable to verify upstream hash of source file {}, please set source_hash or set \
                 skip_verify to True",
                http::shown(&self.url)
            )
        })?;
        if !given.contains('/') {
            let digest = Digest::parse(given.trim());
            return Ok(Some(digest.ok_or(
                "source_hash must be a whole digest, or the URL of a list of them",
            )?));
        }
        let list = Self::new(given).fetch(
            job,
            &Verification {
                skip_verify: true,
                ..check.clone()
            },
        )?;
        let name = check
            .source_hash_name
            .as_deref()
            .unwrap_or(self.file_name());
        let found = download::digest_in(&text_of(&list)?, name);
        Ok(Some(found.ok_or_else(|| {
            format!("{} has no digest of {name}", http::shown(given))
        })?))
    }

    /// A file on this host with its content. It is only to be read.
    pub(crate) fn fetch(&self, job: &Scoped, check: &Verification) -> Answer<PathBuf> {
        self.fetch_as(job, self.digest(job, check)?.as_ref(), check)
    }

    /// As [`Self::fetch`], for a caller that has the [`Self::digest`] already.
    pub(crate) fn fetch_as(
        &self,
        job: &Scoped,
        digest: Option<&Digest>,
        check: &Verification,
    ) -> Answer<PathBuf> {
        match self.local(job)? {
            Some(path) => Ok(path),
            None if self.is_remote() => {
                download::fetch(job, &self.url, digest, check.verify_ssl != Some(false))
            }
            None => Err(self.not_found(job).into()),
        }
    }

    /// Renders the fetched file. One that is not text stays as it is.
    pub(crate) fn render(
        &self,
        job: &Scoped,
        fetched: &Path,
        variables: Variables,
    ) -> Answer<Vec<u8>> {
        let (environment, file) = self.in_tree(job).unzip();
        let file = file.map_or_else(
            || http::shown(&self.url),
            |path| path.trim_start_matches('/').into(),
        );
        match String::from_utf8(crate::file::read_whole(fetched)?) {
            Ok(text) => Ok(job
                .render_text(environment, &file, &text, variables)?
                .into_bytes()),
            Err(error) if error.as_bytes().contains(&0) => Ok(error.into_bytes()),
            Err(_) => Err(format!("the template {file} is not UTF-8").into()),
        }
    }
}
