//! A network between daemons that can be slowed and cut, without root.
//!
//! A relay on another loopback address stands in front of each master. A host is a config folder,
//! so a master's commands and its syndic share its fate.

mod callers;
mod relay;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;

use self::callers::Callers;
use self::relay::Relay;
use crate::{Daemon, Fleet};

/// `publish_port`, `ret_port` and `cluster_pool_port`.
const PORTS: [u16; 3] = [4505, 4506, 4520];

/// What stands between any of the hosts `near` and any of the hosts `far`.
#[derive(Clone, Debug)]
pub struct Rule {
    pub near: Vec<PathBuf>,
    pub far: Vec<PathBuf>,
    pub condition: Condition,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    /// In each direction.
    Delay(Duration),
    /// Nothing arrives, not even a hang-up. As with TCP, it does once the cut has healed.
    Silence,
    /// As `Silence`, but only for what `near` sends.
    OneWay,
    /// As `Silence`, but only for the connections that `near` opens.
    Firewall,
    Reset,
}

/// What the rules make of one connection.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Passage {
    delay: Duration,
    holds_requests: bool,
    holds_answers: bool,
    is_reset: bool,
}

type Rules = BTreeMap<usize, Rule>;

impl Passage {
    fn between(caller: &Path, server: &Path, rules: &Rules) -> Self {
        let mut passage = Self::default();
        for rule in rules.values() {
            let has = |hosts: &[PathBuf], host| hosts.iter().any(|one| one == host);
            let outward = has(&rule.near, caller) && has(&rule.far, server);
            let inward = has(&rule.far, caller) && has(&rule.near, server);
            let (requests, answers) = match rule.condition {
                _ if caller == server || !(outward || inward) => continue,
                Condition::Delay(delay) => {
                    passage.delay += delay;
                    continue;
                }
                Condition::Reset => {
                    passage.is_reset = true;
                    continue;
                }
                Condition::Silence => (true, true),
                Condition::OneWay => (outward, inward),
                Condition::Firewall => (outward, outward),
            };
            passage.holds_requests |= requests;
            passage.holds_answers |= answers;
        }
        passage
    }
}

/// The relays of one fleet. They end when it is dropped.
pub struct Network {
    runtime: Runtime,
    rules: watch::Sender<Rules>,
    rules_made: usize,
    callers: Arc<Callers>,
}

impl Network {
    /// The relay of the master at index `n` has the fleet's address `FRONT + n`.
    pub const FRONT: usize = 100;

    pub fn new() -> anyhow::Result<Self> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build();
        Ok(Self {
            runtime: runtime.context("cannot start the relays")?,
            rules: watch::Sender::default(),
            rules_made: 0,
            callers: Arc::default(),
        })
    }

    /// Configures a cluster whose masters are reached only through relays, and leaves starting
    /// it to the caller.
    pub fn add_cluster(&self, fleet: &mut Fleet, size: usize, options: &str) -> anyhow::Result<()> {
        let fronts: Vec<_> = (0..size).map(|n| fleet.address(Self::FRONT + n)).collect();
        let cluster = fleet.options_for_peers(&fronts);
        for (index, front) in fronts.iter().enumerate() {
            let back = fleet.address(index);
            let master =
                fleet.add_master(&format!("{cluster}cluster_address: {front}\n{options}"))?;
            self.relay(master, *front, back)?;
        }
        Ok(())
    }

    fn relay(&self, master: &Daemon, front: Ipv4Addr, back: Ipv4Addr) -> anyhow::Result<()> {
        for port in PORTS {
            let listener = self.runtime.block_on(TcpListener::bind((front, port)));
            let listener = listener.with_context(|| format!("cannot listen on {front}:{port}"))?;
            let relay = Relay {
                host: master.dir.clone(),
                target: SocketAddr::from((back, port)),
                rules: self.rules.subscribe(),
                callers: self.callers.clone(),
            };
            self.runtime.spawn(relay.serve(listener));
        }
        Ok(())
    }

    /// Returns the number by which to lift it.
    pub fn impose(&mut self, rule: Rule) -> usize {
        self.rules_made += 1;
        self.rules
            .send_modify(|rules| drop(rules.insert(self.rules_made, rule)));
        self.rules_made
    }

    pub fn lift(&self, rule: usize) {
        self.rules.send_modify(|rules| drop(rules.remove(&rule)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_one_way_cut_follows_the_bytes_and_a_firewall_the_caller() {
        let held = |condition, caller: &str, server: &str| {
            let rule = Rule {
                near: vec!["a".into()],
                far: vec!["b".into()],
                condition,
            };
            let passage = Passage::between(caller.as_ref(), server.as_ref(), &[(1, rule)].into());
            (passage.holds_requests, passage.holds_answers)
        };
        assert_eq!(held(Condition::Silence, "b", "a"), (true, true));
        assert_eq!(held(Condition::Silence, "c", "a"), (false, false));
        assert_eq!(held(Condition::OneWay, "a", "b"), (true, false));
        assert_eq!(held(Condition::OneWay, "b", "a"), (false, true));
        assert_eq!(held(Condition::Firewall, "a", "b"), (true, true));
        assert_eq!(held(Condition::Firewall, "b", "a"), (false, false));
    }
}
