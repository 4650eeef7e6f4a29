//! The rules, in the words of `nft` and `tc`. No I/O.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use anyhow::ensure;

use super::{Condition, Line, PORTS, Rules, SMALL_PACKET};

/// A narrow line queues what it sends in this time, as a router's buffer would, and drops the rest.
const BUFFER_MILLIS: u32 = 500;

/// Where a host is plugged into the router.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Port {
    pub(super) number: u8,
    pub(super) address: Ipv4Addr,
}

impl Port {
    pub(super) fn device(self) -> String {
        format!("host{}", self.number)
    }
}

#[derive(Default)]
pub(super) struct Filter {
    statements: String,
    /// For `tc`. Only a statement sends packets into a queue, so none has to be removed.
    pub(super) queues: String,
}

impl Filter {
    pub(super) fn new(rules: &Rules, ports: &BTreeMap<PathBuf, Port>) -> anyhow::Result<Self> {
        let mut filter = Self::default();
        for rule in rules.values() {
            let [near, far] = [&rule.near, &rule.far].map(|hosts| {
                Vec::from_iter(hosts.iter().filter_map(|host| ports.get(host).copied()))
            });
            for (&near, &far) in near.iter().flat_map(|a| far.iter().map(move |b| (a, b))) {
                filter.separate(near, far, rule.condition)?;
            }
        }
        Ok(filter)
    }

    fn separate(&mut self, near: Port, far: Port, condition: Condition) -> anyhow::Result<()> {
        match condition {
            _ if near == far => {}
            Condition::Slow(line) => {
                self.slow(near, far, line)?;
                self.slow(far, near, line)?;
            }
            Condition::Silence => self.both_ways(near, far, "drop"),
            Condition::OneWay => self.add(near, far, "drop"),
            Condition::Firewall => {
                let ports = PORTS.map(|port| port.to_string()).join(", ");
                self.add(near, far, &format!("tcp dport {{ {ports} }} drop"));
                self.add(far, near, &format!("tcp sport {{ {ports} }} drop"));
            }
            Condition::LosesLarge => {
                self.both_ways(near, far, &format!("meta length > {SMALL_PACKET} drop"))
            }
            Condition::Reset => self.both_ways(near, far, "meta l4proto tcp reject with tcp reset"),
        }
        Ok(())
    }

    fn slow(&mut self, from: Port, to: Port, line: Line) -> anyhow::Result<()> {
        ensure!(
            line.delay.is_zero(),
            "the kernel's network cannot delay packets; use the relays"
        );
        if line.loss_percent > 0 {
            let chance = format!("numgen random mod 100 < {} drop", line.loss_percent);
            self.add(from, to, &chance);
        }
        if let Some(rate) = line.kbits_per_second {
            let (device, class, bytes) = (to.device(), from.number, rate * BUFFER_MILLIS / 8);
            self.queues += &format!(
                "class replace dev {device} parent 1: classid 1:{class:x} htb rate {rate}kbit quantum 1514
                 qdisc replace dev {device} parent 1:{class:x} bfifo limit {bytes}\n"
            );
            self.add(from, to, &format!("meta priority set 0x1{class:04x}"));
        }
        Ok(())
    }

    fn both_ways(&mut self, near: Port, far: Port, statement: &str) {
        self.add(near, far, statement);
        self.add(far, near, statement);
    }

    fn add(&mut self, from: Port, to: Port, statement: &str) {
        let (from, to) = (from.address, to.address);
        self.statements += &format!("ip saddr {from} ip daddr {to} {statement}\n");
    }

    /// It replaces the last one in a single step.
    pub(super) fn ruleset(&self) -> String {
        format!(
            "flush ruleset
             table ip lab {{
             chain forward {{
             type filter hook forward priority 0;
             {}}}
             }}\n",
            self.statements
        )
    }
}
