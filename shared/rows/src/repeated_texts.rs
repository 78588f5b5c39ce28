//! The values of a column of repeating texts, without its rows.

use arrow_array::BinaryArray;
use lakesweep_core::{Error, Result};
use parquet::basic::Type;

use crate::pages::StoredChunk;
use crate::parquet_batches::{ParquetReader, largest_fetch};
use crate::verbatim::place_of_chunk;

/// Texts that do not repeat take more bytes than this for each row.
const ROW_BYTES: u64 = 8;

impl ParquetReader {
    /// Every value that a leaf has in a row group, and perhaps others. `None` unless its dictionary has them all, and is
    /// likely to be much quicker to go through than its rows.
    pub async fn repeated_texts(&self, row_group: usize, leaf: usize) -> Result<Option<BinaryArray>> {
        let group = self.metadata().row_group(row_group);
        let (rows, Some(chunk)) = (group.num_rows().unsigned_abs(), group.columns().get(leaf)) else { return Ok(None) };
        let most = rows.saturating_mul(ROW_BYTES).min(largest_fetch() / self.parquet_schema().num_columns() as u64);
        let is_small = chunk.uncompressed_size().max(chunk.compressed_size()).unsigned_abs() < most;
        let is_due = is_small && chunk.column_type() == Type::BYTE_ARRAY && StoredChunk::may_be_read(chunk);
        let Some(place) = place_of_chunk(chunk, self.file.size).filter(|_| is_due) else { return Ok(None) };
        let bytes = self.file.fetch(place).await.map_err(|error| Error::of_parquet(&self.file.at, error))?;
        Ok(StoredChunk::of("", chunk, bytes, rows as usize).and_then(|stored| stored.all_texts()))
    }
}
