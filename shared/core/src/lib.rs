//! What every other crate builds on: locations, errors, time, the policy, reports, and the traits of storage and catalogs.

pub mod catalog;
pub mod clock;
pub mod dating;
pub mod error;
pub mod patience;
pub mod policy;
pub mod progress;
pub mod refusal;
pub mod report;
pub mod storage;
pub mod workers;

pub use self::error::{Cause, Error, Failure, Result};
