//! What happened in a run: a digest of everything, counts by kind, and on request the lines.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::time::Duration;

use crate::executor;

macro_rules! kinds {
    (machines: $($machine:ident)*; messages: $($message:ident)*; others: $($other:ident)*;) => {
        /// A kind of fault, or of something that came of a job.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Seen { $($machine,)* $($message,)* $($other,)* }

        impl Seen {
            /// The faults that strike a process, a machine or the network as a whole.
            pub const MACHINE_FAULTS: &[Self] = &[$(Self::$machine),*];
            /// The faults that strike one message or one use of a disk.
            pub const MESSAGE_FAULTS: &[Self] = &[$(Self::$message),*];
            pub const OTHERS: &[Self] = &[$(Self::$other),*];
        }
    };
}

kinds! {
    machines: MasterCrash MasterFreeze MasterPowerCut ClusterPowerCut BusCrash MinionCrash
        MinionFreeze MinionPowerCut LinkCut Partition OneWayCut ClockStep ClockDrift;
    messages: Loss Delay Duplicate Reordering SlowDisk;
    others: MinorityLost WriteLost KeyDeleted KeyAcceptedAgain LevelRaised MinionMoved StandbyUsed Broadcast
        LargeArguments JobStored JobRefused JobResumed JobPublishedTwice JobRelayed JobStarted
        JobCameAgain HistoryExpired JournalSwept TicketRefused Returned ReturnedInChunks
        ReturnedFromBranch DidNotStart Outdated Running Offline Unreachable Interrupted Revoked
        Unknown Unheard CancelReturned Cancelled Skipped LeaderChanged WindowFull RolloutEnded
        FiredAgain;
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counts(BTreeMap<Seen, u64>);

impl Counts {
    pub fn of(&self, kinds: &[Seen]) -> u64 {
        kinds.iter().filter_map(|kind| self.0.get(kind)).sum()
    }

    pub(crate) fn add(&mut self, other: &Self) {
        for (kind, count) in &other.0 {
            *self.0.entry(*kind).or_default() += count;
        }
    }
}

#[derive(Default)]
struct Trace {
    digest: u64,
    counts: Counts,
    prints: bool,
}

thread_local! {
    static TRACE: RefCell<Trace> = RefCell::default();
}

impl Trace {
    /// A round of FNV-1a, which unlike the standard hasher is the same in every release of Rust.
    fn mix(&mut self, value: u64) {
        self.digest = (self.digest ^ value).wrapping_mul(0x0000_0100_0000_01b3);
    }
}

impl Write for Trace {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.bytes().for_each(|byte| self.mix(byte.into()));
        Ok(())
    }
}

pub(crate) fn start(prints: bool) {
    TRACE.set(Trace {
        prints,
        ..Trace::default()
    });
}

pub(crate) fn finish() -> (u64, Counts) {
    let trace = TRACE.take();
    (trace.digest, trace.counts)
}

pub(crate) fn step(now: Duration, task: usize) {
    TRACE.with_borrow_mut(|trace| {
        trace.mix(now.as_micros() as u64);
        trace.mix(task as u64);
    });
}

pub(crate) fn count(kind: Seen) {
    TRACE.with_borrow_mut(|trace| *trace.counts.0.entry(kind).or_default() += 1);
}

pub(crate) fn write_line(line: fmt::Arguments<'_>) {
    TRACE.with_borrow_mut(|trace| {
        let _ = trace.write_fmt(line);
        if trace.prints {
            println!("{:11.6} {line}", executor::now().as_secs_f64());
        }
    });
}

/// Adds a line to the trace.
macro_rules! note {
    ($($line:tt)*) => { $crate::trace::write_line(format_args!($($line)*)) };
}
pub(crate) use note;
