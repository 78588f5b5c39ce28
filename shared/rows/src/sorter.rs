//! Sorts more rows than memory holds: sorted runs go to temporary files, and are merged as they are read back.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::io::{Seek, SeekFrom};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BinaryArray, RecordBatch, UInt32Array};
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{Field, Schema};
use arrow_select::interleave::interleave;
use arrow_select::take::take_arrays;
use lakesweep_core::{Error, Result};

use crate::failed;

const BATCH_ROWS: usize = 32_768;
/// Each run holds one batch in memory while they are merged.
const BATCH_BYTES: usize = 2 << 20;
/// One of zstd's fastest. A function has little room on disk.
const SPILL_LEVEL: i32 = -7;

/// A batch's columns, and then its keys.
type Keyed = Vec<ArrayRef>;
type Run = Box<dyn Iterator<Item = Result<Keyed>> + Send>;

fn keys(batch: &Keyed) -> &BinaryArray {
    batch[batch.len() - 1].as_binary()
}

/// `picks` are batches and rows. Only the first `width` columns are taken.
fn gather(batches: &[Keyed], picks: &[(usize, usize)], width: usize) -> Result<Vec<ArrayRef>> {
    let column = |column: usize| {
        let arrays: Vec<&dyn Array> = batches.iter().map(|batch| &*batch[column]).collect();
        interleave(&arrays, picks).map_err(failed)
    };
    (0..width).map(column).collect()
}

fn no_room(error: impl std::fmt::Display) -> Error {
    Error::Failed(format!("rows could not be set aside in {} for sorting: {error}", std::env::temp_dir().display()))
}

/// A row, with the start of its key, which settles most comparisons without a look into its batch.
struct Entry {
    start: [u64; 2],
    batch: u32,
    row: u32,
}

fn start_of(key: &[u8]) -> u128 {
    key.first_chunk().map_or_else(
        || key.iter().zip((0..16).rev()).fold(0, |start, (byte, place)| start | u128::from(*byte) << (8 * place)),
        |start| u128::from_be_bytes(*start),
    )
}

/// The rows of batches with these keys, in order.
fn in_order(all_keys: &[&BinaryArray]) -> Vec<Entry> {
    let mut entries = Vec::with_capacity(all_keys.iter().map(|keys| keys.len()).sum());
    for (keys, batch) in all_keys.iter().zip(0..) {
        let starts = keys.iter().flatten().map(start_of).zip(0..);
        entries.extend(starts.map(|(start, row)| Entry { start: [(start >> 64) as u64, start as u64], batch, row }));
    }
    if all_keys.iter().all(|keys| keys.offsets().lengths().all(|length| length <= 16)) {
        entries.sort_unstable_by_key(|entry| u128::from(entry.start[0]) << 64 | u128::from(entry.start[1]));
    } else {
        let key = |entry: &Entry| all_keys[entry.batch as usize].value(entry.row as usize);
        entries.sort_unstable_by(|a, b| a.start.cmp(&b.start).then_with(|| key(a).cmp(key(b))));
    }
    entries
}

pub struct Sorter {
    room: usize,
    expected_rows: u64,
    batches: Vec<Keyed>,
    bytes: usize,
    runs: Vec<Run>,
    rows_per_batch: usize,
    pub rows: u64,
}

impl Sorter {
    /// It keeps about `room` bytes of rows in memory. If it gets the `expected_rows`, it spills no more than it must.
    pub fn new(room: usize, expected_rows: u64) -> Self {
        Self {
            room,
            expected_rows,
            batches: Vec::new(),
            bytes: 0,
            runs: Vec::new(),
            rows_per_batch: BATCH_ROWS,
            rows: 0,
        }
    }

    pub fn add(&mut self, mut columns: Vec<ArrayRef>, keys: BinaryArray) -> Result<()> {
        let rows = keys.len();
        if rows == 0 {
            return Ok(());
        }
        // Each batch is put in order while it is in the cache, so that gathering reads it from front to back.
        let order = UInt32Array::from_iter_values(in_order(&[&keys]).iter().map(|entry| entry.row));
        columns.push(Arc::new(keys));
        let mut columns = take_arrays(&columns, &order, None).map_err(failed)?;
        columns.iter_mut().for_each(|column| column.shrink_to_fit());
        let bytes: usize = columns.iter().map(|column| column.get_array_memory_size()).sum();
        let held = bytes + rows * size_of::<Entry>();
        (self.bytes, self.rows) = (self.bytes + held, self.rows + rows as u64);
        self.batches.push(columns);
        let to_come = (self.expected_rows.saturating_sub(self.rows) as usize).saturating_mul(held / rows);
        // Little room means small files, and a file can end only between batches.
        let runs = self.runs.len() + to_come / self.room.max(1);
        let batch_bytes = BATCH_BYTES.min(self.room / (4 * runs).max(128));
        self.rows_per_batch = self.rows_per_batch.min((batch_bytes / bytes.div_ceil(rows)).max(1));
        let rest_would_fit = to_come < self.room / 16 * 15 && self.bytes + to_come > self.room;
        if self.bytes > self.room || rest_would_fit { self.spill() } else { Ok(()) }
    }

