//! A page of the minions in every tier, with the counts of all that match.

use std::collections::BTreeMap;
use std::time::Duration;

use brine_access::Power;
use brine_jobs::Matcher;
use brine_protocol::notes::LastRun;
use brine_protocol::operator::{Request, Response};
use brine_protocol::revision::{Digest, RevisionId};
use brine_protocol::roster::{Grains, Listing};
use brine_protocol::view::{Condition, MAX_ROWS, MinionQuery, Place, ViewRequest};
use brine_protocol::{Failure, FleetPath, Level, Map, Timestamp, Value, codec};
use futures_util::future::join_all;
use serde_json::json;
use tokio::time::timeout;

use crate::cluster::ClusterView;
use crate::serve::Master;
use crate::serve::operator::revisions::drift;
use crate::serve::operator::{Operator, lookups};

/// A branch whose link has just gone silent must not hold the whole page up for longer.
const BRANCH_LIMIT: Duration = Duration::from_secs(3);

/// A row leaves out a larger grain, unless it is the page's only one.
const MAX_GRAIN_BYTES: usize = 1 << 10;

/// When each was last seen. A branch stands for all its minions.
type Absent = BTreeMap<FleetPath, Option<Timestamp>>;

pub(super) async fn absent(master: &Master, operator: &Operator) -> anyhow::Result<Absent> {
    master.cluster.require_current(false).await?;
    Failure::unless_cluster_has(Level::TWO, master.cluster.level())?;
    let branches = Vec::from_iter(
        master
            .cluster
            .read()
            .accepted()
            .map(|(id, _)| id)
            .filter(|id| id.is_branch())
            .cloned(),
    );
    let ask = async |branch| {
        let asking = lookups::ask_branch(
            master,
            operator,
            branch,
            Request::View(ViewRequest::Absent).into(),
        );
        match timeout(BRANCH_LIMIT, asking).await.ok()?.ok()?.pop()? {
            Response::Document(document) => serde_json::from_value::<Absent>(document).ok(),
            _ => None,
        }
    };
    let (own, answers) = tokio::join!(
        master.automation.absent(),
        join_all(branches.iter().map(ask))
    );
    let mut all = own?;
    for (branch, answer) in branches.iter().zip(answers) {
        match answer {
            Some(below) => all.extend(
                below
                    .into_iter()
                    .filter_map(|(path, seen)| Some((path.under(branch).ok()?, seen))),
            ),
            None => drop(all.insert(branch.clone(), None)),
        }
    }
    Ok(all)
}

pub(super) async fn page(
    master: &Master,
    operator: &Operator,
    query: MinionQuery,
) -> anyhow::Result<Response> {
    let (principal, has) = (&operator.principal, |power| {
        operator.principal.rights.has(power)
    });
    let (target, nodegroups) = (query.target.clone(), master.jobs.nodegroups());
    let matcher = match master
        .jobs
        .compute_for(&**principal, move || Matcher::new(&target, &nodegroups))
        .await?
    {
        Ok(matcher) => matcher,
        Err(fault) => return Ok(Response::BadTarget(fault.into())),
    };
    if matcher.needs_grains() {
        principal.require(Power::ViewGrains)?;
    }
    match query.condition {
        Some(Condition::Up | Condition::Down | Condition::Unknown) => {
            principal.require(Power::ViewMinions)?
        }
        Some(Condition::Failed | Condition::Behind | Condition::NeverApplied) => {
            principal.require(Power::ShowDrift)?
        }
        None => {}
    }
    master.catch_up_on_roster().await?;
    // The roster is taken first, so that one who is accepted meanwhile does not pass for connected.
    let listings = master.feeds.whole_roster().listings;
    let current = master.cluster.read().revisions().layers();
    let absent = match has(Power::ViewMinions) {
        true => Some(absent(master, operator).await?),
        false => None,
    };
    let sight = Sight {
        absent,
        current: has(Power::ShowDrift).then_some(current),
        has_grains: has(Power::ViewGrains),
    };
    let page = master.jobs.compute_for(&**principal, move || {
        sight.page(&query, &matcher, &listings)
    });
    Ok(Response::Document(page.await?))
}

/// What an operator may see of minions, beside their names.
struct Sight {
    absent: Option<Absent>,
    /// The current revisions, for one who may see the state runs.
    current: Option<Vec<RevisionId>>,
    has_grains: bool,
}

