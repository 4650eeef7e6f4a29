//! The keys that come from the root key, as it stands now.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Context;
use brine_history::Sealer;
use brine_ledger::Ledger;
use brine_ledger::root::Step;
use brine_os::files::{self, Readers};
use brine_protocol::root::Stand;
use brine_protocol::seal::{self, Purpose};
use brine_protocol::session::AesKey;
use brine_protocol::{Fingerprint, JobId, LogIndex, Secret, SigningKey, VerifyingKey, codec};
use brine_wire::tls::{LoginServer, PeerTls};
use parking_lot::RwLock;
use serde_bytes::{ByteBuf, Bytes};
use tokio::sync::watch;
use zeroize::Zeroizing;

use super::root_key::{RootKey, identity_of};

/// What a key seals.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Use {
    Ticket,
    Token,
    /// What the ledger holds in secret.
    Ledger,
    Pillar,
    History,
    Audit,
}

pub(crate) struct Root {
    pki_dir: PathBuf,
    /// This master's alone. A new generation is sent to it.
    own: SigningKey,
    first: VerifyingKey,
    state: RwLock<State>,
    pub(crate) peer_tls: PeerTls,
    /// Changes when a generation stops counting.
    retirements: watch::Sender<()>,
    /// Why this master cannot go on, if it cannot.
    failure: watch::Sender<Option<String>>,
    /// Release 0.1.0 could not read a sealed history, so that waits for level 2.
    seals_history: AtomicBool,
}

struct State {
    key: RootKey,
    stand: Stand,
    login: LoginServer,
    /// It is needed for every value, so it is derived only once.
    history: Secret,
}

impl Root {
    /// Stores the key, and makes this master's own if it has none.
    pub(crate) fn open_in(pki_dir: &Path, key: RootKey) -> anyhow::Result<Arc<Self>> {
        anyhow::ensure!(
            !key.is_withheld,
            "no master joins with this cluster_secret, which a rotation of the root key has retired. Give every master a new one"
        );
        key.keep(pki_dir)?;
        let path = pki_dir.join("master_own.key");
        files::create(
            &path,
            &Zeroizing::new(codec::encode(&Secret::random())),
            Readers::Owner,
        )?;
        let seed = codec::decode(&Zeroizing::new(files::read(&path)?.unwrap_or_default()));
        let own = SigningKey::from_seed(&seed.with_context(|| {
            format!(
                "cannot use {}; delete it, unless a rotation is under way",
                path.display()
            )
        })?);
        let root = Self {
            pki_dir: pki_dir.to_owned(),
            first: key.founding_identity(),
            peer_tls: PeerTls::new(&own),
            state: RwLock::new(State {
                stand: key.stand_at(LogIndex::MAX),
                login: LoginServer::new(&own),
                history: Secret::random(),
                key,
            }),
            own,
            retirements: watch::Sender::default(),
            failure: watch::Sender::default(),
            seals_history: false.into(),
        };
        root.take_effect(&mut root.state.write());
        Ok(Arc::new(root))
    }

    /// For a generation that this master lacks it gives a key that is of no use, and never an older one.
    fn secret(&self, key: &RootKey, identity: VerifyingKey) -> Secret {
        match key.generations.later.iter().find(|(of, _)| *of == identity) {
            Some((_, secret)) => secret.clone(),
            None if identity == self.first => key.secret().clone(),
            None => {
                let advice = "this master lacks the cluster's new root key, as it joined during a rotation or has lost master_own.key. To have it join again, move its data_dir and pki_dir away";
                self.failure.send_replace(Some(advice.into()));
                Secret::random()
            }
        }
    }

    fn take_effect(&self, state: &mut State) {
        let (key, stand) = (&state.key, state.key.stand_at(LogIndex::MAX));
        let of_masters = |identity| {
            SigningKey::from_seed(
                &self
                    .secret(key, identity)
                    .derive("brine masters", &key.incarnation().to_be_bytes()),
            )
        };
        self.peer_tls.change(
            &of_masters(stand.in_use()),
            stand
                .live()
                .into_iter()
                .map(|one| of_masters(one).public())
                .collect(),
        );
        state.history = Self::derive(key, &self.secret(key, stand.in_use()), Use::History);
        state.login = LoginServer::new(&identity_of(&self.secret(key, stand.settled)));
        if std::mem::replace(&mut state.stand, stand).next.is_some() && stand.next.is_none() {
            self.retirements.send_replace(());
        }
    }

    /// It comes before the ledger applies the step, so that the epoch which begins there has its key.
    pub(super) fn follow(&self, index: LogIndex, step: &Step) {
        let mut state = self.state.write();
        if state.key.follow(index, step, &self.own) {
            self.take_effect(&mut state);
            if let Err(error) = state.key.keep(&self.pki_dir) {
                self.failure
                    .send_replace(Some(format!("cannot store the root key: {error:#}")));
            }
        }
    }

