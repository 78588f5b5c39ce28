//! The dictionary of a column chunk.
//!
//! A large one lies outside a core's cache, and a lookup then mostly waits for memory. So a number or a short text is
//! settled by one cache line, and the lines for a block of values are fetched beforehand, all at once. A library's hash
//! table allows neither.

use std::hash::{BuildHasher, Hasher};
use std::hint::{black_box, select_unpredictable};

use foldhash::fast::RandomState;

use super::values::{self, TEXT};

/// Any place in it must fit in the upper three bytes of a [`Key::tail`].
pub const LARGEST_DICTIONARY: usize = 4 << 20;
pub const BLOCK: usize = 128;
pub const NO_INDEX: u32 = u32::MAX;
const WAYS: usize = 4;
const FIRST_BUCKETS: usize = 32;
/// A table of more buckets is worth fetching from ahead of time.
const CACHED_BUCKETS: usize = 1 << 10;
/// A smaller table grows fourfold, and a larger one twofold.
const MANY_BUCKETS: usize = 1 << 13;
const LONGEST_IN_KEY: usize = 11;
const LONG: u8 = u8::MAX;

/// A number or a short text itself, or the hash of a long text.
#[derive(Clone, Copy, Default)]
struct Key {
    head: u64,
    /// Its low byte is the length plus one, or [`LONG`]. Above that lies the end of a short text, or in a bucket the
    /// place of a long one.
    tail: u32,
}

impl Key {
    fn is_long(self) -> bool {
        self.tail as u8 == LONG
    }
}

/// A key's tail and its index. A free slot is zero.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Slot(u64);

impl Slot {
    const NOT_FOUND: Self = Self((NO_INDEX as u64) << 32);

    fn new(tail: u32, index: usize) -> Self {
        Self((index as u64) << 32 | u64::from(tail))
    }

    fn tail(self) -> u32 {
        self.0 as u32
    }

    fn index(self) -> u32 {
        (self.0 >> 32) as u32
    }

    fn start_of_long(self) -> usize {
        self.tail() as usize >> 8
    }
}

/// One cache line. Keys that do not fit go to the next.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Bucket {
    heads: [u64; WAYS],
    slots: [Slot; WAYS],
}

impl Bucket {
    #[inline(always)]
    fn find(&self, key: Key) -> Slot {
        let compared = if key.is_long() { LONG.into() } else { u32::MAX };
        self.heads.iter().zip(self.slots).fold(Slot::NOT_FOUND, |found, (head, slot)| {
            let difference = (head ^ key.head) | u64::from((slot.tail() ^ key.tail) & compared);
            select_unpredictable(difference == 0, slot, found)
        })
    }

    #[inline(always)]
    fn taken(&self) -> usize {
        self.slots.iter().map(|slot| usize::from(*slot != Slot::default())).sum()
    }

    /// Whether there was room.
    #[inline(always)]
    fn put(&mut self, head: u64, slot: Slot) -> bool {
        let way = self.taken();
        if way < WAYS {
            (self.heads[way], self.slots[way]) = (head, slot);
        }
        way < WAYS
    }
}

pub struct Dictionary<const WIDTH: usize> {
    /// The entries, as its page has them.
    pub plain: Vec<u8>,
    len: usize,
    most_bytes: usize,
    /// A power of two, with at most two thirds of their slots taken.
    buckets: Vec<Bucket>,
    hasher: RandomState,
}

