//! The masters that a minion can try, and in which order.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use brine_os::files::{self, Readers};
use brine_os::log::Chain;
use brine_protocol::{Address, codec};
use futures_util::future::join_all;
use parking_lot::Mutex;
use rand::seq::SliceRandom;
use tokio::net::lookup_host;
use tokio::time::timeout;

use crate::login::Purpose;

const LOOKUP_LIMIT: Duration = Duration::from_secs(10);

/// As many as a cluster has masters.
const MAX_AVOIDED: usize = 100;

pub(crate) struct Masters {
    configured: Vec<Address>,
    learned: Mutex<Vec<Address>>,
    file: Option<PathBuf>,
    /// The one to try last comes last.
    avoided: Mutex<Vec<SocketAddr>>,
}

impl Masters {
    /// The file is only a cache: without it, the configured masters still lead to the others.
    /// It counts only under the config that wrote it, or a minion could not be moved to another
    /// cluster.
    pub(crate) fn load(configured: Vec<Address>, file: Option<PathBuf>) -> Self {
        let stored = file.as_ref().and_then(|file| files::read(file).ok()?);
        let cached =
            stored.and_then(|bytes| codec::decode::<(Vec<Address>, Vec<Address>)>(&bytes).ok());
        let learned = cached
            .filter(|(then, _)| *then == configured)
            .unwrap_or_default()
            .1;
        Self {
            configured,
            learned: Mutex::new(learned),
            file,
            avoided: Mutex::default(),
        }
    }

    /// A cluster of one master announces no addresses. The known ones are then kept, as they may be
    /// the only way to reach it.
    pub(crate) fn learn(&self, masters: &[Address]) {
        if masters.is_empty() {
            return;
        }
        let known = std::mem::replace(&mut *self.learned.lock(), masters.to_vec());
        if known != masters
            && let Some(file) = &self.file
            && let Err(error) = files::replace(
                file,
                &codec::encode(&(&self.configured, masters)),
                Readers::Owner,
            )
        {
            tracing::warn!("{}", Chain(&error));
        }
    }

    /// Tries this master last, until a login has worked. If it hangs, trying it first would waste a timeout.
    pub(crate) fn avoid(&self, address: SocketAddr) {
        let mut avoided = self.avoided.lock();
        avoided.retain(|other| *other != address);
        if avoided.len() == MAX_AVOIDED {
            avoided.remove(0);
        }
        avoided.push(address);
    }

    pub(crate) fn avoid_none(&self) {
        self.avoided.lock().clear();
    }

    /// The addresses to try, the configured ones first, and the names that did not resolve.
    ///
    /// The `current` master is left out, unless that is a load balancer's address, behind which
    /// there are others. To spread, a minion goes only to masters that its config names.
    pub(crate) async fn resolve(
        &self,
        purpose: Purpose,
        current: Option<SocketAddr>,
    ) -> (Vec<SocketAddr>, Vec<String>) {
        let mut failures = Vec::new();
        let learned = self.learned.lock().clone();
        let mut all = resolve_all(&self.configured, &mut failures).await;
        let mut announced = resolve_all(&learned, &mut failures).await;
        let is_master = current.is_some_and(|at| learned.is_empty() || announced.contains(&at));
        if purpose != Purpose::Spread {
            announced.retain(|address| !all.contains(address));
            all.extend(announced);
        }
        all.retain(|address| !is_master || Some(*address) != current);
        let avoided = self.avoided.lock();
        all.sort_by_key(|address| {
            (
                avoided.iter().position(|one| one == address),
                Some(*address) == current,
            )
        });
        (all, failures)
    }

    /// The address of `master`, if a login after the loss of `lost` could try that first. So it must be configured,
    /// unless only `lost` is. Behind a load balancer the masters' own addresses may be out of reach, and none counts.
    pub(crate) async fn first_choice(
        &self,
        master: &Address,
        lost: SocketAddr,
    ) -> Option<SocketAddr> {
        let (learned, failures) = (self.learned.lock().clone(), &mut Vec::new());
        let configured = resolve_all(&self.configured, failures).await;
        let is_alone =
            configured == [lost] && resolve_all(&learned, failures).await.contains(&lost);
        let mut addresses = resolve(master).await.ok()?.into_iter();
        addresses.find(|address| is_alone || configured.contains(address))
    }
}

/// Without repeats, and in a random order.
async fn resolve_all(names: &[Address], failures: &mut Vec<String>) -> Vec<SocketAddr> {
    let mut addresses = Vec::new();
    for outcome in join_all(names.iter().map(resolve)).await {
        match outcome {
            Ok(found) => addresses.extend(found),
            Err(failure) => failures.push(failure),
        }
    }
    addresses.sort();
    addresses.dedup();
    addresses.shuffle(&mut rand::rng());
    addresses
}

async fn resolve(name: &Address) -> Result<Vec<SocketAddr>, String> {
    match timeout(LOOKUP_LIMIT, lookup_host((name.host.as_str(), name.port))).await {
        Ok(Ok(addresses)) => Ok(addresses.collect()),
        Ok(Err(error)) => Err(format!("{name}: {error}")),
        Err(_) => Err(format!("{name}: looking the name up timed out")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(host: u8) -> SocketAddr {
        ([127, 0, 0, host], 4506).into()
    }

    #[tokio::test]
    async fn masters_that_have_failed_come_after_all_others_until_a_login_works() {
        let masters = Masters::load([1, 2].map(|host| at(host).into()).into(), None);
        masters.learn(&[1, 2, 3].map(|host| at(host).into()));
        [2, 1, 2]
            .into_iter()
            .for_each(|host| masters.avoid(at(host)));
        assert_eq!(
            masters.resolve(Purpose::Return, None).await.0,
            [3, 1, 2].map(at)
        );
        masters.avoid_none();
        assert_eq!(masters.resolve(Purpose::Return, None).await.0[2], at(3));
    }

    #[tokio::test]
    async fn a_standby_is_used_only_at_a_master_that_a_login_would_prefer() {
        let (lost, standby, balancer) = (1, 2, 9);
        for (configured, lost, is_used) in [
            (&[1, 2, 3][..], lost, true),
            (&[1], lost, true),
            (&[1, 3], lost, false),
            (&[9], balancer, false),
        ] {
            let masters = Masters::load(
                configured.iter().map(|host| at(*host).into()).collect(),
                None,
            );
            masters.learn(&[1, 2, 3].map(|host| at(host).into()));
            let choice = masters.first_choice(&at(standby).into(), at(lost)).await;
            assert_eq!(choice, is_used.then(|| at(standby)), "{configured:?}");
        }
    }
}
