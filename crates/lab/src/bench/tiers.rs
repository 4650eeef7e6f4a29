//! A top master over several branches, each of one master, a syndic and a swarm.

use std::path::Path;

use super::crowd::{Crowd, TIMEOUT};
use super::large::BREATHER;
use super::{Bench, expect_answers, rest, time};
use crate::{Daemon, Fleet};

pub(super) fn play(bench: &Bench, folder: &Path) -> anyhow::Result<()> {
    let (each, count) = (bench.sizes.minions, bench.sizes.branches);
    let mut top = Fleet::new(bench.programs, &folder.join("top"));
    top.start_cluster(1, "order_masters: True\n")?;
    let mut branches = Vec::new();
    for index in 0..count {
        let (name, first) = (format!("branch{}", index + 1), index * each + 1);
        bench.sheet.say(&format!("Tiers: {name} of {count}"));
        let crowd = Crowd::gather(bench, &folder.join(&name), 1, first..first + each)?;
        crowd.key(&["-A"])?;
        crowd.wait_for_connected(each)?;
        let mut syndics = crowd.fleet.syndics_below(&top, &name, "")?;
        syndics.iter_mut().try_for_each(Daemon::start)?;
        top.accept_branch(&name)?;
        branches.push((syndics, crowd));
    }
    top.wait_for_roster(0, (each * count) as usize)?;
    let ping = || {
        expect_answers(
            top.masters[0].command("brine", &[TIMEOUT, "*", "test.ping"]),
            each * count,
        )
    };
    ping()?;
    bench.sheet.repeat("tiers", bench.sizes.repeats, || {
        rest(BREATHER)?;
        time(ping)
    })
}
