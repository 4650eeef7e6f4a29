//! The distribution, from the text of `os-release`.

use brine_protocol::Value;

use super::core::Facts;

pub(super) fn add(grains: &mut Facts, os_release: &str, cpu_arch: &str) {
    let field = |name| field(os_release, name);
    let id = field("ID").unwrap_or_default();
    let like = field("ID_LIKE").unwrap_or_default();
    let full_name = field("NAME").unwrap_or_else(|| "Linux".to_owned());
    let os = short_name(&id, &full_name);
    let full_name = match id.as_str() {
        "opensuse-leap" => "Leap".to_owned(),
        "opensuse-tumbleweed" => "Tumbleweed".to_owned(),
        _ => full_name,
    };
    // These give their code name only as in `VERSION="9.3 (Blue Onyx)"`.
    let in_brackets = || {
        let version =
            field("VERSION").filter(|_| ["rhel", "rocky", "almalinux"].contains(&&*id))?;
        Some(version.split_once('(')?.1.split_once(')')?.0.to_owned())
    };
    let family = id
        .split_whitespace()
        .chain(like.split_whitespace())
        .find_map(family)
        .unwrap_or(&os);
    grains.set("os", os.as_str());
    grains.set("os_family", family);
    grains.set("osfullname", full_name.as_str());
    grains.set(
        "oscodename",
        field("VERSION_CODENAME")
            .or_else(in_brackets)
            .or_else(|| field("PRETTY_NAME")),
    );
    grains.set("osarch", package_arch(family, cpu_arch));

    let Some(release) = field("VERSION_ID") else {
        return;
    };
    let part = |part: &str| {
        part.parse::<u64>()
            .map_or_else(|_| part.into(), Value::from)
    };
    let major = release.split('.').next().unwrap_or_default();
    grains.set("osrelease", release.as_str());
    grains.set(
        "osrelease_info",
        Value::from_iter(release.split('.').map(part)),
    );
    grains.set("osmajorrelease", major.parse::<u64>().ok());
    grains.set(
        "osfinger",
        match id.as_str() {
            "debian" | "raspbian" | "almalinux" => format!("{os}-{major}"),
            "ubuntu" | "pop" | "nixos" => format!("{full_name}-{release}"),
            _ => format!("{full_name}-{major}"),
        },
    );
}

fn field(os_release: &str, name: &str) -> Option<String> {
    let quoted = os_release
        .lines()
        .rev()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix('='))?;
    Some(shlex::split(quoted)?.join(" ")).filter(|value| !value.is_empty())
}

/// The name that Salt's users target: mostly the full one without "Linux".
fn short_name(id: &str, full_name: &str) -> String {
    let words: Vec<_> = full_name
        .split(' ')
        .filter(|word| !matches!(*word, "Linux" | "GNU/Linux"))
        .collect();
    match id {
        "rhel" => "RedHat".to_owned(),
        "ol" => "OEL".to_owned(),
        "pop" => "Pop".to_owned(),
        "alinux" => "Alinux".to_owned(),
        "almalinux" => "AlmaLinux".to_owned(),
        "photon" => "VMware Photon OS".to_owned(),
        "scientific" => "ScientificLinux".to_owned(),
        _ if family(id) == Some("Suse") => "SUSE".to_owned(),
        _ if words.is_empty() => full_name.to_owned(),
        _ => words.join(" "),
    }
}

fn family(id: &str) -> Option<&'static str> {
    match id {
        "debian" | "ubuntu" => Some("Debian"),
        "rhel" | "fedora" | "centos" | "photon" | "openEuler" | "altlinux" => Some("RedHat"),
        "sles" | "sles_sap" | "sled" | "sle-micro" | "sl-micro" => Some("Suse"),
        _ if id.contains("suse") => Some("Suse"),
        "arch" => Some("Arch"),
        _ => None,
    }
}

fn package_arch<'a>(family: &str, cpu_arch: &'a str) -> &'a str {
    match (family, cpu_arch) {
        ("Debian", "x86_64") => "amd64",
        ("Debian", "aarch64") => "arm64",
        ("Debian", "armv7l") => "armhf",
        ("Debian", "i686") => "i386",
        ("Debian", "ppc64le") => "ppc64el",
        _ => cpu_arch,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn grains(os_release: &str) -> Value {
        let mut grains = Facts::default();
        add(&mut grains, os_release, "x86_64");
        grains.0.into()
    }

    #[test]
    fn debian_has_the_grains_that_salt_gives_it() {
        let release =
            "NAME=\"Debian GNU/Linux\"\nVERSION_ID=\"12\"\nVERSION_CODENAME=bookworm\nID=debian\n";
        let expected = json!({
            "os": "Debian", "os_family": "Debian", "osfullname": "Debian GNU/Linux",
            "oscodename": "bookworm", "osarch": "amd64", "osrelease": "12",
            "osrelease_info": [12], "osmajorrelease": 12, "osfinger": "Debian-12",
        });
        assert_eq!(grains(release), expected);
    }

    #[test]
    fn names_that_salt_changes_are_changed() {
        for (release, grain, expected) in [
            (
                "ID=rocky\nVERSION='9.3 (Blue Onyx)'\nPRETTY_NAME=x",
                "oscodename",
                "Blue Onyx",
            ),
            (
                "NAME='openSUSE Leap'\nID=opensuse-leap\nVERSION_ID=15.6",
                "osfinger",
                "Leap-15",
            ),
            ("NAME='SLE Micro'\nID=suse-microos", "os", "SUSE"),
            (
                "NAME='AlmaLinux Kitten'\nID=almalinux\nVERSION_ID=10",
                "osfinger",
                "AlmaLinux-10",
            ),
            (
                "NAME='VMware Photon OS/Linux'\nID=photon",
                "os",
                "VMware Photon OS",
            ),
            ("NAME=openEuler\nID=openEuler", "os_family", "RedHat"),
        ] {
            assert_eq!(grains(release)[grain], expected, "{release}");
        }
    }

    #[test]
    fn other_distributions_find_their_family() {
        for (release, expected) in [
            (
                "NAME=Ubuntu\nID=ubuntu\nVERSION_ID=24.04",
                json!(["Ubuntu", "Debian", "Ubuntu-24.04"]),
            ),
            (
                "NAME='Rocky Linux'\nID=rocky\nID_LIKE='rhel centos'\nVERSION_ID=9.4",
                json!(["Rocky", "RedHat", "Rocky Linux-9"]),
            ),
            ("NAME='Arch Linux'\nID=arch", json!(["Arch", "Arch", null])),
            ("", json!(["Linux", "Linux", null])),
        ] {
            let grains = grains(release);
            assert_eq!(
                json!([grains["os"], grains["os_family"], grains["osfinger"]]),
                expected
            );
        }
    }
}
