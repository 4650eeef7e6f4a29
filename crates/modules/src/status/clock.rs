//! The host's clock.

use jiff::ZonedDateTime;
use jiff::fmt::strtime;

use crate::function::functions;
use crate::reply::Answer;

functions!(
    /// Returns the local time in a `strftime` format.
    fn time(#[default("%A, %d. %B %Y %I:%M%p")] format: String) -> Answer<String> {
        Ok(strtime::format(format, &ZonedDateTime::now())?)
    }
);
