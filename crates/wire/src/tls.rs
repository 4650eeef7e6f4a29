//! TLS 1.3 in which a peer is known by its Ed25519 key alone.
//!
//! A certificate only carries the key: no name, issuer or date is read, so addresses can change
//! and clocks can be wrong. No function here returns a connection before the peer's key has
//! passed the caller's check.

mod key_holder;

use std::io;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

pub use brine_protocol::login::HANDSHAKE_LIMIT;
use brine_protocol::login::{self, ChannelBinding};
use brine_protocol::{Address, SigningKey, VerifyingKey};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{PrivatePkcs8KeyDer, ServerName};
use rustls::server::{NoServerSessionStorage, ParsedCertificate};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CipherSuite, ClientConfig, CommonState, ConnectionCommon, NamedGroup, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::{LazyConfigAcceptor, StartHandshake, TlsConnector};

use self::key_holder::KeyHolder;
use crate::open_files::Reserve;
use crate::{Channel, WireError};

pub type TlsStream = tokio_rustls::TlsStream<TcpStream>;
pub type TlsChannel = Channel<TlsStream>;

/// How long a minion that has timed out once waits for its turn at a master that is busy.
pub const QUEUE_LIMIT: Duration = Duration::from_secs(30);

const MAX_UNSENT_BYTES: u32 = 32 << 10;

/// The most that a message between masters may take.
pub const MAX_PEER_MESSAGE_BYTES: usize = 128 << 20;

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange; docs/security.md says so"
)]
static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    let mut provider = rustls::crypto::ring::default_provider();
    // Whatever their order, a rustls server picks P-384 if it may, which takes many times as long.
    provider
        .kx_groups
        .retain(|group| group.name() == NamedGroup::X25519);
    // It is as strong as that key exchange, and most processors have instructions for its hash.
    provider
        .cipher_suites
        .sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
    Arc::new(provider)
});

/// Gives the NATS client, which takes the process's default, the same key exchange.
pub fn set_default_provider() {
    if CryptoProvider::get_default().is_none() {
        // This fails only if another thread has just done it.
        let _ = CryptoProvider::clone(&PROVIDER).install_default();
    }
}

/// For a bus. P-256 is as strong as the rest, and far quicker than rcgen's own choice of P-384.
pub fn self_signed(name: &str) -> Result<rcgen::CertifiedKey<rcgen::KeyPair>, rcgen::Error> {
    let signing_key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    let cert = rcgen::CertificateParams::new([name.to_owned()])?.self_signed(&signing_key)?;
    Ok(rcgen::CertifiedKey { cert, signing_key })
}

const HAS_TLS_1_3: &str = "ring's provider has TLS 1.3";

/// Masters that hold one key between them, and prove it to each other at both ends.
#[derive(Clone)]
pub struct PeerTls(Arc<parking_lot::RwLock<(Arc<SingleCertAndKey>, Vec<VerifyingKey>)>>);

impl PeerTls {
    pub fn new(key: &SigningKey) -> Self {
        Self(Arc::new((certify(key), vec![key.public()]).into()))
    }

    /// While the key changes, masters prove one and admit two. It holds for every clone, and for new connections.
    pub fn change(&self, proved: &SigningKey, admitted: Vec<VerifyingKey>) {
        *self.0.write() = (certify(proved), admitted);
    }

    fn certificate(&self) -> Arc<SingleCertAndKey> {
        self.0.read().0.clone()
    }

    pub async fn connect(&self, to: &Address, protocol: &str) -> Result<TlsChannel, WireError> {
        let config = client_builder().with_client_cert_resolver(self.certificate());
        let stream = TcpStream::connect((to.host.as_str(), to.port)).await?;
        if !Reserve::FROM_MASTERS.is_left_by(&stream) {
            return Err(io::Error::from(nix::Error::EMFILE).into());
        }
        self.admit(dial(stream, config, protocol).await?)
    }

    pub async fn accept(&self, caller: IncomingTls) -> Result<TlsChannel, WireError> {
        let config = server_builder()
            .with_client_cert_verifier(Arc::new(KeyHolder))
            .with_cert_resolver(self.certificate());
        self.admit(caller.answer(config).await?)
    }

    fn admit(&self, stream: TlsStream) -> Result<TlsChannel, WireError> {
        match peer_key(stream.get_ref().1)? {
            key if self.0.read().1.contains(&key) => {
                Ok(Channel::new(stream, MAX_PEER_MESSAGE_BYTES))
            }
            key => Err(WireError::Stranger(key.fingerprint())),
        }
    }
}

/// A client that has said which protocols it speaks, and nothing else yet.
///
/// A master of 0.1.0 reads only the first that is offered. So a client that offers several must put
/// the oldest first, and a master asks for the newest that it knows first.
pub struct IncomingTls {
    /// The offer that is answered.
    chosen: Vec<u8>,
    handshake: StartHandshake<TcpStream>,
}

impl IncomingTls {
    pub async fn greet(stream: TcpStream) -> Result<Self, WireError> {
        tune(&stream)?;
        Ok(Self {
            chosen: Vec::new(),
            handshake: LazyConfigAcceptor::new(Default::default(), stream).await?,
        })
    }

    /// Chooses `protocol`, if the client offers it.
    pub fn choose(&mut self, protocol: &str) -> bool {
        let hello = self.handshake.client_hello();
        let is_offered = hello
            .alpn()
            .into_iter()
            .flatten()
            .any(|offer| offer == protocol.as_bytes());
        if is_offered {
            self.chosen = protocol.into();
        }
        is_offered
    }

