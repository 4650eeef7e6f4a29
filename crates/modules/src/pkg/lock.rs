//! Waits for another package manager.
//!
//! apt's own timeout covers only dpkg's lock. If another process holds that of the lists or the
//! archives, it fails at once, and so does `apt-mark` for any lock.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::reply::Answer;
use crate::tool::Tool;

const MAX_WAIT: Duration = Duration::from_secs(300);
const PAUSE: Duration = Duration::from_secs(1);

/// What apt, and dpkg in its older and newer releases, say of a lock that is held.
const REFUSALS: [&str; 4] = [
    "E: Could not get lock ",
    " lock was locked by another process",
    " lock is locked by another process",
    "dpkg frontend is locked by another process",
];

/// Runs the tool, and again while it fails on a lock.
pub(super) async fn when_free<T, F>(tool: Tool, run: impl Fn(Tool) -> F) -> Answer<T>
where
    F: Future<Output = Answer<T>>,
{
    let start = Instant::now();
    loop {
        match run(tool.clone()).await {
            Err(error) if start.elapsed() < MAX_WAIT && is_locked(&error.to_string()) => {}
            ended => return ended,
        }
        sleep(PAUSE).await;
    }
}

fn is_locked(output: &str) -> bool {
    REFUSALS.iter().any(|refusal| output.contains(refusal))
}
