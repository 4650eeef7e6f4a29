//! Python packages, through pip.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use brine_protocol::{Map, Value};
use tempfile::TempPath;

use crate::archive::Items;
use crate::arguments::{Parameter, parameters};
use crate::function::{Module, functions, wait};
use crate::job::Job;
use crate::process::Ended;
use crate::reply::{Answer, Reply, invalid};
use crate::signature::Reading;
use crate::source::{Source, Verification};
use crate::text::plain;
use crate::tool::Tool;

pub(crate) const MODULE: Module = Module {
    name: "pip",
    doc: "Python packages, through pip, which runs as `user`. `bin_env` is a virtual environment, a `pip` or\n\
          a `python`; without it, the host's `pip3` is used. `requirements` are paths or `salt://` URLs.\n\
          The URLs of indexes and of the proxy reach pip through its environment, so they may hold a password.",
    functions: &[],
    added: &[FUNCTIONS],
};

functions!(
    /// Installs `pkgs` and `requirements`, and returns pip's `retcode`, `stdout` and `stderr`.
    fn install(
        job: Job,
        pkgs: Packages,
        requirements: Items,
        place: Place,
        options: Options,
    ) -> Answer<Reply> {
        let pip = Pip::new(&job, &place)?;
        pip.install(&pkgs.0, &requirements, &options, &[])
            .map(reply)
    }

    /// Removes `pkgs` and `requirements`, and returns pip's `retcode`, `stdout` and `stderr`.
    fn uninstall(job: Job, pkgs: Packages, requirements: Items, place: Place) -> Answer<Reply> {
        Pip::new(&job, &place)?
            .uninstall(&pkgs.0, &requirements)
            .map(reply)
    }

    /// Returns the version of each installed package, or of those whose name starts with `prefix`.
    fn list(job: Job, #[default("")] prefix: String, place: Place) -> Answer<Reply> {
        let packages = Pip::new(&job, &place)?.installed()?.into_iter();
        let packages = packages.filter(|(name, _)| name.starts_with(&normalize(&prefix)));
        Ok(Reply::data(Value::from_iter(packages)))
    }

    /// Returns the installed packages as lines of a requirements file.
    fn freeze(job: Job, place: Place) -> Answer<Vec<String>> {
        Pip::new(&job, &place)?.freeze()
    }

    /// Returns the version of pip.
    fn version(job: Job, place: Place) -> Answer<Option<String>> {
        let said = wait(Pip::new(&job, &place)?.tool.args(["--version"]).output())?;
        Ok(said.split(' ').nth(1).map(str::to_owned))
    }
);

parameters!(
    /// Which pip runs, and how.
    pub(crate) struct Place {
        pub(crate) bin_env: Option<PathBuf>,
        #[keyword]
        pub(crate) user: Option<String>,
        #[keyword]
        pub(crate) cwd: Option<PathBuf>,
        #[keyword]
        pub(crate) env_vars: Option<Map<String, Value>>,
    }
);

parameters!(
    #[derive(Default)]
    pub(crate) struct Options {
        #[keyword]
        pub(crate) upgrade: bool,
        #[keyword]
        pub(crate) force_reinstall: bool,
        #[keyword]
        pub(crate) ignore_installed: bool,
        #[keyword]
        pub(crate) no_deps: bool,
        #[keyword]
        pub(crate) pre_releases: bool,
        #[keyword]
        pub(crate) no_index: bool,
        #[keyword]
        pub(crate) no_cache_dir: bool,
        #[keyword]
        pub(crate) editable: Items,
        #[keyword]
        pub(crate) index_url: Option<String>,
        #[keyword]
        pub(crate) extra_index_url: Items,
        #[keyword]
        pub(crate) find_links: Items,
        #[keyword]
        pub(crate) trusted_host: Items,
        #[keyword]
        pub(crate) no_binary: Items,
        #[keyword]
        pub(crate) proxy: Option<String>,
        #[keyword]
        pub(crate) cert: Option<String>,
        #[keyword]
        pub(crate) cache_dir: Option<String>,
        #[keyword]
        pub(crate) exists_action: Option<String>,
        #[keyword]
        pub(crate) timeout: Option<String>,
        #[keyword]
        pub(crate) extra_args: Vec<String>,
    }
);

