//! What a table format must offer an erasure.

use std::collections::{HashMap, HashSet};

use async_trait::async_trait;
use jiff::Timestamp;
use lakesweep_core::Result;
use lakesweep_core::policy::Snapshots;
use lakesweep_people::columns::Column;
use lakesweep_people::{Lookout, Subject};
use serde::{Deserialize, Serialize};

use crate::{Approved, Context};

/// When the table's current state was made free of the identifiers, and as which Delta version.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Seal {
    pub time: Timestamp,
    pub version: i64,
}

/// When an object of the table's history goes. Where several hold, the greatest does.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Due {
    At(i64),
    /// Not before this, and only once there have been more commits.
    KeepLast(i64),
    Blocked(String),
    /// The table as it is now needs it.
    Never,
}

impl Due {
    pub fn no_section() -> Self {
        Self::Blocked("no `snapshots` section covers the table, so its history never expires".into())
    }
}

/// The objects of a table's in which a scan has found somebody.
pub struct Traces<'a> {
    pub subject: &'a Subject,
    /// Each with the time that it was written.
    pub keys: &'a HashMap<&'a str, i64>,
    pub seal: Option<Seal>,
    /// The section that expires the table's history.
    pub wanted: Option<&'a Snapshots>,
}

pub struct Sealed {
    /// For [`Seal::version`].
    pub version: i64,
    pub took_a_commit: bool,
}

#[async_trait(?Send)]
pub trait Erasable {
    fn columns(&self) -> Result<Vec<Column>>;

    /// The columns whose values the table records beside its files, and not in them.
    fn partition_keys(&self) -> Vec<String> {
        Vec::new()
    }

    /// Makes a current state whose metadata tells of nobody, so that all history that does can expire.
    async fn seal(self: Box<Self>, ctx: &Context, approved: &Approved, lookout: &Lookout) -> Result<Sealed>;

    /// Lets go of those of `keys` that are earlier metadata files, and answers with them.
    async fn forget_metadata(
        self: Box<Self>,
        _: &Context,
        _: &Approved,
        _keys: &HashSet<&str>,
    ) -> Result<HashSet<String>> {
        Ok(HashSet::new())
    }

    /// When each of the traces that history may refer to will be released.
    async fn history_of(&self, ctx: &Context, traces: Traces<'_>) -> Result<HashMap<String, Due>>;
}
