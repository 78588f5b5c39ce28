//! Why something goes or stays. Reports and the journal store the names; people read the descriptions.

use serde::{Deserialize, Serialize};
use strum::FromRepr;

/// Why a file goes. A saved census stores its position, so a new reason comes last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, FromRepr)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    ExpiredData,
    ExpiredDeletes,
    ExpiredManifest,
    ExpiredManifestList,
    ExpiredStatistics,
    OldMetadata,
    AbandonedCommit,
    Checksum,
    Orphan,
    ExpiredChanges,
    OldLog,
    Aged,
    ErasedVersion,
    ErasedFile,
    Leftover,
}

impl Reason {
    pub fn describe(self) -> &'static str {
        match self {
            Self::ExpiredData => "data that only expired history needs",
            Self::ExpiredDeletes => "delete files that only expired history needs",
            Self::ExpiredManifest => "manifests of expired snapshots",
            Self::ExpiredManifestList => "manifest lists of expired snapshots",
            Self::ExpiredStatistics => "statistics of expired snapshots",
            Self::OldMetadata => "metadata files that left the log",
            Self::AbandonedCommit => "our own commits that lost a race",
            Self::Checksum => "checksums of deleted files",
            Self::Orphan => "orphans",
            Self::ExpiredChanges => "change-feed files of expired versions",
            Self::OldLog => "log entries behind a verified checkpoint",
            Self::Aged => "dated before the cutoff",
            Self::ErasedVersion => "noncurrent versions that held erased data",
            Self::ErasedFile => "erased people's own partitions, and earlier metadata that named them",
            Self::Leftover => "what a dropped table left behind",
        }
    }
}

/// Why a file stays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kept {
    Reachable,
    YoungOrphan,
    OrphansNotSwept,
    Deferred,
    Hidden,
    OutsideTable,
    SameNameAsLive,
    Recent,
    Straddles,
    NullDate,
    UnreadableDate,
    NoStatistics,
    NotSelected,
    Link,
    NotInPlan,
    UnreadText,
}

impl Kept {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Reachable => "the table or its retained history needs them",
            Self::YoungOrphan => "unreferenced, but younger than the orphan age",
            Self::OrphansNotSwept => "unreferenced, but no `orphans` section is due",
            Self::Deferred => "`delete_files: false` leaves them to a later orphan pass",
            Self::Hidden => "hidden names are never orphans",
            Self::OutsideTable => "expired, but outside the table's location",
            Self::SameNameAsLive => "named like a live file that is recorded under another location",
            Self::Recent => "dated at or after the cutoff",
            Self::Straddles => "dated on both sides of the cutoff",
            Self::NullDate => "with null dates",
            Self::UnreadableDate => "with a date that cannot be read",
            Self::NoStatistics => "with no statistics that prove their dates",
            Self::NotSelected => "old, but left out by `files` or `recursive`",
            Self::Link => "symbolic links",
            Self::NotInPlan => "due, but not listed in the reviewed plan",
            Self::UnreadText => "old by the bounds of their text dates, but the dates themselves could not be read",
        }
    }
}

/// Why a snapshot stays. The first that applies is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SnapshotKept {
    Current,
    Tag,
    BranchHead,
    Young,
    KeepLast,
    NoRule,
}

impl SnapshotKept {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Current => "current",
            Self::Tag => "tagged",
            Self::BranchHead => "at the head of a branch",
            Self::Young => "current at some time since the cutoff",
            Self::KeepLast => "within keep_last",
            Self::NoRule => "under no `snapshots` section",
        }
    }
}