/// As [`Items`], but the comma of `name>=1,<2` separates nothing.
pub(crate) struct Packages(pub(crate) Vec<String>);

impl Parameter for Packages {
    const EXPECTED: &'static str = Items::EXPECTED;
    const READING: Reading = Items::READING;

    fn from_value(value: Value) -> Option<Self> {
        let mut packages: Vec<String> = Vec::new();
        for item in Items::from_value(value)?.0 {
            let is_open = |last: &str| last.matches('[').count() > last.matches(']').count();
            match packages.last_mut() {
                Some(last) if item.starts_with(['<', '>', '=', '!', '~']) || is_open(last) => {
                    *last += &format!(",{item}");
                }
                _ => packages.push(item),
            }
        }
        Some(Self(packages))
    }

    fn absent() -> Option<Self> {
        Some(Self(Vec::new()))
    }
}

/// The version of each package, by its normalized name.
pub(crate) type Versions = BTreeMap<String, String>;

pub(crate) struct Pip<'a> {
    job: &'a Job,
    user: Option<&'a str>,
    tool: Tool,
    /// The folder that is listed and installed into, in the place of the environment.
    target: Option<&'a Path>,
}

impl<'a> Pip<'a> {
    pub(crate) fn new(job: &'a Job, place: &'a Place) -> Answer<Self> {
        let which = |name: &Path| job.context.which(name.to_str()?);
        let program = match place.bin_env.as_deref() {
            Some(folder) if folder.is_dir() => which(&folder.join("bin/python")),
            Some(program) => which(program),
            None => ["pip3", "pip"].iter().find_map(|name| which(name.as_ref())),
        };
        let program = program.ok_or_else(|| match &place.bin_env {
            Some(path) => format!(
                "{} is neither a pip nor a virtual environment",
                path.display()
            ),
            None => "this host has no pip".into(),
        })?;
        let name = program.file_name().unwrap_or_default().to_string_lossy();
        let module: &[_] = if name.starts_with("py") {
            &["-m", "pip"]
        } else {
            &[]
        };
        let user = place.user.as_deref();
        let mut tool = (Tool::of(job, "pip", program).args(module).user(user))
            .cwd(place.cwd.as_deref().unwrap_or("/".as_ref()))
            .env("LC_ALL", "C.UTF-8")
            .env("PIP_DISABLE_PIP_VERSION_CHECK", "1")
            .env("PIP_NO_INPUT", "1");
        for (name, value) in place.env_vars.iter().flatten() {
            tool = tool.env(name, &*plain(value));
        }
        Ok(Self {
            job,
            user,
            tool,
            target: None,
        })
    }

    pub(crate) fn with_target(self, target: Option<&'a Path>) -> Self {
        Self { target, ..self }
    }

    /// For dry runs only. With `--target`, pip takes nothing as installed; this one finds the
    /// target's packages on its path, and is not stopped by a Python that the system manages.
    pub(crate) fn for_dry_run(&self) -> Self {
        let mut tool = self.tool.clone();
        if let Some(target) = self.target {
            tool = tool
                .env("PYTHONPATH", target)
                .env("PIP_BREAK_SYSTEM_PACKAGES", "1");
        }
        Self {
            tool,
            target: None,
            ..*self
        }
    }

    fn target_option(&self, name: &str) -> Option<String> {
        Some(format!("--{name}={}", self.target?.display()))
    }

