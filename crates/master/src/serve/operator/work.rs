//! Starts, pauses and cancels the work that the cluster holds, and takes operators' events.

use std::sync::Arc;

use anyhow::ensure;
use brine_access::Power;
use brine_client::job::ASYNC_TTL;
use brine_jobflow::Jobs;
use brine_jobflow::jobs::{Kind, Label, Publisher, Responder, Step, heading};
use brine_jobs::{Job, Lineage};
use brine_protocol::access::{Identity, Realm};
use brine_protocol::event::Cursor;
use brine_protocol::operator::{MAX_TTL, Publish, Request, Response};
use brine_protocol::work::WorkRequest;
use brine_protocol::{Call, FleetPath, Jid, JobId, Level, Target, Timestamp};

use super::publish::{answer_or_fail, prepare_revision};
use super::{Operator, jobs, lookups};
use crate::serve::Master;

pub(super) async fn answer(
    master: &Master,
    operator: &Operator,
    request: WorkRequest,
) -> anyhow::Result<()> {
    let automation = &master.automation;
    match request {
        WorkRequest::Rollout(rollout) => {
            let (publish, gates) = *rollout;
            start(
                master,
                operator,
                step(master, operator, publish, Kind::Rollout(gates.into())).await?,
            )
            .await
        }
        WorkRequest::Batch(publish) => {
            let step = step(master, operator, *publish, Kind::Batch).await?;
            let batch = master.jobs.begin_one(step, Timestamp::now()).await?.job;
            ensure!(
                batch.plan.as_deref() == Some(&brine_jobs::Plan::Batch),
                "another job has this identity"
            );
            let _ends = EndsOnDrop(master.jobs.clone(), batch.id);
            operator.tell(heading(&batch)).await?;
            std::future::pending().await
        }
        WorkRequest::Orchestrate { id, call, metadata } => {
            let step = Step {
                metadata,
                ..automation.orchestration(id, &operator.principal.identity, call)?
            };
            if let Some(notice) = master.revisions.folders.look().await {
                operator.tell(Response::Notice(notice)).await?;
            }
            start(master, operator, step).await
        }
        WorkRequest::Runner { id, call, metadata } => {
            brine_client::work::check_background(&call)?;
            let step = Step {
                metadata,
                ..automation.runner(id, &operator.principal.identity, call)?
            };
            start(master, operator, step).await
        }
        WorkRequest::Attach(jid) => jobs::look_up(master, operator, jid, false, true).await,
        WorkRequest::Pause { jid, is_paused } => {
            let Some(job) = controlled(master, operator, jid).await?.pop() else {
                return operator.tell(Response::NoMatch).await;
            };
            let id = job.id;
            let is_open = master
                .feeds
                .with_history(move |history| history.is_open(id))
                .await?;
            ensure!(
                is_open,
                "job {jid} is no rollout or orchestration that is under way"
            );
            Ok(master.jobs.pause(&job, is_paused).await?)
        }
        WorkRequest::Cancel { jid, kills } => cancel(master, operator, jid, kills).await,
        WorkRequest::Fire { tag, data } => {
            automation
                .fire_as(&operator.principal, JobId::random(), 0, tag, data)
                .await
        }
        WorkRequest::Hook { path, mut data } => {
            data.as_object_mut().into_iter().for_each(|data| {
                data.retain(|name, _| ["body", "post", "headers"].contains(&name.as_str()))
            });
            let tag = format!("salt/netapi/hook/{path}");
            automation
                .fire(
                    &operator.name,
                    JobId::random(),
                    0,
                    tag.trim_end_matches('/').into(),
                    data,
                )
                .await
        }
        WorkRequest::Events { after } => stream_events(master, operator, after, true).await,
        WorkRequest::TryReactors { tag, data } => {
            operator
                .tell(Response::Document(
                    automation.try_reactors(tag, data).await?,
                ))
                .await
        }
        lookup => lookups::answer(master, operator, Request::Work(lookup)).await,
    }
}

pub(super) async fn stream_events(
    master: &Master,
    operator: &Operator,
    after: Option<Cursor>,
    with_cursors: bool,
) -> anyhow::Result<()> {
    let Operator {
        name,
        principal,
        responder,
    } = operator;
    let guest = (!principal.is_owner()).then(|| name.clone());
    tokio::select! {
        ended = master.events.stream(guest, after, with_cursors, responder) => ended,
        denial = principal.loses(Power::WatchEvents) => Err(denial.into()),
    }
}

