//! The rows of a Parquet file, in memory that does not grow with its row groups or the length of its values.

use std::collections::HashMap;
use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use lakesweep_core::progress::{self, Work};
use lakesweep_core::workers::memory_mb;
use lakesweep_core::{Error, Result, room};
use parking_lot::Mutex;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::reader::{ChunkReader, Length};
use parquet::schema::types::SchemaDescriptor;
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use crate::pages::take_varint;
use crate::parquet_file::ParquetFile;

pub(crate) const BATCH_ROWS: u64 = 8192;
/// The most that a page's kind and its two sizes take of its header.
const SIZES_BYTES: u64 = 14;
const BATCH_BYTES: u64 = 8 << 20;
const WINDOW_BYTES: Range<u64> = 16 << 10..8 << 20;

pub type Batches = BoxStream<'static, Result<RecordBatch>>;

/// The most of a row group that is in memory at once, as it is stored.
pub fn largest_fetch() -> u64 {
    memory_mb().map_or(160, |mb| (mb / 6).clamp(1, 160)) << 20
}

/// A page is in memory whole, as it is stored and unpacked at once.
fn largest_page() -> u64 {
    room::most_bytes().map_or(u64::MAX, |most| most.max(64 << 20))
}

/// What a page takes in both forms. Its header starts with its kind and those two sizes, as numbers of Thrift.
fn page_bytes(mut header: &[u8]) -> Option<u64> {
    const NEXT_I32: u8 = 0x15;
    let mut field = || {
        header = header.strip_prefix(&[NEXT_I32])?;
        take_varint(&mut header).map(|zigzag| zigzag as u64 >> 1)
    };
    field().and_then(|_kind| Some(field()? + field()?))
}

/// A file whose footer has been read, and what is to be read of it.
#[derive(Clone)]
pub struct ParquetReader {
    pub(crate) file: ParquetFile,
    footer: ArrowReaderMetadata,
    pub columns: ProjectionMask,
    pub row_groups: Vec<usize>,
    pub batch_bytes: u64,
    pub most_rows: u64,
}

impl ParquetReader {
    pub(crate) fn new(file: ParquetFile, footer: ArrowReaderMetadata) -> Self {
        let row_groups = (0..footer.metadata().num_row_groups()).collect();
        Self {
            file,
            footer,
            columns: ProjectionMask::all(),
            row_groups,
            batch_bytes: BATCH_BYTES,
            most_rows: BATCH_ROWS,
        }
    }

    pub fn metadata(&self) -> &Arc<ParquetMetaData> {
        self.footer.metadata()
    }

    pub fn schema(&self) -> &SchemaRef {
        self.footer.schema()
    }

    pub fn parquet_schema(&self) -> &SchemaDescriptor {
        self.footer.parquet_schema()
    }

    fn chunks(&self, row_group: usize) -> impl Iterator<Item = &ColumnChunkMetaData> {
        let all = self.metadata().row_group(row_group).columns().iter().enumerate();
        all.filter(|(leaf, _)| self.columns.leaf_included(*leaf)).map(|(_, chunk)| chunk)
    }

    fn bytes(&self, row_group: usize, of_chunk: impl Fn(&ColumnChunkMetaData) -> i64) -> u64 {
        self.chunks(row_group).map(|chunk| of_chunk(chunk).unsigned_abs()).fold(0, u64::saturating_add)
    }

    /// A long text that repeats is stored once, and is then in memory for each of its rows.
    fn batch_rows(&self) -> usize {
        let in_memory = |chunk: &ColumnChunkMetaData| {
            chunk.uncompressed_size().max(chunk.unencoded_byte_array_data_bytes().unwrap_or(0))
        };
        let row_bytes = |group: &usize| {
            self.bytes(*group, in_memory) / self.metadata().row_group(*group).num_rows().unsigned_abs().max(100)
        };
        let widest = self.row_groups.iter().map(row_bytes).max().unwrap_or(0);
        (self.batch_bytes / widest.max(1)).clamp(1, self.most_rows) as usize
    }

    /// No batch has rows of two row groups.
    pub fn batches(self) -> Batches {
        let (at, most) = (self.file.at.clone(), largest_fetch());
        let may_have_large_page = |chunk: &ColumnChunkMetaData| {
            chunk.compressed_size().saturating_add(chunk.uncompressed_size()).unsigned_abs() > largest_page()
        };
        let is_large = self.row_groups.iter().any(|group| {
            self.bytes(*group, |chunk| chunk.compressed_size()) > most || self.chunks(*group).any(may_have_large_page)
        });
        let batches = if is_large {
            stream::once(async move { self.by_pages() }).flatten().boxed()
        } else {
            stream::iter([self.by_row_groups()]).try_flatten().boxed()
        };
        let batches = batches.inspect_ok(|batch| progress::note(Work::Read, batch.num_rows()));
        batches.map_err(move |error| Error::of_parquet(&at, error)).boxed()
    }

