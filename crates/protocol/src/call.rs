//! What a job asks of a minion.

use serde::{Deserialize, Serialize};

use crate::{Level, Map, Value};

/// The most that a function's name and arguments may take, encoded.
pub const MAX_CALL_BYTES: usize = 4 << 20;

/// Marks the keyword arguments in a list of arguments, as in Salt.
const KEYWORDS: &str = "__kwarg__";

/// What a listing shows in place of an argument that may be secret.
const HIDDEN: &str = "[not shown]";

/// A function and its arguments.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub function: String,
    pub args: Vec<Value>,
    pub kwargs: Map<String, Value>,
}

impl Call {
    /// The functions that are harmless to run twice, quick, and small in result. Sorted.
    ///
    /// Minions and masters of 0.1.0 decide by this list alone, so it never changes.
    pub const READ_ONLY: &[&str] = &[
        "cmd.has_exec",
        "cmd.which",
        "file.access",
        "file.directory_exists",
        "file.file_exists",
        "file.get_gid",
        "file.get_group",
        "file.get_mode",
        "file.get_uid",
        "file.get_user",
        "file.is_link",
        "file.readlink",
        "grains.equals",
        "grains.get",
        "grains.has_value",
        "grains.item",
        "grains.items",
        "grains.ls",
        "key.finger",
        "network.default_route",
        "network.get_fqdn",
        "network.get_hostname",
        "network.hw_addr",
        "network.in_subnet",
        "network.interface",
        "network.interface_ip",
        "network.interfaces",
        "network.ip_addrs",
        "network.ip_addrs6",
        "network.ipaddrs",
        "network.subnets",
        "saltutil.find_job",
        "saltutil.is_running",
        "saltutil.running",
        "service.available",
        "service.disabled",
        "service.enabled",
        "service.masked",
        "service.missing",
        "status.cpuinfo",
        "status.loadavg",
        "status.meminfo",
        "status.nproc",
        "status.uptime",
        "status.version",
        "status.vmstats",
        "sys.list_functions",
        "sys.list_modules",
        "test.arg",
        "test.arg_clean",
        "test.echo",
        "test.exception",
        "test.false",
        "test.kwarg",
        "test.ping",
        "test.retcode",
        "test.true",
        "test.version",
        "test.versions_information",
        "test.versions_report",
    ];

    /// Further such functions. A job that calls one is marked as read-only by the master that
    /// publishes it, and everyone else goes by that mark.
    pub const READ_ONLY_FROM_LEVEL_2: &[&str] = &["file.stats"];

    /// Reads Salt's form, in which keyword arguments are a marked map among the others.
    pub fn from_list(function: &str, list: &[Value]) -> Self {
        let mut call = Self {
            function: function.to_owned(),
            ..Self::default()
        };
        for argument in list {
            match argument
                .as_object()
                .filter(|map| map.contains_key(KEYWORDS))
            {
                Some(keywords) => call.kwargs.extend(keywords.clone()),
                None => call.args.push(argument.clone()),
            }
        }
        call.kwargs.shift_remove(KEYWORDS);
        call
    }

    /// Its arguments in Salt's form.
    pub fn to_list(&self) -> Vec<Value> {
        let mut keywords = self.kwargs.clone();
        keywords.insert(KEYWORDS.into(), true.into());
        let keywords = (!self.kwargs.is_empty()).then(|| keywords.into());
        self.args.iter().cloned().chain(keywords).collect()
    }

    /// Several functions as one job: their names with commas, and a list of arguments for each.
    pub fn several(calls: &[Self]) -> Self {
        let names: Vec<_> = calls.iter().map(|call| call.function.as_str()).collect();
        let args = calls.iter().map(|call| call.to_list().into()).collect();
        Self {
            function: names.join(","),
            args,
            kwargs: Map::new(),
        }
    }

    /// The calls that [`Call::several`] was given, or `None` for a single function.
    pub fn parts(&self) -> Option<Vec<Self>> {
        let part = |(index, name): (usize, &str)| {
            let list = self.args.get(index).and_then(Value::as_array);
            Self::from_list(name, list.map_or(&[], Vec::as_slice))
        };
        self.function
            .contains(',')
            .then(|| self.function.split(',').enumerate().map(part).collect())
    }