    pub(crate) fn installed(&self) -> Answer<Versions> {
        let list = self.tool.clone().args(["list", "--format=json"]);
        let said = wait(list.args(self.target_option("path")).output())?;
        let packages: Vec<Value> = serde_json::from_str(said.lines().next().unwrap_or_default())?;
        let pair = |package: &Value| {
            (
                normalize(&plain(&package["name"])),
                plain(&package["version"]).into(),
            )
        };
        Ok(packages.iter().map(pair).collect())
    }

    pub(crate) fn freeze(&self) -> Answer<Vec<String>> {
        let said = wait(self.tool.clone().args(["freeze", "--all"]).output())?;
        Ok(said.lines().map(str::to_owned).collect())
    }

    /// `flags` are more options for pip.
    pub(crate) fn install(
        &self,
        packages: &[String],
        requirements: &Items,
        options: &Options,
        flags: &[&str],
    ) -> Answer<Ended> {
        if packages.is_empty() && requirements.0.is_empty() && options.editable.0.is_empty() {
            return Err(invalid("give pkgs, requirements or editable"));
        }
        let mut tool = self.tool.clone().args(["install"]).args(flags);
        tool = tool.args(self.target_option("target"));
        for (flag, is_on) in [
            ("--upgrade", options.upgrade),
            ("--force-reinstall", options.force_reinstall),
            ("--ignore-installed", options.ignore_installed),
            ("--no-deps", options.no_deps),
            ("--pre", options.pre_releases),
            ("--no-index", options.no_index),
            ("--no-cache-dir", options.no_cache_dir),
        ] {
            tool = tool.args(is_on.then_some(flag));
        }
        for (option, values) in [
            ("editable", &*options.editable.0),
            ("trusted-host", &options.trusted_host.0),
            ("no-binary", &options.no_binary.0),
            ("cert", options.cert.as_slice()),
            ("cache-dir", options.cache_dir.as_slice()),
            ("exists-action", options.exists_action.as_slice()),
            ("timeout", options.timeout.as_slice()),
        ] {
            tool = tool.args(values.iter().map(|value| format!("--{option}={value}")));
        }
        for (variable, urls) in [
            ("PIP_INDEX_URL", options.index_url.as_slice()),
            ("PIP_EXTRA_INDEX_URL", &options.extra_index_url.0),
            ("PIP_FIND_LINKS", &options.find_links.0),
            ("PIP_PROXY", options.proxy.as_slice()),
        ] {
            if !urls.is_empty() {
                tool = tool.env(variable, urls.join(" "));
            }
        }
        self.run(tool.args(&options.extra_args), packages, requirements)
    }

    pub(crate) fn uninstall(&self, packages: &[String], requirements: &Items) -> Answer<Ended> {
        self.run(
            self.tool.clone().args(["uninstall", "--yes"]),
            packages,
            requirements,
        )
    }

    fn run(&self, mut tool: Tool, packages: &[String], requirements: &Items) -> Answer<Ended> {
        let mut copies: Vec<TempPath> = Vec::new();
        for name in &requirements.0 {
            let source = Source::new(name);
            let path = if !name.starts_with("salt://") {
                name.into()
            } else if self.user.is_none() && self.job.runas.is_none() {
                source.fetch(&self.job.scoped()?, &Verification::default())?
            } else {
                copies
                    .push_mut(source.lend(self.job, self.user)?)
                    .to_path_buf()
            };
            tool = tool.args([Path::new("--requirement"), &path]);
        }
        wait(tool.args(["--"]).args(packages).run())
    }
}

fn reply(ended: Ended) -> Reply {
    let retcode = ended.retcode;
    Reply::new(ended.into_value(), retcode)
}

/// The one spelling of a package's name, as PEP 503 defines it.
pub(crate) fn normalize(name: &str) -> String {
    let mut letters: Vec<_> = name
        .to_lowercase()
        .replace(['_', '.'], "-")
        .chars()
        .collect();
    letters.dedup_by(|next, last| (*next, *last) == ('-', '-'));
    letters.into_iter().collect()
}