    /// Waits until the client has given up.
    pub async fn hung_up(&self) {
        if let Ok(1..) = self.handshake.io.peek(&mut [0]).await {
            std::future::pending().await
        }
    }

    async fn answer(self, mut config: ServerConfig) -> io::Result<TlsStream> {
        config.alpn_protocols = vec![self.chosen];
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(self.handshake.into_stream(Arc::new(config)).await?.into())
    }
}

/// The master's end of a login: it proves the cluster's identity to a client not yet known.
#[derive(Clone)]
pub struct LoginServer(Arc<SingleCertAndKey>);

impl LoginServer {
    pub fn new(identity: &SigningKey) -> Self {
        Self(certify(identity))
    }

    pub async fn accept(
        &self,
        caller: IncomingTls,
    ) -> Result<(TlsChannel, ChannelBinding), WireError> {
        let config = server_builder()
            .with_no_client_auth()
            .with_cert_resolver(self.0.clone());
        login_channel(caller.answer(config).await?)
    }
}

/// The minion's end of a login. `trust` decides whether the master's key is the cluster's.
/// `patience` is for a master that has taken the connection.
pub async fn connect_to_log_in<E: From<WireError>>(
    stream: TcpStream,
    protocol: &str,
    patience: Duration,
    trust: impl FnOnce(VerifyingKey) -> Result<(), E>,
) -> Result<(TlsChannel, ChannelBinding, VerifyingKey), E> {
    let config = client_builder().with_no_client_auth();
    let stream = WireError::within(patience, dial(stream, config, protocol)).await?;
    let key = peer_key(stream.get_ref().1)?;
    trust(key)?;
    let (channel, binding) = login_channel(stream)?;
    Ok((channel, binding, key))
}

/// A command's end of a connection to a master of the cluster whose key is `cluster_key`.
pub async fn connect_to_cluster(
    to: &Address,
    protocol: &str,
    cluster_key: VerifyingKey,
    limit: usize,
) -> Result<TlsChannel, WireError> {
    let stream = TcpStream::connect((to.host.as_str(), to.port)).await?;
    let stream = dial(stream, client_builder().with_no_client_auth(), protocol).await?;
    match peer_key(stream.get_ref().1)? {
        key if key == cluster_key => Ok(Channel::new(stream, limit)),
        key => Err(WireError::Stranger(key.fingerprint())),
    }
}

fn login_channel(stream: TlsStream) -> Result<(TlsChannel, ChannelBinding), WireError> {
    fn export<Side>(connection: &ConnectionCommon<Side>) -> Result<ChannelBinding, WireError> {
        let exported =
            connection.export_keying_material([0; 32], b"EXPORTER-Channel-Binding", None);
        exported.map_err(|_| WireError::Protocol)
    }
    let binding = match &stream {
        TlsStream::Client(stream) => export(stream.get_ref().1)?,
        TlsStream::Server(stream) => export(stream.get_ref().1)?,
    };
    Ok((Channel::new(stream, login::MAX_MESSAGE_BYTES), binding))
}

/// The kernel holds little that it has not sent. So a write shows that bytes move, and an urgent
/// message does not wait behind megabytes.
fn tune(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    socket2::SockRef::from(stream).set_tcp_notsent_lowat(MAX_UNSENT_BYTES)
}

async fn dial(
    stream: TcpStream,
    mut config: ClientConfig,
    protocol: &str,
) -> Result<TlsStream, WireError> {
    tune(&stream)?;
    config.alpn_protocols = vec![protocol.into()];
    config.resumption = rustls::client::Resumption::disabled();
    let name = ServerName::from(stream.peer_addr()?.ip());
    let stream = TlsConnector::from(Arc::new(config))
        .connect(name, stream)
        .await?;
    if stream.get_ref().1.alpn_protocol() != Some(protocol.as_bytes()) {
        return Err(WireError::Protocol);
    }
    Ok(stream.into())
}

fn peer_key(connection: &CommonState) -> Result<VerifyingKey, WireError> {
    let certificate = connection.peer_certificates().and_then(<[_]>::first);
    certificate
        .and_then(|der| ParsedCertificate::try_from(der).ok())
        .and_then(|parsed| VerifyingKey::from_spki(&parsed.subject_public_key_info()).ok())
        .ok_or(WireError::Protocol)
}

fn certify(key: &SigningKey) -> Arc<SingleCertAndKey> {
    const VALID: &str = "every Ed25519 key can sign its own certificate";
    let pkcs8 = key.to_pkcs8();
    let der = PrivatePkcs8KeyDer::from(pkcs8.as_slice());
    let pair = rcgen::KeyPair::try_from(&der).expect(VALID);
    let certificate = rcgen::CertificateParams::default()
        .self_signed(&pair)
        .expect(VALID);
    let signer = rustls::crypto::ring::sign::any_eddsa_type(&der).expect(VALID);
    Arc::new(CertifiedKey::new(vec![certificate.into()], signer).into())
}

fn client_builder() -> rustls::ConfigBuilder<ClientConfig, rustls::client::WantsClientCert> {
    ClientConfig::builder_with_provider(PROVIDER.clone())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .expect(HAS_TLS_1_3)
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(KeyHolder))
}

fn server_builder() -> rustls::ConfigBuilder<ServerConfig, rustls::WantsVerifier> {
    ServerConfig::builder_with_provider(PROVIDER.clone())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .expect(HAS_TLS_1_3)
}

#[cfg(test)]
mod tests;
