//! The owner and the mode that a state asks for.

use std::fs::Metadata;
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::Path;

use brine_os::files::About;
use brine_protocol::{Map, Value};
use nix::unistd::{Gid, Uid};

use crate::arguments::{Mode, parameters};
use crate::file::{Owner, change_mode, make_folders};
use crate::reply::Answer;
use crate::staged::folder_of;
use crate::states::Step;
use crate::text::plain;

parameters!(
    #[derive(Clone, Default)]
    pub(super) struct Ownership {
        #[keyword]
        pub(super) user: Option<Value>,
        #[keyword]
        pub(super) group: Option<Value>,
    }
);

#[derive(Clone, Default)]
pub(super) struct Attributes {
    /// As they were written, for the report.
    names: Ownership,
    pub(super) owner: Owner,
    pub(super) mode: Option<Mode>,
}

impl Ownership {
    /// In a dry run, an earlier state may be going to make the user or the group. No file is theirs yet.
    pub(super) fn resolve(self, step: &Step, mode: Option<Mode>) -> Answer<Attributes> {
        let find = |user: Option<&Value>, group: Option<&Value>| {
            let text = |name: &Value| plain(name).into_owned();
            match Owner::find(user.map(text), group.map(text)) {
                Err(_) if step.is_test() => Ok(Owner {
                    uid: Some(u32::MAX),
                    gid: Some(u32::MAX),
                }),
                found => found,
            }
        };
        let owner = Owner {
            uid: find(self.user.as_ref(), None)?.uid,
            gid: find(None, self.group.as_ref())?.gid,
        };
        Ok(Attributes {
            names: self,
            owner,
            mode,
        })
    }
}

impl Attributes {
    pub(super) fn with_mode(&self, mode: Option<Mode>) -> Self {
        Self {
            mode,
            ..self.clone()
        }
    }

    /// What is not as asked. Without `found`, that is for a file that the minion is about to make.
    pub(super) fn differences(&self, found: Option<&Metadata>) -> Map<String, Value> {
        let uid = found.map_or(Uid::effective().as_raw(), MetadataExt::uid);
        let gid = found.map_or(Gid::effective().as_raw(), MetadataExt::gid);
        let has_other_mode = |Mode(bits): &Mode| match found {
            Some(found) => !found.is_symlink() && found.mode() & 0o7777 != *bits,
            None => *bits != 0o600,
        };
        let differences = [
            (
                "user",
                self.owner
                    .uid
                    .filter(|wanted| *wanted != uid)
                    .and(self.names.user.clone()),
            ),
            (
                "group",
                self.owner
                    .gid
                    .filter(|wanted| *wanted != gid)
                    .and(self.names.group.clone()),
            ),
            (
                "mode",
                self.mode
                    .filter(has_other_mode)
                    .map(|mode| mode.to_string().into()),
            ),
        ];
        let differences = differences.into_iter();
        differences
            .filter_map(|(name, value)| Some((name.to_owned(), value?)))
            .collect()
    }

    /// Makes what is at `path` as asked, unless this is a dry run. Gives what differed. A link is
    /// not followed.
    pub(super) fn enforce(&self, step: &Step, path: &Path) -> Answer<Map<String, Value>> {
        let found = path.symlink_metadata().about("inspect", path)?;
        let differences = self.differences(Some(&found));
        let differs = |wanted: Option<u32>, id| wanted.is_some_and(|wanted| wanted != id);
        let has_other_owner =
            differs(self.owner.uid, found.uid()) || differs(self.owner.gid, found.gid());
        if step.is_test() || (differences.is_empty() && !has_other_owner) {
            return Ok(differences);
        } else if has_other_owner {
            lchown(path, self.owner.uid, self.owner.gid).about("change the owner of", path)?;
        }
        // After the owner, whose change clears the setuid bit.
        if let Some(mode) = self.mode.filter(|_| !found.is_symlink()) {
            change_mode(path, mode)?;
        }
        Ok(differences)
    }

    /// As [`Self::enforce`], and gives all that is in a folder its owner too.
    pub(super) fn give_to_all(&self, step: &Step, path: &Path) -> Answer<()> {
        let inner = self.with_mode(None);
        let depth = path.is_dir().then_some(usize::MAX);
        super::directory::walk(step, path, depth, &mut |child, _| {
            inner.enforce(step, child).map(|_| true)
        })?;
        self.enforce(step, path).map(drop)
    }

    /// Sees that the folder of `path` is there. New folders get this owner, and `mode`.
    pub(super) fn need_parent(
        &self,
        path: &Path,
        makedirs: bool,
        mode: Option<Mode>,
    ) -> Answer<()> {
        match folder_of(path) {
            folder if folder.is_dir() => Ok(()),
            folder if makedirs => make_folders(folder, &self.owner, mode),
            folder => Err(format!(
                "Parent directory not present: {}; set makedirs to True",
                folder.display()
            )
            .into()),
        }
    }

    /// The mode of a folder for such a file: whoever may use the file may enter the folder.
    pub(super) fn folder_mode(&self) -> Option<Mode> {
        let enter = |bits: u32, class: u32| {
            if bits & (0o7 << class) == 0 {
                bits
            } else {
                bits | 1 << class
            }
        };
        self.mode
            .map(|Mode(bits)| Mode([0, 3, 6].into_iter().fold(bits & 0o777, enter)))
    }
}
