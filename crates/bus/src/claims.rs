//! The JWTs by which nats-server knows its accounts and users.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use brine_protocol::SessionId;
use brine_protocol::session::subject;
use nkeys::KeyPair;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

/// Tokens have no expiry, and a revocation covers every token issued up to its time. With one
/// constant for both, no clock takes part.
const ISSUED_AT: u64 = 1;

const UNLIMITED: i64 = -1;

pub(crate) struct Claims {
    operator: KeyPair,
    /// The account of the master and its minions.
    account: KeyPair,
    /// The system account, which only the master uses: it hears of connections here, and sends revocations.
    system: KeyPair,
}

impl Claims {
    pub(crate) fn new() -> Self {
        Self {
            operator: KeyPair::new_operator(),
            account: KeyPair::new_account(),
            system: KeyPair::new_account(),
        }
    }

    pub(crate) fn account(&self) -> String {
        self.account.public_key()
    }

    /// The part of the server's config that makes it trust these keys and no others.
    pub(crate) fn config(&self) -> String {
        let operator = sign(
            &self.operator,
            &self.operator.public_key(),
            "operator",
            json!({}),
        );
        let (system, account) = (self.system.public_key(), self.account());
        let system_token = self.account_token(&system, []);
        let account_token = self.account_token(&account, []);
        format!(
            "operator: \"{operator}\"\nsystem_account: \"{system}\"\nresolver: MEMORY\n\
             resolver_preload: {{\n  {system}: \"{system_token}\"\n  {account}: \"{account_token}\"\n}}\n"
        )
    }

    pub(crate) fn account_token(
        &self,
        account: &str,
        revoked: impl IntoIterator<Item = String>,
    ) -> String {
        let revocations: Map<_, _> = revoked
            .into_iter()
            .map(|user| (user, ISSUED_AT.into()))
            .collect();
        let limits = json!({
            "subs": UNLIMITED, "data": UNLIMITED, "payload": UNLIMITED, "conn": UNLIMITED,
            "wildcards": true,
        });
        sign(
            &self.operator,
            account,
            "account",
            json!({ "limits": limits, "revocations": revocations }),
        )
    }

    /// The master's tokens, for the minions' account and for the system's.
    pub(crate) fn master_tokens(&self) -> [String; 2] {
        let rights = json!({
            "subs": UNLIMITED, "data": UNLIMITED, "payload": UNLIMITED, "bearer_token": true,
        });
        [&self.account, &self.system]
            .map(|account| sign(account, &new_user(), "user", rights.clone()))
    }

    pub(crate) fn minion_token(&self, user: &str, session: SessionId) -> String {
        let rights = json!({
            "pub": { "allow": [subject::up(session)] },
            "sub": { "allow": [subject::down(session), subject::BROADCAST] },
            "subs": 8, "data": UNLIMITED, "payload": UNLIMITED, "bearer_token": true,
            "tags": [user.to_lowercase(), session.to_string()],
        });
        sign(&self.account, user, "user", rights)
    }
}

/// The user and session of a minion's token, from the server's notice of a connection.
pub(crate) fn read_tags(notice: &[u8]) -> Option<(String, SessionId)> {
    #[derive(Deserialize)]
    struct Notice {
        client: Client,
    }
    #[derive(Deserialize)]
    struct Client {
        tags: (String, String),
    }
    let (user, session) = serde_json::from_slice::<Notice>(notice).ok()?.client.tags;
    Some((user.to_uppercase(), session.parse().ok()?))
}

/// A new user's name, which NATS wants to be a public key. Tokens are bearer tokens, so nobody
/// needs the private half.
pub(crate) fn new_user() -> String {
    KeyPair::new_user().public_key()
}

fn sign(issuer: &KeyPair, subject: &str, kind: &str, mut nats: Value) -> String {
    nats["type"] = kind.into();
    nats["version"] = 2.into();
    let id = URL_SAFE_NO_PAD.encode(Sha256::digest(nats.to_string()));
    let header = json!({ "typ": "JWT", "alg": "ed25519-nkey" });
    let claims = json!({ "jti": id, "iat": ISSUED_AT, "iss": issuer.public_key(), "sub": subject, "nats": nats });
    let signed = [header, claims]
        .map(|part| URL_SAFE_NO_PAD.encode(part.to_string()))
        .join(".");
    let signature = issuer
        .sign(signed.as_bytes())
        .expect("the pair was made with its seed");
    format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature))
}
