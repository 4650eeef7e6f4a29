//! States of packages.

mod facts;

use std::collections::BTreeMap;

use brine_protocol::{Map, Value};
use serde_json::json;

use self::facts::{Facts, Request};
use super::{Outcome, Step};
use crate::arguments::parameters;
use crate::function::{Module, functions, wait};
use crate::pkg::Name;
use crate::reply::{Answer, invalid};
use crate::source::{Source, Verification};

pub(super) const MODULE: Module = Module {
    name: "pkg",
    doc: "Packages, through the [`pkg` functions](functions.md#pkg). A state is about the package `name`, or\n\
          else about those in `pkgs`, each alone or as `name: version`. A version may be a glob, or\n\
          conditions such as `'>=1.2, <2'`.\n\n\
          The lists of packages are fetched once in a run, before the first state that needs them, and again\n\
          after a repository has changed. `refresh` forces or forbids that. A dry run never fetches them.",
    functions: &[],
    added: &[FUNCTIONS],
};

parameters!(
    struct Selection {
        name: String,
        version: Option<String>,
        pkgs: Option<Vec<Request>>,
    }
);

parameters!(
    struct Installation {
        #[keyword]
        refresh: Option<bool>,
        #[keyword]
        fromrepo: Option<Name>,
        #[keyword]
        skip_verify: bool,
        #[keyword]
        #[default("True")]
        install_recommends: bool,
        #[keyword]
        hold: Option<bool>,
        #[keyword]
        update_holds: bool,
        #[keyword]
        _cache_valid_time: Option<u64>,
        #[keyword]
        _skip_suggestions: bool,
    }
);

functions!(
    /// Installs the packages that are missing, or whose version is not as asked.
    ///
    /// - `version`: `latest` is as `pkg.latest`. With `allow_updates`, a newer one will do.
    /// - `sources`: a list of `name: source`, to install package files instead.
    /// - `hold`: whether they are held at their version. `update_holds` lets a held one change.
    fn installed(
        step: Step,
        selection: Selection,
        how: Installation,
        #[keyword] sources: Vec<Map<String, Value>>,
        #[keyword] allow_updates: bool,
        #[keyword] reinstall: bool,
    ) -> Answer<Outcome> {
        let facts = Facts::new(&step)?;
        if !sources.is_empty() {
            return from_files(&facts, &how, sources.into_iter().flatten().collect());
        }
        let mut requests = selection.requests(&facts)?;
        for version in requests
            .iter_mut()
            .filter_map(|request| request.version.as_mut())
        {
            if allow_updates && version.starts_with(|c: char| c.is_ascii_digit()) {
                version.insert_str(0, ">=");
            }
        }
        install(&facts, &requests, &how, reinstall)
    }

    /// Installs the packages, or brings them up to date. With `only_upgrade`, none is newly installed.
    fn latest(
        step: Step,
        selection: Selection,
        how: Installation,
        #[keyword] only_upgrade: bool,
    ) -> Answer<Outcome> {
        let facts = Facts::new(&step)?;
        let (mut requests, installed) = (selection.requests(&facts)?, facts.installed()?);
        requests.retain(|request| !only_upgrade || installed.0.contains_key(&request.name.0));
        requests
            .iter_mut()
            .for_each(|request| request.version = Some("latest".into()));
        install(&facts, &requests, &how, false)
    }

    /// Removes the packages, or only those of that version.
    fn removed(step: Step, selection: Selection) -> Answer<Outcome> {
        remove(&Facts::new(&step)?, selection, false)
    }

    /// As `pkg.removed`, and removes their config files too.
    fn purged(step: Step, selection: Selection) -> Answer<Outcome> {
        remove(&Facts::new(&step)?, selection, true)
    }

    /// Upgrades every package. It fetches the lists only with `refresh`.
    fn uptodate(step: Step, refresh: bool, #[keyword] dist_upgrade: bool) -> Answer<Outcome> {
        let facts = Facts::new(&step)?;
        facts.refresh(Some(refresh))?;
        let upgrades = wait(facts.system.upgrades(dist_upgrade))?;
        if upgrades.is_empty() {
            return Ok(Outcome::done("System is already up-to-date"));
        } else if step.is_test() {
            return Ok(Outcome::pending("System update will be performed")
                .with_all(facts.foresee(upgrades)?));
        }
        let changes = step.call(
            "pkg.upgrade",
            json!({"refresh": false, "dist_upgrade": dist_upgrade}),
        )?;
        Ok(Outcome::done("Upgrade ran successfully").with_all(entries(changes)))
    }

    /// Holds the packages at their version.
    fn held(step: Step, selection: Selection) -> Answer<Outcome> {
        let facts = Facts::new(&step)?;
        Ok(report(
            &step,
            facts.set_held(&selection.requests(&facts)?, true)?,
        ))
    }

    /// Undoes `pkg.held`.
    fn unheld(step: Step, selection: Selection) -> Answer<Outcome> {
        let facts = Facts::new(&step)?;
        Ok(report(
            &step,
            facts.set_held(&selection.requests(&facts)?, false)?,
        ))
    }
);

