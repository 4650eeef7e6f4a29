//! Publishes jobs, and gives each target's result.

mod labels;
mod sender;
mod stream;
mod tally;

pub use self::labels::Labels;
pub use self::sender::{ASYNC_TTL, Attendance, Sender};
pub use self::stream::{Heading, OutcomeStream};
pub(crate) use self::tally::REFUSED;
pub use self::tally::{MinionResult, News, Tally, lookup_command};
