//! One Parquet file in the making, from rows that are encoded here and row groups that are copied as they are.

use std::collections::HashSet;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_buffer::BooleanBuffer;
use arrow_schema::{DataType, FieldRef, Schema, SchemaRef};
use lakesweep_core::Result;
use lakesweep_core::storage::NewFile;
use parking_lot::Mutex;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::Compression;
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::{KeyValue, ParquetMetaData};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::SchemaDescriptor;

use crate::metrics::{Floats, count_floats};
use crate::paged::StoredColumns;
use crate::pages::{self, Encode, Limits, Zstd};
use crate::shape::carried;
use crate::sink::Destination;
use crate::verbatim::Fetched;
use crate::{Cells, failed};

/// So many rows tell how often a column's values repeat. A batch of a wide table has few.
const TELLING_ROWS: Range<usize> = 512..4096;
/// The library's dictionary is not worth having for more values than this.
const MANY_VALUES: usize = 200_000;

/// A dictionary of such values would overflow, or be as large as the column, after every one had been looked up in it.
fn hardly_repeats(array: &ArrayRef) -> bool {
    let Some(cells) = Cells::of(array).ok().filter(|cells| cells.len() >= TELLING_ROWS.start) else { return false };
    let (rows, mut key) = (cells.len().min(TELLING_ROWS.end), Vec::new());
    let mut seen = HashSet::with_capacity_and_hasher(rows, foldhash::fast::RandomState::default());
    let is_repeat = |row: &usize| {
        key.clear();
        cells.append_key(*row, &mut key);
        !seen.insert(xxhash_rust::xxh3::xxh3_64(&key))
    };
    (0..rows).filter(is_repeat).nth(rows * rows / 2 / MANY_VALUES).is_none()
}

struct Column {
    field: FieldRef,
    leaves: Range<usize>,
    /// Where its first leaf is among the [`Writer::floats`].
    counted_at: usize,
    is_ours: bool,
    /// Whichever of the two encodes it, once the row group has any of its values.
    ours: Option<Box<dyn Encode>>,
    library: Vec<ArrowColumnWriter>,
    /// How many of the rows that the other columns have it is still to be given as pages.
    behind: usize,
    /// The buffer of its last chunk, for the next.
    room: Vec<u8>,
}

/// What has been written, until it moves on to the file. It can be emptied while a row group is open.
#[derive(Clone, Default)]
struct Outbox(Arc<Mutex<Vec<u8>>>);

impl io::Write for Outbox {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Outbox {
    /// The room is kept.
    async fn drain_into(&self, file: &mut NewFile) -> Result<()> {
        let mut bytes = std::mem::take(&mut *self.0.lock());
        file.append(&bytes).await?;
        bytes.clear();
        *self.0.lock() = bytes;
        Ok(())
    }
}

pub struct Writer {
    file: SerializedFileWriter<Outbox>,
    outbox: Outbox,
    schema: SchemaRef,
    columns: Vec<Column>,
    has_row_group: bool,
    codec: Compression,
    zstd: Zstd,
    limits: Limits,
    /// A file has page indexes for all of its row groups or for none.
    has_page_index: bool,
    /// One for each leaf that lies in no list or map.
    pub floats: Vec<Floats>,
}

impl Writer {
    pub fn new(to: &Destination, stored: SchemaDescriptor, settings: WriterProperties, limits: Limits) -> Result<Self> {
        let (mut columns, mut leaves, mut counted) = (Vec::new(), 0..0, 0);
        for (root, field) in to.fields.iter().map(carried).enumerate() {
            let own = (leaves.end..stored.num_columns()).take_while(|leaf| stored.get_column_root_idx(*leaf) == root);
            leaves = leaves.end..leaves.end + own.count();
            let is_ours = pages::physical_type(&field, &to.encoding).is_some();
            let (ours, library, counted_at) = (None, Vec::new(), counted);
            columns.push(Column {
                field,
                leaves: leaves.clone(),
                counted_at,
                is_ours,
                ours,
                library,
                behind: 0,
                room: Vec::new(),
            });
            counted += leaves.clone().filter(|leaf| stored.column(*leaf).max_rep_level() == 0).count();
        }
        let level = if let Compression::ZSTD(level) = to.encoding.codec { level.compression_level() } else { 0 };
        let outbox = Outbox::default();
        Ok(Self {
            file: SerializedFileWriter::new(outbox.clone(), stored.root_schema_ptr(), settings.into())
                .map_err(failed)?,
            outbox,
            schema: Arc::new(Schema::new(Vec::from_iter(columns.iter().map(|column| column.field.clone())))),
            columns,
            has_row_group: false,
            codec: to.encoding.codec,
            zstd: Zstd::new(level).map_err(failed)?,
            limits,
            has_page_index: to.has_page_index,
            floats: vec![Floats::default(); counted],
        })
    }

    /// Takes over the buffers of the writer of the file before, since fresh memory is slow to come by.
    pub fn inherit(&mut self, earlier: Self) {
        let (mut buffer, mut own) = (earlier.outbox.0.lock(), self.outbox.0.lock());
        buffer.append(&mut own);
        std::mem::swap(&mut *buffer, &mut *own);
        self.columns.iter_mut().zip(earlier.columns).for_each(|(own, earlier)| own.room = earlier.room);
    }

