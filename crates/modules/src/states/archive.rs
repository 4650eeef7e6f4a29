//! The state that extracts archives.

mod record;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Component, Path, PathBuf};

use self::record::Record;
use super::{Outcome, Step};
use crate::archive::{Folder, Format, Kind, Member, Trim, Unzipping};
use crate::arguments::parameters;
use crate::file::{Absolute, Algorithm, Digest, Owner, remove_any};
use crate::function::{Module, functions};
use crate::http;
use crate::reply::{Answer, invalid};
use crate::source::{Source, Verification};

pub(super) const MODULE: Module = Module {
    name: "archive",
    doc: "Extracts tar and zip archives. An archive is unpacked in a private folder and then moved into\n\
          place, so a broken one replaces nothing. No member is written outside the target, or through a\n\
          symbolic link in it. Folders that exist keep their mode.",
    functions: &[],
    added: &[FUNCTIONS],
};

functions!(
    /// Extracts `source` into the folder `name` if any of its members is missing there. Files that
    /// exist are not compared. It does nothing at all if the path `if_missing` exists.
    ///
    /// `overwrite` extracts each time, and `source_hash_update` whenever the archive has changed.
    /// `clean` first removes the archive's top-level paths, and `clean_parent` all that `name` holds.
    /// `force` removes a path of the wrong type, such as a file where the archive has a folder.
    ///
    /// Unless `enforce_toplevel` is false, the archive must hold a single folder. `user` and `group`
    /// own the archive's top-level paths and all below them, or `enforce_ownership_on` if that is
    /// given. `options` are for `tar`, such as `--strip-components=1`. With `keep_source: False`
    /// a download is deleted after use. A dry run downloads no archive.
    fn extracted(
        step: Step,
        name: Absolute,
        source: Vec<Source>,
        check: Verification,
        wanted: Wanted,
    ) -> Answer<Outcome> {
        let target: PathBuf = name.checked()?.components().collect();
        if let Some(path) = wanted.if_missing.as_ref().filter(|path| path.exists()) {
            return Ok(Outcome::done(format!("Path {} exists", path.display())));
        }
        if target.exists() && !target.is_dir() {
            return Err(format!("{} exists and is not a directory", target.display()).into());
        }
        let is_local = |source: &Source| source.in_tree(&step.scoped).is_none();
        let found = Source::first(&step.scoped, &source);
        if found.is_err() && step.is_test() && source.iter().any(is_local) {
            return Ok(Outcome::pending("The archive does not exist yet"));
        }
        let mut archive = Archive::new(&step, found?, check, &wanted)?;
        let outcome = converge(&step, &target, &mut archive, &wanted);
        if archive.source.is_remote() && wanted.keep_source.or(wanted.keep) == Some(false) {
            archive.file.as_deref().map(remove_any).transpose()?;
        }
        outcome
    }
);

parameters!(
    struct Wanted {
        #[keyword]
        archive_format: Option<String>,
        #[keyword]
        options: Option<String>,
        #[keyword]
        password: Option<String>,
        #[keyword]
        #[default("True")]
        extract_perms: bool,
        #[keyword]
        if_missing: Option<PathBuf>,
        #[keyword]
        source_hash_update: bool,
        #[keyword]
        overwrite: bool,
        #[keyword]
        clean: bool,
        #[keyword]
        clean_parent: bool,
        #[keyword]
        force: bool,
        #[keyword]
        #[default("True")]
        enforce_toplevel: bool,
        #[keyword]
        user: Option<String>,
        #[keyword]
        group: Option<String>,
        #[keyword]
        enforce_ownership_on: Option<PathBuf>,
        #[keyword]
        trim_output: Trim,
        #[keyword]
        keep_source: Option<bool>,
        #[keyword]
        keep: Option<bool>,
    }
);

/// An archive that is fetched only once it is needed.
struct Archive<'a> {
    source: &'a Source,
    check: Verification,
    expected: Option<Digest>,
    format: Format,
    file: Option<PathBuf>,
}

