//! The state of a file system that is to be mounted.

use std::path::Path;

use brine_edits::fstab::{Entry, is_same_path};
use brine_pattern::Regexp;

use super::{Outcome, Report, Step, request};
use crate::arguments::parameters;
use crate::function::functions;
use crate::mount::active::Mounted;
use crate::mount::compare::{has_option, holds};
use crate::mount::table::{self, Options, Table};
use crate::mount::{Request, detach};
use crate::reply::Answer;

parameters!(
    /// What may differ in a mount without a remount.
    struct Tolerance {
        device_name_regex: Vec<Regexp>,
        hidden_opts: Option<Options>,
        extra_mount_invisible_options: Vec<String>,
        extra_mount_invisible_keys: Vec<String>,
    }
);

functions!(
    /// Mounts `device` at `name`. `mkmnt` creates the mount point, `persist` writes the entry, and
    /// `mount: False` leaves the mounts as they are.
    ///
    /// Another device that is mounted there is unmounted first, unless it matches one of
    /// `device_name_regex`. The mount is remounted if it lacks one of `opts`, if it has an option that its
    /// entry loses, or if a state that it watches has changed something. NFS and FUSE are unmounted for
    /// that, which fails while they are in use. `hidden_opts` and the two `extra_` lists name options that
    /// the kernel does not report.
    fn mounted(
        step: Step,
        name: String,
        device: String,
        fstype: String,
        mkmnt: bool,
        #[default("defaults")] opts: Options,
        #[default("0")] dump: u32,
        #[default("0")] pass_num: u32,
        table: Table,
        #[default("True")] persist: bool,
        #[default("True")] mount: bool,
        user: Option<String>,
        tolerance: Tolerance,
    ) -> Answer<Outcome> {
        let entry = Entry {
            dump,
            pass_num,
            ..table::entry(&name, &device, fstype, opts)?
        };
        let request = request(&entry, mkmnt, user);
        let mut old_opts = Vec::new();
        if persist {
            // An entry that cannot be written is refused before anything is mounted.
            table.set(&entry, false, true)?;
            let old = table::read(&table.config)?
                .into_iter()
                .rfind(|old| is_same_path(&old.name, &entry.name));
            old_opts.extend(old.into_iter().flat_map(|old| old.opts));
        }
        let quiet = if mount {
            "Target was already mounted"
        } else {
            "Nothing to do, as 'mount' is off"
        };
        Report::of(&step, quiet.into(), |report| {
            let name = &entry.name;
            match Mounted::at(name)? {
                Some(now) if mount && tolerance.has_device(&step, &now, &entry)? => {
                    refresh(
                        &step,
                        report,
                        &request,
                        &tolerance.differences(&now, &entry.opts, &old_opts),
                    )?;
                }
                now if mount => attach(&step, report, &request, now)?,
                None if mkmnt && !Path::new(name).exists() => {
                    report.act(format!("create {name}"), ("mkmnt", true.into()), || {
                        request.prepare()
                    })?;
                }
                _ => {}
            }
            if persist {
                report.persist(table.set(&entry, false, step.is_test())?, name, "update");
            }
            Ok(())
        })
    }
);

fn attach(
    step: &Step,
    report: &mut Report,
    request: &Request,
    other: Option<Mounted>,
) -> Answer<()> {
    let Request { name, user, .. } = request;
    if let Some(Mounted { device, .. }) = other {
        let change = format!("Forced unmount because devices don't match. Current: {device}");
        report.act(
            format!("unmount {device}"),
            ("umount", change.into()),
            || detach(step, name, user.as_deref(), false),
        )?;
    }
    report.act(format!("mount {name}"), ("mount", true.into()), || {
        match request.mkmnt || Path::new(name).exists() {
            true => request.run(step, false),
            false => Err("Mount directory is not present".into()),
        }
    })
}

fn refresh(
    step: &Step,
    report: &mut Report,
    request: &Request,
    differences: &[&str],
) -> Answer<()> {
    let Request {
        name, fstype, user, ..
    } = request;
    let cause = match differences {
        [] if step.is_triggered() => "a watched state changed".to_owned(),
        [] => return Ok(()),
        _ => format!("options ({}) changed", differences.join(",")),
    };
    let needs_unmount = !differences.is_empty()
        && ["nfs", "cvfs", "fuse"]
            .iter()
            .any(|kind| fstype.starts_with(kind));
    let how = if needs_unmount {
        "unmount and mount"
    } else {
        "remount"
    };
    let change = ("umount", format!("Forced {how} because {cause}").into());
    report.act(
        format!("{how} {name} because {cause}"),
        change,
        || match needs_unmount {
            true => detach(step, name, user.as_deref(), false),
            false => request.run(step, true),
        },
    )?;
    match needs_unmount && !step.is_test() {
        true => request.run(step, false),
        false => Ok(()),
    }
}

impl Tolerance {
    fn has_device(&self, step: &Step, now: &Mounted, entry: &Entry) -> Answer<bool> {
        for pattern in &self.device_name_regex {
            if pattern.matches_start(now.device.as_bytes())? {
                return Ok(true);
            }
        }
        // In a dry run, an earlier state may not have made the device yet.
        holds(step, now, &entry.device).or_else(|failure| {
            if step.is_test() {
                Ok(false)
            } else {
                Err(failure)
            }
        })
    }

    /// The options that the mount lacks, and those of its old entry that it should lose.
    fn differences<'a>(
        &self,
        now: &Mounted,
        wanted: &'a [String],
        old: &'a [String],
    ) -> Vec<&'a str> {
        let key = |opt: &'a str| opt.split_once('=').map_or(opt, |(key, _)| key);
        let hidden = self.hidden_opts.iter().flat_map(|opts| &opts.0);
        let hidden = hidden
            .chain(&self.extra_mount_invisible_options)
            .chain(&self.extra_mount_invisible_keys);
        let missing = wanted
            .iter()
            .filter(|opt| has_option(now, opt) == Some(false));
        let dropped = old.iter().filter(|opt| {
            !wanted.iter().any(|kept| key(kept) == key(opt)) && has_option(now, opt) == Some(true)
        });
        let all = missing.chain(dropped).map(String::as_str);
        all.filter(|opt| !hidden.clone().any(|name| name == opt || name == key(opt)))
            .collect()
    }
}
