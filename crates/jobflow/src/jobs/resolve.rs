//! Finds the minions that a target means, and checks that its publisher may reach them.

use std::collections::HashSet;
use std::sync::Arc;

use brine_access::Power;
use brine_jobs::Matcher;
use brine_protocol::operator::Response;
use brine_protocol::roster::{BranchListing, Listing};
use brine_protocol::{Call, FleetPath, Level, LogIndex, Matched, Target, TargetKind};

use super::branch_keys::BranchKeys;
use super::{JobError, Jobs, Publisher, Responder, by_pillar};
use crate::feeds::{MAJORITY_LIMIT, Scope, WholeRoster};

pub(super) struct Resolved {
    pub(super) matched: Matched,
    pub(super) ledger_index: LogIndex,
    pub(super) level: Level,
}

impl Jobs {
    /// What a target would match. Commands compare two such answers, to see whether a key has
    /// changed. So here the `since` of a branch's minion changes with any branch on its way too.
    pub async fn preview(
        &self,
        publisher: Arc<dyn Publisher>,
        target: &Target,
        allow_stale: bool,
        responder: &Responder,
    ) -> Result<Matched, JobError> {
        Ok(self
            .resolve(publisher, target, None, allow_stale, responder)
            .await?
            .matched)
    }

    pub(super) async fn resolve(
        &self,
        publisher: Arc<dyn Publisher>,
        target: &Target,
        call: Option<&Call>,
        allow_stale: bool,
        responder: &Responder,
    ) -> Result<Resolved, JobError> {
        let matcher = self.compile(&*publisher, target).await?;
        let needs_grains = matcher.needs_grains() || publisher.rights().needs_grains();
        let roster = self
            .current_roster(needs_grains, matcher.spelt_ids().as_ref(), allow_stale)
            .await?;
        if publisher.rights().has(Power::ListKeys) {
            for notice in notices(&roster.listings, matcher.needs_grains()) {
                responder.tell(Response::Notice(notice)).await?;
            }
        }
        self.select(publisher, matcher, roster, call).await
    }

    pub(super) async fn compile(
        &self,
        publisher: &dyn Publisher,
        target: &Target,
    ) -> Result<Matcher, JobError> {
        let (expression, nodegroups) = (target.clone(), self.nodegroups());
        let read = if self.pillar_source.get().is_some() {
            Matcher::with_pillar
        } else {
            Matcher::new
        };
        let compile = move || read(&expression, &nodegroups);
        let matcher = match target.kind {
            TargetKind::Glob | TargetKind::List => compile(),
            _ => self.compute_for(publisher, compile).await?,
        };
        let matcher = matcher.map_err(|error| JobError::BadTarget(error.into()))?;
        if let Some(source) = self.pillar_source.get().filter(|_| matcher.needs_pillar()) {
            // Globs would let a user find out a secret letter by letter. A nodegroup is root's own.
            if target.kind != TargetKind::Nodegroup && !publisher.rights().has(Power::ShowPillar) {
                return Err(publisher
                    .deny(&format!(
                        "a target that rests on pillar needs the grant {}",
                        Power::ShowPillar.grant()
                    ))
                    .into());
            }
            source.refresh().await;
        }
        Ok(matcher)
    }

    pub(super) async fn current_roster(
        &self,
        needs_grains: bool,
        ids: Option<&HashSet<&str>>,
        allow_stale: bool,
    ) -> Result<Arc<WholeRoster>, JobError> {
        let cluster = &self.feeds.cluster;
        // Revoked rests on this: a minion whose delete has returned is not among the targets.
        cluster.require_current(allow_stale).await?;
        // Grains and the members of branches are not in the ledger, and this master may have been away.
        let needs_history = needs_grains
            || cluster
                .ledger()
                .read()
                .accepted()
                .any(|(id, _)| id.is_branch());
        if needs_history && !allow_stale {
            self.require_majority(Scope::Roster, MAJORITY_LIMIT, false)
                .await?;
        }
        Ok(Arc::new(self.feeds.settled_roster(needs_grains, ids).await))
    }

    pub(super) async fn select(
        &self,
        publisher: Arc<dyn Publisher>,
        matcher: Matcher,
        roster: Arc<WholeRoster>,
        call: Option<&Call>,
    ) -> Result<Resolved, JobError> {
        let by_pillar = match self.pillar_source.get().filter(|_| matcher.needs_pillar()) {
            Some(source) => by_pillar::meant(&**source, &matcher, &roster.listings).await?,
            None => Default::default(),
        };
        let branches = call
            .is_none()
            .then(|| BranchKeys::new(&self.feeds.cluster.ledger().read(), &roster.listings));
        let call = call.filter(|_| !publisher.rights().is_unlimited()).cloned();
        let user = publisher.clone();
        let check = self.compute_for(&*user, move || {
            let mut matched = matcher.resolve_with(&roster.listings, &by_pillar);
            branches.inspect(|branches| branches.fold_into(&mut matched.targets));
            let allowed =
                publisher.check_targets(call.as_ref(), &matched.targets, &roster.listings);
            allowed.map(|()| Resolved {
                matched,
                ledger_index: roster.ledger_index,
                level: roster.level,
            })
        });
        Ok(check.await??)
    }
}

/// What an operator should know of the minions that a target could not be tried on.
fn notices(roster: &[(FleetPath, Listing)], needs_grains: bool) -> Vec<String> {
    let refused = roster
        .iter()
        .filter(|(_, listing)| *listing == Listing::Branch(BranchListing::Refused));
    let mut notices: Vec<_> = refused
        .map(|(branch, _)| format!("The branch {branch} would close a loop, and is left out; `brine-cluster tree` shows it."))
        .collect();
    let mut silent = roster
        .iter()
        .filter(|(_, listing)| matches!(listing, Listing::Minion { grains: None, .. }));
    if needs_grains && let Some((first, _)) = silent.next() {
        notices.push(format!(
            "No grains are known of {} of the minions, such as {first}: they have not logged in since they were accepted.",
            1 + silent.count()
        ));
    }
    notices
}
