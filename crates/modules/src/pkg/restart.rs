//! Finds the services that still run code which an upgrade has replaced.

use std::collections::BTreeSet;
use std::fs;

use crate::function::functions;
use crate::reply::Answer;
use crate::text;

/// Where packages put programs and libraries.
const CODE_FOLDERS: [&str; 5] = ["/usr/", "/lib", "/bin/", "/sbin/", "/opt/"];

functions!(
    /// Returns the systemd services that have a process whose program or library has been deleted
    /// or replaced since it started. It reads `/proc`, and needs no package.
    fn services_need_restart() -> Answer<Vec<String>> {
        let mut services = BTreeSet::new();
        for process in fs::read_dir("/proc")?.flatten() {
            // A process may end at any time, and not every entry is one.
            let read = |name| text::read(process.path().join(name)).unwrap_or_default();
            if let Some(service) = service_of(&read("cgroup"))
                && !services.contains(service)
                && runs_deleted_code(&read("maps"))
            {
                services.insert(service.to_owned());
            }
        }
        Ok(services.into_iter().collect())
    }
);

/// The services of users and of containers are not the system's.
fn service_of(cgroups: &str) -> Option<&str> {
    cgroups.lines().find_map(|line| {
        let mut units = line.split_once(":/system.slice/")?.1.split('/');
        units
            .find(|unit| !unit.ends_with(".slice"))?
            .strip_suffix(".service")
    })
}

fn runs_deleted_code(maps: &str) -> bool {
    text::rows(maps).any(|row| match row[..] {
        [_, access, _, _, _, path, .., "(deleted)"] => {
            access.contains('x') && CODE_FOLDERS.iter().any(|folder| path.starts_with(folder))
        }
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_service_of_the_system_is_named() {
        for (cgroups, service) in [
            ("0::/system.slice/ssh.service", Some("ssh")),
            (
                "1:cpu:/\n0::/system.slice/system-pg.slice/pg@15.service/a",
                Some("pg@15"),
            ),
            (
                "0::/system.slice/docker-1.scope/system.slice/ssh.service",
                None,
            ),
            ("0::/user.slice/user-0.slice/user@0.service", None),
        ] {
            assert_eq!(service_of(cgroups), service);
        }
    }

    #[test]
    fn only_deleted_code_counts() {
        assert!(runs_deleted_code(
            "1-2 r-xp 0 08:01 7 /usr/lib/libssl.so.3 (deleted)"
        ));
        assert!(!runs_deleted_code(
            "1-2 r-xp 0 08:01 7 /usr/lib/libssl.so.3\n1-2 r-xp 0 00:01 7 /memfd:jit (deleted)\n\
             1-2 r--p 0 08:01 7 /usr/lib/locale/locale-archive (deleted)"
        ));
    }
}
