//! Describes installed packages.

use brine_protocol::{Map, Value};
use glob::Pattern;

use super::system::{Kind, System};
use crate::function::functions;
use crate::job::Job;
use crate::reply::{Answer, Reply};

/// Each field with its format for dpkg and for rpm. One without a format is left out.
const FIELDS: [(&str, &str, &str); 14] = [
    ("name", "${Package}", "%{NAME}"),
    ("version", "${Version}", "%{VERSION}"),
    ("architecture", "${Architecture}", ""),
    ("arch", "", "%{ARCH}"),
    ("epoch", "", "%{EPOCH}"),
    ("release", "", "%{RELEASE}"),
    ("source", "${source:Package}", ""),
    ("group", "${Section}", "%{GROUP}"),
    ("packager", "${Maintainer}", "%{PACKAGER}"),
    ("vendor", "${Origin}", "%{VENDOR}"),
    ("url", "${Homepage}", "%{URL}"),
    ("summary", "", "%{SUMMARY}"),
    ("install_date", "${db-fsys:Last-Modified}", "%{INSTALLTIME}"),
    ("description", "${Description}", "%{DESCRIPTION}"),
];
const END_OF_FIELD: &str = "\u{1}";
const END_OF_PACKAGE: &str = "\u{2}";

functions!(
    /// Returns the `version`, `description`, `packager`, `install_date` and more of each installed package that
    /// a name or glob means, or of all. A name that means none is an error, unless `failhard` is `False`.
    async fn info_installed(
        job: Job,
        #[rest] names: Vec<Pattern>,
        #[keyword]
        #[default("True")]
        failhard: bool,
    ) -> Answer<Reply> {
        let system = System::find(&job).await?;
        let mut wanted: Vec<_> = system.installed().await?.into_keys().collect();
        let is_missing = |name: &&Pattern| !wanted.iter().any(|package| name.matches(package));
        if let Some(name) = names.iter().find(is_missing).filter(|_| failhard) {
            return Err(format!("the package {name} is not installed").into());
        }
        wanted.retain(|package| names.is_empty() || names.iter().any(|name| name.matches(package)));
        if wanted.is_empty() {
            return Ok(Reply::data(Map::new()));
        }
        let format = FIELDS
            .map(|(_, dpkg, rpm)| system.pick(dpkg, rpm))
            .join(END_OF_FIELD)
            + END_OF_PACKAGE;
        let tool = match system.kind {
            Kind::Apt => system.tool("dpkg-query")?.args(["-W", "-f"]),
            Kind::Dnf => system.tool("rpm")?.args(["-q", "--queryformat"]),
        };
        let table = tool.args([&format, "--"]).args(wanted).output().await?;
        Ok(Reply::data(Map::from_iter(
            table.split(END_OF_PACKAGE).filter_map(describe),
        )))
    }

    /// The same as `pkg.latest_version`.
    async fn available_version(job: Job, query: super::Latest) -> Answer<Reply> {
        super::latest_version(job, query).await
    }
);

fn describe(record: &str) -> Option<(String, Value)> {
    let date = |seconds: &str| {
        Some(
            jiff::Timestamp::from_second(seconds.parse().ok()?)
                .ok()?
                .to_string(),
        )
    };
    let cells = FIELDS.iter().zip(record.split(END_OF_FIELD).map(str::trim));
    let fields: Value = cells
        .filter(|(_, text)| !matches!(*text, "" | "(none)"))
        .filter_map(|(&(name, ..), text)| match name {
            "install_date" => Some((name, date(text)?)),
            _ => Some((name, text.to_owned())),
        })
        .collect();
    Some((fields.get("name")?.as_str()?.to_owned(), fields))
}
