//! The state for Python's virtual environments.

use std::path::{Path, PathBuf};

use brine_protocol::{Map, Value};
use serde_json::json;

use super::pip::{check, would_install};
use super::{Outcome, Step};
use crate::archive::Items;
use crate::arguments::parameters;
use crate::file::Absolute;
use crate::function::{Module, functions, wait};
use crate::pip::{Options, Packages, Pip, Place};
use crate::reply::Answer;
use crate::tool::Tool;

pub(super) const MODULE: Module = Module {
    name: "virtualenv",
    doc: "Python's virtual environments.",
    functions: &[],
    added: &[FUNCTIONS],
};

functions!(
    /// Makes a virtual environment in the folder `name`, and installs `requirements` and `pip_pkgs`
    /// in it. It is made by `venv_bin`, or the host's `virtualenv`, or else the `venv` module of
    /// `python`. `clear` makes it anew each time.
    fn managed(
        step: Step,
        name: Absolute,
        making: Making,
        #[keyword] user: Option<String>,
        #[keyword] requirements: Items,
        #[keyword] pip_pkgs: Packages,
        #[keyword] cwd: Option<PathBuf>,
        #[keyword] env_vars: Option<Map<String, Value>>,
        installing: Installing,
    ) -> Answer<Outcome> {
        let folder = name.checked()?;
        let python = folder.join("bin/python");
        let mut outcome = Outcome::done("virtualenv exists");
        if making.clear || !python.exists() {
            if step.is_test() {
                let folder = folder.display();
                return Ok(Outcome::pending(format!(
                    "Virtualenv {folder} is set to be created"
                )));
            }
            wait(making.tool(&step, &folder)?.user(user.as_deref()).output())?;
            let version = Tool::of(&step, "python", python).user(user.as_deref());
            let version = wait(version.args(["-V"]).run())?;
            outcome = Outcome::done("Created new virtualenv")
                .with("new", version.stdout + &version.stderr);
        }
        if requirements.0.is_empty() && pip_pkgs.0.is_empty() {
            return Ok(outcome);
        }
        let place = Place {
            bin_env: Some(folder),
            user,
            cwd,
            env_vars,
        };
        let (pip, options) = (Pip::new(&step, &place)?, installing.into());
        if step.is_test() {
            return Ok(
                match would_install(&pip, &pip_pkgs.0, &requirements, &options) {
                    true => Outcome::pending("Python packages are set to be installed"),
                    false => outcome,
                },
            );
        }
        let before = pip.freeze()?;
        let installed = pip.install(&pip_pkgs.0, &requirements, &options, &[]);
        if let Err(error) = installed.and_then(|ended| check(&ended)) {
            outcome = Outcome::failed(error.to_string()).with_all(outcome.changes);
        }
        let after = pip.freeze()?;
        // Salt reports no packages as an empty text.
        let only_in = |these: &[String], others: &[String]| {
            let lines = Vec::from_iter(these.iter().filter(|line| !others.contains(line)));
            if lines.is_empty() {
                json!("")
            } else {
                json!(lines)
            }
        };
        let packages = json!({"new": only_in(&after, &before), "old": only_in(&before, &after)});
        Ok(outcome.with_all((before != after).then(|| ("packages".into(), packages))))
    }
);

parameters!(
    struct Making {
        #[keyword]
        venv_bin: Option<String>,
        #[keyword]
        python: Option<String>,
        #[keyword]
        system_site_packages: bool,
        #[keyword]
        clear: bool,
        #[keyword]
        prompt: Option<String>,
        #[keyword]
        _use_vt: bool,
    }
);

impl Making {
    fn tool(&self, step: &Step, folder: &Path) -> Answer<Tool> {
        let find = |name: &str| {
            step.context
                .which(name)
                .ok_or(format!("this host has no {name}"))
        };
        let maker = match self.venv_bin.as_deref() {
            Some("venv" | "pyvenv") => None,
            Some(name) => Some(find(name)?),
            None => find("virtualenv").ok(),
        };
        let python = self.python.as_deref();
        let tool = match maker {
            Some(program) => Tool::of(step, "virtualenv", program)
                .args(python.map(|python| format!("--python={python}"))),
            None => Tool::of(step, "venv", find(python.unwrap_or("python3"))?).args(["-m", "venv"]),
        };
        Ok(tool
            .args(
                self.system_site_packages
                    .then_some("--system-site-packages"),
            )
            .args(self.clear.then_some("--clear"))
            .args(self.prompt.iter().map(|text| format!("--prompt={text}")))
            .args([folder]))
    }
}

parameters!(
    struct Installing {
        #[keyword]
        index_url: Option<String>,
        #[keyword]
        extra_index_url: Items,
        #[keyword]
        proxy: Option<String>,
        #[keyword]
        pre_releases: bool,
        #[keyword]
        no_deps: bool,
        #[keyword]
        no_binary: Items,
        #[keyword]
        pip_upgrade: bool,
        #[keyword]
        pip_ignore_installed: bool,
        #[keyword]
        pip_exists_action: Option<String>,
        #[keyword]
        pip_no_cache_dir: bool,
        #[keyword]
        pip_cache_dir: Option<String>,
    }
);

impl From<Installing> for Options {
    fn from(given: Installing) -> Self {
        Self {
            index_url: given.index_url,
            extra_index_url: given.extra_index_url,
            proxy: given.proxy,
            pre_releases: given.pre_releases,
            no_deps: given.no_deps,
            no_binary: given.no_binary,
            upgrade: given.pip_upgrade,
            ignore_installed: given.pip_ignore_installed,
            exists_action: given.pip_exists_action,
            no_cache_dir: given.pip_no_cache_dir,
            cache_dir: given.pip_cache_dir,
            ..Self::default()
        }
    }
}
