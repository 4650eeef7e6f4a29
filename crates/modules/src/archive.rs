//! Tar, zip and gzip files.

mod folder;
mod member;
mod tarball;
mod zipfile;

use std::path::{Path, PathBuf};

use brine_protocol::Value;
use glob::Pattern;
use serde_json::json;

pub(crate) use self::folder::Folder;
pub(crate) use self::member::{Kind, Member};
pub(crate) use self::zipfile::Unzipping;
use crate::arguments::Parameter;
use crate::file::{Absolute, Owner};
use crate::function::{Module, functions, wait};
use crate::job::Job;
use crate::reply::{Answer, invalid, lacking};
use crate::signature::Reading;
use crate::source::{Source, Verification};
use crate::tool::Tool;

pub(crate) const MODULE: Module = Module {
    name: "archive",
    doc: "Tar, zip and gzip files. Tar needs the host's GNU `tar`; zip needs no program.",
    functions: &[],
    added: &[FUNCTIONS],
};

functions!(
    /// Returns the names in a tar or zip archive, which may be a URL. With `verbose`, returns them
    /// as `dirs`, `files` and `links`, and the same three with `top_level_` before them.
    fn list(
        job: Job,
        name: Source,
        archive_format: Option<String>,
        #[keyword] strip_components: Option<u32>,
        #[keyword] verbose: bool,
        #[keyword] saltenv: Option<String>,
        #[keyword] source_hash: Option<String>,
    ) -> Answer<Value> {
        let options = strip_components.map(|count| format!("--strip-components={count}"));
        let format = Format::new(archive_format, &name, options, Unzipping::default())?;
        let mut check = Verification::default();
        check.skip_verify = source_hash.is_none();
        check.source_hash = source_hash;
        let archive = name.within(saltenv).fetch(&job.scoped()?, &check)?;
        let members = format.list(&job, &archive)?;
        let names = |wanted: &dyn Fn(&Member) -> bool| {
            let members = members.iter().filter(|member| wanted(member));
            let mut names = Vec::from_iter(members.map(|member| member.name.to_string_lossy()));
            names.sort();
            json!(names)
        };
        if !verbose {
            return Ok(names(&|_| true));
        }
        let mut groups = json!({});
        for (key, kind) in [
            ("dirs", Kind::Folder),
            ("files", Kind::File),
            ("links", Kind::Link),
        ] {
            groups[key] = names(&|member| member.kind == kind);
            groups[format!("top_level_{key}")] =
                names(&|member| member.kind == kind && member.is_top_level());
        }
        Ok(groups)
    }

    /// Runs `tar OPTIONS TARFILE -C DEST SOURCES`, and returns the lines that it prints. `options`
    /// must end in `f`, as `czf` does. `sources` may be globs.
    fn tar(
        job: Job,
        options: String,
        tarfile: PathBuf,
        sources: Items,
        dest: Option<PathBuf>,
        #[default("/")] cwd: PathBuf,
        #[keyword] runas: Option<String>,
    ) -> Answer<Vec<String>> {
        if options.trim().is_empty() {
            return Err(invalid("Tar options can not be empty"));
        }
        let tar = Tool::new(&job, "tar")?.user(runas.as_deref());
        let tar = tar.args(options.split_whitespace()).args([tarfile]);
        let tar = tar.args(dest.iter().flat_map(|dest| [Path::new("-C"), dest]));
        let base = cwd.join(dest.unwrap_or_default());
        let tar = tar.args(["--force-local", "--"]);
        lines(tar.args(expand(&base, sources)).cwd(cwd))
    }

    /// Extracts a zip file into `dest`, and returns the names of its members. A member that would
    /// land outside `dest` fails the call before any file is replaced.
    fn unzip(
        job: Job,
        zip_file: Absolute,
        dest: Absolute,
        excludes: Items,
        #[keyword] trim_output: Trim,
        #[keyword] password: Option<String>,
        #[keyword]
        #[default("True")]
        extract_perms: bool,
    ) -> Answer<Vec<String>> {
        let excludes = excludes.0.iter().map(|glob| Pattern::new(glob));
        let format = Format::Zip(Unzipping {
            password,
            excludes: excludes.collect::<Result<_, _>>()?,
            ignores_modes: !extract_perms,
        });
        let archive = zip_file.checked()?;
        let target = Folder::make(&dest.checked()?, Owner::default())?;
        Ok(trim_output.apply(format.extract(&job, &archive, &target, &[])?))
    }

    /// Packs files and folders into a zip file, and returns the names of its members. `sources`
    /// may be globs. They are absolute, or relative to `cwd`. Links are stored as links.
    fn zip(
        job: Job,
        zip_file: Absolute,
        sources: Items,
        #[keyword] cwd: Option<Absolute>,
        #[keyword] _zip64: bool,
    ) -> Answer<Vec<String>> {
        let is_misplaced = |source: &String| source.starts_with('/') == cwd.is_some();
        if sources.0.is_empty() || sources.0.iter().any(is_misplaced) {
            return Err(invalid(
                "sources must be absolute paths, or relative ones with cwd",
            ));
        }
        let base = cwd.map_or(Ok("/".into()), Absolute::checked)?;
        zipfile::pack(&job, &zip_file.checked()?, &base, &expand(&base, sources))
    }

    /// Replaces a file with a compressed one, whose name ends in `.gz`.
    fn gzip(
        job: Job,
        sourcefile: Absolute,
        #[keyword] runas: Option<String>,
        #[keyword]
        #[default("")]
        options: String,
    ) -> Answer<Vec<String>> {
        let gzip = Tool::new(&job, "gzip")?.user(runas.as_deref());
        let gzip = gzip.args(options.split_whitespace());
        lines(gzip.args([sourcefile.checked()?]))
    }

    /// Replaces a `.gz` file with its content.
    fn gunzip(
        job: Job,
        gzipfile: Absolute,
        #[keyword] runas: Option<String>,
        #[keyword]
        #[default("")]
        options: String,
    ) -> Answer<Vec<String>> {
        gzip(job, gzipfile, runas, format!("--decompress {options}"))
    }
);

