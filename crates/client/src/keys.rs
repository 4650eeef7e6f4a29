//! Lists and changes keys.

mod filter;

use brine_protocol::keys::KeyRef;
use brine_protocol::operator::{KeyEntry, LogLine, Request, Response};
use brine_protocol::{Epoch, VerifyingKey};

pub use self::filter::{Chosen, EVERY_STATE, Include, KeyFilter};
use crate::{Connection, Error};

pub struct Listed {
    pub cluster_key: VerifyingKey,
    /// In the order of their ids.
    pub entries: Vec<KeyEntry>,
}

pub struct Changed {
    /// The keys that were left as they are, each with the reason.
    pub refused: Vec<(KeyRef, String)>,
    /// The new epoch, if the change rotated the AES key.
    pub rotated: Option<Epoch>,
}

/// Sends a request for a list of keys, and gathers all pages of the answer.
pub async fn list(master: &Connection, request: &Request) -> Result<Listed, Error> {
    let mut responses = master.ask(request).await?;
    let Some(Response::ClusterKey(cluster_key)) = responses.next().await? else {
        return Err(Error::Unexpected);
    };
    let mut entries = Vec::new();
    while let Some(response) = responses.next().await? {
        let Response::Keys(page) = response else {
            return Err(Error::Unexpected);
        };
        entries.extend(page);
    }
    Ok(Listed {
        cluster_key,
        entries,
    })
}

/// Sends a request for the ledger's events, and gathers them all.
pub async fn log(master: &Connection, request: &Request) -> Result<Vec<LogLine>, Error> {
    let (mut responses, mut lines) = (master.ask(request).await?, Vec::new());
    while let Some(response) = responses.next().await? {
        let Response::Log(more) = response else {
            return Err(Error::Unexpected);
        };
        lines.extend(more);
    }
    Ok(lines)
}

/// Sends a request to change, import or rotate keys.
pub async fn change(master: &Connection, request: &Request) -> Result<Changed, Error> {
    match master.ask_one(request).await? {
        Some(Response::Changed { refused, rotated }) => Ok(Changed { refused, rotated }),
        _ => Err(Error::Unexpected),
    }
}
