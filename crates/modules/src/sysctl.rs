//! The kernel's parameters.

use std::fs;
use std::path::{Path, PathBuf};

use brine_edits::sysctl;
use brine_os::files::About;
use brine_protocol::{Map, Value};

use crate::function::{Module, functions, wait};
use crate::job::Job;
use crate::reply::Answer;
use crate::tool::Tool;
use crate::{config_file, staged, text};

pub(crate) const MODULE: Module = Module {
    name: "sysctl",
    doc: "The kernel's parameters. They are read from `/proc/sys`, and set with the program `sysctl`.",
    functions: &[],
    added: &[FUNCTIONS],
};

const ROOT: &str = "/proc/sys";

functions!(
    /// Returns the value of a parameter, as text.
    fn get(name: String) -> Answer<String> {
        let path = locate(&name)?;
        Ok(fs::read_to_string(&path)
            .about("read", &path)?
            .trim()
            .to_owned())
    }

    /// Returns every parameter that can be read, or those that `config_file` sets.
    fn show(config_file: Option<PathBuf>) -> Answer<Value> {
        if let Some(path) = config_file {
            return Ok(sysctl::parse(&config_file::read(&path)?).collect());
        }
        let mut values = Map::new();
        for path in glob::glob(&format!("{ROOT}/**/*"))?.flatten() {
            // Reading this one makes every processor flush its counters.
            if !path.ends_with("stat_refresh")
                && let Some(value) = text::read(&path)
            {
                values.insert(
                    sysctl::name(&path.strip_prefix(ROOT)?.to_string_lossy()),
                    value.into(),
                );
            }
        }
        Ok(values.into())
    }

    /// Sets a parameter until the next boot. Returns its name with the value.
    fn assign(job: Job, name: String, value: String) -> Answer<Value> {
        write(&job, &name, &value)?;
        Ok(Value::from_iter([(name, value)]))
    }

    /// Sets a parameter now and in the file `config`. Returns `Updated` or `Already set`. The file is
    /// by default `/etc/sysctl.d/99-salt.conf` under systemd, and otherwise `/etc/sysctl.conf`.
    fn persist(
        job: Job,
        name: String,
        value: String,
        config: Option<PathBuf>,
    ) -> Answer<&'static str> {
        let has_changed = settle(&job, &name, &value, config, false)?;
        Ok(if has_changed {
            "Updated"
        } else {
            "Already set"
        })
    }
);

fn locate(name: &str) -> Answer<PathBuf> {
    Ok(Path::new(ROOT).join(sysctl::path(name)?))
}

fn write(job: &Job, name: &str, value: &str) -> Answer<()> {
    if !locate(name)?.is_file() {
        return Err(format!("sysctl {name} does not exist").into());
    }
    let tool = Tool::new(job, "sysctl")?.args(["-w", &format!("{name}={}", value.trim())]);
    // Older versions exit with 0 when the kernel refuses the value.
    wait(tool.output_if(|ended| ended.retcode == 0 && ended.stderr.is_empty())).map(drop)
}

/// Returns whether the kernel or the file lacks the value. Unless `is_test`, both then get it.
pub(crate) fn settle(
    job: &Job,
    name: &str,
    value: &str,
    config: Option<PathBuf>,
    is_test: bool,
) -> Answer<bool> {
    let config = config.unwrap_or_else(|| match config_file::has_systemd() {
        true => "/etc/sysctl.d/99-salt.conf".into(),
        false => "/etc/sysctl.conf".into(),
    });
    let edit = |old: &str| {
        let old = if old.is_empty() {
            "#\n# Kernel sysctl configuration\n#\n"
        } else {
            old
        };
        Ok(sysctl::set(old, name, value)?)
    };
    let needs_line = config_file::edit(&config, true, edit)?;
    let needs_value = !text::read(locate(name)?).is_some_and(|now| sysctl::is_same(&now, value));
    // The kernel comes first, so that a value that it refuses is not kept for the next boot.
    if needs_value && !is_test {
        write(job, name, value)?;
    }
    if needs_line && !is_test {
        let folder = staged::folder_of(&config);
        fs::create_dir_all(folder).about("create", folder)?;
        config_file::edit(&config, false, edit)?;
    }
    Ok(needs_line || needs_value)
}
