//! The way back to whoever asked.

use std::sync::Arc;

use brine_protocol::operator::Response;
use tokio::sync::{Mutex, MutexGuard, mpsc};

/// Keys, events and outcomes are sent at most this many to a message.
pub(super) const PAGE: usize = 2000;

#[derive(Clone)]
pub struct Responder(mpsc::Sender<Response>, Arc<Mutex<()>>);

#[derive(Debug, thiserror::Error)]
#[error("the operator hung up")]
pub struct HungUp;

impl Responder {
    /// One response waits for the receiver. The next makes its sender wait.
    pub fn new() -> (Self, mpsc::Receiver<Response>) {
        let (sender, responses) = mpsc::channel(1);
        (Self(sender, Arc::default()), responses)
    }

    /// Held while a return and its chunks are told, as the reports of several jobs may share a responder.
    pub(super) async fn turn(&self) -> MutexGuard<'_, ()> {
        self.1.lock().await
    }

    pub async fn tell(&self, response: Response) -> Result<(), HungUp> {
        self.0.send(response).await.map_err(|_| HungUp)
    }

    pub async fn tell_in_pages<T>(
        &self,
        items: Vec<T>,
        page: impl Fn(Vec<T>) -> Response,
    ) -> Result<(), HungUp> {
        let mut rest = items.into_iter().peekable();
        while rest.peek().is_some() {
            self.tell(page(rest.by_ref().take(PAGE).collect())).await?;
        }
        Ok(())
    }
}
