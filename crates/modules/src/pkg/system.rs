//! What apt and dnf are told, and how their answers are read.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use super::lock::when_free;
use super::name::{Name, Wanted};
use crate::job::Job;
use crate::reply::Answer;
use crate::text::{fields, rows};
use crate::tool::Tool;

/// Each package's versions. Only rpm has several at once.
pub(crate) type Packages = BTreeMap<String, Vec<String>>;

const DPKG_FORMAT: &str = "${db:Status-Status} ${Package} ${Version} ${Architecture}\\n";
const RPM_FORMAT: &str = "%{NAME} %|EPOCH?{%{EPOCH}:}|%{VERSION}-%{RELEASE} %{ARCH}\\n";

/// Never ask, keep edited config files, wait for another apt, and take no name for a regex.
const APT_OPTIONS: [&str; 6] = [
    "-q",
    "-y",
    "-oDPkg::Options::=--force-confold",
    "-oDPkg::Options::=--force-confdef",
    "-oDPkg::Lock::Timeout=300",
    "-oAPT::Cmd::Pattern-Only=true",
];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Apt,
    Dnf,
}

pub(crate) struct System<'a> {
    pub(super) job: &'a Job,
    pub(crate) kind: Kind,
    cpu_arch: String,
}

impl<'a> System<'a> {
    pub(crate) async fn find(job: &'a Job) -> Answer<Self> {
        let grains = job.context.grains.current_soon().await;
        let grain = |name| {
            grains
                .get(name)
                .and_then(|value| value.as_str())
                .unwrap_or("")
        };
        let has = |program| job.context.which(program).is_some();
        // apt and dnf can each be installed on the other's distributions, so having one proves
        // little.
        let kind = match (has("apt-get"), has("dnf")) {
            (true, true) if grain("os_family") == "Debian" => Kind::Apt,
            (_, true) => Kind::Dnf,
            (true, false) => Kind::Apt,
            (false, false) => return Err("this host has neither apt-get nor dnf".into()),
        };
        Ok(Self {
            job,
            kind,
            cpu_arch: grain("cpuarch").to_owned(),
        })
    }

    pub(crate) fn pick<T>(&self, apt: T, dnf: T) -> T {
        match self.kind {
            Kind::Apt => apt,
            Kind::Dnf => dnf,
        }
    }

    pub(super) fn tool(&self, name: &'static str) -> Answer<Tool> {
        Tool::new(self.job, name)
    }

    /// The command that changes packages.
    pub(super) fn change(&self, verb: &str) -> Answer<Tool> {
        Ok(match self.kind {
            Kind::Apt => Tool::apart(self.job, "apt-get")?
                .env("DEBIAN_FRONTEND", "noninteractive")
                .env("APT_LISTBUGS_FRONTEND", "none")
                .env("APT_LISTCHANGES_FRONTEND", "none")
                .env("UCF_FORCE_CONFFOLD", "1")
                .args(APT_OPTIONS)
                .args([verb]),
            Kind::Dnf => Tool::apart(self.job, "dnf")?.args(["-y", verb]),
        })
    }

    pub(super) fn spell(&self, Wanted(Name(name), version): &Wanted) -> String {
        match version {
            Some(version) => format!("{name}{}{}", self.pick('=', '-'), version.0),
            None => name.clone(),
        }
    }

    pub(crate) async fn installed(&self) -> Answer<Packages> {
        if self.kind == Kind::Apt {
            return self
                .dpkg(&["installed", "triggers-awaited", "triggers-pending"])
                .await;
        }
        let table = self
            .tool("rpm")?
            .args(["-qa", "--queryformat", RPM_FORMAT])
            .output()
            .await?;
        let mut packages = Packages::new();
        for row in rows(&table) {
            if let [name, version, arch] = row[..]
                && name != "gpg-pubkey"
            {
                packages
                    .entry(self.rpm_name(name, arch))
                    .or_default()
                    .push(version.to_owned());
            }
        }
        packages.values_mut().for_each(|versions| versions.sort());
        Ok(packages)
    }

