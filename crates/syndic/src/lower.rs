//! The master beside the syndic.

use std::path::PathBuf;

use anyhow::{Context, bail};
use brine_config::MasterConfig;
use brine_protocol::branch::UplinkKey;
use brine_protocol::enrol::Succession;
use brine_protocol::operator::{KEEPALIVE, MAX_MESSAGE_BYTES, Request, Response};
use brine_protocol::root::Pins;
use brine_protocol::{MinionKey, VerifyingKey};
use brine_wire::{Channel, WireError};
use tokio::net::UnixStream;

/// The branch's key, and the cluster that it has pinned.
pub(crate) struct Credentials {
    pub(crate) key: std::sync::Arc<MinionKey>,
    pub(crate) pem: UplinkKey,
    pub(crate) succession: Option<Succession>,
    pub(crate) pin: Option<VerifyingKey>,
    pub(crate) pins: Pins,
}

pub(crate) struct Lower {
    socket: PathBuf,
}

impl Lower {
    pub(crate) fn new(config: &MasterConfig) -> Self {
        Self {
            socket: config.operator_socket(),
        }
    }

    pub(crate) async fn credentials(&self) -> anyhow::Result<Credentials> {
        self.uplink(&Request::UplinkKey).await
    }

    /// Returns the pin that holds.
    pub(crate) async fn pin(
        &self,
        key: VerifyingKey,
        replace: bool,
    ) -> anyhow::Result<Option<VerifyingKey>> {
        Ok(self.uplink(&Request::PinUplink { key, replace }).await?.pin)
    }

    pub(crate) async fn link(&self, manage_keys: bool) -> anyhow::Result<Channel<UnixStream>> {
        self.open(&Request::Link { manage_keys }).await
    }

    async fn uplink(&self, request: &Request) -> anyhow::Result<Credentials> {
        let mut channel = self.open(request).await?;
        loop {
            match WireError::within(3 * KEEPALIVE, channel.receive()).await? {
                Response::Working => {}
                Response::Uplink {
                    key,
                    pin,
                    pins,
                    succession,
                } => {
                    return Ok(Credentials {
                        key: MinionKey::from_pem(&key.0)?.into(),
                        pem: key,
                        succession: succession.map(|word| *word),
                        pin,
                        pins: *pins,
                    });
                }
                Response::Failed(cause) => bail!(cause),
                Response::Error(failure) => bail!(failure),
                Response::Denied(denial) => bail!(denial),
                _ => bail!("its answer does not fit the request; are both of one release?"),
            }
        }
    }

    async fn open(&self, request: &Request) -> anyhow::Result<Channel<UnixStream>> {
        let stream = brine_wire::unix::connect(&self.socket)
            .await
            .with_context(|| format!("cannot connect to {}", self.socket.display()))?;
        let mut channel = Channel::new(stream, MAX_MESSAGE_BYTES);
        WireError::within(3 * KEEPALIVE, channel.send(request)).await?;
        Ok(channel)
    }
}
