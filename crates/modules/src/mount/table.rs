//! Reads and edits the fstab.

use std::path::{Path, PathBuf};

use brine_edits::fstab::{self, Entry, Field};
use brine_protocol::{Map, Value};
use serde_json::json;

use crate::arguments::{Parameter, parameters};
use crate::config_file;
use crate::function::functions;
use crate::reply::{Answer, invalid};

/// Mount options, one in each item.
pub(crate) struct Options(pub(crate) Vec<String>);

impl Parameter for Options {
    const EXPECTED: &'static str = "a list of options, or a text with commas";

    fn from_value(value: Value) -> Option<Self> {
        let all = Vec::<String>::from_value(value)?.join(",");
        let opts = all.split(',').map(str::trim).filter(|opt| !opt.is_empty());
        let opts: Vec<_> = opts.map(plain).collect();
        Some(Self(if opts.is_empty() {
            vec!["defaults".to_owned()]
        } else {
            opts
        }))
    }
}

/// Empty for `auto`.
pub(crate) struct MatchOn(Vec<Field>);

impl Parameter for MatchOn {
    const EXPECTED: &'static str = "auto, or some of device, name, fstype, opts, dump and pass_num";

    fn from_value(value: Value) -> Option<Self> {
        let field = |name: String| match &*name {
            "device" => Some(Field::Device),
            "name" => Some(Field::Name),
            "fstype" => Some(Field::Fstype),
            "opts" => Some(Field::Opts),
            "dump" => Some(Field::Dump),
            "pass_num" => Some(Field::PassNum),
            _ => None,
        };
        let names = Vec::<String>::from_value(value)?
            .into_iter()
            .filter(|name| name != "auto");
        names.map(field).collect::<Option<_>>().map(Self)
    }
}

parameters!(
    pub(crate) struct Table {
        #[default("/etc/fstab")]
        pub(crate) config: PathBuf,
        #[keyword]
        #[default("auto")]
        match_on: MatchOn,
    }
);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Edit {
    None,
    Added,
    Replaced,
}

functions!(
    /// Returns `device`, `fstype`, `opts`, `dump` and `pass` for each mount point of the fstab. One that
    /// occurs again gets an underscore after its name.
    fn fstab(#[default("/etc/fstab")] config: PathBuf) -> Answer<Map<String, Value>> {
        let mut all = Map::new();
        for Entry {
            device,
            mut name,
            fstype,
            opts,
            dump,
            pass_num,
        } in read(&config)?
        {
            while all.contains_key(&name) {
                name.push('_');
            }
            let (dump, pass) = (dump.to_string(), pass_num.to_string());
            all.insert(name, json!({"device": device, "fstype": fstype, "opts": opts, "dump": dump, "pass": pass}));
        }
        Ok(all)
    }

    /// Writes an entry, and returns `new`, `change` or `present`. It replaces the entries that agree with
    /// it in the fields `match_on`. With `auto`, those are the ones with its mount point or its disk.
    /// `not_change` keeps such an entry instead, and `test` writes nothing.
    fn set_fstab(
        name: String,
        device: String,
        fstype: String,
        #[default("defaults")] opts: Options,
        #[default("0")] dump: u32,
        #[default("0")] pass_num: u32,
        table: Table,
        test: bool,
        #[keyword] not_change: bool,
    ) -> Answer<&'static str> {
        let entry = Entry {
            dump,
            pass_num,
            ..entry(&name, &device, fstype, opts)?
        };
        Ok(table.set(&entry, not_change, test)?.word())
    }

    /// Removes the entry of a mount point and a device.
    fn rm_fstab(
        name: String,
        device: String,
        #[default("/etc/fstab")] config: PathBuf,
    ) -> Answer<bool> {
        remove(&config, &name, Some(&device), false).map(|_| true)
    }
);

impl Edit {
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::None => "present",
            Self::Added => "new",
            Self::Replaced => "change",
        }
    }
}

/// Trees write a space as it is, as `\040`, or after a backslash.
pub(crate) fn plain(text: &str) -> String {
    fstab::unescape(text).replace("\\ ", " ")
}

pub(crate) fn entry(name: &str, device: &str, fstype: String, opts: Options) -> Answer<Entry> {
    if !name.starts_with('/') && fstype != "swap" {
        return Err(invalid(format!(
            "the mount point {name:?} is not an absolute path"
        )));
    }
    let name = match name.trim_end_matches('/') {
        "" => "/",
        name => name,
    };
    Ok(Entry {
        device: plain(device),
        name: plain(name),
        fstype,
        opts: opts.0,
        dump: 0,
        pass_num: 0,
    })
}

pub(crate) fn read(config: &Path) -> Answer<Vec<Entry>> {
    Ok(fstab::parse(&config_file::read(config)?).collect())
}

impl Table {
    pub(crate) fn set(&self, entry: &Entry, keeps_older: bool, is_test: bool) -> Answer<Edit> {
        let mut has_older = false;
        let has_changed = config_file::edit(&self.config, is_test, |old| {
            has_older = fstab::has(old, entry, &self.match_on.0);
            Ok(match has_older && keeps_older {
                true => old.to_owned(),
                false => fstab::set(old, entry, &self.match_on.0)?,
            })
        })?;
        Ok(match (has_changed, has_older) {
            (false, _) => Edit::None,
            (true, false) => Edit::Added,
            (true, true) => Edit::Replaced,
        })
    }
}

/// Returns whether there was such an entry.
pub(crate) fn remove(
    config: &Path,
    name: &str,
    device: Option<&str>,
    is_test: bool,
) -> Answer<bool> {
    let device = device.map(plain);
    config_file::edit(config, is_test, |old| {
        Ok(fstab::remove(old, &plain(name), device.as_deref()))
    })
}
