//! Mounts, swap space and `/etc/fstab`.

pub(crate) mod active;
pub(crate) mod compare;
pub(crate) mod table;

use std::fs;
use std::os::unix::fs::lchown;
use std::path::Path;

use brine_os::files::About;
use brine_protocol::{Map, Value};
use nix::unistd::User;
use serde_json::json;

use self::active::Mounted;
use self::table::Options;
use crate::arguments::parameters;
use crate::config_file;
use crate::function::{Module, functions, wait};
use crate::job::Job;
use crate::reply::Answer;
use crate::tool::Tool;

pub(crate) const MODULE: Module = Module {
    name: "mount",
    doc: "Mounts, swap space and `/etc/fstab`. `name` is a mount point, and `opts` is a list or a text with\n\
          commas. A function fails with what `mount`, `umount`, `swapon` or `swapoff` said. The `password`\n\
          among the options of a CIFS share is kept off the command line.",
    functions: &[],
    added: &[FUNCTIONS, table::FUNCTIONS],
};

parameters!(
    pub(crate) struct Request {
        pub(crate) name: String,
        pub(crate) device: Option<String>,
        pub(crate) mkmnt: bool,
        #[default("")]
        pub(crate) fstype: String,
        #[default("defaults")]
        pub(crate) opts: Options,
        pub(crate) user: Option<String>,
    }
);

functions!(
    /// Returns `device`, `fstype` and `opts` for each mount point. `extended` moves the file system's own
    /// options to `superopts`, and adds the ids, the `root`, `device_uuid` and `device_label`.
    fn active(extended: bool) -> Answer<Value> {
        let all = Mounted::all()?;
        Ok(all
            .iter()
            .map(|one| (&one.name, one.describe(extended)))
            .collect())
    }

    /// Returns whether something is mounted there.
    fn is_mounted(name: String) -> Answer<bool> {
        Ok(Mounted::at(&name)?.is_some())
    }

    /// Mounts `device`, or without one what the fstab has for `name`. `mkmnt` creates the mount point.
    fn mount(job: Job, request: Request) -> Answer<bool> {
        request.run(&job, false).map(|()| true)
    }

    /// Gives a mount new options, or mounts it.
    fn remount(job: Job, request: Request) -> Answer<bool> {
        request
            .run(&job, Mounted::at(&request.name)?.is_some())
            .map(|()| true)
    }

    /// Unmounts `name`; with `device`, only if that is what is mounted there. `lazy` detaches it even if
    /// it is in use.
    fn umount(
        job: Job,
        name: String,
        device: Option<String>,
        user: Option<String>,
        #[keyword] lazy: bool,
    ) -> Answer<bool> {
        let mounted =
            Mounted::at(&name)?.ok_or_else(|| format!("{name} does not have anything mounted"))?;
        if let Some(device) = device
            && !compare::holds(&job, &mounted, &device)?
        {
            return Err(format!("{name} has {} mounted, not {device}", mounted.device).into());
        }
        detach(&job, &name, user.as_deref(), lazy).map(|()| true)
    }

    /// Returns `type`, `size`, `used` and `priority` for each swap space that is in use.
    fn swaps() -> Answer<Map<String, Value>> {
        Ok(active::swaps())
    }

    /// Starts to use a swap space. Returns its `stats`, and whether it is `new`.
    fn swapon(job: Job, name: String, priority: Option<i32>) -> Answer<Value> {
        let is_new = active::swap(&job, &name).is_none();
        if is_new {
            start_swap(&job, &name, priority)?;
        }
        Ok(json!({"stats": active::swap(&job, &name), "new": is_new}))
    }

    /// Stops using a swap space. Returns `True`, or `None` if it was not in use.
    fn swapoff(job: Job, name: String) -> Answer<Option<bool>> {
        if active::swap(&job, &name).is_none() {
            return Ok(None);
        }
        wait(Tool::new(&job, "swapoff")?.args(["--", &name]).output()).map(|_| Some(true))
    }
);

impl Request {
    /// Creates the mount point, if that was asked for and it is missing.
    pub(crate) fn prepare(&self) -> Answer<()> {
        let path = Path::new(&self.name);
        config_file::check_links(path)?;
        if self.mkmnt && !path.exists() {
            let find = |name| {
                User::from_name(name)
                    .ok()
                    .flatten()
                    .ok_or_else(|| format!("there is no user {name}"))
            };
            let owner = self.user.as_deref().map(find).transpose()?;
            fs::create_dir_all(path).about("create", path)?;
            lchown(path, owner.map(|user| user.uid.as_raw()), None)
                .about("change the owner of", path)?;
        }
        Ok(())
    }

    pub(crate) fn run(&self, job: &Job, is_remount: bool) -> Answer<()> {
        self.prepare()?;
        let mut tool = Tool::new(job, "mount")?.user(self.user.as_deref());
        let mut opts = Vec::from_iter(is_remount.then_some("remount"));
        for opt in &self.opts.0 {
            match opt.split_once('=') {
                Some(("password" | "pass", secret)) if matches!(&*self.fstype, "cifs" | "smb3") => {
                    tool = tool.env("PASSWD", secret)
                }
                // Without a device, it would be added to the options that the fstab has.
                _ if opt == "defaults" && self.device.is_none() => {}
                _ => opts.push(opt),
            }
        }
        if !opts.is_empty() {
            tool = tool.args(["-o", &opts.join(",")]);
        }
        if !self.fstype.is_empty() {
            tool = tool.args(["-t", &self.fstype]);
        }
        // A FUSE mount leaves a daemon behind, which would hold a pipe open.
        wait(
            tool.args(["--"])
                .args(&self.device)
                .args([&self.name])
                .complete(),
        )
    }
}

pub(crate) fn detach(job: &Job, name: &str, user: Option<&str>, lazy: bool) -> Answer<()> {
    config_file::check_links(name.as_ref())?;
    let tool = Tool::new(job, "umount")?
        .user(user)
        .args(lazy.then_some("-l"));
    wait(tool.args(["--", name]).complete())
}

pub(crate) fn start_swap(job: &Job, name: &str, priority: Option<i32>) -> Answer<()> {
    let tool =
        Tool::new(job, "swapon")?.args(priority.map(|priority| format!("--priority={priority}")));
    wait(tool.args(["--", name]).complete())
}
