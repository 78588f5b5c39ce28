//! Row retention and compaction, and the passes over a table that erasure and undo build on.

mod groups;
pub mod ledger;
mod pass;
mod step;

pub use self::pass::{Goal, Progress, Rewrite, protection_of, run_task};
pub use self::step::run;
