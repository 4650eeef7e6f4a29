//! Who may use the bus.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use async_nats::Client;
use brine_protocol::login::BusAccess;
use brine_protocol::{Address, FleetPath, SessionId};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::BusError;
use crate::claims::{self, Claims};

/// The whole list travels with each revocation, at 80 bytes a user. A user that has fallen off
/// it is revoked again as soon as it connects.
const MAX_REVOCATIONS: usize = 20_000;

pub struct Access {
    pub(crate) claims: Claims,
    certificate: String,
    users: Mutex<Users>,
    revoked: Notify,
}

/// All tokens of one minion name one user, so that one revocation covers them.
#[derive(Default)]
struct Users {
    by_minion: HashMap<FleetPath, String>,
    valid: HashSet<String>,
    revoked: VecDeque<String>,
}

impl Users {
    fn of(&mut self, minion: &FleetPath) -> String {
        let user = self
            .by_minion
            .entry(minion.clone())
            .or_insert_with(claims::new_user);
        self.valid.insert(user.clone());
        user.clone()
    }

    fn revoke(&mut self, user: String) {
        self.valid.remove(&user);
        if self.revoked.len() == MAX_REVOCATIONS {
            self.revoked.pop_front();
        }
        self.revoked.push_back(user);
    }
}

impl Access {
    pub(crate) fn new(certificate: String) -> Self {
        Self {
            claims: Claims::new(),
            certificate,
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

    pub(crate) fn check_connected(&self, user: &str) {
        let mut users = self.users.lock();
        if !users.valid.contains(user) {
            users.revoked.retain(|listed| listed != user);
            users.revoke(user.to_owned());
            self.revoked.notify_one();
        }
    }

    pub(crate) fn for_master(&self, address: &Address) -> [BusAccess; 2] {
        self.claims.master_tokens().map(|token| BusAccess {
            address: address.clone(),
            certificate: self.certificate.clone(),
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