impl<const WIDTH: usize> Dictionary<WIDTH> {
    pub fn new(most_bytes: usize) -> Self {
        let (most_bytes, buckets) = (most_bytes.min(LARGEST_DICTIONARY), vec![Bucket::default(); FIRST_BUCKETS]);
        Self { plain: Vec::new(), len: 0, most_bytes, buckets, hasher: RandomState::default() }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_full(&self) -> bool {
        self.plain.len() >= self.most_bytes
    }

    pub fn bytes_in_memory(&self) -> usize {
        self.plain.capacity() + size_of_val(&self.buckets[..])
    }

    #[inline(always)]
    fn key(&self, value: &[u8]) -> Key {
        let value = if WIDTH == TEXT { value } else { &value[..WIDTH] };
        let length = value.len() as u32 + 1;
        if value.len() > LONGEST_IN_KEY {
            let mut state = self.hasher.build_hasher();
            state.write(value);
            return Key { head: state.finish(), tail: LONG.into() };
        }
        let end = value.last_chunk().filter(|_| WIDTH == TEXT).map_or(0, |end| u32::from_le_bytes(*end) & !0xff);
        let head = match (value.first_chunk(), value.first_chunk()) {
            (Some(eight), _) => u64::from_le_bytes(*eight),
            (_, Some(four)) => u32::from_le_bytes(*four).into(),
            _ => value.iter().fold(0, |head, byte| head << 8 | u64::from(*byte)),
        };
        Key { head, tail: end | length }
    }

    /// The first bucket in which to look for a key.
    #[inline(always)]
    fn home(&self, key: Key) -> usize {
        let mut state = self.hasher.build_hasher();
        state.write_u64(key.head);
        state.write_u32(if key.is_long() { 0 } else { key.tail });
        state.finish() as usize & (self.buckets.len() - 1)
    }

    fn after(&self, bucket: usize) -> usize {
        (bucket + 1) & (self.buckets.len() - 1)
    }

    /// Whether what was `found` for a key is the value's own slot.
    #[inline(always)]
    fn is_own<'a>(&self, found: Slot, key: Key, value: impl FnOnce() -> &'a [u8]) -> bool {
        if WIDTH == TEXT && key.is_long() && found != Slot::NOT_FOUND {
            values::split::<WIDTH>(&self.plain[found.start_of_long()..]).next() == Some(value())
        } else {
            found != Slot::NOT_FOUND
        }
    }

    fn grow(&mut self) {
        let count = if self.buckets.len() < MANY_BUCKETS { 4 } else { 2 } * self.buckets.len();
        for bucket in std::mem::replace(&mut self.buckets, vec![Bucket::default(); count]) {
            for (head, slot) in bucket.heads.into_iter().zip(bucket.slots).take(bucket.taken()) {
                let mut at = self.home(Key { head, tail: slot.tail() });
                while !self.buckets[at].put(head, slot) {
                    at = self.after(at);
                }
            }
        }
    }

    /// Adds the value if it is new.
    #[inline(always)]
    fn index_of(&mut self, value: &[u8], key: Key, mut at: usize) -> u32 {
        let tail = if key.is_long() { (self.plain.len() as u32) << 8 | key.tail } else { key.tail };
        loop {
            let found = self.buckets[at].find(key);
            if self.is_own(found, key, || value) {
                return found.index();
            }
            if self.buckets[at].put(key.head, Slot::new(tail, self.len)) {
                values::append::<WIDTH>(value, &mut self.plain);
                self.len += 1;
                return self.len as u32 - 1;
            }
            at = self.after(at);
        }
    }

    fn is_large(&self) -> bool {
        self.buckets.len() > CACHED_BUCKETS
    }

    /// Brings buckets into the cache, in a loop whose steps do not wait for one another.
    #[inline(always)]
    fn fetch(&self, buckets: impl Iterator<Item = usize>) {
        if self.is_large() {
            black_box(buckets.fold(0, |all, at| all ^ self.buckets[at].heads[0]));
        }
    }

    /// What each key has in its home.
    fn find_all(&self, keys: &[Key], homes: &[usize]) -> [Slot; BLOCK] {
        let mut found = [Slot::NOT_FOUND; BLOCK];
        self.fetch(homes.iter().copied());
        for ((found, key), home) in found.iter_mut().zip(keys).zip(homes) {
            *found =
                self.buckets[*home].find(if WIDTH == TEXT { *key } else { Key { tail: WIDTH as u32 + 1, ..*key } });
        }
        if self.is_large() && WIDTH == TEXT && keys.first().is_some_and(|key| key.is_long()) {
            black_box(found.iter().fold(0, |all, slot| all ^ self.plain.get(slot.start_of_long()).unwrap_or(&0)));
        }
        found
    }

