//! Row groups that need no change, and whose bytes are copied into a new file.

use std::io::Cursor;
use std::mem::discriminant;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use lakesweep_core::{Error, Result, locate};
use parquet::basic::Type;
use parquet::column::reader::ColumnReaderImpl;
use parquet::column::writer::ColumnCloseResult;
use parquet::data_type::{DataType as Physical, DoubleType, FloatType};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::SchemaDescriptor;

use crate::calendar::may_be_early;
use crate::metrics::Floats;
use crate::parquet_batches::largest_fetch;
use crate::parquet_file::{ParquetFile, may_have_spare_entries};
use crate::rows::{Reading, tail_of};
use crate::{Encoding, Input};

/// A merge encodes smaller row groups again, so that they become one of a good size.
const LARGE_ROW_GROUP: u64 = 16 << 20;
const BATCH_ROWS: usize = 8192;

/// The row groups of a file in which a probe has found a row that goes, by their position modulo 64.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Touched(u64);

impl Touched {
    pub const ALL: Self = Self(u64::MAX);

    pub fn add(&mut self, row_group: usize) {
        self.0 |= 1 << (row_group % 64);
    }

    pub(crate) fn has(self, row_group: usize) -> bool {
        self.0 >> (row_group % 64) & 1 == 1
    }
}

/// The sizes of the row groups that may be copied into files of `target` bytes.
pub fn sizes(encoding: &Encoding, target: u64, merges: bool) -> Range<u64> {
    let wanted = encoding.row_group_bytes() as u64;
    if merges {
        LARGE_ROW_GROUP.min(wanted / 2)..largest_fetch().min(wanted * 5 / 2).min(target)
    } else {
        0..largest_fetch()
    }
}

pub fn is_float(chunk: &ColumnChunkMetaData) -> bool {
    matches!(chunk.column_type(), Type::FLOAT | Type::DOUBLE)
}

/// The table's statistics are worked out from the footer, and an early date means what its own footer says.
pub fn has_usable_statistics(chunk: &ColumnChunkMetaData) -> bool {
    let Some(statistics) = chunk.statistics().filter(|own| own.null_count_opt().is_some()) else { return false };
    let has_bounds = statistics.min_bytes_opt().and(statistics.max_bytes_opt()).is_some();
    let is_all_null = statistics.null_count_opt() == Some(chunk.num_values().unsigned_abs());
    is_all_null || (has_bounds && !statistics.is_min_max_deprecated() && !may_be_early(chunk))
}

/// Where a chunk lies in a file of `size` bytes. `None` if its footer makes no sense.
pub fn place_of_chunk(chunk: &ColumnChunkMetaData, size: u64) -> Option<Range<u64>> {
    let start = u64::try_from(chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset())).ok()?;
    let end = start.checked_add(u64::try_from(chunk.compressed_size()).ok()?)?;
    (start > 0 && end <= size && chunk.file_path().is_none()).then_some(start..end)
}

pub fn place(group: &RowGroupMetaData, size: u64) -> Option<Range<u64>> {
    let chunks = group.columns().iter().map(|chunk| place_of_chunk(chunk, size)).collect::<Option<Vec<_>>>()?;
    Some(chunks.iter().map(|own| own.start).min()?..chunks.iter().map(|own| own.end).max()?)
}

/// A row group that is to be copied.
pub struct Stored {
    source: Arc<(ParquetFile, ParquetMetaData)>,
    place: Range<u64>,
    pub position: usize,
    /// The positions of its rows in their file.
    pub rows: Range<u64>,
}

/// The row groups of `input` that are stored just as we would store them, and that have one of these `sizes`.
pub async fn find(
    reading: &Reading,
    input: &Input,
    touched: Touched,
    (schema, sizes): (&SchemaDescriptor, &Range<u64>),
) -> Result<Vec<Stored>> {
    let Reading { shape, storage, .. } = reading;
    let needs_encoding = shape.has_lineage || !shape.encoding.bloom_filters.is_empty() || touched == Touched::ALL;
    if needs_encoding || input.size < sizes.start || input.flaw.is_some() {
        return Ok(Vec::new());
    }
    let source =
        Arc::new(ParquetFile::with_page_index(storage.clone(), locate(&input.uri)?, input.size, tail_of(input)).await?);
    let (footer, groups) = (source.1.file_metadata(), source.1.row_groups());
    let rows = groups.iter().try_fold(0u64, |sum, group| sum.checked_add(u64::try_from(group.num_rows()).ok()?));
    let is_counted = rows == Some(footer.num_rows().unsigned_abs()) && input.rows.is_none_or(|own| Some(own) == rows);
    let is_alike = footer.schema_descr().root_schema().get_fields() == schema.root_schema().get_fields();
    if !is_counted || !is_alike || may_have_spare_entries(footer) {
        return Ok(Vec::new());
    }
    let fits = |chunk: &ColumnChunkMetaData| {
        discriminant(&chunk.compression()) == discriminant(&shape.encoding.codec)
            && (is_float(chunk) || has_usable_statistics(chunk))
    };
    let (mut found, mut first) = (Vec::new(), 0);
    for (position, group) in groups.iter().enumerate() {
        let rows = first..first + group.num_rows().unsigned_abs();
        first = rows.end;
        if let Some(place) = place(group, input.size).filter(|place| sizes.contains(&(place.end - place.start)))
            && !touched.has(position)
            && !rows.is_empty()
            && group.columns().iter().all(fits)
        {
            found.push(Stored { source: source.clone(), place, position, rows });
        }
    }
    Ok(found)
}

