//! The dictionary of a column chunk.
//!
//! A large one lies outside a core's cache, and a lookup then mostly waits for memory. So values are looked up a block
//! at a time, and what they need is fetched beforehand, all at once. A library's hash table does not allow that.

use std::hash::{BuildHasher, Hasher};
use std::hint::black_box;

use foldhash::fast::RandomState;

use super::values::{self, TEXT};

pub const LARGEST_DICTIONARY: usize = 4 << 20;
pub const BLOCK: usize = 128;
pub const NO_INDEX: u32 = u32::MAX;
const FIRST_SLOTS: usize = 256;
/// A table of more slots is worth fetching from ahead of time.
const CACHED_SLOTS: usize = 1 << 14;

/// Some bits of an entry's hash, its index, and where it starts. An empty slot is zero.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Slot(u64);

impl Slot {
    /// Enough for any place in the largest dictionary.
    const BITS: u32 = LARGEST_DICTIONARY.ilog2();
    const MASK: u64 = (1 << Self::BITS) - 1;

    fn new(hash: u64, index: usize, start: usize) -> Self {
        Self((hash | 1 << 63) >> (2 * Self::BITS) << (2 * Self::BITS) | (index as u64) << Self::BITS | start as u64)
    }

    fn may_be(self, hash: u64) -> bool {
        (self.0 ^ (hash | 1 << 63)) >> (2 * Self::BITS) == 0
    }

    fn index(self) -> u32 {
        (self.0 >> Self::BITS & Self::MASK) as u32
    }

    fn start(self) -> usize {
        (self.0 & Self::MASK) as usize
    }
}

pub struct Dictionary<const WIDTH: usize> {
    /// The entries, as its page has them.
    pub plain: Vec<u8>,
    len: usize,
    most_bytes: usize,
    /// A power of two, of which at most half are taken.
    slots: Vec<Slot>,
    hasher: RandomState,
}

impl<const WIDTH: usize> Dictionary<WIDTH> {
    pub fn new(most_bytes: usize) -> Self {
        let (most_bytes, slots) = (most_bytes.min(LARGEST_DICTIONARY), vec![Slot::default(); FIRST_SLOTS]);
        Self { plain: Vec::new(), len: 0, most_bytes, slots, hasher: RandomState::default() }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_full(&self) -> bool {
        self.plain.len() >= self.most_bytes
    }

    pub fn bytes_in_memory(&self) -> usize {
        self.plain.capacity() + size_of_val(&self.slots[..])
    }

    #[inline(always)]
    fn hash(&self, value: &[u8]) -> u64 {
        let mut state = self.hasher.build_hasher();
        match value.first_chunk().filter(|_| WIDTH == 8) {
            Some(number) => state.write_u64(u64::from_le_bytes(*number)),
            None => state.write(value),
        }
        state.finish()
    }

    #[inline(always)]
    fn holds_at(&self, start: usize, value: &[u8]) -> bool {
        if WIDTH == TEXT {
            values::split::<WIDTH>(&self.plain[start..]).next() == Some(value)
        } else {
            self.plain[start..][..WIDTH] == value[..WIDTH]
        }
    }

    fn grow(&mut self) {
        let mut slots = vec![Slot::default(); if self.slots.len() < CACHED_SLOTS { 4 } else { 2 } * self.slots.len()];
        let (mask, mut start) = (slots.len() - 1, 0);
        for (index, value) in values::split::<WIDTH>(&self.plain).enumerate() {
            let hash = self.hash(value);
            let mut at = hash as usize & mask;
            while slots[at] != Slot::default() {
                at = (at + 1) & mask;
            }
            slots[at] = Slot::new(hash, index, start);
            start += value.len() + if WIDTH == TEXT { 4 } else { 0 };
        }
        self.slots = slots;
    }

    #[inline(always)]
    fn index_of(&mut self, hash: u64, value: &[u8]) -> u32 {
        let mask = self.slots.len() - 1;
        let mut at = hash as usize & mask;
        while self.slots[at] != Slot::default() {
            if self.slots[at].may_be(hash) && self.holds_at(self.slots[at].start(), value) {
                return self.slots[at].index();
            }
            at = (at + 1) & mask;
        }
        self.slots[at] = Slot::new(hash, self.len, self.plain.len());
        values::append::<WIDTH>(value, &mut self.plain);
        self.len += 1;
        self.len as u32 - 1
    }

    /// Reads the slots of these hashes and then their entries, in loops whose steps do not wait for one another.
    fn fetch(&self, hashes: &[u64]) {
        let (mask, mut starts) = (self.slots.len() - 1, [0; BLOCK]);
        for (start, hash) in starts.iter_mut().zip(hashes) {
            let [first, second] = [0, 1].map(|step| self.slots[(*hash as usize + step) & mask]);
            *start = std::hint::select_unpredictable(first.may_be(*hash), first, second).start();
        }
        black_box(starts[..hashes.len()].iter().fold(0, |all, start| all ^ self.plain.get(*start).unwrap_or(&0)));
    }

    /// Fills in `indices` for up to a [`BLOCK`] of picks. Answers with how many picks have one, which is all of them
    /// unless the dictionary has become full.
    pub fn intern<'a>(&mut self, picks: &[u32], indices: &mut [u32], value: impl Fn(u32) -> &'a [u8]) -> usize {
        let (mut unknown, mut hashes, mut count) = ([0; BLOCK + 1], [0; BLOCK], 0);
        for pick in picks {
            unknown[count] = *pick;
            count += usize::from(indices[*pick as usize] == NO_INDEX);
        }
        hashes.iter_mut().zip(&unknown[..count]).for_each(|(hash, pick)| *hash = self.hash(value(*pick)));
        if 2 * (self.len + count) > self.slots.len() {
            self.grow();
        }
        if self.slots.len() > CACHED_SLOTS {
            self.fetch(&hashes[..count]);
        }
        for (pick, hash) in unknown[..count].iter().zip(hashes) {
            if self.is_full() {
                return picks.iter().take_while(|pick| indices[**pick as usize] != NO_INDEX).count();
            }
            indices[*pick as usize] = self.index_of(hash, value(*pick));
        }
        picks.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_value_gets_one_entry_until_the_dictionary_is_full() {
        let (mut dice, mut dictionary) = (fastrand::Rng::with_seed(1), Dictionary::<TEXT>::new(200_000));
        let texts: Vec<_> = (0..100_000).map(|_| "7".repeat(dice.usize(..2)) + &dice.u16(..).to_string()).collect();
        let (picks, mut indices) = (Vec::from_iter(0..texts.len() as u32), vec![NO_INDEX; texts.len()]);
        let text = |pick: u32| texts[pick as usize].as_bytes();

        let taken: usize = picks.chunks(BLOCK).map(|block| dictionary.intern(block, &mut indices, text)).sum();

        let entries: Vec<_> = values::split::<TEXT>(&dictionary.plain).collect();
        assert!((200_000..200_010).contains(&dictionary.plain.len()));
        assert!(picks[..taken].iter().all(|pick| entries[indices[*pick as usize] as usize] == text(*pick)));
        assert_eq!(entries.len(), texts[..taken].iter().collect::<std::collections::HashSet<_>>().len());
    }
}
