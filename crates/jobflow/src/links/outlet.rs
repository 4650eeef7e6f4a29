//! The messages that wait for a link. Large ones go in parts, so that on a slow link they hold up
//! neither the pulses nor other jobs.

use brine_protocol::parts::{InParts, Part};
use brine_protocol::{Level, codec};
use tokio::sync::{Mutex, mpsc};

/// An eighth of a second at 1 Mbit/s.
const PART_BYTES: usize = 16 << 10;

pub struct Outlet<M> {
    whole: mpsc::Sender<M>,
    parts: mpsc::Sender<Part>,
    /// The number of the last large message. It is locked while one is sent.
    last_large: Mutex<u64>,
}

/// The writer's end of an [`Outlet`].
pub struct Outgoing<M> {
    whole: mpsc::Receiver<M>,
    parts: mpsc::Receiver<Part>,
}

#[derive(Debug)]
pub struct LinkEnded;

impl<M: InParts> Outlet<M> {
    /// So many small messages can wait, before their senders do.
    pub fn new(queue: usize) -> (Self, Outgoing<M>) {
        let ((whole, wholes), (part, parts)) = (mpsc::channel(queue), mpsc::channel(1));
        let outlet = Self {
            whole,
            parts: part,
            last_large: Mutex::default(),
        };
        (
            outlet,
            Outgoing {
                whole: wholes,
                parts,
            },
        )
    }

    /// Drops the message if the queue is full.
    pub fn offer(&self, small: M) {
        let _ = self.whole.try_send(small);
    }

    /// To a peer of this `level`. What one task sends stays in order. If this is cancelled, the
    /// message may arrive or not.
    pub async fn send(&self, message: M, level: Level) -> Result<(), LinkEnded> {
        let bytes = (level >= Level::TWO).then(|| codec::encode_leveled(&message));
        let Some(bytes) = bytes.filter(|bytes| bytes.len() > PART_BYTES) else {
            return self.whole.send(message).await.map_err(|_| LinkEnded);
        };
        drop(message);
        let mut number = self.last_large.lock().await;
        *number += 1;
        for offset in (0..bytes.len()).step_by(PART_BYTES) {
            let part = Part::of(*number, &bytes, offset, PART_BYTES);
            self.parts.send(part).await.map_err(|_| LinkEnded)?;
        }
        // Until the writer has the last part, this task's next message could overtake it.
        self.parts.reserve().await.map(drop).map_err(|_| LinkEnded)
    }
}

impl<M: InParts> Outgoing<M> {
    /// Loses nothing when cancelled.
    pub async fn next(&mut self) -> Option<M> {
        tokio::select! {
            biased;
            message = self.whole.recv() => message,
            part = self.parts.recv() => part.map(M::of_part),
        }
    }
}

#[cfg(test)]
mod tests {
    use brine_protocol::branch::Down;
    use brine_protocol::parts::Assembly;
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_small_message_passes_a_large_one_unless_the_same_task_sends_it() {
        let (outlet, mut outgoing) = Outlet::new(4);
        let mut sending = Box::pin(async {
            let large = Down::Refused("x".repeat(10 * PART_BYTES));
            outlet.send(large, Level::TWO).await.unwrap();
            outlet.send(Down::Cancel(2), Level::TWO).await.unwrap();
            std::future::pending::<()>().await
        });
        let (mut assembly, mut arrived) = (Assembly::default(), Vec::new());
        for turn in 0.. {
            assert!(sending.as_mut().now_or_never().is_none());
            if turn == 3 {
                outlet.offer(Down::Cancel(1));
            }
            let Some(message) = outgoing.next().now_or_never().flatten() else {
                break;
            };
            arrived.extend(assembly.take(message, usize::MAX).unwrap());
        }
        assert!(
            matches!(&arrived[..], [Down::Cancel(1), Down::Refused(text), Down::Cancel(2)] if text.len() == 10 * PART_BYTES)
        );
    }
}