    /// Fills in `indices` for up to a [`BLOCK`] of picks. Answers with how many picks have one, which is all of them
    /// unless the dictionary has become full.
    pub fn intern<'a>(&mut self, picks: &[u32], indices: &mut [u32], value: impl Fn(u32) -> &'a [u8]) -> usize {
        if picks.iter().all(|pick| indices[*pick as usize] != NO_INDEX) {
            return picks.len();
        }
        let (mut unknown, mut count) = ([0; BLOCK + 1], 0);
        for pick in picks {
            unknown[count] = *pick;
            count += usize::from(indices[*pick as usize] == NO_INDEX);
        }
        if 3 * (self.len + count) > 2 * WAYS * self.buckets.len() {
            self.grow();
        }
        let (mut keys, mut homes) = ([Key::default(); BLOCK], [0; BLOCK]);
        for ((key, home), pick) in keys.iter_mut().zip(&mut homes).zip(&unknown[..count]) {
            *key = self.key(value(*pick));
            *home = self.home(*key);
        }
        let found = self.find_all(&keys[..count], &homes[..count]);
        let (mut unsettled, mut left) = ([0; BLOCK + 1], 0);
        for at in 0..count {
            let is_own = self.is_own(found[at], keys[at], || value(unknown[at]));
            indices[unknown[at] as usize] = select_unpredictable(is_own, found[at].index(), NO_INDEX);
            unsettled[left] = at;
            left += usize::from(!is_own);
        }
        self.fetch(unsettled[..left].iter().map(|at| self.after(homes[*at])));
        for at in unsettled[..left].iter().copied() {
            if self.is_full() {
                return picks.iter().take_while(|pick| indices[**pick as usize] != NO_INDEX).count();
            }
            indices[unknown[at] as usize] = self.index_of(value(unknown[at]), keys[at], homes[at]);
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

        let intern = |block| (!dictionary.is_full()).then(|| dictionary.intern(block, &mut indices, text));
        let taken: usize = picks.chunks(BLOCK).map_while(intern).sum();

        let entries: Vec<_> = values::split::<TEXT>(&dictionary.plain).collect();
        assert!((200_000..200_010).contains(&dictionary.plain.len()));
        assert!(picks[..taken].iter().all(|pick| entries[indices[*pick as usize] as usize] == text(*pick)));
        assert_eq!(entries.len(), texts[..taken].iter().collect::<std::collections::HashSet<_>>().len());
    }

    fn check_apart<const WIDTH: usize>(all: &[Vec<u8>]) {
        let (picks, mut indices) = (Vec::from_iter(0..all.len() as u32), vec![NO_INDEX; all.len()]);
        let mut dictionary = Dictionary::<WIDTH>::new(LARGEST_DICTIONARY);
        for block in picks.chunks(BLOCK) {
            assert_eq!(dictionary.intern(block, &mut indices, |pick| &all[pick as usize]), block.len());
        }
        let entries: Vec<_> = values::split::<WIDTH>(&dictionary.plain).collect();
        assert_eq!(Vec::from_iter(indices.iter().map(|index| entries[*index as usize])), all);
        assert_eq!(entries.len(), all.iter().collect::<std::collections::HashSet<_>>().len());
    }

    #[test]
    fn values_that_differ_in_any_one_byte_or_in_length_stay_apart() {
        let mut dice = fastrand::Rng::with_seed(1);
        let mut values = |lengths: std::ops::Range<usize>| {
            let value = |_| (0..dice.usize(lengths.clone())).map(|_| [0, 0, 0, 0, 1, LONG][dice.usize(..6)]).collect();
            Vec::from_iter((0..60_000).map(value))
        };
        check_apart::<TEXT>(&values(0..20));
        check_apart::<4>(&values(4..5));
        check_apart::<8>(&values(8..9));
    }
}
