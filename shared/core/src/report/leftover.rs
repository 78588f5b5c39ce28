//! A folder that looks like a table and belongs to none.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::catalog::Kind;
use crate::storage::Location;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LeftoverReport {
    pub location: Location,
    pub format: Kind,
    pub files: u64,
    pub bytes: u64,
    pub dollars_per_month: f64,
    pub last_change: Timestamp,
    /// Why it is thought abandoned.
    pub why: String,
    /// Why it is never deleted all the same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_reported: Option<Timestamp>,
}
