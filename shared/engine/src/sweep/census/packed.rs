//! Marks in the order of their keys. A key's first bits are not stored: they say in which bucket it lies.

use super::Mark;

const BUCKET_BITS: u32 = 20;
const REST_BITS: u32 = 40;
pub const KEY_BITS: u32 = BUCKET_BITS + REST_BITS;

#[derive(Clone, Copy, Default)]
pub struct Entry {
    rest: [u8; 5],
    mark: Mark,
}

impl Entry {
    fn new(key: u64, mark: Mark) -> Self {
        let [rest @ .., _, _, _] = key.to_le_bytes();
        Self { rest, mark }
    }

    fn rest(self) -> u64 {
        let [a, b, c, d, e] = self.rest;
        u64::from_le_bytes([a, b, c, d, e, 0, 0, 0])
    }
}

#[derive(Default)]
pub struct Packed {
    entries: Vec<Entry>,
    /// Where each bucket starts, up to the last that has an entry.
    starts: Vec<u32>,
}

fn bucket_of(key: u64) -> usize {
    (key >> REST_BITS) as usize
}

impl Packed {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Where the key is among the first `len` entries, or where it would go.
    fn search(&self, key: u64, len: usize) -> Result<usize, usize> {
        let [start, end] =
            [0, 1].map(|next| self.starts.get(bucket_of(key) + next).map_or(len, |at| len.min(*at as usize)));
        let rest = key & ((1 << REST_BITS) - 1);
        self.entries[start..end]
            .binary_search_by_key(&rest, |entry| entry.rest())
            .map(|at| start + at)
            .map_err(|at| start + at)
    }

    pub fn find(&self, key: u64) -> Option<usize> {
        self.search(key, self.len()).ok()
    }

    pub fn mark(&self, at: usize) -> Mark {
        self.entries[at].mark
    }

    pub fn mark_mut(&mut self, at: usize) -> &mut Mark {
        &mut self.entries[at].mark
    }

    /// `None` unless the key is greater than all before it.
    pub fn push(&mut self, key: u64, mark: Mark) -> Option<()> {
        let last = self.entries.last().map(|last| ((self.starts.len() as u64 - 1) << REST_BITS) | last.rest());
        (Some(key) > last && key >> KEY_BITS == 0).then_some(())?;
        self.starts.resize(bucket_of(key) + 1, self.len() as u32);
        self.entries.push(Entry::new(key, mark));
        Some(())
    }

    /// For keys that are all new. Entries move up in place, from the last one down, so that no second copy is needed.
    pub fn add(&mut self, mut new: Vec<(u64, Mark)>) {
        new.sort_unstable_by_key(|(key, _)| *key);
        let (Some((last, _)), mut unmoved) = (new.last(), self.len()) else { return };
        self.starts.resize(self.starts.len().max(bucket_of(*last) + 1), unmoved as u32);
        self.entries.reserve_exact(new.len());
        self.entries.resize(unmoved + new.len(), Entry::default());
        for (before, (key, mark)) in new.iter().enumerate().rev() {
            let (Ok(at) | Err(at)) = self.search(*key, unmoved);
            self.entries.copy_within(at..unmoved, at + before + 1);
            (self.entries[at + before], unmoved) = (Entry::new(*key, *mark), at);
        }
        let mut before = 0;
        for (bucket, start) in self.starts.iter_mut().enumerate() {
            before += new[before..].iter().take_while(|(key, _)| bucket_of(*key) < bucket).count();
            *start += before as u32;
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, Mark)> {
        let ends = self.starts.iter().skip(1).map(|end| *end as usize).chain([self.len()]);
        self.starts.iter().zip(ends).zip(0u64..).flat_map(|((start, end), bucket)| {
            self.entries[*start as usize..end].iter().map(move |entry| (bucket << REST_BITS | entry.rest(), entry.mark))
        })
    }
}
