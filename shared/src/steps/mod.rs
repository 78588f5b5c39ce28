//! The steps of a run. The command line loops over them; the state machines call them through the functions.

pub(crate) mod advice;
pub mod batch;
pub mod check_policy;
pub mod deployed;
pub mod discover;
pub mod erase;
pub mod execution;
pub(crate) mod expire;
mod heavy;
pub mod input;
pub mod list_tables;
pub mod local;
pub mod report_run;
mod retain;
mod round;
pub mod run_task;
pub mod stage;
pub mod tokens;
pub mod undo_run;
