//! Tells a slow connection from a dead one. A message may take any time, as long as its bytes move.

use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, timeout_at};

use crate::WireError;

/// When bytes last moved in one direction.
#[derive(Clone)]
pub(crate) struct Progress(Arc<Mutex<Instant>>);

impl Progress {
    fn new() -> Self {
        Self(Arc::new(Instant::now().into()))
    }

    fn note(&self) {
        *self.0.lock() = Instant::now();
    }

    /// Gives `work` up once no byte has moved for `limit`.
    pub(crate) async fn unless_stalled<T>(
        self,
        limit: Duration,
        work: impl Future<Output = Result<T, WireError>>,
    ) -> Result<T, WireError> {
        let mut work = pin!(work);
        let mut since = Instant::now();
        loop {
            if let Ok(done) = timeout_at(since + limit, &mut work).await {
                return done;
            }
            let moved_at = *self.0.lock();
            if moved_at <= since {
                return Err(WireError::Timeout(limit));
            }
            since = moved_at;
        }
    }
}

pub(crate) struct Metered<S> {
    stream: S,
    pub(crate) read: Progress,
    pub(crate) written: Progress,
}

impl<S> Metered<S> {
    pub(crate) fn new(stream: S) -> Self {
        Self {
            stream,
            read: Progress::new(),
            written: Progress::new(),
        }
    }

    pub(crate) fn stream(&self) -> &S {
        &self.stream
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Metered<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        self.read.note();
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Metered<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let count = ready!(Pin::new(&mut self.stream).poll_write(context, bytes))?;
        self.written.note();
        Poll::Ready(Ok(count))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;
    use tokio::time::sleep;

    use super::*;
    use crate::Channel;

    #[tokio::test(start_paused = true)]
    async fn a_message_may_trickle_in_for_any_time_but_not_stall() {
        let second = Duration::from_secs(1);
        let (mut near, far) = tokio::io::duplex(64);
        let mut far = Channel::new(far, 100);
        let message = brine_protocol::codec::encode("a slow message");
        let frame = [&(message.len() as u32).to_be_bytes()[..], &message].concat();
        tokio::spawn(async move {
            for byte in frame.iter().chain(&frame[..6]) {
                sleep(second).await;
                near.write_u8(*byte).await.unwrap();
            }
            std::future::pending::<()>().await;
        });
        let whole: String = far.receive_unless_stalled(2 * second).await.unwrap();
        assert_eq!(whole, "a slow message");

        let began = Instant::now();
        let cut_short = far.receive_unless_stalled::<String>(2 * second).await;
        assert!(matches!(cut_short, Err(WireError::Timeout(_))));
        assert_eq!(began.elapsed(), 8 * second);
    }
}
