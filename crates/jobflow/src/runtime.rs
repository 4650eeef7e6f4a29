//! Time and tasks.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use brine_protocol::Timestamp;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::oneshot;

/// What runs a master's tasks: tokio, or the simulation.
pub trait Runtime: Send + Sync + 'static {
    /// The master's steady clock; see [`crate::clock`].
    fn now(&self) -> Timestamp;

    fn sleep(&self, span: Duration) -> BoxFuture<'static, ()>;

    fn spawn(&self, task: BoxFuture<'static, ()>);

    /// Runs work that waits for the disk or takes long. Only a crash can keep it from its end.
    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>);
}

/// A [`Runtime`], with what is built on it.
#[derive(Clone)]
pub struct Tasks(Arc<dyn Runtime>);

#[derive(Debug, thiserror::Error)]
#[error("a task of this master panicked, or was ended as the master stops")]
pub struct TaskLost;

/// The result of a task. Dropping it ends a task from [`Tasks::spawn`].
pub struct Task<T>(oneshot::Receiver<T>);

impl<T> Future for Task<T> {
    type Output = Result<T, TaskLost>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll_unpin(context).map_err(|_| TaskLost)
    }
}

impl Tasks {
    pub fn new(runtime: Arc<dyn Runtime>) -> Self {
        Self(runtime)
    }

    pub fn now(&self) -> Timestamp {
        self.0.now()
    }

    /// The age of a time in the future is unknown. It counts as endless, so that no deadline is
    /// extended.
    pub fn age(&self, then: Timestamp) -> Duration {
        self.now().since(then).unwrap_or(Duration::MAX)
    }

    pub fn sleep(&self, span: Duration) -> BoxFuture<'static, ()> {
        self.0.sleep(span)
    }

    /// Returns at once if that time has come.
    pub async fn sleep_until(&self, time: Timestamp) {
        if let Some(left) = time.since(self.now()).filter(|left| !left.is_zero()) {
            self.sleep(left).await;
        }
    }

    /// `None` if `work` takes longer than `limit`.
    pub async fn timeout<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            done = work => Some(done),
            () = self.sleep(limit) => None,
        }
    }

    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Task<T> {
        let (mut result, task) = oneshot::channel();
        self.0.spawn(Box::pin(async move {
            tokio::select! {
                biased;
                () = result.closed() => {}
                done = work => drop(result.send(done)),
            }
        }));
        Task(task)
    }

    /// The work is done even if its [`Task`] is dropped.
    pub fn spawn_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Task<T> {
        let (result, task) = oneshot::channel();
        self.0
            .spawn_blocking(Box::new(move || drop(result.send(work()))));
        Task(task)
    }
}
