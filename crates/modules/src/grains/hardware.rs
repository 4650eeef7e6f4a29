//! Processors, memory, disks and firmware, and whether they are real.

use std::fs;
use std::path::Path;

use brine_protocol::Value;

use super::core::Facts;
use crate::text::{fields, read};

/// Grains, and their files in `/sys/class/dmi/id`.
const FIRMWARE: [(&str, &str); 8] = [
    ("biosreleasedate", "bios_date"),
    ("biosvendor", "bios_vendor"),
    ("biosversion", "bios_version"),
    ("boardname", "board_name"),
    ("manufacturer", "sys_vendor"),
    ("productname", "product_name"),
    ("serialnumber", "product_serial"),
    ("uuid", "product_uuid"),
];

/// What the firmware's maker or product name holds, and Salt's name for that hypervisor.
const HYPERVISORS: [(&str, &str); 10] = [
    ("VMware", "VMware"),
    ("VirtualBox", "VirtualBox"),
    ("Parallels", "Parallels"),
    ("Virtual Machine", "VirtualPC"),
    ("Xen", "xen"),
    ("Google", "gce"),
    ("Amazon EC2", "amazon"),
    ("OpenStack", "OpenStack"),
    ("KVM", "kvm"),
    ("QEMU", "kvm"),
];

pub(super) fn add(facts: &mut Facts) {
    let cpus = read("/proc/cpuinfo").unwrap_or_default();
    let flags = field(&cpus, "flags")
        .or(field(&cpus, "Features"))
        .unwrap_or("");
    facts.set(
        "num_cpus",
        fields(&cpus)
            .filter(|(name, _)| *name == "processor")
            .count(),
    );
    facts.set("cpu_model", field(&cpus, "model name"));
    facts.set("cpu_flags", Value::from_iter(flags.split_whitespace()));

    let memory = read("/proc/meminfo").unwrap_or_default();
    let mebibytes = |name| {
        Some(
            field(&memory, name)?
                .strip_suffix(" kB")?
                .parse::<u64>()
                .ok()?
                / 1024,
        )
    };
    facts.set("mem_total", mebibytes("MemTotal"));
    facts.set("swap_total", mebibytes("SwapTotal"));

    let firmware = |file| read(Path::new("/sys/class/dmi/id").join(file));
    for (grain, file) in FIRMWARE {
        facts.set(grain, firmware(file));
    }
    facts.set("efi", Path::new("/sys/firmware/efi").exists());
    facts.set("disks", disks("1"));
    facts.set("ssds", disks("0"));

    let maker = ["sys_vendor", "product_name"]
        .map(|file| firmware(file).unwrap_or_default())
        .join(" ");
    let known = HYPERVISORS.iter().find(|(sign, _)| maker.contains(sign));
    let is_guest = flags.split_whitespace().any(|flag| flag == "hypervisor");
    let machine = known.map_or(
        if is_guest { "virtual" } else { "physical" },
        |(_, name)| name,
    );
    let container = container();
    facts.set(
        "virtual",
        if container.is_some() {
            "container"
        } else {
            machine
        },
    );
    facts.set("virtual_subtype", container);
}

fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    fields(text).find_map(|(found, value)| (found == name).then_some(value))
}

fn disks(rotational: &str) -> Vec<String> {
    let devices = fs::read_dir("/sys/block").into_iter().flatten().flatten();
    let mut names: Vec<_> = devices
        .filter(|device| device.path().join("device").exists())
        .filter(|device| {
            read(device.path().join("queue/rotational")).as_deref() == Some(rotational)
        })
        .map(|device| device.file_name().to_string_lossy().into_owned())
        .collect();
    names.sort();
    names
}

fn container() -> Option<String> {
    match read("/run/systemd/container") {
        _ if Path::new("/.dockerenv").exists() => Some("Docker".to_owned()),
        _ if Path::new("/run/.containerenv").exists() => Some("Podman".to_owned()),
        Some(name) if name.starts_with("lxc") => Some("LXC".to_owned()),
        other => other,
    }
}