    pub(super) fn begin_sealing_history(&self) {
        self.seals_history.store(true, Ordering::Relaxed);
    }

    pub(crate) async fn failure(&self) -> anyhow::Result<Infallible> {
        let cause = self
            .failure
            .subscribe()
            .wait_for(Option::is_some)
            .await?
            .clone();
        anyhow::bail!(cause.unwrap_or_default())
    }

    /// Whoever was let in under a key must prove one again after a change.
    pub(crate) fn retirements(&self) -> watch::Receiver<()> {
        self.retirements.subscribe()
    }

    pub(crate) fn whole(&self) -> RootKey {
        self.state.read().key.clone()
    }

    pub(crate) fn stand(&self) -> Stand {
        self.state.read().stand
    }

    pub(crate) fn own_key(&self) -> VerifyingKey {
        self.own.public()
    }

    pub(crate) fn founding_identity(&self) -> Fingerprint {
        self.first.fingerprint()
    }

    /// What minions are shown.
    pub(crate) fn identity(&self) -> VerifyingKey {
        self.stand().settled
    }

    /// Those that minions and branches are told of. None are, if the key has never been rotated.
    pub(crate) fn identities(&self) -> Vec<VerifyingKey> {
        let state = self.state.read();
        if state.key.generations.is_empty() {
            Vec::new()
        } else {
            state.stand.live()
        }
    }

    pub(crate) fn login_server(&self) -> LoginServer {
        self.state.read().login.clone()
    }

    fn derive(key: &RootKey, secret: &Secret, purpose: Use) -> Secret {
        match purpose {
            Use::Ticket => secret.derive("brine tickets", &[]),
            // A restore forgets logouts, so it ends every token.
            Use::Token => secret.derive("brine tokens", &key.incarnation().to_be_bytes()),
            Use::Ledger => secret.derive("brine ledger secrets", &[]),
            Use::Pillar => secret.derive("brine pillar", &[]),
            Use::History => secret.derive("brine job history", &[]),
            Use::Audit => secret.derive("brine audit log", &[]),
        }
    }

    /// The key to seal under.
    pub(crate) fn key(&self, purpose: Use) -> Secret {
        let State {
            key,
            stand,
            history,
            ..
        } = &*self.state.read();
        match purpose {
            Use::History => history.clone(),
            _ => Self::derive(key, &self.secret(key, stand.in_use()), purpose),
        }
    }

    /// That key, and then those of the other generations. A retired one opens what is stored, and no ticket or token.
    pub(crate) fn keys(&self, purpose: Use) -> Vec<Secret> {
        let State { key, stand, .. } = &*self.state.read();
        let all = key
            .generations
            .later
            .iter()
            .rev()
            .map(|(identity, _)| *identity)
            .chain([self.first]);
        let counts = |one: &VerifyingKey| {
            !matches!(purpose, Use::Ticket | Use::Token) || stand.live().contains(one)
        };
        let others = all.filter(|one| *one != stand.in_use()).filter(counts);
        [stand.in_use()]
            .into_iter()
            .chain(others)
            .map(|one| Self::derive(key, &self.secret(key, one), purpose))
            .collect()
    }

    pub(crate) fn open<T, E>(
        &self,
        purpose: Use,
        open: impl Fn(&Secret) -> Result<T, E>,
    ) -> Result<T, E> {
        open(&self.key(purpose)).or_else(|error| {
            self.keys(purpose)
                .iter()
                .find_map(|key| open(key).ok())
                .ok_or(error)
        })
    }

    /// It rests on the first generation, as a step must keep its identity through a rotation.
    pub(super) fn derive_id(&self, name: &[u8]) -> JobId {
        let key = self
            .state
            .read()
            .key
            .secret()
            .derive("brine derived ids", name);
        JobId(key.expose().first_chunk().copied().unwrap_or_default())
    }

    pub(super) fn aes_key(&self, ledger: &Ledger) -> AesKey {
        let State { key, stand, .. } = &*self.state.read();
        let then = (!key.generations.is_empty()).then(|| key.stand_at(ledger.index()));
        AesKey {
            epoch: ledger.epoch(),
            key: self
                .secret(key, then.unwrap_or(*stand).in_use())
                .derive("brine aes key", &ledger.salt().0),
            identities: then.map(|then| then.live()).unwrap_or_default(),
        }
    }
}

impl Sealer for Root {
    fn seal(&self, value: &[u8]) -> Option<Vec<u8>> {
        self.seals_history.load(Ordering::Relaxed).then(|| {
            seal::seal(
                &self.key(Use::History),
                Purpose::History,
                &Bytes::new(value),
            )
        })
    }

    fn open(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        self.open(Use::History, |key| {
            seal::open(key, Purpose::History, sealed)
        })
        .ok()
        .map(ByteBuf::into_vec)
    }
}
