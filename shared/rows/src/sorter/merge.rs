//! Merges sorted runs. Picking rows one by one from hundreds of them would mostly wait for memory, so the next stretch of
//! each is copied as a whole, and the copy is sorted.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_select::concat::concat;
use arrow_select::take::take;
use lakesweep_core::Result;

use super::keyed::{Keyed, in_order, keys};
use crate::failed;

/// Batches that have rows, in order.
pub type Run = Box<dyn Iterator<Item = Result<Keyed>> + Send>;

/// What is left of a run: its batch from a row on, and then the rest.
struct Head {
    batch: Keyed,
    row: usize,
    rest: Option<Run>,
}

impl Head {
    fn of(mut rest: Run) -> Result<Option<Self>> {
        Ok(rest.next().transpose()?.map(|batch| Self { batch, row: 0, rest: Some(rest) }))
    }

    fn left(&self) -> usize {
        self.batch[0].len() - self.row
    }

    fn key(&self, ahead: usize) -> &[u8] {
        keys(&self.batch).value(self.row + ahead)
    }

    fn advanced(self, rows: usize) -> Result<Option<Self>> {
        if rows < self.left() {
            return Ok(Some(Self { row: self.row + rows, ..self }));
        }
        self.rest.map_or(Ok(None), Self::of)
    }
}

pub struct Merge {
    heads: Vec<Head>,
    /// No batch has more than twice as many.
    rows: usize,
    keeps_keys: bool,
}

impl Merge {
    pub fn new(batches: Vec<Keyed>, runs: Vec<Run>, rows: usize, keeps_keys: bool) -> Result<Self> {
        let held = batches.into_iter().map(|batch| Ok(Head { batch, row: 0, rest: None }));
        let heads = held.chain(runs.into_iter().filter_map(|run| Head::of(run).transpose()));
        Ok(Self { heads: heads.collect::<Result<_>>()?, rows, keeps_keys })
    }

    /// How many rows of each head come next. Strides of rows are taken by their last key, and then all that is less.
    fn counts(&self) -> Vec<usize> {
        let (stride, mut counts) = ((self.rows / self.heads.len() / 2).max(1), vec![0; self.heads.len()]);
        let stride_after = |index: usize, count: usize| {
            let end = self.heads[index].left().min(count + stride);
            (end > count).then(|| Reverse((self.heads[index].key(end - 1), index, end)))
        };
        let mut strides: BinaryHeap<_> = (0..counts.len()).filter_map(|index| stride_after(index, 0)).collect();
        let (mut taken, mut greatest) = (0, &[][..]);
        while let Some(Reverse((key, index, end))) = strides.pop() {
            (taken, greatest, counts[index]) = (taken + end - counts[index], key, end);
            let head = &self.heads[index];
            // A run's next batch may start with any greater key.
            if taken >= self.rows || (end == head.left() && head.rest.is_some()) {
                break;
            }
            strides.extend(stride_after(index, end));
        }
        for (head, count) in self.heads.iter().zip(&mut counts) {
            *count += (*count..head.left()).take_while(|ahead| head.key(*ahead) < greatest).count();
        }
        counts
    }

    fn next_batch(&mut self) -> Result<Vec<ArrayRef>> {
        let (counts, width) = (self.counts(), self.heads[0].batch.len() - 1);
        let joined = |column: usize| {
            let giving = self.heads.iter().zip(&counts).filter(|(_, count)| **count > 0);
            let stretches: Vec<_> = giving.map(|(head, count)| head.batch[column].slice(head.row, *count)).collect();
            concat(&Vec::from_iter(stretches.iter().map(|stretch| &**stretch))).map_err(failed)
        };
        let order = in_order(joined(width)?.as_binary());
        let sorted = |column| take(&joined(column)?, &order, None).map_err(failed);
        let batch = (0..width + usize::from(self.keeps_keys)).map(sorted).collect();
        let heads = std::mem::take(&mut self.heads).into_iter().zip(counts);
        self.heads = heads.filter_map(|(head, count)| head.advanced(count).transpose()).collect::<Result<_>>()?;
        batch
    }
}

impl Iterator for Merge {
    type Item = Result<Vec<ArrayRef>>;

    fn next(&mut self) -> Option<Self::Item> {
        (!self.heads.is_empty()).then(|| self.next_batch())
    }
}
