//! Where each row of a new file came from, so that a delete which a writer makes meanwhile can follow its row.
//!
//! A row is known by its ordinal: its position among all the stored rows of the inputs, in their order.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use lakesweep_core::{Error, Result};
use parking_lot::Mutex;
use roaring::RoaringTreemap;

/// A run of rows is stored as its first ordinal, and then its length in so many bits.
const LENGTH_BITS: u32 = 20;
const LONGEST_RUN: u64 = (1 << LENGTH_BITS) - 1;
/// Only a sort makes more runs than this.
const CHUNK_BYTES: usize = 32 << 10;

/// One temporary file for the chunks of all trails. It has no name, and is made when it is first needed.
#[derive(Debug, Default)]
pub struct Spool(Mutex<Option<(File, u64)>>);

impl Spool {
    fn put(&self, chunk: &[u8]) -> std::io::Result<u64> {
        let mut slot = self.0.lock();
        let (file, length) = match &mut *slot {
            Some(open) => open,
            empty => empty.insert((tempfile::tempfile()?, 0)),
        };
        file.write_all(chunk)?;
        Ok(std::mem::replace(length, *length + chunk.len() as u64))
    }

    fn get(&self, offset: u64, chunk: &mut [u8]) -> std::io::Result<()> {
        let slot = self.0.lock();
        slot.iter().try_for_each(|(file, _)| file.read_exact_at(chunk, offset))
    }
}

fn no_room(error: std::io::Error) -> Error {
    Error::Failed(format!("the order of rows could not be noted in {}: {error}", std::env::temp_dir().display()))
}

fn packed(rows: &Range<u64>) -> u64 {
    rows.start << LENGTH_BITS | (rows.end - rows.start)
}

fn unpacked(run: u64) -> Range<u64> {
    run >> LENGTH_BITS..(run >> LENGTH_BITS) + (run & LONGEST_RUN)
}

#[derive(Debug)]
pub struct Trail {
    spool: Arc<Spool>,
    spooled: Vec<u64>,
    runs: Vec<u8>,
    last: Range<u64>,
}

impl Trail {
    pub fn new(spool: Arc<Spool>) -> Self {
        Self { spool, spooled: Vec::new(), runs: Vec::new(), last: 0..0 }
    }

    /// The file's next rows are these.
    pub fn push(&mut self, mut rows: Range<u64>) -> Result<()> {
        while !rows.is_empty() {
            if rows.start != self.last.end || self.last.end - self.last.start == LONGEST_RUN {
                self.runs.extend(packed(&self.last).to_le_bytes());
                self.last.start = rows.start;
            }
            self.last.end = rows.end.min(self.last.start + LONGEST_RUN);
            rows.start = self.last.end;
            if self.runs.len() == CHUNK_BYTES {
                self.spooled.push(self.spool.put(&self.runs).map_err(no_room)?);
                self.runs.clear();
            }
        }
        Ok(())
    }

    pub fn of_runs(spool: Arc<Spool>, mut runs: impl Iterator<Item = u64>) -> Result<Self> {
        let mut trail = Self::new(spool);
        runs.try_for_each(|run| trail.push(unpacked(run))).map(|()| trail)
    }

    fn for_each_run(&self, mut visit: impl FnMut(u64)) -> Result<()> {
        let mut visit_all = |runs: &[u8]| runs.as_chunks().0.iter().for_each(|run| visit(u64::from_le_bytes(*run)));
        let mut chunk = vec![0; CHUNK_BYTES];
        for offset in &self.spooled {
            self.spool.get(*offset, &mut chunk).map_err(no_room)?;
            visit_all(&chunk);
        }
        visit_all(&self.runs);
        visit_all(&packed(&self.last).to_le_bytes());
        Ok(())
    }

    pub fn runs(&self) -> Result<Vec<u64>> {
        let mut runs = Vec::new();
        self.for_each_run(|run| runs.push(run)).map(|()| runs)
    }

    /// The positions in the new file of those of the `ordinals` that it has.
    pub fn find(&self, ordinals: &RoaringTreemap) -> Result<RoaringTreemap> {
        let (wanted, mut found, mut position) = (Vec::from_iter(ordinals), RoaringTreemap::new(), 0);
        self.for_each_run(|run| {
            let rows = unpacked(run);
            let within = wanted[wanted.partition_point(|own| *own < rows.start)..].iter();
            found.extend(within.take_while(|own| **own < rows.end).map(|own| position + own - rows.start));
            position += rows.end - rows.start;
        })?;
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_is_found_where_it_was_written_after_a_shuffle_and_a_long_run() {
        let (mut rng, mut trail) = (fastrand::Rng::with_seed(1), Trail::new(Arc::default()));
        let mut shuffled: Vec<u64> = (0..20_000).collect();
        rng.shuffle(&mut shuffled);
        shuffled.iter().for_each(|row| trail.push(*row..row + 1).unwrap());
        trail.push(30_000..30_000 + 3 * LONGEST_RUN).unwrap();
        let wanted = [shuffled[0], shuffled[4500], shuffled[19_999], 25_000, 30_000 + 2 * LONGEST_RUN];
        let trail = Trail::of_runs(Arc::default(), trail.runs().unwrap().into_iter()).unwrap();
        let found = trail.find(&wanted.into_iter().collect()).unwrap();
        assert_eq!(Vec::from_iter(found), [0, 4500, 19_999, 20_000 + 2 * LONGEST_RUN]);
    }
}
