//! What is known about each file of a table, in seven bytes a file.
//!
//! Files are known by a hash of their key. A key is only ever deleted under its exact spelling, and only if the census
//! does not call it live, so a collision can keep a file but never delete one.

mod packed;

use std::hash::Hasher;

use futures::{StreamExt, TryStreamExt, stream};
use lakesweep_core::report::Reason;
use lakesweep_core::{Error, Location, Result};
use xxhash_rust::xxh3::xxh3_64;

use self::packed::{Entry, Packed};
use crate::State;

const ENTRY_BYTES: usize = 10;
const ENTRIES_PER_PART: usize = 1 << 20;
/// So many fill a hash table of 2^21 slots. They then join the packed ones.
const MOST_RECENT: usize = (1 << 21) / 8 * 7;
/// What that table, its sorted copy and the index of the packed entries take.
const OVERHEAD_MB: u64 = 56;
const PARALLEL_PARTS: usize = 4;

/// The most files that a census may hold in a process with this much memory. A quarter of it, and at least 96 MB, is left
/// for everything else.
pub fn capacity(memory_mb: u64) -> u64 {
    let bytes = memory_mb.saturating_sub((memory_mb / 4).max(96)) << 20;
    (bytes.saturating_sub(OVERHEAD_MB << 20) / size_of::<Entry>() as u64).max(bytes / 64).min(u32::MAX.into())
}

pub fn hash(key: &str) -> u64 {
    xxh3_64(key.as_bytes())
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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
    /// It has been counted with the size that the metadata gives it.
    pub const COUNTED: u8 = 32;

    pub fn dead(reason: Reason, flags: u8) -> Self {
        Self { flags, reason: reason as u8 }
    }

    pub fn has(self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    pub fn set(&mut self, flags: u8) {
        self.flags |= flags;
    }

    /// Notes that the listing has shown the file, and answers with the mark as it was.
    pub fn see(&mut self) -> Self {
        std::mem::replace(self, Self { flags: self.flags | Self::SEEN, ..*self })
    }

    pub fn reason(self) -> Reason {
        Reason::from_repr(self.reason.into()).unwrap_or(Reason::Orphan)
    }
}

/// The bits of a hash that count. Bytes and not a number, so that an entry needs no padding.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Key([u8; 8]);

impl Key {
    fn of(hash: u64) -> Self {
        Self((hash >> (64 - packed::KEY_BITS)).to_le_bytes())
    }

    fn number(self) -> u64 {
        u64::from_le_bytes(self.0)
    }
}

impl std::hash::Hash for Key {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.number());
    }
}

pub struct Census {
    /// No key is in both.
    recent: foldhash::HashMap<Key, Mark>,
    packed: Packed,
    most_recent: usize,
}

impl Default for Census {
    fn default() -> Self {
        Self { recent: Default::default(), packed: Packed::default(), most_recent: MOST_RECENT }
    }
}

impl Census {
    pub fn get(&self, hash: u64) -> Option<Mark> {
        let key = Key::of(hash);
        self.packed.find(key.number()).map(|at| self.packed.mark(at)).or_else(|| self.recent.get(&key).copied())
    }

    pub fn get_mut(&mut self, hash: u64) -> Option<&mut Mark> {
        let key = Key::of(hash);
        self.packed.find(key.number()).map(|at| self.packed.mark_mut(at)).or_else(|| self.recent.get_mut(&key))
    }

    pub fn entry(&mut self, hash: u64) -> &mut Mark {
        if self.recent.len() >= self.most_recent {
            self.pack();
        }
        let key = Key::of(hash);
        match self.packed.find(key.number()) {
            Some(at) => self.packed.mark_mut(at),
            None => self.recent.entry(key).or_default(),
        }
    }

    fn pack(&mut self) {
        self.packed.add(self.recent.drain().map(|(key, mark)| (key.number(), mark)).collect());
    }

    pub fn len(&self) -> usize {
        self.recent.len() + self.packed.len()
    }

