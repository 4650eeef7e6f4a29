//! The list of minions, and one of them.

use brine_protocol::view::{Condition, MinionQuery, Place, ViewRequest};
use brine_protocol::{FleetPath, Target, TargetKind};
use serde::Deserialize;

use super::{Answer, ROWS, Refusal, User, read_branch};
use crate::error::ApiError;

/// The grains that the list shows.
const COLUMNS: [&str; 3] = ["os", "osrelease", "ipv4"];

#[derive(Deserialize)]
struct Search {
    target: Option<String>,
    /// A slash means this cluster alone.
    branch: Option<String>,
    state: Option<Condition>,
    #[serde(default)]
    skip: usize,
    rows: Option<usize>,
}

pub(super) async fn list(user: User) -> Answer {
    let Search {
        target,
        branch,
        state,
        skip,
        rows,
    } = user.query()?;
    let place = match branch {
        Some(branch) => read_branch(&branch)?.map_or(Place::ThisCluster, Place::Branch),
        None => Place::Anywhere,
    };
    let query = MinionQuery {
        target: Target::new(TargetKind::Compound, target.unwrap_or("*".into())),
        place,
        condition: state,
        grains: Some(COLUMNS.map(String::from).into()),
        skip,
        rows: rows.unwrap_or(ROWS),
    };
    Ok(user
        .master("runner")?
        .view(ViewRequest::Minions(query.into()))
        .await?
        .into())
}

#[derive(Deserialize)]
struct One {
    path: FleetPath,
}

pub(super) async fn show(user: User) -> Answer {
    let One { path } = user.query()?;
    let query = MinionQuery {
        target: Target::exactly([&path]),
        place: Place::Anywhere,
        condition: None,
        grains: None,
        skip: 0,
        rows: 1,
    };
    let mut page = user
        .master("runner")?
        .view(ViewRequest::Minions(query.into()))
        .await?;
    let row = page["rows"].get_mut(0).map(|row| row.take().into());
    row.ok_or_else(|| {
        Refusal(ApiError::not_found(format_args!(
            "no accepted key has the path {path}"
        )))
    })
}
