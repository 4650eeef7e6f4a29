//! What a daemon needs of its host: private files, logs, its user, signals.

pub mod database;
pub mod files;
pub mod log;
pub mod minion_key;
pub mod process;
pub mod trust;
