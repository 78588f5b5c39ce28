//! Writes rows into Parquet files of about one size.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType, Field, Fields, Schema, SchemaRef};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::{LogicalType, Type as Physical};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use super::calendar::{Calendar, is_early};
use super::metrics::{Floats, count_floats, leaves};
use super::shape::carried;
use super::{Encoding, Output, Scalar, UUID, VARIANT, failed, field_id};
use crate::storage::{NewFile, Protection, Storage, locate};
use crate::{Result, clock};

/// A row group is held in memory, whatever the table asks for.
const LARGEST_ROW_GROUP: usize = 128 << 20;
/// A file is closed between these shares of the target. The lower lies above what counts as a small file.
const LEAST: f64 = 0.8;
const MOST: f64 = 1.5;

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
fn annotate(kind: &TypePtr, uuids: &[i64], variants: &[i64]) -> parquet::errors::Result<TypePtr> {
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
            let fields = fields.iter().map(|field| annotate(field, uuids, variants)).collect::<Result<_, _>>()?;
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

/// Where new files go, and what they are like.
#[derive(Clone)]
pub struct Destination {
    pub storage: Arc<dyn Storage>,
    pub fields: Fields,
    /// What each file's URI starts with.
    pub stem: String,
    pub target: u64,
    pub encoding: Encoding,
    pub protection: Protection,
    /// About how many rows a file will have, which sizes its Bloom filters.
    pub rows_per_file: u64,
}

struct Open {
    uri: String,
    writer: ArrowWriter<Vec<u8>>,
    file: NewFile,
    floats: Vec<Floats>,
}

pub struct Sink {
    to: Destination,
    schema: SchemaRef,
    open: Option<Open>,
    outputs: Vec<Output>,
    calendar: Option<Calendar>,
    /// They take the early dates of other calendars, since a footer can speak for only one.
    twins: Vec<Sink>,
}

impl Sink {
    pub fn new(to: Destination) -> Self {
        let schema = Arc::new(Schema::new(to.fields.iter().map(carried).collect::<Fields>()));
        Self { to, schema, open: None, outputs: Vec::new(), calendar: None, twins: Vec::new() }
    }

    /// The sink for rows whose early dates, if they have any, are in `calendar`.
    pub fn for_calendar(&mut self, calendar: &Option<Calendar>) -> &mut Self {
        if self.calendar.is_none() {
            self.calendar.clone_from(calendar);
        }
        if calendar.is_none() || *calendar == self.calendar {
            return self;
        }
        let position = self.twins.iter().position(|twin| twin.calendar == *calendar).unwrap_or_else(|| {
            self.twins.push(Self { calendar: calendar.clone(), ..Self::new(self.to.clone()) });
            self.twins.len() - 1
        });
        &mut self.twins[position]
    }

    fn begin(&self) -> Result<Open> {
        let Destination { fields, encoding, .. } = &self.to;
        let [uuids, variants] =
            [UUID, VARIANT].map(|fact| fields.iter().flat_map(|field| ids_of(fact, field)).collect::<Vec<_>>());
        let stored = ArrowSchemaConverter::new().convert(&Schema::new(fields.clone()));
        let stored = stored.and_then(|plain| annotate(&plain.root_schema_ptr(), &uuids, &variants));
        let stored = SchemaDescriptor::new(stored.map_err(failed)?);
        let mut properties =
            WriterProperties::builder().set_compression(encoding.codec).set_max_row_group_row_count(None);
        for leaf in stored.columns() {
            if matches!(leaf.physical_type(), Physical::FLOAT | Physical::DOUBLE) {
                properties = properties.set_column_statistics_enabled(leaf.path().clone(), EnabledStatistics::None);
            }
            if let Some((_, share)) = encoding.bloom_filters.iter().find(|(path, _)| path == leaf.path().parts()) {
                properties = properties.set_column_bloom_filter_fpp(leaf.path().clone(), *share);
                properties = properties
                    .set_column_bloom_filter_ndv(leaf.path().clone(), self.to.rows_per_file.clamp(1000, 1_000_000));
            }
        }
        let options = ArrowWriterOptions::new()
            .with_properties(properties.build())
            .with_skip_arrow_metadata(true)
            .with_parquet_schema(stored);
        let writer = ArrowWriter::try_new_with_options(Vec::new(), self.schema.clone(), options).map_err(failed)?;
        let uri = format!("{}{}.{}", self.to.stem, clock::new_id(), encoding.extension());
        let file = NewFile::new(self.to.storage.clone(), locate(&uri)?, self.to.protection.clone());
        Ok(Open { uri, writer, file, floats: Vec::new() })
    }

    /// `share` is how much of all the rows has now been given. It lets the files come out even, with no small last one.
    pub async fn write(&mut self, columns: Vec<ArrayRef>, share: f64) -> Result<()> {
        let batch = RecordBatch::try_new(self.schema.clone(), columns).map_err(failed)?;
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let open = self.open.take().map_or_else(|| self.begin(), Ok)?;
        let Open { writer, file, floats, .. } = self.open.insert(open);
        count_floats(batch.columns(), None, floats, &mut 0);
        writer.write(&batch).map_err(failed)?;

        let (size, target) = ((writer.bytes_written() + writer.in_progress_size()) as f64, self.to.target as f64);
        let so_far = self.outputs.iter().fold(size, |sum, output| sum + output.size as f64);
        let to_come = size + so_far * (1.0 - share) / share.max(f64::EPSILON);
        let files = (to_come / target).round();
        let due = if files < 2.0 { MOST * target } else { (to_come / files).max(LEAST * target) };
        // The size of rows that are not yet flushed is only a guess.
        if size >= due || writer.in_progress_size() >= self.to.encoding.row_group_bytes.min(LARGEST_ROW_GROUP) {
            writer.flush().map_err(failed)?;
            file.append(std::mem::take(writer.inner_mut())).await?;
        }
        if size >= due && writer.bytes_written() as f64 >= LEAST * target { self.close().await } else { Ok(()) }
    }

    async fn close(&mut self) -> Result<()> {
        let Some(Open { uri, mut writer, mut file, floats }) = self.open.take() else { return Ok(()) };
        self.calendar
            .iter()
            .flat_map(Calendar::footer_entries)
            .for_each(|entry| writer.append_key_value_metadata(entry));
        let footer = writer.finish().map_err(failed)?;
        file.append(std::mem::take(writer.inner_mut())).await?;
        file.finish().await?;

        let mut leaves = leaves(&self.to.fields, &footer, &floats);
        // A table's statistics are read in today's calendar, whatever the footer says.
        for leaf in leaves.iter_mut().filter(|_| matches!(self.calendar, Some(Calendar::Legacy(_)))) {
            leaf.bounds.take_if(|(lower, _)| matches!(lower, Scalar::Int(value) if is_early(&leaf.kind, *value)));
        }
        let starts = footer.row_groups().iter().filter_map(|group| group.columns().first());
        self.outputs.push(Output {
            uri,
            size: writer.bytes_written() as u64,
            rows: footer.file_metadata().num_rows().unsigned_abs(),
            leaves,
            row_group_offsets: starts.map(|chunk| chunk.byte_range().0.cast_signed()).collect(),
        });
        Ok(())
    }

    pub async fn finish(mut self) -> Result<Vec<Output>> {
        self.close().await?;
        for mut twin in self.twins {
            twin.close().await?;
            self.outputs.append(&mut twin.outputs);
        }
        Ok(self.outputs)
    }
}
