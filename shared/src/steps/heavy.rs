//! The tables that earlier runs found to be large. Each gets a batch of its own, so that it holds no small ones up.

use std::collections::BTreeSet;

use lakesweep_core::Result;
use lakesweep_core::report::{Kept, RunReport};
use lakesweep_engine::State;
use serde::{Deserialize, Serialize};

const KEY: &str = "tables/heavy.json";
const FILES: u64 = 100_000;

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heavy {
    pub tables: BTreeSet<String>,
}

impl Heavy {
    pub async fn load(state: &State) -> Result<Self> {
        Ok(state.load(KEY).await?.unwrap_or_default())
    }

    /// A table whose files this run did not count stays as it was.
    pub async fn learn(state: &State, report: &RunReport) -> Result<()> {
        let before = Self::load(state).await?;
        let mut after = before.clone();
        for table in &report.tables {
            match table.kept.values().fold(table.deleted_files, |sum, tally| sum + tally.files) {
                FILES.. => after.tables.insert(table.name.clone()),
                _ if table.kept.contains_key(&Kept::Reachable) => after.tables.remove(&table.name),
                _ => false,
            };
        }
        if after == before { Ok(()) } else { state.save(KEY, &after).await }
    }
}
