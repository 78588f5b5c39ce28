//! What is known about each file of a table, in ten bytes a file.
//!
//! Files are known by a hash of their key. A key is only ever deleted under its exact spelling, and only if the census
//! does not call it live, so a collision can keep a file but never delete one.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use lakesweep_core::report::Reason;
use lakesweep_core::{Error, Result};
use xxhash_rust::xxh3::xxh3_64;

use crate::state::State;

const ENTRY_BYTES: usize = 10;
const ENTRIES_PER_PART: usize = 1 << 20;

/// The most files that a census may hold in a process with this much memory.
///
/// The table has a power of two of slots of 11 bytes, is at most 7/8 full, and holds its old slots while it doubles.
/// A quarter of the memory, and at least 96 MB, is left for everything else.
pub fn capacity(memory_mb: u64) -> u64 {
    let bytes = memory_mb.saturating_sub((memory_mb / 4).max(96)) << 20;
    (1 << (bytes * 2 / 33).max(1).ilog2()) / 8 * 7
}

pub fn hash(key: &str) -> u64 {
    xxh3_64(key.as_bytes())
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Mark {
    flags: u8,
    reason: u8,
}

impl Mark {
    /// The table needs it. A file without this flag is dead.
    pub const LIVE: u8 = 1;
    /// The listing must show it.
    pub const REQUIRED: u8 = 2;
    /// The listing showed it.
    pub const SEEN: u8 = 4;
    /// An interrupted run meant to delete it.
    pub const CARRIED: u8 = 8;
    /// Dead, but left for now, because the policy says so or another table needs it.
    pub const DEFERRED: u8 = 16;

    pub fn dead(reason: Reason, flags: u8) -> Self {
        Self { flags, reason: reason as u8 }
    }

    pub fn has(self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    pub fn set(&mut self, flags: u8) {
        self.flags |= flags;
    }

    pub fn reason(self) -> Reason {
        Reason::ALL.get(usize::from(self.reason)).copied().unwrap_or(Reason::Orphan)
    }
}

/// Bytes and not a number, so that an entry needs no padding.
#[derive(PartialEq, Eq)]
struct Key([u8; 8]);

impl std::hash::Hash for Key {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(u64::from_le_bytes(self.0));
    }
}

/// The keys are hashes already.
#[derive(Default)]
struct Unchanged(u64);

impl Hasher for Unchanged {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = xxh3_64(bytes);
    }

    fn write_u64(&mut self, hash: u64) {
        self.0 = hash;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

#[derive(Default)]
pub struct Census(HashMap<Key, Mark, BuildHasherDefault<Unchanged>>);

impl Census {
    pub fn get(&self, hash: u64) -> Option<Mark> {
        self.0.get(&Key(hash.to_le_bytes())).copied()
    }

    pub fn get_mut(&mut self, hash: u64) -> Option<&mut Mark> {
        self.0.get_mut(&Key(hash.to_le_bytes()))
    }

    pub fn entry(&mut self, hash: u64) -> &mut Mark {
        self.0.entry(Key(hash.to_le_bytes())).or_default()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub async fn save(&self, state: &State, folder: &str) -> Result<()> {
        let mut entries = self.0.iter();
        for part in 0..self.len().div_ceil(ENTRIES_PER_PART) {
            let mut bytes = Vec::with_capacity(ENTRY_BYTES * ENTRIES_PER_PART.min(self.len()));
            for (key, mark) in entries.by_ref().take(ENTRIES_PER_PART) {
                bytes.extend_from_slice(&key.0);
                bytes.extend_from_slice(&[mark.flags, mark.reason]);
            }
            state.storage().write(&state.root.join(&format!("{folder}/census-{part}")), bytes).await?;
        }
        Ok(())
    }

    pub async fn load(state: &State, folder: &str, len: usize) -> Result<Self> {
        let mut census = Self::default();
        census.0.reserve(len);
        for part in 0..len.div_ceil(ENTRIES_PER_PART) {
            let bytes = state.storage().read(&state.root.join(&format!("{folder}/census-{part}"))).await?;
            for &[key @ .., flags, reason] in bytes.as_chunks::<ENTRY_BYTES>().0 {
                census.0.insert(Key(key), Mark { flags, reason });
            }
        }
        if census.len() != len {
            return Err(Error::unreadable(state.root.join(folder), "the saved census is incomplete"));
        }
        Ok(census)
    }
}

#[cfg(test)]
mod tests {
    use super::capacity;

    #[test]
    fn the_documented_capacities_hold() {
        assert_eq!([256, 512, 1024, 2048, 10_240].map(|mb| capacity(mb) / 1_000_000), [7, 14, 29, 58, 234]);
    }
}
