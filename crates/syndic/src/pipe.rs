//! Passes messages between the two masters. It holds one in each direction, so a slow master
//! slows the other and fills no queue. The masters notice silence themselves.

use std::convert::Infallible;
use std::net::SocketAddr;

use anyhow::Context;
use brine_protocol::branch::{Down, PULSE};
use brine_protocol::codec;
use brine_protocol::operator::MAX_MESSAGE_BYTES;
use brine_upstream::{Conversation, Dialer};
use brine_wire::Channel;
use brine_wire::tls::TlsChannel;
use tokio::net::UnixStream;
use tokio::sync::watch;

/// The syndic decodes only pulses and refusals, which are smaller than this.
const MAX_READ_BYTES: usize = 64 << 10;

/// A link that has carried this many pulses counts as having worked.
const STEADY_PULSES: usize = 3;

pub(crate) enum Ended {
    Moved(Box<Conversation>),
    Refused(String),
}

/// Returns why the link ended, and whether it had worked.
pub(crate) async fn run(
    mut upper: TlsChannel,
    lower: Channel<UnixStream>,
    dialer: &Dialer,
    at: SocketAddr,
) -> (anyhow::Result<Ended>, bool) {
    upper.set_limit(MAX_MESSAGE_BYTES);
    let ((mut to_upper, mut from_upper), (mut to_lower, mut from_lower)) =
        (upper.split(), lower.split());
    let (fitness, mut is_fit) = watch::channel(true);
    let mut pulses = 0;

    let downward = async {
        loop {
            let frame = from_upper
                .receive_encoded()
                .await
                .context("the upper master is gone")?;
            match (frame.len() <= MAX_READ_BYTES).then(|| codec::decode(&frame)) {
                Some(Ok(Down::Refused(cause))) => return Ok(Ended::Refused(cause)),
                Some(Ok(Down::Pulse {
                    is_fit, masters, ..
                })) => {
                    pulses += 1;
                    if pulses == 2 {
                        tracing::info!("linked to the master at {at}");
                    }
                    fitness.send_replace(is_fit);
                    dialer.learn(&masters);
                }
                _ => {}
            }
            to_lower
                .send_encoded(frame)
                .await
                .context("the lower master hung up")?;
        }
    };
    let upward = async {
        loop {
            let frame = from_lower
                .receive_encoded()
                .await
                .context("the lower master hung up")?;
            if to_upper.send_encoded(frame).await.is_err() {
                // The downward half ends too, and may first read the upper master's reason.
                return std::future::pending::<anyhow::Result<Infallible>>().await;
            }
        }
    };
    let search = async {
        loop {
            drop(is_fit.wait_for(|is_fit| !is_fit).await);
            tokio::select! {
                other = dialer.find_fit_master(at, PULSE) => return Ended::Moved(Box::new(other)),
                _ = is_fit.wait_for(|is_fit| *is_fit) => {}
            }
        }
    };
    let ended = tokio::select! {
        ended = downward => ended,
        Err(error) = upward => Err(error),
        moved = search => Ok(moved),
    };
    (ended, pulses >= STEADY_PULSES)
}
