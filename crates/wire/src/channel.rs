use std::io;
use std::time::Duration;

use brine_protocol::codec::{self, Asker, DecodeError};
use brine_protocol::{Fingerprint, Leveled};
use bytes::{Bytes, BytesMut};
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::codec::{Framed, LengthDelimitedCodec};

use crate::pool::MAX_IDLE;
use crate::progress::{Metered, Progress};

type Frames<S> = Framed<Metered<S>, LengthDelimitedCodec>;

#[derive(Debug, thiserror::Error)]
pub enum WireError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the connection was closed")]
    Closed,
    #[error("no answer within {0:.1?}")]
    Timeout(Duration),
    #[error("a message of {size} bytes is over the limit of {limit}")]
    TooLarge { size: usize, limit: usize },
    #[error("cannot read the peer's message")]
    Decode(#[from] DecodeError),
    #[error("the peer holds another key ({0})")]
    Stranger(Fingerprint),
    #[error("the peer does not speak Brine's protocol")]
    Protocol,
}

impl WireError {
    /// Gives `work` at most `limit`.
    pub async fn within<T>(
        limit: Duration,
        work: impl Future<Output = Result<T, Self>>,
    ) -> Result<T, Self> {
        let result = tokio::time::timeout(limit, work).await;
        result.unwrap_or(Err(Self::Timeout(limit)))
    }
}

/// Messages over a stream, each behind its length as four bytes.
pub struct Channel<S>(Frames<S>);

impl<S: AsyncRead + AsyncWrite + Unpin> Channel<S> {
    /// No message in either direction may exceed `limit` bytes.
    pub fn new(stream: S, limit: usize) -> Self {
        let codec = LengthDelimitedCodec::builder()
            .max_frame_length(limit)
            .new_codec();
        Self(Framed::with_capacity(Metered::new(stream), codec, 1024))
    }

    pub fn stream(&self) -> &S {
        self.0.get_ref().stream()
    }

    pub fn set_limit(&mut self, limit: usize) {
        self.0.codec_mut().set_max_frame_length(limit);
    }

    pub async fn send<T: Serialize + Leveled>(&mut self, message: &T) -> Result<(), WireError> {
        self.send_encoded(codec::encode_leveled(message)).await
    }

    /// Sends an operator's request, together with the level that its answers may have.
    pub async fn send_request<T: Serialize + Leveled>(
        &mut self,
        request: &T,
        sudo_user: Option<&str>,
    ) -> Result<(), WireError> {
        self.send_encoded(codec::encode_request(request, sudo_user))
            .await
    }

    pub async fn send_encoded(&mut self, bytes: Vec<u8>) -> Result<(), WireError> {
        let frame = within_limit(bytes, self.0.codec().max_frame_length())?;
        Ok(self.0.send(frame).await?)
    }

    pub async fn receive_request<T: DeserializeOwned>(&mut self) -> Result<(T, Asker), WireError> {
        Ok(codec::decode_request(&unwrap_frame(self.0.next().await)?)?)
    }

    /// Loses nothing when cancelled.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T, WireError> {
        Ok(codec::decode(&unwrap_frame(self.0.next().await)?)?)
    }

    /// Fails once no byte could be written for `limit`.
    pub async fn send_unless_stalled<T: Serialize + Leveled>(
        &mut self,
        message: &T,
        limit: Duration,
    ) -> Result<(), WireError> {
        let progress = self.0.get_ref().written.clone();
        progress.unless_stalled(limit, self.send(message)).await
    }

    /// Fails once no byte has come for `limit`.
    pub async fn receive_unless_stalled<T: DeserializeOwned>(
        &mut self,
        limit: Duration,
    ) -> Result<T, WireError> {
        let progress = self.0.get_ref().read.clone();
        progress.unless_stalled(limit, self.receive()).await
    }

    /// For a peer that may speak at any time.
    pub fn split(self) -> (Sending<S>, Receiving<S>) {
        let limit = self.0.codec().max_frame_length();
        let progress = self.0.get_ref().read.clone();
        let (sink, stream) = self.0.split();
        (Sending { sink, limit }, Receiving(stream, progress))
    }

    /// Waits until a peer that has nothing more to say hangs up, or speaks all the same.
    pub async fn closed(&mut self) {
        self.0.next().await;
    }

    /// Answers one request after another, until the peer hangs up or stays idle for too long.
    pub async fn serve<Q, A, F>(mut self, answer: impl Fn(Q) -> F) -> Result<(), WireError>
    where
        Q: DeserializeOwned,
        A: Serialize + Leveled,
        F: Future<Output = A>,
    {
        loop {
            let request = self.receive_unless_stalled(2 * MAX_IDLE).await?;
            let answer = tokio::select! {
                answer = answer(request) => answer,
                () = self.closed() => return Ok(()),
            };
            self.send_unless_stalled(&answer, MAX_IDLE).await?;
        }
    }
}

pub struct Sending<S> {
    sink: SplitSink<Frames<S>, Bytes>,
    limit: usize,
}

pub struct Receiving<S>(SplitStream<Frames<S>>, Progress);

impl<S: AsyncRead + AsyncWrite + Unpin> Sending<S> {
    pub async fn send<T: Serialize + Leveled>(&mut self, message: &T) -> Result<(), WireError> {
        let frame = within_limit(codec::encode_leveled(message), self.limit)?;
        self.send_encoded(frame).await
    }

    pub async fn send_encoded(&mut self, frame: Bytes) -> Result<(), WireError> {
        Ok(self.sink.send(frame).await?)
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Receiving<S> {
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T, WireError> {
        Ok(codec::decode(&self.receive_encoded().await?)?)
    }

    /// Fails once no byte has come for `limit`.
    pub async fn receive_unless_stalled<T: DeserializeOwned>(
        &mut self,
        limit: Duration,
    ) -> Result<T, WireError> {
        self.1.clone().unless_stalled(limit, self.receive()).await
    }

    pub async fn receive_encoded(&mut self) -> Result<Bytes, WireError> {
        unwrap_frame(self.0.next().await)
    }
}

fn within_limit(bytes: Vec<u8>, limit: usize) -> Result<Bytes, WireError> {
    match bytes {
        bytes if bytes.len() > limit => Err(WireError::TooLarge {
            size: bytes.len(),
            limit,
        }),
        bytes => Ok(bytes.into()),
    }
}

fn unwrap_frame(next: Option<io::Result<BytesMut>>) -> Result<Bytes, WireError> {
    match next {
        Some(Ok(frame)) => Ok(frame.freeze()),
        Some(Err(error)) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error.into()),
        _ => Err(WireError::Closed),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn each_side_enforces_its_own_limit() {
        let (near, far) = tokio::io::duplex(1024);
        let (mut near, mut far) = (Channel::new(near, 100), Channel::new(far, 10));
        let refused = near.send_encoded(codec::encode(&"x".repeat(100))).await;
        assert!(matches!(
            refused,
            Err(WireError::TooLarge { limit: 100, .. })
        ));
        near.send_encoded(codec::encode("short")).await.unwrap();
        near.send_encoded(codec::encode(&"x".repeat(50)))
            .await
            .unwrap();
        assert_eq!(far.receive::<String>().await.unwrap(), "short");
        assert!(far.receive::<String>().await.is_err());
    }
}
