//! Who is asking, and whether they may: operators by their grants, and new keys by the policy.

mod gate;
mod notes;
pub(crate) mod policy;
pub(crate) mod tokens;

use std::sync::Arc;
use std::time::{Duration, Instant};

use brine_access::{Acl, AclError, Power, Rights, Share, Shares, Throttle};
use brine_config::MasterConfig;
use brine_jobflow::jobs::Publisher;
use brine_protocol::access::{
    AclEntry, Backend, Denial, Identity, Realm, shown_name, valid_sudo_user,
};
use brine_protocol::ca::Certname;
use brine_protocol::codec;
use nix::unistd::{Uid, User};
use parking_lot::Mutex;

use sha2::{Digest, Sha256};

use tokio::sync::watch;

use self::notes::Notes;

/// Of the operator socket's connections, those that users with grants share, and those without.
const MAX_GUESTS: usize = 1024;
const MAX_STRANGERS: usize = 64;

/// Past this rate, refusals are counted and not logged one by one.
const LOG_BURST: u32 = 1000;
const LOG_PERIOD: Duration = Duration::from_millis(100);

/// The most that a refusal quotes of what a caller sent.
const MAX_QUOTED_CHARS: usize = 512;

/// The access lists of this master's config.
pub(crate) struct Lists {
    local: Acl,
    external: Vec<(Backend, Acl)>,
    above: Option<Acl>,
    pub(crate) ca_status_allow: Vec<Certname>,
    /// The same for masters with the same lists.
    pub(crate) summary: String,
}

pub(crate) struct Access {
    lists: watch::Sender<Arc<Lists>>,
    guests: Shares<String>,
    strangers: Shares<String>,
    log: Mutex<(Throttle<()>, u64)>,
    pub(crate) notes: Notes,
}

/// An operator, with what this master lets them do.
pub(crate) struct Principal {
    pub(crate) identity: Identity,
    pub(crate) rights: Rights,
    access: Arc<Access>,
}

impl Lists {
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
            ca_status_allow: config.ca.status_allow.clone(),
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
}

impl Access {
    pub(crate) fn new(lists: Lists) -> Self {
        Self {
            lists: watch::Sender::new(lists.into()),
            guests: Shares::new(MAX_GUESTS),
            strangers: Shares::new(MAX_STRANGERS),
            log: Mutex::new((Throttle::new(LOG_BURST, LOG_PERIOD), 0)),
            notes: Notes::new(),
        }
    }

    pub(crate) fn lists(&self) -> Arc<Lists> {
        self.lists.borrow().clone()
    }

    /// Every later request is judged by these.
    pub(crate) fn replace(&self, lists: Lists) {
        self.lists.send_replace(lists.into());
    }

    pub(crate) fn principal(self: &Arc<Self>, mut identity: Identity) -> Principal {
        let lists = self.lists();
        // A token or a ticket carries these, and must stay small.
        let is_listed = |group: &String| {
            lists
                .list(identity.realm)
                .is_some_and(|acl| acl.groups().any(|listed| listed == group))
        };
        identity.groups.retain(is_listed);
        let rights = match (identity.realm, lists.list(identity.realm)) {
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
        let (realm, groups) = match self.lists().local.groups().next() {
            _ if uid.is_root() || uid == Uid::effective() => (Realm::Owner, Vec::new()),
            Some(_) => (Realm::Local, brine_os::process::groups_of(&name)),
            None => (Realm::Local, Vec::new()),
        };
        self.principal(Identity::new(realm, name, groups))
    }

    /// Logs that `who` was refused.
    pub(crate) fn deny(&self, who: &str, why: &str) -> Denial {
        let why: String = why.chars().take(MAX_QUOTED_CHARS).collect();
        self.notes.refusal(who, &why);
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
    /// A share of the connections, unless this is the owner. So a user cannot crowd out the owner or
    /// another user, nor a stranger a user.
    pub(crate) fn take_share(&self) -> Result<Option<Share<String>>, Denial> {
        let shares = match self.rights.is_empty() {
            _ if self.is_owner() => return Ok(None),
            true => &self.access.strangers,
            false => &self.access.guests,
        };
        let share = shares.take(self.name());
        share
            .map(Some)
            .ok_or_else(|| self.deny("too many requests are under way"))
    }

    /// Only the owner is believed, who could claim anything anyway.
    pub(crate) fn set_sudo_user(&mut self, claimed: Option<&str>) {
        self.identity.sudo_user = claimed
            .filter(|_| self.is_owner())
            .and_then(valid_sudo_user);
    }

    /// As the ledger and the log say it.
    pub(crate) fn shown_name(&self) -> String {
        shown_name(&self.name(), self.identity.sudo_user.as_deref())
    }

    /// Waits until new lists have taken this power away.
    pub(crate) async fn loses(&self, power: Power) -> Denial {
        let mut changes = self.access.lists.subscribe();
        loop {
            if let Err(denial) = self.access.principal(self.identity.clone()).require(power) {
                return denial;
            }
            // This principal keeps the sender alive.
            let _ = changes.changed().await;
        }
    }
}
