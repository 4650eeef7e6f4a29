//! Keeps each minion's notes in the roster, and answers from the mine.

use std::collections::{HashMap, HashSet};

use brine_jobflow::feeds::{MAJORITY_LIMIT, Scope};
use brine_jobs::{Matcher, Nodegroups};
use brine_protocol::files::{Answer, Ask, MAX_PILLAR_BYTES, MineValues};
use brine_protocol::notes::{MineQuery, Notes, Post};
use brine_protocol::roster::{Grains, Listing};
use brine_protocol::{Failure, FleetPath, Level, LogIndex, MAX_TIERS, Target, Timestamp};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::task::spawn_blocking;

use super::Master;
use crate::cluster::ClusterView;
use crate::cluster::peers::{Request, Response};
use crate::revisions::Unserved;

/// How often a post is written anew because another write to that line of the roster came between.
const ATTEMPTS: usize = 5;

/// Who reads the mine.
pub(super) enum Reader {
    Operator,
    Minion(FleetPath),
}

fn no_majority() -> Unserved {
    Unserved::Unavailable("this master cannot reach a majority of its cluster".into())
}

impl Master {
    /// A change to the mine is on a majority once this returns.
    pub(super) async fn post(
        &self,
        minion: &FleetPath,
        since: LogIndex,
        mut post: Post,
    ) -> Result<(), Unserved> {
        Failure::unless_cluster_has(Level::TWO, self.cluster.level())
            .map_err(|failure| Unserved::Refused(failure.message))?;
        let _turn = self.mine_turns.of(minion, 1).acquire_owned().await;
        if let Post::Run(run) = &mut post {
            run.at = Timestamp::now();
            run.revisions.truncate(MAX_TIERS + 1);
        }
        // The line is written whole, so it must be the latest.
        self.catch_up_on_roster().await?;
        for _ in 0..ATTEMPTS {
            let (grains, notes) = match self.feeds.roster().read().get(minion.as_str(), since) {
                Some(Listing::Minion { grains, notes, .. }) => (grains.clone(), notes.after(&post)),
                _ => (None, Notes::default().after(&post)),
            };
            if notes.size() > Notes::MAX_BYTES {
                return Err(Unserved::Refused(format!(
                    "a minion's mine takes at most {} bytes",
                    Notes::MAX_BYTES
                )));
            }
            let listing = Listing::Minion {
                since,
                grains,
                notes,
            };
            match (self.feeds.revision(minion, Some(&listing), since), &post) {
                (Some(entry), _) => drop(
                    self.feeds
                        .append(vec![entry], true)
                        .await
                        .map_err(Unserved::here)?,
                ),
                (None, Post::Run(_)) => return Ok(()),
                (None, Post::Mine { .. }) => return self.spread_roster().await,
            }
        }
        Err(Unserved::Unavailable(
            "the minion's line of the roster keeps changing".into(),
        ))
    }

    pub(super) async fn catch_up_on_roster(&self) -> Result<(), Unserved> {
        let is_current = self.feeds.catch_up(Scope::Roster, MAJORITY_LIMIT).await;
        is_current
            .map_err(Unserved::here)?
            .then_some(())
            .ok_or_else(no_majority)
    }

    /// Returns once a majority has this master's roster.
    async fn spread_roster(&self) -> Result<(), Unserved> {
        let (cluster, view, others) = (&self.cluster, self.cluster.view(), self.cluster.others());
        let mut asked = FuturesUnordered::new();
        for member in &others {
            asked.push(async move {
                (
                    member.id,
                    cluster
                        .ask(member, Request::PullRoster(cluster.id()), MAJORITY_LIMIT)
                        .await,
                )
            });
        }
        let mut holders = HashSet::from([cluster.id()]);
        while !view.is_majority(|id| holders.contains(&id)) {
            if let (id, Some(Response::Done)) = asked.next().await.ok_or_else(no_majority)? {
                holders.insert(id);
            }
        }
        Ok(())
    }

