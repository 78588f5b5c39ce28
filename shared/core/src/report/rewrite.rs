//! What rewrites, erasure and undo did to one table.

use std::ops::AddAssign;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::Display;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RewriteReport {
    pub rewritten_files: u64,
    pub rewritten_bytes: u64,
    /// Rows that readers saw before. Those that a delete file already hid are not counted.
    pub deleted_rows: u64,
    /// Delete files and deletion vectors whose deletes were applied.
    pub folded_delete_files: u64,
    /// Manifests that were merged with no file being rewritten.
    #[serde(skip_serializing_if = "is_zero")]
    pub merged_manifests: u64,
    /// Position delete files that were merged with no data being rewritten, and those that took their place.
    #[serde(skip_serializing_if = "is_zero")]
    pub merged_delete_files: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub written_delete_files: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub checkpoints: u64,
    /// For a compaction. In a plan, the second is an estimate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<Stock>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Stock>,
    /// A plan cannot know these two.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub written_files: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub written_bytes: Option<u64>,
}

/// What a reader of the table's current state has to open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stock {
    pub files: u64,
    pub delete_files: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub manifests: Option<u64>,
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

impl AddAssign for RewriteReport {
    fn add_assign(&mut self, other: Self) {
        let sum = |a: Option<u64>, b: Option<u64>| a.into_iter().chain(b).reduce(u64::saturating_add);
        self.rewritten_files += other.rewritten_files;
        self.rewritten_bytes += other.rewritten_bytes;
        self.deleted_rows += other.deleted_rows;
        self.folded_delete_files += other.folded_delete_files;
        self.merged_manifests += other.merged_manifests;
        self.merged_delete_files += other.merged_delete_files;
        self.written_delete_files += other.written_delete_files;
        (self.before, self.after) = (self.before.or(other.before), other.after.or(self.after));
        self.checkpoints += other.checkpoints;
        self.written_files = sum(self.written_files, other.written_files);
        self.written_bytes = sum(self.written_bytes, other.written_bytes);
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ErasureState {
    /// A scan found nothing.
    Complete,
    /// For a run, or for history to reach the policy's ages.
    #[default]
    Waiting,
    Blocked,
    /// There are traces that no step will remove.
    Found,
    Failed,
    Cancelled,
    /// The rows have left a table of S3 Tables, and AWS has had the time to delete their files. Nothing can show that.
    Unproven,
}

/// How far one request has come in one table. It holds no identifier.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ErasureReport {
    pub request: String,
    pub state: ErasureState,
    pub deleted_rows: u64,
    /// The identifiers that this table or its history has been seen to hold, and the others.
    pub identifiers_found: u64,
    pub identifiers_not_found: u64,
    /// The positions of the former.
    #[serde(skip)]
    pub found: roaring::RoaringBitmap,
    pub complete_by: Option<Timestamp>,
    pub blockers: Vec<String>,
    pub scanned: Option<Timestamp>,
    pub objects_scanned: u64,
    /// Objects and versions that hold an identifier, or cannot be shown not to.
    pub traces: u64,
    pub examples: Vec<String>,
    /// Copies that may exist where we cannot look.
    pub out_of_reach: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct UndoReport {
    pub restored_files: u64,
    pub restored_bytes: u64,
    /// Where the table says how many there are.
    pub restored_rows: u64,
    pub restored_partitions: u64,
    pub lost_files: u64,
    /// The first few of them.
    pub lost: Vec<String>,
}

impl UndoReport {
    const NAMED_LOSSES: usize = 10;

    pub fn absorb(&mut self, other: Self) {
        self.restored_files += other.restored_files;
        self.restored_bytes += other.restored_bytes;
        self.restored_rows += other.restored_rows;
        self.lost_files += other.lost_files;
        self.lost.extend(other.lost);
        self.lost.truncate(Self::NAMED_LOSSES);
    }

    pub fn lose(&mut self, file: String) {
        self.lost_files += 1;
        self.lost.extend((self.lost.len() < Self::NAMED_LOSSES).then_some(file));
    }
}
