//! The drills, and the fleet that each needs.

use super::branch::BranchLayout;
use super::daemons::Layout;
use super::testbed::Round;
use super::{chaos, links, rounds, upgrade};

pub(super) struct Drill {
    pub(super) name: &'static str,
    pub(super) about: &'static str,
    pub(super) layout: Layout,
    pub(super) round: Round,
}

const DEFAULTS: Layout = Layout {
    masters: 3,
    is_quick: false,
    is_patient: false,
    loses_power: false,
    branches: &[],
    starts_old: false,
    has_credentials: false,
    needs_delay: false,
    has_any_size: false,
    swarm: 0,
};

const ONE_BRANCH: &[BranchLayout] = &[BranchLayout {
    name: "eu",
    masters: 2,
}];

const QUICK: Layout = Layout {
    is_quick: true,
    ..DEFAULTS
};

const PATIENT: Layout = Layout {
    is_patient: true,
    ..DEFAULTS
};

const POWERED: Layout = Layout {
    loses_power: true,
    ..QUICK
};

pub(super) const DRILLS: &[Drill] = &[
    Drill {
        name: "leader-kill",
        about: "kills the leader, and starts it again",
        layout: DEFAULTS,
        round: rounds::leader_kill,
    },
    Drill {
        name: "leader-pause",
        about: "freezes the leader, and wakes it when another has long taken over",
        layout: QUICK,
        round: rounds::leader_pause,
    },
    Drill {
        name: "partition",
        about: "cuts masters off: silently, one way, and flapping",
        layout: QUICK,
        round: rounds::partition,
    },
    Drill {
        name: "partial-partition",
        about: "closes the leader's port, loses its large packets, and leaves it one link to the majority",
        layout: Layout {
            masters: 5,
            ..QUICK
        },
        round: links::partial_partition,
    },
    Drill {
        name: "slow-links",
        about: "fills slow links between masters, to a branch and to a minion with large returns",
        layout: Layout {
            branches: ONE_BRANCH,
            ..DEFAULTS
        },
        round: links::slow_links,
    },
    Drill {
        name: "datacenter-loss",
        about: "loses the leader's site, of three that are 150 ms apart",
        layout: Layout {
            masters: 5,
            needs_delay: true,
            ..PATIENT
        },
        round: rounds::datacenter_loss,
    },
    Drill {
        name: "power-cut",
        about: "kills every daemon at once, and discards what was not synced",
        layout: POWERED,
        round: rounds::power_cut,
    },
    Drill {
        name: "wiped-disk",
        about: "erases a follower, and then the leader",
        layout: DEFAULTS,
        round: rounds::wiped_disk,
    },
    Drill {
        name: "bus-crash",
        about: "kills one nats-server, and then all",
        layout: DEFAULTS,
        round: rounds::bus_crash,
    },
    Drill {
        name: "rotation-storm",
        about: "rotates the AES key at every master at once",
        layout: PATIENT,
        round: rounds::rotation_storm,
    },
    Drill {
        name: "rotate-root",
        about: "changes the root key, and kills the leader in each phase",
        layout: Layout {
            branches: ONE_BRANCH,
            ..QUICK
        },
        round: rounds::rotate_root,
    },
    Drill {
        name: "rolling-restart",
        about: "stops and starts each master in turn, and no command may fail",
        layout: PATIENT,
        round: rounds::rolling_restart,
    },
    Drill {
        name: "uplink-cut",
        about: "cuts a branch off in the middle of a job",
        layout: Layout {
            branches: ONE_BRANCH,
            ..QUICK
        },
        round: rounds::uplink_cut,
    },
    Drill {
        name: "syndic-kill",
        about: "kills one syndic in the middle of a job, and then all",
        layout: Layout {
            branches: ONE_BRANCH,
            ..PATIENT
        },
        round: rounds::syndic_kill,
    },
    Drill {
        name: "chaos",
        about: "mixes the faults at random, several at a time",
        layout: Layout {
            branches: ONE_BRANCH,
            has_credentials: true,
            has_any_size: true,
            ..POWERED
        },
        round: chaos::round,
    },
    Drill {
        name: "upgrade",
        about: "takes a tiered fleet from 0.1.0 to this release, and no command may fail",
        layout: Layout {
            branches: upgrade::BRANCHES,
            starts_old: true,
            ..PATIENT
        },
        round: upgrade::round,
    },
];