    /// What the minions that match have put into the mine under `function`, each by its id.
    pub(super) async fn mine(
        &self,
        reader: Reader,
        target: Target,
        function: String,
    ) -> Result<MineValues, Unserved> {
        let _turn = match &reader {
            Reader::Minion(minion) => self.mine_turns.of(minion, 1).acquire_owned().await.ok(),
            Reader::Operator => None,
        };
        // A deleted minion's entries must be gone.
        if !self.cluster.has_quorum() || !self.cluster.confirm_current().await {
            return Err(no_majority());
        }
        self.catch_up_on_roster().await?;
        let reads_above = self
            .revisions
            .above
            .options()
            .is_some_and(|syndic| syndic.reads_mine);
        let values = match &reader {
            Reader::Minion(reader) if reads_above => {
                let query = MineQuery {
                    reader: reader.clone(),
                    target: target.clone(),
                    function: function.clone(),
                };
                match self.revisions.above.ask(&Ask::Mine(query)).await? {
                    Answer::Mine(values) => values
                        .into_iter()
                        .map(|(path, value)| (format!("../{path}"), value))
                        .collect(),
                    _ => {
                        return Err(Unserved::Refused(
                            "the tier above gave another answer".into(),
                        ));
                    }
                }
            }
            _ => MineValues::new(),
        };
        let (feeds, nodegroups) = (self.feeds.clone(), self.jobs.nodegroups());
        spawn_blocking(move || {
            let roster = feeds.whole_roster().listings;
            gather(&roster, &nodegroups, &reader, &target, &function, values)
        })
        .await
        .map_err(Unserved::here)?
    }
}

/// Adds to `values`.
fn gather(
    roster: &[(FleetPath, Listing)],
    nodegroups: &Nodegroups,
    reader: &Reader,
    target: &Target,
    function: &str,
    mut values: MineValues,
) -> Result<MineValues, Unserved> {
    let matcher =
        Matcher::new(target, nodegroups).map_err(|error| Unserved::Refused(error.to_string()))?;
    let reader = match reader {
        Reader::Minion(minion) => Some((minion, grains_of(roster, minion))),
        Reader::Operator => None,
    };
    // A branch has its own minions' entries, and those may be newer.
    let own_branch = reader.and_then(|(minion, _)| minion.first_branch());
    let mut verdicts = HashMap::new();
    let mut may_read = |readers: Target| {
        let key = (readers.kind.name(), readers.expression.clone());
        reader.is_none_or(|(minion, grains)| {
            *verdicts.entry(key).or_insert_with(|| {
                Matcher::new(&readers, nodegroups)
                    .is_ok_and(|allowed| allowed.matches(minion, grains))
            })
        })
    };
    let size = |path: &str, value: &[u8]| path.len() + value.len() + 16;
    let mut bytes: usize = values.iter().map(|(path, value)| size(path, value)).sum();
    for (path, listing) in roster {
        if let Listing::Minion {
            grains,
            notes: Notes {
                mine: Some(mine), ..
            },
            ..
        } = listing
            && (own_branch.is_none() || path.first_branch() != own_branch)
            && matcher.matches(path, grains.as_ref())
            && let Some(entry) = mine.decode().remove(function)
            && entry.readers.is_none_or(&mut may_read)
        {
            bytes += size(path.as_str(), &entry.value);
            values.push((path.to_string(), entry.value));
            if bytes > MAX_PILLAR_BYTES {
                return Err(Unserved::Refused(format!(
                    "the answer of the mine takes over {MAX_PILLAR_BYTES} bytes"
                )));
            }
        }
    }
    Ok(values)
}

fn grains_of<'a>(roster: &'a [(FleetPath, Listing)], minion: &FleetPath) -> Option<&'a Grains> {
    match roster.iter().find(|(path, _)| path == minion)? {
        (_, Listing::Minion { grains, .. }) => grains.as_ref(),
        (_, Listing::Branch(_)) => None,
    }
}