    fn by_row_groups(self) -> ParquetResult<BoxStream<'static, ParquetResult<RecordBatch>>> {
        let rows = self.batch_rows();
        let builder = ParquetRecordBatchStreamBuilder::new_with_metadata(self.file, self.footer);
        Ok(builder
            .with_projection(self.columns)
            .with_row_groups(self.row_groups)
            .with_batch_size(rows)
            .build()?
            .boxed())
    }

    /// The library reads page by page only where a read may block, so that has a thread of its own.
    fn by_pages(self) -> BoxStream<'static, ParquetResult<RecordBatch>> {
        let ((sender, receiver), runtime) = (mpsc::channel(1), Handle::current());
        std::thread::spawn(move || {
            let end = self.read_pages(&runtime, |batch| sender.blocking_send(Ok(Some(batch))).is_ok());
            sender.blocking_send(end.map(|()| None)).ok();
        });
        let next = |mut receiver: mpsc::Receiver<ParquetResult<Option<RecordBatch>>>| async move {
            // The library panics on some damaged pages, which must not pass for the end of the file.
            let batch = receiver.recv().await.ok_or_else(|| ParquetError::General("a page is damaged".into()))??;
            Ok(batch.map(|batch| (batch, receiver)))
        };
        stream::try_unfold(receiver, next).boxed()
    }

    /// It stops early once `give` answers `false`.
    fn read_pages(&self, runtime: &Handle, give: impl Fn(RecordBatch) -> bool) -> ParquetResult<()> {
        let rows = self.batch_rows();
        for group in &self.row_groups {
            let mut ends: Vec<_> = self.chunks(*group).map(|chunk| chunk.byte_range()).map(|(at, n)| at + n).collect();
            ends.sort_unstable();
            let size = (largest_fetch() / 2 / ends.len().max(1) as u64).clamp(WINDOW_BYTES.start, WINDOW_BYTES.end);
            let (open, failure) = Default::default();
            let windows =
                Arc::new(Windows { file: self.file.clone(), runtime: runtime.clone(), ends, size, open, failure });
            let builder =
                ParquetRecordBatchReaderBuilder::new_with_metadata(Paged(windows.clone()), self.footer.clone());
            let builder = builder.with_projection(self.columns.clone()).with_row_groups(vec![*group]);
            for batch in builder.with_batch_size(rows).build()? {
                if !give(batch.map_err(|error| windows.failure.lock().take().unwrap_or(error.into()))?) {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}

/// A stretch of each column chunk of one row group.
struct Windows {
    file: ParquetFile,
    runtime: Handle,
    /// Where each chunk ends, in order.
    ends: Vec<u64>,
    size: u64,
    /// By a chunk's end: where its window starts, and what is in it.
    open: Mutex<HashMap<u64, (u64, Bytes)>>,
    /// A request that has failed. The library would hand on only its words, and the file would pass for damaged.
    failure: Mutex<Option<ParquetError>>,
}

impl Windows {
    fn end_of_chunk(&self, position: u64) -> Option<u64> {
        self.ends.get(self.ends.partition_point(|end| *end <= position)).copied()
    }

    /// At least `least` bytes from `start` on.
    fn from(&self, start: u64, least: u64) -> ParquetResult<Bytes> {
        let end = self.end_of_chunk(start).filter(|end| least <= end - start);
        let end = end.ok_or_else(|| ParquetError::EOF("a page lies outside its column".into()))?;
        let mut open = self.open.lock();
        let (first, bytes) = open.entry(end).or_default();
        if start < *first || start + least > *first + bytes.len() as u64 {
            let fetch = self.file.fetch(start..end.min(start + least.max(self.size)));
            let keep = |error| ParquetError::General(self.failure.lock().insert(error).to_string());
            (*first, *bytes) = (start, self.runtime.block_on(fetch).map_err(keep)?);
        }
        Ok(bytes.slice((start - *first) as usize..))
    }

    fn check_page(&self, start: u64) -> ParquetResult<()> {
        let header = self.from(start, self.end_of_chunk(start).map_or(1, |end| SIZES_BYTES.min(end - start)))?;
        let Some(bytes) = page_bytes(&header).filter(|bytes| *bytes > largest_page()) else { return Ok(()) };
        let why = format!(
            "one of its pages takes {} MB, and there is room for {} MB; raise `rewrite_memory` in the Terraform \
             module, or LAKESWEEP_MEMORY_MB on the command line",
            bytes >> 20,
            largest_page() >> 20
        );
        let failure = ParquetError::External(Box::new(Error::unreadable(&self.file.at, why)));
        Err(ParquetError::General(self.failure.lock().insert(failure).to_string()))
    }
}

struct Paged(Arc<Windows>);

/// Reads a page's header, whose length nothing tells beforehand.
struct Header {
    windows: Arc<Windows>,
    start: u64,
    read: u64,
}

impl Read for Header {
    fn read(&mut self, into: &mut [u8]) -> std::io::Result<usize> {
        if self.read == 0 {
            self.windows.check_page(self.start)?;
        }
        let count = (&self.windows.from(self.start + self.read, 1)?[..]).read(into)?;
        self.read += count as u64;
        Ok(count)
    }
}

impl Length for Paged {
    fn len(&self) -> u64 {
        self.0.file.size
    }
}

impl ChunkReader for Paged {
    type T = Header;

    fn get_read(&self, start: u64) -> ParquetResult<Header> {
        Ok(Header { windows: self.0.clone(), start, read: 0 })
    }

    fn get_bytes(&self, start: u64, length: usize) -> ParquetResult<Bytes> {
        if length == 0 { Ok(Bytes::new()) } else { Ok(self.0.from(start, length as u64)?.slice(..length)) }
    }
}
