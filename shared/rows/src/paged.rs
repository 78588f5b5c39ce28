//! Row groups that are not copied. Their simple columns go to the writer as pages, but for those that decide which rows stay.

use arrow_schema::DataType;
use futures::future::try_join_all;
use lakesweep_core::{Error, Result};
use parquet::file::metadata::ColumnChunkMetaData;

use crate::calendar::may_be_early;
use crate::metrics::chunk_bounds;
use crate::pages::{StoredChunk, Summary, physical_type};
use crate::parquet_batches::{ParquetReader, largest_fetch};
use crate::shape::carried;
use crate::verbatim::{has_usable_statistics, is_float, place, place_of_chunk};
use crate::{Input, Shape};

/// A chunk's indices are all in memory at once.
pub(crate) const MOST_ROWS: i64 = 2 << 20;

pub struct StoredColumns {
    pub(crate) loses_rows: bool,
    /// Each with its position in the shape.
    pub(crate) chunks: Vec<(usize, StoredChunk)>,
}

impl StoredColumns {
    pub(crate) fn positions(&self) -> impl Iterator<Item = usize> {
        self.chunks.iter().map(|(position, _)| *position)
    }
}

/// A zone only labels the numbers.
fn needs_no_cast(stored: &DataType, wanted: &DataType) -> bool {
    match (stored, wanted) {
        (DataType::Timestamp(stored, _), DataType::Timestamp(wanted, _)) => stored == wanted,
        _ => stored == wanted,
    }
}

/// `None` for floats, since no footer counts NaN.
fn summary(chunk: &ColumnChunkMetaData) -> Option<Summary> {
    let statistics = chunk.statistics().filter(|own| own.min_is_exact() && own.max_is_exact())?;
    let (nulls, bounds) = (statistics.null_count_opt()? as usize, chunk_bounds(chunk, &DataType::Binary)?);
    (has_usable_statistics(chunk) && !is_float(chunk)).then_some(Summary { nulls, bounds })
}

/// `roots` says which of the file's columns each of the shape's is. `None` if the whole row group is to be decoded.
pub async fn fetch(
    reader: &ParquetReader,
    position: usize,
    input: &Input,
    shape: &Shape,
    roots: &[Option<usize>],
) -> Result<Option<StoredColumns>> {
    let (group, schema) = (reader.metadata().row_group(position), reader.parquet_schema());
    let Some(paging) = &input.paging else { return Ok(None) };
    let most_bytes = largest_fetch().min(paging.most_bytes);
    let fits = place(group, input.size).is_some_and(|place| place.end - place.start <= most_bytes);
    // Early dates may have to go to a file of their own, which is known only once they are decoded.
    if !fits || group.num_rows() > MOST_ROWS || group.columns().iter().any(may_be_early) {
        return Ok(None);
    }
    let mut leaves = vec![None; reader.schema().fields().len()];
    (0..schema.num_columns()).for_each(|leaf| leaves[schema.get_column_root_idx(leaf)] = group.columns().get(leaf));
    let candidate = |column: usize| {
        let (field, root) = (carried(&shape.fields[column]), roots[column]?);
        let chunk = leaves[root]?;
        let is_alike = physical_type(&field, &shape.encoding) == Some(chunk.column_type())
            && needs_no_cast(reader.schema().field(root).data_type(), field.data_type())
            && !input.constants.iter().any(|(name, _)| name == field.name());
        let is_small = chunk.uncompressed_size().unsigned_abs() <= largest_fetch();
        (is_alike && is_small && StoredChunk::may_be_read(chunk)).then_some((column, chunk))
    };
    let rows = group.num_rows().unsigned_abs() as usize;
    let loses_rows = paging.touched.has(position);
    let is_free = |column: &usize| !loses_rows || !paging.decoded.contains(column);
    let candidates: Vec<_> = (0..shape.data_columns).filter(is_free).filter_map(candidate).collect();
    let places = candidates.iter().map(|(_, chunk)| place_of_chunk(chunk, input.size).unwrap_or_default());
    let fetched = try_join_all(places.map(|place| reader.file.fetch(place))).await;
    let fetched = candidates.into_iter().zip(fetched.map_err(|error| Error::of_parquet(&input.uri, error))?);
    let stored = |((column, chunk), bytes)| {
        let mut stored = StoredChunk::of(&input.uri, chunk, bytes, rows)?;
        stored.summary = (paging.trusts_footers && !loses_rows).then(|| summary(chunk)).flatten();
        Some((column, stored))
    };
    let chunks: Vec<_> = fetched.filter_map(stored).collect();
    Ok((!chunks.is_empty()).then_some(StoredColumns { loses_rows, chunks }))
}
