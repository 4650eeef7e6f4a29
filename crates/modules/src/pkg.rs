//! Packages, through apt or dnf.

mod change;
mod info;
mod lock;
mod name;
mod offers;
mod restart;
mod system;
mod version;

use std::time::Duration;

use brine_protocol::{Map, Value};
use glob::Pattern;
use serde_json::json;

pub(crate) use self::name::Name;
pub(crate) use self::offers::Offer;
pub(crate) use self::system::{Kind, Packages, System};
use crate::arguments::parameters;
use crate::file::Absolute;
use crate::function::{Module, functions};
use crate::job::Job;
use crate::reply::{Answer, Reply};
use crate::text::rows;

pub(crate) const MODULE: Module = Module {
    name: "pkg",
    doc: "Packages, through apt or dnf. A function that changes packages returns each changed one with\n\
          its `old` and `new` version, empty for none. If the package manager fails, so does the job, with\n\
          the end of its output and whatever did change. A package of a foreign architecture is named\n\
          `name:arch` for apt, and `name.arch` for dnf.\n\n\
          A minion makes one change at a time. apt asks nothing, keeps edited config files, and waits up to\n\
          five minutes for another apt. Under systemd the package manager runs in a scope of its own, so it\n\
          finishes even if a package restarts the minion; the job is then reported as interrupted.",
    functions: &[FUNCTIONS, change::FUNCTIONS],
    added: &[info::FUNCTIONS, offers::FUNCTIONS, restart::FUNCTIONS],
};

parameters!(
    struct Latest {
        #[rest]
        names: Vec<Name>,
        #[default("True")]
        refresh: bool,
        #[keyword]
        fromrepo: Option<Name>,
        #[keyword]
        cache_valid_time: Option<Duration>,
    }
);

functions!(
    /// Returns the version of every installed package, by name. With `removed`, returns those of which
    /// apt has left only the config files.
    async fn list_pkgs(job: Job, versions_as_list: bool, removed: bool) -> Answer<Reply> {
        let system = System::find(&job).await?;
        let packages = match (removed, system.kind) {
            (false, _) => system.installed().await?,
            (true, Kind::Apt) => system.dpkg(&["config-files"]).await?,
            (true, Kind::Dnf) => Packages::new(),
        };
        let shown = packages
            .iter()
            .map(|(name, versions)| (name, show(versions, versions_as_list)));
        Ok(Reply::data(Value::from_iter(shown)))
    }

    /// Returns the installed version of a package, or an empty text. For several names or a glob,
    /// returns a mapping.
    async fn version(
        job: Job,
        #[rest] names: Vec<Pattern>,
        versions_as_list: bool,
    ) -> Answer<Reply> {
        let packages = System::find(&job).await?.installed().await?;
        let is_glob = |name: &Pattern| name.as_str().contains(['*', '?', '[']);
        let mut found = Map::new();
        for name in &names {
            if !is_glob(name) {
                found.insert(name.to_string(), show(&[], versions_as_list));
            }
            for (package, versions) in packages.iter().filter(|(package, _)| name.matches(package))
            {
                found.insert(package.clone(), show(versions, versions_as_list));
            }
        }
        Ok(if names.iter().any(is_glob) {
            Reply::data(found)
        } else {
            one_or_all(found)
        })
    }

    /// Returns the version that `pkg.install` would bring, or an empty text if the package is up to
    /// date or unknown. For several names, returns a mapping.
    async fn latest_version(job: Job, query: Latest) -> Answer<Reply> {
        let system = refreshed(&job, query.refresh, query.cache_valid_time).await?;
        let mut found = Map::new();
        for name in query.names {
            let version = system.candidate(&name, query.fromrepo.as_ref()).await?;
            found.insert(name.0, version.into());
        }
        Ok(one_or_all(found))
    }

    /// Returns whether `pkg.install` would bring another version.
    async fn upgrade_available(
        job: Job,
        name: Name,
        #[default("True")] refresh: bool,
    ) -> Answer<bool> {
        Ok(!refreshed(&job, refresh, None)
            .await?
            .candidate(&name, None)
            .await?
            .is_empty())
    }

    /// Returns the version that an upgrade would bring, for each package that has one.
    async fn list_upgrades(
        job: Job,
        #[default("True")] refresh: bool,
        #[default("True")] dist_upgrade: bool,
        #[keyword] cache_valid_time: Option<Duration>,
    ) -> Answer<Reply> {
        let upgrades = refreshed(&job, refresh, cache_valid_time)
            .await?
            .upgrades(dist_upgrade)
            .await?;
        Ok(Reply::data(Value::from_iter(upgrades)))
    }

    /// Fetches the lists of packages. For apt it returns a mapping of sources: `True` if one was
    /// fetched, `None` if it was current, `False` if it was passed over. For dnf it returns `True`.
    ///
    /// - `cache_valid_time`: apt's lists are left alone if they changed within that many seconds. Other
    ///   functions that refresh take it too.
    /// - `failhard`: a source that apt cannot fetch is an error.
    async fn refresh_db(
        job: Job,
        cache_valid_time: Option<Duration>,
        failhard: bool,
    ) -> Answer<Value> {
        let system = System::find(&job).await?;
        if system.is_fresh(cache_valid_time) {
            return Ok(json!({}));
        }
        let _alone = job.context.packages.lock().await;
        let log = system.refresh().await?;
        if system.kind == Kind::Dnf {
            return Ok(true.into());
        }
        let errors: Vec<_> = log.lines().filter(|line| line.starts_with("Err")).collect();
        if failhard && !errors.is_empty() {
            return Err(format!("Error getting repos: {}", errors.join(", ")).into());
        }
        let source = |row: Vec<&str>| {
            let state = match row.first()?.split(':').next()? {
                "Get" => Some(true),
                "Hit" => None,
                "Ign" | "Err" => Some(false),
                _ => return None,
            };
            let words: Vec<_> = row[1..]
                .iter()
                .copied()
                .take_while(|word| !word.starts_with('['))
                .collect();
            Some((words.join(" "), state))
        };
        Ok(rows(&log).filter_map(source).collect())
    }

    /// Returns the package that holds a file, or an empty text. A folder may have several, with commas.
    /// For several paths, returns a mapping.
    async fn owner(job: Job, #[rest] paths: Vec<Absolute>) -> Answer<Reply> {
        let system = System::find(&job).await?;
        let mut found = Map::new();
        for path in paths {
            let path = path.checked()?;
            let owner = system.owner(&path).await?;
            found.insert(path.display().to_string(), owner.into());
        }
        Ok(one_or_all(found))
    }

    /// Returns the `files` of installed packages; without a name, of all.
    async fn file_list(job: Job, #[rest] names: Vec<Name>) -> Answer<Value> {
        let system = System::find(&job).await?;
        let names = match names.is_empty() {
            true => system.installed().await?.into_keys().map(Name).collect(),
            false => names,
        };
        let files = system.files(&names).await?;
        Ok(json!({"errors": [], "files": files}))
    }
);

async fn refreshed(job: &Job, refresh: bool, valid: Option<Duration>) -> Answer<System<'_>> {
    let system = System::find(job).await?;
    if refresh && !system.is_fresh(valid) {
        let _alone = job.context.packages.lock().await;
        system.refresh().await?;
    }
    Ok(system)
}

fn show(versions: &[String], as_list: bool) -> Value {
    if as_list {
        versions.into()
    } else {
        versions.join(",").into()
    }
}

fn one_or_all(found: Map<String, Value>) -> Reply {
    match found.len() {
        1 => Reply::data(found.into_values().next()),
        _ => Reply::data(found),
    }
}
