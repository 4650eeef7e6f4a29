//! A job's way to whoever has its files and pillar.

use std::sync::Arc;

use brine_content::Store;
use brine_protocol::files::{self, Ask, MAX_WANTED, Wanted};
use brine_protocol::revision::{Digest, RevisionId};
use brine_upstream::FileClient;
use parking_lot::Mutex;

use crate::job::Patience;
use crate::reply::{Answer, Failure};

/// Stands in for the masters, as `brine-ssh` does.
pub trait Relay: Send + Sync {
    /// It may block. Each ask has one answer, so [`Ask::Blobs`] may have to be sent again for the rest.
    fn ask(&self, ask: &Ask) -> std::io::Result<files::Answer>;
}

/// Its methods are for a thread that may block.
pub(crate) enum Line {
    Masters(Box<Mutex<FileClient>>, Patience),
    Relay(Arc<dyn Relay>),
}

pub(crate) fn misfit() -> Failure {
    "the master's answer does not fit the question".into()
}

impl Line {
    pub(crate) fn ask(&self, ask: &Ask) -> Answer<files::Answer> {
        match self {
            Self::Masters(client, patience) => Ok(patience.wait(client.lock().ask_one(ask))??),
            Self::Relay(relay) => match relay.ask(ask)? {
                files::Answer::Refused(cause) | files::Answer::Unavailable(cause) => {
                    Err(cause.into())
                }
                answer => Ok(answer),
            },
        }
    }

    /// As [`Self::ask`], but it tries each master only once.
    pub(crate) fn ask_briefly(&self, ask: &Ask) -> Answer<files::Answer> {
        match self {
            Self::Masters(client, patience) => Ok(patience.wait(client.lock().ask_briefly(ask))??),
            Self::Relay(_) => self.ask(ask),
        }
    }

    pub(crate) fn fetch(
        &self,
        revision: RevisionId,
        blobs: &[Digest],
        store: &Store,
    ) -> Answer<()> {
        if let Self::Masters(client, patience) = self {
            return Ok(patience.wait(client.lock().fetch(revision, blobs, store))??);
        }
        let mut intake = store.intake();
        for part in blobs.chunks(MAX_WANTED) {
            let mut wanted = Wanted::all(part.iter().copied());
            while !wanted.blobs.is_empty() {
                match self.ask(&Ask::Blobs(revision, wanted.clone()))? {
                    files::Answer::Pieces(pieces) if !pieces.is_empty() => {
                        intake.take_wanted(&pieces, &mut wanted)?
                    }
                    _ => return Err(misfit()),
                }
            }
        }
        Ok(intake.commit()?)
    }

    /// The listing of a revision, and whether any of it had to be fetched.
    pub(crate) fn tree(
        &self,
        revision: RevisionId,
        store: &Store,
    ) -> Answer<(brine_content::Tree, bool)> {
        let mut is_new = false;
        loop {
            match brine_content::Tree::load(store, revision)? {
                Ok(tree) => return Ok((tree, is_new)),
                Err(missing) => self.fetch(revision, &missing, store)?,
            }
            is_new = true;
        }
    }
}
