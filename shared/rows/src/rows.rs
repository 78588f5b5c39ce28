//! The stored rows of one Parquet file, in the table's shape.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int64Array, NullArray, RecordBatch, StringArray};
use arrow_schema::{FieldRef, Fields};
use futures::TryStreamExt;
use lakesweep_core::{Error, Refusal, Result, Storage, locate};
use parquet::arrow::ProjectionMask;
use parquet::basic::Type;

use crate::calendar::{Calendar, has_early_time};
use crate::conform::{absent, conform, from_partition};
use crate::naming::{Found, find_columns};
use crate::paged::{self, StoredColumns};
use crate::parquet_batches::{BATCH_ROWS, Batches, ParquetReader};
use crate::parquet_file::{ParquetFile, Text};
use crate::shape::carried;
use crate::{Input, Shape, field_id};

/// A file up to this size is fetched in one request.
const SMALL_FILE: u64 = 8 << 20;
const FOOTER: u64 = 256 << 10;

/// What to read of a file.
#[derive(Clone)]
pub struct Reading {
    pub storage: Arc<dyn Storage>,
    pub shape: Arc<Shape>,
    /// The positions of the columns that are needed. `None` for all.
    pub only: Option<Vec<usize>>,
    pub batch_bytes: u64,
    pub batch_rows: u64,
}

pub struct Rows {
    reading: Reading,
    pub input: Arc<Input>,
    file: ParquetReader,
    /// For each of the shape's fields that is needed, which of the file's columns it is.
    roots: Vec<Option<usize>>,
    /// Those of the row group that is being read, and which of the file's columns they have.
    batches: Option<Batches>,
    decoded: Vec<usize>,
    /// Its other columns.
    pub stored: Option<Arc<StoredColumns>>,
    /// The shape's fields, with text as bytes.
    fields: Fields,
    /// For each of the file's columns.
    calendars: Vec<Calendar>,
    /// The file's calendar, if the last batch has dates that it makes a difference to.
    pub early_dates: Option<Calendar>,
    pub total: u64,
    /// The position of the row after the last batch, and that batch's row group.
    pub read: u64,
    pub row_group: usize,
    /// The row groups that are still to be read, with the positions of their rows.
    due: VecDeque<(usize, Range<u64>)>,
}

/// How much of a file's end to fetch at first, if all of its columns are needed.
pub fn tail_of(input: &Input) -> u64 {
    if input.size <= SMALL_FILE { input.size } else { FOOTER }
}

impl Reading {
    pub fn new(storage: Arc<dyn Storage>, shape: Arc<Shape>, batch_bytes: u64) -> Self {
        Self { storage, shape, only: None, batch_bytes, batch_rows: BATCH_ROWS }
    }

    fn needs(&self, column: usize) -> bool {
        self.only.as_ref().is_none_or(|only| only.contains(&column))
    }

    pub async fn open(self, input: Arc<Input>) -> Result<Rows> {
        let refuse = |what: &str| Err(Refusal::NotRewritable(format!("{what} ({})", input.uri)).into());
        if let Some(flaw) = input.flaw {
            return refuse(flaw);
        }
        let tail = if self.only.is_none() { tail_of(&input) } else { FOOTER };
        let mut file =
            ParquetFile::with_tail(self.storage.clone(), locate(&input.uri)?, input.size, tail, Text::AsBytes).await?;
        let footer = file.metadata().file_metadata();
        let total = footer.num_rows().unsigned_abs();
        if let Some(recorded) = input.rows.filter(|recorded| *recorded != total) {
            return Err(Error::unreadable(
                &input.uri,
                format!("it has {total} rows, but the table records {recorded}"),
            ));
        }

        let (fields, stored): (Fields, _) = (self.shape.fields.iter().map(carried).collect(), file.schema().fields());
        let found = find_columns(&fields, stored, &self.shape);
        if !found.iter().any(|found| matches!(found, Found::At(_))) {
            return refuse("a file with no column that an id or a name mapping ties to the table");
        }
        let is_vital = |field: &FieldRef| field_id(field).is_some_and(|id| input.must_have.contains(&id));
        if let Some((field, _)) = fields.iter().zip(&found).find(|(field, at)| **at == Found::Absent && is_vital(field))
        {
            return refuse(&format!("a file that lacks the column `{}`", field.name()));
        }

        let position = |(column, found): (usize, &Found)| match found {
            _ if !self.needs(column) => Ok(None),
            // Row ids and partition values are rightly absent from a file.
            Found::Perhaps(_) if column >= self.shape.data_columns => Ok(None),
            Found::Perhaps(_) if input.partition_value(&fields[column]).is_some() => Ok(None),
            found => found.position(&fields[column]),
        };
        let roots = found.iter().enumerate().map(position).collect::<Result<Vec<_>, _>>()?;
        let schema = file.parquet_schema();
        let is_int96 = |leaf: &usize| schema.column(*leaf).physical_type() == Type::INT96;
        let int96: Vec<_> =
            (0..schema.num_columns()).filter(is_int96).map(|leaf| schema.get_column_root_idx(leaf)).collect();
        let calendars = (0..stored.len()).map(|root| Calendar::of(footer, int96.contains(&root))).collect();
        let (mut due, mut first) = (VecDeque::new(), 0u64);
        for (position, group) in file.metadata().row_groups().iter().enumerate() {
            let rows = first..first.saturating_add(group.num_rows().unsigned_abs());
            first = rows.end;
            due.extend(
                (!rows.is_empty() && input.copied.binary_search(&position).is_err()).then_some((position, rows)),
            );
        }
        if first != total {
            return Err(Error::unreadable(&input.uri, "its row groups do not have as many rows as its footer says"));
        }
        (file.row_groups, file.batch_bytes, file.most_rows) = (Vec::new(), self.batch_bytes, self.batch_rows);
        Ok(Rows {
            reading: self,
            input,
            file,
            roots,
            batches: None,
            decoded: Vec::new(),
            stored: None,
            fields,
            calendars,
            early_dates: None,
            total,
            read: 0,
            row_group: 0,
            due,
        })
    }
}

