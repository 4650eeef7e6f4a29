//! Tokens. One is sealed under the root key and stored nowhere; only a logout enters the ledger.

use std::time::Duration;

use brine_ledger::Action;
use brine_protocol::access::{Backend, Identity, Login, Realm, Token};
use brine_protocol::operator::Response;
use brine_protocol::{RequestId, Timestamp, TokenId};
use tokio::time::sleep;

use crate::master::Master;
use crate::operator::require_current;

/// How soon a stream of events ends after its token.
const RECHECK: Duration = Duration::from_secs(1);

/// For a user whose password `brine-api` has checked.
pub(crate) fn issue(
    master: &Master,
    backend: Backend,
    name: String,
    groups: Vec<String>,
) -> anyhow::Result<Response> {
    let realm = Realm::External(backend);
    let acl = master.access.list(realm);
    let principal = master.access.principal(Identity {
        realm,
        name,
        groups,
    });
    if principal.rights.is_empty() {
        return Err(principal
            .deny("external_auth grants this user nothing")
            .into());
    }
    let start = Timestamp::now();
    let login = Login {
        id: TokenId::random(),
        identity: principal.identity,
        start,
        expires: start.plus(master.config.access.token_expire),
    };
    Ok(Response::LoggedIn {
        token: login.seal(&master.root.token_key()),
        perms: acl
            .map(|acl| acl.written(&login.identity))
            .unwrap_or_default(),
        login,
    })
}

pub(crate) async fn check(master: &Master, token: &Token) -> anyhow::Result<Login> {
    let login = token.open(&master.root.token_key()).map_err(|_| {
        (master.access).deny(
            "a caller of the API",
            "the token is not one of this cluster's",
        )
    })?;
    check_login(master, &login).await?;
    Ok(login)
}

async fn check_login(master: &Master, login: &Login) -> anyhow::Result<()> {
    let deny = |why| Err(master.access.deny(&login.identity.to_string(), why).into());
    if Timestamp::now() >= login.expires {
        return deny("the token has expired");
    }
    // This is what makes a logout at another master hold here.
    require_current(master, false).await?;
    if master.keys.read().logouts().holds(login.id, login.expires) {
        return deny("the token was logged out");
    }
    Ok(())
}

/// Waits until the login no longer holds, and says why.
pub(crate) async fn lapse(master: &Master, login: &Login) -> anyhow::Error {
    loop {
        sleep(RECHECK).await;
        if let Err(cause) = check_login(master, login).await {
            return cause;
        }
    }
}

pub(crate) async fn log_out(master: &Master, token: &Token) -> anyhow::Result<()> {
    let login = check(master, token).await?;
    let action = Action::LogOut {
        token: login.id,
        expires: login.expires,
    };
    let who = login.identity.to_string();
    master.propose(RequestId::random(), &who, action).await?;
    Ok(())
}
