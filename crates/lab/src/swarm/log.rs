//! Thousands of minions have the same trouble at once, so only a sample of their log is shown.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::Level;
use tracing_subscriber::filter::{Targets, dynamic_filter_fn};
use tracing_subscriber::prelude::*;

const SPACING: Duration = Duration::from_secs(1);

pub(super) fn start() {
    let next = Mutex::new(Instant::now());
    let sample = dynamic_filter_fn(move |_, _| {
        let (mut next, now) = (next.lock(), Instant::now());
        let is_due = now >= *next;
        if is_due {
            *next = now + SPACING;
        }
        is_due
    });
    let lines = tracing_subscriber::fmt::layer()
        .with_target(false)
        .with_writer(std::io::stderr);
    tracing_subscriber::registry()
        .with(lines.with_filter(sample))
        .with(Targets::new().with_target("brine", Level::WARN))
        .init();
}
