//! Installs, upgrades, removes and holds packages.

use std::path::PathBuf;
use std::time::Duration;

use brine_protocol::{Map, Value};
use serde_json::json;

use super::lock::when_free;
use super::name::{Name, Names, Version, Wanted};
use super::system::{Kind, Packages, System};
use crate::function::{blocking, functions};
use crate::job::Job;
use crate::reply::{Answer, invalid};
use crate::source::{Source, Verification};
use crate::text::rows;
use crate::tool::Tool;

/// The states of dpkg in which a package has more than config files on the host.
const PRESENT: &[&str] = &[
    "installed",
    "triggers-awaited",
    "triggers-pending",
    "half-configured",
    "unpacked",
    "half-installed",
];

functions!(
    /// Installs packages, or brings them up to date. `name` may hold several, with commas. `pkgs`
    /// is a list such as `'[vim, {nginx: 1.22.1-9}]'`. A `version` may be a downgrade. `fromrepo`
    /// is apt's target release, or the only repository for dnf. `sources` names package files instead,
    /// as `'[{app: salt://app.deb}]'`.
    async fn install(
        job: Job,
        name: Names,
        refresh: bool,
        fromrepo: Option<Name>,
        skip_verify: bool,
        #[keyword] pkgs: Vec<Wanted>,
        #[keyword] version: Option<Version>,
        #[keyword] reinstall: bool,
        #[keyword]
        #[default("True")]
        install_recommends: bool,
        #[keyword] only_upgrade: bool,
        #[keyword] cache_valid_time: Option<Duration>,
        #[keyword] sources: Vec<Map<String, Value>>,
    ) -> Answer<Value> {
        if !sources.is_empty() {
            let has_more =
                !name.0.is_empty() || !pkgs.is_empty() || version.is_some() || fromrepo.is_some();
            if has_more || reinstall || only_upgrade || !install_recommends {
                return Err(invalid(
                    "sources goes only with refresh, cache_valid_time and skip_verify",
                ));
            }
            let files = fetch(job.clone(), sources).await?;
            let system = super::refreshed(&job, refresh, cache_valid_time).await?;
            return system.install_files(&files, skip_verify).await;
        }
        if version.is_some() && (name.0.len() != 1 || !pkgs.is_empty()) {
            return Err(invalid("version goes with one name; for several, use pkgs"));
        }
        let mut version = version;
        let mut wanted: Vec<_> = name
            .0
            .into_iter()
            .map(|name| Wanted(name, version.take()))
            .collect();
        wanted.extend(pkgs);
        if wanted.is_empty() {
            return Err(invalid("name a package"));
        }
        let system = System::find(&job).await?;
        let _alone = job.context.packages.lock().await;
        if refresh && !system.is_fresh(cache_valid_time) {
            system.refresh().await?;
        }
        let is_apt = system.kind == Kind::Apt;
        let verb = match (is_apt, reinstall, only_upgrade) {
            (false, true, _) => "reinstall",
            (false, _, true) => "upgrade",
            _ => "install",
        };
        let has_version = wanted.iter().any(|Wanted(_, version)| version.is_some());
        let options = [
            (is_apt && reinstall, "--reinstall"),
            (is_apt && only_upgrade, "--only-upgrade"),
            (is_apt && has_version, "--allow-downgrades"),
            (!is_apt, "--best"),
            (
                skip_verify,
                system.pick("--allow-unauthenticated", "--nogpgcheck"),
            ),
            (
                !install_recommends,
                system.pick(
                    "--no-install-recommends",
                    "--setopt=install_weak_deps=False",
                ),
            ),
        ];
        let tool = system
            .change(verb)?
            .args(
                options
                    .iter()
                    .filter(|(is_on, _)| *is_on)
                    .map(|(_, option)| option),
            )
            .args(system.source_option(fromrepo.as_ref()))
            .args(wanted.iter().map(|package| system.spell(package)));
        apply(&system, tool).await
    }

    /// Upgrades every package. With `dist_upgrade`, apt may also add and remove packages.
    async fn upgrade(
        job: Job,
        #[default("True")] refresh: bool,
        dist_upgrade: bool,
        #[keyword] cache_valid_time: Option<Duration>,
    ) -> Answer<Value> {
        let system = System::find(&job).await?;
        let _alone = job.context.packages.lock().await;
        if refresh && !system.is_fresh(cache_valid_time) {
            system.refresh().await?;
        }
        let verb = system.pick(
            if dist_upgrade {
                "dist-upgrade"
            } else {
                "upgrade"
            },
            "upgrade",
        );
        apply(&system, system.change(verb)?).await
    }

    /// Removes packages. Those that are not installed are passed over.
    async fn remove(job: Job, name: Names, pkgs: Vec<Name>) -> Answer<Value> {
        let names = join(name, pkgs)?;
        let system = System::find(&job).await?;
        let _alone = job.context.packages.lock().await;
        uninstall(&system, "remove", &names, &present(&system).await?).await
    }

    /// Removes packages with their config files. For apt it returns two mappings of changes:
    /// `installed`, and `removed` for packages of which only config files were left.
    async fn purge(job: Job, name: Names, pkgs: Vec<Name>) -> Answer<Value> {
        let names = join(name, pkgs)?;
        let system = System::find(&job).await?;
        let _alone = job.context.packages.lock().await;
        let mut known = present(&system).await?;
        if system.kind == Kind::Dnf {
            return uninstall(&system, "remove", &names, &known).await;
        }
        let remains = system.dpkg(&["config-files"]).await?;
        known.extend(remains.clone());
        let installed = uninstall(&system, "purge", &names, &known).await?;
        let removed = changes(&remains, &system.dpkg(&["config-files"]).await?);
        Ok(json!({"installed": installed, "removed": removed}))
    }

    /// Removes the packages that were installed for others, and that none needs now. `list_only`
    /// only returns their names, and `purge` has apt remove their config files too.
    async fn autoremove(job: Job, list_only: bool, purge: bool) -> Answer<Value> {
        let system = System::find(&job).await?;
        if list_only {
            return unneeded(&system).await.map(Value::from);
        }
        let _alone = job.context.packages.lock().await;
        let option = (purge && system.kind == Kind::Apt).then_some("--purge");
        apply(&system, system.change("autoremove")?.args(option)).await
    }

    /// Keeps packages at their version. Returns `name`, `result`, `changes` and `comment` for each.
    /// dnf needs its versionlock plugin.
    async fn hold(job: Job, name: Names, pkgs: Vec<Name>) -> Answer<Map<String, Value>> {
        set_held(&job, &join(name, pkgs)?, true).await
    }

    /// Undoes `pkg.hold`.
    async fn unhold(job: Job, name: Names, pkgs: Vec<Name>) -> Answer<Map<String, Value>> {
        set_held(&job, &join(name, pkgs)?, false).await
    }
);

