//! Who may use the bus.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use async_nats::Client;
use brine_protocol::login::BusAccess;
use brine_protocol::{Address, FleetPath, SessionId};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::claims::{self, Claims};
use crate::{BusError, Gate};

/// The whole list travels with each revocation, at 80 bytes a user. A user that has fallen off
/// it is revoked again as soon as it connects.
const MAX_REVOCATIONS: usize = 20_000;

/// With more connections, a minion loses them all, and must log in again. It needs one, but the
/// server takes minutes to notice those that a flapping link has left behind.
const MAX_CONNECTIONS_OF_ONE: usize = 16;

pub struct Access {
    pub(crate) claims: Claims,
    pub gate: Gate,
    certificate: String,
    client_certificate: String,
    users: Mutex<Users>,
    revoked: Notify,
}

/// All tokens of one minion name one user, so that one revocation covers them.
#[derive(Default)]
struct Users {
    by_minion: HashMap<FleetPath, String>,
    /// Each with its minion, and the number of its connections.
    valid: HashMap<String, (FleetPath, usize)>,
    revoked: VecDeque<String>,
}

impl Users {
    fn of(&mut self, minion: &FleetPath) -> String {
        let user = self
            .by_minion
            .entry(minion.clone())
            .or_insert_with(claims::new_user);
        self.valid
            .entry(user.clone())
            .or_insert_with(|| (minion.clone(), 0));
        user.clone()
    }

    fn revoke(&mut self, user: String) {
        if let Some((minion, _)) = self.valid.remove(&user) {
            self.by_minion.remove(&minion);
        }
        if self.revoked.len() == MAX_REVOCATIONS {
            self.revoked.pop_front();
        }
        self.revoked.push_back(user);
    }
}

impl Access {
    pub(crate) fn new(certificate: String, client_certificate: String) -> Self {
        Self {
            claims: Claims::new(),
            gate: Gate::default(),
            certificate,
            client_certificate,
            users: Mutex::default(),
            revoked: Notify::new(),
        }
    }

    /// Lets `minion` publish on the session's subject, and hear its own and the broadcast.
    pub fn grant(&self, minion: &FleetPath, session: SessionId, address: Address) -> BusAccess {
        let user = self.users.lock().of(minion);
        let token = self.claims.minion_token(&user, session);
        BusAccess {
            address,
            certificate: self.certificate.clone(),
            client_certificate: self.client_certificate.clone(),
            token,
        }
    }

    /// Ends every grant made to `minion` so far, and its connections. A later grant works.
    pub fn revoke(&self, minion: &FleetPath) {
        let mut users = self.users.lock();
        if let Some(user) = users.by_minion.remove(minion) {
            users.revoke(user);
            self.revoked.notify_one();
        }
    }

    pub(crate) fn connected(&self, user: &str) {
        let mut users = self.users.lock();
        match users.valid.get_mut(user) {
            Some((_, connections @ ..MAX_CONNECTIONS_OF_ONE)) => return *connections += 1,
            Some((minion, _)) => tracing::warn!(
                "{minion} has over {MAX_CONNECTIONS_OF_ONE} connections to the bus; they are all closed"
            ),
            None => users.revoked.retain(|listed| listed != user),
        }
        users.revoke(user.to_owned());
        self.revoked.notify_one();
    }

    pub(crate) fn disconnected(&self, user: &str) {
        if let Some((_, connections)) = self.users.lock().valid.get_mut(user) {
            *connections = connections.saturating_sub(1);
        }
    }

    /// The server has read its config again, which holds no revocation.
    pub(crate) fn reloaded(&self) {
        if !self.users.lock().revoked.is_empty() {
            self.revoked.notify_one();
        }
    }

    pub(crate) fn for_master(&self, address: &Address) -> [BusAccess; 2] {
        self.claims.master_tokens().map(|token| BusAccess {
            address: address.clone(),
            certificate: self.certificate.clone(),
            client_certificate: self.client_certificate.clone(),
            token,
        })
    }

    /// Tells the server of each revocation, or of a burst of them at once. Returns if the server
    /// fails to take one, as only a new bus then keeps that user out.
    pub(crate) async fn push_revocations(self: Arc<Self>, system: Client) -> BusError {
        let account = self.claims.account();
        let subject = format!("$SYS.REQ.ACCOUNT.{account}.CLAIMS.UPDATE");
        loop {
            self.revoked.notified().await;
            let revoked = self.users.lock().revoked.clone();
            let token = self.claims.account_token(&account, revoked);
            let request = async_nats::Request::new()
                .payload(token.into())
                .timeout(Some(crate::ANSWER_LIMIT));
            let answer = match system.send_request(subject.clone(), request).await {
                Ok(answer) => {
                    serde_json::from_slice::<serde_json::Value>(&answer.payload).unwrap_or_default()
                }
                Err(error) => return BusError::Revocation(error.to_string()),
            };
            if answer["data"]["code"] != 200 {
                return BusError::Revocation(answer["error"].to_string());
            }
        }
    }
}
