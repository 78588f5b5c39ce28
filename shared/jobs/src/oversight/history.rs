//! The totals of recent runs in one small record, so that a page reads no past report.

use jiff::Timestamp;
use lakesweep_core::report::{RunReport, rounded};
use lakesweep_core::{Result, TableReport};
use lakesweep_engine::State;
use serde::{Deserialize, Serialize};

const KEY: &str = "runs/history.json";
const RUNS: usize = 90;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    pub run: String,
    pub started: Timestamp,
    pub dry_run: bool,
    pub ok: bool,
    pub tables: u64,
    pub failed_tables: u64,
    pub deleted_files: u64,
    pub deleted_bytes: u64,
    pub dropped_bytes: u64,
    pub rewritten_bytes: u64,
    pub dollars_per_month: f64,
    pub cost: f64,
    pub stop_switch: bool,
}

pub fn rewritten_bytes(table: &TableReport) -> u64 {
    table.rewrite.as_ref().map_or(0, |rewrite| rewrite.rewritten_bytes)
}

impl Totals {
    pub fn of(report: &RunReport) -> Self {
        let sum = |of: fn(&TableReport) -> u64| report.tables.iter().map(of).fold(0, u64::saturating_add);
        Self {
            run: report.run.clone(),
            started: report.started,
            dry_run: report.dry_run,
            ok: report.is_ok(),
            tables: report.tables.len() as u64,
            failed_tables: sum(|table| table.status.is_trouble().into()),
            deleted_files: sum(|table| table.deleted_files),
            deleted_bytes: sum(|table| table.deleted_bytes),
            dropped_bytes: sum(|table| table.dropped_bytes),
            rewritten_bytes: sum(rewritten_bytes),
            dollars_per_month: rounded(report.dollars_per_month()),
            cost: report.cost.dollars,
            stop_switch: report.stop_switch,
        }
    }
}

/// Of two runs that end in the same moment, one may be missed. Its own report is unharmed.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct History {
    /// Oldest first.
    runs: Vec<Totals>,
}

impl History {
    pub async fn load(state: &State) -> Result<Self> {
        Ok(state.load(KEY).await?.unwrap_or_default())
    }

    pub async fn save(&self, state: &State) -> Result<()> {
        state.save(KEY, self).await
    }

    /// A run that is reported twice counts once.
    pub fn add(&mut self, run: Totals) {
        self.runs.retain(|known| known.run != run.run);
        self.runs.insert(self.runs.partition_point(|known| known.started <= run.started), run);
        self.runs.drain(..self.runs.len().saturating_sub(RUNS));
    }

    /// The runs before this one, and then itself.
    pub fn until(&self, run: Totals) -> Vec<Totals> {
        let earlier = self.runs.iter().filter(|known| known.started <= run.started && known.run != run.run);
        earlier.cloned().chain([run.clone()]).collect()
    }
}