async fn fetch(job: Job, sources: Vec<Map<String, Value>>) -> Answer<Vec<PathBuf>> {
    blocking(move || {
        let job = job.scoped()?;
        let fetch = |source: &Value| {
            let url = source
                .as_str()
                .ok_or_else(|| invalid("sources must be a list of `name: source`"))?;
            Source::new(url).fetch(&job, &Verification::none())
        };
        sources.iter().flat_map(Map::values).map(fetch).collect()
    })
    .await
}

async fn unneeded(system: &System<'_>) -> Answer<Vec<String>> {
    let tool = match system.kind {
        Kind::Apt => system.tool("apt-get")?.args(["--just-print", "autoremove"]),
        Kind::Dnf => system.tool("dnf")?.args([
            "-q",
            "-y",
            "repoquery",
            "--unneeded",
            "--queryformat=Remv %{name}\\n",
        ]),
    };
    let name = |row: Vec<&str>| match row[..] {
        ["Remv" | "Purg", name, ..] => Some(name.to_owned()),
        _ => None,
    };
    let mut names: Vec<_> = rows(&tool.output().await?).filter_map(name).collect();
    names.sort();
    Ok(names)
}

fn join(Names(mut names): Names, more: Vec<Name>) -> Answer<Vec<Name>> {
    names.extend(more);
    if names.is_empty() {
        Err(invalid("name a package"))
    } else {
        Ok(names)
    }
}

async fn present(system: &System<'_>) -> Answer<Packages> {
    match system.kind {
        Kind::Apt => system.dpkg(PRESENT).await,
        Kind::Dnf => system.installed().await,
    }
}

/// Only exact names are passed on: told to remove `name+`, apt would install `name`.
async fn uninstall(
    system: &System<'_>,
    verb: &str,
    names: &[Name],
    known: &Packages,
) -> Answer<Value> {
    let names: Vec<_> = names
        .iter()
        .map(|name| &name.0)
        .filter(|name| known.contains_key(*name))
        .collect();
    if names.is_empty() {
        return Ok(json!({}));
    }
    apply(system, system.change(verb)?.args(names)).await
}

pub(super) async fn apply(system: &System<'_>, tool: Tool) -> Answer<Value> {
    let before = system.installed().await?;
    let outcome = when_free(tool, Tool::complete).await;
    let changes = changes(&before, &system.installed().await?);
    match outcome {
        Ok(()) => Ok(changes.into()),
        Err(error) if changes.is_empty() => Err(error),
        Err(error) => Err(format!("{error}\n\nChanges: {}", Value::from(changes)).into()),
    }
}

fn changes(before: &Packages, after: &Packages) -> Map<String, Value> {
    let mut changes = Map::new();
    for name in before.keys().chain(after.keys()) {
        let [old, new] = [before, after].map(|packages| {
            packages
                .get(name)
                .map(|versions| versions.join(","))
                .unwrap_or_default()
        });
        if old != new {
            changes.insert(name.clone(), json!({"old": old, "new": new}));
        }
    }
    changes
}

async fn set_held(job: &Job, names: &[Name], hold: bool) -> Answer<Map<String, Value>> {
    let system = System::find(job).await?;
    let mut results = Map::new();
    let _alone = job.context.packages.lock().await;
    for package @ Name(name) in names {
        let (changes, state) = match (system.held().await?.contains(name), hold) {
            (true, true) => (json!({}), "is already set to be held"),
            (false, false) => (json!({}), "is already set not to be held"),
            (false, true) => (
                json!({"old": "install", "new": "hold"}),
                "is now being held",
            ),
            (true, false) => (
                json!({"old": "hold", "new": "install"}),
                "is no longer being held",
            ),
        };
        if changes != json!({}) {
            system.set_held(package, hold).await?;
        }
        let comment = format!("Package {name} {state}.");
        results.insert(
            name.clone(),
            json!({"name": name, "result": true, "changes": changes, "comment": comment}),
        );
    }
    Ok(results)
}
