//! Who is asking, and whether they may: operators by their grants, and new keys by the policy.

mod gate;
pub(crate) mod policy;
pub(crate) mod tokens;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use brine_access::{Acl, AclError, Rights, Throttle};
use brine_config::MasterConfig;
use brine_jobflow::jobs::Publisher;
use brine_protocol::access::{AclEntry, Backend, Denial, Identity, Realm};
use brine_protocol::codec;
use nix::unistd::{Uid, User};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Of the operator socket's connections, those that others than its owner may hold.
const MAX_GUESTS: usize = 1024;
const MAX_OF_ONE_GUEST: usize = 512;
const MAX_STRANGERS: usize = 64;

/// Past this rate, refusals are counted and not logged one by one.
const LOG_BURST: u32 = 1000;
const LOG_PERIOD: Duration = Duration::from_millis(100);

/// The most that a refusal quotes of what a caller sent.
const MAX_QUOTED_CHARS: usize = 512;

/// The access lists of this master's config.
pub(crate) struct Access {
    local: Acl,
    external: Vec<(Backend, Acl)>,
    above: Option<Acl>,
    /// The same for masters with the same lists.
    pub(crate) summary: String,
    guests: Arc<Semaphore>,
    strangers: Arc<Semaphore>,
    /// The permits of each guest that holds any.
    shares: Mutex<HashMap<String, Arc<Semaphore>>>,
    log: Mutex<(Throttle<()>, u64)>,
}

/// An operator, with what this master lets them do.
pub(crate) struct Principal {
    pub(crate) identity: Identity,
    pub(crate) rights: Rights,
    access: Arc<Access>,
}

impl Access {
    pub(crate) fn new(config: &MasterConfig) -> Result<Self, AclError> {
        let (lists, mut digest) = (&config.access, Sha256::new());
        let mut compile = |name: &str, entries: &[AclEntry]| {
            let written: Vec<_> = (entries.iter())
                .map(|entry| (&entry.subject, &entry.written))
                .collect();
            digest.update(codec::encode(&(name, written)));
            Acl::new(entries, &config.nodegroups)
        };
        Ok(Self {
            local: compile("publisher_acl", &lists.publisher_acl)?,
            external: (lists.external_auth.iter())
                .map(|(backend, entries)| Ok((*backend, compile(backend.name(), entries)?)))
                .collect::<Result<_, _>>()?,
            above: (lists.syndic_acl.as_ref())
                .map(|entries| compile("syndic_acl", entries))
                .transpose()?,
            summary: format!("digest {}", hex::encode(&digest.finalize()[..6])),
            guests: Arc::new(Semaphore::new(MAX_GUESTS)),
            strangers: Arc::new(Semaphore::new(MAX_STRANGERS)),
            shares: Mutex::default(),
            log: Mutex::new((Throttle::new(LOG_BURST, LOG_PERIOD), 0)),
        })
    }

    pub(crate) fn warnings(&self) -> impl Iterator<Item = &String> {
        let external = self.external.iter().map(|(_, acl)| acl);
        let all = external.chain([&self.local]).chain(&self.above);
        all.flat_map(|acl| &acl.warnings)
    }

    fn list(&self, realm: Realm) -> Option<&Acl> {
        match realm {
            Realm::Owner => None,
            Realm::Local => Some(&self.local),
            Realm::Above => self.above.as_ref(),
            Realm::External(wanted) => (self.external.iter())
                .find_map(|(backend, acl)| (*backend == wanted).then_some(acl)),
        }
    }

    pub(crate) fn principal(self: &Arc<Self>, mut identity: Identity) -> Principal {
        // A token or a ticket carries these, and must stay small.
        let is_listed = |group: &String| {
            self.list(identity.realm)
                .is_some_and(|acl| acl.groups().any(|listed| listed == group))
        };
        identity.groups.retain(is_listed);
        let rights = match (identity.realm, self.list(identity.realm)) {
            (_, Some(acl)) => acl.rights(&identity),
            (Realm::Owner | Realm::Above, None) => Rights::unlimited(),
            (Realm::Local | Realm::External(_), None) => Rights::default(),
        };
        Principal {
            identity,
            rights,
            access: self.clone(),
        }
    }

    /// The user at the other end of the socket. It blocks on the host's user database.
    pub(crate) fn local_caller(self: &Arc<Self>, uid: Uid) -> Principal {
        let user = User::from_uid(uid).ok().flatten();
        let name = user.map_or(format!("uid {uid}"), |user| user.name);
        let (realm, groups) = match self.local.groups().next() {
            _ if uid.is_root() || uid == Uid::effective() => (Realm::Owner, Vec::new()),
            Some(_) => (Realm::Local, brine_os::process::groups_of(&name)),
            None => (Realm::Local, Vec::new()),
        };
        self.principal(Identity {
            realm,
            name,
            groups,
        })
    }

    /// Logs that `who` was refused.
    pub(crate) fn deny(&self, who: &str, why: &str) -> Denial {
        let why: String = why.chars().take(MAX_QUOTED_CHARS).collect();
        let (throttle, unlogged) = &mut *self.log.lock();
        if throttle.take((), Instant::now()).is_err() {
            *unlogged += 1;
            return Denial(why);
        }
        if let count @ 1.. = std::mem::take(unlogged) {
            tracing::warn!("{count} refusals came too fast to be logged");
        }
        tracing::warn!("refused {}: {}", printable(who), printable(&why));
        Denial(why)
    }
}

/// Unlike `escape_debug`, it leaves quotes as they are.
fn printable(text: &str) -> String {
    let escape = |c: char| match c {
        '\'' | '"' => c.to_string(),
        _ => c.escape_debug().to_string(),
    };
    text.chars().map(escape).collect()
}

impl Publisher for Principal {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn rights(&self) -> &Rights {
        &self.rights
    }

    fn deny(&self, why: &str) -> Denial {
        self.access.deny(&self.name(), why)
    }
}

impl Principal {
    /// Permits for one connection. They keep a user from crowding out the owner or another user, and
    /// a stranger from crowding out a user.
    pub(crate) fn take_permits(&self) -> Result<Vec<OwnedSemaphorePermit>, Denial> {
        let rooms = if self.is_owner() {
            Vec::new()
        } else if self.rights.is_empty() {
            vec![self.access.strangers.clone()]
        } else {
            vec![self.share(), self.access.guests.clone()]
        };
        let permits = rooms.into_iter().map(Semaphore::try_acquire_owned);
        (permits.collect::<Result<_, _>>())
            .map_err(|_| self.deny("too many requests are under way"))
    }

    fn share(&self) -> Arc<Semaphore> {
        let mut shares = self.access.shares.lock();
        shares.retain(|_, share| Arc::strong_count(share) > 1);
        let new = || Arc::new(Semaphore::new(MAX_OF_ONE_GUEST));
        shares
            .entry(self.identity.to_string())
            .or_insert_with(new)
            .clone()
    }
}
