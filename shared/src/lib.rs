//! Puts lakesweep together. The command line and the Lambda functions are thin callers of [`steps`].

pub mod athena;
pub mod selftest;
pub mod steps;

pub use lakesweep_backends as backends;
pub use lakesweep_core::*;
pub use lakesweep_engine::{Context, State, context, erasure_request, state, sweep, table};
pub use lakesweep_jobs::{archive, discover, erasure, oversight, repair, stage, undo};
pub use lakesweep_people as people;