fn lines(tool: Tool) -> Answer<Vec<String>> {
    Ok(wait(tool.output())?.lines().map(str::to_owned).collect())
}

/// A glob that matches nothing stays as it is.
fn expand(base: &Path, Items(sources): Items) -> Vec<PathBuf> {
    let escaped = PathBuf::from(Pattern::escape(&base.to_string_lossy()));
    let mut paths = Vec::new();
    for source in sources {
        let before = paths.len();
        if source.contains(['*', '?', '[']) {
            let found = glob::glob(&escaped.join(&source).to_string_lossy());
            for path in found.into_iter().flatten().flatten() {
                let relative = path.strip_prefix(base).ok();
                let relative = relative.filter(|_| !source.starts_with('/'));
                paths.push(relative.unwrap_or(&path).to_owned());
            }
        }
        if paths.len() == before {
            paths.push(source.into());
        }
    }
    paths
}

/// A kind of archive, and how to read it.
pub(crate) enum Format {
    /// With the options for `tar`, if the user gave any.
    Tar(Option<Vec<String>>),
    Zip(Unzipping),
}

impl Format {
    /// Without a `name` for the format, it goes by the ending of the source.
    pub(crate) fn new(
        name: Option<String>,
        source: &Source,
        options: Option<String>,
        unzipping: Unzipping,
    ) -> Answer<Self> {
        let file = source.file_name().to_lowercase();
        let guess = match file.rsplit('.').collect::<Vec<_>>()[..] {
            [ending @ ("zip" | "rar"), ..] => ending,
            ["tar" | "tgz" | "tbz" | "tbz2" | "txz" | "tlz" | "tzst", ..] | [_, "tar", ..] => "tar",
            _ => "",
        };
        let is_moot = |option: &str| matches!(option, "-o" | "-q" | "-qq");
        match name.as_deref().unwrap_or(guess).to_lowercase().as_str() {
            "tar" if unzipping.password.is_some() => Err(invalid("only a zip file has a password")),
            "tar" => Ok(Self::Tar(
                options.as_deref().map(tarball::options).transpose()?,
            )),
            "zip" if options.is_none_or(|text| text.split_whitespace().all(is_moot)) => {
                Ok(Self::Zip(unzipping))
            }
            "zip" => Err(lacking("options for zip files")),
            "rar" => Err(lacking("rar archives")),
            _ => Err(invalid("set archive_format to tar or zip")),
        }
    }

    pub(crate) fn list(&self, job: &Job, archive: &Path) -> Answer<Vec<Member>> {
        match self {
            Self::Tar(options) => tarball::list(job, archive, options.as_deref().unwrap_or(&[])),
            Self::Zip(_) => zipfile::list(archive),
        }
    }

    /// Returns the members' names. The paths of `replaced` are removed once the archive has proved sound.
    pub(crate) fn extract(
        &self,
        job: &Job,
        archive: &Path,
        target: &Folder,
        replaced: &[PathBuf],
    ) -> Answer<Vec<String>> {
        target.receive(job, replaced, |into| match self {
            Self::Tar(Some(options)) => tarball::unpack(job, archive, options, into),
            // Without options, Salt names a folder without its slash.
            Self::Tar(None) => Ok(tarball::unpack(job, archive, &[], into)?
                .iter()
                .map(|name| name.trim_end_matches('/').to_owned())
                .collect()),
            Self::Zip(how) => zipfile::unpack(job, archive, how, into),
        })
    }
}

/// The most names that a result lists.
pub(crate) struct Trim(usize);

impl Trim {
    pub(crate) fn apply(&self, mut names: Vec<String>) -> Vec<String> {
        names.truncate(self.0);
        names
    }
}

impl Parameter for Trim {
    const EXPECTED: &'static str = "True, False or a number of names";
    const PLACEHOLDER: &'static str = "False";

    fn from_value(value: Value) -> Option<Self> {
        match u32::from_value(value.clone()) {
            Some(count @ 1..) => Some(Self(count as usize)),
            _ => Some(Self(if bool::from_value(value)? {
                100
            } else {
                usize::MAX
            })),
        }
    }

    fn absent() -> Option<Self> {
        Some(Self(usize::MAX))
    }
}

/// A list, or one text with commas between its items.
#[derive(Clone, Default)]
pub(crate) struct Items(pub(crate) Vec<String>);

impl Parameter for Items {
    const EXPECTED: &'static str = "a list, or items with commas between them";
    const READING: Reading = Reading::Texts;

    fn from_value(value: Value) -> Option<Self> {
        if value.is_array() {
            return Vec::from_value(value).map(Self);
        }
        let text = String::from_value(value)?;
        let items = text.split(',').map(str::trim);
        let items = items.filter(|item| !item.is_empty());
        Some(Self(items.map(str::to_owned).collect()))
    }

    fn absent() -> Option<Self> {
        Some(Self::default())
    }
}