impl<'a> Archive<'a> {
    fn new(step: &Step, source: &'a Source, check: Verification, wanted: &Wanted) -> Answer<Self> {
        let unzipping = Unzipping {
            password: wanted.password.clone(),
            excludes: Vec::new(),
            ignores_modes: !wanted.extract_perms,
        };
        let (name, options) = (wanted.archive_format.clone(), wanted.options.clone());
        let has_hash = check
            .source_hash
            .as_ref()
            .is_some_and(|hash| !hash.is_empty());
        Ok(Self {
            format: Format::new(name, source, options, unzipping)?,
            expected: match has_hash && !check.skip_verify {
                true => source.given_digest(&step.scoped, &check)?,
                false => source.digest(&step.scoped, &check)?,
            },
            source,
            check,
            file: None,
        })
    }

    fn fetch(&mut self, step: &Step) -> Answer<PathBuf> {
        if let Some(file) = &self.file {
            return Ok(file.clone());
        }
        let (source, expected) = (self.source, self.expected.as_ref());
        let file = source.fetch_as(&step.scoped, expected, &self.check)?;
        if let Some(digest) = expected.filter(|_| !source.is_remote())
            && !digest.is_of(step, &file)?
        {
            return Err(format!("{} does not match source_hash {}", source.url, digest.hex).into());
        }
        Ok(self.file.insert(file).clone())
    }
}

fn converge(step: &Step, target: &Path, archive: &mut Archive, wanted: &Wanted) -> Answer<Outcome> {
    let (url, folder_name) = (http::shown(&archive.source.url), target.join(""));
    let folder_name = folder_name.to_string_lossy();
    let would = format!("Archive {url} would be extracted to {folder_name}");
    let key = format!("{target:?} {url:?} {:?}", wanted.options);
    let record_path = Record::path(step, &key)?;
    let old = fs::read(&record_path).ok();
    let old = old.and_then(|bytes| Record::decode(&bytes));
    let old_digest = old.as_ref().map(|old| old.digest.clone());
    let expected = archive.expected.as_ref().map(|digest| digest.hex.clone());
    let (record, is_new) = match old {
        Some(old) if Some(&old.expected) == expected.as_ref() => (old, false),
        _ if step.is_test() && archive.source.is_remote() => {
            return Ok(Outcome::pending(format!("{would}, if it is not there yet")));
        }
        old => {
            let file = archive.fetch(step)?;
            let digest = Algorithm::SHA256.of_path(step, &file)?;
            let same = old.filter(|old| old.digest == digest);
            let is_new = same.is_none() || expected.is_some();
            let members = same.map(|old| Ok(old.members));
            let record = Record {
                members: members.unwrap_or_else(|| archive.format.list(step, &file))?,
                expected: expected.unwrap_or_default(),
                digest,
            };
            (record, is_new)
        }
    };
    let members = &record.members;
    check_shape(members, wanted)?;
    let roots = roots(members)?;
    let owned = match &wanted.enforce_ownership_on {
        Some(path) => vec![within(target, path)?],
        None => roots.clone(),
    };

    let folder = target.is_dir().then(|| Folder::open(target)).transpose()?;
    let (is_missing, misfits) = compare(folder.as_ref(), members)?;
    // Before a real run, an earlier state may remove what is in the way.
    let may_replace = wanted.force || wanted.clean || wanted.clean_parent || step.is_test();
    if !misfits.is_empty() && !may_replace {
        return Err(format!(
            "These paths in {folder_name} are not of the type that they have in the archive. Set \
             'force' to True to replace them: {misfits:?}"
        )
        .into());
    }
    let has_changed = old_digest.is_some_and(|old| old != record.digest);
    let is_needed = is_missing
        || !misfits.is_empty()
        || wanted.overwrite
        || (wanted.source_hash_update && has_changed);
    if is_needed && step.is_test() {
        return Ok(Outcome::pending(would));
    }
    let owner = match Owner::find(wanted.user.clone(), wanted.group.clone()) {
        Err(_) if step.is_test() => return Ok(Outcome::pending("Ownership would be updated")),
        owner => owner?,
    };

    let mut outcome = Outcome::done("All files in archive are already present");
    let folder = match folder {
        Some(folder) if !is_needed => folder,
        existing => {
            let file = archive.fetch(step)?;
            if existing.is_none() || wanted.clean_parent {
                outcome = outcome.with("directories_created", vec![&*folder_name]);
            }
            let folder = Folder::make(target, Owner { gid: None, ..owner })?;
            let mut replaced = match (wanted.clean_parent, wanted.clean) {
                (true, _) => folder.names()?.into_iter().map(Into::into).collect(),
                (_, true) => roots,
                _ => misfits,
            };
            replaced.retain(|path| folder.inspect(path).is_some());
            let extracted = archive.format.extract(step, &file, &folder, &replaced);
            if extracted.is_err() && existing.is_none() {
                // Left empty, it would satisfy an `if_missing` or a `creates` that names it.
                _ = fs::remove_dir(target);
            }
            if wanted.clean_parent && existing.is_some() {
                let note = format!("Directory {folder_name} was removed prior to the extraction");
                outcome = outcome.with("removed", note);
            } else if !replaced.is_empty() {
                let full = |path: &PathBuf| {
                    let is_folder = folder.inspect(path).is_some_and(|found| found.is_dir());
                    format!(
                        "{folder_name}{}{}",
                        path.display(),
                        if is_folder { "/" } else { "" }
                    )
                };
                outcome = outcome.with("removed", Vec::from_iter(replaced.iter().map(full)));
            }
            outcome.comment = format!("{url} extracted to {folder_name}");
            outcome = outcome.with("extracted_files", wanted.trim_output.apply(extracted?));
            folder
        }
    };
    if is_new && !step.is_test() {
        record.save(&record_path)?;
    }
    if owner.uid.or(owner.gid).is_some() {
        for path in owned.iter().filter(|path| folder.inspect(path).is_some()) {
            if folder.give(path, owner, step.is_test())? {
                outcome = outcome.with("updated ownership", true);
                outcome.result = (!step.is_test()).then_some(true);
            }
        }
    }
    Ok(outcome)
}