async fn step(
    master: &Master,
    operator: &Operator,
    publish: Publish,
    kind: Kind,
) -> anyhow::Result<Step> {
    ensure!(
        !publish.allow_stale,
        "a rollout needs a quorum, so it does not take --allow-stale"
    );
    prepare_revision(master, operator, &publish).await?;
    let Publish {
        job,
        target,
        call,
        ttl,
        revision,
        metadata,
        ..
    } = publish;
    let publisher = operator.principal.clone();
    Ok(Step {
        id: job,
        publisher,
        kind,
        target,
        subset: None,
        call,
        ttl,
        revision,
        metadata,
        lineage: Lineage::default(),
    })
}

async fn start(master: &Master, operator: &Operator, step: Step) -> anyhow::Result<()> {
    match master.jobs.begin_one(step, Timestamp::now()).await {
        Ok(draft) => operator.tell(heading(&draft.job)).await,
        Err(error) => answer_or_fail(operator, error).await,
    }
}

/// Ends a batch run's record when its command hangs up, so that a lookup shows who was skipped.
struct EndsOnDrop(Arc<Jobs>, JobId);

impl Drop for EndsOnDrop {
    fn drop(&mut self) {
        let (jobs, id) = (self.0.clone(), self.1);
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move { drop(jobs.end(id, Vec::new()).await) });
        }
    }
}

/// The jobs with this jid, if they are the operator's own or they may control any.
async fn controlled(
    master: &Master,
    operator: &Operator,
    jid: Jid,
) -> anyhow::Result<Vec<Arc<Job>>> {
    let found = jobs::find(master, operator, jid, false, Power::ControlJobs).await?;
    Ok(found.into_iter().map(|(job, _)| job).collect())
}

async fn cancel(master: &Master, operator: &Operator, jid: Jid, kills: bool) -> anyhow::Result<()> {
    let found = controlled(master, operator, jid).await?;
    if found.is_empty() {
        return operator.tell(Response::NoMatch).await;
    }
    tracing::warn!("{} cancels job {jid}", operator.name.escape_debug());
    let mut at_work = std::collections::BTreeMap::<Jid, (_, Vec<FleetPath>)>::new();
    for job in found {
        for (job, minions) in master.jobs.cancel(&job, operator.name.clone()).await? {
            at_work
                .entry(job.jid)
                .or_insert((job.ttl, Vec::new()))
                .1
                .extend(minions);
        }
    }
    for (jid, (ttl, minions)) in at_work {
        let on_minion = |function| Call::from_list(function, &[jid.to_string().into()]);
        let call = match kills {
            true => Call::several(&[
                on_minion("saltutil.cancel_job"),
                on_minion("saltutil.term_job"),
            ]),
            false => on_minion("saltutil.cancel_job"),
        };
        tell_minions(
            master,
            operator,
            call,
            &minions,
            ttl.clamp(ASYNC_TTL, MAX_TTL),
        )
        .await?;
    }
    Ok(())
}

/// The right to cancel a job includes this call, which names only that job. So no grant is asked for it.
async fn tell_minions(
    master: &Master,
    operator: &Operator,
    call: Call,
    minions: &[FleetPath],
    ttl: std::time::Duration,
) -> anyhow::Result<()> {
    let identity = Identity {
        sudo_user: operator.principal.identity.sudo_user.clone(),
        ..Identity::new(Realm::Owner, operator.principal.name(), Vec::new())
    };
    let publish = Publish {
        job: JobId::random(),
        target: Target::exactly(minions),
        call,
        ttl,
        timeout: None,
        allow_stale: false,
        needs: Level::ONE,
        revision: None,
        metadata: None,
        wave_of: None,
    };
    let (responder, mut responses) = Responder::new();
    let work = async move {
        let draft = master
            .jobs
            .draft(
                Arc::new(master.access.principal(identity)),
                &publish,
                Label::New(Timestamp::now()),
                &responder,
            )
            .await?;
        master.jobs.publish(draft, None, &responder).await
    };
    Ok(tokio::join!(work, async { while responses.recv().await.is_some() {} }).0?)
}
