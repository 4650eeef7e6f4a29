//! Checks passwords, at a bounded rate.

pub(crate) mod htpasswd;
mod pam;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use brine_access::Throttle;
use brine_client::{Connection, Error, ErrorKind};
use brine_config::AccessConfig;
use brine_http::{Peer, StatusCode};
use brine_os::process::groups_of;
use brine_protocol::Value;
use brine_protocol::access::{Backend, Token};
use brine_protocol::operator::{KeyRequest, Request, Response};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use zeroize::Zeroizing;

use crate::body::Fields;
use crate::error::ApiError;

const MAX_NAME_BYTES: usize = 128;
const MAX_PASSWORD_BYTES: usize = 1024;

/// Each check takes a turn of its address. This is below the failures that an address is allowed,
/// so that right passwords in parallel are never turned away.
const CHECKS_AT_ONCE: usize = 8;
const QUEUE_LIMIT: Duration = Duration::from_secs(15);

pub(crate) enum Proof {
    Token(Token),
    Password(Credentials),
}

pub(crate) struct Credentials {
    eauth: String,
    name: String,
    password: Zeroizing<String>,
}

impl Proof {
    /// Leaves no credential in `fields`.
    pub(crate) fn take(fields: &mut Fields) -> Option<Self> {
        let given = ["token", "eauth", "username", "password"].map(|name| {
            match fields.shift_remove(name) {
                Some(Value::String(text)) => Some(text),
                _ => None,
            }
        });
        match given {
            [_, Some(eauth), Some(name), Some(password)] => Some(Self::Password(Credentials {
                eauth,
                name,
                password: password.into(),
            })),
            [token, ..] => Some(Self::Token(Token(token?.into()))),
        }
    }
}

pub(crate) struct Logins {
    config: Mutex<AccessConfig>,
    checks: Arc<Semaphore>,
    limits: Mutex<Limits>,
}

/// A turn is taken before a password is checked, and given back if the master gave a token.
struct Limits {
    by_network: Throttle<IpAddr>,
    /// Refills faster than `by_network`, so that one address alone cannot lock a user out.
    by_name: Throttle<String>,
    successes: Throttle<String>,
}

impl Limits {
    fn new() -> Self {
        Self {
            by_network: Throttle::new(10, Duration::from_secs(6)),
            by_name: Throttle::new(30, Duration::from_secs(2)),
            successes: Throttle::new(500, Duration::from_millis(20)),
        }
    }

    fn begin(&mut self, network: IpAddr, name: &str, now: Instant) -> Result<(), Duration> {
        self.by_network.take(network, now)?;
        self.by_name.take(name.to_lowercase(), now)
    }

    fn succeed(&mut self, network: IpAddr, name: &str, now: Instant) -> Result<(), Duration> {
        self.by_network.give_back(&network);
        self.by_name.give_back(&name.to_lowercase());
        self.successes.take(name.to_lowercase(), now)
    }
}

/// The answer to every wrong login. A user without grants gets it for the right password too, so
/// that the API cannot be used to guess root's.
fn refused() -> ApiError {
    ApiError::unauthorized("could not authenticate with these credentials")
}

fn too_many(wait: Duration) -> ApiError {
    let cause = format!("too many logins; try again in {} s", wait.as_secs() + 1);
    ApiError::new(StatusCode::TOO_MANY_REQUESTS, ErrorKind::Limit, cause)
}

impl Logins {
    pub(crate) fn new(config: AccessConfig) -> Self {
        Self {
            config: config.into(),
            checks: Arc::new(Semaphore::new(CHECKS_AT_ONCE)),
            limits: Mutex::new(Limits::new()),
        }
    }