impl Stored {
    pub fn has_page_index(&self) -> bool {
        self.source.1.offset_index().and_then(|groups| groups.get(self.position)).is_some()
    }

    /// The share of its file's rows that lies before its end.
    pub fn share_of_file(&self) -> f64 {
        self.rows.end as f64 / self.source.1.file_metadata().num_rows() as f64
    }

    pub async fn fetch(self, uri: &str) -> Result<Fetched> {
        let bytes = self.source.0.fetch(self.place.clone()).await.map_err(|error| Error::of_parquet(uri, error))?;
        Ok(Fetched { bytes, stored: Arc::new(self) })
    }
}

#[derive(Clone)]
pub struct Fetched {
    bytes: Bytes,
    stored: Arc<Stored>,
}

impl Fetched {
    fn metadata(&self) -> &RowGroupMetaData {
        self.stored.source.1.row_group(self.stored.position)
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn rows(&self) -> usize {
        self.metadata().num_rows().unsigned_abs() as usize
    }

    /// Floats lose their bounds, as in [`Floats`].
    pub fn chunks(&self, with_page_index: bool) -> impl Iterator<Item = ParquetResult<ColumnCloseResult>> {
        let (footer, position) = (&self.stored.source.1, self.stored.position);
        self.metadata().columns().iter().enumerate().map(move |(column, chunk)| {
            let bounds = footer.column_index().and_then(|groups| groups.get(position)?.get(column));
            let offsets = footer.offset_index().and_then(|groups| groups.get(position)?.get(column));
            Ok(ColumnCloseResult {
                bytes_written: chunk.compressed_size().unsigned_abs(),
                rows_written: self.metadata().num_rows().unsigned_abs(),
                metadata: if is_float(chunk) {
                    chunk.clone().into_builder().clear_statistics().build()?
                } else {
                    chunk.clone()
                },
                bloom_filter: None,
                column_index: bounds.filter(|_| with_page_index && !is_float(chunk)).cloned(),
                offset_index: offsets.filter(|_| with_page_index).cloned(),
            })
        })
    }

    fn count<T: Physical<T: Copy + Into<f64>>>(
        &self,
        chunk: &ColumnChunkMetaData,
        floats: &mut Floats,
    ) -> ParquetResult<()> {
        let pages = SerializedPageReader::new(Arc::new(self.clone()), chunk, self.rows(), None)?;
        let mut reader = ColumnReaderImpl::<T>::new(chunk.column_descr_ptr(), Box::new(pages));
        let (mut depths, mut values) = (Vec::new(), Vec::new());
        while let (rows @ 1.., ..) = reader.read_records(BATCH_ROWS, Some(&mut depths), None, &mut values)? {
            floats.add(rows - values.len(), values.drain(..).map(Into::into));
            depths.clear();
        }
        Ok(())
    }

    /// As [`super::metrics::count_floats`]. Only these columns are decoded, since no footer counts NaN.
    pub fn count_floats(&self, counts: &mut [Floats]) -> ParquetResult<()> {
        let flat = self.metadata().columns().iter().filter(|chunk| chunk.column_descr().max_rep_level() == 0);
        flat.zip(counts).try_for_each(|(chunk, floats)| match chunk.column_type() {
            Type::FLOAT => self.count::<FloatType>(chunk, floats),
            Type::DOUBLE => self.count::<DoubleType>(chunk, floats),
            _ => Ok(()),
        })
    }
}

impl Length for Fetched {
    fn len(&self) -> u64 {
        self.stored.place.end
    }
}

/// By positions in the file.
impl ChunkReader for Fetched {
    type T = Cursor<Bytes>;

    fn get_read(&self, start: u64) -> ParquetResult<Self::T> {
        self.get_bytes(start, self.len().saturating_sub(start) as usize).map(Cursor::new)
    }

    fn get_bytes(&self, start: u64, length: usize) -> ParquetResult<Bytes> {
        let first = start.checked_sub(self.stored.place.start).map(|first| first as usize);
        let own = first.and_then(|first| self.bytes.get(first..first.checked_add(length)?));
        own.map(|own| self.bytes.slice_ref(own))
            .ok_or_else(|| ParquetError::EOF("a page lies outside its row group".into()))
    }
}
