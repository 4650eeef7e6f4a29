//! Reads files of the tree and from the web.

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use brine_os::files::About;
use brine_protocol::Value;
use brine_render::Data;
use serde_json::json;

use crate::data::entries;
use crate::file::{Absolute, Algorithm, Owner, each_piece, make_folders, open_to_read};
use crate::function::functions;
use crate::job::Job;
use crate::reply::Answer;
use crate::scope::{Engine, Scoped, text_of};
use crate::source::{Source, Verification};
use crate::staged;

functions!(
    /// Renders a template into the file `dest`, and returns that path. Further arguments, and the
    /// entries of `context`, are variables.
    fn get_template(
        job: Job,
        path: Source,
        dest: Absolute,
        #[default("jinja")] _template: Engine,
        saltenv: Option<String>,
        makedirs: bool,
        #[keyword] context: Option<Data>,
        #[keywords] variables: Data,
    ) -> Answer<String> {
        let (job, source) = (job.scoped()?, path.within(saltenv));
        let variables = [entries(Some(&variables)), entries(context.as_ref())].concat();
        let text = source.render(&job, &source.fetch(&job, &Verification::none())?, variables)?;
        install(&job, &text[..], &dest.checked()?, makedirs)
    }

    /// Copies a file to `dest`, which may be a folder, and returns its path. If the tree has no such
    /// file, it returns an empty text.
    fn get_file(
        job: Job,
        path: Source,
        dest: Absolute,
        saltenv: Option<String>,
        makedirs: bool,
    ) -> Answer<String> {
        let (job, source) = (job.scoped()?, path.within(saltenv));
        let Some(fetched) = fetch(&job, &source, None)? else {
            return Ok(String::new());
        };
        install(
            &job,
            open_to_read(&fetched)?,
            &inside(dest.checked()?, &source),
            makedirs,
        )
    }

    /// Downloads or copies a file to `dest`, and returns its path. With `dest=None` it returns the
    /// content, and with an empty `dest` the path of a copy that is only to be read.
    fn get_url(
        job: Job,
        path: Source,
        #[default("")] dest: Value,
        saltenv: Option<String>,
        makedirs: bool,
        source_hash: Option<String>,
    ) -> Answer<Value> {
        let (job, source) = (job.scoped()?, path.within(saltenv));
        let Some(fetched) = fetch(&job, &source, source_hash)? else {
            return Ok(false.into());
        };
        Ok(match dest.as_str() {
            None => text_of(&fetched)?.into(),
            Some("") => fetched.to_string_lossy().into(),
            Some(dest) => install(
                &job,
                open_to_read(&fetched)?,
                &inside(dest.into(), &source),
                makedirs,
            )?
            .into(),
        })
    }

    /// Copies a folder of the tree into `dest`, and returns the paths of its files there.
    fn get_dir(
        job: Job,
        path: Source,
        dest: Absolute,
        saltenv: Option<String>,
    ) -> Answer<Vec<String>> {
        let (job, source) = (job.scoped()?, path.within(saltenv));
        let (environment, folder) = source.in_tree(&job).ok_or("path must start with salt://")?;
        let dest = dest
            .checked()?
            .join(Path::new(folder).file_name().unwrap_or_default());
        let tree = job.files()?;
        let entries = tree.list(environment, folder)?;
        tree.fetch(entries.values())?;
        let files = entries.into_iter().filter(|(_, entry)| !entry.is_folder);
        files
            .map(|(name, entry)| install(&job, open_to_read(&entry.path)?, &dest.join(name), true))
            .collect()
    }

    /// Returns the text of a file, or `False` if there is none.
    fn get_file_str(job: Job, path: Source, saltenv: Option<String>) -> Answer<Value> {
        get_url(job, path, Value::Null, saltenv, false, None)
    }

    /// Returns the path of a file on this host that has the content, or `False`. It is only to be read.
    fn cache_file(
        job: Job,
        path: Source,
        saltenv: Option<String>,
        source_hash: Option<String>,
    ) -> Answer<Value> {
        get_url(job, path, "".into(), saltenv, false, source_hash)
    }

    /// Returns the `hsum` and `hash_type` of a file, or an empty text.
    fn hash_file(job: Job, path: Source, saltenv: Option<String>) -> Answer<Value> {
        let (job, source) = (job.scoped()?, path.within(saltenv));
        let digest = source
            .local(&job)?
            .map(|path| Algorithm::SHA256.of_path(&job, &path));
        Ok(digest.transpose()?.map_or(
            "".into(),
            |hsum| json!({"hsum": hsum, "hash_type": "sha256"}),
        ))
    }

    /// Returns the paths of the tree's files, or of those that start with `prefix`.
    fn list_master(
        job: Job,
        saltenv: Option<String>,
        #[default("")] prefix: String,
    ) -> Answer<Vec<String>> {
        list(&job, saltenv, &prefix, false)
    }

    /// As `cp.list_master`, for folders.
    fn list_master_dirs(
        job: Job,
        saltenv: Option<String>,
        #[default("")] prefix: String,
    ) -> Answer<Vec<String>> {
        list(&job, saltenv, &prefix, true)
    }

    /// Returns the names of the tree's SLS files.
    fn list_states(job: Job, saltenv: Option<String>) -> Answer<Vec<String>> {
        let files = list(&job, saltenv, "", false)?;
        let names = files.iter().filter_map(|path| brine_states::sls_name(path));
        Ok(Vec::from_iter(std::collections::BTreeSet::from_iter(names)))
    }
);

fn list(
    job: &Job,
    saltenv: Option<String>,
    prefix: &str,
    wants_folders: bool,
) -> Answer<Vec<String>> {
    let job = job.scoped()?;
    let mut entries = job.files()?.list(job.environment(saltenv.as_deref()), "")?;
    entries.retain(|name, entry| {
        entry.is_folder == wants_folders && name.starts_with(prefix.trim_matches('/'))
    });
    Ok(entries.into_keys().collect())
}

/// `None` if it is not on the web and does not exist.
fn fetch(job: &Scoped, source: &Source, source_hash: Option<String>) -> Answer<Option<PathBuf>> {
    if !source.is_remote() {
        return source.local(job);
    }
    let mut check = Verification::default();
    check.source_hash = source_hash;
    source.fetch(job, &check.optional_for(source)).map(Some)
}

fn inside(dest: PathBuf, source: &Source) -> PathBuf {
    if dest.is_dir() {
        dest.join(source.file_name())
    } else {
        dest
    }
}

/// A file that is there keeps its owner and mode.
fn install(job: &Job, content: impl std::io::Read, dest: &Path, makedirs: bool) -> Answer<String> {
    if makedirs {
        make_folders(staged::folder_of(dest), &Owner::default(), None)?;
    }
    let written = staged::resolve(dest).and_then(|real| {
        let old = real.metadata().ok();
        let mut file = staged::beside(&real)?;
        each_piece(job, content, |piece| file.write_all(piece))?;
        let mode = old
            .as_ref()
            .map_or_else(staged::usual_mode, MetadataExt::mode);
        staged::dress(file.as_file(), old.as_ref(), mode)?;
        staged::commit(file, &real)
    });
    written.about("write", dest)?;
    Ok(dest.to_string_lossy().into_owned())
}
