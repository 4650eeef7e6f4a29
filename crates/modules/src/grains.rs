//! Facts about the host, under Salt's names. None costs a DNS lookup or a subprocess.

mod network;
mod os;

use std::{env, fs, process};

use brine_protocol::{Map, Value};
use nix::sys::utsname::uname;
use nix::unistd::{Gid, Group, Uid, User};

use crate::Host;
use crate::function::{Failure, Function, Reply, blocking};

pub(crate) const FUNCTIONS: &[Function] = &[Function {
    name: "grains.items",
    doc: "grains.items\n\nReturns every grain: facts about the host, and the static grains.",
    bind: |host, _| {
        let host = host.clone();
        let items = blocking(move || Ok(collect(host)?.into()));
        // A grain that happens to be named `result` is no verdict on the job.
        Ok(Box::pin(async {
            Ok(Reply {
                retcode: 0,
                ..items.await?
            })
        }))
    },
}];

/// Grains as they are gathered. One that cannot be found out is left out.
#[derive(Default)]
struct Grains(Map<String, Value>);

impl Grains {
    fn set(&mut self, name: &str, value: impl Into<Value>) {
        let value = value.into();
        if !value.is_null() {
            self.0.insert(name.to_owned(), value);
        }
    }
}

fn collect(host: Host) -> Result<Map<String, Value>, Failure> {
    let mut grains = Grains::default();
    grains.set("id", host.id.as_str());
    grains.set("brineversion", env!("CARGO_PKG_VERSION"));

    let system = uname()?;
    let (name, arch) = (
        system.nodename().to_string_lossy(),
        system.machine().to_string_lossy(),
    );
    grains.set("host", name.split('.').next());
    grains.set("localhost", &*name);
    grains.set("nodename", &*name);
    grains.set("kernel", system.sysname().to_string_lossy());
    grains.set("kernelrelease", system.release().to_string_lossy());
    grains.set("kernelversion", system.version().to_string_lossy());
    grains.set("cpuarch", &*arch);
    grains.set(
        "machine_id",
        read("/etc/machine-id").as_deref().map(str::trim),
    );

    let release = read("/etc/os-release").or_else(|| read("/usr/lib/os-release"));
    os::add(&mut grains, &release.unwrap_or_default(), &arch);
    add_hardware(&mut grains);
    add_process(&mut grains);
    network::add(&mut grains);

    grains.0.extend(host.static_grains);
    grains.0.sort_keys();
    Ok(grains.0)
}

fn add_hardware(grains: &mut Grains) {
    if let Some(cpus) = read("/proc/cpuinfo") {
        let flags = fields(&cpus, "flags")
            .chain(fields(&cpus, "Features"))
            .next();
        grains.set("num_cpus", fields(&cpus, "processor").count());
        grains.set("cpu_model", fields(&cpus, "model name").next());
        grains.set(
            "cpu_flags",
            Value::from_iter(flags.unwrap_or("").split_whitespace()),
        );
    }
    let memory = read("/proc/meminfo").unwrap_or_default();
    let mebibytes = |name| {
        let size = fields(&memory, name).next()?.strip_suffix(" kB")?;
        Some(size.parse::<u64>().ok()? / 1024)
    };
    grains.set("mem_total", mebibytes("MemTotal"));
    grains.set("swap_total", mebibytes("SwapTotal"));
}

fn add_process(grains: &mut Grains) {
    let (uid, gid) = (Uid::effective(), Gid::effective());
    grains.set("pid", process::id());
    grains.set("uid", uid.as_raw());
    grains.set("gid", gid.as_raw());
    grains.set(
        "username",
        User::from_uid(uid).ok().flatten().map(|user| user.name),
    );
    grains.set(
        "groupname",
        Group::from_gid(gid).ok().flatten().map(|group| group.name),
    );
    grains.set(
        "shell",
        env::var("SHELL").unwrap_or_else(|_| "/bin/sh".to_owned()),
    );
    grains.set("path", env::var("PATH").ok());
}

fn read(path: &str) -> Option<String> {
    fs::read(path)
        .ok()
        .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

/// The values of the `name: value` lines that have this name.
fn fields<'a>(text: &'a str, name: &'a str) -> impl Iterator<Item = &'a str> {
    text.lines()
        .filter_map(|line| line.split_once(':'))
        .filter(move |(found, _)| found.trim() == name)
        .map(|(_, value)| value.trim())
}
