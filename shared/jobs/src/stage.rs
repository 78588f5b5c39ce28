//! The stages that a table goes through.

use lakesweep_core::policy::Engine;
use lakesweep_core::{Kind, Table, Terms};
use serde::{Deserialize, Serialize};

/// In the order in which they run. Retention follows expiry, so that what it drops outlives the run, as the plan said.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Native,
    Athena,
    Retention,
    Rewrite,
    Archive,
}

impl Stage {
    pub const ALL: [Self; 5] = [Self::Native, Self::Athena, Self::Retention, Self::Rewrite, Self::Archive];

    pub fn name(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::Athena => "athena",
            Self::Retention => "retention",
            Self::Rewrite => "rewrite",
            Self::Archive => "archive",
        }
    }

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
