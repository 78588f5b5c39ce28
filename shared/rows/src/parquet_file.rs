//! Parquet files in storage, read by range.

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields, Schema, TimeUnit};
use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};
use lakesweep_core::{Error, Location, Result, Storage};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::{ConvertedType, Type};
use parquet::errors::ParquetError;
use parquet::file::metadata::{FileMetaData, PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader};
use parquet::schema::types::{SchemaDescriptor, Type as Node, TypePtr};

use crate::parquet_batches::ParquetReader;
use crate::parquet_footer;

/// The end of a file, which holds its footer and, if the file is small, all of it.
const TAIL_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub struct ParquetFile {
    storage: Arc<dyn Storage>,
    pub(crate) at: Location,
    pub(crate) size: u64,
    tail: Bytes,
}

/// How columns of text are read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Text {
    AsUtf8,
    /// Spark stores a string's bytes as they come, whether or not they are UTF-8.
    AsBytes,
}

fn unannotated(kind: &TypePtr) -> Result<TypePtr, ParquetError> {
    let facts = kind.get_basic_info();
    Ok(match &**kind {
        Node::GroupType { fields, .. } => {
            let fields = fields.iter().map(unannotated).collect::<Result<_, _>>()?;
            Arc::new(Node::GroupType { basic_info: facts.clone(), fields })
        }
        _ if matches!(facts.converted_type(), ConvertedType::UTF8 | ConvertedType::JSON | ConvertedType::ENUM) => {
            let bytes =
                Node::primitive_type_builder(facts.name(), Type::BYTE_ARRAY).with_repetition(facts.repetition());
            Arc::new(bytes.with_id(facts.has_id().then(|| facts.id())).build()?)
        }
        _ => kind.clone(),
    })
}

fn with_text_as_bytes(footer: ParquetMetaData) -> Result<ParquetMetaData, ParquetError> {
    let file = footer.file_metadata();
    let file = FileMetaData::new(
        file.version(),
        file.num_rows(),
        file.created_by().map(str::to_owned),
        file.key_value_metadata().cloned(),
        Arc::new(SchemaDescriptor::new(unannotated(&file.schema_descr().root_schema_ptr())?)),
        file.column_orders().cloned(),
    );
    Ok(ParquetMetaData::new(file, footer.into_builder().take_row_groups()))
}

/// Whether dictionaries may have entries that no row uses. Arrow's C++ writer stores the whole of a categorical column's
/// in each row group, so a person's name outlives their rows there.
pub fn may_have_spare_entries(footer: &FileMetaData) -> bool {
    let is_categorical = |field: &&Field| matches!(field.data_type(), DataType::Dictionary(..));
    let hinted = || parquet_to_arrow_schema(footer.schema_descr(), footer.key_value_metadata());
    !footer.created_by().is_some_and(|writer| writer.starts_with("parquet-rs"))
        && hinted().is_ok_and(|schema| schema.flattened_fields().iter().any(is_categorical))
}

/// `is_int96` answers for each leaf in turn.
fn in_micros(field: &FieldRef, is_int96: &mut dyn Iterator<Item = bool>) -> FieldRef {
    let kind = match field.data_type() {
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(|field| in_micros(field, is_int96)).collect()),
        DataType::List(item) => DataType::List(in_micros(item, is_int96)),
        DataType::Map(entry, sorted) => DataType::Map(in_micros(entry, is_int96), *sorted),
        _ if is_int96.next() == Some(true) => DataType::Timestamp(TimeUnit::Microsecond, None),
        _ => return field.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(kind))
}

impl ParquetFile {
    /// Arrow types follow from the Parquet schema alone, so they do not vary with the writer's hints.
    pub async fn open(storage: Arc<dyn Storage>, at: Location) -> Result<ParquetReader> {
        let size = storage.size(&at).await?.ok_or_else(|| Error::unreadable(&at, "it does not exist"))?;
        Self::with_tail(storage, at, size, TAIL_BYTES, Text::AsUtf8).await
    }

    /// For a file of a known size, whose last `tail_bytes` are fetched at once. INT96 times are read as microseconds,
    /// because nanoseconds reach only from 1677 to 2262.
    pub async fn with_tail(
        storage: Arc<dyn Storage>,
        at: Location,
        size: u64,
        tail_bytes: u64,
        text: Text,
    ) -> Result<ParquetReader> {
        Self::at(storage, at, size, tail_bytes).await?.read_footer(text).await
    }

