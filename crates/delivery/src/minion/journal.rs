//! What a minion's journal holds of each job with side effects. Names are permanent.

use std::time::Duration;

use brine_protocol::operator::MAX_TTL;
use brine_protocol::{Completion, Level, Leveled};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JournalEntry {
    /// For how long after this was written the job could still be sent again. It is a span and not
    /// a time, because no clock can be trusted across a reboot.
    pub live_for: Duration,
    pub stage: Stage,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    Started,
    Completed(Completion),
    /// The masters have stored the completion.
    Delivered,
}

impl JournalEntry {
    /// Takes the place of a damaged entry, whose existence shows that its job may have started.
    pub const DAMAGED: Self = Self {
        live_for: MAX_TTL,
        stage: Stage::Started,
    };
}

impl Leveled for JournalEntry {
    fn level(&self) -> Level {
        match &self.stage {
            Stage::Completed(completion) => completion.level(),
            Stage::Started | Stage::Delivered => Level::ONE,
        }
    }
}