impl Selection {
    fn requests(self, facts: &Facts<'_>) -> Answer<Vec<Request>> {
        let requests =
            match self.pkgs {
                Some(requests) => requests,
                None => vec![Request::new(&self.name, self.version).ok_or_else(|| {
                    invalid(format!("'{}' is not the name of a package", self.name))
                })?],
            };
        Ok(requests
            .into_iter()
            .map(|request| facts.without_native_architecture(request))
            .collect())
    }
}

fn entries(changes: Value) -> Map<String, Value> {
    match changes {
        Value::Object(changes) => changes,
        _ => Map::new(),
    }
}

fn report(step: &Step, changes: Map<String, Value>) -> Outcome {
    let names = Vec::from_iter(changes.keys().map(String::as_str)).join(", ");
    let outcome = match (changes.is_empty(), step.is_test()) {
        (true, _) => Outcome::done("All specified packages are already in the desired state"),
        (false, true) => {
            Outcome::pending(format!("The following packages would be changed: {names}"))
        }
        (false, false) => Outcome::done(format!("The following packages were changed: {names}")),
    };
    outcome.with_all(changes)
}

fn install(
    facts: &Facts<'_>,
    requests: &[Request],
    how: &Installation,
    reinstall: bool,
) -> Answer<Outcome> {
    let step = facts.step;
    if requests.iter().any(Request::wants_latest) || how.refresh == Some(true) {
        facts.refresh(how.refresh)?;
    }
    let mut due = facts.unmet(requests, how.fromrepo.as_ref())?;
    if reinstall {
        due = requests.to_vec();
    }
    let mut changes = Map::new();
    if !due.is_empty() {
        facts.refresh(how.refresh)?;
        let versions = facts.choose(&due, how.fromrepo.as_ref())?;
        if step.is_test() {
            let or_some = |(name, version): (String, Option<String>)| {
                (name, version.unwrap_or_else(|| "installed".into()))
            };
            changes = facts.foresee(versions.into_iter().map(or_some))?;
        } else {
            changes = carry_out(facts, &due, &versions, how, reinstall)?;
            step.forget();
            // A name without a version may be one that another package provides.
            due.retain(|request| request.version.is_some());
            if let Some(request) = facts.unmet(&due, how.fromrepo.as_ref())?.first() {
                let comment = format!(
                    "The package {} is still not at the version that is asked",
                    request.name.0
                );
                return Ok(Outcome::failed(comment).with_all(changes));
            }
        }
    }
    for (name, change) in how
        .hold
        .map(|hold| facts.set_held(requests, hold))
        .transpose()?
        .unwrap_or_default()
    {
        changes.entry(name).or_insert(change);
    }
    Ok(report(step, changes))
}

