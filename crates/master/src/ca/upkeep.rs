//! What a master with `ca_port` does by itself: makes the CA, renews the CRL, and certifies itself.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use brine_ca::{BACKDATING, Signer};
use brine_http::Security;
use brine_ledger::ca::Holding;
use brine_ledger::ca::{Action, Authority, CrlTerms};
use brine_os::log::Repeats;
use brine_protocol::Timestamp;
use brine_protocol::ca::{CertState, Certname};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::time::sleep;

use super::Ca;
use super::routes::Routes;
use crate::cluster::ClusterView;
use crate::cluster::root::Use;

const CHECK_EVERY: Duration = Duration::from_millis(500);

/// A master's own certificate is in no ledger and cannot be revoked, so it is short-lived.
const SERVER_TTL: Duration = Duration::from_hours(24 * 7);
const SERVER_RENEWAL: Duration = Duration::from_hours(24);

/// How long before the CA's end `brine-cluster status` warns of it.
const NOTICE: Duration = Duration::from_hours(24 * 90);

pub(crate) async fn run(
    ca: Arc<Ca>,
    listener: std::net::TcpListener,
) -> anyhow::Result<Infallible> {
    let listener = TcpListener::from_std(listener)?;
    let (routes, own) = (Arc::new(Routes::new(ca.clone())), Mutex::new(None));
    let security = || {
        let made = security(&ca, &mut own.lock());
        made.inspect_err(|error| tracing::debug!("cannot serve the CA: {error:#}"))
            .ok()
    };
    let handle = move |peer, head, body| routes.clone().respond(peer, head, body);
    tokio::select! {
        never = keep(&ca) => Ok(never),
        never = brine_http::serve(listener, security, handle) => Ok(never),
    }
}

async fn keep(ca: &Ca) -> Infallible {
    let mut repeats = Repeats::default();
    loop {
        if let Err(error) = tend(ca).await
            && repeats.is_new(&error.to_string())
        {
            tracing::warn!("the CA or its CRL is due to be made, and: {error:#}");
        }
        sleep(CHECK_EVERY).await;
    }
}

async fn tend(ca: &Ca) -> anyhow::Result<()> {
    let (crl, now) = (ca.cluster.read().ca().crl(), Timestamp::now());
    match crl {
        None => {
            let name = format!("Brine CA: {}", ca.cluster.cluster_name());
            let (_, authority) = Signer::found(&name, &ca.cluster.root.key(Use::Ledger), now)?;
            ca.order("ca_port", Action::Found(authority.into())).await
        }
        Some(crl) if is_due(crl, now, ca.cluster.leads()) => {
            ca.order("ca_crl_ttl", Action::RenewCrl(crl.number)).await
        }
        Some(_) => Ok(()),
    }
}

/// The leader's clock decides, so that masters whose clocks differ do not take turns. The others
/// step in late, for a leader that has no `ca_port`.
fn is_due(crl: CrlTerms, now: Timestamp, leads: bool) -> bool {
    let life = crl.expires.since(crl.issued).unwrap_or_default();
    match leads {
        true => now >= crl.issued.plus(life / 2) || now < crl.issued.minus(BACKDATING),
        false => now >= crl.expires.minus(life / 4),
    }
}

/// What this master serves with, made anew each day and when the CA changes.
fn security(
    ca: &Ca,
    own: &mut Option<(Arc<Authority>, Timestamp, Security)>,
) -> anyhow::Result<Security> {
    let (authority, now) = (ca.authority()?, Timestamp::now());
    if let Some((of, made, security)) = own
        && Arc::ptr_eq(of, &authority)
        && now.since(*made).is_some_and(|age| age < SERVER_RENEWAL)
    {
        return Ok(security.clone());
    }
    let signer = ca.signer_of(authority.clone())?;
    let (certificate, key) = signer.for_server(&server_names(ca), SERVER_TTL, now)?;
    let chain: Vec<_> = [&certificate]
        .into_iter()
        .chain(&authority.chain)
        .map(|der| der.bytes())
        .collect();
    let security = brine_http::tls::with_optional_clients(&chain, &key, chain[1])?;
    Ok(own.insert((authority, now, security)).2.clone())
}

pub(super) fn server_names(ca: &Ca) -> Vec<String> {
    let config = &ca.cluster.config;
    let mut names = config.ca.dns_alt_names.clone();
    names.extend([
        "puppet".to_owned(),
        ca.cluster.contact().address.host.clone(),
    ]);
    names.extend(
        nix::unistd::gethostname()
            .ok()
            .and_then(|name| name.into_string().ok()),
    );
    names.extend((!config.interface.is_unspecified()).then(|| config.interface.to_string()));
    names.sort();
    names.dedup();
    names
}

/// A whole sentence, if the CA needs an operator.
pub(crate) fn trouble(ca: &Ca) -> Option<String> {
    ca.cluster.config.ca.port?;
    let (authority, soon) = (ca.authority().ok()?, Timestamp::now().plus(NOTICE));
    match ca.signer_of(authority.clone()) {
        Ok(signer) if signer.expires() < soon => Some(format!(
            "the CA's certificate ends at {}; `brine-ca extend` gives it a later one",
            signer.expires()
        )),
        Ok(_) => (brine_ca::first_end_above(&authority))
            .filter(|(end, _)| *end < soon)
            .map(|(end, what)| format!("{what} ends at {end}; import the CA with a newer one")),
        Err(error) => Some(format!("the CA cannot be used: {error:#}")),
    }
}

/// The certificates that are in the last quarter of their time and end within a month, or have ended within one. Soonest first.
pub(crate) fn ending_soon(ca: &Ca) -> Vec<(Timestamp, Certname)> {
    const MONTH: Duration = Duration::from_hours(24 * 30);
    let (ledger, now) = (ca.cluster.read(), Timestamp::now());
    let mut all = Vec::from_iter(ledger.ca().holdings().filter_map(|(name, holding, state)| {
        let (Holding::Certificate(held), CertState::Signed) = (holding, state) else {
            return None;
        };
        let (start, end) = (
            held.issued.not_before.plus(BACKDATING),
            held.issued.not_after,
        );
        let notice = MONTH.min(end.since(start).unwrap_or_default() / 4);
        (end.minus(notice)..end.plus(MONTH))
            .contains(&now)
            .then(|| (end, name.clone()))
    }));
    all.sort();
    all
}

/// A whole sentence on those, from the leader alone.
pub(crate) fn endings(ca: &Ca) -> Option<String> {
    let all = ca.cluster.leads().then(|| ending_soon(ca))?;
    let (end, name) = all.first()?;
    Some(format!(
        "of the certificates that end soon or have just ended, {} in all, the first is that of {name} at {end}; `brine-ca inventory` shows them",
        all.len()
    ))
}

/// When the first of the CA's certificates and CRLs ends.
pub(crate) fn first_end(ca: &Ca) -> Option<Timestamp> {
    brine_ca::endings(&*ca.authority().ok()?)
        .into_iter()
        .flatten()
        .map(|(_, end)| end)
        .min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crl_is_renewed_early_and_also_if_a_wrong_clock_has_put_it_in_the_future() {
        let day = |n: i64| Timestamp::from_micros(n * 86_400_000_000);
        let crl = CrlTerms {
            number: 1,
            issued: day(100),
            expires: day(200),
        };
        let due = |leads| [98, 100, 149, 150, 175].map(|n| is_due(crl, day(n), leads));
        assert_eq!(due(true), [true, false, false, true, true]);
        assert_eq!(due(false), [false, false, false, false, true]);
    }
}
