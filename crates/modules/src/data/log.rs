//! Lets a template write to the minion's log.

use brine_render::{Data, python};

use crate::function::{Module, functions};
use crate::reply::Answer;

pub(crate) const MODULE: Module = Module {
    name: "log",
    doc: "Lets a template write to the minion's log. Each function returns `True`.",
    functions: &[],
    added: &[FUNCTIONS],
};

functions!(
    /// Writes nothing: formulas pass it whole mappings of pillar, and no secret may reach a log.
    fn debug(_message: Data) -> Answer<bool> {
        Ok(true)
    }

    /// Logs a message as information.
    fn info(message: Data) -> Answer<bool> {
        tracing::info!("a template says: {:?}", python::str(&message));
        Ok(true)
    }

    /// Logs a warning.
    fn warning(message: Data) -> Answer<bool> {
        tracing::warn!("a template says: {:?}", python::str(&message));
        Ok(true)
    }

    /// Logs an error.
    fn error(message: Data) -> Answer<bool> {
        tracing::error!("a template says: {:?}", python::str(&message));
        Ok(true)
    }

    /// The same as `log.error`.
    fn critical(message: Data) -> Answer<bool> {
        error(message)
    }
);
