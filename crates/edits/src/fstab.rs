//! `/etc/fstab`, and `/proc/mounts`, which has the same format.

use std::fmt;

use crate::rows::{Unfit, put};

const ESCAPES: [(&str, &str); 4] = [
    ("\\", "\\134"),
    (" ", "\\040"),
    ("\t", "\\011"),
    ("\n", "\\012"),
];

/// One line, without its escapes.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub device: String,
    /// The mount point.
    pub name: String,
    pub fstype: String,
    pub opts: Vec<String>,
    pub dump: u32,
    pub pass_num: u32,
}

/// A field by which an entry is recognised as an older form of another.
#[derive(Clone, Copy, PartialEq)]
pub enum Field {
    Device,
    Name,
    Fstype,
    Opts,
    Dump,
    PassNum,
}

impl Field {
    const ALL: [Self; 6] = [
        Self::Device,
        Self::Name,
        Self::Fstype,
        Self::Opts,
        Self::Dump,
        Self::PassNum,
    ];
}

/// Turns `\040` into a space, and so on.
pub fn unescape(field: &str) -> String {
    let escapes = ESCAPES.iter().rev();
    escapes.fold(field.to_owned(), |text, (plain, escaped)| {
        text.replace(escaped, plain)
    })
}

fn escape(field: &str) -> String {
    let escapes = ESCAPES.iter();
    escapes.fold(field.to_owned(), |text, (plain, escaped)| {
        text.replace(plain, escaped)
    })
}

/// Whether two mount points or devices differ at most in a last slash.
pub fn is_same_path(a: &str, b: &str) -> bool {
    a.trim_end_matches('/') == b.trim_end_matches('/')
}

impl Entry {
    fn parse(line: &str) -> Option<Self> {
        let words = line.split_ascii_whitespace();
        let mut fields = words
            .take_while(|word| !word.starts_with('#'))
            .map(unescape);
        let (device, name, fstype) = (fields.next()?, fields.next()?, fields.next()?);
        let opts = fields.next().unwrap_or_else(|| "defaults".to_owned());
        let mut number = || {
            fields
                .next()
                .and_then(|word| word.parse().ok())
                .unwrap_or(0)
        };
        Some(Self {
            device,
            name,
            fstype,
            opts: opts.split(',').map(str::to_owned).collect(),
            dump: number(),
            pass_num: number(),
        })
    }

    pub fn is_bind(&self) -> bool {
        self.opts.iter().any(|opt| opt == "bind" || opt == "rbind")
    }

    fn agrees(&self, other: &Self, fields: &[Field]) -> bool {
        let covers = |a: &Self, b: &Self| b.opts.iter().all(|opt| a.opts.contains(opt));
        fields.iter().all(|field| match field {
            Field::Device => is_same_path(&self.device, &other.device),
            Field::Name => is_same_path(&self.name, &other.name),
            Field::Fstype => self.fstype == other.fstype,
            Field::Opts => covers(self, other) && covers(other, self),
            Field::Dump => self.dump == other.dump,
            Field::PassNum => self.pass_num == other.pass_num,
        })
    }

    /// Without `fields`, it replaces an entry with its mount point, and one with its device unless
    /// that may well be mounted in several places.
    fn replaces(&self, old: &Self, fields: &[Field]) -> bool {
        const SHARED: [&str; 6] = ["none", "nfs", "nfs4", "glusterfs", "btrfs", "ceph"];
        if !fields.is_empty() {
            return self.agrees(old, fields);
        }
        let is_single = |entry: &Self| {
            entry.device.contains(['/', '='])
                && !SHARED.contains(&&*entry.fstype)
                && !entry.is_bind()
        };
        self.name.starts_with('/') && self.agrees(old, &[Field::Name])
            || is_single(self) && is_single(old) && self.agrees(old, &[Field::Device])
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [device, name, fstype, opts] =
            [&self.device, &self.name, &self.fstype, &self.opts.join(",")]
                .map(|field| escape(field));
        write!(
            f,
            "{device}\t\t{name}\t{fstype}\t{opts}\t{} {}",
            self.dump, self.pass_num
        )
    }
}

pub fn parse(text: &str) -> impl Iterator<Item = Entry> {
    text.lines().filter_map(Entry::parse)
}

/// Whether [`set`] would find an older form of `entry`, or the entry itself.
pub fn has(text: &str, entry: &Entry, match_on: &[Field]) -> bool {
    parse(text).any(|old| entry.replaces(&old, match_on))
}

/// Puts an entry in the place of those that agree with it in `match_on`, or else at the end.
pub fn set(text: &str, entry: &Entry, match_on: &[Field]) -> Result<String, Unfit> {
    let line = entry.to_string();
    if line.contains('\0') || Entry::parse(&line).as_ref() != Some(entry) {
        return Err(Unfit(format!("the entry for {:?}", entry.name)));
    }
    if parse(text).any(|old| entry.agrees(&old, &Field::ALL)) {
        return Ok(text.to_owned());
    }
    let is_older =
        |line: &str| Entry::parse(line).is_some_and(|old| entry.replaces(&old, match_on));
    Ok(put(text, Some(&line), is_older))
}

/// Removes the entries of a mount point; with `device`, only those of that device.
pub fn remove(text: &str, name: &str, device: Option<&str>) -> String {
    put(text, None, |line| {
        Entry::parse(line).is_some_and(|old| {
            is_same_path(&old.name, name)
                && device.is_none_or(|device| is_same_path(&old.device, device))
        })
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::rows::tests::{seeded, text};

    fn with(old: &str, line: &str) -> String {
        set(old, &Entry::parse(line).unwrap(), &[]).unwrap()
    }

    #[test]
    fn a_mount_point_has_one_entry() {
        let old = "# disks\n/dev/a /a\\040b/ ext4 ro,noatime\ntmpfs /t tmpfs";
        assert_eq!(with(old, "/dev/a /a\\040b ext4 noatime,ro 0 0"), old);
        assert_eq!(
            with(old, "UUID=1 /a\\040b xfs"),
            "# disks\nUUID=1\t\t/a\\040b\txfs\tdefaults\t0 0\ntmpfs /t tmpfs"
        );
        assert_eq!(remove(old, "/a b", Some("/dev/b")), old);
    }

    #[test]
    fn only_a_disk_moves_to_its_new_mount_point() {
        for (old, new, count) in [
            ("/dev/a /a ext4", "/dev/a /b ext4", 1),
            ("tmpfs /a tmpfs", "tmpfs /b tmpfs", 2),
            ("/x /a ext4 bind", "/x /b ext4 bind", 2),
            ("/dev/a none swap", "/dev/b none swap", 2),
        ] {
            assert_eq!(parse(&with(old, new)).count(), count, "{new}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]
        #[test]
        fn any_mount_point_stays_one_field(old in text(30), name in text(5)) {
            let name = format!("/new{name}");
            let entry = Entry { name, ..Entry::parse("/dev/new / ext4").unwrap() };
            let Ok(new) = set(&old, &entry, &[]) else { return Ok(()) };
            prop_assert!(parse(&new).eq(parse(&old).chain([entry.clone()])));
            prop_assert!(parse(&remove(&new, &entry.name, None)).eq(parse(&old)));
        }
    }
}
