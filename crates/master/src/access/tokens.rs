//! Tokens. One is sealed under the root key and stored nowhere; only a logout enters the ledger.

use std::sync::Arc;
use std::time::Duration;

use brine_jobflow::jobs::Publisher;
use brine_ledger::Action;
use brine_protocol::access::{Backend, Identity, Login, Realm, Token};
use brine_protocol::operator::Response;
use brine_protocol::{RequestId, Timestamp, TokenId};
use tokio::time::sleep;

use super::Access;
use crate::cluster::root::Use;
use crate::cluster::{Cluster, ClusterView};

/// How soon a stream of events ends after its token.
const RECHECK: Duration = Duration::from_secs(1);

/// For a user whose password `brine-api` has checked.
pub(crate) async fn issue(
    cluster: &Cluster,
    access: &Arc<Access>,
    backend: Backend,
    name: String,
    groups: Vec<String>,
) -> anyhow::Result<Response> {
    let realm = Realm::External(backend);
    let lists = access.lists();
    let acl = lists.list(realm);
    let principal = access.principal(Identity::new(realm, name, groups));
    if principal.rights.is_empty() {
        return Err(principal
            .deny("external_auth grants this user nothing")
            .into());
    }
    // A master that is behind would give out a token that an earlier logout of its user ends.
    if cluster.has_quorum() && !cluster.level().is_one() {
        cluster.confirm_current().await;
    }
    access.notes.login(&principal.identity.to_string());
    let start = Timestamp::now();
    let login = Login {
        id: TokenId::random(),
        identity: principal.identity,
        start,
        expires: start.plus(cluster.config.access.token_expire),
        index: (!cluster.level().is_one()).then(|| cluster.read().index()),
    };
    Ok(Response::LoggedIn {
        token: login.seal(&cluster.root.key(Use::Token)),
        perms: acl
            .map(|acl| acl.written(&login.identity))
            .unwrap_or_default(),
        login,
    })
}

pub(crate) async fn check(
    cluster: &Cluster,
    access: &Arc<Access>,
    token: &Token,
) -> anyhow::Result<Login> {
    let login = cluster
        .root
        .open(Use::Token, |key| token.open(key))
        .map_err(|_| {
            access.deny(
                "a caller of the API",
                "the token is not one of this cluster's",
            )
        })?;
    check_login(cluster, access, &login).await?;
    Ok(login)
}

async fn check_login(cluster: &Cluster, access: &Arc<Access>, login: &Login) -> anyhow::Result<()> {
    let deny = |why| Err(access.deny(&login.identity.to_string(), why).into());
    if Timestamp::now() >= login.expires {
        return deny("the token has expired");
    }
    // This is what makes a logout at another master hold here.
    cluster.require_current(false).await?;
    let ledger = cluster.read();
    if ledger.logouts().holds(login.id, login.expires)
        || ledger.has_logged_out(&login.identity.name, login.index)
    {
        return deny("the token was logged out");
    }
    Ok(())
}

/// Waits until the login no longer holds, and says why.
pub(crate) async fn lapse(cluster: &Cluster, access: &Arc<Access>, login: &Login) -> anyhow::Error {
    loop {
        sleep(RECHECK).await;
        if let Err(cause) = check_login(cluster, access, login).await {
            return cause;
        }
    }
}

pub(crate) async fn log_out(
    cluster: &Cluster,
    access: &Arc<Access>,
    token: &Token,
) -> anyhow::Result<()> {
    let login = check(cluster, access, token).await?;
    let action = Action::LogOut {
        token: login.id,
        expires: login.expires,
    };
    let who = login.identity.to_string();
    cluster.propose(RequestId::random(), &who, action).await?;
    Ok(())
}