impl Sight {
    fn page(
        &self,
        query: &MinionQuery,
        matcher: &Matcher,
        listings: &[(FleetPath, Listing)],
    ) -> Value {
        let silent = Vec::from_iter(
            self.absent
                .iter()
                .flat_map(Absent::keys)
                .filter(|path| path.is_branch()),
        );
        let room = query
            .grains
            .as_ref()
            .map_or(1, |_| query.rows.min(MAX_ROWS));
        let (mut counts, mut revisions) = (
            BTreeMap::<Condition, usize>::new(),
            BTreeMap::<&[RevisionId], usize>::new(),
        );
        let (mut matched, mut total, mut rows) = (0, 0, Vec::new());
        for (path, listing) in listings {
            let Listing::Minion { grains, notes, .. } = listing else {
                continue;
            };
            let is_there = match &query.place {
                Place::Anywhere => true,
                Place::ThisCluster => path.is_local(),
                Place::Branch(branch) => path.as_str().starts_with(branch.as_str()),
            };
            if !is_there || !matcher.matches(path, grains.as_ref()) {
                continue;
            }
            let presence = self.absent.as_ref().map(|absent| match () {
                () if silent
                    .iter()
                    .any(|branch| path.as_str().starts_with(branch.as_str())) =>
                {
                    Condition::Unknown
                }
                () if absent.contains_key(path) => Condition::Down,
                () => Condition::Up,
            });
            let run = notes.last_run.as_deref().filter(|_| self.current.is_some());
            let conditions = || presence.into_iter().chain(self.conditions_of(run));
            matched += 1;
            conditions().for_each(|condition| *counts.entry(condition).or_default() += 1);
            run.into_iter()
                .for_each(|run| *revisions.entry(&run.revisions).or_default() += 1);
            if query
                .condition
                .is_some_and(|wanted| !conditions().any(|one| one == wanted))
            {
                continue;
            }
            total += 1;
            if total > query.skip && rows.len() < room {
                rows.push(json!({
                    "path": path,
                    "presence": presence,
                    "last_seen": self.absent.as_ref().and_then(|absent| *absent.get(path)?).map(|time| time.to_string()),
                    "last_run": run.zip(self.current.as_ref()).map(|(run, current)| drift::describe(run, current)),
                    "grains": grains.as_ref().filter(|_| self.has_grains).map(|grains| pick(grains, query.grains.as_deref())),
                }));
            }
        }
        let mut revisions = Vec::from_iter(revisions);
        revisions.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        let revisions = revisions.into_iter().take(MAX_ROWS).map(|(layers, count)| {
            json!({"revision": Digest::joined(layers), "minions": count, "current": self.current.as_ref().is_some_and(|current| layers.ends_with(current))})
        });
        json!({"matched": matched, "total": total, "counts": counts, "revisions": Value::from_iter(revisions), "rows": rows})
    }

    fn conditions_of(&self, run: Option<&LastRun>) -> impl Iterator<Item = Condition> + use<> {
        let all = self.current.as_ref().map(|current| {
            [
                run.is_none().then_some(Condition::NeverApplied),
                run.filter(|run| !drift::has_passed(run))
                    .map(|_| Condition::Failed),
                run.filter(|run| !drift::is_current(run, current))
                    .map(|_| Condition::Behind),
            ]
        });
        all.into_iter().flatten().flatten()
    }
}

fn pick(grains: &Grains, names: Option<&[String]>) -> Map<String, Value> {
    let Some(names) = names else {
        return grains.decode();
    };
    let mut some = grains.decode_some(|name| names.iter().any(|one| one == name));
    some.retain(|_, value| codec::encode(value).len() <= MAX_GRAIN_BYTES);
    some
}

#[cfg(test)]
mod tests {
    use brine_protocol::notes::{Counts, Notes};
    use brine_protocol::{Target, TargetKind};

    use super::*;

    fn page(sight: &Sight, place: Place, condition: Option<Condition>, skip: usize) -> Value {
        let minion = |(path, failed): (&str, Option<u32>)| {
            let run = |failed| LastRun {
                revisions: vec![Digest::of(b"old")],
                at: Timestamp::from_micros(0),
                is_highstate: true,
                counts: Some(Counts {
                    states: 1,
                    failed,
                    changed: 0,
                }),
            };
            let grains = Grains::new(&Map::from_iter([
                ("os".into(), "Debian".into()),
                ("other".into(), 1.into()),
            ]));
            (
                path.parse().unwrap(),
                Listing::Minion {
                    since: 1,
                    grains: Some(grains),
                    notes: Notes {
                        mine: None,
                        last_run: failed.map(|failed| run(failed).into()),
                    },
                },
            )
        };
        let listings = [
            ("db", Some(1)),
            ("eu/a/web", None),
            ("eu/web", None),
            ("europe/web", None),
            ("web", Some(0)),
        ]
        .map(minion);
        let query = MinionQuery {
            target: Target::new(TargetKind::Glob, "*"),
            place,
            condition,
            grains: Some(vec!["os".into()]),
            skip,
            rows: 2,
        };
        sight.page(
            &query,
            &Matcher::new(&query.target, &Default::default()).unwrap(),
            &listings,
        )
    }

    fn paths(page: &Value) -> Value {
        page["rows"]
            .as_array()
            .unwrap()
            .iter()
            .map(|row| row["path"].clone())
            .collect()
    }

    #[test]
    fn the_counts_are_of_all_that_match_and_the_rows_of_one_page() {
        let absent = ["db", "eu/"]
            .map(|path| (path.parse().unwrap(), None))
            .into();
        let sight = Sight {
            absent: Some(absent),
            current: Some(vec![Digest::of(b"new")]),
            has_grains: true,
        };
        let all = page(&sight, Place::Anywhere, None, 3);
        assert_eq!(
            all["counts"],
            json!({"up": 2, "down": 1, "unknown": 2, "failed": 1, "behind": 2, "never_applied": 3})
        );
        assert_eq!(
            (paths(&all), &all["rows"][0]["grains"]),
            (json!(["europe/web", "web"]), &json!({"os": "Debian"}))
        );
        assert_eq!(
            paths(&page(&sight, Place::Anywhere, Some(Condition::Failed), 0)),
            json!(["db"])
        );
        assert_eq!(
            paths(&page(&sight, Place::ThisCluster, None, 0)),
            json!(["db", "web"])
        );
        assert_eq!(
            page(&sight, Place::Branch("eu/".parse().unwrap()), None, 0)["total"],
            2
        );
    }

    #[test]
    fn nothing_shows_that_the_grants_do_not_allow() {
        let blind = page(
            &Sight {
                absent: None,
                current: None,
                has_grains: false,
            },
            Place::Anywhere,
            None,
            0,
        );
        assert_eq!(
            json!([blind["counts"], blind["revisions"]]),
            json!([{}, []])
        );
        assert_eq!(
            blind["rows"][0],
            json!({"path": "db", "presence": null, "last_seen": null, "last_run": null, "grains": null})
        );
    }
}
