use brine_protocol::Secret;
use rustls::client::ResolvesClientCert;
use tokio::net::TcpListener;

use super::*;

fn peer_tls() -> PeerTls {
    PeerTls::new(&SigningKey::from_seed(&Secret::random()))
}

/// Presents `victim`'s certificate, which is public, without holding its key.
fn impostor(victim: &PeerTls) -> PeerTls {
    let parts = |of: &PeerTls| ResolvesClientCert::resolve(&*of.certificate(), &[], &[]).unwrap();
    let forged = CertifiedKey::new(parts(victim).cert.clone(), parts(&peer_tls()).key.clone());
    PeerTls(Arc::new(
        (Arc::new(forged.into()), victim.0.read().1.clone()).into(),
    ))
}

/// What the client and the server each make of a connection.
async fn meet(client: &PeerTls, server: &PeerTls) -> [Result<(), WireError>; 2] {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().into();
    let (client, server) = tokio::join!(client.connect(&address, "test"), async {
        let mut caller = IncomingTls::greet(listener.accept().await?.0).await?;
        assert!(caller.choose("test"));
        server.accept(caller).await
    });
    [client.map(drop), server.map(drop)]
}

#[tokio::test]
async fn only_holders_of_the_same_key_meet() {
    let ours = peer_tls();
    assert!(matches!(meet(&ours, &ours).await, [Ok(()), Ok(())]));
    let strangers = meet(&ours, &peer_tls()).await;
    assert!(
        matches!(strangers, [Err(WireError::Stranger(_)), Err(_)]),
        "{strangers:?}"
    );
}

#[tokio::test]
async fn a_copied_certificate_convinces_neither_end() {
    let ours = peer_tls();
    assert!(matches!(meet(&impostor(&ours), &ours).await, [_, Err(_)]));
    assert!(matches!(meet(&ours, &impostor(&ours)).await, [Err(_), _]));
}

#[tokio::test]
async fn any_protocol_that_a_client_offers_can_be_chosen() {
    let ours = peer_tls();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = async {
        let mut config = client_builder().with_client_cert_resolver(ours.certificate());
        config.alpn_protocols = vec!["test/2".into(), "test/1".into()];
        let address = listener.local_addr().unwrap();
        let stream = TcpStream::connect(address).await.unwrap();
        let connect = TlsConnector::from(Arc::new(config)).connect(address.ip().into(), stream);
        connect.await.unwrap()
    };
    let server = async {
        let mut caller = IncomingTls::greet(listener.accept().await?.0).await?;
        assert!(!caller.choose("test/3") && caller.choose("test/1"));
        ours.accept(caller).await
    };
    let (client, server) = tokio::join!(client, server);
    assert!(server.is_ok());
    assert_eq!(client.get_ref().1.alpn_protocol(), Some(&b"test/1"[..]));
}

#[test]
fn x25519_is_the_only_key_exchange() {
    set_default_provider();
    for provider in [&*PROVIDER, CryptoProvider::get_default().unwrap()] {
        let groups = provider.kx_groups.iter().map(|group| group.name());
        assert!(groups.eq([NamedGroup::X25519]));
    }
}
