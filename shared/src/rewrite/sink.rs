//! Writes rows into Parquet files of about one size.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType, Field, Fields, Schema, SchemaRef};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::{Compression, LogicalType, Type as Physical, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use super::calendar::Calendar;
use super::metrics::{Floats, count_floats, leaves};
use super::{Output, UUID, failed, field_id};
use crate::storage::{Storage, locate};
use crate::{Result, clock};

const ROW_GROUP_BYTES: usize = 64 << 20;
const ZSTD_LEVEL: i32 = 3;
/// A file is closed between these shares of the target. The lower lies above what counts as a small file.
const LEAST: f64 = 0.8;
const MOST: f64 = 1.5;

fn uuid_ids(field: &Field) -> Vec<i64> {
    match field.data_type() {
        DataType::Struct(fields) => fields.iter().flat_map(|field| uuid_ids(field)).collect(),
        DataType::List(inner) | DataType::Map(inner, _) => uuid_ids(inner),
        _ => field_id(field).filter(|_| field.metadata().contains_key(UUID)).into_iter().collect(),
    }
}

/// Arrow has no UUID, so the annotation is put on afterwards.
fn annotate(kind: &TypePtr, uuids: &[i64]) -> parquet::errors::Result<TypePtr> {
    let facts = kind.get_basic_info();
    Ok(Arc::new(match &**kind {
        Type::GroupType { fields, .. } => {
            let fields = fields.iter().map(|field| annotate(field, uuids)).collect::<Result<_, _>>()?;
            Type::GroupType { basic_info: facts.clone(), fields }
        }
        Type::PrimitiveType { physical_type, .. } if facts.has_id() && uuids.contains(&facts.id().into()) => {
            let uuid =
                Type::primitive_type_builder(facts.name(), *physical_type).with_logical_type(Some(LogicalType::Uuid));
            uuid.with_length(16).with_repetition(facts.repetition()).with_id(Some(facts.id())).build()?
        }
        other => other.clone(),
    }))
}

pub struct Sink {
    storage: Arc<dyn Storage>,
    schema: SchemaRef,
    folder: String,
    target: f64,
    open: Option<(ArrowWriter<Vec<u8>>, Vec<Floats>)>,
    outputs: Vec<Output>,
    calendar: Option<Calendar>,
    /// Takes the early dates of another calendar, since a footer can speak for only one.
    twin: Option<Box<Sink>>,
}

impl Sink {
    pub fn new(storage: Arc<dyn Storage>, fields: Fields, folder: String, target: u64) -> Self {
        Self {
            storage,
            schema: Arc::new(Schema::new(fields)),
            folder,
            target: target as f64,
            open: None,
            outputs: Vec::new(),
            calendar: None,
            twin: None,
        }
    }

    /// The sink for rows whose early dates, if they have any, are in `calendar`.
    pub fn for_calendar(&mut self, calendar: Option<Calendar>) -> &mut Self {
        self.calendar = self.calendar.or(calendar);
        if calendar.is_none() || calendar == self.calendar {
            return self;
        }
        let twin =
            Self::new(self.storage.clone(), self.schema.fields().clone(), self.folder.clone(), self.target as u64);
        self.twin.get_or_insert_with(|| Box::new(Self { calendar, ..twin }))
    }

    fn writer(&self) -> Result<ArrowWriter<Vec<u8>>> {
        let codec = Compression::ZSTD(ZstdLevel::try_new(ZSTD_LEVEL).map_err(failed)?);
        let uuids: Vec<_> = self.schema.fields().iter().flat_map(|field| uuid_ids(field)).collect();
        let stored = ArrowSchemaConverter::new()
            .convert(&self.schema)
            .and_then(|plain| annotate(&plain.root_schema_ptr(), &uuids));
        let stored = SchemaDescriptor::new(stored.map_err(failed)?);
        let mut properties = WriterProperties::builder().set_compression(codec).set_max_row_group_row_count(None);
        for leaf in
            stored.columns().iter().filter(|leaf| matches!(leaf.physical_type(), Physical::FLOAT | Physical::DOUBLE))
        {
            properties = properties.set_column_statistics_enabled(leaf.path().clone(), EnabledStatistics::None);
        }
        let options = ArrowWriterOptions::new()
            .with_properties(properties.build())
            .with_skip_arrow_metadata(true)
            .with_parquet_schema(stored);
        ArrowWriter::try_new_with_options(Vec::new(), self.schema.clone(), options).map_err(failed)
    }

    /// `share` is how much of all the rows has now been given. It lets the files come out even, with no small last one.
    pub async fn write(&mut self, columns: Vec<ArrayRef>, share: f64) -> Result<()> {
        let batch = RecordBatch::try_new(self.schema.clone(), columns).map_err(failed)?;
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let open = self.open.take().map_or_else(|| self.writer().map(|writer| (writer, Vec::new())), Ok)?;
        let (writer, floats) = self.open.insert(open);
        count_floats(batch.columns(), None, floats, &mut 0);
        writer.write(&batch).map_err(failed)?;

        let size = (writer.bytes_written() + writer.in_progress_size()) as f64;
        let so_far = self.outputs.iter().fold(size, |sum, output| sum + output.size as f64);
        let to_come = size + so_far * (1.0 - share) / share.max(f64::EPSILON);
        let files = (to_come / self.target).round();
        let due = if files < 2.0 { MOST * self.target } else { (to_come / files).max(LEAST * self.target) };
        // The size of rows that are not yet flushed is only a guess.
        if size >= due || writer.in_progress_size() >= ROW_GROUP_BYTES {
            writer.flush().map_err(failed)?;
        }
        if size >= due && writer.bytes_written() as f64 >= LEAST * self.target { self.close().await } else { Ok(()) }
    }

    async fn close(&mut self) -> Result<()> {
        let Some((mut writer, floats)) = self.open.take() else { return Ok(()) };
        if let Some(entry) = self.calendar.and_then(Calendar::footer_entry) {
            writer.append_key_value_metadata(entry);
        }
        let footer = writer.finish().map_err(failed)?;
        let body = std::mem::take(writer.inner_mut());
        let starts = footer.row_groups().iter().filter_map(|group| group.columns().first());
        let output = Output {
            uri: format!("{}/lakesweep-{}.zstd.parquet", self.folder, clock::new_id()),
            size: body.len() as u64,
            rows: footer.file_metadata().num_rows().unsigned_abs(),
            leaves: leaves(self.schema.fields(), &footer, &floats),
            row_group_offsets: starts.map(|chunk| chunk.byte_range().0.cast_signed()).collect(),
        };
        self.storage.write(&locate(&output.uri)?, body).await?;
        self.outputs.push(output);
        Ok(())
    }

    pub async fn finish(mut self) -> Result<Vec<Output>> {
        self.close().await?;
        if let Some(mut twin) = self.twin {
            twin.close().await?;
            self.outputs.append(&mut twin.outputs);
        }
        Ok(self.outputs)
    }
}
