//! Join tokens, seeded keys, and the marks of ephemeral minions.

use anyhow::{Context, anyhow, ensure};
use brine_ledger::enrolment::{Action, Token};
use brine_protocol::enrol::{EnrolRequest, MAX_VALIDITY, MIN_ABSENCE};
use brine_protocol::operator::{MAX_KEYS_PER_CHANGE, Response};
use brine_protocol::{Failure, Level, RequestId, Timestamp};
use serde_json::{Value, json};

use super::Operator;
use super::keys::Selection;
use crate::cluster::{Cluster, ClusterView};

const MAX_GLOB_BYTES: usize = 4 << 10;

pub(super) async fn answer(
    cluster: &Cluster,
    operator: &Operator,
    request: EnrolRequest,
) -> anyhow::Result<()> {
    cluster.require_current(false).await?;
    Failure::unless_cluster_has(Level::TWO, cluster.level())?;
    let check = |absence: Option<_>| {
        ensure!(
            absence.is_none_or(|absence| absence >= MIN_ABSENCE),
            "an ephemeral minion's absence is at least {} s",
            MIN_ABSENCE.as_secs()
        );
        Ok(())
    };
    let document = match request {
        EnrolRequest::NewToken(hash, terms) => {
            Selection::new(&terms.globs)?;
            check(terms.absence)?;
            ensure!(
                terms.globs.iter().all(|glob| !glob.contains('/')),
                "a token is for ids, which have no slash; for the minions of a branch, give --branch"
            );
            ensure!(
                (1..=MAX_GLOB_BYTES).contains(&terms.globs.concat().len()),
                "a token's globs take 1 to {MAX_GLOB_BYTES} bytes"
            );
            ensure!(
                terms.uses > 0 && !terms.valid.is_zero() && terms.valid <= MAX_VALIDITY,
                "a token has at least one use, and lasts for at most a year"
            );
            commit(cluster, operator, Action::NewToken(hash, terms)).await?;
            return operator
                .tell(Response::ClusterKey(cluster.root.identity()))
                .await;
        }
        EnrolRequest::Tokens => {
            let (ledger, now) = (cluster.read(), Timestamp::now());
            let live = ledger
                .enrolment()
                .tokens
                .iter()
                .filter(|(_, token)| now < token.expires);
            live.map(|(hash, token)| (hash.short(), describe(token)))
                .collect()
        }
        EnrolRequest::RevokeToken(id) => {
            let hash = cluster
                .read()
                .enrolment()
                .tokens
                .keys()
                .find(|hash| hash.short() == id)
                .copied();
            return commit(
                cluster,
                operator,
                Action::RevokeToken(hash.context("no token in force has this id")?),
            )
            .await;
        }
        EnrolRequest::Seed { id, key, replaces } => {
            tokio::task::block_in_place(|| key.check()).context("cannot use the key")?;
            return commit(cluster, operator, Action::Seed { id, key, replaces }).await;
        }
        EnrolRequest::MarkEphemeral { globs, absence } => {
            check(absence)?;
            let selection = Selection::new(&globs)?;
            let ids = Vec::from_iter(
                cluster
                    .read()
                    .accepted()
                    .map(|(id, _)| id.clone())
                    .filter(|id| !id.is_branch() && selection.holds(id)),
            );
            ensure!(
                !ids.is_empty(),
                "no accepted minion of this cluster matches"
            );
            for ids in ids.chunks(MAX_KEYS_PER_CHANGE) {
                commit(
                    cluster,
                    operator,
                    Action::MarkEphemeral {
                        ids: ids.to_vec(),
                        absence,
                    },
                )
                .await?;
            }
            json!(ids)
        }
        EnrolRequest::Ephemerals => cluster
            .read()
            .enrolment()
            .ephemeral
            .iter()
            .map(|(id, absence)| (id.as_str(), absence.as_secs()))
            .collect(),
    };
    operator.tell(Response::Document(document)).await
}

fn describe(
    Token {
        terms,
        expires,
        maker,
    }: &Token,
) -> Value {
    json!({
        "ids": terms.globs.join(","), "uses": terms.uses, "expires": expires.to_string(), "by": maker,
        "replace": terms.replaces, "branch": terms.is_for_branch, "ephemeral": terms.absence.map(|absence| absence.as_secs()),
    })
}

async fn commit(cluster: &Cluster, operator: &Operator, action: Action) -> anyhow::Result<()> {
    let request = RequestId::random();
    cluster
        .propose(
            request,
            &operator.name,
            brine_ledger::Action::Enrol(action.clone().into()),
        )
        .await?;
    let ledger = cluster.read();
    match ledger.enrol(&action, Timestamp::now()) {
        Err(cause) if ledger.receipt(request).is_none() => {
            Err(anyhow!("{cause}. Nothing was changed"))
        }
        _ => Ok(()),
    }
}