    /// The call as listings and events show it: without standard input, pillar and the content of
    /// files.
    pub fn for_listing(&self) -> Self {
        if let Some(parts) = self.parts() {
            let shown: Vec<_> = parts.iter().map(Self::for_listing).collect();
            return if shown == parts {
                self.clone()
            } else {
                Self::several(&shown)
            };
        }
        let (name, position) = match self.function.split_once('.') {
            Some(("cp", "recv_chunk")) => ("data", Some(4)),
            Some(("cp", "recv_parcel")) => ("parcel", Some(3)),
            Some(("schedule", "add" | "modify")) => ("job_kwargs", None),
            Some(("cp", "recv")) => ("files", Some(0)),
            Some(("cp", "recv_chunked")) => ("chunk", Some(1)),
            Some(("cmd", "script" | "script_retcode" | "exec_code" | "exec_code_all")) => {
                ("stdin", Some(3))
            }
            Some(("cmd", "shell" | "retcode")) => ("stdin", Some(2)),
            Some(("cmd", function)) if function.starts_with("run") => ("stdin", Some(2)),
            _ => ("stdin", None),
        };
        let shown = |is_hidden: bool, value: &Value| match is_hidden && !value.is_null() {
            true => HIDDEN.into(),
            false => value.clone(),
        };
        let args = self.args.iter().enumerate();
        let kwargs = self.kwargs.iter();
        Self {
            function: self.function.clone(),
            args: args
                .map(|(at, value)| shown(Some(at) == position, value))
                .collect(),
            kwargs: kwargs
                .map(|(key, value)| (key.clone(), shown(key == name || key == "pillar", value)))
                .collect(),
        }
    }

    /// Whether it is likely to read the masters' files or pillar.
    pub fn may_read_revision(&self) -> bool {
        fn names_tree(value: &Value) -> bool {
            match value {
                Value::String(text) => text.starts_with("salt://"),
                Value::Array(items) => items.iter().any(names_tree),
                Value::Object(entries) => {
                    entries.contains_key("template") || entries.values().any(names_tree)
                }
                _ => false,
            }
        }
        let reads = |function: &str| match function.split_once('.') {
            Some(("cp", name)) => !name.starts_with("recv") && !["abort", "push"].contains(&name),
            Some(("saltutil", name)) => name == "refresh_pillar",
            Some((module, _)) => [
                "beacons", "config", "defaults", "match", "mine", "pillar", "schedule", "slsutil",
                "state",
            ]
            .contains(&module),
            None => false,
        };
        self.function.split(',').any(reads)
            || self.kwargs.contains_key("template")
            || self.args.iter().chain(self.kwargs.values()).any(names_tree)
    }

    /// Whether every release knows that running it twice is harmless, so that neither side need
    /// write to disk first.
    pub fn is_read_only(&self) -> bool {
        self.function.split(',').all(is_always_read_only)
    }

    /// Whether a cluster at `level` publishes it with the mark that it is read-only. A call that
    /// [`Call::is_read_only`] needs none.
    pub fn gets_read_only_mark(&self, level: Level) -> bool {
        let is_listed =
            |name| is_always_read_only(name) || Self::READ_ONLY_FROM_LEVEL_2.contains(&name);
        level >= Level::TWO && self.function.split(',').all(is_listed) && !self.is_read_only()
    }
}

fn is_always_read_only(function: &str) -> bool {
    Call::READ_ONLY.binary_search(&function).is_ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_function_that_0_1_0_takes_for_one_with_effects_is_marked_only_from_level_2() {
        let is_marked = |name, level| Call::from_list(name, &[]).gets_read_only_mark(level);
        assert!(
            is_marked("file.stats", Level::TWO) && is_marked("test.ping,file.stats", Level::TWO)
        );
        assert!(!is_marked("file.stats", Level::ONE));
        assert!(
            !is_marked("test.ping", Level::TWO) && !is_marked("file.stats,cmd.run", Level::TWO)
        );
    }

    #[test]
    fn several_calls_come_apart_again() {
        let calls = [
            Call::from_list("test.ping", &[]),
            Call::from_list(
                "cmd.run",
                &[
                    json!("ls"),
                    json!({"a": 1}),
                    json!({"__kwarg__": true, "cwd": "/"}),
                ],
            ),
        ];
        assert_eq!((calls[1].args.len(), calls[1].kwargs.len()), (2, 1));
        let both = Call::several(&calls);
        assert_eq!(both.parts().unwrap(), calls);
        assert!(calls[0].is_read_only() && calls[0].parts().is_none() && !both.is_read_only());
    }
}
