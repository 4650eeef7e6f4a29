//! The versions that the repositories have, and those in package files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use brine_protocol::Value;

use super::change::apply;
use super::name::Name;
use super::system::{Kind, System};
use crate::function::functions;
use crate::job::Job;
use crate::reply::Answer;
use crate::text::rows;

#[derive(Default)]
pub(crate) struct Offer {
    /// What is installed if no version is asked for.
    pub(crate) candidate: Option<String>,
    pub(crate) versions: Vec<String>,
}

functions!(
    /// Returns -1, 0 or 1 as the first version is older than the second, the same, or newer.
    async fn version_cmp(job: Job, pkg1: String, pkg2: String, ignore_epoch: bool) -> Answer<i32> {
        let [pkg1, pkg2] = [&pkg1, &pkg2].map(|version| match version.split_once(':') {
            Some((_, rest)) if ignore_epoch => rest,
            _ => version,
        });
        Ok(System::find(&job).await?.kind.compare(pkg1, pkg2) as i32)
    }
);

impl System<'_> {
    /// Asks once for all of them. A package that no repository has is left out.
    pub(crate) async fn offers(
        &self,
        names: &[Name],
        repository: Option<&Name>,
    ) -> Answer<BTreeMap<String, Offer>> {
        let tool = match self.kind {
            Kind::Apt => self
                .tool("apt-cache")?
                .args(["-oAPT::Cmd::Pattern-Only=true", "policy"]),
            Kind::Dnf => {
                self.tool("dnf")?
                    .args(["-q", "-y", "repoquery", "--queryformat=%{name} %{evr}\\n"])
            }
        };
        let tool = tool.args(self.source_option(repository));
        let table = tool.args(names.iter().map(|name| &name.0)).output().await?;
        let (mut offers, mut package) = (BTreeMap::<_, Offer>::new(), "");
        for row in rows(&table) {
            match (self.kind, &row[..]) {
                (Kind::Apt, [heading]) => package = heading.strip_suffix(':').unwrap_or_default(),
                (Kind::Apt, ["Candidate:", version]) if *version != "(none)" => {
                    offers.entry(package.to_owned()).or_default().candidate =
                        Some((*version).to_owned());
                }
                (Kind::Apt, ["***", version, priority] | [version, priority])
                    if priority.parse::<i32>().is_ok() =>
                {
                    offers
                        .entry(package.to_owned())
                        .or_default()
                        .versions
                        .push((*version).to_owned());
                }
                (Kind::Dnf, [name, version]) => {
                    let offer = offers.entry((*name).to_owned()).or_default();
                    offer.versions.push((*version).to_owned());
                    offer.candidate = offer
                        .versions
                        .iter()
                        .max_by(|a, b| self.kind.compare(a, b))
                        .cloned();
                }
                _ => {}
            }
        }
        Ok(offers)
    }

    pub(crate) async fn version_in(&self, file: &Path) -> Answer<String> {
        let tool = match self.kind {
            Kind::Apt => self
                .tool("dpkg-deb")?
                .args(["--show", "--showformat=${Version}"]),
            Kind::Dnf => self.tool("rpm")?.args([
                "-qp",
                "--queryformat",
                "%|EPOCH?{%{EPOCH}:}|%{VERSION}-%{RELEASE}",
            ]),
        };
        tool.args([file]).output().await
    }

    /// Installs package files, with what they depend on. Gives the changes.
    pub(crate) async fn install_files(
        &self,
        files: &[PathBuf],
        skips_verify: bool,
    ) -> Answer<Value> {
        // Both tell a file from a package's name by its ending.
        let folder = tempfile::tempdir()?;
        let mut links = Vec::new();
        for (number, file) in files.iter().enumerate() {
            links.push(
                folder
                    .path()
                    .join(format!("{number}.{}", self.pick("deb", "rpm"))),
            );
            std::os::unix::fs::symlink(file, &links[number])?;
        }
        let option = self.pick(
            Some("--allow-downgrades"),
            skips_verify.then_some("--nogpgcheck"),
        );
        let _alone = self.job.context.packages.lock().await;
        apply(self, self.change("install")?.args(option).args(links)).await
    }
}
