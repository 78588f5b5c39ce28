//! One Parquet file in the making, from rows that are encoded here and row groups that are copied as they are.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType, Field, Fields, Schema};
use lakesweep_core::storage::NewFile;
use parquet::arrow::ArrowSchemaConverter;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::LogicalType;
use parquet::errors::Result;
use parquet::file::metadata::{KeyValue, ParquetMetaData};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use crate::verbatim::Fetched;
use crate::{Cells, UUID, VARIANT, field_id};

/// So many rows tell how often a column's values repeat. A batch of a wide table has few.
const TELLING_ROWS: Range<usize> = 512..4096;
/// A dictionary is not worth having for more values than this.
const MANY_VALUES: usize = 200_000;

/// The ids of the columns that have this fact.
fn ids_of(fact: &str, field: &Field) -> Vec<i64> {
    match field.data_type() {
        _ if field.metadata().contains_key(fact) => field_id(field).into_iter().collect(),
        DataType::Struct(fields) => fields.iter().flat_map(|field| ids_of(fact, field)).collect(),
        DataType::List(inner) | DataType::Map(inner, _) => ids_of(fact, inner),
        _ => Vec::new(),
    }
}

/// Arrow has neither UUIDs nor variants, so their annotations are put on afterwards.
fn annotate(kind: &TypePtr, uuids: &[i64], variants: &[i64]) -> Result<TypePtr> {
    let facts = kind.get_basic_info();
    let is_among = |ids: &[i64]| facts.has_id() && ids.contains(&facts.id().into());
    Ok(Arc::new(match &**kind {
        Type::GroupType { fields, .. } if is_among(variants) => Type::group_type_builder(facts.name())
            .with_logical_type(Some(LogicalType::Variant { specification_version: Some(1) }))
            .with_repetition(facts.repetition())
            .with_id(Some(facts.id()))
            .with_fields(fields.clone())
            .build()?,
        Type::GroupType { fields, .. } => {
            let fields = fields.iter().map(|field| annotate(field, uuids, variants)).collect::<Result<_>>()?;
            Type::GroupType { basic_info: facts.clone(), fields }
        }
        Type::PrimitiveType { physical_type, .. } if is_among(uuids) => {
            let uuid =
                Type::primitive_type_builder(facts.name(), *physical_type).with_logical_type(Some(LogicalType::Uuid));
            uuid.with_length(16).with_repetition(facts.repetition()).with_id(Some(facts.id())).build()?
        }
        other => other.clone(),
    }))
}

/// How these columns are stored.
pub fn parquet_schema(fields: &Fields) -> Result<SchemaDescriptor> {
    let [uuids, variants] =
        [UUID, VARIANT].map(|fact| fields.iter().flat_map(|field| ids_of(fact, field)).collect::<Vec<_>>());
    let plain = ArrowSchemaConverter::new().convert(&Schema::new(fields.clone()))?;
    annotate(&plain.root_schema_ptr(), &uuids, &variants).map(SchemaDescriptor::new)
}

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

pub struct Writer {
    file: SerializedFileWriter<Vec<u8>>,
    /// Those of the row group that is being encoded, if one is.
    columns: Vec<ArrowColumnWriter>,
    /// A file has page indexes for all of its row groups or for none.
    has_page_index: bool,
}

impl Writer {
    pub fn new(stored: SchemaDescriptor, properties: WriterProperties, has_page_index: bool) -> Result<Self> {
        let file = SerializedFileWriter::new(Vec::new(), stored.root_schema_ptr(), properties.into())?;
        Ok(Self { file, columns: Vec::new(), has_page_index })
    }

    /// The first rows decide which columns have dictionaries. The library takes such settings only from a file.
    fn begin_row_group(&self, first: &RecordBatch) -> Result<Vec<ArrowColumnWriter>> {
        let mut properties = WriterProperties::clone(self.file.properties()).into_builder();
        for (field, _) in first.schema_ref().fields().iter().zip(first.columns()).filter(|(_, own)| hardly_repeats(own))
        {
            properties = properties.set_column_dictionary_enabled(vec![field.name().clone()].into(), false);
        }
        let schema = self.file.schema_descr().root_schema_ptr();
        let model = SerializedFileWriter::new(std::io::sink(), schema, properties.build().into())?;
        ArrowRowGroupWriterFactory::new(&model, first.schema()).create_column_writers(0)
    }

    pub fn encode(&mut self, batch: &RecordBatch) -> Result<()> {
        if self.columns.is_empty() {
            self.columns = self.begin_row_group(batch)?;
        }
        let mut writers = self.columns.iter_mut();
        for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            compute_leaves(field, array)?.iter().zip(&mut writers).try_for_each(|(leaf, writer)| writer.write(leaf))?;
        }
        Ok(())
    }

    /// About the size of the row group that is being encoded.
    pub fn pending_bytes(&self) -> usize {
        self.columns.iter().map(ArrowColumnWriter::get_estimated_total_bytes).sum()
    }

    pub fn bytes_in_memory(&self) -> usize {
        self.columns.iter().map(ArrowColumnWriter::memory_size).sum()
    }

    pub fn finished_bytes(&self) -> usize {
        self.file.bytes_written()
    }

    pub fn end_row_group(&mut self) -> Result<()> {
        if self.columns.is_empty() {
            return Ok(());
        }
        let mut group = self.file.next_row_group()?;
        for column in self.columns.drain(..) {
            let mut chunk = column.close()?;
            if !self.has_page_index {
                (chunk.close_mut().column_index, chunk.close_mut().offset_index) = (None, None);
            }
            chunk.append_to_row_group(&mut group)?;
        }
        group.close().map(drop)
    }

    pub fn copy(&mut self, source: &Fetched) -> Result<()> {
        self.end_row_group()?;
        self.file.inner_mut().reserve(source.size());
        let mut group = self.file.next_row_group()?;
        for chunk in source.chunks(self.has_page_index) {
            group.append_column(source, chunk?)?;
        }
        group.close().map(drop)
    }

    /// Moves on what has been written since the last call. The room is kept, since fresh memory is slow to come by.
    pub async fn drain_into(&mut self, file: &mut NewFile) -> lakesweep_core::Result<()> {
        file.append(self.file.inner_mut()).await.map(|()| self.file.inner_mut().clear())
    }

    pub fn finish(&mut self, notes: Vec<KeyValue>) -> Result<ParquetMetaData> {
        self.end_row_group()?;
        notes.into_iter().for_each(|note| self.file.append_key_value_metadata(note));
        self.file.finish()
    }
}