fn carry_out(
    facts: &Facts<'_>,
    due: &[Request],
    versions: &BTreeMap<String, Option<String>>,
    how: &Installation,
    reinstall: bool,
) -> Answer<Map<String, Value>> {
    let package = |Request {
                       name: Name(name),
                       version,
                   }: &Request| match (version, &versions[name]) {
        (None, _) => Ok(json!(name)),
        (Some(_), Some(chosen)) => Ok(json!({name: chosen})),
        (Some(wanted), None) => Err(format!(
            "No version of {name} that is available matches '{wanted}'"
        )),
    };
    let arguments = json!({
        "pkgs": due.iter().map(package).collect::<Result<Vec<_>, _>>()?,
        "fromrepo": how.fromrepo.as_ref().map(|name| &name.0),
        "skip_verify": how.skip_verify,
        "install_recommends": how.install_recommends,
        "reinstall": reinstall,
    });
    let released = if how.update_holds {
        facts.set_held(due, false)?
    } else {
        Map::new()
    };
    let changes = facts.step.call("pkg.install", arguments);
    let released: Vec<_> = due
        .iter()
        .filter(|request| released.contains_key(&request.name.0))
        .cloned()
        .collect();
    facts.set_held(&released, true)?;
    changes.map(entries)
}

fn from_files(
    facts: &Facts<'_>,
    how: &Installation,
    sources: Map<String, Value>,
) -> Answer<Outcome> {
    let (step, installed) = (facts.step, facts.installed()?);
    let (mut files, mut versions) = (Vec::new(), Vec::new());
    for (name, source) in &sources {
        let source = Source::new(
            source
                .as_str()
                .ok_or_else(|| invalid("sources must be a list of `name: source`"))?,
        );
        let current = installed.0.get(name);
        // As in Salt, a package that is there is not downloaded again to learn its version.
        if source.is_remote() && (current.is_some() || step.is_test()) {
            versions.extend(
                current
                    .is_none()
                    .then(|| (name.clone(), "installed".to_owned())),
            );
            continue;
        }
        let file = source.fetch(&step.scoped, &Verification::none())?;
        let version = wait(facts.system.version_in(&file))?;
        if current.is_none_or(|current| !current.contains(&version)) {
            files.push(file);
            versions.push((name.clone(), version));
        }
    }
    let mut changes = facts.foresee(versions)?;
    if !step.is_test() && !files.is_empty() {
        facts.refresh(how.refresh)?;
        changes = entries(wait(facts.system.install_files(&files, how.skip_verify))?);
        step.forget();
    }
    let requests: Vec<_> = sources
        .keys()
        .filter_map(|name| Request::new(name, None))
        .collect();
    for (name, change) in how
        .hold
        .map(|hold| facts.set_held(&requests, hold))
        .transpose()?
        .unwrap_or_default()
    {
        changes.entry(name).or_insert(change);
    }
    Ok(report(step, changes))
}

fn remove(facts: &Facts<'_>, selection: Selection, purges: bool) -> Answer<Outcome> {
    let (step, installed) = (facts.step, facts.installed()?);
    let remains = purges.then(|| facts.remains()).transpose()?;
    let known = installed
        .0
        .iter()
        .chain(remains.iter().flat_map(|remains| &remains.0));
    let requests = selection.requests(facts)?;
    let is_meant = |(name, versions): &(&String, &Vec<String>)| {
        let mut requests = requests.iter().filter(|request| request.name.0 == **name);
        requests.any(|request| {
            versions
                .iter()
                .any(|version| request.accepts(facts.system.kind, version))
        })
    };
    let due: Vec<_> = known.filter(is_meant).collect();
    let (function, word) = if purges {
        ("pkg.purge", "purged")
    } else {
        ("pkg.remove", "removed")
    };
    if due.is_empty() || step.is_test() {
        let change = |(name, versions): (&String, &Vec<String>)| {
            (
                name.clone(),
                json!({"old": versions.join(","), "new": word}),
            )
        };
        return Ok(report(step, due.into_iter().map(change).collect()));
    }
    let names: Vec<_> = due.iter().map(|(name, _)| name).collect();
    let changes = entries(step.call(function, json!({"pkgs": names}))?);
    // The function keeps apart the packages of which only config files were left.
    let is_nested = purges && facts.system.pick(true, false);
    Ok(report(
        step,
        if is_nested {
            changes.into_values().flat_map(entries).collect()
        } else {
            changes
        },
    ))
}
