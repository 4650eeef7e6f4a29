//! The host's clock.

use jiff::ZonedDateTime;
use jiff::fmt::strtime::{BrokenDownTime, Config, PosixCustom};

use crate::function::functions;
use crate::reply::Answer;

functions!(
    /// Returns the local time in a `strftime` format.
    fn time(#[default("%A, %d. %B %Y %I:%M%p")] format: String) -> Answer<String> {
        let posix = Config::new().custom(PosixCustom::new());
        Ok(BrokenDownTime::from(&ZonedDateTime::now()).to_string_with_config(&posix, format)?)
    }
);
