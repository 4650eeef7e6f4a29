//! Handing leadership over, and leaving the cluster.

use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::{ChangeMembers, Precondition};
use tokio::time::{sleep, timeout};

use super::membership::CATCH_UP_WAIT;
use super::{Node, RETRY_PAUSE};
use crate::rpc::{Request, Response};
use crate::types::Command;
use crate::{MachineError, NodeId};

/// It outlasts an ordinary election, which follows a hand-over that fails.
const HAND_OVER_LIMIT: Duration = Duration::from_secs(4);

#[derive(Debug, thiserror::Error)]
pub enum RemoveError {
    #[error("{0}")]
    Failed(String),
    #[error("the leader changed meanwhile, and it may still take effect")]
    Unknown,
}

impl Node {
    /// Returns once `to` leads.
    pub async fn hand_over(&self, to: NodeId) -> Result<(), String> {
        let mut views = self.view();
        let handed_over = timeout(HAND_OVER_LIMIT, async {
            // The leader may change before its answer comes, which then is dropped.
            while views.borrow().leader != Some(to) {
                match self.ask_leader(Request::HandOver(to)).await {
                    Some(Response::Failed(cause)) => return Err(cause),
                    Some(Response::Done) => {
                        drop(views.wait_for(|view| view.leader == Some(to)).await)
                    }
                    _ => sleep(RETRY_PAUSE).await,
                }
            }
            Ok(())
        });
        handed_over
            .await
            .unwrap_or(Err("it did not take over in time".into()))
    }

    /// A leader that steps down takes no commands, so it does so only for a node that is ready.
    pub(super) async fn step_down_for(&self, to: NodeId) -> Result<(), MachineError> {
        if to != self.id() {
            let goal = self.raft.metrics().borrow_watched().last_applied;
            let wait = self.raft.wait(Some(CATCH_UP_WAIT));
            let caught_up = wait.metrics(
                |now| now.replication.as_ref().and_then(|all| all.get(&to)) >= Some(&goal),
                "",
            );
            caught_up.await.map_err(|_| "it has not caught up")?;
            self.raft.trigger().transfer_leader(to).await?;
        }
        Ok(())
    }

    /// Takes a node out that does not lead, unless the members are no longer `seen`. The leader
    /// commits the command `then` directly afterwards, if it can.
    pub async fn remove(
        &self,
        node: NodeId,
        seen: Vec<NodeId>,
        then: Option<Vec<u8>>,
    ) -> Result<(), RemoveError> {
        let then = then.map(|command| Command(command.into()));
        match self.ask_leader(Request::Remove { node, seen, then }).await {
            Some(Response::Done) => Ok(()),
            Some(Response::Failed(cause)) => Err(RemoveError::Failed(cause)),
            _ => Err(RemoveError::Unknown),
        }
    }

    pub(super) async fn remove_as_leader(
        &self,
        node: NodeId,
        seen: &[NodeId],
        then: Option<Command>,
    ) -> Result<(), MachineError> {
        let _one_at_a_time = self.admitting.lock().await;
        let stored = self
            .raft
            .metrics()
            .borrow_watched()
            .membership_config
            .clone();
        if node == self.id()
            || !stored.nodes().all(|(id, _)| seen.contains(id))
            || stored.nodes().count() != seen.len()
        {
            return Err("the cluster changed meanwhile; try again".into());
        }
        let change = match stored.voter_ids().any(|voter| voter == node) {
            true => ChangeMembers::RemoveVoters([node].into()),
            false => ChangeMembers::RemoveNodes([node].into()),
        };
        let unchanged = Precondition::LastMembershipLogId {
            last_membership_log_id: *stored.log_id(),
        };
        self.raft
            .change_membership_if(change, false, [unchanged])
            .await?;
        if let Some(command) = then
            && let Err(error) = self.raft.client_write(command).await
        {
            tracing::warn!("a node was removed, and what should follow was not committed: {error}");
        }
        Ok(())
    }
}