    /// The packages in one of dpkg's `states`.
    pub(crate) async fn dpkg(&self, states: &[&str]) -> Answer<Packages> {
        let native = self
            .tool("dpkg")?
            .args(["--print-architecture"])
            .output()
            .await?;
        let table = self
            .tool("dpkg-query")?
            .args(["-W", "-f", DPKG_FORMAT])
            .output()
            .await?;
        let package = |row: Vec<&str>| match row[..] {
            [state, name, version, arch] if states.contains(&state) => {
                let is_foreign = arch != native && arch != "all";
                let name = if is_foreign {
                    format!("{name}:{arch}")
                } else {
                    name.to_owned()
                };
                Some((name, vec![version.to_owned()]))
            }
            _ => None,
        };
        Ok(rows(&table).filter_map(package).collect())
    }

    fn rpm_name(&self, name: &str, arch: &str) -> String {
        if arch == "noarch" || arch == self.cpu_arch {
            name.to_owned()
        } else {
            format!("{name}.{arch}")
        }
    }

    /// Whether apt's lists have changed within that time. dnf keeps track of that itself.
    pub(super) fn is_fresh(&self, within: Option<Duration>) -> bool {
        let age = || brine_os::files::age(Path::new("/var/lib/apt/lists"));
        self.kind == Kind::Apt && within.is_some_and(|most| age().is_some_and(|age| age < most))
    }

    /// The option that takes packages from one release or repository.
    pub(super) fn source_option(&self, repository: Option<&Name>) -> Option<String> {
        let option = self.pick("--target-release", "--repo");
        repository.map(|Name(name)| format!("{option}={name}"))
    }

    /// Gives what the program printed.
    pub(super) async fn refresh(&self) -> Answer<String> {
        let tool = match self.kind {
            Kind::Apt => self.tool("apt-get")?.args(["-q", "update"]),
            Kind::Dnf => self
                .tool("dnf")?
                .args(["-q", "-y", "--refresh", "makecache"]),
        };
        when_free(tool, Tool::output).await
    }

    pub(crate) async fn upgrades(&self, dist_upgrade: bool) -> Answer<BTreeMap<String, String>> {
        if self.kind == Kind::Apt {
            let verb = if dist_upgrade {
                "dist-upgrade"
            } else {
                "upgrade"
            };
            let plan = self
                .tool("apt-get")?
                .args(["--just-print", verb])
                .output()
                .await?;
            let upgrade = |row: Vec<&str>| match row[..] {
                ["Conf", name, version, ..] => {
                    Some((name.to_owned(), version.strip_prefix('(')?.to_owned()))
                }
                _ => None,
            };
            return Ok(rows(&plan).filter_map(upgrade).collect());
        }
        let tool = self.tool("dnf")?.args(["-q", "-y", "check-update"]);
        let table = tool
            .output_if(|ended| matches!(ended.retcode, 0 | 100))
            .await?;
        // A long name pushes the rest of its row to the next line.
        let rows = table
            .lines()
            .take_while(|line| !line.starts_with("Obsoleting"));
        // A row starts with `name.arch`. Other lines at the margin are notes, or dnf 5's headings.
        let is_row = |line: &&str| {
            let first = line.split(' ').next().unwrap_or_default();
            first.is_empty() || first.contains('.')
        };
        let rows = rows.filter(is_row);
        let words: Vec<_> = rows.flat_map(str::split_whitespace).collect();
        let upgrade = |[package, version, _repository]: &[&str; 3]| {
            let (name, arch) = package.rsplit_once('.')?;
            Some((self.rpm_name(name, arch), (*version).to_owned()))
        };
        Ok(words.as_chunks().0.iter().filter_map(upgrade).collect())
    }

