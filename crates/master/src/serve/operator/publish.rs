//! Publishes a job for a command, and gives that command a ticket to carry it on elsewhere.

use anyhow::ensure;
use brine_jobflow::JobError;
use brine_jobflow::jobs::Label;
use brine_protocol::operator::{Publish, Response};
use brine_protocol::ticket::{Terms, Ticket};
use brine_protocol::{FailureKind, Target, Timestamp};

use super::Operator;
use crate::cluster::ClusterView;
use crate::cluster::root::Use;
use crate::serve::Master;

pub(super) async fn publish(
    master: &Master,
    operator: &Operator,
    publish: Publish,
) -> anyhow::Result<()> {
    let Operator {
        principal,
        responder,
        ..
    } = operator;
    let (cluster, jobs) = (&master.cluster, &master.jobs);
    prepare_revision(master, operator, &publish).await?;
    let draft = match jobs
        .draft(
            principal.clone(),
            &publish,
            Label::New(Timestamp::now()),
            responder,
        )
        .await
    {
        Ok(draft) => draft,
        Err(error) => return answer_or_fail(operator, error).await,
    };
    // The ticket goes out first, so that whatever is recorded here can be carried on elsewhere.
    let terms = Terms::new(
        principal.identity.clone(),
        draft.job.jid,
        Timestamp::now(),
        &publish,
    );
    let mut masters = cluster.login_addresses();
    masters.sort_by_key(|address| address.host == cluster.contact().address.host);
    let ticket = Ticket {
        sealed: terms.seal(&cluster.root.key(Use::Ticket)),
        cluster_key: cluster.root.identity(),
        masters,
    };
    responder.tell(Response::Ticket(ticket)).await?;
    Ok(jobs.publish(draft, publish.timeout, responder).await?)
}

/// Checks the revision that the job names, or lets an edit count that was made before it.
pub(super) async fn prepare_revision(
    master: &Master,
    operator: &Operator,
    publish: &Publish,
) -> anyhow::Result<()> {
    if let Some(revision) = publish.revision {
        master.revisions.find(Some(&revision.to_string()))?;
    } else if publish.call.may_read_revision()
        && let Some(notice) = master.revisions.folders.look().await
    {
        operator.tell(Response::Notice(notice)).await?;
    }
    Ok(())
}

/// Goes on with a job whose master has died.
pub(super) async fn resume(
    master: &Master,
    operator: &Operator,
    terms: Terms,
    publish: Publish,
) -> anyhow::Result<()> {
    ensure!(terms.cover(&publish), "the ticket is for another job");
    let Operator {
        principal,
        responder,
        ..
    } = operator;
    let label = Label::Ticket {
        jid: terms.jid,
        issued: master.cluster.clock.translate_wall(terms.issued),
    };
    match master
        .jobs
        .draft(principal.clone(), &publish, label, responder)
        .await
    {
        Ok(draft) => Ok(master
            .jobs
            .publish(draft, publish.timeout, responder)
            .await?),
        // The dead master may have sent the job, so this refusal does not show that nothing was.
        Err(JobError::Failed(failure)) => {
            Err(FailureKind::OutcomeUnknown.because(failure.message).into())
        }
        Err(error) => answer_or_fail(operator, error).await,
    }
}

pub(super) async fn preview(
    master: &Master,
    operator: &Operator,
    target: &Target,
    allow_stale: bool,
) -> anyhow::Result<()> {
    let Operator {
        principal,
        responder,
        ..
    } = operator;
    match master
        .jobs
        .preview(principal.clone(), target, allow_stale, responder)
        .await
    {
        Ok(matched) => Ok(responder.tell(Response::Matched(matched)).await?),
        Err(error) => answer_or_fail(operator, error).await,
    }
}

/// A target that is malformed or matches nothing is an answer, and no failure.
pub(super) async fn answer_or_fail(operator: &Operator, error: JobError) -> anyhow::Result<()> {
    operator.tell(error.into_answer()?).await
}