impl Rows {
    async fn begin_row_group(&mut self, position: usize) -> Result<Batches> {
        self.stored = None;
        let stored = paged::fetch(&self.file, position, &self.input, &self.reading.shape, &self.roots).await?;
        let as_pages: BTreeSet<_> = stored.iter().flat_map(StoredColumns::positions).collect();
        let decoded = self.roots.iter().enumerate().filter(|(column, _)| !as_pages.contains(column));
        self.decoded = Vec::from_iter(decoded.filter_map(|(_, root)| *root).collect::<BTreeSet<_>>());
        self.stored = stored.map(Arc::new);
        let mut file = self.file.clone();
        file.columns = ProjectionMask::roots(file.parquet_schema(), self.decoded.iter().copied());
        file.row_groups = vec![position];
        Ok(file.batches())
    }

    async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        while let Some((position, rows)) = self.due.front().cloned() {
            let mut batches = match self.batches.take() {
                Some(batches) => batches,
                None => self.begin_row_group(position).await?,
            };
            match batches.try_next().await? {
                None if rows.is_empty() => drop(self.due.pop_front()),
                Some(batch) if batch.num_rows() as u64 <= rows.end - rows.start => {
                    (self.batches, self.row_group, self.read) = (Some(batches), position, rows.start);
                    self.due[0].1.start += batch.num_rows() as u64;
                    return Ok(Some(batch));
                }
                _ => return Err(Error::unreadable(&self.input.uri, "it has fewer rows than its footer says, or more")),
            }
        }
        Ok(None)
    }

    /// Whether the last batch was the last of its row group.
    pub fn is_at_end_of_row_group(&self) -> bool {
        self.due.front().is_none_or(|(_, rows)| rows.is_empty())
    }

    /// One array for each of the shape's fields. Those that are not needed, or come as pages, hold nothing.
    pub async fn next(&mut self) -> Result<Option<Vec<ArrayRef>>> {
        let Some(batch) = self.next_batch().await? else { return Ok(None) };
        let matters =
            |calendar: &Calendar| matches!(calendar, Calendar::Legacy(_)) || self.reading.shape.footer_tells_calendar;
        let calendars = self.decoded.iter().map(|root| &self.calendars[*root]);
        let early = calendars.zip(batch.columns()).filter(|(own, column)| matters(own) && has_early_time(column));
        let mut early = early.map(|(calendar, _)| calendar);
        self.early_dates = early.next().cloned();
        if early.any(|other| Some(other) != self.early_dates.as_ref()) {
            let what =
                format!("a file with dates before 1582 and times before 1900 in two calendars ({})", self.input.uri);
            return Err(Refusal::NotRewritable(what).into());
        }
        if self.stored.is_some() && self.early_dates.is_some() {
            return Err(Error::unreadable(&self.input.uri, "it has dates that lie before the bounds in its footer"));
        }
        let columns =
            (0..self.reading.shape.fields.len()).map(|column| self.column(&batch, column)).collect::<Result<_>>()?;
        self.read += batch.num_rows() as u64;
        Ok(Some(columns))
    }

    fn column(&self, batch: &RecordBatch, column: usize) -> Result<ArrayRef> {
        let (shape, input, rows) = (&self.reading.shape, &self.input, batch.num_rows());
        let field = &self.fields[column];
        if !self.reading.needs(column) {
            return Ok(Arc::new(NullArray::new(rows)));
        }
        if let Some((_, value)) = input.constants.iter().find(|(name, _)| name == field.name()) {
            let repeated = |value| StringArray::new_repeated(value, rows);
            return Ok(Arc::new(value.as_ref().map_or_else(|| StringArray::new_null(rows), repeated)));
        }
        let array = match self.roots[column].map(|root| self.decoded.binary_search(&root)) {
            Some(Ok(index)) => conform(batch.column(index), field, shape)?,
            Some(Err(_)) => return Ok(Arc::new(NullArray::new(rows))),
            None if let Some(value) = input.partition_value(field) => from_partition(value, field, rows)?,
            None => absent(field, rows)?,
        };
        if !(shape.data_columns..shape.written_columns()).contains(&column) {
            return Ok(array);
        }
        // What a row inherited from its file must be spelled out in another.
        let inherited = |row: i64| match input.first_row_id {
            Some(first) if column == shape.data_columns => first.checked_add(row),
            first => first.and(input.row_version),
        };
        let stored = array.as_primitive::<Int64Type>().iter().zip(self.read.cast_signed()..);
        Ok(Arc::new(stored.map(|(stored, row)| stored.or_else(|| inherited(row))).collect::<Int64Array>()))
    }
}
