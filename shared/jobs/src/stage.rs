//! The stages that a table goes through.

use lakesweep_core::policy::Engine;
use lakesweep_core::{Kind, Table, Terms};
use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

/// In the order in which they run. Retention follows expiry, so that what it drops outlives the run, as the plan said.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "snake_case")]
pub enum Stage {
    Native,
    Athena,
    Retention,
    Rewrite,
    Archive,
}

impl Stage {
    pub fn applies(self, table: &Table, terms: &Terms) -> bool {
        let has_files = matches!(table.kind, Kind::Iceberg | Kind::Delta | Kind::Hive | Kind::Folder);
        let on_athena = table.kind == Kind::Iceberg && terms.engine == Engine::Athena;
        let native = table.kind.has_history() && !on_athena;
        match self {
            Self::Native => native && terms.sweeps(),
            Self::Athena => on_athena && (terms.sweeps() || terms.rewrites()),
            Self::Retention => table.leftover.is_some() || (terms.retention.is_some() && has_files),
            Self::Rewrite => native && terms.rewrites(),
            Self::Archive => terms.archive.is_some() && has_files,
        }
    }
}

/// A table, and the stages that the policy gives it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Target {
    pub table: Table,
    pub stages: Vec<Stage>,
}