    /// For those who copy its bytes.
    pub async fn with_page_index(
        storage: Arc<dyn Storage>,
        at: Location,
        size: u64,
        tail_bytes: u64,
    ) -> Result<(Self, ParquetMetaData)> {
        let mut file = Self::at(storage, at, size, tail_bytes).await?;
        file.check_footer().await?;
        let reader = ParquetMetaDataReader::new().with_page_index_policy(PageIndexPolicy::Optional);
        let footer =
            reader.load_and_finish(&mut file, size).await.map_err(|error| Error::of_parquet(&file.at, error))?;
        Ok((file, footer))
    }

    async fn at(storage: Arc<dyn Storage>, at: Location, size: u64, tail_bytes: u64) -> Result<Self> {
        let tail = storage.get(&at, Some(size.saturating_sub(tail_bytes)..size.max(1))).await?;
        let tail = tail.ok_or_else(|| Error::unreadable(&at, "it does not exist"))?;
        if tail.len() as u64 != size.min(tail_bytes) {
            return Err(Error::unreadable(&at, "it is cut short"));
        }
        Ok(Self { storage, at, size, tail })
    }

    /// For a file that has been read whole.
    pub async fn in_memory(storage: Arc<dyn Storage>, at: Location, bytes: Bytes, text: Text) -> Result<ParquetReader> {
        Self { storage, at, size: bytes.len() as u64, tail: bytes }.read_footer(text).await
    }

    /// The tail then holds all of the footer. The library says what is wrong with a file that has none.
    async fn check_footer(&mut self) -> Result<()> {
        let length = self.tail.strip_suffix(b"PAR1").and_then(<[u8]>::last_chunk).copied().map(u32::from_le_bytes);
        let Some(length) = length.map(|own| u64::from(own) + 8).filter(|own| *own <= self.size) else { return Ok(()) };
        if length > self.tail.len() as u64 {
            let longer = self.fetch(self.size - length..self.size).await;
            self.tail = longer.map_err(|error| Error::of_parquet(&self.at, error))?;
        }
        if !parquet_footer::is_sound(&self.tail[self.tail.len() - length as usize..]) {
            return Err(Error::unreadable(&self.at, "its footer is damaged, or nested more than 100 deep"));
        }
        Ok(())
    }

    async fn read_footer(mut self, text: Text) -> Result<ParquetReader> {
        self.check_footer().await?;
        let (at, size, mut file) = (self.at.clone(), self.size, self);
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let footer = ParquetMetaDataReader::new().load_and_finish(&mut file, size).await;
        let footer = if text == Text::AsBytes { footer.and_then(with_text_as_bytes) } else { footer };
        let metadata = footer.and_then(|footer| ArrowReaderMetadata::try_new(Arc::new(footer), options.clone()));
        let mut metadata = metadata.map_err(|error| Error::of_parquet(&at, error))?;
        let mut is_int96 = metadata.parquet_schema().columns().iter().map(|leaf| leaf.physical_type() == Type::INT96);
        let fields: Fields = metadata.schema().fields().iter().map(|field| in_micros(field, &mut is_int96)).collect();
        if fields != *metadata.schema().fields() {
            let options = options.with_schema(Arc::new(Schema::new(fields)));
            metadata = ArrowReaderMetadata::try_new(metadata.metadata().clone(), options)
                .map_err(|error| Error::unreadable(&at, error))?;
        }
        Ok(ParquetReader::new(file, metadata))
    }

    pub async fn fetch(&self, range: Range<u64>) -> Result<Bytes, ParquetError> {
        let tail_start = self.size.saturating_sub(self.tail.len() as u64);
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        if range.start >= tail_start && range.end <= self.size {
            return Ok(self.tail.slice((range.start - tail_start) as usize..(range.end - tail_start) as usize));
        }
        let bytes = self
            .storage
            .get(&self.at, Some(range.clone()))
            .await
            .map_err(|error| ParquetError::External(error.into()))?;
        bytes
            .filter(|bytes| bytes.len() as u64 == range.end - range.start)
            .ok_or_else(|| ParquetError::EOF("it is cut short".into()))
    }
}

impl AsyncFileReader for ParquetFile {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes, ParquetError>> {
        self.fetch(range).boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, Result<Vec<Bytes>, ParquetError>> {
        try_join_all(ranges.into_iter().map(|range| self.fetch(range))).boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>, ParquetError>> {
        let size = self.size;
        async move { ParquetMetaDataReader::new().load_and_finish(self, size).await.map(Arc::new) }.boxed()
    }
}