    /// The rows that are in memory, in order.
    fn sorted(&mut self, with_keys: bool) -> Run {
        let (batches, rows_per_batch) = (std::mem::take(&mut self.batches), self.rows_per_batch);
        let entries = in_order(&batches.iter().map(keys).collect::<Vec<_>>());
        self.bytes = 0;
        Box::new((0..entries.len()).step_by(rows_per_batch).map(move |first| {
            let picks = entries[first..].iter().take(rows_per_batch).map(|own| (own.batch as usize, own.row as usize));
            gather(&batches, &picks.collect::<Vec<_>>(), batches[0].len() - usize::from(!with_keys))
        }))
    }

    /// The file has no name, so nobody else can read it, and it is gone even if we are killed.
    fn spill(&mut self) -> Result<()> {
        let fields = self.batches[0].iter().map(|column| Field::new("", column.data_type().clone(), true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let file = tempfile::tempfile().and_then(|file| zstd::Encoder::new(file, SPILL_LEVEL)).map_err(no_room)?;
        let mut writer = StreamWriter::try_new(file, &schema).map_err(no_room)?;
        for batch in self.sorted(true) {
            writer.write(&RecordBatch::try_new(schema.clone(), batch?).map_err(failed)?).map_err(no_room)?;
        }
        let mut file = writer.into_inner().map_err(no_room)?.finish().map_err(no_room)?;
        file.seek(SeekFrom::Start(0)).map_err(no_room)?;
        let reader = StreamReader::try_new(zstd::Decoder::new(file).map_err(no_room)?, None).map_err(no_room)?;
        self.runs.push(Box::new(reader.map(|batch| Ok(batch.map_err(no_room)?.columns().to_vec()))));
        Ok(())
    }

    /// All the rows in order, a batch at a time.
    pub fn finish(mut self) -> Result<Run> {
        if self.runs.is_empty() {
            return Ok(self.sorted(false));
        }
        let last = self.sorted(true);
        self.runs.push(last);
        let heads = self.runs.into_iter().filter_map(|run| Head::of(run).transpose());
        let mut heads = heads.collect::<Result<BinaryHeap<_>>>()?;
        Ok(Box::new(std::iter::from_fn(move || merge(&mut heads, self.rows_per_batch).transpose())))
    }
}

/// The next row of a run. The greatest is the one with the least key.
struct Head {
    rest: Run,
    batch: Keyed,
    keys: BinaryArray,
    row: usize,
    start: u128,
    /// Where its batch is among those that the rows being merged come from.
    slot: Option<usize>,
}

impl Head {
    fn of(mut rest: Run) -> Result<Option<Self>> {
        let batch = rest.next().transpose()?;
        let Some(batch) = batch else { return Ok(None) };
        let keys = keys(&batch).clone();
        Ok(Some(Self { rest, start: start_of(keys.value(0)), keys, batch, row: 0, slot: None }))
    }
}

impl Ord for Head {
    fn cmp(&self, other: &Self) -> Ordering {
        other.start.cmp(&self.start).then_with(|| other.keys.value(other.row).cmp(self.keys.value(self.row)))
    }
}

impl PartialOrd for Head {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Head {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Head {}

fn merge(heads: &mut BinaryHeap<Head>, rows: usize) -> Result<Option<Vec<ArrayRef>>> {
    let (mut sources, mut picks) = (Vec::<Keyed>::new(), Vec::with_capacity(rows));
    *heads = std::mem::take(heads).into_iter().map(|head| Head { slot: None, ..head }).collect();
    while picks.len() < rows {
        let Some(mut head) = heads.peek_mut() else { break };
        let slot = head.slot.unwrap_or_else(|| {
            sources.push(head.batch.clone());
            sources.len() - 1
        });
        picks.push((slot, head.row));
        if head.row + 1 < head.keys.len() {
            (head.slot, head.start, head.row) = (Some(slot), start_of(head.keys.value(head.row + 1)), head.row + 1);
        } else {
            let rest = PeekMut::pop(head).rest;
            heads.extend(Head::of(rest)?);
        }
    }
    sources.first().map(|first| gather(&sources, &picks, first.len() - 1)).transpose()
}

#[cfg(test)]
mod tests {
    use arrow_array::Int64Array;
    use arrow_array::types::Int64Type;

    use super::*;

    #[test]
    fn rows_come_out_in_order_however_little_room_there_is() {
        let mut dice = fastrand::Rng::with_seed(1);
        for (room, prefix) in [(1, 0), (20_000, 20), (usize::MAX, 0), (usize::MAX, 20)] {
            let (mut sorter, mut all) = (Sorter::new(room, 12_000), Vec::new());
            for _ in 0..40 {
                let numbers: Vec<i64> = (0..dice.usize(..600)).map(|_| dice.i64(0..5000)).collect();
                let keys = numbers.iter().map(|number| [vec![7; prefix], number.to_be_bytes().to_vec()].concat());
                sorter
                    .add(vec![Arc::new(Int64Array::from(numbers.clone()))], BinaryArray::from_iter_values(keys))
                    .unwrap();
                all.extend(numbers);
            }
            all.sort_unstable();
            let sorted = sorter
                .finish()
                .unwrap()
                .flat_map(|batch| batch.unwrap()[0].as_primitive::<Int64Type>().values().to_vec());
            assert_eq!(sorted.collect::<Vec<_>>(), all);
        }
    }
}
