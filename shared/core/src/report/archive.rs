//! What archiving does to one table, and what that is worth.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Tally, rounded};
use crate::policy::Class;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ArchiveReport {
    pub tagged_files: u64,
    /// Files that lost their tag because the policy now keeps them warm for longer.
    pub untagged_files: u64,
    /// The live data files by the class that they are in.
    pub classes: BTreeMap<Class, Tally>,
    /// The files that the lifecycle rules have yet to move, by the class that they are due for.
    pub to_move: BTreeMap<Class, Tally>,
    /// Due and tagged, but under the size that lifecycle rules move.
    pub too_small: Tally,
    /// With null, unreadable or unknown dates. They stay where they are.
    pub undated: Tally,
    /// Among those to move, the files that retention will delete before their class's minimum time is over.
    pub deleted_early: Tally,
    /// In an offline class, though the policy does not put them there.
    pub offline_too_soon: Tally,
    /// Data from before this cannot be queried without a restore, once it has moved.
    pub offline_before: Option<Timestamp>,
    /// Delta: files with data for an offline tier in objects too young for it, by the operation that wrote them.
    pub rewritten_by: BTreeMap<String, u64>,
    /// Delta: objects old enough for Databricks to take for archived, whose data is not.
    pub old_objects_with_recent_data: u64,
    #[serde(flatten)]
    pub money: Money,
}

/// In dollars, for the files that have yet to move.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Money {
    pub monthly_saving: f64,
    pub transition_cost: f64,
    pub break_even_months: Option<f64>,
    /// For reading all of them once.
    pub retrieval_cost: f64,
    /// So many such reads a month cost as much as is saved.
    pub reads_a_month_to_cancel: Option<f64>,
    pub early_deletion_cost: f64,
}

impl ArchiveReport {
    /// What an earlier invocation did. Everything else is worked out afresh.
    pub fn carry_counts(self) -> Self {
        Self { tagged_files: self.tagged_files, untagged_files: self.untagged_files, ..Self::default() }
    }
}

impl Money {
    pub fn finish(&mut self) {
        let saves = self.monthly_saving > 0.0;
        *self = Self {
            break_even_months: saves.then(|| rounded(self.transition_cost / self.monthly_saving)),
            reads_a_month_to_cancel: (saves && self.retrieval_cost > 0.0)
                .then(|| rounded(self.monthly_saving / self.retrieval_cost)),
            monthly_saving: rounded(self.monthly_saving),
            transition_cost: rounded(self.transition_cost),
            retrieval_cost: rounded(self.retrieval_cost),
            early_deletion_cost: rounded(self.early_deletion_cost),
        };
    }
}
