//! What one run leaves for the next about a table.

use std::collections::BTreeMap;

use jiff::Timestamp;
use lakesweep_core::{Location, Result};
use serde::{Deserialize, Serialize};

use super::journal::Intent;
use crate::State;
use crate::state::digest;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    #[serde(skip)]
    key: String,
    /// Deletions that were begun and are not known to be finished.
    pub pending: Option<Intent>,
    /// When orphans were last looked for.
    pub listed: Option<Timestamp>,
    /// When a repair last gave files up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repaired: Option<Timestamp>,
    /// The files of all history before this have been deleted.
    pub expired_before: Option<Timestamp>,
    /// What the format needs to tell cheaply that nothing has come due since.
    pub quiet: Option<serde_json::Value>,
    /// The table properties that we set for Athena, by name.
    pub properties: BTreeMap<String, Overwritten>,
}

/// A table property that we write, and that must never be mistaken for its owner's wish.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Overwritten {
    /// Our latest value and, in case that statement did not run, the one of ours before it.
    pub ours: Vec<i64>,
    /// The owner's value, which ours replaced.
    pub owners: Option<i64>,
}

impl Record {
    /// `identity` tells a table from an earlier one at the same location. Renaming a table keeps its record.
    pub async fn load(state: &State, root: &Location, identity: &str) -> Result<Self> {
        let key = format!("tables/{}.json", digest(&[&root.to_string(), identity]));
        let record: Self = state.load(&key).await?.unwrap_or_default();
        Ok(Self { key, ..record })
    }

    pub async fn reload(&self, state: &State) -> Result<Self> {
        Ok(Self { key: self.key.clone(), ..state.load(&self.key).await?.unwrap_or_default() })
    }

    pub async fn save(&self, state: &State) -> Result<()> {
        state.save(&self.key, self).await
    }
}
