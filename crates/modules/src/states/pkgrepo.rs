//! States for the repositories of apt and dnf.

mod apt;
mod dnf;
mod key;

use std::path::{Path, PathBuf};

use brine_os::files::About;
use brine_protocol::{Map, Value};

use super::{Outcome, Step};
use crate::dispatch;
use crate::function::{Module, functions};
use crate::reply::{Answer, invalid, lacking};
use crate::state::COMMON;
use crate::text::plain;

pub(super) const MODULE: Module = Module {
    name: "pkgrepo",
    doc: "The repositories of apt and dnf. For apt, `name` is a line such as\n\
          `deb [signed-by=/etc/apt/keyrings/app.gpg] https://example.com/apt stable main`. For dnf, it is the\n\
          repository's ID. A repository in one of apt's `.sources` files is recognized, but not edited.",
    functions: &[],
    added: &[FUNCTIONS],
};

/// Salt gives these a meaning that Brine lacks.
const LACKING: [&str; 9] = [
    "consolidate",
    "copr",
    "keyid_ppa",
    "ppa_auth",
    "suites",
    "trusted",
    "types",
    "uri",
    "uris",
];

functions!(
    /// Configures a repository. After a change the package lists are refreshed, unless `refresh` is false.
    ///
    /// For apt, a source that exists is changed where it is, and a new one is added to `file`. With
    /// `clean_file`, that file holds no other. `dist`, `comps`, `architectures` and `signedby` replace
    /// parts of `name`. `ppa: OWNER/NAME` is added by `add-apt-repository`.
    ///
    /// The key comes from `key_url`, `key_text`, or `keyid` and `keyserver`. It is written to the
    /// `signed-by` path when the source changes or that file is missing. Without such a path it goes to
    /// `/etc/apt/trusted.gpg.d`, which `aptkey: False` forbids.
    ///
    /// For dnf, `humanname` is the option `name`, and any other argument, such as `baseurl`, `mirrorlist`,
    /// `gpgcheck` or `gpgkey`, is an option of the repository. An empty value removes the option.
    fn managed(
        step: Step,
        name: String,
        #[keyword] enabled: Option<bool>,
        #[keyword] disabled: Option<bool>,
        #[keyword] refresh: Option<bool>,
        #[keyword] refresh_db: Option<bool>,
        #[keyword] humanname: Option<String>,
        #[keyword]
        #[default("/etc/yum.repos.d")]
        basedir: PathBuf,
        source: apt::Wanted,
        #[keywords] options: Map<String, Value>,
    ) -> Answer<Outcome> {
        let is_enabled = match (enabled, disabled) {
            (Some(_), Some(_)) => return Err(invalid("Only one of enabled/disabled is allowed")),
            _ => enabled.unwrap_or(disabled != Some(true)),
        };
        let mut options = supported(options)?;
        let changes = if uses_apt(&step) {
            apt::manage(&step, &name, is_enabled, &source)?
        } else {
            options.extend(humanname.map(|name| ("name".to_owned(), name.into())));
            options.insert("enabled".into(), is_enabled.into());
            dnf::manage(&step, &basedir, &name, options)?
        };
        let outcome = match (changes.is_empty(), step.is_test()) {
            (true, _) => return Ok(Outcome::done("Package repo is already configured")),
            (_, true) => Outcome::pending("Package repo would be configured"),
            (_, false) => Outcome::done("Configured package repo"),
        };
        Ok(refreshed(
            &step,
            outcome.with_all(changes),
            refresh_db.or(refresh),
        ))
    }

    /// Removes a repository, and its file if that holds no other. Of an apt source that has more
    /// components than `name`, the others stay.
    ///
    /// With `keyid`, the key file of a removed apt source goes too, if it holds no other key and no
    /// other source uses it. That file is the `signed-by` path, or the one that `managed` would write.
    fn absent(
        step: Step,
        name: String,
        #[keyword] ppa: Option<String>,
        #[keyword] file: Option<PathBuf>,
        #[keyword] keyid: Vec<String>,
        #[keyword] refresh: Option<bool>,
        #[keyword]
        #[default("/etc/yum.repos.d")]
        basedir: PathBuf,
        #[keywords] options: Map<String, Value>,
    ) -> Answer<Outcome> {
        supported(options)?;
        let removed = match uses_apt(&step) {
            true => apt::remove(&step, &name, ppa.as_deref(), file.as_deref(), &keyid)?,
            false if !keyid.is_empty() => return Err(lacking("the removal of a key from rpm")),
            false => dnf::remove(&step, &basedir, &name)?.then_some((name, false)),
        };
        Ok(match removed {
            None => Outcome::done("Package repo is absent"),
            Some(_) if step.is_test() => Outcome::pending("Package repo would be removed"),
            Some((name, with_key)) => {
                let outcome = Outcome::done(format!("Removed repo {name}"))
                    .with_all(with_key.then(|| ("keyid".into(), keyid.join(",").into())));
                refreshed(&step, outcome.with("repo", name), refresh)
            }
        })
    }
);

fn supported(mut options: Map<String, Value>) -> Answer<Map<String, Value>> {
    // `timeout` is one of dnf's options too.
    options.retain(|name, _| name == "timeout" || !COMMON.contains(&name.as_str()));
    let is_given = |name: &&str| {
        options
            .get(*name)
            .is_some_and(|value| !value.is_null() && *value != false)
    };
    match LACKING.into_iter().find(is_given) {
        Some(name) => Err(lacking(format!("the argument '{name}' of pkgrepo"))),
        None => Ok(options),
    }
}

fn uses_apt(step: &Step) -> bool {
    let is_debian = || {
        step.context
            .grains
            .current()
            .get("os_family")
            .is_some_and(|name| name == "Debian")
    };
    step.context.which("apt-get").is_some() && (step.context.which("dnf").is_none() || is_debian())
}

/// Apt's lists are refreshed at once, so that a bad source fails its own state. Dnf's are left to
/// the next state that needs them.
fn refreshed(step: &Step, outcome: Outcome, refresh: Option<bool>) -> Outcome {
    if step.is_test() || refresh == Some(false) {
        return outcome;
    }
    step.mark("pkg.refresh", false);
    if !uses_apt(step) {
        return outcome;
    }
    let cause = match dispatch::call_here(step, "pkg.refresh_db", Default::default()) {
        Ok(called) if called.retcode == 0 => {
            step.mark("pkg.refresh", true);
            return outcome;
        }
        Ok(called) => plain(&brine_render::to_json(&called.value)).into_owned(),
        Err(error) => error.to_string(),
    };
    let comment = format!("{}, but the refresh failed: {cause}", outcome.comment);
    Outcome::failed(comment).with_all(outcome.changes)
}

/// The files of a folder that have this extension, in order of name.
fn files_in(folder: &Path, extension: &str) -> Answer<Vec<PathBuf>> {
    let mut paths = Vec::new();
    if folder.exists() {
        for entry in folder.read_dir().about("list", folder)? {
            paths.push(entry?.path());
        }
    }
    paths.retain(|path| path.extension() == Some(extension.as_ref()) && path.is_file());
    paths.sort();
    Ok(paths)
}