    /// Salt's `eauth` of each way to log in.
    pub(crate) fn backends(&self) -> Vec<&'static str> {
        self.config
            .lock()
            .external_auth
            .iter()
            .map(|(backend, _)| backend.name())
            .collect()
    }

    pub(crate) fn reload(&self, config: AccessConfig) {
        *self.config.lock() = config;
    }

    /// Returns what `master` says to a user with the right password. A wrong one has the same costs
    /// and the same answers as a right one without grants.
    pub(crate) async fn log_in(
        &self,
        master: &Connection,
        peer: &Peer,
        credentials: Credentials,
    ) -> Result<Option<Response>, ApiError> {
        let network = peer.network();
        let address = peer.address;
        let name: String = credentials.name.chars().take(MAX_NAME_BYTES).collect();
        let permit = timeout(QUEUE_LIMIT, self.checks.clone().acquire_owned()).await;
        let permit = permit.map_err(|_| too_many(QUEUE_LIMIT))?;
        self.limits
            .lock()
            .begin(network, &name, Instant::now())
            .map_err(too_many)?;
        let config = self.config.lock().clone();
        // The check holds the permit until it ends, as it goes on if the caller hangs up.
        let checked =
            spawn_blocking(move || (verify(&config, &credentials, address), permit).0).await;
        match checked.map_err(anyhow::Error::from).flatten() {
            Ok(Some(request)) => {
                let answer = match master.ask_one(&request).await {
                    Err(Error::Denied(_)) => return Err(refused()),
                    other => other?,
                };
                let counted = self.limits.lock().succeed(network, &name, Instant::now());
                return counted.map(|()| answer).map_err(too_many);
            }
            Ok(None) => tracing::warn!("refused the login of {name:?} from {address}"),
            Err(error) => {
                tracing::error!("refused the login of {name:?} from {address}: {error:#}")
            }
        }
        // While the master is down, a right password fails with that. So must a wrong one.
        let request = KeyRequest::List {
            globs: Vec::new(),
            with_public_keys: false,
            allow_stale: true,
            at: None,
        };
        master
            .ask_one(&Request::Keys {
                branch: None,
                request,
            })
            .await?;
        // A master of 0.1.0 keeps no audit log.
        let note = brine_protocol::audit::AuditRequest::NoteRefusedLogin {
            name,
            from: address.to_string(),
        };
        drop(master.ask_one(&Request::Audit(note)).await);
        Err(refused())
    }
}

fn verify(
    config: &AccessConfig,
    given: &Credentials,
    from: IpAddr,
) -> anyhow::Result<Option<Request>> {
    let Credentials {
        eauth,
        name,
        password,
    } = given;
    let mut backends = config.external_auth.iter().map(|(backend, _)| *backend);
    let is_sound = (1..=MAX_NAME_BYTES).contains(&name.len())
        && (1..=MAX_PASSWORD_BYTES).contains(&password.len())
        && !name.contains(char::is_control)
        && !password.contains('\0');
    let Some(backend) = backends.find(|backend| is_sound && backend.name() == eauth) else {
        return Ok(None);
    };
    let user = match (backend, &config.htpasswd) {
        (Backend::Pam, _) => pam::authenticate(&config.pam_service, name, password, from)?
            .map(|name| (groups_of(&name), name)),
        (Backend::File, Some(file)) => {
            htpasswd::verify(file, name, password)?.then(|| (Vec::new(), name.clone()))
        }
        (Backend::File, None) => None,
    };
    Ok(user.map(|(groups, name)| Request::LogIn {
        backend,
        name,
        groups,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_addresses_together_guess_slowly_and_one_alone_locks_nobody_out() {
        let mut limits = Limits::new();
        let start = Instant::now();
        let host = |n: u8| IpAddr::from([10, 0, 0, n]);
        for second in 0..600 {
            let now = start + Duration::from_secs(second);
            (0..20).for_each(|_| _ = limits.begin(host(0), "ann", now));
            assert!(
                limits.begin(host(1), "ann", now).is_ok()
                    && limits.succeed(host(1), "ann", now).is_ok()
            );
        }
        let guesses = (2..200).filter(|n| {
            limits
                .begin(host(*n), ["bob", "BOB"][usize::from(n % 2)], start)
                .is_ok()
        });
        assert_eq!(guesses.count(), 30);
    }
}