    /// The first rows decide which columns have dictionaries. The library takes such settings only from a file.
    fn begin_library_columns(&mut self, first: &[ArrayRef]) -> parquet::errors::Result<()> {
        let mut settings = WriterProperties::clone(self.file.properties()).into_builder();
        for (column, _) in self.columns.iter().zip(first).filter(|(own, array)| !own.is_ours && hardly_repeats(array)) {
            settings = settings.set_column_dictionary_enabled(vec![column.field.name().clone()].into(), false);
        }
        let stored = self.file.schema_descr().root_schema_ptr();
        let model = SerializedFileWriter::new(io::sink(), stored, settings.build().into())?;
        let mut writers = ArrowRowGroupWriterFactory::new(&model, self.schema.clone()).create_column_writers(0)?;
        for column in self.columns.iter_mut().rev() {
            let own = writers.split_off(column.leaves.start);
            column.library = if column.is_ours { Vec::new() } else { own };
        }
        Ok(())
    }

    fn begin_our_columns(&mut self) {
        for column in self.columns.iter_mut().filter(|column| column.is_ours && column.ours.is_none()) {
            let leaf = self.file.schema_descr().column(column.leaves.start);
            column.ours = Some(pages::encoder(leaf, self.codec, self.limits, std::mem::take(&mut column.room)));
        }
    }

    pub fn encode_stored(&mut self, stored: &StoredColumns, staying: &BooleanBuffer) -> Result<()> {
        for (position, chunk) in &stored.chunks {
            let column = &mut self.columns[*position];
            let is_due = std::mem::take(&mut column.behind) == staying.count_set_bits();
            let encoder = column.ours.as_mut().filter(|_| is_due).ok_or_else(|| failed("columns are out of step"))?;
            encoder.add_stored(chunk, staying, &mut self.zstd, &mut self.floats[column.counted_at])?;
        }
        Ok(())
    }

    /// Whether some columns have rows that the others still lack.
    pub fn awaits_rows(&self) -> bool {
        self.columns.iter().any(|column| column.behind > 0)
    }

    /// An array that holds nothing stands for a column whose pages follow.
    pub fn encode(&mut self, arrays: &[ArrayRef]) -> Result<()> {
        self.begin_our_columns();
        if !std::mem::replace(&mut self.has_row_group, true) && self.columns.iter().any(|column| !column.is_ours) {
            self.begin_library_columns(arrays).map_err(failed)?;
        }
        for (column, array) in self.columns.iter_mut().zip(arrays) {
            if column.is_ours && *array.data_type() == DataType::Null {
                column.behind += array.len();
                continue;
            }
            let field = &column.field;
            if field.data_type() != array.data_type() {
                return Err(failed(format!("the column `{}` has been read as another type", field.name())));
            }
            if !field.is_nullable() && array.null_count() > 0 {
                return Err(pages::null_in_required(field.name()));
            }
            count_floats(std::slice::from_ref(array), None, &mut self.floats, &mut { column.counted_at });
            match &mut column.ours {
                Some(encoder) => encoder.add_array(array, &mut self.zstd)?,
                None => {
                    let leaves = compute_leaves(field, array).map_err(failed)?;
                    leaves.iter().zip(&mut column.library).try_for_each(|(leaf, to)| to.write(leaf)).map_err(failed)?;
                }
            }
        }
        Ok(())
    }

    fn sum(&self, of_ours: impl Fn(&dyn Encode) -> usize, of_library: fn(&ArrowColumnWriter) -> usize) -> usize {
        let ours = self.columns.iter().filter_map(|column| column.ours.as_deref()).map(of_ours);
        ours.chain(self.columns.iter().flat_map(|column| &column.library).map(of_library)).sum()
    }

    /// About the size of the row group that is being encoded.
    pub fn pending_bytes(&self) -> usize {
        self.sum(|ours| ours.size(), ArrowColumnWriter::get_estimated_total_bytes)
    }

    pub fn bytes_in_memory(&self) -> usize {
        self.sum(|ours| ours.bytes_in_memory(), ArrowColumnWriter::memory_size)
    }

    pub fn finished_bytes(&self) -> usize {
        self.file.bytes_written()
    }

    pub async fn end_row_group(&mut self, file: &mut NewFile) -> Result<()> {
        if self.awaits_rows() {
            return Err(failed("columns are out of step"));
        }
        if !std::mem::take(&mut self.has_row_group) {
            return Ok(());
        }
        let fit_index = |closed: &mut ColumnCloseResult| {
            if !self.has_page_index {
                (closed.column_index, closed.offset_index) = (None, None);
            }
        };
        let mut group = self.file.next_row_group().map_err(failed)?;
        for column in &mut self.columns {
            if let Some(encoder) = column.ours.take() {
                let (bytes, mut closed) = encoder.close(&mut self.zstd)?;
                fit_index(&mut closed);
                group.append_column(&bytes, closed).map_err(failed)?;
                column.room = bytes.into();
                column.room.shrink_to_fit();
                column.room.clear();
            }
            for leaf in column.library.drain(..) {
                let mut chunk = leaf.close().map_err(failed)?;
                fit_index(chunk.close_mut());
                chunk.append_to_row_group(&mut group).map_err(failed)?;
            }
            self.outbox.drain_into(file).await?;
        }
        group.close().map(drop).map_err(failed)
    }

    pub async fn copy(&mut self, source: &Fetched, file: &mut NewFile) -> Result<()> {
        self.end_row_group(file).await?;
        source.count_floats(&mut self.floats).map_err(failed)?;
        let mut group = self.file.next_row_group().map_err(failed)?;
        for chunk in source.chunks(self.has_page_index) {
            chunk.and_then(|chunk| group.append_column(source, chunk)).map_err(failed)?;
            self.outbox.drain_into(file).await?;
        }
        group.close().map(drop).map_err(failed)
    }

    pub async fn finish(&mut self, notes: Vec<KeyValue>, file: &mut NewFile) -> Result<ParquetMetaData> {
        self.end_row_group(file).await?;
        notes.into_iter().for_each(|note| self.file.append_key_value_metadata(note));
        let footer = self.file.finish().map_err(failed)?;
        self.outbox.drain_into(file).await.map(|()| footer)
    }
}
