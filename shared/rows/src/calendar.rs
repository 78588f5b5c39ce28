//! Spark's old calendar. It differs from today's only for dates before 1582-10-15 and times before 1900.

use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Int64Type};
use arrow_array::{Array, ArrayRef};
use arrow_schema::{DataType, TimeUnit};
use parquet::basic::{ConvertedType, LogicalType, Type};
use parquet::file::metadata::{ColumnChunkMetaData, FileMetaData, KeyValue};
use parquet::file::statistics::Statistics;

use crate::cells::relabel;

const FIRST_AGREED_DAY: i32 = -141_427;
const FIRST_AGREED_SECOND: i64 = -2_208_988_800;

const SPARK_VERSION: &str = "org.apache.spark.version";
const LEGACY: &str = "org.apache.spark.legacyDateTime";
const LEGACY_INT96: &str = "org.apache.spark.legacyINT96";
const ZONE: &str = "org.apache.spark.timeZone";

/// What a footer says of its file's early dates and times.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Calendar {
    /// With the time zone that they were moved in, where Spark has said.
    Legacy(Option<String>),
    /// Spark wrote them in today's calendar, and reads them so whatever its settings.
    Modern,
    /// Spark reads them as its rebase settings say, or fails.
    Unstated,
}

impl Calendar {
    /// Spark says that it used the old calendar since 3.0, and for INT96 since 3.1. Before, it knew no other.
    pub fn of(footer: &FileMetaData, is_int96: bool) -> Self {
        let entry = |key: &str| footer.key_value_metadata()?.iter().find(|pair| pair.key == key);
        let legacy = || Self::Legacy(entry(ZONE).and_then(|pair| pair.value.clone()));
        match entry(SPARK_VERSION).and_then(|pair| pair.value.as_deref()) {
            _ if entry(if is_int96 { LEGACY_INT96 } else { LEGACY }).is_some() => legacy(),
            Some(version) if version.starts_with("2.") || (is_int96 && version.starts_with("3.0.")) => legacy(),
            Some(_) => Self::Modern,
            None => Self::Unstated,
        }
    }

    /// What our footer must have for Spark to read the values as it did before. We write no INT96.
    pub fn footer_entries(&self) -> Vec<KeyValue> {
        let entry = |key: &str, value: &str| KeyValue::new(key.to_owned(), value.to_owned());
        let version = entry(SPARK_VERSION, "3.1.0");
        match self {
            Self::Legacy(zone) => {
                [version, entry(LEGACY, "")].into_iter().chain(zone.iter().map(|zone| entry(ZONE, zone))).collect()
            }
            Self::Modern => vec![version],
            Self::Unstated => Vec::new(),
        }
    }
}

fn first_agreed(kind: &DataType) -> Option<i64> {
    match kind {
        DataType::Date32 => Some(FIRST_AGREED_DAY.into()),
        DataType::Timestamp(TimeUnit::Second, _) => Some(FIRST_AGREED_SECOND),
        DataType::Timestamp(TimeUnit::Millisecond, _) => Some(FIRST_AGREED_SECOND * 1000),
        DataType::Timestamp(TimeUnit::Microsecond, _) => Some(FIRST_AGREED_SECOND * 1_000_000),
        DataType::Timestamp(TimeUnit::Nanosecond, _) => Some(FIRST_AGREED_SECOND * 1_000_000_000),
        _ => None,
    }
}

pub fn is_early(kind: &DataType, value: i128) -> bool {
    first_agreed(kind).is_some_and(|first| value < first.into())
}

/// Whether the footer leaves open that the chunk has an early date or time.
pub fn may_be_early(chunk: &ColumnChunkMetaData) -> bool {
    let column = chunk.column_descr();
    let kind = match column.converted_type() {
        _ if column.physical_type() == Type::INT96 => return true,
        ConvertedType::DATE => DataType::Date32,
        ConvertedType::TIMESTAMP_MILLIS => DataType::Timestamp(TimeUnit::Millisecond, None),
        ConvertedType::TIMESTAMP_MICROS => DataType::Timestamp(TimeUnit::Microsecond, None),
        _ if matches!(column.logical_type_ref(), Some(LogicalType::Timestamp { .. })) => {
            DataType::Timestamp(TimeUnit::Nanosecond, None)
        }
        _ => return false,
    };
    let least = match chunk.statistics() {
        Some(own) if own.null_count_opt() == Some(chunk.num_values().unsigned_abs()) => return false,
        Some(Statistics::Int32(own)) => own.min_opt().map(|least| i128::from(*least)),
        Some(Statistics::Int64(own)) => own.min_opt().map(|least| i128::from(*least)),
        _ => None,
    };
    least.is_none_or(|least| is_early(&kind, least))
}

pub fn has_early_time(array: &ArrayRef) -> bool {
    match array.data_type() {
        DataType::Struct(_) => array.as_struct().columns().iter().any(has_early_time),
        DataType::List(_) => has_early_time(array.as_list::<i32>().values()),
        DataType::Map(..) => array.as_map().entries().columns().iter().any(has_early_time),
        DataType::Date32 => array.as_primitive::<Date32Type>().iter().flatten().any(|day| day < FIRST_AGREED_DAY),
        kind @ DataType::Timestamp(..) => relabel(array, &DataType::Int64).map_or(true, |times| {
            times.as_primitive::<Int64Type>().iter().flatten().any(|time| is_early(kind, time.into()))
        }),
        _ => false,
    }
}
