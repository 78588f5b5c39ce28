//! Sorts more rows than memory holds: sorted runs go to temporary files, and are merged as they are read back.

mod keyed;
mod merge;

use std::io::{Seek, SeekFrom};
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, BinaryArray, RecordBatch};
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{Field, Schema};
use arrow_select::take::take_arrays;
use lakesweep_core::{Error, Result};

use self::keyed::{Keyed, in_order};
use self::merge::{Merge, Run};
use crate::failed;

const BATCH_ROWS: usize = 32_768;
/// Each run holds one batch in memory while they are merged.
const BATCH_BYTES: usize = 4 << 20;
/// One of zstd's fastest. A function has little room on disk.
const SPILL_LEVEL: i32 = -7;

fn no_room(error: impl std::fmt::Display) -> Error {
    Error::Failed(format!("rows could not be set aside in {} for sorting: {error}", std::env::temp_dir().display()))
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
        let order = in_order(&keys);
        columns.push(Arc::new(keys));
        let mut columns = take_arrays(&columns, &order, None).map_err(failed)?;
        columns.iter_mut().for_each(|column| column.shrink_to_fit());
        let bytes: usize = columns.iter().map(|column| column.get_array_memory_size()).sum();
        (self.bytes, self.rows) = (self.bytes + bytes, self.rows + rows as u64);
        self.batches.push(columns);
        let to_come = (self.expected_rows.saturating_sub(self.rows) as usize).saturating_mul(bytes / rows);
        // Little room means small files, and a file can end only between batches.
        let runs = self.runs.len() + to_come / self.room.max(1);
        let batch_bytes = BATCH_BYTES.min(self.room / (4 * runs).max(128));
        self.rows_per_batch = self.rows_per_batch.min((batch_bytes / bytes.div_ceil(rows)).max(1));
        let rest_would_fit = to_come < self.room / 16 * 15 && self.bytes + to_come > self.room;
        if self.bytes > self.room || rest_would_fit { self.spill() } else { Ok(()) }
    }

    /// The file has no name, so nobody else can read it, and it is gone even if we are killed.
    fn spill(&mut self) -> Result<()> {
        let fields = self.batches[0].iter().map(|column| Field::new("", column.data_type().clone(), true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let file = tempfile::tempfile().and_then(|file| zstd::Encoder::new(file, SPILL_LEVEL)).map_err(no_room)?;
        let mut writer = StreamWriter::try_new(file, &schema).map_err(no_room)?;
        self.bytes = 0;
        for batch in Merge::new(std::mem::take(&mut self.batches), Vec::new(), self.rows_per_batch, true)? {
            writer.write(&RecordBatch::try_new(schema.clone(), batch?).map_err(failed)?).map_err(no_room)?;
        }
        let mut file = writer.into_inner().map_err(no_room)?.finish().map_err(no_room)?;
        file.seek(SeekFrom::Start(0)).map_err(no_room)?;
        let reader = StreamReader::try_new(zstd::Decoder::new(file).map_err(no_room)?, None).map_err(no_room)?;
        self.runs.push(Box::new(reader.map(|batch| Ok(batch.map_err(no_room)?.columns().to_vec()))));
        Ok(())
    }

    /// All the rows in order, a batch at a time.
    pub fn finish(self) -> Result<Merge> {
        Merge::new(self.batches, self.runs, self.rows_per_batch, false)
    }
}

#[cfg(test)]
mod tests {
    use arrow_array::Int64Array;
    use arrow_array::cast::AsArray;
    use arrow_array::types::Int64Type;

    use super::*;

    #[test]
    fn rows_come_out_in_order_and_in_small_batches_however_little_room_there_is() {
        let mut dice = fastrand::Rng::with_seed(1);
        for room in [1, 100_000, 600_000, usize::MAX] {
            // Keys differ at their start, only after a long stretch, or not at all.
            for (stretch, values) in [(0, 5000), (20, 5000), (0, 3), (20, 1)] {
                let (mut sorter, mut all) = (Sorter::new(room, 12_000), Vec::new());
                let key = |number: &i64| [vec![(number / 2500) as u8; stretch], number.to_be_bytes().into()].concat();
                for _ in 0..if room == 1 { 4 } else { 40 } {
                    let numbers: Vec<i64> = (0..dice.usize(..600)).map(|_| dice.i64(0..values)).collect();
                    let keys = BinaryArray::from_iter_values(numbers.iter().map(key));
                    sorter.add(vec![Arc::new(Int64Array::from(numbers.clone()))], keys).unwrap();
                    all.extend(numbers);
                }
                all.sort_unstable();
                let most = 2 * sorter.rows_per_batch;

                let batches = sorter.finish().unwrap().map(|batch| batch.unwrap()[0].clone());
                let batches: Vec<_> = batches.map(|own| own.as_primitive::<Int64Type>().values().to_vec()).collect();

                assert_eq!(batches.concat(), all);
                assert!(batches.iter().all(|batch| batch.len() <= most));
            }
        }
    }
}
