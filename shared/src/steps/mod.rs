//! The steps of a run. The command line loops over them; the state machines call them through the functions.

pub mod audit_lake;
pub mod batch;
pub mod check_policy;
pub mod deployed;
pub mod erase;
pub mod execution;
mod heavy;
pub mod input;
pub mod list_tables;
pub mod local;
pub mod report_run;
mod round;
pub mod run_task;
pub mod stage;
pub mod tokens;
pub mod undo_run;
