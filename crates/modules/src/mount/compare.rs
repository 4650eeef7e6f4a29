//! Whether a mount is the one that was asked for. The kernel spells devices and options its own way.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use brine_edits::fstab::is_same_path;
use nix::sys::stat::{major, minor};
use nix::unistd::{Group, User};

use super::active::Mounted;
use crate::function::wait;
use crate::job::Job;
use crate::reply::Answer;
use crate::text;
use crate::tool::Tool;

/// Options that only `mount` or a helper reads, or that the kernel reports under other names.
const UNREPORTED: &str = "_netdev actimeo auto backup-volfile-servers bg bind comment cred credentials \
    defaults delay_connect direct-io-mode fg group intr loop noauto nobootwait nofail nointr nonempty nouser \
    owner pass password port private rbind reconnect remount retry rprivate rshared rslave secret secretfile \
    shared slave soft transform_symlinks user users";

/// An option that the kernel reports only by the absence of its opposite.
const OPPOSITES: [(&str, &str); 8] = [
    ("async", "sync"),
    ("atime", "noatime"),
    ("dev", "nodev"),
    ("diratime", "nodiratime"),
    ("exec", "noexec"),
    ("norelatime", "relatime"),
    ("strictatime", "relatime"),
    ("suid", "nosuid"),
];

/// The real path of a device or a file, which may be named as `UUID=...` or the like.
pub(crate) fn device_path(job: &Job, device: &str) -> Option<PathBuf> {
    let Some((tag, value)) = device.split_once('=').filter(|_| !device.starts_with('/')) else {
        return fs::canonicalize(device)
            .ok()
            .filter(|_| device.starts_with('/'));
    };
    let link = format!(
        "/dev/disk/by-{}/{}",
        tag.to_ascii_lowercase(),
        value.trim_matches('"')
    );
    fs::canonicalize(link).ok().or_else(|| {
        let tool = Tool::new(job, "blkid")
            .ok()?
            .args(["-l", "-o", "device", "-t", device]);
        fs::canonicalize(wait(tool.output()).ok()?).ok()
    })
}

/// Whether `device` is what is mounted. It is an error if there is no such device, so that a
/// mistyped name unmounts nothing.
pub(crate) fn holds(job: &Job, mounted: &Mounted, device: &str) -> Answer<bool> {
    // As in `sshfs#host:/path`.
    let bare = device.split_once('#').map_or(device, |(_, source)| source);
    if [device, bare]
        .iter()
        .any(|name| is_same_path(name, &mounted.device))
        || mounted.fstype == "autofs"
    {
        return Ok(true);
    }
    let is_remote = device.starts_with("//") || !device.starts_with('/') && device.contains(':');
    if is_remote || !device.contains(['/', '=']) {
        // The device of a file system in memory is only a label, and unmounting it loses its files.
        return Ok(!is_remote && matches!(&*mounted.fstype, "tmpfs" | "ramfs" | "proc" | "sysfs"));
    }
    let path = device_path(job, device).ok_or_else(|| format!("there is no device {device}"))?;
    let found = path.metadata()?;
    if found.file_type().is_block_device() {
        let number = format!("{}:{}", major(found.rdev()), minor(found.rdev()));
        let own = fs::canonicalize(&mounted.device).unwrap_or_default();
        return Ok(number == mounted.number || own == path || share_btrfs(&own, &path));
    }
    let image = text::read(format!(
        "/sys/dev/block/{}/loop/backing_file",
        mounted.number
    ));
    let point = fs::metadata(&mounted.name)?;
    let is_bound = (point.dev(), point.ino()) == (found.dev(), found.ino());
    Ok(is_bound || image.is_some_and(|image| Path::new(&image) == path))
}

/// The kernel names only one of the disks of a Btrfs.
fn share_btrfs(a: &Path, b: &Path) -> bool {
    let mut all = fs::read_dir("/sys/fs/btrfs")
        .into_iter()
        .flatten()
        .flatten();
    all.any(|one| {
        let has = |disk: &Path| {
            disk.file_name()
                .is_some_and(|name| one.path().join("devices").join(name).exists())
        };
        has(a) && has(b)
    })
}

/// Whether a mount has an option, or `None` if the kernel does not tell.
pub(crate) fn has_option(mounted: &Mounted, option: &str) -> Option<bool> {
    let (key, value) = option.split_once('=').unzip();
    let key = key.unwrap_or(option);
    let is_unreported = UNREPORTED.split_whitespace().any(|name| name == key);
    if is_unreported || key.starts_with("x-") || key.starts_with("X-") || mounted.fstype == "autofs"
    {
        return None;
    }
    let active = mounted.options();
    if let Some((_, opposite)) = OPPOSITES.iter().find(|(name, _)| *name == option) {
        return Some(!active.contains(opposite));
    }
    let (key, value) = match (key, value) {
        ("tcp" | "udp", None) => ("proto", key),
        ("nfsvers", Some(value)) => ("vers", value),
        (key, Some(value)) => (key, value),
        (_, None) => return Some(active.contains(&option)),
    };
    // The kernel leaves out most values that are its default, and so a missing one says nothing.
    let now = active
        .iter()
        .find_map(|opt| opt.strip_prefix(key)?.strip_prefix('='));
    let Some(now) = now else {
        let is_default = matches!(
            (key, value),
            ("uid" | "gid", "0" | "root") | ("mode", "1777" | "01777")
        );
        return (mounted.fstype == "tmpfs" && !value.ends_with('%')).then_some(is_default);
    };
    Some(match key {
        _ if now == value => true,
        "size" | "nr_inodes" => amount(now)?.div_ceil(4096) == amount(value)?.div_ceil(4096),
        "uid" => User::from_name(value)
            .ok()
            .flatten()
            .is_some_and(|user| user.uid.to_string() == now),
        "gid" => Group::from_name(value)
            .ok()
            .flatten()
            .is_some_and(|group| group.gid.to_string() == now),
        "subvol" => now.trim_matches('/') == value.trim_matches('/'),
        // These are agreed with the server, or completed by the kernel.
        "rsize" | "wsize" => return None,
        "vers" | "compress" | "compress-force" => now
            .strip_prefix(value)
            .is_some_and(|rest| rest.starts_with(['.', ':'])),
        _ => now.trim_start_matches('0') == value.trim_start_matches('0'),
    })
}

/// Reads a number such as `512m`.
fn amount(text: &str) -> Option<u64> {
    let (digits, unit) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit())
            .unwrap_or(text.len()),
    );
    let power = ["", "k", "m", "g", "t"]
        .iter()
        .position(|known| known.eq_ignore_ascii_case(unit))?;
    digits.parse::<u64>().ok()?.checked_mul(1 << (10 * power))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_are_compared_as_the_kernel_spells_them() {
        let line = "30 1 0:5 / /a\\040b rw,nosuid shared:1 - tmpfs none rw,size=1024k,mode=755";
        let mounted = Mounted::parse(line).unwrap();
        assert_eq!(mounted.name, "/a b");
        for (options, answer) in [
            ("rw nosuid exec size=1M mode=0755 uid=0", Some(true)),
            ("ro suid noexec size=2m mode=700 uid=5", Some(false)),
            (
                "defaults nofail x-systemd.automount password=a size=50%",
                None,
            ),
        ] {
            for option in options.split(' ') {
                assert_eq!(has_option(&mounted, option), answer, "{option}");
            }
        }
    }
}
