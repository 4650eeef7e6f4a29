//! A master's restart, which replays every event that its ledger has ever recorded.

use std::path::Path;
use std::time::Duration;

use super::crowd::Crowd;
use super::{Bench, PATIENCE, salt, time};
use crate::wait::poll;

/// Each command makes one event for each key.
const MAX_KEYS: u32 = 2000;

const POLL: Duration = Duration::from_millis(10);

pub(super) fn play(bench: &Bench, folder: &Path) -> anyhow::Result<()> {
    let keys = bench.sizes.minions.min(MAX_KEYS);
    let mut crowd = Crowd::gather(bench, folder, 1, 1..keys + 1)?;
    crowd.swarms.clear();
    bench.sheet.say(&format!(
        "Accepting and rejecting them, for {} events",
        bench.sizes.events
    ));
    for _ in 0..bench.sizes.events.div_ceil(2 * keys) {
        crowd.key(&["-a", "*", "--include-rejected"])?;
        crowd.key(&["-r", "*", "--include-accepted"])?;
    }
    let master = &mut crowd.fleet.masters[0];
    bench
        .sheet
        .repeat("replay", bench.sizes.slow_repeats(), || {
            master.kill();
            time(|| {
                master.start()?;
                poll("the list of keys", PATIENCE, POLL, || {
                    salt::expect_keys(master.command("brine-key", &["-L"]), keys).ok()
                })
            })
        })
}
