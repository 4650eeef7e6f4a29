//! States of mounts, swap space and `/etc/fstab`.

mod mounted;

use std::path::PathBuf;

use brine_edits::fstab::Entry;
use brine_os::log::Chain;
use brine_protocol::Value;

use super::{Outcome, Step};
use crate::function::{Module, functions};
use crate::mount::active::{self, Mounted};
use crate::mount::compare::{device_path, holds};
use crate::mount::table::{self, Edit, Options, Table};
use crate::mount::{Request, detach, start_swap};
use crate::reply::Answer;

pub(super) const MODULE: Module = Module {
    name: "mount",
    doc: "Mounts, swap space, and their entries in `/etc/fstab` or the file `config`. `match_on` is that of the\n\
          function [`mount.set_fstab`](functions.md#mountset_fstab).",
    functions: &[],
    added: &[FUNCTIONS, mounted::FUNCTIONS],
};

functions!(
    /// Unmounts `name`; with `device`, only if that is what is mounted there. `persist` also removes its
    /// entry.
    fn unmounted(
        step: Step,
        name: String,
        device: Option<String>,
        #[default("/etc/fstab")] config: PathBuf,
        persist: bool,
        user: Option<String>,
    ) -> Answer<Outcome> {
        let name = table::plain(&name);
        Report::of(&step, format!("{name} is already unmounted"), |report| {
            // A device that does not exist is not the one that is mounted.
            let is_meant = |mounted: &Mounted| {
                device
                    .as_ref()
                    .is_none_or(|device| holds(&step, mounted, device).unwrap_or(false))
            };
            if Mounted::at(&name)?.as_ref().is_some_and(is_meant) {
                report.act(format!("unmount {name}"), ("umount", true.into()), || {
                    detach(&step, &name, user.as_deref(), false)
                })?;
            }
            if persist && table::remove(&config, &name, device.as_deref(), step.is_test())? {
                report.note(
                    format!("remove {name} from the fstab"),
                    ("persist", "purged".into()),
                );
            }
            Ok(())
        })
    }

    /// Uses a device or a file as swap space. `persist` adds an entry, unless it has one.
    fn swap(
        step: Step,
        name: String,
        #[default("True")] persist: bool,
        table: Table,
    ) -> Answer<Outcome> {
        Report::of(&step, format!("Swap {name} already active"), |report| {
            if active::swap(&step, &name).is_none() {
                report.act(
                    format!("activate the swap {name}"),
                    ("swap", true.into()),
                    || start_swap(&step, &name, None),
                )?;
                if let Some(Value::Object(figures)) = active::swap(&step, &name) {
                    report.outcome.changes = figures;
                }
            }
            let is_own = |old: &Entry| {
                old.fstype == "swap"
                    && (old.device == name
                        || device_path(&step, &name)
                            .is_some_and(|path| device_path(&step, &old.device) == Some(path)))
            };
            if persist && !table::read(&table.config)?.iter().any(is_own) {
                let entry = table::entry(
                    "none",
                    &name,
                    "swap".into(),
                    Options(vec!["defaults".into()]),
                )?;
                report.persist(table.set(&entry, false, step.is_test())?, &name, "update");
            }
            Ok(())
        })
    }

    /// Writes an entry for the device `name` and the mount point `fs_file`. `not_change` keeps an older
    /// entry as it is. With `mount`, an entry that is new is also mounted.
    fn fstab_present(
        step: Step,
        name: String,
        fs_file: String,
        fs_vfstype: String,
        #[default("defaults")] fs_mntops: Options,
        #[default("0")] fs_freq: u32,
        #[default("0")] fs_passno: u32,
        table: Table,
        #[default("True")] mount: bool,
        not_change: bool,
    ) -> Answer<Outcome> {
        let entry = Entry {
            dump: fs_freq,
            pass_num: fs_passno,
            ..table::entry(&fs_file, &name, fs_vfstype, fs_mntops)?
        };
        Report::of(
            &step,
            format!("{fs_file} entry was already in {}", table.config.display()),
            |report| {
                let edit = table.set(&entry, not_change, step.is_test())?;
                report.persist(edit, &fs_file, "change");
                if mount
                    && edit == Edit::Added
                    && entry.fstype != "swap"
                    && Mounted::at(&entry.name)?.is_none()
                    && !step.is_test()
                {
                    request(&entry, false, None).run(&step, false)?;
                }
                Ok(())
            },
        )
    }

    /// Removes the entry for the device `name` and the mount point `fs_file`.
    fn fstab_absent(
        step: Step,
        name: String,
        fs_file: String,
        #[default("/etc/fstab")] config: PathBuf,
    ) -> Answer<Outcome> {
        Report::of(
            &step,
            format!("{fs_file} entry is already missing in {}", config.display()),
            |report| {
                if table::remove(&config, &fs_file, Some(&name), step.is_test())? {
                    report.note(
                        format!("remove {fs_file} from the fstab"),
                        ("persist", "removed".into()),
                    );
                }
                Ok(())
            },
        )
    }
);

fn request(entry: &Entry, mkmnt: bool, user: Option<String>) -> Request {
    Request {
        name: entry.name.clone(),
        device: Some(entry.device.clone()),
        mkmnt,
        fstype: entry.fstype.clone(),
        opts: Options(entry.opts.clone()),
        user,
    }
}

/// Collects what a state does, so that a failure still reports the changes before it.
struct Report {
    is_test: bool,
    actions: Vec<String>,
    outcome: Outcome,
}

impl Report {
    /// `quiet` is the comment if `work` finds nothing to do.
    fn of(
        step: &Step,
        quiet: String,
        work: impl FnOnce(&mut Self) -> Answer<()>,
    ) -> Answer<Outcome> {
        let mut report = Self {
            is_test: step.is_test(),
            actions: Vec::new(),
            outcome: Outcome::done(quiet),
        };
        let ended = work(&mut report);
        let actions = report.actions.join(", and ");
        let (result, comment) = match ended {
            Err(failure) if actions.is_empty() => return Err(failure),
            Err(failure) => (Some(false), Chain(&*failure).to_string()),
            Ok(()) if actions.is_empty() => return Ok(report.outcome),
            Ok(()) if report.is_test => (None, format!("Would {actions}")),
            Ok(()) => (Some(true), format!("Had to {actions}")),
        };
        Ok(Outcome {
            result,
            comment,
            ..report.outcome
        })
    }

    fn note(&mut self, action: String, (name, change): (&str, Value)) {
        self.actions.push(action);
        if !self.is_test {
            self.outcome.changes.insert(name.to_owned(), change);
        }
    }

    /// Does `work`, unless this is a dry run.
    fn act(
        &mut self,
        action: String,
        change: (&str, Value),
        work: impl FnOnce() -> Answer<()>,
    ) -> Answer<()> {
        if !self.is_test {
            work()?;
        }
        self.note(action, change);
        Ok(())
    }

    /// Salt's states differ in their word for an entry that was `replaced`.
    fn persist(&mut self, edit: Edit, name: &str, replaced: &str) {
        match edit {
            Edit::None => {}
            Edit::Added => self.note(
                format!("add {name} to the fstab"),
                ("persist", "new".into()),
            ),
            Edit::Replaced => self.note(
                format!("update {name} in the fstab"),
                ("persist", replaced.into()),
            ),
        }
    }
}
