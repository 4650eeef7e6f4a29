//! Answers questions about the audit log, for this cluster and the branches below it.

use brine_protocol::audit::{AuditRequest, MAX_FOUND, Query};
use brine_protocol::operator::{Request, Response};
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::Operator;
use super::lookups::ask_branch;
use crate::cluster::{ClusterView, master_name, peers};
use crate::serve::Master;

/// How long a master has to read its whole log.
const VERIFY_LIMIT: std::time::Duration = std::time::Duration::from_secs(3600);
/// Each page is a message of its own.
const PAGE: usize = 50;

pub(super) async fn answer(
    master: &Master,
    operator: &Operator,
    request: AuditRequest,
) -> anyhow::Result<()> {
    let (audit, cluster) = (&master.audit, &master.cluster);
    let entries = match request {
        AuditRequest::Search(query) => search(master, operator, *query).await?,
        AuditRequest::Read { after, seals } => {
            if seals {
                audit.seal().await?;
            }
            audit
                .after(after)
                .await?
                .iter()
                .map(|entry| json!(entry))
                .collect()
        }
        AuditRequest::Verify => {
            audit.seal().await?;
            let view = cluster.view();
            let verdicts = view.members.iter().map(async |member| {
                let found = match member.id == cluster.id() {
                    true => Some(audit.verify().await),
                    false if cluster.report_of(member).await.is_none() => None,
                    false => match cluster
                        .ask(member, peers::Request::VerifyAudit, VERIFY_LIMIT)
                        .await
                    {
                        Some(peers::Response::AuditVerified(segments, faults)) => {
                            Some((segments, faults))
                        }
                        _ => None,
                    },
                };
                let (segments, faults) = found.unwrap_or((0, vec!["it does not answer".into()]));
                (
                    master_name(&view, &member.contact.address),
                    json!({"segments": segments, "faults": faults}),
                )
            });
            return operator
                .tell(Response::Document(
                    join_all(verdicts).await.into_iter().collect(),
                ))
                .await;
        }
        AuditRequest::Segments => {
            for anchor in audit.anchors(0) {
                operator
                    .tell(match audit.fetch(anchor).await {
                        Ok(bytes) => Response::AuditSegment(anchor.number, bytes.into()),
                        Err(cause) => Response::Notice(format!(
                            "The backup lacks a part of the audit log: {cause:#}."
                        )),
                    })
                    .await?;
            }
            return Ok(());
        }
        AuditRequest::NoteRefusedLogin { name, from } => {
            master
                .access
                .notes
                .refusal(&name, &format!("a wrong password at the API, from {from}"));
            return Ok(());
        }
    };
    for page in entries.chunks(PAGE) {
        operator.tell(Response::Document(page.into())).await?;
    }
    Ok(())
}

fn into_list(page: Value) -> Vec<Value> {
    match page {
        Value::Array(entries) => entries,
        _ => Vec::new(),
    }
}

async fn search(master: &Master, operator: &Operator, query: Query) -> anyhow::Result<Vec<Value>> {
    anyhow::ensure!(
        (1..=MAX_FOUND).contains(&query.limit),
        "limit is from 1 to {MAX_FOUND}"
    );
    master.audit.seal().await?;
    let (own, mut notices) = master.audit.search(&query).await?;
    let mut all = Vec::from_iter(own.iter().map(|entry| json!(entry)));
    let branches = Vec::from_iter(
        master
            .cluster
            .read()
            .accepted()
            .map(|(id, _)| id.clone())
            .filter(|id| id.is_branch()),
    );
    let asked = branches.iter().map(|branch| {
        let query = Query {
            within: format!("{}{branch}", query.within),
            ..query.clone()
        };
        ask_branch(
            master,
            operator,
            branch,
            Request::Audit(AuditRequest::Search(query.into())).into(),
        )
    });
    for (branch, answer) in branches.iter().zip(join_all(asked).await) {
        let home = format!("{}{branch}", query.within);
        for response in answer.unwrap_or_else(|cause| {
            vec![Response::Notice(format!(
                "The search leaves a branch out: {cause}."
            ))]
        }) {
            match response {
                Response::Document(Value::String(gap)) => notices.push(gap),
                Response::Document(page) => all.extend(
                    into_list(page)
                        .into_iter()
                        .filter(|entry| is_of(entry, &home)),
                ),
                Response::Notice(notice) => notices.push(notice),
                _ => {}
            }
        }
    }
    for notice in notices {
        operator.tell(Response::Document(notice.into())).await?;
    }
    all.sort_by(|a, b| a["time"].as_str().cmp(&b["time"].as_str()));
    Ok(all.split_off(all.len().saturating_sub(query.limit)))
}

/// A branch speaks only for itself.
fn is_of(entry: &Value, home: &str) -> bool {
    entry["branch"]
        .as_str()
        .is_some_and(|branch| format!("{branch}/").starts_with(home))
}