    /// A census that is too large for the hash table is written in order.
    fn records(&mut self) -> impl Iterator<Item = [u8; ENTRY_BYTES]> {
        if self.packed.len() > 0 {
            self.pack();
        }
        let entries = self.packed.iter().chain(self.recent.iter().map(|(key, mark)| (key.number(), *mark)));
        entries.map(|(key, Mark { flags, reason })| {
            let [a, b, c, d, e, f, g, h] = key.to_le_bytes();
            [a, b, c, d, e, f, g, h, flags, reason]
        })
    }

    /// Takes the next of the `len` records. `None` if they are not as [`Census::records`] gives them.
    fn restore(&mut self, records: &[[u8; ENTRY_BYTES]], len: usize) -> Option<()> {
        let mut entries = records.iter().map(|&[key @ .., flags, reason]| (Key(key), Mark { flags, reason }));
        if len > self.most_recent {
            return entries.try_for_each(|(key, mark)| self.packed.push(key.number(), mark));
        }
        self.recent.extend(entries);
        Some(())
    }

    pub async fn save(&mut self, state: &State, folder: &str) -> Result<()> {
        let (parts, mut records) = (self.len().div_ceil(ENTRIES_PER_PART), self.records());
        let write = |part| {
            let bytes = records.by_ref().take(ENTRIES_PER_PART).collect::<Vec<_>>().into_flattened();
            async move { state.storage().write(&part_at(state, folder, part), bytes).await }
        };
        stream::iter(0..parts).map(write).buffer_unordered(PARALLEL_PARTS).try_collect().await
    }

    pub async fn load(state: &State, folder: &str, len: usize) -> Result<Self> {
        let (mut census, damaged) =
            (Self::default(), || Error::unreadable(state.root.join(folder), "the saved census is damaged"));
        let read = |part| async move { state.storage().read(&part_at(state, folder, part)).await };
        let mut parts = stream::iter(0..len.div_ceil(ENTRIES_PER_PART)).map(read).buffered(PARALLEL_PARTS);
        while let Some(bytes) = parts.try_next().await? {
            census.restore(bytes.as_chunks().0, len).ok_or_else(damaged)?;
        }
        if census.len() == len { Ok(census) } else { Err(damaged()) }
    }
}

fn part_at(state: &State, folder: &str, part: usize) -> Location {
    state.root.join(&format!("{folder}/census-{part}"))
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn the_documented_capacities_hold() {
        assert_eq!([256, 512, 1024, 2048, 10_240].map(|mb| capacity(mb) / 1_000_000), [15, 49, 106, 221, 1142]);
    }

    #[test]
    fn marks_stay_with_their_files_through_packing_and_saving() {
        let mut dice = fastrand::Rng::with_seed(1);
        let empty = || Census { most_recent: 700, ..Census::default() };
        let (mut census, mut model) = (empty(), HashMap::<u64, Mark>::new());
        // Half of them share the first and the last bucket.
        let hashes: Vec<_> = (0..3000)
            .map(|at| [dice.u64(..), dice.u64(..1 << 40) << 4, dice.u64(..), !(at << 4)][at as usize % 4])
            .collect();
        for step in 0..6000 {
            let (hash, flag) = (hashes[dice.usize(..hashes.len())], 1 << dice.u8(..5));
            census.entry(hash).set(flag);
            model.entry(hash).or_default().set(flag);
            if [300, 2000, 4000].contains(&step) {
                let (records, mut loaded) = (census.records().collect::<Vec<_>>(), empty());
                records.chunks(100).for_each(|part| loaded.restore(part, records.len()).unwrap());
                census = loaded;
            }
        }
        assert_eq!(census.len(), model.len());
        for hash in hashes {
            assert_eq!(
                (census.get(hash), census.get_mut(hash).copied()),
                (model.get(&hash).copied(), model.get(&hash).copied())
            );
        }
    }

    #[test]
    fn records_that_are_out_of_order_are_refused() {
        let records = [[2, 0, 0, 0, 0, 0, 0, 0, 1, 0], [1, 0, 0, 0, 0, 0, 0, 0, 1, 0]];
        assert_eq!(Census { most_recent: 1, ..Census::default() }.restore(&records, 2), None);
    }
}
