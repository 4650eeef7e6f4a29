//! Compiles top files, pillar and states, and decides what runs when. Nothing here does I/O.
//!
//! | Step | Takes | Gives |
//! |---|---|---|
//! | [`top`] | a [`Tree`] | the names of the files that a minion gets |
//! | [`gather`] | those names | the files' data with all that they include, as `state.show_sls` prints it |
//! | [`Declarations`] | that data | one checked declaration for each ID and module, with `extend`, `use` and `_in` applied |
//! | [`Plan`] | the declarations | one [`State`] for each name, in the order of the run |
//! | [`Run`] | the plan | the next state to apply, given how the earlier ones ended |

mod declarations;
mod gather;
mod needs;
mod outcome;
pub mod pillar;
mod plan;
mod requisite;
mod run;
mod state;
pub mod top;
mod tree;

pub use crate::declarations::Declarations;
pub use crate::gather::{Gathered, gather};
pub use crate::needs::{Need, needs};
pub use crate::outcome::Outcome;
pub use crate::plan::Plan;
pub use crate::run::{Finished, Next, Run, Task};
pub use crate::state::State;
pub use crate::tree::{Tree, path_variables, sls_name};

/// Everything that is wrong with a tree, one message for each fault.
pub type Faults = Vec<String>;
