//! What `file.find` tells of each file.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use brine_protocol::Value;

use crate::arguments::Parameter;
use crate::file::owner::{group_name, user_name};
use crate::file::{Algorithm, kind};
use crate::job::Job;
use crate::reply::Answer;

type Column = fn(&Job, &Path, &Metadata) -> Answer<Value>;

const COLUMNS: [(&str, Column); 9] = [
    ("path", |_, path, _| Ok(path.to_string_lossy().into())),
    ("name", |_, path, _| {
        Ok(path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into())
    }),
    ("size", |_, _, found| Ok(found.len().into())),
    ("type", |_, _, found| Ok(kind(found)[..1].into())),
    ("mode", |_, _, found| Ok((found.mode() & 0o777).into())),
    ("mtime", |_, _, found| Ok(found.mtime().into())),
    ("user", |_, _, found| Ok(user_name(found))),
    ("group", |_, _, found| Ok(group_name(found))),
    ("md5", |job, path, found| match found.is_file() {
        true => Algorithm::MD5.of_path(job, path).map(Value::from),
        false => Ok("".into()),
    }),
];

pub(super) struct Columns(Vec<Column>);

impl Columns {
    /// A list, unless there is only one column.
    pub(super) fn of(&self, job: &Job, path: &Path, found: &Metadata) -> Answer<Value> {
        match &self.0[..] {
            [only] => only(job, path, found),
            all => all.iter().map(|column| column(job, path, found)).collect(),
        }
    }
}

impl Parameter for Columns {
    const EXPECTED: &'static str =
        "some of path, name, size, type, mode, mtime, user, group and md5, with commas";

    fn from_value(value: Value) -> Option<Self> {
        let column = |name| Some(COLUMNS.iter().find(|(known, _)| *known == name)?.1);
        let columns = super::items(value.as_str()?)
            .map(column)
            .collect::<Option<Vec<_>>>()?;
        (!columns.is_empty()).then_some(Self(columns))
    }
}
