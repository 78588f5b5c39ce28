//! What `lakesweep selftest` and the deployed functions share: the scratch tables' names and policy, and the checks.

pub mod catalog_contract;
mod check;
mod contents;
pub mod contract;
mod scratch;

pub use self::check::{Check, Verdict};
pub use self::contents::{ids_in, objects_under, remove_all};
pub use self::scratch::{Job, KEPT_DAYS, Scratch};
