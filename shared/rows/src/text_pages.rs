//! The values of a column of texts, taken from its pages without putting its rows together.

use arrow_array::BinaryArray;
use futures::{StreamExt, TryStreamExt, stream};
use lakesweep_core::progress::{self, Work};
use lakesweep_core::{Error, Result};
use parquet::basic::Type;

use crate::failed;
use crate::paged::MOST_ROWS;
use crate::pages::{CountedTexts, StoredChunk, Zstd};
use crate::parquet_batches::{ParquetReader, largest_fetch};
use crate::verbatim::place_of_chunk;

/// Texts that do not repeat take more bytes than this for each row.
const ROW_BYTES: u64 = 8;
const CHUNKS_AT_ONCE: usize = 8;

impl ParquetReader {
    /// `None` unless it can be read by its pages, and takes fewer bytes than `most`.
    async fn text_chunk(&self, row_group: usize, leaf: usize, most: u64) -> Result<Option<StoredChunk>> {
        let group = self.metadata().row_group(row_group);
        let Some(chunk) = group.columns().get(leaf) else { return Ok(None) };
        let is_small = chunk.uncompressed_size().max(chunk.compressed_size()).unsigned_abs() < most;
        let is_due = is_small && chunk.column_type() == Type::BYTE_ARRAY && StoredChunk::may_be_read(chunk);
        let Some(place) = place_of_chunk(chunk, self.file.size).filter(|_| is_due) else { return Ok(None) };
        let bytes = self.file.fetch(place).await.map_err(|error| Error::of_parquet(&self.file.at, error))?;
        Ok(StoredChunk::of(&self.file.at.to_string(), chunk, bytes, group.num_rows().unsigned_abs() as usize))
    }

    /// Every value that a leaf has in a row group, and perhaps others. `None` unless its dictionary has them all, and is
    /// likely to be much quicker to go through than its rows.
    pub async fn repeated_texts(&self, row_group: usize, leaf: usize) -> Result<Option<BinaryArray>> {
        let rows = self.metadata().row_group(row_group).num_rows().unsigned_abs();
        let most = rows.saturating_mul(ROW_BYTES).min(largest_fetch() / self.parquet_schema().num_columns() as u64);
        Ok(self.text_chunk(row_group, leaf, most).await?.and_then(|stored| stored.all_texts()))
    }

    /// Visits a leaf's texts that are `wanted`, with their row group. Only the row groups that cannot be read in this way
    /// are left in [`Self::row_groups`].
    pub async fn sift_texts(
        &mut self,
        leaf: usize,
        wanted: impl Fn(&[u8]) -> bool,
        mut visit: impl FnMut(usize, CountedTexts) -> Result<()>,
    ) -> Result<()> {
        let (due, mut left, mut zstd) =
            (std::mem::take(&mut self.row_groups), Vec::new(), Zstd::new(0).map_err(failed)?);
        let file = &*self;
        let fetch = |group: usize| async move {
            let rows = file.metadata().row_group(group).num_rows();
            let most = if rows <= MOST_ROWS { largest_fetch() / CHUNKS_AT_ONCE as u64 } else { 0 };
            file.text_chunk(group, leaf, most).await.map(|chunk| (group, rows, chunk))
        };
        let mut chunks = stream::iter(due).map(fetch).buffered(CHUNKS_AT_ONCE);
        while let Some((group, rows, chunk)) = chunks.try_next().await? {
            let Some(chunk) = chunk else {
                left.push(group);
                continue;
            };
            visit(group, chunk.count_texts(&mut zstd, &wanted)?)?;
            progress::note(Work::Read, rows.unsigned_abs() as usize);
        }
        drop(chunks);
        self.row_groups = left;
        Ok(())
    }
}
