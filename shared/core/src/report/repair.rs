//! What is wrong with a table, and what a repair does about it.

use std::collections::{BTreeSet, HashSet};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileKind {
    Metadata,
    ManifestList,
    Manifest,
    Data,
    /// A delete file, or a file of deletion vectors.
    Deletes,
    Commit,
    Checkpoint,
}

impl FileKind {
    pub fn describe(self) -> &'static str {
        ["metadata file", "manifest list", "manifest", "data file", "delete file", "commit", "checkpoint"]
            [self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Harm {
    Missing,
    /// It is there, and is cut short or garbled.
    Cut,
}

/// From the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Remedy {
    /// S3 still has it as an old version.
    Version,
    /// What remains shows what it said.
    Rebuild,
    /// The table goes on without it.
    Loss,
    None,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Damage {
    pub file: String,
    pub kind: FileKind,
    pub harm: Harm,
    pub remedy: Remedy,
    /// The Iceberg snapshots or Delta versions that need it.
    pub snapshots: Vec<i64>,
    pub partitions: Vec<String>,
    /// The rows that it holds, lists or deletes, if anything says.
    pub rows: Option<u64>,
    /// What the table is like without it, or why nothing can be done.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub consequence: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RepairReport {
    pub damage: Vec<Damage>,
    #[serde(flatten)]
    pub loss: Loss,
    /// Whether the table has been examined again, and found whole.
    pub repaired: bool,
}

impl Damage {
    pub fn new(file: impl Into<String>, kind: FileKind, harm: Harm, remedy: Remedy) -> Self {
        Self {
            file: file.into(),
            kind,
            harm,
            remedy,
            snapshots: Vec::new(),
            partitions: Vec::new(),
            rows: None,
            consequence: None,
        }
    }

    pub fn saying(self, consequence: impl Into<String>) -> Self {
        Self { consequence: Some(consequence.into()), ..self }
    }
}

impl RepairReport {
    /// Adds what a later look at the same table has found.
    pub fn absorb(&mut self, later: Self) {
        let known: HashSet<_> = self.damage.iter().map(|damage| damage.file.clone()).collect();
        self.damage.extend(later.damage.into_iter().filter(|damage| !known.contains(&damage.file)));
        self.loss.lost_rows = self.loss.lost_rows.max(later.loss.lost_rows);
        self.loss.returning_rows = self.loss.returning_rows.max(later.loss.returning_rows);
        self.loss.lost_snapshots.extend(later.loss.lost_snapshots);
        self.loss.lost_tags.extend(later.loss.lost_tags);
    }
}

/// What `--accept-loss` gives up.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Loss {
    /// Of the current state, as far as they are known.
    pub lost_rows: u64,
    /// Deleted rows that readers see again.
    pub returning_rows: u64,
    pub lost_snapshots: BTreeSet<i64>,
    pub lost_tags: BTreeSet<String>,
}
