//! How full the file systems are.

use brine_protocol::{Map, Value};
use regex::Regex;
use serde_json::json;

use crate::function::{Module, functions};
use crate::job::Job;
use crate::reply::{Answer, invalid};
use crate::tool::Tool;

pub(crate) const MODULE: Module = Module {
    name: "disk",
    doc: "How full the file systems are, from `df`. As in Salt, the figures are text.",
    functions: &[FUNCTIONS],
    added: &[],
};

const SPACE: [&str; 5] = ["filesystem", "1K-blocks", "used", "available", "capacity"];
const INODES: [&str; 5] = ["filesystem", "inodes", "used", "free", "use"];

functions!(
    /// Returns `filesystem`, `1K-blocks`, `used`, `available` and `capacity` for each mount point.
    /// `args` holds flags of `df`, of the letters `ahHkl`.
    async fn usage(job: Job, #[default("")] args: String) -> Answer<Map<String, Value>> {
        df(&job, "-Pk", &args, SPACE).await
    }

    /// Returns `filesystem`, `inodes`, `used`, `free` and `use` for each mount point.
    async fn inodeusage(job: Job, #[default("")] args: String) -> Answer<Map<String, Value>> {
        df(&job, "-Pi", &args, INODES).await
    }

    /// Returns how full each mount point is, or only the one that `args` names.
    async fn percent(job: Job, args: Option<String>) -> Answer<Value> {
        let mounts = df(&job, "-Pk", "", SPACE).await?;
        let capacity = |row: &Value| row["capacity"].clone();
        Ok(match args {
            Some(mount) => mounts.get(&mount).map_or_else(|| json!({}), capacity),
            None => mounts
                .iter()
                .map(|(mount, row)| (mount, capacity(row)))
                .collect(),
        })
    }
);

async fn df(
    job: &Job,
    layout: &str,
    flags: &str,
    columns: [&str; 5],
) -> Answer<Map<String, Value>> {
    let flags = flags.trim_start_matches('-');
    if !flags.chars().all(|flag| "ahHkl".contains(flag)) {
        return Err(invalid("args may hold only the letters ahHkl"));
    }
    // `df` fails if it cannot read one mount, but it still lists the others.
    let tool = Tool::new(job, "df")?.args([format!("{layout}{flags}")]);
    let table = tool.output_if(|ended| !ended.stdout.is_empty()).await?;
    // Both the device and the mount point may hold spaces.
    let row = Regex::new(r"(?m)^(.+?) +([^ ]+) +([^ ]+) +([^ ]+) +([0-9]+%|-) +(/.*)$")?;
    let rows = row.captures_iter(&table).map(|row| {
        let (_, [cells @ .., mount]) = row.extract::<6>();
        (mount.to_owned(), columns.into_iter().zip(cells).collect())
    });
    Ok(rows.collect())
}
