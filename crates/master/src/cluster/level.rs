//! Setting and raising the cluster's level.

use brine_ledger::{Action, Masters};
use brine_protocol::{FailureKind, Level, RequestId};
use futures_util::future::join_all;

use super::{Cluster, ClusterView, CommitError, master_name};

impl Cluster {
    /// Starts the ledger, at the highest level that all founders support.
    pub(crate) async fn found(&self) -> Result<(), CommitError> {
        let level = self.node.founders_level().min(Level::HIGHEST);
        let masters = if level.is_one() {
            Masters::new()
        } else {
            self.members_by_name()
        };
        let found = Action::Found {
            identity: self.identity(),
            level,
            masters,
        };
        self.propose(RequestId::random(), "brine-master", found)
            .await
            .map(drop)
    }

    /// Refuses unless every member, learners included, answers that it supports the level. Returns
    /// the level that the cluster has afterwards.
    pub(crate) async fn raise_level(&self, who: &str, to: Level) -> anyhow::Result<Level> {
        self.require_current(false).await?;
        if to <= self.level() {
            return Ok(self.level());
        }
        let view = self.view();
        let reports = join_all(view.members.iter().map(|member| self.report_of(member))).await;
        let members = view.members.iter().zip(reports).map(|(member, report)| {
            let highest = report.map(|report| report.figures.highest_level);
            (master_name(&view, &member.contact.address), highest)
        });
        let obstacles = obstacles(to, members);
        if !obstacles.is_empty() {
            let refusal = format!(
                "refused to raise the cluster to level {to}: {}. Nothing was changed",
                obstacles.join("; ")
            );
            return Err(FailureKind::NeedsUpgrade.because(refusal).into());
        }
        anyhow::ensure!(
            self.view().members == view.members,
            "the cluster changed meanwhile; try again"
        );
        let raise = Action::RaiseLevel {
            to,
            masters: self.members_by_name(),
        };
        self.propose(RequestId::random(), who, raise).await?;
        tracing::warn!("{who} has raised the cluster to level {to}");
        Ok(to)
    }

    fn members_by_name(&self) -> Masters {
        let view = self.view();
        let members = view.members.iter();
        members
            .map(|member| (member.id, master_name(&view, &member.contact.address)))
            .collect()
    }
}

/// A sentence on each master that keeps the cluster from level `to`. A master that does not answer
/// has no level.
fn obstacles(to: Level, members: impl Iterator<Item = (String, Option<Level>)>) -> Vec<String> {
    let mut obstacles: Vec<_> = members
        .filter_map(|(name, highest)| match highest {
            None => Some(format!("{name} does not answer, so start or remove it")),
            Some(highest) if highest < to => Some(format!(
                "{name} supports only level {highest}, so upgrade it"
            )),
            Some(_) => None,
        })
        .collect();
    obstacles.sort();
    obstacles
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_master_that_is_old_or_silent_is_named() {
        let members = [
            ("c", None),
            ("b", Some(Level::TWO)),
            ("a", Some(Level::ONE)),
        ];
        assert_eq!(
            obstacles(
                Level::TWO,
                members
                    .map(|(name, level)| (name.into(), level))
                    .into_iter()
            ),
            [
                "a supports only level 1, so upgrade it",
                "c does not answer, so start or remove it"
            ]
        );
    }
}
