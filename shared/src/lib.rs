//! Everything lakesweep decides and does. The command line and the Lambda functions are thin callers of [`steps`].

pub mod archive;
pub mod athena;
pub mod aws;
pub mod catalog;
pub mod clock;
pub mod context;
pub mod dating;
pub mod erasure;
pub mod error;
pub mod formats;
pub mod leftovers;
pub mod oversight;
pub mod policy;
pub mod progress;
pub mod repair;
pub mod report;
pub mod rewrite;
pub mod selftest;
pub mod state;
pub mod steps;
pub mod storage;
pub mod sweep;
pub mod tasks;
pub mod undo;
pub mod veil;
pub mod workers;

pub use error::{Cause, Error, Failure, Result};
