//! Spark's old calendar. It differs from today's only for dates before 1582-10-15 and times before 1900.

use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Int64Type};
use arrow_array::{Array, ArrayRef};
use arrow_schema::{DataType, TimeUnit};
use parquet::basic::Type;
use parquet::file::metadata::{FileMetaData, KeyValue};

use super::cells::relabel;

const FIRST_AGREED_DAY: i32 = -141_427;
const FIRST_AGREED_SECOND: i64 = -2_208_988_800;

const SPARK_VERSION: &str = "org.apache.spark.version";

/// What a footer says of its file's early dates and times.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Calendar {
    Legacy,
    /// Spark wrote them in today's calendar, and reads them so whatever its settings.
    Modern,
    /// Spark reads them as its rebase settings say, or fails.
    Unstated,
}

impl Calendar {
    /// Spark says that it used the old calendar since 3.0, and for INT96 since 3.1. Before, it knew no other.
    pub fn of(footer: &FileMetaData) -> Self {
        let has_int96 = footer.schema_descr().columns().iter().any(|leaf| leaf.physical_type() == Type::INT96);
        let pairs = || footer.key_value_metadata().into_iter().flatten();
        match pairs().find(|pair| pair.key == SPARK_VERSION).and_then(|pair| pair.value.as_deref()) {
            _ if pairs().any(|pair| pair.key.starts_with("org.apache.spark.legacy")) => Self::Legacy,
            Some(version) if version.starts_with("2.") || (has_int96 && version.starts_with("3.0.")) => Self::Legacy,
            Some(_) => Self::Modern,
            None => Self::Unstated,
        }
    }

    /// What our footer must have for Spark to read the values as it did before.
    pub fn footer_entry(self) -> Option<KeyValue> {
        (self == Self::Modern).then(|| KeyValue::new(SPARK_VERSION.to_owned(), "3.1.0".to_owned()))
    }
}

pub fn has_early_time(array: &ArrayRef) -> bool {
    match array.data_type() {
        DataType::Struct(_) => array.as_struct().columns().iter().any(has_early_time),
        DataType::List(_) => has_early_time(array.as_list::<i32>().values()),
        DataType::Map(..) => array.as_map().entries().columns().iter().any(has_early_time),
        DataType::Date32 => array.as_primitive::<Date32Type>().iter().flatten().any(|day| day < FIRST_AGREED_DAY),
        DataType::Timestamp(unit, _) => {
            let per_second = match unit {
                TimeUnit::Second => 1,
                TimeUnit::Millisecond => 1000,
                TimeUnit::Microsecond => 1_000_000,
                TimeUnit::Nanosecond => 1_000_000_000,
            };
            let is_early = |times: ArrayRef| {
                times.as_primitive::<Int64Type>().iter().flatten().any(|time| time < FIRST_AGREED_SECOND * per_second)
            };
            relabel(array, &DataType::Int64).map_or(true, is_early)
        }
        _ => false,
    }
}
