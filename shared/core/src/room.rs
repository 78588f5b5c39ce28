//! The lists that grow with a table, and how long each may get. Past that the table is refused, and the process lives.

use std::sync::LazyLock;

use crate::Refusal;
use crate::workers::memory_mb;

static MEMORY_MB: LazyLock<Option<u64>> = LazyLock::new(memory_mb);

/// The share of the memory that any one thing may take, in bytes. The rest is for the work on it.
pub fn most_bytes() -> Option<u64> {
    MEMORY_MB.map(|mb| mb.saturating_mul(3 << 18))
}

/// What a job holds for each of a table's files.
#[derive(Clone, Copy)]
pub enum FileList {
    /// Its path, and all that a rewrite or a scan needs to know.
    Whole,
    /// Its path, size and version.
    Versions,
    /// The hash of its path, and a few facts.
    Facts,
    Hashes,
}

impl FileList {
    /// At the list's peak, which for a hash table is while it grows.
    pub fn bytes(self, files: usize) -> u64 {
        let each = match self {
            Self::Whole => 1600,
            Self::Versions => 512,
            Self::Facts => 256,
            Self::Hashes => 64,
        };
        (files as u64).saturating_mul(each)
    }

    pub fn check(self, files: usize) -> Result<(), Refusal> {
        self.check_of(files, "files")
    }

    fn check_of(self, count: usize, things: &'static str) -> Result<(), Refusal> {
        match most_bytes().zip(*MEMORY_MB) {
            Some((most, memory_mb)) if self.bytes(count) > most => {
                Err(Refusal::TooLarge { most: most / self.bytes(1), things, memory_mb })
            }
            _ => Ok(()),
        }
    }
}

/// Those of a Hive table.
pub fn check_partitions(count: usize) -> Result<(), Refusal> {
    FileList::Whole.check_of(count, "partitions")
}

/// Those of an Iceberg table, in all the snapshots that a job reads.
pub fn check_manifests(count: usize) -> Result<(), Refusal> {
    FileList::Whole.check_of(count, "manifests")
}
