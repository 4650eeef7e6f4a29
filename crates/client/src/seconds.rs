//! Spans of time, as a command line or a request gives them.

use std::time::Duration;

use brine_protocol::operator::MAX_TTL;

const MAX_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// How long to wait for minions: at most a year.
pub fn timeout(text: &str) -> Result<Duration, String> {
    seconds(text, MAX_TIMEOUT)
}

/// How long a job may wait to start.
pub fn ttl(text: &str) -> Result<Duration, String> {
    match seconds(text, MAX_TTL)? {
        Duration::ZERO => Err("with 0 the job could never start".into()),
        ttl => Ok(ttl),
    }
}

fn seconds(text: &str, most: Duration) -> Result<Duration, String> {
    let span = text
        .parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    span.filter(|span| *span <= most)
        .ok_or_else(|| format!("expected a number of seconds, at most {}", most.as_secs()))
}
