//! States for Python packages.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::{Outcome, Step};
use crate::archive::Items;
use crate::function::{Module, functions};
use crate::pip::{Options, Packages, Pip, Place, Versions, normalize};
use crate::process::Ended;
use crate::reply::Answer;

pub(super) const MODULE: Module = Module {
    name: "pip",
    doc: "Python packages, with the arguments of the [`pip` functions](functions.md#pip).",
    functions: &[],
    added: &[FUNCTIONS],
};

functions!(
    /// Installs the package `name`, such as `requests` or `requests>=2,<3`, or those of `pkgs`. With
    /// `requirements` or `editable`, it installs those instead. `pip_bin` is another name for `bin_env`.
    ///
    /// `target` is a folder to install into. Pip replaces a package there only with `upgrade`.
    fn installed(
        step: Step,
        name: String,
        pkgs: Option<Packages>,
        #[keyword] requirements: Items,
        #[keyword] pip_bin: Option<PathBuf>,
        #[keyword] target: Option<PathBuf>,
        place: Place,
        options: Options,
        #[keyword] _use_vt: bool,
    ) -> Answer<Outcome> {
        let mut place = place;
        place.bin_env = place.bin_env.or(pip_bin);
        let is_by_name = requirements.0.is_empty() && options.editable.0.is_empty();
        let mut wanted = pkgs.map_or(vec![name], |pkgs| pkgs.0);
        wanted.retain(|_| is_by_name);
        let (pip, before) = match look(&step, &place, target.as_deref()) {
            Err(error) if step.is_test() => return Ok(Outcome::pending(error.to_string())),
            found => found?,
        };
        let repeats = options.force_reinstall || options.ignore_installed;
        wanted.retain(|wanted| repeats || !is_met(wanted, &before, options.upgrade));
        let present = Outcome::done("All specified packages are already installed");
        if is_by_name && wanted.is_empty() {
            return Ok(present);
        }
        let is_held = |wanted: &String| before.contains_key(&split(wanted).0);
        let is_missing = target.is_some() && (before.is_empty() || !wanted.iter().all(is_held));
        let is_due = || is_missing || would_install(&pip, &wanted, &requirements, &options);
        if target.is_some() && !is_due() {
            return Ok(present);
        } else if target.is_some() && !options.upgrade {
            // Pip would keep the old code, and record the new version beside it.
            let is_stale = |one: &&String| {
                is_held(one)
                    && would_install(&pip, std::slice::from_ref(*one), &requirements, &options)
            };
            if let Some(stale) = wanted.iter().find(is_stale) {
                let name = split(stale).0;
                return Err(
                    format!("the target already has {name}; set upgrade to replace it").into(),
                );
            }
        }
        if step.is_test() {
            return Ok(match target.is_some() || is_due() {
                true => Outcome::pending("Python packages are set to be installed"),
                false => present,
            });
        }
        let ended = pip.install(&wanted, &requirements, &options, &[])?;
        let mut changed = pip.installed()?;
        let names: Vec<_> = wanted.iter().map(|wanted| split(wanted).0).collect();
        changed
            .retain(|name, new| before.get(name) != Some(new) || (repeats && names.contains(name)));
        // The packages that came with a named one are not news, unless they are all that changed.
        if names
            .iter()
            .all(|name| before.contains_key(name) || changed.contains_key(name))
            && names.iter().any(|name| changed.contains_key(name))
        {
            changed.retain(|name, _| names.contains(name));
        }
        let outcome = match check(&ended) {
            Err(error) => Outcome::failed(error.to_string()),
            Ok(()) if changed.is_empty() => return Ok(present),
            Ok(()) => Outcome::done("All packages were successfully installed"),
        };
        Ok(match is_by_name || changed.is_empty() {
            true => outcome.with_all(
                (changed.iter())
                    .map(|(name, version)| (format!("{name}=={version}"), "Installed".into())),
            ),
            false if requirements.0.is_empty() => outcome.with("editable", true),
            false => outcome.with("requirements", true),
        })
    }

    /// Removes the package `name`.
    fn removed(step: Step, name: String, place: Place) -> Answer<Outcome> {
        let (pip, versions) = match look(&step, &place, None) {
            Err(error) if step.is_test() => return Ok(Outcome::pending(error.to_string())),
            found => found?,
        };
        if !is_met(&name, &versions, false) {
            return Ok(Outcome::done("Package is not installed."));
        }
        if step.is_test() {
            return Ok(Outcome::pending(format!(
                "Package {name} is set to be removed"
            )));
        }
        check(&pip.uninstall(std::slice::from_ref(&name), &Items::default())?)?;
        Ok(Outcome::done("Package was successfully removed.").with(name, "Removed"))
    }
);

/// What each pip of this run has listed.
#[derive(Default)]
struct Listed(Mutex<HashMap<String, Versions>>);

fn look<'a>(
    step: &'a Step,
    place: &'a Place,
    target: Option<&'a Path>,
) -> Answer<(Pip<'a>, Versions)> {
    let pip = Pip::new(step, place)?.with_target(target);
    let listed = step.remember(|| Ok(Listed::default()))?;
    let key = format!(
        "{:?}",
        (
            &place.bin_env,
            &place.user,
            &step.runas,
            &place.env_vars,
            target
        )
    );
    let known = listed.0.lock().get(&key).cloned();
    let versions = known.map_or_else(|| pip.installed(), Ok)?;
    listed.0.lock().insert(key, versions.clone());
    Ok((pip, versions))
}

/// A requirement's normalized name, and what follows the name and its extras.
fn split(requirement: &str) -> (String, &str) {
    // Pip would fetch such a URL anew each time, so it stands for the name that it gives.
    if let Some((_, egg)) = requirement.split_once("#egg=") {
        return (split(egg).0, "");
    }
    let end = requirement.find(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c));
    let (name, rest) = requirement.split_at(end.unwrap_or(requirement.len()));
    let extras = rest.strip_prefix('[').and_then(|rest| rest.split_once(']'));
    (
        normalize(name),
        extras.map_or(rest, |(_, rest)| rest).trim(),
    )
}

/// Knows only a bare name and an exact version. Pip judges any other requirement.
fn is_met(requirement: &str, versions: &Versions, upgrades: bool) -> bool {
    let (name, rest) = split(requirement);
    versions.get(&name).is_some_and(|version| {
        (rest.is_empty() && !upgrades) || rest.strip_prefix("==").map(str::trim) == Some(version)
    })
}

/// Asks pip for a dry run. It consults an index only for an upgrade. In doubt, the answer is yes.
pub(super) fn would_install(
    pip: &Pip,
    packages: &[String],
    files: &Items,
    options: &Options,
) -> bool {
    let flags = &["--dry-run", "--no-index"][..if options.upgrade { 1 } else { 2 }];
    let is_idle = |ended: Ended| ended.retcode == 0 && !ended.stdout.contains("Would install");
    !options.editable.0.is_empty()
        || !pip
            .for_dry_run()
            .install(packages, files, options, flags)
            .is_ok_and(is_idle)
}

pub(super) fn check(ended: &Ended) -> Answer<()> {
    match ended.retcode {
        0 => Ok(()),
        code => Err(format!("pip failed with exit code {code}: {}", ended.stderr).into()),
    }
}
