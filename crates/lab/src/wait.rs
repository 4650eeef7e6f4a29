use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::thread::sleep;
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

/// How long a wait lasts. Only a fault should take this long.
const TIMEOUT: Duration = Duration::from_secs(90);

const POLL: Duration = Duration::from_millis(40);

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Turns a signal into the failure of the next wait, so that the fleet is cleaned up.
pub(crate) fn stop_on_signals() -> std::io::Result<()> {
    let register = |signal| signal_hook::flag::register(signal, INTERRUPTED.clone()).map(drop);
    [SIGHUP, SIGINT, SIGTERM].into_iter().try_for_each(register)
}

pub(crate) fn check_interrupt() -> anyhow::Result<()> {
    anyhow::ensure!(!INTERRUPTED.load(Ordering::Relaxed), "interrupted");
    Ok(())
}

/// Polls until `look` finds something.
pub fn wait_for<T>(what: &str, look: impl FnMut() -> Option<T>) -> anyhow::Result<T> {
    poll(what, TIMEOUT, POLL, look)
}

pub(crate) fn poll<T>(
    what: &str,
    timeout: Duration,
    pause: Duration,
    mut look: impl FnMut() -> Option<T>,
) -> anyhow::Result<T> {
    let give_up = Instant::now() + timeout;
    loop {
        if let Some(found) = look() {
            return Ok(found);
        }
        check_interrupt()?;
        anyhow::ensure!(Instant::now() < give_up, "gave up waiting for {what}");
        sleep(pause);
    }
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) -> anyhow::Result<()> {
    wait_for(what, || holds().then_some(()))
}
