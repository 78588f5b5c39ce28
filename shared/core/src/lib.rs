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
pub mod room;
pub mod storage;
pub mod workers;

// The names that most files need.
pub use self::catalog::{Kind, Table};
pub use self::clock::{Deadline, Step};
pub use self::dating::{Dated, Question};
pub use self::error::{Cause, Error, Failure, Result};
pub use self::policy::Terms;
pub use self::refusal::Refusal;
pub use self::report::{TableReport, Tally, count};
pub use self::storage::{Location, Storage, locate};
