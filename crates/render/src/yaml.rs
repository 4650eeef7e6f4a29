//! YAML as Salt reads and writes it in states, pillar and templates.

mod dump;
mod load;
mod word;

pub use self::dump::{Flow, Layout};
pub(crate) use self::dump::{double_quoted, scalar};
pub(crate) use self::load::load_guarded;
pub use self::load::{load, load_foreign};
pub(crate) use self::word::read as read_word;
