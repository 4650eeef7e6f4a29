//! States of files and folders.

mod attributes;
mod content;
mod directory;
mod edit;
mod links;
mod managed;
mod recurse;
mod target;

use std::fs::File;

use brine_os::files::About;
use brine_protocol::Value;
use serde_json::json;

use self::target::Target;
use super::{Outcome, Step};
use crate::file::{Owner, make_folders, remove_any};
use crate::function::{Module, functions};
use crate::reply::Answer;
use crate::staged::folder_of;

pub(super) const MODULE: Module = Module {
    name: "file",
    doc: "Files and folders. `name` is an absolute path. A `user` or `group` is a name or a number, and a\n\
          mode's digits are octal. A file gets its new content in one step, and keeps the owner, mode, ACL\n\
          and SELinux label that are not given.\n\n\
          A link that belongs to another user than root is followed only to what that user owns. Otherwise\n\
          anyone could have a state write where they cannot, by putting a link in their home.",
    functions: &[],
    added: &[
        FUNCTIONS,
        directory::FUNCTIONS,
        edit::FUNCTIONS,
        links::FUNCTIONS,
        managed::FUNCTIONS,
        recurse::FUNCTIONS,
    ],
};

functions!(
    /// Removes a file, a link, or a folder with all that it holds. The name is no glob.
    fn absent(step: Step, name: Target) -> Answer<Outcome> {
        let path = name.entry()?;
        let shown = path.display();
        if path.symlink_metadata().is_err() {
            return Ok(Outcome::done(format!("File {shown} is not present")));
        }
        let remove = || remove_any(&path).map(drop);
        let outcome = step.change(
            format!("{shown} is set for removal"),
            format!("Removed {shown}"),
            remove,
        )?;
        Ok(outcome.with("removed", shown.to_string()))
    }

    /// Fails unless the path exists.
    fn exists(name: std::path::PathBuf) -> Answer<Outcome> {
        Ok(match name.exists() {
            true => Outcome::done(format!("Path {} exists", name.display())),
            false => Outcome::failed(format!("Specified path {} does not exist", name.display())),
        })
    }

    /// Fails if the path exists.
    fn missing(name: std::path::PathBuf) -> Answer<Outcome> {
        Ok(match name.exists() {
            true => Outcome::failed(format!("Specified path {} exists", name.display())),
            false => Outcome::done(format!("Path {} is missing", name.display())),
        })
    }

    /// Makes an empty file if there is none, and sets its times: to now, or to seconds since 1970.
    /// Without times, it counts as a change in every run.
    fn touch(
        step: Step,
        name: Target,
        atime: Option<i64>,
        mtime: Option<i64>,
        makedirs: bool,
    ) -> Answer<Outcome> {
        use std::os::unix::fs::MetadataExt;
        let path = name.followed()?;
        let (shown, found) = (path.display(), path.metadata().ok());
        let has_times = |found: &std::fs::Metadata| {
            atime.is_none_or(|time| time == found.atime())
                && mtime.is_none_or(|time| time == found.mtime())
        };
        if atime.or(mtime).is_some() && found.as_ref().is_some_and(has_times) {
            return Ok(Outcome::done(format!("{shown} has these times")));
        }
        let outcome = step.change(
            format!("{shown} is set to be touched"),
            format!("Touched {shown}"),
            || {
                if makedirs {
                    make_folders(folder_of(&path), &Owner::default(), None)?;
                }
                if found.is_none() {
                    File::create_new(&path).about("create", &path)?;
                }
                step.call(
                    "file.touch",
                    json!({"name": path, "atime": atime, "mtime": mtime}),
                )
                .map(drop)
            },
        )?;
        Ok(outcome.with(
            if found.is_some() { "touched" } else { "new" },
            shown.to_string(),
        ))
    }

    /// Collects text for the state of the file `filename`, which must come later in the run. Its
    /// template finds the texts in `accumulator[name]`, and `file.blockreplace` adds them to its block.
    fn accumulated(
        step: Step,
        name: String,
        filename: String,
        text: Vec<Value>,
    ) -> Answer<Outcome> {
        let texts = text
            .iter()
            .map(|text| crate::text::plain(text).into_owned());
        step.accumulate(&filename, &name, texts);
        Ok(Outcome::done(format!(
            "Accumulator {name} for file {filename} was charged by text"
        )))
    }
);
