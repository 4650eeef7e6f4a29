//! What is mounted now, from `/proc`.

use std::fs;
use std::path::{Path, PathBuf};

use brine_edits::fstab::unescape;
use brine_protocol::{Map, Value};
use serde_json::json;

use super::compare::device_path;
use crate::job::Job;
use crate::reply::Answer;
use crate::text;

const MOUNTINFO: &str = "/proc/self/mountinfo";

pub(crate) struct Mounted {
    id: String,
    parent_id: String,
    /// As `major:minor`.
    pub(super) number: String,
    root: String,
    pub(crate) name: String,
    pub(crate) device: String,
    pub(crate) fstype: String,
    opts: String,
    superopts: String,
}

impl Mounted {
    pub(super) fn parse(line: &str) -> Option<Self> {
        let (mount, file_system) = line.split_once(" - ")?;
        let mut fields = mount
            .split(' ')
            .take(6)
            .chain(file_system.split(' '))
            .map(unescape);
        Some(Self {
            id: fields.next()?,
            parent_id: fields.next()?,
            number: fields.next()?,
            root: fields.next()?,
            name: fields.next()?,
            opts: fields.next()?,
            fstype: fields.next()?,
            device: fields.next()?,
            superopts: fields.next()?,
        })
    }

    pub(super) fn all() -> Answer<Vec<Self>> {
        let table = text::read(MOUNTINFO).ok_or_else(|| format!("cannot read {MOUNTINFO}"))?;
        Ok(table.lines().filter_map(Self::parse).collect())
    }

    /// The uppermost mount at a path.
    pub(crate) fn at(name: &str) -> Answer<Option<Self>> {
        let mut all = Self::all()?;
        let find = |path: &Path| all.iter().rposition(|one| Path::new(&one.name) == path);
        // The path as it is comes first, since resolving it would hang on a dead NFS server.
        let found = find(name.as_ref()).or_else(|| find(&fs::canonicalize(name).ok()?));
        Ok(found.map(|index| all.swap_remove(index)))
    }

    /// Those of the mount and of its file system. It is read-only if either is.
    pub(super) fn options(&self) -> Vec<&str> {
        let own = self
            .superopts
            .split(',')
            .filter(|opt| !matches!(*opt, "ro" | "rw"));
        let is_frozen = self.superopts.split(',').any(|opt| opt == "ro");
        let all = self
            .opts
            .split(',')
            .map(|opt| if opt == "rw" && is_frozen { "ro" } else { opt });
        all.chain(own).collect()
    }

    pub(super) fn describe(&self, extended: bool) -> Value {
        let Self { device, fstype, .. } = self;
        if !extended {
            return json!({"device": device, "alt_device": device, "fstype": fstype, "opts": self.options()});
        }
        let (major, minor) = self.number.split_once(':').unzip();
        json!({
            "mountid": self.id,
            "parentid": self.parent_id,
            "major": major,
            "minor": minor,
            "root": self.root,
            "opts": Vec::from_iter(self.opts.split(',')),
            "fstype": fstype,
            "device": device,
            "alt_device": device,
            "superopts": Vec::from_iter(self.superopts.split(',')),
            "device_uuid": self.tag("uuid").map(|uuid| uuid.to_ascii_lowercase()),
            "device_label": self.tag("label"),
        })
    }

    fn tag(&self, kind: &str) -> Option<String> {
        let device = fs::canonicalize(&self.device).ok()?;
        let mut links = fs::read_dir(format!("/dev/disk/by-{kind}")).ok()?.flatten();
        let link =
            links.find(|link| fs::canonicalize(link.path()).is_ok_and(|found| found == device))?;
        link.file_name().into_string().ok()
    }
}

pub(super) fn swaps() -> Map<String, Value> {
    let table = text::read("/proc/swaps").unwrap_or_default();
    let describe = |row: Vec<&str>| {
        let [name, kind, size, used, priority] = row[..] else {
            return None;
        };
        Some((
            unescape(name),
            json!({"type": kind, "size": size, "used": used, "priority": priority}),
        ))
    };
    text::rows(&table).skip(1).filter_map(describe).collect()
}

/// The figures of a swap space, if it is in use.
pub(crate) fn swap(job: &Job, name: &str) -> Option<Value> {
    let path = device_path(job, name).unwrap_or_else(|| PathBuf::from(name));
    swaps().remove(path.to_str()?)
}
