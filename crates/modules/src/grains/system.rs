//! The locale, and the version of systemd.

use std::path::Path;
use std::{env, fs};

use brine_protocol::Value;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::json;

use super::core::Facts;

pub(super) fn add(facts: &mut Facts) {
    let is_set = |name| env::var(name).ok().filter(|value| !value.is_empty());
    let locale = ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().find_map(is_set);
    let mut info = describe_locale(&locale.unwrap_or_default());
    info["timezone"] = zone().unwrap_or_else(|| "UTC".to_owned()).into();
    facts.set("locale_info", info);

    let multiarch = format!("/usr/lib/{}-linux-gnu", env::consts::ARCH);
    let folders =
        [&multiarch, "/usr/lib64", "/usr/lib", "/lib"].map(|lib| Path::new(lib).join("systemd"));
    let files = folders.iter().flat_map(fs::read_dir).flatten().flatten();
    let version = files
        .filter_map(|file| systemd_version(file.file_name().to_str()?))
        .max();
    facts.set(
        "systemd",
        version.map(|version| json!({"version": version.to_string()})),
    );
}

/// Reads a name such as `de_DE.UTF-8@euro`.
fn describe_locale(name: &str) -> Value {
    let name = name.split('@').next().unwrap_or_default();
    let (language, encoding) = name.split_once('.').unzip();
    let language =
        Some(language.unwrap_or(name)).filter(|language| !matches!(*language, "" | "C" | "POSIX"));
    let encoding = encoding.map(|encoding| {
        if encoding == "utf8" {
            "UTF-8"
        } else {
            encoding
        }
    });
    json!({"defaultlanguage": language, "defaultencoding": encoding, "detectedencoding": "utf-8"})
}

/// Such as `CET`. It reads the one file, as the database of zones would stay in memory.
fn zone() -> Option<String> {
    let zone = TimeZone::tzif("Local", &fs::read("/etc/localtime").ok()?).ok()?;
    Some(
        zone.to_offset_info(Timestamp::now())
            .abbreviation()
            .to_owned(),
    )
}

/// The name of systemd's private library holds its version.
fn systemd_version(library: &str) -> Option<u32> {
    let rest = library.strip_prefix("libsystemd-shared-")?;
    rest.split(|c: char| !c.is_ascii_digit())
        .next()?
        .parse()
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_locale_has_a_language_and_an_encoding() {
        for (name, expected) in [
            ("de_DE.utf8@euro", json!(["de_DE", "UTF-8"])),
            ("C.UTF-8", json!([null, "UTF-8"])),
            ("", json!([null, null])),
        ] {
            let info = describe_locale(name);
            assert_eq!(
                json!([info["defaultlanguage"], info["defaultencoding"]]),
                expected
            );
        }
    }

    #[test]
    fn the_library_names_systemds_version() {
        assert_eq!(systemd_version("libsystemd-shared-252.so"), Some(252));
        assert_eq!(
            systemd_version("libsystemd-shared-256.7-1.fc41.so"),
            Some(256)
        );
        assert_eq!(systemd_version("systemd-udevd"), None);
    }
}