fn check_shape(members: &[Member], wanted: &Wanted) -> Answer<()> {
    let count = |kind| {
        let top = members.iter().filter(|member| member.is_top_level());
        top.filter(|member| member.kind == kind).count()
    };
    if members.is_empty() {
        Err("the archive has nothing to extract".into())
    } else if wanted.clean && wanted.clean_parent {
        Err(invalid("set only one of 'clean' and 'clean_parent'"))
    } else if wanted.enforce_toplevel && (count(Kind::Folder) > 1 || count(Kind::File) > 0) {
        Err(
            "Archive does not have a single top-level directory. Set 'enforce_toplevel' to False \
             to extract it all the same"
                .into(),
        )
    } else {
        Ok(())
    }
}

/// The paths of the members that are inside no other. The target itself is not among them.
fn roots(members: &[Member]) -> Answer<Vec<PathBuf>> {
    let paths: Answer<BTreeSet<_>> = members.iter().map(Member::path).collect();
    let mut roots: Vec<_> = paths?.into_iter().collect();
    roots.retain(|path| path.file_name().is_some());
    roots.dedup_by(|path, root| path.starts_with(root));
    Ok(roots)
}

fn within(target: &Path, path: &Path) -> Answer<PathBuf> {
    let inside = path.strip_prefix(target).ok();
    let inside = inside.filter(|path| path.components().all(|part| part != Component::ParentDir));
    let outside = || invalid("'enforce_ownership_on' must be inside the target");
    inside.map(Path::to_owned).ok_or_else(outside)
}

/// Whether any member is missing, and the paths at which something of another type is.
fn compare(folder: Option<&Folder>, members: &[Member]) -> Answer<(bool, Vec<PathBuf>)> {
    let (mut is_missing, mut misfits) = (false, Vec::new());
    for member in members {
        let path = member.path()?;
        match folder.and_then(|folder| folder.inspect(&path)) {
            None => is_missing = true,
            Some(found) if Kind::of(&found) != member.kind => misfits.push(path),
            Some(_) => {}
        }
    }
    Ok((is_missing, misfits))
}
