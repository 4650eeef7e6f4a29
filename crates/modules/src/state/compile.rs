//! Renders the states that a call selects.

use brine_render::{Data, items};
use brine_states::top::{self, Matches};
use brine_states::{Faults, Gathered};
use serde_json::json;

use crate::reply::{Answer, Failure, Reply};
use crate::scope::{PillarFaults, Scoped, SlsTree};

pub(super) enum Selection {
    Top,
    Named(Vec<String>),
    /// The data of an SLS file, or its text.
    Given(Data),
    Text(String),
}

/// Why no state was applied.
pub(super) enum Stopped {
    Faults(Faults),
    NoMatch,
    Failure(Failure),
}

impl From<Faults> for Stopped {
    fn from(faults: Faults) -> Self {
        Self::Faults(faults)
    }
}

impl From<Failure> for Stopped {
    fn from(failure: Failure) -> Self {
        Self::Failure(failure)
    }
}

impl Stopped {
    /// The shapes and retcodes are Salt's.
    pub(super) fn reply(result: Result<Reply, Self>) -> Answer<Reply> {
        match result {
            Ok(reply) => Ok(reply),
            Err(Self::Faults(faults)) => Ok(Reply::new(faults, 1)),
            Err(Self::NoMatch) => {
                let comment = "No top file has a target that means this minion.";
                let state = json!({"result": false, "comment": comment, "name": "No States", "changes": {}, "__run_num__": 0});
                Ok(Reply::new(json!({"no_|-states_|-states_|-None": state}), 2))
            }
            Err(Self::Failure(failure)) => {
                let PillarFaults(mut faults) = *failure.downcast()?;
                faults.insert(
                    0,
                    "Pillar failed to render with the following messages:".into(),
                );
                Ok(Reply::new(faults, 5))
            }
        }
    }
}

pub(super) fn split(mods: &[String]) -> impl Iterator<Item = &str> {
    mods.iter()
        .flat_map(|list| list.split(','))
        .map(str::trim)
        .filter(|name| !name.is_empty())
}

pub(super) fn top(job: &Scoped) -> Result<Matches, Stopped> {
    job.pillar()?;
    let files = job.files()?;
    let options = top::Options {
        file: &files.options.top_file,
        environment: job.scope.saltenv.as_deref(),
        keeps_apart: files.options.keeps_tops_apart,
    };
    let tree = SlsTree::new(job)?;
    let matches = top::states(&tree, options);
    tree.finish()?;
    Ok(matches?)
}

pub(super) fn gather(
    job: &Scoped,
    selection: Selection,
    exclude: Option<&Data>,
) -> Result<Gathered, Stopped> {
    // No state runs on a pillar with a fault, even if it reads none of it.
    job.pillar()?;
    let (tree, environment) = (SlsTree::new(job)?, job.environment(None));
    let gathered = match selection {
        Selection::Top => match top(job)? {
            matches if matches.is_empty() => return Err(Stopped::NoMatch),
            matches => brine_states::gather(&tree, &matches),
        },
        Selection::Named(mods) => {
            let names = split(&mods).map(str::to_owned).collect();
            brine_states::gather(&tree, &Matches::from([(environment.to_owned(), names)]))
        }
        Selection::Given(data) => Gathered::of(&tree, environment, "", &data),
        Selection::Text(text) => {
            let data = job.render_data(
                environment,
                "the template",
                &text,
                &job.files()?.options.renderer,
                Vec::new(),
            )?;
            Gathered::of(&tree, environment, "", &data)
        }
    };
    tree.finish()?;
    let mut gathered = gathered?;
    if let Some(exclude) = exclude {
        let names = || split(&[exclude.to_string()]).map(Data::from).collect();
        gathered.exclude(items(exclude).unwrap_or_else(names));
    }
    Ok(gathered)
}
