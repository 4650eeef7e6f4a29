//! Hands a source to a program that runs as another user.

use std::io::Write;
use std::os::unix::fs::fchown;

use tempfile::{NamedTempFile, TempPath};

use super::{Source, Verification};
use crate::file::{Owner, read_whole};
use crate::job::Job;
use crate::reply::Answer;

impl Source {
    /// A copy that only `user` can read. It is removed when it is dropped.
    pub(crate) fn lend(&self, job: &Job, user: Option<&str>) -> Answer<TempPath> {
        let fetched = self.fetch(&job.scoped()?, &Verification::default())?;
        let owner = Owner::find(user.map(str::to_owned).or(job.runas.clone()), None)?;
        let mut copy = NamedTempFile::new()?;
        copy.write_all(&read_whole(&fetched)?)?;
        fchown(copy.as_file(), owner.uid, None)?;
        Ok(copy.into_temp_path())
    }
}