    /// The version that installing would bring, or nothing if that would change nothing.
    pub(super) async fn candidate(
        &self,
        Name(name): &Name,
        repository: Option<&Name>,
    ) -> Answer<String> {
        if self.kind == Kind::Apt {
            let tool = self
                .tool("apt-cache")?
                .args(["-oAPT::Cmd::Pattern-Only=true", "policy"])
                .args(self.source_option(repository))
                .args([name]);
            let policy = tool.output().await?;
            let field = |wanted| {
                fields(&policy).find_map(|(name, value)| (name == wanted).then_some(value))
            };
            let is_new =
                |version: &&str| *version != "(none)" && Some(*version) != field("Installed");
            return Ok(field("Candidate").filter(is_new).unwrap_or("").to_owned());
        }
        let is_installed = self.installed().await?.contains_key(name);
        let query = [
            "-q",
            "-y",
            "repoquery",
            "--latest-limit=1",
            "--queryformat=%{evr}\\n",
        ];
        let tool = self
            .tool("dnf")?
            .args(query)
            .args(self.source_option(repository))
            .args(is_installed.then_some("--upgrades"));
        let versions = tool.args([name]).output().await?;
        Ok(versions.split_whitespace().last().unwrap_or("").to_owned())
    }

    /// The package that holds an absolute path, or nothing.
    pub(super) async fn owner(&self, path: &Path) -> Answer<String> {
        let tool = match self.kind {
            Kind::Apt => self.tool("dpkg-query")?.args(["-S", "--"]),
            Kind::Dnf => self
                .tool("rpm")?
                .args(["-qf", "--queryformat", "%{NAME}\\n", "--"]),
        };
        let ended = tool.args([path]).run().await?;
        let mut lines = ended
            .stdout
            .lines()
            .filter(|line| ended.retcode == 0 && !line.contains("diversion "));
        // dpkg prints `one:amd64, two: /path`.
        let line = lines.next().unwrap_or_default();
        let owners = line.split_once(": ").map_or(line, |(owners, _)| owners);
        let mut names: Vec<_> = owners
            .split(", ")
            .filter_map(|owner| owner.split(':').next())
            .collect();
        names.dedup();
        Ok(names.join(", "))
    }

    pub(super) async fn files(&self, names: &[Name]) -> Answer<Vec<String>> {
        let tool = self
            .tool(self.pick("dpkg-query", "rpm"))?
            .args([self.pick("-L", "-ql")])
            .args(names.iter().map(|name| &name.0));
        let listing = tool.output().await?;
        Ok(listing
            .lines()
            .filter(|line| line.starts_with('/'))
            .map(str::to_owned)
            .collect())
    }

    pub(crate) async fn held(&self) -> Answer<BTreeSet<String>> {
        if self.kind == Kind::Apt {
            let held = self.tool("apt-mark")?.args(["showhold"]).output().await?;
            return Ok(held.lines().map(str::to_owned).collect());
        }
        let held = self
            .tool("dnf")?
            .args(["-q", "versionlock", "list"])
            .output()
            .await?;
        // dnf 4 prints `name-epoch:version-release.*`, and dnf 5 `Package name: name`.
        let name = |line: &str| {
            let name = line.strip_prefix("Package name: ");
            name.or_else(|| line.rsplitn(3, '-').nth(2))
                .map(str::to_owned)
        };
        Ok(held.lines().filter_map(name).collect())
    }

    pub(super) async fn set_held(&self, Name(name): &Name, is_held: bool) -> Answer<()> {
        let tool = match self.kind {
            Kind::Apt => self
                .tool("apt-mark")?
                .args([if is_held { "hold" } else { "unhold" }]),
            Kind::Dnf => self.tool("dnf")?.args([
                "-q",
                "versionlock",
                if is_held { "add" } else { "delete" },
            ]),
        };
        when_free(tool.args([name]), Tool::output).await.map(drop)
    }
}
