//! Data files: made-up events, one day to a file.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use arrow_array::{Date32Array, Int64Array, RecordBatch};
use iceberg::spec::{NestedField, PrimitiveType, Schema, Type};
use jiff::{SignedDuration, Timestamp};
use parquet::arrow::ArrowWriter;

use super::Built;

pub const ROWS_PER_FILE: i64 = 2000;
pub const DAY_FIELD: i32 = 3;

/// A moment some whole days before now.
#[derive(Clone, Copy)]
pub struct Day(pub Timestamp);

impl Day {
    pub fn before(now: Timestamp, days: i64) -> Self {
        Self(now - SignedDuration::from_hours(24 * days))
    }

    /// Days since 1970.
    pub fn number(self) -> i32 {
        (self.0.as_second() / 86_400) as i32
    }

    /// Those of the rows in each of its files.
    pub fn ids(self) -> std::ops::Range<i64> {
        let first = i64::from(self.number()) * ROWS_PER_FILE;
        first..first + ROWS_PER_FILE
    }

    pub fn format(self, layout: &str) -> String {
        self.0.strftime(layout).to_string()
    }
}

pub fn schema() -> Built<Schema> {
    let field = |id, name, kind| Arc::new(NestedField::optional(id, name, Type::Primitive(kind)));
    let fields = [
        field(1, "id", PrimitiveType::Long),
        field(2, "cents", PrimitiveType::Long),
        field(DAY_FIELD, "day", PrimitiveType::Date),
    ];
    Ok(Schema::builder().with_fields(fields).build()?)
}

/// Writes the rows of `day`, as if at the time `written`, and answers with the file's size.
pub fn write(path: &Path, day: Day, written: Day) -> Built<u64> {
    let columns: Vec<arrow_array::ArrayRef> = vec![
        Arc::new(Int64Array::from_iter_values(day.ids())),
        Arc::new(Int64Array::from_iter_values(day.ids().map(|id| id * 7919 % 100_000))),
        Arc::new(Date32Array::from_iter_values(day.ids().map(|_| day.number()))),
    ];
    let batch = RecordBatch::try_new(Arc::new(iceberg::arrow::schema_to_arrow_schema(&schema()?)?), columns)?;
    std::fs::create_dir_all(path.parent().unwrap_or(path))?;
    let file = File::create_new(path)?;
    let mut writer = ArrowWriter::try_new(&file, batch.schema(), None)?;
    writer.write(&batch)?;
    writer.close()?;
    file.set_modified(written.0.try_into()?)?;
    Ok(file.metadata()?.len())
}
