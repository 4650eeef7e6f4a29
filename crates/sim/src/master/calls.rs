//! A request to a master, and its answer, each of which the network may lose, delay or repeat.

use std::sync::Arc;
use std::time::Duration;

use brine_protocol::NodeId;
use tokio::sync::mpsc;

use super::Running;
use crate::machine::Machine;
use crate::tier::Tier;
use crate::{dice, executor, network};

/// Runs `answer` in the master's process. `None` if no answer has come within `limit`, or the
/// connection has broken.
pub(crate) async fn call<T, F>(
    from: &Arc<Machine>,
    tier: &Arc<Tier>,
    to: NodeId,
    limit: Duration,
    answer: impl FnOnce(Arc<Running>) -> F + Clone + 'static,
) -> Option<T>
where
    T: 'static,
    F: Future<Output = Option<T>> + 'static,
{
    let (reply, mut replies) = mpsc::channel(1);
    if network::duplicates() {
        request(
            from.clone(),
            tier.clone(),
            to,
            reply.clone(),
            answer.clone(),
        );
    }
    request(from.clone(), tier.clone(), to, reply, answer);
    executor::within(limit, replies.recv()).await?
}

fn request<T: 'static, F: Future<Output = Option<T>> + 'static>(
    from: Arc<Machine>,
    tier: Arc<Tier>,
    to: NodeId,
    reply: mpsc::Sender<T>,
    answer: impl FnOnce(Arc<Running>) -> F + 'static,
) {
    executor::after(network::latency(), move || {
        let callee = tier.master(to).machine.clone();
        if !from.reaches(&callee) || network::loses() {
            return break_later(reply);
        }
        let Some(running) = tier.master(to).running() else {
            return;
        };
        running.node.process.spawn(async move {
            let Some(answer) = answer(running).await else {
                return;
            };
            executor::after(network::latency(), move || {
                if callee.reaches(&from) && !network::loses() {
                    let _ = reply.try_send(answer);
                } else {
                    break_later(reply);
                }
            });
        });
    });
}

/// The caller learns of a lost message only when its connection breaks.
fn break_later<T: 'static>(reply: mpsc::Sender<T>) {
    executor::after(dice::millis(100..=*dice::pick(&[500, 6_000])), move || {
        drop(reply)
    });
}
