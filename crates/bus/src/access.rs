//! Who may use the bus.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use async_nats::Client;
use brine_protocol::login::BusAccess;
use brine_protocol::{Address, FleetPath, SessionId};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use crate::claims::{self, Claims};
use crate::{BusError, Gate};

/// The whole list travels with each revocation, at 80 bytes a user. One that is neither valid nor on
/// the list is revoked as soon as it connects.
const MAX_REVOCATIONS: usize = 20_000;

/// With more connections, a minion loses them all, and must log in again. It needs one, but the
/// server takes minutes to notice those that a flapping link has left behind.
const MAX_CONNECTIONS_OF_ONE: usize = 16;

/// For a revocation the server checks the token of every minion again, which takes most of a second for
/// 3,000. A deleted minion is told to go, and is revoked only if it has not within this time.
const TIME_TO_LEAVE: Duration = Duration::from_secs(1);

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
    /// No longer valid and still connected, each with the number of its connections and when it must be gone.
    leaving: HashMap<String, (usize, Instant)>,
    revoked: VecDeque<String>,
    /// Whether the server may lack some of them.
    has_news: bool,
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
        self.leaving.remove(&user);
        if self.revoked.len() == MAX_REVOCATIONS {
            self.revoked.pop_front();
        }
        self.revoked.push_back(user);
        self.has_news = true;
    }

    /// Revokes those who have stayed too long. Returns when the next will have.
    fn revoke_stayers(&mut self, now: Instant) -> Option<Instant> {
        let late = Vec::from_iter(self.leaving.extract_if(|_, (_, by)| *by <= now));
        late.into_iter().for_each(|(user, _)| self.revoke(user));
        self.leaving.values().map(|(_, by)| *by).min()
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
        if let Some(user) = users.by_minion.remove(minion)
            && let Some((_, connections @ 1..)) = users.valid.remove(&user)
        {
            users
                .leaving
                .insert(user, (connections, Instant::now() + TIME_TO_LEAVE));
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
        let mut users = self.users.lock();
        if let Some((_, connections)) = users.valid.get_mut(user) {
            *connections = connections.saturating_sub(1);
        } else if let Some((connections @ 2.., _)) = users.leaving.get_mut(user) {
            *connections -= 1;
        } else {
            users.leaving.remove(user);
        }
    }

    /// The server has read its config again, which holds no revocation.
    pub(crate) fn reloaded(&self) {
        let mut users = self.users.lock();
        users.has_news = !users.revoked.is_empty();
        self.revoked.notify_one();
    }

    pub(crate) fn for_master(&self, address: &Address) -> [BusAccess; 2] {
        self.claims.master_tokens().map(|token| BusAccess {
            address: address.clone(),
            certificate: self.certificate.clone(),
            client_certificate: self.client_certificate.clone(),
            token,
        })
    }

    /// The whole list, once the server needs it.
    async fn next_revocations(&self) -> VecDeque<String> {
        loop {
            let due = {
                let mut users = self.users.lock();
                let due = users.revoke_stayers(Instant::now());
                if std::mem::take(&mut users.has_news) {
                    return users.revoked.clone();
                }
                due
            };
            match due {
                Some(due) => {
                    tokio::select! { () = sleep_until(due) => {}, () = self.revoked.notified() => {} }
                }
                None => self.revoked.notified().await,
            }
        }
    }

    /// Tells the server of each revocation, or of a burst of them at once. Returns if the server
    /// fails to take one, as only a new bus then keeps that user out.
    pub(crate) async fn push_revocations(self: Arc<Self>, system: Client) -> BusError {
        let account = self.claims.account();
        let subject = format!("$SYS.REQ.ACCOUNT.{account}.CLAIMS.UPDATE");
        loop {
            let revoked = self.next_revocations().await;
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

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn only_a_deleted_minion_that_stays_or_comes_back_costs_a_revocation() {
        let access = Access::new(String::new(), String::new());
        let [gone, stayer] = ["gone", "stayer"].map(|id| {
            let minion = id.parse().unwrap();
            let user = access.users.lock().of(&minion);
            (0..2).for_each(|_| access.connected(&user));
            access.revoke(&minion);
            access.disconnected(&user);
            user
        });
        access.disconnected(&gone);
        assert!(access.users.lock().revoked.is_empty());
        assert_eq!(
            access
                .users
                .lock()
                .revoke_stayers(Instant::now() + TIME_TO_LEAVE),
            None
        );
        assert_eq!(
            access.next_revocations().now_or_never().unwrap(),
            [stayer.as_str()]
        );
        assert!(access.next_revocations().now_or_never().is_none());
        access.connected(&gone);
        assert_eq!(
            access.next_revocations().now_or_never().unwrap(),
            [stayer, gone]
        );
    }
}
