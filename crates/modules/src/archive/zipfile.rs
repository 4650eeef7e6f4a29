//! Zip archives.

use std::collections::HashSet;
use std::fs::{self, File, Permissions};
use std::io::{BufReader, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use brine_os::files::About;
use glob::Pattern;
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

use super::{Kind, Member};
use crate::file::{each_piece, open_to_read};
use crate::job::Job;
use crate::reply::Answer;
use crate::staged;

const MAX_LINK_BYTES: u64 = 4096;

#[derive(Default)]
pub(crate) struct Unzipping {
    pub(crate) password: Option<String>,
    pub(crate) excludes: Vec<Pattern>,
    pub(crate) ignores_modes: bool,
}

fn open(path: &Path) -> Answer<(ZipArchive<BufReader<File>>, Vec<Member>)> {
    let mut archive = ZipArchive::new(BufReader::new(open_to_read(path)?))?;
    let count = archive.len();
    let member = |index| {
        let entry = archive.by_index_raw(index)?;
        let kind = match (entry.is_dir(), entry.is_symlink()) {
            (true, _) => Kind::Folder,
            (_, true) => Kind::Link,
            _ => Kind::File,
        };
        let name = entry.name()?.into_owned().into();
        Ok(Member { name, kind })
    };
    let members = (0..count).map(member).collect::<Answer<_>>()?;
    Ok((archive, members))
}

/// With the folders that it only implies, as many zip files do.
pub(super) fn list(path: &Path) -> Answer<Vec<Member>> {
    let (_, mut members) = open(path)?;
    let mut known: HashSet<_> = members.iter().map(|member| member.name.clone()).collect();
    let parents = members
        .iter()
        .flat_map(|member| member.name.ancestors().skip(1));
    let implied: Vec<_> = parents
        .filter(|parent| parent.file_name().is_some() && known.insert(parent.into()))
        .map(|parent| Member {
            name: parent.join(""),
            kind: Kind::Folder,
        })
        .collect();
    members.extend(implied);
    Ok(members)
}

/// `into` must be empty, and out of other users' reach.
pub(super) fn unpack(job: &Job, path: &Path, how: &Unzipping, into: &Path) -> Answer<Vec<String>> {
    let (mut archive, members) = open(path)?;
    let (mut names, mut links, mut modes) = (Vec::new(), Vec::new(), Vec::new());
    for (index, member) in members.iter().enumerate() {
        let name = &member.name;
        if how.excludes.iter().any(|glob| glob.matches_path(name)) {
            continue;
        }
        let path = into.join(member.path()?);
        let mut entry = match &how.password {
            Some(password) => archive.by_index_decrypt(index, password.as_bytes())?,
            None => archive.by_index(index)?,
        };
        let mode = entry.unix_mode().map(|mode| mode & 0o777);
        let mode = mode.filter(|mode| *mode != 0 && !how.ignores_modes);
        fs::create_dir_all(staged::folder_of(&path)).about("extract", name)?;
        match member.kind {
            Kind::Folder => fs::create_dir_all(&path).about("extract", name)?,
            Kind::File => {
                let mut file = File::create(&path).about("extract", name)?;
                each_piece(job, &mut entry, |piece| file.write_all(piece))
                    .about("extract", name)?;
            }
            Kind::Link => {
                let mut target = String::new();
                entry.take(MAX_LINK_BYTES).read_to_string(&mut target)?;
                links.push((target, path.clone(), name));
            }
        }
        modes.extend(mode.filter(|_| member.kind != Kind::Link).zip(Some(path)));
        names.push(name.to_string_lossy().into_owned());
    }
    // Links come after every file and folder, so that nothing is written through one.
    for (target, path, name) in links {
        symlink(target, path).about("extract", name)?;
    }
    for (mode, path) in modes.into_iter().rev() {
        fs::set_permissions(path, Permissions::from_mode(mode))?;
    }
    Ok(names)
}

/// Packs `sources`, which are relative to `base`, and returns the names of the members.
pub(super) fn pack(
    job: &Job,
    path: &Path,
    base: &Path,
    sources: &[PathBuf],
) -> Answer<Vec<String>> {
    let mut file = staged::beside(path).about("write", path)?;
    let itself = file.as_file().metadata()?;
    let mut writer = ZipWriter::new(file.as_file_mut());
    let mut names = Vec::new();
    let mut waiting: Vec<_> = sources.iter().rev().cloned().collect();
    while let Some(source) = waiting.pop() {
        let full = base.join(&source);
        let found = full.symlink_metadata().about("read", &full)?;
        if full == path || (found.dev(), found.ino()) == (itself.dev(), itself.ino()) {
            continue;
        }
        let kind = Kind::of(&found);
        let name = source.strip_prefix("/").unwrap_or(&source).into();
        let name = Member { name, kind }.path()?;
        let mut name = utf8(&name)?.to_owned();
        let options = SimpleFileOptions::default()
            .unix_permissions(found.mode())
            .large_file(found.len() > u64::from(u32::MAX / 2));
        match kind {
            Kind::Folder => {
                let mut inside = Vec::new();
                for entry in fs::read_dir(&full).about("list", &full)? {
                    inside.push(source.join(entry?.file_name()));
                }
                inside.sort();
                waiting.extend(inside.into_iter().rev());
                if name.is_empty() {
                    continue;
                }
                name.push('/');
                writer.add_directory(name.as_str(), options)?;
            }
            Kind::Link => writer.add_symlink(&name, utf8(&fs::read_link(&full)?)?, options)?,
            Kind::File => {
                writer.start_file(&name, options)?;
                each_piece(job, open_to_read(&full)?, |piece| writer.write_all(piece))?;
            }
        }
        names.push(name);
    }
    writer.finish()?;
    let old = path.metadata().ok();
    let mode = old
        .as_ref()
        .map_or_else(staged::usual_mode, |old| old.mode());
    staged::dress(file.as_file(), old.as_ref(), mode)?;
    staged::commit(file, path).about("write", path)?;
    Ok(names)
}

fn utf8(path: &Path) -> Answer<&str> {
    let refusal = || format!("the name {} is not UTF-8", path.display());
    Ok(path.to_str().ok_or_else(refusal)?)
}
